//! The counts behind the outage brake, the caps on kept machines and a canary, as sentences.

use mcm_api::keys::annotation::{MAX_RETAINED_MACHINES, ROLLOUT_MAX_FAILURES};
use mcm_api::{Machine, MachineSet};

use super::{Explanation, Snapshot};
use crate::domain::preservation::automatic;
use crate::domain::retention;
use crate::machine_controller::health::outage::{BrakeReading, OutageBrake};
use crate::object::Meta;
use crate::set_controller::machine_deployment::summary::DeploymentSummary;
use crate::set_controller::preservation_slots;
use crate::set_controller::strategy::UpdateMethod;
use crate::store::{children, owner_of};

/// `None` if the brake is disabled, or does not count the machine.
pub(super) fn unreachable(brake: &OutageBrake, machine: &Machine) -> Option<String> {
    let text = against_brake(brake, machine, "unreachable", |it| it.unreachable)?;
    let has_enough = brake.readings(machine).iter().any(|it| it.unreachable >= it.needed);
    Some(match brake.applies_to(machine) && !has_enough {
        true => format!("{text} It stays on, because only Nodes that return lift it."),
        false => text,
    })
}

pub(super) fn deleted_nodes(brake: &OutageBrake, machine: &Machine) -> Option<String> {
    against_brake(brake, machine, "without a Node", |it| it.nodes_deleted)
}

fn against_brake(
    brake: &OutageBrake,
    machine: &Machine,
    state: &str,
    count: impl Fn(&BrakeReading<'_>) -> u64,
) -> Option<String> {
    let mut readings = brake.readings(machine);
    // A namespace with one pool would only repeat its numbers.
    readings.dedup_by_key(|it| it.joined);
    let sentences = readings.iter().map(|it| {
        let (scope, count) = (it.group.unwrap_or("the namespace"), count(it));
        let verb = if count == 1 { "is" } else { "are" };
        let BrakeReading { joined, needed, .. } = it;
        format!("In {scope}, {count} of {joined} {verb} {state}; the brake needs {needed}.")
    });
    Some(Vec::from_iter(sentences).join(" ")).filter(|text| !text.is_empty())
}

impl Snapshot {
    /// How full the caps are that decide whether the machine is kept after a failure.
    pub(super) fn explain_caps(&self, machine: &Machine, out: &mut Explanation) {
        let store = &self.store;
        let Some(set) = owner_of::<MachineSet, _>(machine, store) else { return };
        if let cap @ 1.. = preservation_slots::cap(set, store) {
            let taken = automatic::holders(&Vec::from_iter(children(set, store))).len();
            out.next(format!(
                "Its set preserves {taken} of at most {cap} failed machines automatically \
                 (autoPreserveFailedMachineMax)."
            ));
        }
        let policy = self.set_settings.retention().for_set(set, store);
        if policy.retains {
            let origin = retention::origin_of_set(set);
            let taken = retention::retained_from(&origin, store).filter(|it| !it.is_deleting());
            out.next(format!(
                "Its pool retains {} of at most {} machines ({MAX_RETAINED_MACHINES}).",
                taken.count(),
                policy.cap
            ));
        }
    }
}

/// Why the pool's canary does not apply to what the pool is doing, if it has one.
pub(super) fn skipped_canary(summary: &DeploymentSummary<'_>) -> Option<String> {
    let pacing = &summary.pacing;
    if pacing.gate.settings.canary.is_none() || summary.validation_error.is_some() {
        return None;
    }
    let why = if summary.old_machines().next().is_none() {
        let is_starting = summary.sets.iter().all(|set| set.available == 0) && !summary.is_complete;
        is_starting.then_some("the pool has no old machine that it could protect")?
    } else if summary.limits.method == UpdateMethod::Recreate {
        "the strategy Recreate removes all old machines first"
    } else if summary.limits.method == UpdateMethod::InPlaceManual {
        "you select the Nodes of a Manual update yourself"
    } else if pacing.record.as_ref()?.returning {
        "this rollout goes back to a revision whose machines were still running"
    } else {
        return None;
    };
    Some(format!("The canary does not apply, because {why}."))
}

/// How far the canaries are, and how near the rollout is to a halt.
pub(super) fn canary(summary: &DeploymentSummary<'_>) -> Vec<String> {
    let (pacing, settings) = (&summary.pacing, &summary.pacing.gate.settings);
    let Some(record) = pacing.record.as_ref().filter(|it| !it.ended) else { return Vec::new() };
    let soak = pacing.gate.soak.map(|_| {
        let available = summary.sets.iter().find(|set| set.is_new).map_or(0, |set| set.available);
        let running = i64::from(available).min(pacing.canaries);
        format!("Canaries that are running: {running} of {}.", pacing.canaries)
    });
    let halt = settings.max_failures.map(|most| {
        format!(
            "New machines that have failed or turned unhealthy: {}; the rollout halts at {most} \
             ({ROLLOUT_MAX_FAILURES}).",
            record.failures
        )
    });
    soak.into_iter().chain(halt).collect()
}
