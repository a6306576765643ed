//! Deletes a set's failed machines and spent stand-ins, and those that `scale_down` finds marked or
//! surplus.
//!
//! Each deletion waits for live reads of what it was decided on. A machine that must be retained is
//! released from the set instead, and never deleted.

use jiff::Timestamp;
use mcm_api::keys::annotation;
use mcm_api::{Machine, MachineDeployment, MachineSet, OperationType};

use super::SetContext;
use super::replacement_backoff::ReplacementBackoff;
use super::stand_ins::SpentStandIns;
use super::status::ReplicaFailure;
use crate::domain::description::says_no_stand_in_made;
use crate::domain::disruption::{Deleter, Disruption, mark, take_out_of_service};
use crate::domain::node_identity::{node_name, node_of};
use crate::domain::preservation::protection::PreservationState;
use crate::domain::preservation::{automatic, protection};
use crate::domain::readiness::is_failed;
use crate::domain::retention::Reservations;
use crate::domain::{configuration, retention};
use crate::engine::View;
use crate::object::{Kind, Meta, ObjectRef};
use crate::plan::{CONTINUE, DisruptionReason, Event, Plan, Step, Verb, together};
use crate::set_controller::counts::is_unhealthy_machine;
use crate::set_controller::metrics::STALE_MACHINES;
use crate::set_controller::retention::release;
use crate::set_controller::roster::rank::is_just_moved;
use crate::set_controller::scale_down::{self, ScaleDownChoice};
use crate::set_controller::template::shares_template;
use crate::set_controller::{policy, preservation_slots};
use crate::store::{Store, owner_of};

pub(super) const MAX_BATCH: usize = 100;

/// Plans the next deletions and retentions, and returns the error of a deletion that has failed.
pub(super) fn delete_machines(
    ctx: SetContext<'_>,
    backoff: &ReplacementBackoff,
    reservations: &mut Reservations,
    plan: &mut Plan,
) -> Option<ReplicaFailure> {
    let SetContext { set, selector, roster, unusual, suspension, settings, view, .. } = ctx;
    let scaler_time = scale_down::scaler_time(set).filter(|_| !awaits_resize(set, view.store));
    let size = set.spec.replicas.into();
    let to_preserve = preservation_slots::chosen(set, unusual, view);
    let choice = ScaleDownChoice::of(roster, is_just_moved, size, scaler_time, view.store);
    let passes = |it: &&Machine| suspension.is_none() || retention::has_force_label_true(it);
    let marked: Vec<_> = choice.marked.iter().copied().filter(passes).collect();
    let surplus: Vec<_> = choice.surplus().filter(passes).take(MAX_BATCH).collect();
    let SpentStandIns { mut withdrawn, failed: failed_stand_ins } = SpentStandIns::of(ctx);
    withdrawn.retain(|(stand_in, _)| passes(stand_in));

    // A rollout takes every machine of an old set in the end, so only a scale-down has a choice.
    let is_old_set = !surplus.is_empty()
        && owner_of::<MachineDeployment, _>(set, view.store)
            .is_some_and(|owner| !shares_template(owner, set));
    let has_choice = !surplus.is_empty() && choice.kept().next().is_some() && !is_old_set;

    // Of the machines that the scale-down keeps, the failed ones are deleted or retained.
    let policy = settings.retention().for_set(set, view.store);
    let must_retain = |machine: &Machine| retention::must_retain(machine, policy, view.store);
    let mut kept = choice.kept_among(unusual.iter().copied());
    kept.extend(failed_stand_ins);
    kept.retain(passes);
    kept.retain(|machine| !to_preserve.iter().any(|chosen| chosen.name() == machine.name()));
    let (to_retain, mut failed): (Vec<_>, Vec<_>) = deletable_failed(kept, backoff, view, plan)
        .into_iter()
        .partition(|machine| must_retain(machine));
    // Until the chosen machines are annotated, their slots may still pass to other eligible ones.
    if !to_preserve.is_empty() {
        failed.retain(|machine| !automatic::is_eligible(machine, view));
    }
    let (within_cap, over_cap) = reservations.split_at_cap(set, to_retain, policy, view.store);
    over_cap.into_iter().for_each(|machine| release::await_retention(set, machine, policy, plan));
    plan.push(release::clear_stale_annotations(unusual, policy, view.store));

    let for_autoscaler = || Disruption::new(DisruptionReason::Autoscaler, "");
    let victims: Vec<_> = (marked.iter().map(|machine| (machine, for_autoscaler())))
        .chain(surplus.iter().map(|machine| (machine, of_surplus(set, is_old_set, view.store))))
        .chain(withdrawn.iter().map(|(machine, original)| (machine, of_withdrawn(original))))
        .map(|(machine, disruption)| (machine, disruption.noting_health_of(machine)))
        .chain(failed.iter().map(|machine| (machine, Disruption::of_failure(machine))))
        .take(MAX_BATCH)
        .collect();
    if victims.is_empty() && within_cap.is_empty() {
        return None;
    }

    // The live reads all go out in one plan, and the next reconcile decides again on their result.
    let is_unhealthy = |machine: &Machine| is_unhealthy_machine(machine, view.store);
    // Whether an unhealthy machine is deleted or retained depends on the deployment, too.
    let needs_policy = !within_cap.is_empty() || victims.iter().any(|(m, _)| is_unhealthy(m));
    let mut reads = vec![match needs_policy {
        true => policy::refresh(set, view, plan),
        false => view.refresh(ObjectRef::of(set), plan),
    }];
    // The choice of victims depends on all machines. So does a failed machine's deletion, if a slot
    // for automatic preservation may have come free that the cache does not show yet.
    let may_preserve_more = !failed.is_empty() && preservation_slots::cap(set, view.store) > 0;
    if !surplus.is_empty() || may_preserve_more {
        // The reasons have to be written anyway, and are withdrawn if the choice changes.
        let deleted = victims.iter().filter(|(machine, _)| !must_retain(machine));
        let marks = deleted.filter_map(|(it, why)| mark::write(it, why, Deleter::Set, view.now));
        let first = victims.first().map(|(machine, _)| *machine).or(within_cap.first()).copied();
        reads.push(view.catch_up_by(selector.scope(Kind::Machine), first, marks, plan));
        reads.push(protection::refresh_preserve_requests(unusual, view, plan));
    }
    // The request for a stand-in may have been made again.
    reads
        .extend(withdrawn.iter().map(|(_, original)| view.refresh(ObjectRef::of(*original), plan)));
    let shared_reads = together(reads);
    // A request to preserve the machine may have been put on its Node a moment ago.
    let refresh = |machine: &Machine, plan: &mut Plan| {
        let may_be_spared = has_choice || is_unhealthy(machine);
        let node = node_name(view.store, machine).filter(|_| settings.has_target && may_be_spared);
        node.map_or(CONTINUE, |node| view.refresh(ObjectRef::node(node), plan))?;
        shared_reads
    };
    for (machine, disruption) in victims {
        if refresh(machine, plan).is_continue() {
            let step = match must_retain(machine) {
                true => release::release(set, machine),
                false => Some(delete(set, machine, &disruption, view.now)),
            };
            let original = withdrawn.iter().find(|(stand_in, _)| stand_in.id() == machine.id());
            let event = original.map(|(_, original)| {
                let message = format!("Stand-in {} is no longer needed", machine.name());
                Event::normal(*original, "StandInWithdrawn", message)
            });
            plan.push(step.map(|step| step.then_all(event)));
        }
    }
    for machine in within_cap {
        if refresh(machine, plan).is_continue() {
            plan.push(reservations.reserve(set, machine));
        }
    }
    report_failure(set, view, plan)
}

