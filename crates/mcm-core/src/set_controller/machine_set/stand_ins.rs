//! Makes a stand-in for each machine that awaits one, one try at a time, and finds those that have to
//! go. The rules of pairs are in `domain::stand_in`.

use jiff::Timestamp;
use mcm_api::keys::annotation::{MARKED_FOR_DELETION_TIME, PRIORITY, REPLACES, STAND_IN_TRY};
use mcm_api::{Machine, MachineSet};

use super::{SetContext, creation};
use crate::domain::node_identity::node_of;
use crate::domain::preservation::protection;
use crate::domain::readiness::{is_failed, is_live};
use crate::domain::stand_in::{self, PAIR_PRIORITY, StandInTry};
use crate::domain::{description, retention};
use crate::engine::View;
use crate::object::time::{Backoff, after, minutes, seconds, stamp};
use crate::object::{Kind, Meta};
use crate::plan::{Event, Plan, Request, Step, Verb};
use crate::set_controller::metrics::STAND_IN_FAILURES;
use crate::set_controller::roster::Counted;

const RETRY: Backoff = Backoff { first: seconds(10), limit: minutes(10) };

/// The live stand-ins that have to go.
#[derive(Default)]
pub(super) struct SpentStandIns<'a> {
    /// Those that nobody awaits any longer, each with its original.
    pub(super) withdrawn: Vec<(&'a Machine, &'a Machine)>,
    /// Those that have failed, which are preserved or retained like any other machine.
    pub(super) failed: Vec<&'a Machine>,
}

impl<'a> SpentStandIns<'a> {
    pub(super) fn of(ctx: SetContext<'a>) -> Self {
        let SetContext { unusual_replicas, view, .. } = ctx;
        let mut spent = Self::default();
        for &original in unusual_replicas {
            let stand_in = stand_in::of(original, view.store).filter(|it| is_live(it));
            let Some(stand_in) = stand_in else { continue };
            // A machine that has failed and goes leaves its place to its stand-in.
            let is_needed = match is_failed(original) {
                true => !is_kept(original, view),
                false => stand_in::is_awaited(original),
            };
            if stand_in.annotation(MARKED_FOR_DELETION_TIME).is_some()
                || (!is_needed && !is_kept(stand_in, view))
            {
                spent.withdrawn.push((stand_in, original));
            } else if is_failed(stand_in) && !is_unrecorded_failure(original) {
                spent.failed.push(stand_in);
            }
        }
        spent
    }
}

fn is_kept(machine: &Machine, view: View<'_>) -> bool {
    protection::state_of(machine, node_of(view.store, machine), view.now).is_some()
        || retention::awaits_retention(machine)
}

/// A failed stand-in stays until the back-off is stored, or a restart could skip that.
fn is_unrecorded_failure(original: &Machine) -> bool {
    wants_one(original) && StandInTry::on(original).is_some_and(|it| it.next_at.is_none())
}

fn wants_one(machine: &Machine) -> bool {
    stand_in::is_awaited(machine)
        && (!is_failed(machine) || description::says_no_stand_in_made(machine))
}

/// Advances each machine's try by a step. Without `may_create`, requests are answered but not met.
pub(super) fn sync(ctx: SetContext<'_>, may_create: bool, plan: &mut Plan) {
    let SetContext { set, roster, unusual_replicas, view, .. } = ctx;
    let live = unusual_replicas.iter().copied().filter(|machine| is_live(machine));
    // A scale-down takes the machines of pairs first, and tells them by their annotations.
    let is_shrinking = roster.ranked.of(Counted::Machine) > set.spec.replicas;
    for (draw, machine) in live.enumerate() {
        if machine.annotation(STAND_IN_TRY).is_some() || stand_in::is_awaited(machine) {
            let step = advance(ctx, machine, draw, may_create && !is_shrinking, plan);
            plan.push(step);
        } else if let Some(original) = machine.annotation(REPLACES).filter(|_| !is_shrinking) {
            // Both Nodes stay held while the original is drained.
            let original = view.store.get::<Machine>(original);
            if original.is_none_or(|it| !it.is_deleting()) {
                plan.push(Step::edit(machine, |machine| make_ordinary(machine, set)));
            }
        }
    }
}

