//! The stock cluster-autoscaler, against our endpoint and a real scheduler.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use futures::FutureExt;
use futures::future::LocalBoxFuture;
use k8s_openapi::api::core::v1::ConfigMap;
use mcm_e2e::autoscaling::AutoscalerServer;
use mcm_e2e::prelude::*;

use super::InteropCheck;

/// Comes first, and has a taint that no pod tolerates.
const RESERVED: &str = "reserved";
const PREFERRED: &str = "preferred";
const FALLBACK: &str = "fallback";
const FALLBACK_LIMIT: Duration = Duration::from_secs(60);
const TIMEOUT: Duration = Duration::from_secs(300);

type AutoscalerScenario = for<'a> fn(&'a AutoscalerWorld) -> LocalBoxFuture<'a, Result<String>>;

const SCENARIOS: [(&str, AutoscalerScenario); 3] = [
    ("from zero and back", |setup| grow_and_shrink(setup).boxed_local()),
    ("a pool without quota", |setup| evade_lack_of_quota(setup).boxed_local()),
    ("a broken pool", |setup| evade_lasting_error(setup).boxed_local()),
];

pub(super) fn checks(program: &Path) -> impl Iterator<Item = InteropCheck> {
    SCENARIOS.into_iter().map(|(subject, scenario)| {
        let program = program.to_owned();
        let run = async move {
            let mut setup = AutoscalerWorld::start(program).await?;
            let seen = scenario(&setup).await;
            setup.autoscaler.ensure_running()?;
            let seen = format!("{} {}", setup.version()?, seen?);
            setup.autoscaler.kill();
            setup.world.finish().map(|()| seen)
        };
        InteropCheck { name: format!("cluster-autoscaler, {subject}"), run: run.boxed_local() }
    })
}

async fn grow_and_shrink(setup: &AutoscalerWorld) -> Result<String> {
    let world = &setup.world;
    // Only the template's labels can tell that this pool alone fits.
    let selective = json!({"spec": {"nodeSelector": {"pool": FALLBACK}}});
    let waited = setup.run_pods(selective).await?;
    let machines = setup.expect_machines(FALLBACK).await?;
    let [kept, spare] = machines.each_ref().map(|it| it.node_name().unwrap_or_default());

    world.annotate::<Node>(kept, keys::annotation::PRESERVE, Some("now")).await?;
    world.wait_for(kept, "is held", has_scale_down_disabled).await?;
    for pod in world.list::<Pod>().await? {
        world.delete::<Pod>(&pod.name_any()).await?;
    }
    let is_gone = async || Ok(world.find::<Node>(spare).await?.is_none());
    world.eventually_within(TIMEOUT, "the empty Node is gone", is_gone).await?;
    let stays = async || {
        let replicas = world.get::<MachineDeployment>(FALLBACK).await?.spec.replicas;
        Ok(replicas == 1 && world.get::<Node>(kept).await?.metadata.deletion_timestamp.is_none())
    };
    world.throughout(Duration::from_secs(40), "the preserved Node stays", stays).await?;
    ensure!(world.cloud().totals().await?.created == 2, "a machine was replaced");
    Ok(format!(
        "ran pods on a pool of none after {} s, removed an empty Node and left a preserved one",
        waited.as_secs()
    ))
}

async fn evade_lack_of_quota(setup: &AutoscalerWorld) -> Result<String> {
    let waited = setup.fall_back(Effect::Quota(0), "OutOfResource").await?;
    ensure!(waited < FALLBACK_LIMIT, "the pods waited for {waited:?}");
    Ok(format!("ran the pods on the second pool after {} s", waited.as_secs()))
}

async fn evade_lasting_error(setup: &AutoscalerWorld) -> Result<String> {
    let error = Effect::Error(InjectedError::new(Code::InvalidArgument, "there is no such image"));
    let waited = setup.fall_back(error, "Other").await?;
    Ok(format!("ran the pods on the second pool after {} s", waited.as_secs()))
}

/// Three empty pools, and an autoscaler with its default scan interval.
struct AutoscalerWorld {
    autoscaler: ChildProcess,
    world: World,
    _ports: (AutoscalerServer, Port),
}

impl AutoscalerWorld {
    async fn start(program: PathBuf) -> Result<Self> {
        let builder = World::builder().scheduler().controller_manager().without(Binary::Set);
        let world = builder.start().await?;
        let endpoint = world.serve_autoscaler()?;
        let controller = world.start_controller(Binary::Set).await?;
        for pool in [RESERVED, PREFERRED, FALLBACK] {
            create_pool(&world, pool).await?;
        }
        let priorities = format!("30: [{RESERVED}]\n20: [{PREFERRED}]\n10: [{FALLBACK}]\n");
        let priorities = serde_json::from_value(json!({
            "metadata": {"name": "cluster-autoscaler-priority-expander"},
            "data": {"priorities": priorities},
        }))?;
        config_maps(&world).create(&PostParams::default(), &priorities).await?;
        world.wait_for_log(&controller, "serving the autoscaler").await?;

        let metrics = Port::reserve()?;
        let autoscaler = spawn(&program, &world, &endpoint, &metrics)?;
        let mut setup = Self { autoscaler, world, _ports: (endpoint, metrics) };
        let has_scanned = async || Ok(setup.status().await?.contains(FALLBACK));
        let scanned = setup.world.eventually("the autoscaler knows the pools", has_scanned).await;
        setup.autoscaler.ensure_running().and(scanned).map(|()| setup)
    }

