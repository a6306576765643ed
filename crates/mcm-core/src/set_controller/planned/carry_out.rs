//! Plans the writes of planned replacements, each after the live reads that it rests on.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use mcm_api::keys::annotation::{PASSED_OVER, PLANNED_REPLACEMENT};
use mcm_api::{Machine, MachineSet};

use super::decide::{PlannedReplacement, PlannedReplacements, PlannedStep};
use super::protected_pods;
use crate::domain::disruption::{Deleter, Disruption, take_out_of_service};
use crate::domain::node_identity::node_name;
use crate::domain::planned_request::PlannedRequest;
use crate::domain::pool_settings::PlannedCause;
use crate::domain::stand_in::PlannedMark;
use crate::domain::{retention, stand_in};
use crate::engine::View;
use crate::object::time::{after, minutes, seconds};
use crate::object::{Kind, Meta, ObjectRef};
use crate::plan::{CONTINUE, DisruptionReason, Event, Flow, Plan, Step, stop_if, together};
use crate::set_controller::SetSettings;
use crate::set_controller::gate::GateWait;
use crate::set_controller::metrics::PLANNED_REPLACEMENTS;
use crate::set_controller::retention::release;
use crate::store::deployment_name;

/// Pods are not watched, so those of a machine that was passed over are listed again this often.
const RECHECK_PERIOD: SignedDuration = minutes(1);
const MAX_RECHECKS: usize = 20;

/// When the pods of each passed-over machine were last listed. A restart loses it.
#[derive(Default)]
pub(crate) struct PodChecks(BTreeMap<String, Timestamp>);

/// `refresh_pool` brings the pool's owner and machines up to date before this machine or its stand-in
/// goes. Stops if it plans anything.
pub(crate) fn carry_out(
    planned: &PlannedReplacements<'_>,
    checks: &mut PodChecks,
    refresh_pool: impl Fn(&Machine, &mut Plan) -> Flow,
    settings: &SetSettings,
    view: View<'_>,
    plan: &mut Plan,
) -> Flow {
    let steps_before = plan.steps.len();
    let mut last_checks = std::mem::take(&mut checks.0);
    let mut rechecks = 0;
    for replacement in &planned.all {
        let machine = replacement.machine;
        match (&replacement.step, &replacement.request) {
            (PlannedStep::Withdraw, _) | (_, None) => plan.push(withdraw(replacement)),
            (PlannedStep::Wait(GateWait::PodProtected(_)), _) => {
                let mut last = last_checks.remove(machine.name()).unwrap_or(Timestamp::MIN);
                let is_due = !(last..after(last, RECHECK_PERIOD)).contains(&view.now);
                rechecks += usize::from(is_due);
                if is_due
                    && rechecks <= MAX_RECHECKS
                    && sync_protection(machine, view, plan).is_some()
                {
                    last = view.now;
                }
                plan.requeue_at(after(last, RECHECK_PERIOD).max(after(view.now, seconds(1))));
                checks.0.insert(machine.name().to_owned(), last);
            }
            (PlannedStep::Wait(_) | PlannedStep::AwaitStandIn, _) => {}
            (PlannedStep::Begin { goes_first }, Some(request)) => {
                if check_pods(machine, request, checks, view, plan).is_continue() {
                    plan.push(begin(machine, request, *goes_first));
                }
            }
            (PlannedStep::DiscardStandIn, _) => {
                let node = stand_in::of(machine, view.store).map(|it| refresh_node(it, view, plan));
                if together(node.into_iter().chain([refresh_pool(machine, plan)])).is_continue() {
                    plan.push(discard_stand_in(replacement, view));
                }
            }
            (PlannedStep::Delete, Some(request)) => {
                // The request may have been withdrawn on the Node a moment ago.
                let node = refresh_node(machine, view, plan);
                let pods = check_pods(machine, request, checks, view, plan);
                if together([node, pods, refresh_pool(machine, plan)]).is_continue() {
                    plan.push(remove(replacement, request, settings, view));
                }
            }
        }
    }
    stop_if(plan.steps.len() > steps_before || !plan.awaited_watches.is_empty())
}

/// The name of the machine's Node, even if the watch has yet to show it. `None` without a target.
fn node_to_read<'a>(machine: &'a Machine, view: View<'a>) -> Option<&'a str> {
    node_name(view.store, machine).filter(|_| view.store.permanent_kinds().contains(&Kind::Node))
}