fn make_ordinary(machine: &mut Machine, set: &MachineSet) {
    machine.remove_annotation(REPLACES);
    if machine.annotation(PRIORITY) == Some(&PAIR_PRIORITY.to_string()) {
        let templated = set.spec.template.metadata.annotations.get(PRIORITY);
        machine.set_annotation(PRIORITY, templated.map_or("3", String::as_str));
    }
}

fn advance(
    ctx: SetContext<'_>,
    original: &Machine,
    draw: usize,
    may_create: bool,
    plan: &mut Plan,
) -> Option<Step> {
    let SetContext { set, view, .. } = ctx;
    let (present, stand_in) = (StandInTry::on(original), stand_in::of(original, view.store));
    let store = |it: StandInTry<'_>| {
        Step::edit(original, |machine| machine.set_annotation(STAND_IN_TRY, it.to_string()))
    };
    let start = |number| {
        // Names of other new machines are drawn from 0 upwards.
        let name = creation::random_name(set, usize::MAX - draw, view);
        store(StandInTry { name: &name, number, next_at: None })
    };
    if !wants_one(original) {
        let forget = |machine: &mut Machine| machine.remove_annotation(STAND_IN_TRY);
        return if stand_in.is_none() { Step::edit(original, forget) } else { None };
    }
    let Some(present) = present else { return start(1) };
    let is_named = view.store.get::<Machine>(present.name).is_some();
    match (stand_in, present.next_at) {
        (Some(stand_in), _) if is_live(stand_in) && !is_failed(stand_in) => None,
        (_, None) if is_named => {
            let next_at = stamp(after(view.now, RETRY.after_failures(present.number))).0;
            let step = store(StandInTry { next_at: Some(next_at), ..present })?;
            let pool = retention::origin_of_set(set);
            let event = failure_event(original, present.name, stand_in, next_at);
            Some(step.then(event).then(STAND_IN_FAILURES.sample(&[&pool], 1)))
        }
        (_, None) => {
            (may_create && !is_failed(original)).then(|| create(ctx, original, present.name, plan))
        }
        // The next try waits until this one's VM is gone, so that failing deletions pile none up.
        (Some(_), Some(_)) => None,
        // A time beyond the longest back-off means that the clock has stepped back.
        (None, Some(at)) if view.now < at && at <= after(view.now, RETRY.limit) => {
            plan.requeue_at(at);
            None
        }
        (None, Some(_)) => start(present.number.saturating_add(1)),
    }
}

fn failure_event(
    original: &Machine,
    name: &str,
    stand_in: Option<&Machine>,
    next: Timestamp,
) -> Event {
    let why = match stand_in.filter(|it| is_failed(it)) {
        Some(failed) => description::quote(&failed.status_or_empty().last_operation.description),
        None => "It was deleted".to_owned(),
    };
    let message = format!(
        "Stand-in {name} has failed, so the machine stays until another try, from {next} on. {why}"
    );
    Event::warning(original, "StandInFailed", message)
}

fn create(ctx: SetContext<'_>, original: &Machine, name: &str, plan: &mut Plan) -> Step {
    if let Some(error) = ctx.view.failure(Verb::Create, Kind::Machine) {
        let message = format!("The stand-in cannot be created: {error}");
        plan.report(Event::warning(original, "StandInFailed", message));
    }
    let mut machine = creation::machine_for(ctx.set, name.to_owned());
    machine.set_annotation(REPLACES, original.name());
    machine.set_annotation(PRIORITY, PAIR_PRIORITY.to_string());
    let message = format!("Created the stand-in {name}");
    Step::create(&machine).then(Event::normal(original, "StandInCreated", message))
}

pub(super) fn is_created_by(request: &Request) -> bool {
    matches!(request, Request::Create { body, .. } if body["metadata"]["annotations"][REPLACES].is_string())
}
