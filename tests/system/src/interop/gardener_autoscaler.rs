//! Gardener's fork of the cluster-autoscaler, which reads and scales the objects itself.

use std::path::{Path, PathBuf};
use std::process::Command;

use futures::FutureExt;
use mcm_e2e::prelude::*;

use super::InteropCheck;
use super::kept_machine::{KeptMachine, POOL_LABEL, SPARE, WORKERS, WORKERS_SIZE, ensure_kept};

/// Several scans fall between a scale-up and its Node, so that a miscount would grow a pool twice.
const BOOT_TIME: Duration = Duration::from_secs(12);
/// The autoscaler takes a Node as the model for its pool once it has been ready for two minutes. An
/// empty pool that shows a retained machine has no other Node to choose.
const NODE_AGE: Duration = Duration::from_secs(180);
const TIMEOUT: Duration = Duration::from_secs(300);
const POOLS: [(&str, u8); 2] = [(SPARE, 0), (WORKERS, WORKERS_SIZE)];

pub(super) fn checks(program: &Path) -> impl Iterator<Item = InteropCheck> {
    KeptMachine::ALL.into_iter().map(|kept| InteropCheck {
        name: format!("Gardener's autoscaler, beside {kept}"),
        run: grow_and_shrink(program.to_owned(), kept).boxed_local(),
    })
}

async fn grow_and_shrink(program: PathBuf, kept: KeptMachine) -> Result<String> {
    let world = World::builder().cloud(|cloud| cloud.host.backdate_conditions = NODE_AGE);
    let (world, name) = kept.arrange(world.scheduler().controller_manager()).await?;
    world.cloud().configure(|cloud| cloud.host.join_delay = BOOT_TIME).await?;
    let metrics = Port::reserve()?;
    let mut autoscaler = spawn(&program, &world, &metrics)?;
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

/// Gives one pool after the other a pod more than its Nodes can take.
async fn grow(world: &World) -> Result<Duration> {
    let started = Instant::now();
    for (pool, size) in POOLS {
        // Gardener's kubelets register with the label, so the autoscaler never sees a Node without it.
        let label = (POOL_LABEL.to_owned(), pool.to_owned());
        world.cloud().configure(|cloud| cloud.host.labels = [label].into()).await?;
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
        let all_run = async || Ok(world.list::<Pod>().await?.iter().all(is_running));
        world.eventually_within(TIMEOUT, &format!("the pods of {pool} run"), all_run).await?;
        let replicas = world.get::<MachineDeployment>(pool).await?.spec.replicas;
        let added = replicas.saturating_sub(size.into());
        ensure!(added == 1, "{pool} has grown by {added} for one pod");
    }
    Ok(started.elapsed())
}

async fn shrink(world: &World) -> Result<Duration> {
    let (before, started) = (world.cloud().created_and_deleted().await?, Instant::now());
    for pod in world.list::<Pod>().await? {
        world.delete::<Pod>(&pod.name_any()).await?;
    }
    let expected = (before.0, before.1.saturating_add(POOLS.len()));
    let has_shrunk = async || {
        for (pool, size) in POOLS {
            let replicas = world.get::<MachineDeployment>(pool).await?.spec.replicas;
            ensure!(replicas == i32::from(size), "{pool} has {replicas} replicas");
        }
        Ok(Some(world.cloud().created_and_deleted().await?).filter(|it| it.1 >= expected.1))
    };
    let totals = world.eventually_within(TIMEOUT, "both pools have shrunk", has_shrunk).await?;
    ensure!(totals == expected, "the VMs made and deleted are {totals:?}, not {expected:?}");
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
