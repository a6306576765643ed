//! Computes and writes a set's status.

use jiff::Timestamp;
use mcm_api::{MachineSet, MachineSetStatus, SetCondition};

use super::overshoot::{FROZEN, FreezeDecision};
use crate::engine::View;
use crate::object::time::stamp;
use crate::plan::{Plan, Step};
use crate::set_controller::failed_machines;
use crate::set_controller::roster::{Counted, Roster};
use crate::set_controller::status_throttle::{StatusThrottle, Urgency};
use crate::store::Store;

pub(crate) const REPLICA_FAILURE: &str = "ReplicaFailure";

/// Why the set cannot create or delete machines.
pub(super) struct ReplicaFailure {
    pub(super) reason: &'static str,
    pub(super) message: String,
}

/// What the stages of a reconcile pass on to the status.
pub(super) struct SetStatusInput {
    pub(super) failure: Option<ReplicaFailure>,
    pub(super) freeze: FreezeDecision,
    /// Whether machines are being claimed, created or deleted, which will change the status again.
    pub(super) busy: bool,
}

pub(crate) fn condition<'a>(set: &'a MachineSet, type_: &str) -> Option<&'a SetCondition> {
    set.status_or_empty().conditions.iter().find(|condition| condition.type_ == type_)
}

/// Whether `observedGeneration` is current, so that no request for an earlier spec is in flight.
pub(crate) fn has_observed_spec(set: &MachineSet) -> bool {
    set.status_or_empty().observed_generation >= set.metadata.generation.unwrap_or(0)
}

pub(super) fn update(
    set: &MachineSet,
    roster: &Roster,
    input: &SetStatusInput,
    throttle: &mut StatusThrottle,
    view: View<'_>,
    plan: &mut Plan,
) {
    let (stored, now) = (set.status_or_empty(), view.now);
    let mut status = with_counts(set, roster, view.store);
    let failure = input.failure.as_ref().map(|failure| (failure.reason, &*failure.message));
    set_condition(&mut status, REPLICA_FAILURE, failure, now);
    let frozen = |status: &MachineSetStatus| status.conditions.iter().any(|c| c.type_ == FROZEN);
    match &input.freeze {
        FreezeDecision::Freeze(message) => {
            set_condition(&mut status, FROZEN, Some(("OverShootingReplicaCount", message)), now);
        }
        FreezeDecision::Unfreeze => set_condition(&mut status, FROZEN, None, now),
        FreezeDecision::Unchanged => {}
    }

    let urgency = if frozen(&status) != frozen(stored) {
        Urgency::Immediate
    } else if input.busy {
        Urgency::Deferred
    } else if !has_observed_spec(set) || status.conditions != stored.conditions {
        Urgency::Immediate
    } else {
        Urgency::Throttled
    };
    let write = (status != *stored).then_some(|| {
        status.last_operation.last_update_time = Some(stamp(now));
        Step::edit_status(set, |set| set.status = Some(status))
    });
    throttle.schedule(write, urgency, now, plan);
}

fn with_counts(set: &MachineSet, roster: &Roster, store: &Store) -> MachineSetStatus {
    let mut status = set.status_or_empty().clone();
    status.observed_generation = set.metadata.generation.unwrap_or(0);
    status.replicas = roster.all.of(Counted::Machine);
    status.fully_labeled_replicas = roster.all.of(Counted::FullyLabelled);
    status.available_replicas = roster.all.of(Counted::Available);
    status.ready_replicas = roster.all.of(Counted::Ready);
    status.preserved_failed_replicas = roster.all.of(Counted::PreservedFailure);
    status.auto_preserve_failed_machine_count = roster.all.of(Counted::AutoPreserved);
    status.failed_machines = failed_machines::of([roster], store);
    status
}

/// Sets a condition to `True` with a reason and a message, or removes it. The message changes only
/// with the reason: it may hold a request ID, and each retry would cost a write.
fn set_condition(
    status: &mut MachineSetStatus,
    type_: &str,
    cause: Option<(&str, &str)>,
    now: Timestamp,
) {
    let is_unchanged =
        |c: &SetCondition| c.status == "True" && cause.is_some_and(|(r, _)| c.reason == r);
    status.conditions.retain(|condition| condition.type_ != type_ || is_unchanged(condition));
    if let Some((reason, message)) = cause
        && !status.conditions.iter().any(|condition| condition.type_ == type_)
    {
        let mut condition = SetCondition::default();
        condition.type_ = type_.to_owned();
        condition.status = "True".to_owned();
        condition.reason = reason.to_owned();
        condition.message = crate::domain::description::quote(&message);
        condition.last_transition_time = Some(stamp(now));
        status.conditions.push(condition);
    }
}