    fn version(&self) -> Result<String> {
        let log = self.autoscaler.log()?;
        let version = log.split_once("] Cluster Autoscaler ").and_then(|(_, it)| it.lines().next());
        Ok(version.context("the autoscaler's log names no version")?.to_owned())
    }

    /// What the autoscaler says of itself and of each group.
    async fn status(&self) -> Result<String> {
        let status = config_maps(&self.world).get("cluster-autoscaler-status").await?;
        status.data.unwrap_or_default().remove("status").context("it has no status")
    }

    /// Creates two pods that need a Node each, and tells how long it takes until both run.
    async fn run_pods(&self, mut overrides: Value) -> Result<Duration> {
        let requests = json!({"requests": {"cpu": "3"}});
        overrides["spec"]["containers"] =
            json!([{"name": "main", "image": "images.example/job:v1", "resources": requests}]);
        overrides["spec"]["nodeName"] = Value::Null;
        let started = Instant::now();
        for name in ["first", "second"] {
            self.world.create_pod(name, "", overrides.clone()).await?;
        }
        let both_run = async || Ok(self.world.list::<Pod>().await?.iter().all(is_running));
        self.world.eventually_within(TIMEOUT, "both pods run", both_run).await?;
        Ok(started.elapsed())
    }

    /// Waits until there are two machines, and no more, and checks that they are of `pool`.
    async fn expect_machines(&self, pool: &str) -> Result<[Machine; 2]> {
        let machines = self.world.wait_for_running(2).await?;
        ensure!(machines.iter().all(|it| it.spec.class.name == pool), "they are not of {pool}");
        machines.try_into().ok().context("there are not two")
    }

    /// Lets every creation in the preferred pool fail. `class` is the autoscaler's word for that.
    async fn fall_back(&self, effect: Effect, class: &str) -> Result<Duration> {
        let world = &self.world;
        world.cloud().inject(Fault::new(Rpc::Create, effect).class(PREFERRED)).await?;
        let waited = self.run_pods(json!({})).await?;
        self.expect_machines(FALLBACK).await?;
        let replicas = world.get::<MachineDeployment>(PREFERRED).await?.spec.replicas;
        ensure!(replicas == 0, "the failing pool is left with {replicas} replicas");
        ensure!(world.cloud().totals().await?.created == 2, "a third pool was tried");
        let status = self.status().await?;
        ensure!(status.contains("status: Backoff"), "the autoscaler has not backed off: {status}");
        let reason = format!("errorClass={class}");
        ensure!(self.autoscaler.log()?.contains(&reason), "its log does not say {reason}");
        Ok(waited)
    }
}

fn config_maps(world: &World) -> Api<ConfigMap> {
    Api::namespaced(world.target().client(), "kube-system")
}

async fn create_pool(world: &World, name: &str) -> Result<()> {
    let capacity = json!({"cpu": "4", "gpu": "0", "memory": "16Gi"});
    let shape = json!({"capacity": capacity, "instanceType": name, "region": "r", "zone": "r-a"});
    world.create_class(name, json!({"nodeTemplate": shape})).await?;
    let taints = (name == RESERVED).then(|| json!([{"key": RESERVED, "effect": "NoSchedule"}]));
    let node = json!({"metadata": {"labels": {"pool": name}}, "spec": {"taints": taints}});
    let deployment = json!({
        // The autoscaler's own default is ten minutes, so a scale-down shows that this arrives.
        "metadata": {"annotations": {"autoscaler.gardener.cloud/scale-down-unneeded-time": "5s"}},
        "spec": {"template": {"spec": {"class": {"name": name}, "nodeTemplate": node}}},
    });
    world.create_group(name, [0, 0, 5], deployment).await.map(drop)
}

fn spawn(
    program: &Path,
    world: &World,
    endpoint: &AutoscalerServer,
    metrics: &Port,
) -> Result<ChildProcess> {
    let (folder, file) = (world.control().dir(), |name| endpoint.certificates.file(name));
    let config = json!({
        "address": endpoint.address(),
        "cert": file("client.crt"),
        "key": file("client.key"),
        "cacert": file("ca.crt"),
    });
    let config_path = folder.join("externalgrpc.yaml");
    fs::write(&config_path, config.to_string())?;
    let mut command = Command::new(program);
    // Everything is on loopback, and a proxy in the environment would be asked for it.
    command.env_clear().args([
        "--cloud-provider=externalgrpc",
        &format!("--cloud-config={}", config_path.display()),
        &format!("--kubeconfig={}", world.target().kubeconfig(User::Admin).display()),
        &format!("--address=127.0.0.1:{metrics}"),
        "--leader-elect=false",
        "--expander=priority",
        "--scale-down-delay-after-add=0s",
        "--unremovable-node-recheck-timeout=5s",
        "--v=4",
    ]);
    ChildProcess::spawn(&mut command, folder.join("cluster-autoscaler.log"))
}
