//! A MachineSet: keeps its number of Machines, and their settings current.

mod creation;
mod deletion;
pub(super) mod overshoot;
mod preservation;
mod propagation;
pub(super) mod status;
pub(super) mod victims;

use jiff::Timestamp;
use mcm_api::keys::finalizer;
use mcm_api::{Machine, MachineSet};

use self::creation::Creations;
use self::overshoot::{Freeze, Gauge};
use self::status::Findings;
use super::ownership::{Claim, Selection};
use super::pace::Pace;
use super::{SetSettings, teardown, validity};
use crate::engine::View;
use crate::meta::Meta;
use crate::object::Kind;
use crate::plan::Plan;
use crate::request::{Cause, Request, Verb};

#[derive(Default)]
pub(super) struct Memory {
    creations: Creations,
    gauge: Gauge,
    pace: Pace,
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
    settings: &SetSettings,
    view: View<'_>,
    plan: &mut Plan,
) {
    let validity = validity::of_set(set, settings, view.cluster);
    if set.is_deleting() {
        return plan_deletion(set, validity.is_ok(), memory, view, plan);
    }
    let selection = match validity {
        Ok(selection) => selection,
        Err(problem) => return plan.report(validity::complaint(set, &problem)),
    };

    let claim = Claim::<Machine>::of(set, Some(&selection), view.cluster);
    let machines = claim.owned.as_slice();
    memory.creations.note_strays(set, &claim.strayed, view.now);
    let mut findings = Findings { failure: None, freeze: Freeze::Unchanged, busy: true };
    if teardown::ensure_finalizer(set, selection.scope(Kind::Machine), view, plan)
        && claim.settle(set, view, plan)
    {
        findings.freeze = memory.gauge.check(set, machines, settings, view, plan);
        let deleting = deletion::plan(set, &selection, machines, settings, view, plan);
        let creating = match findings.freeze {
            Freeze::Impose(_) => None,
            _ => memory.creations.plan(set, &selection, machines, view, plan),
        };
        findings.failure = creating.or(deleting);
        findings.busy = !plan.steps.is_empty();
        plan.push(overshoot::relabel(set, &findings.freeze));
        plan.push(propagation::writes(set, machines, view.cluster));
    }
    status::plan(set, machines, &findings, &mut memory.pace, view.now, plan);
}

fn plan_deletion(
    set: &MachineSet,
    valid: bool,
    memory: &mut Memory,
    view: View<'_>,
    plan: &mut Plan,
) {
    if !set.has_finalizer(finalizer::MANAGER) {
        return;
    }
    let selection = Selection::of(set.spec.selector.as_ref()).ok();
    let machines = Claim::<Machine>::of(set, selection.as_ref(), view.cluster).owned;
    let delete = |machine: &Machine| deletion::step(set, machine);
    teardown::plan(set, selection.as_ref(), &machines, delete, view, plan);
    let busy = !plan.steps.is_empty();
    let failure = if busy { deletion::failure(set, view, plan) } else { None };
    if valid && !set.has_finalizer(finalizer::ORPHAN) {
        plan.push(propagation::writes(set, &machines, view.cluster));
    }
    let findings = Findings { failure, freeze: Freeze::Unchanged, busy };
    status::plan(set, &machines, &findings, &mut memory.pace, view.now, plan);
}
