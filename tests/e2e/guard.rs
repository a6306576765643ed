//! No VM is destroyed on doubt, whatever the driver, a label or an API server says.
//!
//! These tests judge by the cloud's VMs and by the pods, not by what the controllers report.

mod clouds;
mod creation;
mod deleted_nodes;
mod health;
mod identity;
mod not_found;
mod orphans;

use mcm_e2e::prelude::*;

const POOL: &str = "pool";
/// Longer than any test.
const HOUR: Duration = Duration::from_secs(3600);

/// Runs a pod on a ready Node, under a budget that allows no eviction. Both are named `pod`.
async fn protect_ready_node(world: &World, pod: &str, node: &str) -> Result<()> {
    world.wait_for_condition(node, "Ready", "True").await?;
    world.run_protected_pod(pod, node, json!({})).await.map(drop)
}

/// Shortens a timeout only after the set-up, so that a slow set-up cannot run into it.
async fn restart_with(world: &World, flag: &str) -> Result<()> {
    world.set_flag(Binary::Machine, flag);
    world.restart(Binary::Machine).await.map(drop)
}

/// Runs `work`, and fails as soon as more than `allowed` VMs have been destroyed in this world.
async fn destroying_at_most<T>(
    world: &World,
    allowed: usize,
    work: impl Future<Output = Result<T>>,
) -> Result<T> {
    let holds = async || {
        let destroyed = world.cloud().totals().await?.deleted;
        ensure!(destroyed <= allowed, "{destroyed} VMs are destroyed");
        Ok(())
    };
    world.during(work, &format!("at most {allowed} VMs are destroyed"), holds).await
}

/// Follows the deletion of `machine`, whose Node runs the protected pod `pod`. The VM must stay
/// while the budget refuses, and then go with its Node.
async fn expect_drain(world: &World, machine: &str, node: &str, pod: &str) -> Result<()> {
    let is_refused = async || Ok(evictions(world, pod)?.contains(&429));
    let refusal = world.eventually("the budget refuses an eviction", is_refused);
    let has_vm = async || world.cloud().vm(machine).await;
    world.during(refusal, "the VM of an undrained Node exists", has_vm).await?;

    world.allow_disruptions(pod, 1).await?;
    // A new process asks again at once, where this one would wait for 20 s.
    world.restart(Binary::Machine).await?;
    world.wait_until_gone::<Machine>(machine).await?;
    let is_granted = async || Ok(evictions(world, pod)?.contains(&201));
    world.eventually("the audit log has the eviction", is_granted).await?;
    ensure!(world.find::<Pod>(pod).await?.is_none(), "{pod} has outlived its VM");
    ensure!(world.cloud().vm(machine).await?.is_none(), "the VM of {machine} is left");
    ensure!(world.find::<Node>(node).await?.is_none(), "the Node {node} is left");
    Ok(())
}

/// The HTTP status of each request to evict `pod`.
fn evictions(world: &World, pod: &str) -> Result<Vec<u16>> {
    let requests = world.audit_log()?.into_iter();
    let evictions = requests.filter(|it| it.subresource == "eviction" && it.name == pod);
    Ok(evictions.map(|it| it.code).collect())
}

async fn ensure_pod_is_untouched(world: &World, pod: &str) -> Result<()> {
    ensure!(world.is_untouched::<Pod>(pod).await?, "{pod} was deleted");
    ensure!(evictions(world, pod)?.is_empty(), "an eviction of {pod} was tried");
    Ok(())
}

/// Waits for more listings than `quick_orphan_sweeps` needs to delete an orphan.
async fn wait_for_sweeps(world: &World) -> Result<()> {
    world.wait_for_more_calls(5, Rpc::List, "").await
}
