//! The life of a pool, whose cost the benchmark measures and a test bounds.

mod failures;
mod node_updates;
mod one_by_one;
mod progress;
mod requests;

use futures::{StreamExt, TryStreamExt, stream};

use crate::prelude::*;

pub use failures::shown_as_failed;
pub use one_by_one::StalledRollout;
pub use progress::StepProgress;
pub use requests::{RequestCounts, RequestKind, RequestMeter};

/// The name of the first deployment.
pub const POOL: &str = "pool";
/// What the cloud takes from `CreateMachine` to a registered Node.
pub const CLOUD_TIME: Duration = CREATE_TIME.saturating_add(JOIN_TIME);
/// The requests that [`Workload::scale_up`] makes about each machine, when nothing comes in between.
pub const UP_REQUESTS: usize = 8;
/// The same for [`Workload::roll`], with [`PODS_PER_NODE`].
pub const ROLL_REQUESTS: usize = 32;
/// The same for [`Workload::delete`].
pub const DELETE_REQUESTS: usize = 11;
/// The load for which those counts hold.
pub const PODS_PER_NODE: usize = 10;

const CREATE_TIME: Duration = Duration::from_millis(200);
const JOIN_TIME: Duration = Duration::from_millis(500);
const NEXT_CLASS: &str = "large";
const SURGE: &str = "20%";
const CONCURRENT_WRITES: usize = 16;

/// Those of Gardener's arguments that differ from the defaults or from the harness's.
const GARDENER_FLAGS: [(Binary, &str); 6] = [
    (Binary::Set, "--concurrent-syncs=30"),
    (Binary::Set, "--kube-api-qps=150"),
    (Binary::Set, "--kube-api-burst=200"),
    (Binary::Machine, "--kube-api-qps=100"),
    (Binary::Machine, "--kube-api-burst=200"),
    (Binary::Machine, "--machine-safety-orphan-vms-period=30m"),
];

/// A pool in a world of its own. Each step returns when its outcome is visible, and none lists
/// objects repeatedly, so that thousands of machines leave the processor to the controllers.
pub struct Workload<'a> {
    world: &'a World,
    machines: usize,
    /// The deployments over which the machines are spread.
    deployments: Vec<String>,
    /// How long a step may make no progress before it fails.
    stall_timeout: Duration,
}

impl<'a> Workload<'a> {
    /// A world with Gardener's rate limits and concurrency, and a cloud that takes its time.
    pub fn world() -> WorldBuilder {
        let builder = World::builder().without_class().cloud(|cloud| {
            cloud.host.join_delay = JOIN_TIME;
            cloud.host.images = 30;
            // Nothing here reads a Node's Lease, and a Node is deleted before it would be missed.
            cloud.host.lease_interval = Duration::from_secs(24 * 3600);
            cloud.host.unknown_after = None;
        });
        GARDENER_FLAGS.into_iter().fold(builder, |it, (controller, flag)| it.flag(controller, flag))
    }

    /// Creates the deployments with no machines, and waits until both controllers are at work.
    pub async fn prepare(
        world: &'a World,
        machines: usize,
        deployments: usize,
        stall_timeout: Duration,
    ) -> Result<Self> {
        ensure!(
            machines.checked_rem(deployments) == Some(0),
            "{machines} machines cannot be spread evenly over {deployments} deployments"
        );
        world.cloud().inject(Fault::new(Rpc::Create, Effect::Latency(CREATE_TIME))).await?;
        for class in [CLASS, NEXT_CLASS] {
            // Gardener's classes have this, and its machine controller crashes on one without.
            let template = json!({
                "capacity": {"cpu": "4", "gpu": "0", "memory": "16Gi"},
                "instanceType": class,
                "region": "region-1",
                "zone": "region-1a",
            });
            world.create_class(class, json!({"nodeTemplate": template})).await?;
        }
        let limits = json!({"maxSurge": SURGE, "maxUnavailable": 0});
        let strategy = json!({"spec": {"strategy": {"rollingUpdate": limits}}});
        let further = (1..deployments).map(|number| format!("{POOL}-{number}"));
        let deployments: Vec<_> = [POOL.to_owned()].into_iter().chain(further).collect();
        for name in &deployments {
            world.create_deployment(name, 0, strategy.clone()).await?;
        }
        world.wait_for_count::<MachineSet>(deployments.len()).await?;
        let mut meter = RequestMeter::new(world)?;
        let has_probed = async || Ok(meter.read()?.probes > 0);
        world.eventually("the machine controller probes the API server", has_probed).await?;
        Ok(Self { world, machines, deployments, stall_timeout })
    }

