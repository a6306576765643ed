//! What a pool's life costs the API server.

use mcm_e2e::prelude::*;
use mcm_e2e::workload::{
    DELETE_BUDGET, Meter, PODS_PER_NODE, Patience, ROLL_BUDGET, Tally, UP_BUDGET, Workload,
};

const MACHINES: usize = 20;
/// For the writes to a deployment and one set, which a large pool spreads over many machines.
const ALLOWANCE: usize = 30;
/// A rollout writes to both sets in each of its five waves.
const ROLL_ALLOWANCE: usize = 100;

#[tokio::test]
async fn a_pool_stays_within_its_budget_of_requests() -> Result<()> {
    let world = Workload::world().start().await?;
    let pool = Workload::prepare(&world, MACHINES, Patience::default()).await?;
    let mut meter = Meter::new(&world)?;
    meter.settle().await?;

    pool.scale_up().await?;
    let tokens_are_gone = async || Ok(world.bootstrap_tokens().await?.is_empty());
    world.eventually("no bootstrap token is left", tokens_are_gone).await?;
    let up = meter.settle().await?;
    pool.add_pods("load", MACHINES, PODS_PER_NODE).await?;
    let idle = meter.settle().await?;
    pool.roll().await?;
    let roll = meter.settle().await?;
    pool.delete().await?;
    let delete = meter.settle().await?;

    // A meter that misses requests would meet any budget.
    assert_eq!(successes(&up, "create", "machines"), MACHINES, "\n{up}");
    assert!(successes(&roll, "create", "pods/eviction") >= MACHINES * PODS_PER_NODE, "\n{roll}");
    assert!(successes(&delete, "delete", "machines") >= MACHINES, "\n{delete}");

    let stages = [
        ("up", up, UP_BUDGET * MACHINES + ALLOWANCE),
        ("idle", idle, 0),
        ("roll", roll, ROLL_BUDGET * MACHINES + ROLL_ALLOWANCE),
        ("delete", delete, DELETE_BUDGET * MACHINES + ALLOWANCE),
    ];
    let breakdown = stages.each_ref().map(|(name, tally, budget)| {
        format!("{name}: {} requests, and {budget} are allowed\n{tally}", tally.total())
    });
    world.finish()?;
    let is_within = stages.iter().all(|(_, tally, budget)| tally.total() <= *budget);
    assert!(is_within, "{MACHINES} machines cost too much:\n{}", breakdown.concat());
    Ok(())
}

fn successes(tally: &Tally, verb: &str, resource: &str) -> usize {
    let chosen = tally.by_kind().filter(|(it, _)| it.verb == verb && it.resource == resource);
    chosen.filter(|(it, _)| it.code < 300).map(|(_, count)| count).sum()
}
