//! Reconciles a MachineSet: keeps `spec.replicas` Machines, and their settings current.
//!
//! `reconcile` gives the order of the stages.

mod auto_preservation;
mod creation;
mod deletion;
pub(crate) mod failure_outcome;
pub(super) mod overshoot;
mod propagation;
pub(crate) mod recent_failures;
mod replacement_backoff;
mod stand_ins;
pub(super) mod status;
pub(crate) mod unowned;

use std::sync::Arc;

use jiff::Timestamp;
use mcm_api::{Machine, MachineDeployment, MachineSet};

use self::creation::CreationTracker;
use self::overshoot::{FreezeDecision, OvershootTracker};
use self::replacement_backoff::ReplacementBackoff;
use self::status::SetStatusInput;
use super::counts::is_unhealthy_machine;
use super::metrics::RECENT_FAILURES;
use super::ownership::{self, ValidSelector};
use super::planned::carry_out::PodChecks;
use super::retention::release;
use super::rollout_record::RolloutRecord;
use super::roster::{Concern, Counted, Roster};
use super::status_throttle::StatusThrottle;
use super::teardown::ChildrenLeft;
use super::{SetSettings, policy, teardown, validation};
use crate::domain::disruption::Disruption;
use crate::domain::retention::{self, Reservations, is_deleted_in_foreground, is_leaving};
use crate::domain::suspension::Suspension;
use crate::domain::{near_miss, stand_in};
use crate::engine::View;
use crate::object::{Kind, Meta};
use crate::plan::{Cause, Flow, Plan, Request, Sample, Verb};
use crate::store::{deployment_name, owner_of};

/// What the controller keeps in memory about one set. A restart loses it.
#[derive(Default)]
pub(super) struct SetState {
    creations: CreationTracker,
    backoff: ReplacementBackoff,
    overshoot: OvershootTracker,
    throttle: StatusThrottle,
    pod_checks: PodChecks,
    /// The gauges that depend on the time, as of the last reconcile.
    pub(super) gauges: Vec<Sample>,
}

impl SetState {
    pub(super) fn completed(
        &mut self,
        request: &Request,
        outcome: Result<(), Cause>,
        now: Timestamp,
    ) {
        match (request.verb(), request.object()) {
            // A stand-in's name is stored on its original, and must not be used for a replica.
            (Verb::Create, Some(machine)) if !stand_ins::is_created_by(request) => {
                self.creations.completed(&machine.name, outcome)
            }
            (Verb::PatchStatus, _) if outcome.is_ok() => self.throttle.note_write(now),
            _ => {}
        }
    }

    /// Whether this Machine left the set's selector soon after it was made.
    pub(super) fn is_stray(&self, machine: &str) -> bool {
        self.creations.is_stray(machine)
    }
}

/// What the stages of a valid set's reconcile read.
#[derive(Clone, Copy)]
struct SetContext<'a> {
    set: &'a MachineSet,
    selector: &'a ValidSelector<'a>,
    roster: &'a Arc<Roster>,
    /// The machines that the roster leaves to each reconcile.
    unusual: &'a [&'a Machine],
    /// Those without the stand-ins.
    unusual_replicas: &'a [&'a Machine],
    suspension: Option<Suspension>,
    settings: &'a SetSettings,
    view: View<'a>,
}

pub(super) fn reconcile(
    set: &MachineSet,
    roster: &Arc<Roster>,
    state: &mut SetState,
    reservations: &mut Reservations,
    settings: &SetSettings,
    view: View<'_>,
    plan: &mut Plan,
) {
    if deployment_name(set).is_none() {
        policy::warn_of_invalid_values(set, settings, plan);
        near_miss::report(set, near_miss::of(set, view.store), plan);
    }
    let suspension = Suspension::of_set(set, view);
    suspension.and_then(Suspension::end).into_iter().for_each(|end| plan.requeue_at(end));
    let failures = recent_failures::on(set, view.now).len() as f64;
    state.gauges = vec![RECENT_FAILURES.sample(&[set.name(), view.store.namespace()], failures)];
    if suspension.is_some() {
        let machines = roster.with_any([Concern::Deleting, Concern::Unselected], view.store);
        plan.push(Suspension::marks(&machines, view));
    }
    let validity = validation::of_set(set, settings, view.store);
    if set.is_deleting() {
        return reconcile_deletion(set, roster, validity.is_ok(), state, settings, view, plan);
    }
    let selector = match validity {
        Ok(selector) => selector,
        Err(problem) => return plan.report(validation::invalid_spec_event(set, &problem)),
    };

    let (selector, unusual) = (&selector, &roster.with_any([Concern::Unusual], view.store));
    let unusual_replicas = &stand_in::replicas_among(unusual, view.store);
    let ctx =
        SetContext { set, selector, roster, unusual, unusual_replicas, suspension, settings, view };
    let input = if take_ownership(ctx, &mut state.creations, plan).is_continue() {
        manage_machines(ctx, state, reservations, plan)
    } else {
        SetStatusInput { failure: None, freeze: FreezeDecision::Unchanged, busy: true }
    };
    status::update(set, roster, &input, &mut state.throttle, view, plan);
}

/// Adds the finalizer, then adopts and releases machines. Until then the set's count of machines is
/// not safe to act on.
fn take_ownership(ctx: SetContext<'_>, creations: &mut CreationTracker, plan: &mut Plan) -> Flow {
    let SetContext { set, selector, roster, view, .. } = ctx;
    let unselected = roster.with_any([Concern::Unselected], view.store);
    creations.note_strays(set, &unselected, view.now);
    let finalizer =
        teardown::ensure_finalizer(set, selector.scope(Kind::Machine), |_| {}, view, plan);
    // The finalizer's write follows a live list, which the first creation then need not repeat.
    creations.has_listed |=
        finalizer.is_break() && plan.steps.iter().any(|step| !step.request().is_read());
    finalizer?;
    let adoptable = ownership::adoptable(set, Some(selector), view.store);
    ownership::adopt_and_release(set, &adoptable, &unselected, view, plan)
}

