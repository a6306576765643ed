//! The worlds in which Gardener's autoscaler and worker actuator are checked: two pools, and a
//! machine that is no ordinary member of one. The controllers have their default flags.

use k8s_openapi::api::apps::v1::Deployment;
use mcm_api::keys::annotation::{PRESERVE, RECLAIM_POLICY, REPLACE, REPLACES};
use mcm_e2e::prelude::*;

/// The oldest pool, which starts empty.
pub(super) const SPARE: &str = "spare";
pub(super) const WORKERS: &str = "workers";
const REMOVED: &str = "removed";
pub(super) const WORKERS_SIZE: u8 = 2;
pub(super) const POOL_LABEL: &str = "worker.gardener.cloud/pool";

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
pub(super) enum KeptMachine {
    #[strum(to_string = "a preserved machine")]
    Preserved,
    #[strum(to_string = "a retained machine")]
    Retained,
    #[strum(to_string = "a retained machine whose pool is gone")]
    RetainedWithoutPool,
    #[strum(to_string = "a stand-in")]
    StandIn,
}

impl KeptMachine {
    pub(super) const ALL: [Self; 4] =
        [Self::RetainedWithoutPool, Self::Retained, Self::Preserved, Self::StandIn];

    /// Starts the world, and returns it with the machine's name.
    pub(super) async fn arrange(self, world: WorldBuilder) -> Result<(World, String)> {
        let world = world.separate_target().without_class().start().await?;
        show_controllers_as_available(&world).await?;
        run_pool(&world, SPARE, 0).await?;
        let worker = run_pool(&world, WORKERS, WORKERS_SIZE).await?.remove(0);
        let name = match self {
            Self::Preserved => {
                world.annotate::<Node>(&worker, PRESERVE, Some("when-failed")).await?;
                fail_and_drain(&world, &worker).await?;
                worker
            }
            Self::Retained => {
                retain(&world, WORKERS, &worker).await?;
                worker
            }
            Self::RetainedWithoutPool => {
                let name = run_pool(&world, REMOVED, 1).await?.remove(0);
                retain(&world, REMOVED, &name).await?;
                world.delete_and_wait::<MachineDeployment>(REMOVED).await?;
                name
            }
            Self::StandIn => {
                world.cloud().inject(Fault::new(Rpc::Create, Effect::NeverJoins).times(1)).await?;
                world.annotate::<Node>(&worker, REPLACE, Some("a worn disk")).await?;
                let waits = |it: &Machine| {
                    it.annotations().contains_key(REPLACES) && *it.phase() == Phase::Pending
                };
                world.wait_for_any("a stand-in has a VM", waits).await?.name_any()
            }
        };
        Ok((world, name))
    }
}

/// Fails unless the machine and its VM are still there.
pub(super) async fn ensure_kept(world: &World, name: &str) -> Result<()> {
    ensure!(!is_deleting(&world.get::<Machine>(name).await?), "{name} is being deleted");
    world.cloud().vm(name).await?.map(drop).with_context(|| format!("{name} has lost its VM"))
}

/// Lets a machine of the pool fail, and waits until it is retained and the pool is complete again.
pub(super) async fn retain(world: &World, pool: &str, name: &str) -> Result<()> {
    world.annotate::<MachineDeployment>(pool, RECLAIM_POLICY, Some("Retain")).await?;
    fail_and_drain(world, name).await?;
    world.wait_for(name, "is retained", is_retained).await?;
    world.wait_for_rollout(pool).await.map(drop)
}

/// The Node stays `Ready`, which is the harder case: the autoscaler passes over most other Nodes.
async fn fail_and_drain(world: &World, name: &str) -> Result<()> {
    world.cloud().report(name, "KernelDeadlock", "True").await?;
    world.wait_for_phase(name, Phase::Failed).await?;
    let is_tainted = |node: &Node| has_taint(node, keys::taint::PRESERVED);
    world.wait_for(name, "is tainted", is_tainted).await.map(drop)
}

/// Creates a pool with a class of the same name, and names its machines once they run.
async fn run_pool(world: &World, name: &str, size: u8) -> Result<Vec<String>> {
    let capacity = json!({"cpu": "4", "gpu": "0", "memory": "16Gi"});
    let shape = json!({"capacity": capacity, "instanceType": name, "region": "r", "zone": "r-a"});
    world.create_class(name, json!({"nodeTemplate": shape})).await?;
    let labels = json!({"labels": {POOL_LABEL: name}});
    let machine = json!({"class": {"name": name}, "nodeTemplate": {"metadata": labels}, "healthTimeout": "5s"});
    let spec = json!({"revisionHistoryLimit": 0, "template": {"spec": machine}});
    world.run_pool(name, size, json!({"metadata": labels, "spec": spec})).await
}

/// The autoscaler acts only while Gardener's Deployment of the controllers has an available
/// replica, and the actuator scales it to zero.
async fn show_controllers_as_available(world: &World) -> Result<()> {
    let name = "machine-controller-manager";
    let labels = json!({"role": name});
    let containers = json!([{"name": name, "image": "images.example/controllers:v1"}]);
    let deployment = serde_json::from_value(json!({
        "metadata": {"name": name},
        "spec": {
            "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": labels}, "spec": {"containers": containers}},
        },
    }))?;
    let deployments = Api::<Deployment>::namespaced(world.control().client(), NAMESPACE);
    deployments.create(&PostParams::default(), &deployment).await?;
    let status = json!({"status": {"replicas": 1, "readyReplicas": 1, "availableReplicas": 1}});
    deployments.patch_status(name, &PatchParams::default(), &Patch::Merge(status)).await?;
    Ok(())
}
