//! The planned replacements of a set that has no deployment. Without a strategy to bound them, they
//! go one at a time, and each has a stand-in.

use std::sync::Arc;

use jiff::SignedDuration;
use mcm_api::keys::annotation::REVISION;
use mcm_api::{Machine, MachineSet};

use super::SetContext;
use crate::domain::pool_settings::DisruptionSettings;
use crate::domain::stand_in;
use crate::domain::suspension::Suspension;
use crate::engine::View;
use crate::object::time::{after, minutes};
use crate::object::{Kind, Meta, ObjectRef};
use crate::plan::{Plan, together};
use crate::set_controller::SetSettings;
use crate::set_controller::gate::Gate;
use crate::set_controller::planned::carry_out::{PodChecks, carry_out};
use crate::set_controller::planned::decide::{
    PlannedBudget, PlannedReplacements, PlannedSet, concerned, decide,
};
use crate::set_controller::roster::{Concern, Counted, Roster};
use crate::set_controller::scale_down::ScaleDownChoice;

/// How long a new set that was a deployment's waits for one to adopt it.
const ADOPTION_TIME: SignedDuration = minutes(10);

/// The gate's answers, which the plugin shows too.
pub(crate) fn plans_without_deployment<'a>(
    set: &'a MachineSet,
    roster: &Arc<Roster>,
    settings: &SetSettings,
    view: View<'a>,
) -> (Gate, PlannedReplacements<'a>) {
    let size = i64::from(set.spec.replicas);
    let live = |counted| i64::from(roster.ranked.of(counted));
    let gate = Gate {
        settings: DisruptionSettings::of(set, &settings.disruption),
        now: view.now,
        suspension: Suspension::of_set(set, view),
        is_paused: false,
        halted_by: None,
        soak: None,
        turn_of: None,
    };
    let is_replica = |machine: &&Machine| roster.is_counted(machine, Counted::Replica);
    let replicas = |concern| roster.with(concern, view.store).filter(is_replica);
    let is_busy = replicas(Concern::Deleting).next().is_some()
        || replicas(Concern::Unusual).any(stand_in::is_awaited_by_plan);
    let budget = PlannedBudget {
        room: Some(i64::from(!is_busy && live(Counted::Machine) == size)),
        spare: live(Counted::Available) - size,
    };
    let all = ScaleDownChoice::of(roster, |_| false, i64::MAX, None, view.store);
    let machines = concerned(roster, &all, false, view.now, view.store);
    let only = PlannedSet { set, machines, is_old: false, is_outgoing: false, is_rolled: false };
    let planned = decide(&[only], &gate, budget, view.store);
    (gate, planned)
}

pub(super) fn replace_as_planned(ctx: SetContext<'_>, checks: &mut PodChecks, plan: &mut Plan) {
    let SetContext { set, selector, roster, settings, view, .. } = ctx;
    // A migration restores a set before its deployment, which alone knows of groups and halts.
    let adopted_by = after(set.created(), ADOPTION_TIME);
    if set.annotation(REVISION).is_some() && view.now < adopted_by {
        return plan.requeue_at(adopted_by);
    }
    let (_, planned) = plans_without_deployment(set, roster, settings, view);
    planned.look_again.into_iter().for_each(|time| plan.requeue_at(time));
    let refresh = |leaving: &Machine, plan: &mut Plan| {
        let machines = view.catch_up(selector.scope(Kind::Machine), Some(leaving), plan);
        together([machines, view.refresh(ObjectRef::of(set), plan)])
    };
    _ = carry_out(&planned, checks, refresh, settings, view, plan);
}
