//! What a pool's life costs the API server.

use mcm_e2e::prelude::*;
use mcm_e2e::workload::{
    DELETE_REQUESTS, PODS_PER_NODE, ROLL_REQUESTS, RequestCounts, RequestKind, RequestMeter,
    UP_REQUESTS, Workload,
};

const MACHINES: usize = 20;
/// For each machine: the finalizer of the first ones, conflicts, markers and the history.
const SLACK: usize = 1;
/// The cost of these does not grow with the pool, so a small pool must not charge it to machines.
const SHARED: [&str; 3] = ["machinedeployments", "machinesets", "machineclasses"];
/// For the requests about [`SHARED`] objects. It is generous: status writes are throttled by time.
const ALLOWANCE: usize = 80;
/// A rollout writes to both sets in each of its five waves.
const ROLL_ALLOWANCE: usize = 300;
/// For the new set's first creation and the two classes' finalizers, and two for a late watch.
const LISTS_IN_A_ROLL: usize = 5;

#[tokio::test]
async fn a_pool_stays_within_its_budget_of_requests() -> Result<()> {
    let world = Workload::world().start().await?;
    let pool = Workload::prepare(&world, MACHINES, 1, DEADLINE).await?;
    let mut meter = RequestMeter::new(&world)?;
    meter.count_until_quiet().await?;

    pool.scale_up().await?;
    world.wait_for_no_tokens().await?;
    let up = meter.count_until_quiet().await?;
    pool.add_pods("load", MACHINES, PODS_PER_NODE).await?;
    let idle = meter.count_until_quiet().await?;
    pool.roll().await?;
    let roll = meter.count_until_quiet().await?;
    pool.delete().await?;
    let delete = meter.count_until_quiet().await?;

    // A meter that misses requests would meet any budget.
    assert_eq!(successes(&up, "create", "machines"), MACHINES, "\n{up}");
    assert!(successes(&roll, "create", "pods/eviction") >= MACHINES * PODS_PER_NODE, "\n{roll}");
    assert!(successes(&delete, "delete", "machines") >= MACHINES, "\n{delete}");

    // A list before each shrink would make at least ten.
    assert!(successes(&roll, "list", "machines") <= LISTS_IN_A_ROLL, "\n{roll}");

    world.finish()?;

    for (name, counts, per_machine, allowance) in [
        ("up", up, UP_REQUESTS + SLACK, ALLOWANCE),
        ("idle", idle, 0, 0),
        ("roll", roll, ROLL_REQUESTS + 2 * SLACK, ROLL_ALLOWANCE),
        ("delete", delete, DELETE_REQUESTS + SLACK, ALLOWANCE),
    ] {
        let shared = shared_requests(&counts);
        let (own, budget) = (counts.total() - shared, per_machine * MACHINES);
        assert!(own <= budget, "{name}: {own} requests for machines, of {budget}\n{counts}");
        assert!(shared <= allowance, "{name}: {shared} shared requests, of {allowance}\n{counts}");
    }
    Ok(())
}

#[tokio::test]
async fn a_silent_machine_is_replaced_without_lists_of_the_pool() -> Result<()> {
    let world = World::builder().health_timeout("2s").start().await?;
    let names = world.roll_out("pool", 2, json!({})).await?;
    let mut meter = RequestMeter::new(&world)?;
    meter.count_until_quiet().await?;

    world.cloud().silence(&names[0]).await?;
    world.wait_until_gone::<Machine>(&names[0]).await?;
    let counts = meter.count_until_quiet().await?;
    assert_eq!(successes(&counts, "create", "machines"), 1, "\n{counts}");
    // Three decisions need a current cache. On a busy computer a watch may be late for one.
    let lists = successes(&counts, "list", "machines") + successes(&counts, "list", "nodes");
    assert!(lists <= 1, "\n{counts}");
    world.finish()
}

fn shared_requests(counts: &RequestCounts) -> usize {
    // This controller lists once for a whole set, and its Events are limited for each set.
    let is_about_a_set = |kind: &RequestKind| {
        kind.controller == Binary::Set.to_string()
            && (kind.resource == "events" || kind.verb == "list")
    };
    let is_shared = |kind: &RequestKind| {
        is_about_a_set(kind) || SHARED.iter().any(|it| kind.resource.starts_with(it))
    };
    counts.by_kind().filter(|(it, _)| is_shared(it)).map(|(_, count)| count).sum()
}

fn successes(counts: &RequestCounts, verb: &str, resource: &str) -> usize {
    let chosen = counts.by_kind().filter(|(it, _)| it.verb == verb && it.resource == resource);
    chosen.filter(|(it, _)| it.code < 300).map(|(_, count)| count).sum()
}
