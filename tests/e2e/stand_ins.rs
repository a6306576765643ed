//! Stand-ins: a machine goes only when its successor works, and silence alone costs no VM.

mod brake;
mod crashes;
mod requests;
mod silence;

use std::collections::BTreeSet;

use mcm_api::keys::annotation;
use mcm_e2e::prelude::*;

const POOL: &str = "pool";
/// A second class, for a rollout or for a pool with a network of its own.
const LARGE: &str = "large";
const HEALTH_TIMEOUT: Duration = Duration::from_secs(2);

fn with_short_health_timeout() -> WorldBuilder {
    World::builder().health_timeout(&format!("{HEALTH_TIMEOUT:?}"))
}

/// Changes a timeout only after the set-up, so that a slow set-up cannot run into it.
async fn restart_with(world: &World, flag: &str) -> Result<()> {
    world.set_flag(Binary::Machine, flag);
    world.restart(Binary::Machine).await.map(drop)
}

fn rolling(surge: u8, unavailable: u8) -> Value {
    let limits = json!({"maxSurge": surge, "maxUnavailable": unavailable});
    json!({"spec": {"strategy": {"rollingUpdate": limits}}})
}

fn annotated<'a>(object: &'a impl ResourceExt, key: &str) -> Option<&'a str> {
    object.annotations().get(key).map(String::as_str)
}

async fn request_replacement<K: KnownKind>(world: &World, name: &str) -> Result<()> {
    world.annotate::<K>(name, annotation::REPLACE, Some("bad disk")).await.map(drop)
}

async fn stand_ins(world: &World) -> Result<Vec<Machine>> {
    let mut machines = world.list::<Machine>().await?;
    machines.retain(|it| annotated(it, annotation::REPLACES).is_some());
    Ok(machines)
}

/// Waits until `old` has a stand-in in `phase`, and names that.
async fn wait_for_stand_in(world: &World, old: &str, phase: Phase) -> Result<String> {
    let fits = |it: &Machine| {
        annotated(it, annotation::REPLACES) == Some(old) && *it.phase() == phase && !is_deleting(it)
    };
    let find = async || Ok(stand_ins(world).await?.into_iter().find(fits));
    Ok(world.eventually(&format!("{old} has a stand-in that is {phase}"), find).await?.name_any())
}

/// Waits until the Node is held against the autoscaler for exactly these reasons.
async fn wait_for_holds(world: &World, node: &str, reasons: &[&str]) -> Result<()> {
    let is_held = |node: &Node| {
        let found = annotated(node, annotation::HELD_FOR).into_iter().flat_map(|it| it.split(','));
        found.collect::<BTreeSet<_>>() == reasons.iter().copied().collect()
            && has_scale_down_disabled(node) != reasons.is_empty()
    };
    world.wait_for(node, &format!("is held for {reasons:?}"), is_held).await.map(drop)
}

/// Waits until there are exactly `count` running Machines, Nodes and VMs, none of which bears a
/// trace of a replacement or an outage. Names the Machines.
async fn wait_until_whole(world: &World, count: usize) -> Result<Vec<String>> {
    const TRACES: [&str; 5] = [
        annotation::REPLACES,
        annotation::AWAITING_STAND_IN,
        annotation::PLANNED_REPLACEMENT,
        annotation::STAND_IN_TRY,
        annotation::OUTAGE_RECORD,
    ];
    let is_whole = async || {
        let (machines, nodes) = (world.list::<Machine>().await?, world.list::<Node>().await?);
        let vms = world.cloud().vms().await?;
        let counts = [machines.len(), nodes.len(), vms.len()];
        ensure!(counts == [count; 3], "the Machines, Nodes and VMs number {counts:?}");
        ensure!(provider_ids(&machines) == vms.into_iter().map(|vm| vm.provider_id).collect());
        for machine in &machines {
            let name = machine.name_any();
            ensure!(is_in_service(machine), "{name} is not in service");
            let trace = TRACES.iter().find(|key| annotated(machine, key).is_some());
            ensure!(trace.is_none(), "{name} has {trace:?}");
            let priority = annotated(machine, annotation::PRIORITY);
            ensure!(priority == Some("3"), "{name} has the priority {priority:?}");
        }
        for node in &nodes {
            let is_marked = has_scale_down_disabled(node) || is_cordoned(node);
            ensure!(!is_marked, "{} is held or cordoned", node.name_any());
        }
        for pool in world.list::<MachineDeployment>().await? {
            ensure!(is_rolled_out(&pool), "the status of {} is behind", pool.name_any());
        }
        Ok(Some(names_of(&machines)))
    };
    world.eventually(&format!("exactly {count} ordinary machines run"), is_whole).await
}

