//! A switch while the cloud refuses to make a VM.

use mcm_e2e::prelude::*;

use super::fleet;
use super::handover::Handover;
use super::pool::{self, FIRST_CLASS, POOL, SIZE};

pub(super) async fn switch(handover: &Handover) -> Result<String> {
    let world = &handover.world;
    let outage = Fault::error(Rpc::Create, Code::Unavailable, "the zone is down");
    world.cloud().inject(outage).await?;
    pool::order(world).await?;

    let mut refused = Vec::new();
    for _ in 0..2 {
        refused = wait_for_refusals(world).await?;
        fleet::unchanged_by(world, handover.switch(), fleet::identities).await?;
    }
    world.cloud().clear_faults().await?;
    let machines = pool::wait_until_converged(world, FIRST_CLASS, 0).await?;
    ensure!(machines.iter().map(Machine::name_any).eq(refused), "a machine was replaced");
    wait_for_failure_count(world, 0).await?;
    Ok(format!("{}; the same machines recovered", fleet::account(world, SIZE, 0).await?))
}

/// Waits for what Gardener and the autoscaler read about a failure, and returns the machines.
async fn wait_for_refusals(world: &World) -> Result<Vec<String>> {
    let mut names = Vec::new();
    for machine in world.wait_for_count::<Machine>(SIZE).await? {
        let is_refused = |it: &Machine| {
            *it.phase() == Phase::CrashLoopBackOff && operation(it)[2] == Code::Unavailable.as_str()
        };
        names.push(world.wait_for(&machine.name_any(), "is refused", is_refused).await?.name_any());
    }
    wait_for_failure_count(world, SIZE).await?;
    Ok(names)
}

async fn wait_for_failure_count(world: &World, count: usize) -> Result<()> {
    let lists = |it: &MachineDeployment| it.status_or_empty().failed_machines.len() == count;
    world.wait_for(POOL, &format!("lists {count} failed machines"), lists).await.map(drop)
}
