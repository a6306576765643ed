//! Keeps silence alone from destroying a VM. An unreachable machine may be cut off and not dead, so
//! at its health timeout it gets a stand-in, and fails only once that has joined.
//!
//! Under the outage brake the same stand-in probes the network, and lifts the brake if it works.

use jiff::{SignedDuration, Timestamp};
use mcm_api::keys::annotation::{AWAITING_STAND_IN, DELETED_NODE, OUTAGE_RECORD};
use mcm_api::{Machine, MachineSet, OperationState, Phase};
use mcm_provider::Code;

use super::outage::is_unreachable;
use super::replacement::{ReplacementCause, refresh_group};
use super::{HealthContext, group};
use crate::domain::node_identity::node_of;
use crate::domain::outage_record::OutageRecord;
use crate::domain::preservation::{PreserveMode, automatic};
use crate::domain::readiness::{is_live, is_ready, phase_since};
use crate::domain::stand_in::StandInTry;
use crate::domain::{conditions, configuration, description, preservation, retention, stand_in};
use crate::machine_controller::context::{ReconcileContext, is_being_created};
use crate::machine_controller::metrics;
use crate::machine_controller::operation::Operation;
use crate::object::time::{after, minutes, stamp};
use crate::object::{Kind, Meta, ObjectRef};
use crate::plan::{CONTINUE, Event, Flow, Step, stop_if, together};
use crate::store::{children, owner_of};

/// When a network returns, a new Node may report before the old ones do. They get this long.
pub(crate) const HEAD_START: SignedDuration = minutes(1);
/// The least time that a set controller gets to answer the request for a stand-in.
pub(crate) const ANSWER_TIME: SignedDuration = minutes(5);

/// Whether the machine fails only once it has a stand-in. It needs none if its failure would not
/// cost its VM, nor if it is a stand-in itself, whose original still holds its place.
pub(crate) fn needs_stand_in(ctx: &ReconcileContext<'_>) -> bool {
    is_unreachable(ctx.node)
        && ctx.machine.controller().is_some()
        && !retention::is_retained_or_pending(ctx.machine)
        && !stand_in::is_stand_in(ctx.machine, ctx.view.store)
        && !would_be_preserved(ctx)
}

fn would_be_preserved(ctx: &ReconcileContext<'_>) -> bool {
    let (machine, store) = (ctx.machine, ctx.view.store);
    // A period that has ended is not granted again for the same failure.
    if automatic::is_period_over(machine, ctx.now) {
        return false;
    }
    if let Some(mode) = preservation::effective(machine, ctx.node) {
        return mode.preserves() && mode != PreserveMode::Automatic;
    }
    let Some(set) = owner_of::<MachineSet, _>(machine, store) else { return false };
    let cap = usize::try_from(set.spec.auto_preserve_failed_machine_max).unwrap_or(0);
    // Any sibling that is not running may take a place first. Of the unhealthy ones, the first by
    // name is let through, or two of them would each leave the place to the other.
    let is_rival = |other: &&Machine| {
        let yields = *other.phase() == Phase::Unknown && other.name() >= machine.name();
        is_live(other) && !is_ready(other) && !yields && !stand_in::is_stand_in(other, store)
    };
    cap > 0
        && *ctx.phase() == Phase::Unknown
        && children::<Machine, _>(set, store).filter(is_rival).count() < cap
}

/// Stops until the status says that the machine is overdue and silent. It then gets a new health
/// timeout when it reports again, since a kubelet that returns is often not ready for a moment.
pub(super) fn note_overdue(ctx: &mut ReconcileContext<'_>) -> Flow {
    stop_if(ctx.is_writing_status())?;
    let stored = ctx.operation();
    let text = description::SILENT;
    ctx.set_operation(&Operation::new(stored.type_.clone(), stored.state.clone(), text));
    stop_if(ctx.is_writing_status())
}