/// Runs `work`, and fails as soon as one of the machines fails, is deleted or loses its VM.
async fn sparing<T>(
    world: &World,
    names: &[String],
    work: impl Future<Output = Result<T>>,
) -> Result<T> {
    let are_spared = async || {
        let (machines, vms) = (world.list::<Machine>().await?, world.cloud().vms().await?);
        for name in names {
            let machine = machines.iter().find(|it| it.name_any() == *name);
            let is_spared =
                machine.is_some_and(|it| *it.phase() != Phase::Failed && !is_deleting(it));
            ensure!(is_spared, "{name} has failed or was deleted");
            ensure!(vms.iter().any(|vm| vm.machine == *name), "{name} has lost its VM");
        }
        Ok(())
    };
    // Each wrapper around an unboxed future doubles its size, until the test's stack overflows.
    world.during(Box::pin(work), "the old machines stay", are_spared).await
}

/// Runs `work`, and fails as soon as more of `old` have failed or gone than other machines run.
/// `old` must name all machines that exist.
async fn replacing_first<T>(
    world: &World,
    old: &[String],
    work: impl Future<Output = Result<T>>,
) -> Result<T> {
    let have_successors = async || {
        let machines = world.list::<Machine>().await?;
        let counts = |it: &&Machine| {
            let is_left = *it.phase() != Phase::Failed && !is_deleting(*it);
            is_in_service(it) || (old.contains(&it.name_any()) && is_left)
        };
        Ok(machines.iter().filter(counts).count() >= old.len())
    };
    world.during(Box::pin(work), "no machine goes before its successor runs", have_successors).await
}

async fn wait_until_all_are_gone(world: &World, names: &[String]) -> Result<()> {
    for name in names {
        world.wait_until_gone::<Machine>(name).await?;
    }
    Ok(())
}

/// Waits until one of the machines has an Event with `reason`. It may have gone since.
async fn wait_for_event_on_any(world: &World, names: &[String], reason: &str) -> Result<()> {
    let is_there = async || {
        let is_wanted = |it: &Event| {
            it.reason.as_deref() == Some(reason)
                && it.involved_object.name.as_ref().is_some_and(|name| names.contains(name))
        };
        Ok(world.list::<Event>().await?.iter().any(is_wanted))
    };
    world.eventually(&format!("one of {names:?} has an Event {reason}"), is_there).await
}

async fn wait_for_stand_in_gauge(world: &World, cause: &str, value: f64) -> Result<()> {
    let replica = world.replica(Binary::Set)?;
    let has_value = async || {
        let found =
            replica.metrics().await?.value("mcm_machine_set_stand_ins", &[("cause", cause)]);
        Ok(found.unwrap_or(0.0) == value)
    };
    world.eventually(&format!("the gauge shows {value} stand-ins for {cause}"), has_value).await
}

async fn wait_for_brake(world: &World, pool: &str, holds: bool) -> Result<()> {
    let labels = [("machine_deployment", pool)];
    world
        .wait_for_metric(Binary::Machine, "mcm_machine_outage_suspected", &labels, holds.into())
        .await
}
