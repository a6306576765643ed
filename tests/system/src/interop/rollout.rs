//! A switch during a rolling update, each time while a new machine has yet to join.

use mcm_e2e::prelude::*;

use super::fleet;
use super::handover::Handover;
use super::pool::{self, FIRST_CLASS, SECOND_CLASS, SIZE};

pub(super) async fn switch(handover: &Handover) -> Result<String> {
    let world = &handover.world;
    pool::create(world).await?;
    world.cloud().configure(|cloud| cloud.host.joins = false).await?;
    pool::start_rollout(world).await?;

    let roll = async {
        let mut new_vms = fleet::Facts::new();
        for _ in 0..SIZE {
            let machine = wait_for_newcomer(world, &new_vms).await?;
            fleet::unchanged_by(world, handover.switch(), fleet::identities).await?;
            world.cloud().let_in(&machine.name_any()).await?;
            new_vms.insert(machine.spec.provider_id);
        }
        let machines = pool::wait_until_converged(world, SECOND_CLASS, 0).await?;
        fleet::ensure_same(&new_vms, &provider_ids(&machines))
    };
    within_limits(world, roll).await?;
    Ok(format!("{}; within the limits", fleet::account(world, 2 * SIZE, SIZE).await?))
}

/// Runs `rollout`, and fails if it exceeds the surge of 1 or leaves a machine unavailable.
pub(super) async fn within_limits(
    world: &World,
    rollout: impl Future<Output = Result<()>>,
) -> Result<()> {
    let holds = async || {
        let mut machines = world.list::<Machine>().await?;
        machines.retain(is_in_service);
        ensure!(machines.len() >= SIZE, "only {} machines run", machines.len());
        let peak = world.cloud().totals().await?.peak;
        ensure!(peak <= SIZE + 1, "there were {peak} VMs at once");
        // Several worlds share the processor.
        tokio::time::sleep(Duration::from_millis(200)).await;
        Ok(())
    };
    world.during(rollout, "the rollout keeps its limits", holds).await
}

/// Waits for a pending machine with a VM that is not `known`, and for the marks on the old Nodes.
async fn wait_for_newcomer(world: &World, known: &fleet::Facts) -> Result<Machine> {
    let pending = async || {
        let machines = world.list::<Machine>().await?;
        for old in machines.iter().filter(|it| it.spec.class.name == FIRST_CLASS) {
            let node = world.get::<Node>(old.node_name().unwrap_or_default()).await?;
            let is_tainted = has_taint(&node, keys::taint::PREFER_NO_SCHEDULE);
            let is_held = has_scale_down_disabled(&node);
            ensure!(is_tainted && is_held, "Node {} is not marked", node.name_any());
        }
        let is_new =
            |it: &Machine| *it.phase() == Phase::Pending && !known.contains(&it.spec.provider_id);
        Ok(machines.into_iter().find(is_new))
    };
    world.eventually("a new machine waits for its Node", pending).await
}
