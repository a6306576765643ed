//! Switches during a Recreate: while an old machine drains, and while the new ones have yet to join.

use mcm_e2e::prelude::*;

use super::fleet;
use super::handover::Handover;
use super::pool::{self, POOL, SECOND_CLASS, SIZE};

pub(super) async fn switch(handover: &Handover) -> Result<String> {
    let world = &handover.world;
    let slow = pool::create(world).await?.pop().context("the pool is empty")?;
    let node = slow.node_name().context("a running machine has no Node")?;
    world.run_protected_pod("database", node, json!({})).await?;
    world.cloud().configure(|cloud| cloud.host.joins = false).await?;
    let strategy = json!({"type": "Recreate", "rollingUpdate": null});
    world.patch::<MachineDeployment>(POOL, json!({"spec": {"strategy": strategy}})).await?;
    pool::start_rollout(world).await?;

    world.wait_for_count::<Machine>(1).await?;
    world.wait_for_phase(&slow.name_any(), Phase::Terminating).await?;
    // Not the sets: we make the new one at once, and upstream once the old machines have gone.
    fleet::unchanged_by(world, handover.switch(), fleet::vms_and_machines).await?;
    world.allow_disruptions("database", 1).await?;

    let new = world.wait_for_count_in(Phase::Pending, SIZE).await?;
    fleet::unchanged_by(world, handover.switch(), fleet::identities).await?;
    for machine in &new {
        world.cloud().let_in(&machine.name_any()).await?;
    }
    pool::wait_until_converged(world, SECOND_CLASS, 0).await?;
    let peak = world.cloud().totals().await?.peak;
    ensure!(peak == SIZE, "there were {peak} VMs at once");
    Ok(format!("{}; the old ones went first", fleet::account(world, 2 * SIZE, SIZE).await?))
}
