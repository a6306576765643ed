//! Gardener's fork of the cluster-autoscaler, which reads and scales the objects itself.

use std::path::{Path, PathBuf};
use std::process::Command;

use futures::FutureExt;
use mcm_e2e::prelude::*;

use super::InteropCheck;
use super::kept_machine::{KeptMachine, POOL_LABEL, SPARE, WORKERS, WORKERS_SIZE, ensure_kept};

/// Several scans fall between a scale-up and its Node, so that a miscount would grow a pool twice.
const BOOT_TIME: Duration = Duration::from_secs(12);
/// The autoscaler takes a Node as the model for its pool once it has been ready for two minutes.
const MODEL_AGE: SignedDuration = SignedDuration::from_secs(125);
const TIMEOUT: Duration = Duration::from_secs(300);
const POOLS: [(&str, u8); 2] = [(SPARE, 0), (WORKERS, WORKERS_SIZE)];

pub(super) fn checks(program: &Path) -> impl Iterator<Item = InteropCheck> {
    KeptMachine::ALL.into_iter().map(|kept| InteropCheck {
        name: format!("Gardener's autoscaler, beside {kept}"),
        run: grow_and_shrink(program.to_owned(), kept).boxed_local(),
    })
}

async fn grow_and_shrink(program: PathBuf, kept: KeptMachine) -> Result<String> {
    let (world, name) = kept.arrange(World::builder().scheduler().controller_manager()).await?;
    world.cloud().configure(|cloud| cloud.host.join_delay = BOOT_TIME).await?;
    let metrics = Port::reserve()?;
    let mut autoscaler = spawn(&program, &world, &metrics)?;
    if kept == KeptMachine::RetainedWithoutPool {
        // The empty pool has no other Node that the autoscaler could take as its model.
        wait_until_old_enough(&world, &name).await?;
    }
    let scaling = async { Ok([grow(&world).await?, shrink(&world).await?]) };
    let is_kept = async || {
        // Several worlds share the processor.
        tokio::time::sleep(Duration::from_millis(400)).await;
        ensure_kept(&world, &name).await
    };
    let times = world.during(scaling, "the machine stays", is_kept).await;
    autoscaler.ensure_running()?;
    let [up, down] = times?.map(|it| it.as_secs());
    autoscaler.kill();
    world.finish()?;
    Ok(format!("added one Node to each pool in {up} s and no more, and removed two in {down} s"))
}

async fn wait_until_old_enough(world: &World, name: &str) -> Result<()> {
    let is_old = async || {
        let node = world.get::<Node>(name).await?;
        let ready = condition(&node, "Ready").filter(|it| it.status == "True");
        let since = ready.and_then(|it| it.last_transition_time.as_ref());
        Ok(since.is_some_and(|since| Timestamp::now().duration_since(since.0) > MODEL_AGE))
    };
    world.eventually_within(TIMEOUT, "the Node has been ready for long", is_old).await
}

/// Gives each pool one pod more than its Nodes can take.
async fn grow(world: &World) -> Result<Duration> {
    let (created, started) = (world.cloud().totals().await?.created, Instant::now());
    for (pool, _) in POOLS {
        let nodes = world.select::<Node>(&format!("{POOL_LABEL}={pool}")).await?;
        let usable = nodes.iter().filter(|it| !has_taint(it, keys::taint::PRESERVED)).count();
        let resources = json!({"requests": {"cpu": "3"}});
        let main =
            json!({"name": "main", "image": "images.example/job:v1", "resources": resources});
        let spec =
            json!({"nodeName": null, "nodeSelector": {POOL_LABEL: pool}, "containers": [main]});
        for number in 0..=usable {
            world.create_pod(&format!("{pool}-{number}"), "", json!({"spec": spec})).await?;
        }
    }
    let all_run = async || Ok(world.list::<Pod>().await?.iter().all(is_running));
    world.eventually_within(TIMEOUT, "all pods run", all_run).await?;
    let added = world.cloud().totals().await?.created.saturating_sub(created);
    ensure!(added == POOLS.len(), "{added} VMs were made for {} pods", POOLS.len());
    Ok(started.elapsed())
}

async fn shrink(world: &World) -> Result<Duration> {
    let (before, started) = (world.cloud().created_and_deleted().await?, Instant::now());
    for pod in world.list::<Pod>().await? {
        world.delete::<Pod>(&pod.name_any()).await?;
    }
    let has_shrunk = async || {
        for (pool, size) in POOLS {
            let replicas = world.get::<MachineDeployment>(pool).await?.spec.replicas;
            ensure!(replicas == i32::from(size), "{pool} has {replicas} replicas");
        }
        let (created, deleted) = world.cloud().created_and_deleted().await?;
        ensure!(created == before.0, "a machine was replaced");
        Ok(deleted == before.1.saturating_add(POOLS.len()))
    };
    world.eventually_within(TIMEOUT, "both pools are at their minimum", has_shrunk).await?;
    Ok(started.elapsed())
}

fn spawn(program: &Path, world: &World, metrics: &Port) -> Result<ChildProcess> {
    let target = world.target().kubeconfig(User::Admin);
    let mut command = Command::new(program);
    // Everything is on loopback, and a proxy in the environment would be asked for it.
    command
        .env_clear()
        .env("CONTROL_NAMESPACE", NAMESPACE)
        .env("CONTROL_KUBECONFIG", world.control().kubeconfig(User::Admin))
        .env("TARGET_KUBECONFIG", &target)
        .args(POOLS.map(|(pool, min)| format!("--nodes={min}:9:{NAMESPACE}.{pool}")))
        .args([
            "--cloud-provider=mcm",
            &format!("--kubeconfig={}", target.display()),
            &format!("--address=127.0.0.1:{metrics}"),
            "--leader-elect=false",
            "--scan-interval=3s",
            "--scale-down-delay-after-add=0s",
            "--scale-down-unneeded-time=20s",
            "--unremovable-node-recheck-timeout=5s",
            "--v=4",
        ]);
    ChildProcess::spawn(&mut command, world.control().dir().join("cluster-autoscaler.log"))
}