/// Asks for a stand-in, and stops until the machine may fail. It then returns why it may.
pub(super) fn await_stand_in(ctx: &mut ReconcileContext<'_>) -> Option<String> {
    let machine = ctx.machine;
    let Some(asked) = asked_at(machine) else {
        // The machine keeps its replacement slot from here on, so that must be free in truth.
        refresh_group(ctx).continue_value()?;
        let message = "The machine is unreachable, and keeps its VM until a stand-in has joined";
        let step = request(ctx, Event::normal(machine, "StandInRequested", message));
        ctx.plan.push(step);
        return None;
    };
    // Gardener's set controller makes no stand-in, and under it a dead machine must still go. Ours
    // deletes no machine that has failed in this way, should it only have been away.
    if StandInTry::on(machine).is_none() {
        let wait = ctx.limits.health.max(ANSWER_TIME);
        let is_due = ctx.is_due_after_gaps(after(asked, wait), wait);
        return is_due.then(|| description::NO_STAND_IN_MADE.to_owned());
    }
    let stand_in = stand_in::of(machine, ctx.view.store).filter(|it| is_live(it))?;
    let (name, head_start) = (stand_in.name(), HEAD_START.min(ctx.limits.health));
    if has_no_room(stand_in) {
        let store = ctx.view.store;
        let since = store.all::<Machine>().filter_map(|other| working_since(ctx, other)).min();
        if since.is_none() {
            let message = "The cloud has no room for a stand-in, but no Node reports at all. The \
                           machine stays, because the network may be down";
            ctx.warn("ReplacementWaiting", message);
            ctx.plan.requeue_at(after(ctx.now, HEAD_START));
        }
        let is_due = ctx.is_due_after_gaps(after(since?, head_start), head_start);
        return is_due.then(|| format!("The cloud has no room for its stand-in {name}"));
    }
    let joined = working_since(ctx, stand_in)?;
    let is_due = ctx.is_due_after_gaps(after(joined, head_start), head_start);
    is_due.then(|| format!("Its stand-in {name} has joined"))
}

pub(crate) fn asked_at(machine: &Machine) -> Option<Timestamp> {
    machine.annotation(AWAITING_STAND_IN)?.parse().ok()
}

fn request(ctx: &ReconcileContext<'_>, event: Event) -> Option<Step> {
    let now = stamp(ctx.now).0.to_string();
    Step::edit(ctx.machine, |it| it.set_annotation(AWAITING_STAND_IN, now)).map(|it| it.then(event))
}

pub(crate) fn has_no_room(stand_in: &Machine) -> bool {
    let code = &stand_in.status_or_empty().last_operation.error_code;
    is_being_created(stand_in) && code == Code::ResourceExhausted.as_str()
}

/// Since when the machine has been running, if its Node is ready too.
pub(crate) fn working_since(ctx: &ReconcileContext<'_>, machine: &Machine) -> Option<Timestamp> {
    let is_working =
        is_ready(machine) && node_of(ctx.view.store, machine).is_some_and(conditions::is_ready);
    is_working.then(|| phase_since(machine))
}

/// Withdraws the request for a stand-in, which its set then deletes.
pub(super) fn withdraw(ctx: &mut ReconcileContext<'_>) -> Flow {
    if ctx.machine.annotation(AWAITING_STAND_IN).is_none() {
        return CONTINUE;
    }
    ctx.edit(|machine| machine.remove_annotation(AWAITING_STAND_IN))
}

/// Removes the request and the brake's record from a machine whose Node reports again.
pub(super) fn clear_if_reachable(ctx: &mut ReconcileContext<'_>) {
    let keys = [AWAITING_STAND_IN, OUTAGE_RECORD];
    let has_any = keys.iter().any(|key| ctx.machine.annotation(key).is_some());
    if has_any && !is_unreachable(ctx.node) && !ctx.is_writing_status() {
        _ = ctx.edit(|machine| keys.iter().for_each(|key| machine.remove_annotation(key)));
    }
}

/// Takes back a failure for want of an answer, once the set controller has answered after all.
pub(super) fn resume_waiting(ctx: &mut ReconcileContext<'_>) {
    if StandInTry::on(ctx.machine).is_some() && !retention::is_retained_or_pending(ctx.machine) {
        let kind = ctx.operation().type_.clone();
        let operation = Operation::new(kind, OperationState::Processing, description::SILENT);
        ctx.set_phase(Phase::Unknown, &operation);
    }
}

