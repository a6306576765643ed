//! Outages, vanished VMs, runaway sets and bad credentials lose, leak and reveal nothing.

mod credentials;
mod outage;
mod replacement;
mod runaway;
mod secrets;

use mcm_e2e::prelude::*;

/// How long a test watches for something that must not happen.
const MOMENT: Duration = Duration::from_secs(2);

/// The names of a deployment's or set's machines.
async fn members(world: &World, group: &str) -> Result<Vec<String>> {
    let machines = world.select::<Machine>(&format!("name={group}")).await?;
    Ok(machines.iter().map(Machine::name_any).collect())
}

async fn count_in_phase(world: &World, phase: Phase) -> Result<usize> {
    Ok(world.list::<Machine>().await?.iter().filter(|it| *it.phase() == phase).count())
}

fn description(machine: &Machine) -> &str {
    &machine.status_or_empty().last_operation.description
}
