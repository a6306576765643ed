//! A machine's life: creation, health, its Node, the drain, deletion and the safety nets.

mod crashes;
mod creation;
mod deletion;
mod drain;
mod drain_ends;
mod drain_rules;
mod driver_calls;
mod health;
mod lifecycle;
mod node_sync;
mod safety;
mod tokens;
mod volumes;
mod worker_actuator;

use mcm_e2e::prelude::*;

/// Creates ownerless machines and waits until they run.
async fn join(world: &World, names: &[&str]) -> Result<()> {
    for name in names {
        world.create_machine(name, json!({})).await?;
    }
    for name in names {
        world.wait_for_phase(name, Phase::Running).await?;
    }
    Ok(())
}

/// Runs a pod whose eviction the budget `<pod>-budget` refuses.
async fn run_guarded_pod(world: &World, pod: &str, node: &str, overrides: Value) -> Result<()> {
    let selector = json!({"spec": {"selector": {"matchLabels": {"app": pod}}}});
    world.create_budget(&format!("{pod}-budget"), selector).await?;
    world.run_pod(pod, node, overrides).await.map(drop)
}

async fn wait_for_description(world: &World, name: &str, part: &str) -> Result<Machine> {
    world.wait_for(name, &format!("says {part:?}"), |it| description(it).contains(part)).await
}

async fn is_in_phase(world: &World, name: &str, phase: Phase) -> Result<bool> {
    Ok(*world.get::<Machine>(name).await?.phase() == phase)
}

async fn has_vm(world: &World, machine: &str) -> Result<bool> {
    Ok(world.cloud().vm(machine).await?.is_some())
}

/// Waits until the Machine is gone. By then its VM and its Node of the same name must be too.
async fn wait_for_removal(world: &World, name: &str) -> Result<()> {
    world.wait_until_gone::<Machine>(name).await?;
    ensure!(!has_vm(world, name).await?, "the VM of {name} has outlived it");
    ensure!(world.find::<Node>(name).await?.is_none(), "the Node of {name} has outlived it");
    Ok(())
}

/// The stored time from which the machine's drain timeout runs.
pub(crate) fn drain_start(machine: &Machine) -> Option<Timestamp> {
    let mut conditions = machine.status_or_empty().conditions.iter();
    let started = conditions.find(|it| it.type_ == keys::machine_condition::DRAIN_STARTED)?;
    Some(started.last_transition_time.as_ref()?.0)
}

fn seconds_after(time: Timestamp, seconds: i64) -> Timestamp {
    time + SignedDuration::from_secs(seconds)
}