    /// Scales from no machines to all.
    pub async fn scale_up(&self) -> Result<()> {
        let replicas = (self.machines / self.deployments.len()).try_into()?;
        for name in &self.deployments {
            self.world.scale::<MachineDeployment>(name, replicas).await?;
        }
        self.wait_for_rollout("scaling up").await
    }

    /// Runs `per_node` more pods on each of the first `nodes` Nodes. `batch` tells calls apart.
    pub async fn add_pods(&self, batch: &str, nodes: usize, per_node: usize) -> Result<()> {
        let world = self.world;
        let mut names = self.node_names().await?;
        names.truncate(nodes);
        let pods = names.iter().flat_map(|node| (0..per_node).map(move |number| (node, number)));
        let create = async |(node, number): (&String, usize)| {
            world.create_pod(&format!("{node}-{batch}-{number}"), node, json!({})).await.map(drop)
        };
        let creation =
            stream::iter(pods).map(Ok).try_for_each_concurrent(CONCURRENT_WRITES, create);

        let wanted = self.count::<Pod>().await? + names.len() * per_node;
        let waiting = ListParams::default().fields("status.phase!=Running").limit(1);
        let running = self.follow("adding pods", async || {
            let count = self.count::<Pod>().await?;
            let done = count == wanted && world.api::<Pod>().list(&waiting).await?.items.is_empty();
            Ok(StepProgress { done, state: format!("{count} of {wanted} pods exist") })
        });
        tokio::try_join!(creation, running).map(drop)
    }

    /// Replaces every machine. Nothing recreates the pods that this evicts.
    pub async fn roll(&self) -> Result<()> {
        for name in &self.deployments {
            self.world.roll_to_class(name, NEXT_CLASS).await?;
        }
        self.wait_for_rollout("rolling").await
    }

    /// Deletes the deployments, and waits until nothing is left of them.
    pub async fn delete(&self) -> Result<()> {
        for name in &self.deployments {
            self.world.delete::<MachineDeployment>(name).await?;
        }
        self.follow("deleting", async || {
            let vms = self.world.cloud().totals().await?.existing;
            let done = vms == 0
                && self.count::<MachineDeployment>().await? == 0
                && self.count::<MachineSet>().await? == 0
                && self.has_machines_and_nodes(0).await?;
            Ok(StepProgress { done, state: format!("{vms} VMs are left") })
        })
        .await
    }

    async fn wait_for_rollout(&self, what: &str) -> Result<()> {
        self.follow(what, async || {
            let pools = self.world.api::<MachineDeployment>().list(&ListParams::default()).await?;
            let vms = self.world.cloud().totals().await?;
            let available: i32 =
                pools.iter().map(|it| it.status_or_empty().available_replicas).sum();
            let done = pools.iter().all(is_rolled_out)
                && vms.existing == self.machines
                && self.has_machines_and_nodes(self.machines).await?;
            let state = format!(
                "{available} machines are available; {} VMs were made and {} deleted",
                vms.created, vms.deleted
            );
            Ok(StepProgress { done, state })
        })
        .await
    }

    async fn node_names(&self) -> Result<Vec<String>> {
        let all = self.world.api::<Node>().list_metadata(&ListParams::default()).await;
        Ok(all.context("cannot list the Nodes")?.iter().map(ResourceExt::name_any).collect())
    }

    async fn has_machines_and_nodes(&self, count: usize) -> Result<bool> {
        Ok(self.count::<Machine>().await? == count && self.count::<Node>().await? == count)
    }
}
