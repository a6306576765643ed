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

use self::creation::Creations;
use self::deletion::SetContext;
use self::overshoot::{Freeze, OvershootTracker};
use self::replacement_backoff::Delays;
use self::status::Findings;
use super::counts::is_unhealthy_member;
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
pub(super) struct Memory {
    creations: Creations,
    delays: Delays,
    gauge: OvershootTracker,
    pace: StatusThrottle,
}

impl Memory {
    pub(super) fn completed(
        &mut self,
        request: &Request,
        outcome: Result<(), Cause>,
        now: Timestamp,
    ) {
        match (request.verb(), request.object()) {
            (Verb::Create, Some(machine)) => self.creations.completed(&machine.name, outcome),
            (Verb::PatchStatus, _) if outcome.is_ok() => self.pace.note_write(now),
            _ => {}
        }
    }

    /// Whether this Machine left the set's selector soon after it was made.
    pub(super) fn lost(&self, machine: &str) -> bool {
        self.creations.lost(machine)
    }
}

pub(super) fn plan(
    set: &MachineSet,
    memory: &mut Memory,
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
        return plan_deletion(set, validity.is_ok(), memory, settings, view, plan);
    }
    let selection = match validity {
        Ok(selection) => selection,
        Err(problem) => return plan.report(validation::complaint(set, &problem)),
    };

    let claim = ClaimedChildren::<Machine>::of(set, Some(&selection), view.store);
    let machines = claim.owned.as_slice();
    memory.creations.note_strays(set, &claim.strayed, view.now);
    let mut findings = Findings { failure: None, freeze: Freeze::Unchanged, busy: true };
    if !teardown::ensure_finalizer(set, selection.scope(Kind::Machine), view, plan) {
        memory.creations.has_listed |= plan.steps.iter().any(|step| !step.request().is_read());
    } else if claim.settle(set, view, plan) {
        findings.freeze = memory.gauge.check(set, machines, settings, view, plan);
        memory.delays.observe(machines, view.now);
        auto_preservation::plan(set, &selection, machines, view, plan);
        let ctx = SetContext { set, selection: &selection, machines, settings, view };
        let deleting = deletion::plan(ctx, &memory.delays, reservations, plan);
        let creating = match findings.freeze {
            Freeze::Impose(_) => None,
            _ => memory.creations.plan(set, &selection, machines, view, plan),
        };
        let cannot_create = creating.is_some() || matches!(findings.freeze, Freeze::Impose(_));
        if cannot_create || creation::deficit(set, machines) == 0 {
            let leaving = machines.iter().filter(|machine| is_leaving(machine));
            plan.push(leaving.filter_map(|machine| release::release(set, machine)));
        }
        findings.failure = creating.or(deleting);
        findings.busy = !plan.steps.is_empty();
        plan.push(overshoot::relabel(set, &findings.freeze));
        plan.push(propagation::writes(set, machines, view.store));
    }
    status::plan(set, machines, &findings, &mut memory.pace, view.now, plan);
}

fn plan_deletion(
    set: &MachineSet,
    valid: bool,
    memory: &mut Memory,
    settings: &SetSettings,
    view: View<'_>,
    plan: &mut Plan,
) {
    let selection = ValidSelector::of(set.spec.selector.as_ref()).ok();
    if !teardown::takes_children::<_, Machine>(set, selection.as_ref(), view, plan) {
        return;
    }
    let ClaimedChildren { owned: mut machines, strayed, .. } =
        ClaimedChildren::<Machine>::of(set, selection.as_ref(), view.store);
    let policy = RetentionPolicy::of_set(set, settings, view.store);
    let is_retained = |machine: &Machine| retention::must_retain(machine, policy, view.store);
    // The garbage collector goes by the owner reference, whatever the selector says.
    machines.extend(strayed.into_iter().filter(|machine| is_retained(machine)));
    // No read comes first: in a foreground deletion the garbage collector is after them too.
    let retained = machines.iter().filter(|machine| is_retained(machine));
    let deployment = owner_of::<MachineDeployment, _>(set, view.store);
    let is_collected =
        is_deleted_in_foreground(set) || deployment.is_some_and(is_deleted_in_foreground);
    plan.push(retained.filter_map(|machine| match is_collected {
        true => release::release_from_cascade(set, machine, view.now),
        false => release::release(set, machine),
    }));
    let is_unhealthy = |machine: &Machine| is_unhealthy_member(machine, view.store);
    let confirmed = machines.iter().any(|machine| is_unhealthy(machine) && !is_retained(machine))
        && policy::confirm(set, view, plan);
    let delete = |machine: &Machine| {
        let may_go = !is_retained(machine) && (confirmed || !is_unhealthy(machine));
        may_go.then(|| deletion::step(set, machine, DisruptionReason::OwnerDeleted))
    };
    // A machine outside the selector may have failed since the cache last saw it.
    let listed = selection.as_ref().filter(|_| !policy.retains);
    teardown::plan(set, listed, &machines, delete, view, plan);
    let busy = !plan.steps.is_empty();
    let failure = if busy { deletion::failure(set, view, plan) } else { None };
    if valid {
        plan.push(propagation::writes(set, &machines, view.store));
    }
    let findings = Findings { failure, freeze: Freeze::Unchanged, busy };
    status::plan(set, &machines, &findings, &mut memory.pace, view.now, plan);
}
