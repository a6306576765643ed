//! A MachineSet: keeps its number of Machines, and their settings current.

pub(crate) mod auto_preservation;
mod creation;
mod deletion;
pub(crate) mod failure_outcome;
pub(super) mod overshoot;
mod propagation;
mod replacement_backoff;
pub(crate) mod scale_down;
pub(super) mod status;

use jiff::Timestamp;
use mcm_api::{Machine, MachineDeployment, MachineSet};

use self::creation::CreationTracker;
use self::deletion::SetContext;
use self::overshoot::{FreezeDecision, OvershootTracker};
use self::replacement_backoff::ReplacementBackoff;
use self::status::SetStatusInput;
use super::counts::is_unhealthy_and_not_deleting;
use super::ownership::{ClaimedChildren, ValidSelector};
use super::retention::release;
use super::retention::release::Reservations;
use super::status_throttle::StatusThrottle;
use super::{SetSettings, policy, teardown, validation};
use crate::domain::retention;
use crate::domain::retention::{RetentionPolicy, is_deleted_in_foreground, is_leaving};
use crate::engine::View;
use crate::object::{Kind, Meta};
use crate::plan::{Cause, DisruptionReason, Plan, Request, Verb};
use crate::store::{deployment_name, owner_of};

#[derive(Default)]
pub(super) struct SetState {
    creations: CreationTracker,
    backoff: ReplacementBackoff,
    overshoot: OvershootTracker,
    throttle: StatusThrottle,
}

impl SetState {
    pub(super) fn completed(
        &mut self,
        request: &Request,
        outcome: Result<(), Cause>,
        now: Timestamp,
    ) {
        match (request.verb(), request.object()) {
            (Verb::Create, Some(machine)) => self.creations.completed(&machine.name, outcome),
            (Verb::PatchStatus, _) if outcome.is_ok() => self.throttle.note_write(now),
            _ => {}
        }
    }

    /// Whether this Machine left the set's selector soon after it was made.
    pub(super) fn is_stray(&self, machine: &str) -> bool {
        self.creations.is_stray(machine)
    }
}

pub(super) fn reconcile(
    set: &MachineSet,
    state: &mut SetState,
    reservations: &mut Reservations,
    settings: &SetSettings,
    view: View<'_>,
    plan: &mut Plan,
) {
    if deployment_name(set).is_none() {
        policy::warn_of_invalid_values(set, plan);
    }
    let validity = validation::of_set(set, settings, view.store);
    if set.is_deleting() {
        return reconcile_deletion(set, validity.is_ok(), state, settings, view, plan);
    }
    let selector = match validity {
        Ok(selector) => selector,
        Err(problem) => return plan.report(validation::invalid_spec_event(set, &problem)),
    };

    let claim = ClaimedChildren::<Machine>::of(set, Some(&selector), view.store);
    let machines = claim.owned.as_slice();
    state.creations.note_strays(set, &claim.unselected, view.now);
    let mut input = SetStatusInput { failure: None, freeze: FreezeDecision::Unchanged, busy: true };
    if !teardown::ensure_finalizer(set, selector.scope(Kind::Machine), view, plan) {
        state.creations.has_listed |= plan.steps.iter().any(|step| !step.request().is_read());
    } else if claim.settle(set, view, plan) {
        input.freeze = state.overshoot.check(set, machines, settings, view, plan);
        state.backoff.observe(machines, view.now);
        auto_preservation::sync(set, &selector, machines, view, plan);
        let ctx = SetContext { set, selector: &selector, machines, settings, view };
        let deleting = deletion::delete_machines(ctx, &state.backoff, reservations, plan);
        let creating = match input.freeze {
            FreezeDecision::Freeze(_) => None,
            _ => state.creations.create_machines(set, &selector, machines, view, plan),
        };
        let cannot_create = creating.is_some() || matches!(input.freeze, FreezeDecision::Freeze(_));
        if cannot_create || creation::deficit(set, machines) == 0 {
            let leaving = machines.iter().filter(|machine| is_leaving(machine));
            plan.push(leaving.filter_map(|machine| release::release(set, machine)));
        }
        input.failure = creating.or(deleting);
        input.busy = !plan.steps.is_empty();
        plan.push(overshoot::sync_label(set, &input.freeze));
        plan.push(propagation::writes(set, machines, view.store));
    }
    status::update(set, machines, &input, &mut state.throttle, view.now, plan);
}

fn reconcile_deletion(
    set: &MachineSet,
    valid: bool,
    state: &mut SetState,
    settings: &SetSettings,
    view: View<'_>,
    plan: &mut Plan,
) {
    let selector = ValidSelector::of(set.spec.selector.as_ref()).ok();
    if !teardown::check_propagation_policy::<_, Machine>(set, selector.as_ref(), view, plan) {
        return;
    }
    let ClaimedChildren { owned: mut machines, unselected, .. } =
        ClaimedChildren::<Machine>::of(set, selector.as_ref(), view.store);
    let policy = RetentionPolicy::of_set(set, settings, view.store);
    let is_retained = |machine: &Machine| retention::must_retain(machine, policy, view.store);
    // The garbage collector goes by the owner reference, whatever the selector says.
    machines.extend(unselected.into_iter().filter(|machine| is_retained(machine)));
    // No read comes first: in a foreground deletion the garbage collector is after them too.
    let retained = machines.iter().filter(|machine| is_retained(machine));
    let deployment = owner_of::<MachineDeployment, _>(set, view.store);
    let is_collected =
        is_deleted_in_foreground(set) || deployment.is_some_and(is_deleted_in_foreground);
    plan.push(retained.filter_map(|machine| match is_collected {
        true => release::release_from_cascade(set, machine, view.now),
        false => release::release(set, machine),
    }));
    let is_unhealthy = |machine: &Machine| is_unhealthy_and_not_deleting(machine, view.store);
    let confirmed = machines.iter().any(|machine| is_unhealthy(machine) && !is_retained(machine))
        && policy::confirm(set, view, plan);
    let delete = |machine: &Machine| {
        let may_go = !is_retained(machine) && (confirmed || !is_unhealthy(machine));
        may_go.then(|| deletion::delete(set, machine, DisruptionReason::OwnerDeleted))
    };
    // A machine outside the selector may have failed since the cache last saw it.
    let listed = selector.as_ref().filter(|_| !policy.retains);
    teardown::delete_children(set, listed, &machines, delete, view, plan);
    let busy = !plan.steps.is_empty();
    let failure = if busy { deletion::report_failure(set, view, plan) } else { None };
    if valid {
        plan.push(propagation::writes(set, &machines, view.store));
    }
    let input = SetStatusInput { failure, freeze: FreezeDecision::Unchanged, busy };
    status::update(set, &machines, &input, &mut state.throttle, view.now, plan);
}