/// No stage here stops another, so that failing creations hold up no deletion, nor the reverse.
fn manage_machines(
    ctx: SetContext<'_>,
    state: &mut SetState,
    reservations: &mut Reservations,
    plan: &mut Plan,
) -> SetStatusInput {
    let SetContext { set, selector, roster, unusual, suspension, view, .. } = ctx;
    let freeze = state.overshoot.check(ctx, plan);
    let is_frozen = matches!(freeze, FreezeDecision::Freeze(_));
    state.backoff.observe(ctx);
    auto_preservation::sync(ctx, plan);
    // A rollout's failure is counted before the machine goes, or a restart could miss it.
    let record = RolloutRecord::on(set).filter(|record| !record.ended);
    let exists = |name: &str| view.store.get::<Machine>(name).is_some();
    let counted = record.and_then(|record| {
        let unhealthy = roster.with_any([Concern::HasBeenUnhealthy], view.store);
        RolloutRecord::write(Some(&record.counting(&unhealthy, exists)), set)
    });
    let is_counted = plan.stop_for(counted).is_continue();
    recent_failures::record(set, unusual, view.now, plan);
    let delete_failure = is_counted
        .then(|| deletion::delete_machines(ctx, &state.backoff, reservations, plan))
        .flatten();
    let create_failure = if is_frozen { None } else { state.creations.create_machines(ctx, plan) };
    let is_blocked = is_frozen || state.creations.creation_blocker(set, selector).is_some();
    stand_ins::sync(ctx, !is_blocked && suspension.is_none(), plan);
    if deployment_name(set).is_none() {
        unowned::replace_as_planned(ctx, &mut state.pod_checks, plan);
    }
    // A machine that is to be retained leaves once its replacement exists, or cannot be created.
    if is_frozen || create_failure.is_some() || creation::deficit(ctx) == 0 {
        let leaving = unusual.iter().filter(|machine| is_leaving(machine) && suspension.is_none());
        plan.push(leaving.filter_map(|machine| release::release(set, machine)));
    }
    let busy = !plan.steps.is_empty() || plan.gathers_evidence();
    plan.push(overshoot::sync_label(set, &freeze));
    plan.push(propagation::writes(set, roster, view.store));
    SetStatusInput { failure: create_failure.or(delete_failure), freeze, busy }
}

/// Deletes the machines of a deleted set, except those that must be retained.
fn reconcile_deletion(
    set: &MachineSet,
    roster: &Roster,
    is_valid: bool,
    state: &mut SetState,
    settings: &SetSettings,
    view: View<'_>,
    plan: &mut Plan,
) {
    let selector = ValidSelector::of(set.spec.selector.as_ref()).ok();
    if teardown::check_cascade::<_, Machine>(set, selector.as_ref(), view, plan).is_break() {
        return;
    }
    let policy = settings.retention().for_set(set, view.store);
    let must_retain = |machine: &Machine| retention::must_retain(machine, policy, view.store);
    // The garbage collector goes by the owner reference, whatever the selector says.
    let mut retained =
        roster.with_any([Concern::Failing, Concern::Unusual, Concern::Unselected], view.store);
    retained.retain(|machine| must_retain(machine));
    // Release without a live read: in a foreground deletion, this races the garbage collector.
    let deployment = owner_of::<MachineDeployment, _>(set, view.store);
    let in_foreground =
        is_deleted_in_foreground(set) || deployment.is_some_and(is_deleted_in_foreground);
    let cascade_mark = in_foreground.then_some(view.now);
    plan.push(retained.iter().filter_map(|it| release::release_with_mark(set, it, cascade_mark)));
    let is_unhealthy = |machine: &Machine| is_unhealthy_machine(machine, view.store);
    let is_refreshed = roster.with(Concern::Failing, view.store).any(|it| !must_retain(it))
        && policy::refresh(set, view, plan).is_continue();
    let may_delete = |machine: &&Machine| {
        !must_retain(machine)
            && (is_refreshed || !is_unhealthy(machine))
            && Suspension::of_machine(machine, view).is_none()
    };
    let disruption = Disruption::with_set(set);
    let batch =
        roster.with(Concern::Undeleted, view.store).filter(may_delete).take(deletion::MAX_BATCH);
    let deletions = batch.map(|machine| {
        // The deleted set tells the reason, unless an earlier mark says otherwise.
        let step = deletion::delete(set, machine, &disruption, view.now);
        if roster.concerns(machine, Concern::Marked) { step } else { step.prepared_by(None) }
    });
    let left = ChildrenLeft {
        any: roster.all.of(Counted::Machine) > 0 || !retained.is_empty(),
        any_undeleted: roster.has(Concern::Undeleted),
    };
    // Under `Retain`, list all machines before the finalizer goes: one outside the selector may
    // have failed since the cache last saw it.
    let listed = selector.as_ref().filter(|_| !policy.retains);
    teardown::delete_children::<_, Machine>(set, listed, left, deletions, view, plan);
    let busy = !plan.steps.is_empty();
    let failure = if busy { deletion::report_failure(set, view, plan) } else { None };
    if is_valid {
        plan.push(propagation::writes(set, roster, view.store));
    }
    let input = SetStatusInput { failure, freeze: FreezeDecision::Unchanged, busy };
    status::update(set, roster, &input, &mut state.throttle, view, plan);
}