/// An old set also shrinks when its deployment is scaled down while paused, or to zero.
fn of_surplus(set: &MachineSet, is_old_set: bool, store: &Store) -> Disruption {
    let deployment = owner_of::<MachineDeployment, _>(set, store);
    if is_old_set && deployment.is_some_and(|it| !it.spec.paused && it.spec.replicas > 0) {
        let detail = format!("set {} has an outdated template", set.name());
        return Disruption::new(DisruptionReason::Rollout, &detail);
    }
    let detail = format!("set {} was scaled to {}", set.name(), set.spec.replicas);
    Disruption::new(DisruptionReason::ScaleDown, &detail)
}

fn of_withdrawn(original: &Machine) -> Disruption {
    let detail = format!("it was the stand-in for {}, and no longer needed", original.name());
    Disruption::new(DisruptionReason::ScaleDown, &detail)
}

/// The failed machines that are valid, and are neither preserved nor in back-off.
fn deletable_failed<'a>(
    machines: Vec<&'a Machine>,
    backoff: &ReplacementBackoff,
    view: View<'_>,
    plan: &mut Plan,
) -> Vec<&'a Machine> {
    let mut deletable = Vec::new();
    // A machine that failed while no stand-in could be had goes back to waiting for one.
    let has_failed = |machine: &&Machine| is_failed(machine) && !says_no_stand_in_made(machine);
    for machine in machines.into_iter().filter(has_failed) {
        let protection = protection::state_of(machine, node_of(view.store, machine), view.now);
        match (protection, backoff.pending(machine, view.now)) {
            (Some(PreservationState::Until(end)), _) | (None, Some(end)) => plan.requeue_at(end),
            (None, None) if configuration::is_valid(machine, view.store) => deletable.push(machine),
            _ => {}
        }
    }
    deletable
}

/// Whether the set has yet to be scaled for the deployment's current replicas. The autoscaler's
/// marks are written first, and acting on them in between would replace the marked machine and then
/// delete another.
fn awaits_resize(set: &MachineSet, store: &Store) -> bool {
    let desired = set.annotation(annotation::DESIRED_REPLICAS).and_then(|text| text.parse().ok());
    let deployment = owner_of::<MachineDeployment, _>(set, store);
    deployment.zip(desired).is_some_and(|(d, desired): (_, i32)| d.spec.replicas != desired)
}

pub(super) fn delete(
    set: &MachineSet,
    machine: &Machine,
    disruption: &Disruption,
    now: Timestamp,
) -> Step {
    let message = format!("Deleted machine: {}. Reason: {disruption}", machine.name());
    let step = take_out_of_service(machine, disruption, Deleter::Set, now);
    let step = step.then(Event::normal(set, "SuccessfulDelete", message));
    let operation = &machine.status_or_empty().last_operation;
    if is_failed(machine) && operation.type_ == OperationType::HealthCheck {
        step.then(STALE_MACHINES.sample(&[], 1))
    } else {
        step
    }
}

pub(super) fn report_failure(
    set: &MachineSet,
    view: View<'_>,
    plan: &mut Plan,
) -> Option<ReplicaFailure> {
    let error = view.failure(Verb::Delete, Kind::Machine)?;
    plan.report(Event::warning(set, "FailedDelete", format!("Error deleting: {error}")));
    Some(ReplicaFailure { reason: "FailedDelete", message: error.to_string() })
}