pub(crate) fn refresh_node(machine: &Machine, view: View<'_>, plan: &mut Plan) -> Flow {
    node_to_read(machine, view).map_or(CONTINUE, |node| view.refresh(ObjectRef::node(node), plan))
}

/// For an age limit, stops until a live list shows no protected pod.
fn check_pods(
    machine: &Machine,
    request: &PlannedRequest,
    checks: &mut PodChecks,
    view: View<'_>,
    plan: &mut Plan,
) -> Flow {
    if request.cause != PlannedCause::Age {
        return CONTINUE;
    }
    let is_protected = sync_protection(machine, view, plan);
    if is_protected == Some(true) {
        checks.0.insert(machine.name().to_owned(), view.now);
    }
    stop_if(is_protected != Some(false))
}

/// Shows on the Machine what protects it, and returns whether anything does. `None` while live
/// lists are outstanding.
fn sync_protection(machine: &Machine, view: View<'_>, plan: &mut Plan) -> Option<bool> {
    let why = match node_to_read(machine, view) {
        Some(node) => protected_pods::find(node, view, plan)?,
        None => None,
    };
    plan.push(Step::edit(machine, |it| it.set_or_remove_annotation(PASSED_OVER, why.as_deref())));
    Some(why.is_some())
}

fn begin(machine: &Machine, request: &PlannedRequest, goes_first: bool) -> Option<Step> {
    let order = match goes_first {
        true => "Its pool allows no surge, so it goes before its successor comes",
        false => "It goes once a stand-in is available",
    };
    let message = format!("The machine is replaced, because {}. {order}", request.reason);
    let mark = PlannedMark { cause: request.cause, goes_first }.to_string();
    let step = Step::edit(machine, |machine| machine.set_annotation(PLANNED_REPLACEMENT, mark))?;
    Some(step.then(Event::normal(machine, "ReplacementStarted", message)))
}

fn withdraw(replacement: &PlannedReplacement<'_>) -> Option<Step> {
    let machine = replacement.machine;
    let step = Step::edit(machine, |machine| {
        machine.remove_annotation(PLANNED_REPLACEMENT);
        if replacement.request.is_none() {
            machine.remove_annotation(PASSED_OVER);
        }
    })?;
    let message = match replacement.request {
        Some(_) => "The replacement is put off until it may begin again",
        None => "The replacement is called off: its reason is gone, or a rollout takes it over",
    };
    let has_begun = PlannedMark::on(machine).is_some();
    Some(step.then_all(has_begun.then(|| Event::normal(machine, "ReplacementWithdrawn", message))))
}

/// A deployment makes the planned replacements of its sets' machines.
fn deleter_for(set: &MachineSet) -> Deleter {
    if deployment_name(set).is_some() { Deleter::Deployment } else { Deleter::Set }
}

fn discard_stand_in(replacement: &PlannedReplacement<'_>, view: View<'_>) -> Option<Step> {
    let PlannedReplacement { set, machine, .. } = *replacement;
    let stand_in = stand_in::of(machine, view.store)?;
    let detail = "it was a stand-in, and asked for its own replacement";
    let disruption = Disruption::new(DisruptionReason::Requested, detail);
    let message = format!("Stand-in {} is deleted. Reason: {disruption}", stand_in.name());
    let step = take_out_of_service(stand_in, &disruption, deleter_for(set), view.now);
    Some(step.then(Event::warning(machine, "StandInFailed", message)))
}

/// Deletes the machine or, if it is unhealthy under the policy `Retain`, retains it.
fn remove(
    replacement: &PlannedReplacement<'_>,
    request: &PlannedRequest,
    settings: &SetSettings,
    view: View<'_>,
) -> Option<Step> {
    let PlannedReplacement { set, machine, .. } = *replacement;
    let pool = retention::origin_of_set(set);
    let counted = PLANNED_REPLACEMENTS.sample(&[&pool, request.cause.into()], 1);
    if retention::must_retain(machine, settings.retention().for_set(set, view.store), view.store) {
        return release::release(set, machine).map(|step| step.then(counted));
    }
    let disruption = request.disruption();
    let successor = stand_in::of(machine, view.store);
    let successor = successor.map(|it| format!(". {} takes its place", it.name()));
    let message = format!(
        "Deleting the machine, because {}{}. Reason: {}",
        request.reason,
        successor.unwrap_or_default(),
        disruption.reason
    );
    let event = Event::normal(machine, "Replaced", message);
    let step = take_out_of_service(machine, &disruption, deleter_for(set), view.now);
    Some(step.then(event).then(counted))
}
