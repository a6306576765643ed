//! The planned replacements of a set that has no deployment. Without a strategy to bound them, they
//! go one at a time, and each has a stand-in.

use jiff::SignedDuration;
use mcm_api::MachineSet;
use mcm_api::keys::annotation::REVISION;

use super::SetContext;
use crate::domain::pool_settings::DisruptionSettings;
use crate::domain::readiness::{is_available, is_live};
use crate::domain::stand_in;
use crate::domain::suspension::Suspension;
use crate::engine::View;
use crate::object::time::{after, minutes};
use crate::object::{Kind, Meta, ObjectRef};
use crate::plan::{Plan, together};
use crate::set_controller::SetSettings;
use crate::set_controller::counts::count;
use crate::set_controller::gate::Gate;
use crate::set_controller::planned::carry_out::{PodChecks, carry_out};
use crate::set_controller::planned::decide::{
    PlannedBudget, PlannedReplacements, PlannedSet, decide,
};
use crate::store::children;

/// How long a new set that was a deployment's waits for one to adopt it.
const ADOPTION_TIME: SignedDuration = minutes(10);

/// The gate's answers, which the plugin shows too.
pub(crate) fn plans_without_deployment<'a>(
    set: &'a MachineSet,
    settings: &SetSettings,
    view: View<'a>,
) -> (Gate, PlannedReplacements<'a>) {
    let replicas = stand_in::replicas_among(&Vec::from_iter(children(set, view.store)), view.store);
    let size = i64::from(set.spec.replicas);
    let kept: Vec<_> = replicas.iter().copied().filter(|machine| is_live(machine)).collect();
    let gate = Gate {
        settings: DisruptionSettings::of(set, &settings.disruption),
        now: view.now,
        suspension: Suspension::of_set(set, view),
        is_paused: false,
        halted_by: None,
        soak: None,
        turn_of: None,
    };
    let is_busy = replicas.iter().any(|it| it.is_deleting() || stand_in::is_awaited_by_plan(it));
    let budget = PlannedBudget {
        room: Some(i64::from(!is_busy && i64::from(count(&kept, |_| true)) == size)),
        spare: i64::from(count(&kept, is_available)) - size,
    };
    let only = PlannedSet { set, kept: &kept, is_old: false, is_outgoing: false, is_rolled: false };
    let planned = decide(&[only], &gate, budget, view.store);
    (gate, planned)
}

pub(super) fn replace_as_planned(ctx: SetContext<'_>, checks: &mut PodChecks, plan: &mut Plan) {
    let SetContext { set, selector, settings, view, .. } = ctx;
    // A migration restores a set before its deployment, which alone knows of groups and halts.
    let adopted_by = after(set.created(), ADOPTION_TIME);
    if set.annotation(REVISION).is_some() && view.now < adopted_by {
        return plan.requeue_at(adopted_by);
    }
    let (_, planned) = plans_without_deployment(set, settings, view);
    planned.look_again.into_iter().for_each(|time| plan.requeue_at(time));
    let refresh = |plan: &mut Plan| {
        let machines = view.refresh_all(selector.scope(Kind::Machine), plan);
        together([machines, view.refresh(ObjectRef::of(set), plan)])
    };
    _ = carry_out(&planned, checks, refresh, settings, view, plan);
}
