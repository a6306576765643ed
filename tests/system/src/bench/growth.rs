//! What more of each thing costs, once a pool is up.

use std::pin::pin;

use anyhow::bail;
use futures::{StreamExt, TryStreamExt, stream};
use kube::api::{WatchEvent, WatchParams};
use mcm_e2e::prelude::*;
use mcm_e2e::workload::{CLOUD_TIME, POOL, RequestMeter, StepProgress, Workload};

use super::Implementation;
use super::stages::{StageCost, stage};
use super::usage::UsageMeter;

pub(super) const DEPLOYMENTS: usize = 300;
const EXTRA_MACHINES: usize = 9;
/// Enough for thousands of pods, which would show in memory, and few enough to start them soon.
const LOADED_NODES: usize = 50;

#[derive(Debug, Default)]
pub(super) struct Growth {
    /// For each extra machine, from scaling to `Running` without the cloud's time. Ascending.
    pub(super) delays_ms: Vec<f64>,
    /// How many pods there were, and the resident memory with them.
    pub(super) few_pods: (usize, f64),
    pub(super) many_pods: (usize, f64),
    /// From the creation of the first empty deployment until each has its set.
    pub(super) deployments: StageCost,
    /// The same for deployments of one machine, whose creation shares the rate limit.
    pub(super) populated_deployments: StageCost,
}

/// Runs in a world of its own, so that it adds nothing to the figures of the stages.
pub(super) async fn measure(implementation: &Implementation) -> Result<Growth> {
    let world = implementation.start().await?;
    let pool =
        Workload::prepare(&world, implementation.machines, 1, implementation.stall_timeout).await?;
    let mut meter = RequestMeter::new(&world)?;
    pool.scale_up().await?;
    meter.count_until_quiet().await?;

    let mut delays_ms = Vec::new();
    for extra in 1..=EXTRA_MACHINES {
        let time = time_one_more(&world, implementation.machines + extra);
        let time = tokio::time::timeout(implementation.stall_timeout, time).await;
        let time = time.context("one more machine does not come to run")??;
        delays_ms.push((time.as_secs_f64() - CLOUD_TIME.as_secs_f64()) * 1000.0);
        world.wait_for_rollout(POOL).await?;
    }
    delays_ms.sort_by(f64::total_cmp);

    let (usage, per_node) = (UsageMeter::start(&world)?, implementation.pods_per_node.max(1));
    let mut memory_after = async |batch, per_node| {
        pool.add_pods(batch, LOADED_NODES, per_node).await?;
        meter.count_until_quiet().await?;
        anyhow::Ok((pool.count::<Pod>().await?, usage.resident_mib()?))
    };
    let few_pods = memory_after("few", per_node).await?;
    let many_pods = memory_after("many", per_node.saturating_mul(9)).await?;

    let mut deployments_of = async |replicas| {
        let adding = add_deployments(&world, &pool, pool.count::<MachineSet>().await?, replicas);
        stage(&format!("deployments of {replicas}"), DEPLOYMENTS, &world, &mut meter, adding).await
    };
    let (deployments, populated_deployments) = (deployments_of(0).await?, deployments_of(1).await?);
    world.finish_despite_refusals()?;
    Ok(Growth { delays_ms, few_pods, many_pods, deployments, populated_deployments })
}

async fn time_one_more(world: &World, replicas: usize) -> Result<Duration> {
    let machines = world.api::<Machine>();
    let page = machines.list_metadata(&ListParams::default().limit(1)).await?;
    let now = page.metadata.resource_version.context("a list has no resource version")?;
    let mut changes = pin!(machines.watch(&WatchParams::default(), &now).await?);

    let (started, mut newcomer) = (Instant::now(), None);
    world.scale::<MachineDeployment>(POOL, replicas.try_into()?).await?;
    while let Some(change) = changes.try_next().await? {
        match change {
            WatchEvent::Added(machine) => newcomer = machine.metadata.name,
            WatchEvent::Modified(machine)
                if machine.metadata.name == newcomer && *machine.phase() == Phase::Running =>
            {
                return Ok(started.elapsed());
            }
            WatchEvent::Error(status) => bail!("the watch of the machines fails: {status}"),
            _ => {}
        }
    }
    bail!("the watch of the machines has ended")
}

async fn add_deployments(
    world: &World,
    pool: &Workload<'_>,
    sets_before: usize,
    replicas: i32,
) -> Result<()> {
    let create = async |number| {
        let name = format!("extra-{replicas}-{number}");
        world.create_deployment(&name, replicas, json!({})).await.map(drop)
    };
    stream::iter(0..DEPLOYMENTS).map(Ok).try_for_each_concurrent(8, create).await?;
    pool.follow("adding deployments", async || {
        let sets = pool.count::<MachineSet>().await?.saturating_sub(sets_before);
        Ok(StepProgress { done: sets == DEPLOYMENTS, state: format!("{sets} have their set") })
    })
    .await
}