/// How far a group's probe of the network is. Any stand-in of the group serves as one.
pub(crate) struct ProbeState<'a> {
    /// The stand-in that has run longest, and since when.
    pub(crate) working: Option<(Timestamp, &'a Machine)>,
    /// The first machine that awaits a stand-in, and has not failed.
    pub(crate) original: Option<&'a Machine>,
}

impl<'a> ProbeState<'a> {
    pub(crate) fn of(ctx: &ReconcileContext<'a>, members: &[&'a Machine]) -> Self {
        let originals =
            || members.iter().copied().filter(|it| is_live(it) && stand_in::is_awaited(it));
        let stand_ins = originals().filter_map(|original| stand_in::of(original, ctx.view.store));
        let working = stand_ins.filter_map(|it| Some((working_since(ctx, it)?, it)));
        Self {
            working: working.min_by_key(|(joined, _)| *joined),
            original: originals().find(|it| *it.phase() != Phase::Failed),
        }
    }
}

/// For a machine that the brake has held since `since`: after `--outage-probe-after` its group gets
/// one stand-in. If that runs for a health timeout, the network works and the brake lifts.
pub(super) fn probe(
    ctx: &mut ReconcileContext<'_>,
    health: &mut HealthContext<'_>,
    since: Timestamp,
) {
    let (machine, store, wait) = (ctx.machine, ctx.view.store, ctx.settings.outage_probe_after);
    let members = group::members(store, machine);
    let braked = || members.iter().copied().filter(|it| health.outage.applies_to(it));
    let records = braked().filter_map(|it| OutageRecord::on(it)?.engaged_since());
    if !wait.is_positive() || !ctx.has_lasted(records.min().unwrap_or(since), wait) {
        return;
    }
    // The stand-in's progress enqueues only its original.
    ctx.plan.requeue_at(after(ctx.now, ctx.limits.health.min(HEAD_START)));
    let probe = ProbeState::of(ctx, &members);
    if let Some((joined, stand_in)) = probe.working {
        return rule_out_outage(ctx, stand_in, joined.max(since));
    }
    // A machine without a health timeout never comes here, and must not take the others' turn.
    let can_ask = |it: &&Machine| {
        it.controller().is_some()
            && OutageRecord::on(it).is_some()
            && it.annotation(DELETED_NODE).is_none()
            && ReconcileContext::new(ctx.view, ctx.settings, it).health_deadline().is_some()
            && configuration::is_valid(it, store)
    };
    let is_first = braked().find(can_ask).map(Meta::id) == Some(machine.id());
    if is_first
        && probe.original.is_none()
        && ctx.suspension.is_none()
        && health.replacements.acquire_slot(ctx, ReplacementCause::Probe).is_ok()
    {
        let message = "The outage brake is still on. A stand-in shows whether the network works";
        let deployment = group::name(store, machine).unwrap_or_default();
        let step = request(ctx, Event::normal(machine, "OutageProbe", message));
        ctx.plan.push(step.map(|step| step.then(metrics::OUTAGE_PROBES.sample(&[deployment], 1))));
    }
}

fn rule_out_outage(ctx: &mut ReconcileContext<'_>, stand_in: &Machine, since: Timestamp) {
    let timeout = ctx.limits.health;
    if !ctx.is_due_after_gaps(after(since, timeout), timeout) {
        return;
    }
    let node = node_of(ctx.view.store, stand_in).map(|node| ObjectRef::node(node.name()));
    let machine = ObjectRef::new(Kind::Machine, ctx.view.store.namespace(), stand_in.name());
    let reads = node.into_iter().chain([machine]).map(|it| ctx.view.refresh(it, &mut ctx.plan));
    if together([together(reads), ctx.refresh_node()]).is_break() {
        return;
    }
    let message = format!(
        "Stand-in {} has run for a health timeout while this machine stayed unreachable, so the \
         network works. The outage brake lifts",
        stand_in.name()
    );
    let record = OutageRecord::RuledOut.to_string();
    let step = Step::edit(ctx.machine, |it| it.set_annotation(OUTAGE_RECORD, record));
    ctx.plan
        .push(step.map(|step| step.then(Event::normal(ctx.machine, "OutageRuledOut", message))));
}
