//! A pool's whole life under one controller of each side.

use mcm_e2e::prelude::*;

use super::handover::Handover;
use super::pool::{self, FIRST_CLASS, POOL, SECOND_CLASS, SIZE};
use super::{fleet, rollout};

pub(super) async fn live_through(handover: &Handover) -> Result<String> {
    let world = &handover.world;
    let machines = pool::create(world).await.context("in the creation")?;
    let victim = machines.first().context("the pool is empty")?.name_any();
    heal(world, &victim).await.context("in the healing")?;
    roll(world).await.context("in the rollout")?;
    delete(world).await.context("in the deletion")?;
    let vms = 2 * SIZE + 1;
    Ok(format!("{}; created, healed, rolled, deleted", fleet::account(world, vms, vms).await?))
}

async fn heal(world: &World, victim: &str) -> Result<()> {
    world.cloud().report(victim, "Ready", "False").await?;
    world.wait_until_gone::<Machine>(victim).await?;
    pool::wait_until_converged(world, FIRST_CLASS, 0).await?;
    fleet::account(world, SIZE + 1, 1).await.map(drop)
}

async fn roll(world: &World) -> Result<()> {
    let work = async {
        pool::start_rollout(world).await?;
        pool::wait_until_converged(world, SECOND_CLASS, 0).await.map(drop)
    };
    rollout::within_limits(world, work).await
}

async fn delete(world: &World) -> Result<()> {
    world.delete_and_wait::<MachineDeployment>(POOL).await?;
    world.wait_for_count::<MachineSet>(0).await?;
    world.wait_for_count::<Machine>(0).await?;
    world.wait_for_count::<Node>(0).await?;
    for class in [FIRST_CLASS, SECOND_CLASS] {
        world.delete_and_wait::<MachineClass>(class).await?;
        world.delete_and_wait::<Secret>(class).await?;
    }
    Ok(())
}
