//! Carries out preservation and retention: stores the expiry, and holds, taints and drains the
//! Node. The rules are in [`crate::domain::preservation`] and [`crate::domain::retention`].
//!
//! The expiry is written first and cleared last, so that a restart finds whatever is left to do.

mod node;

use jiff::Timestamp;
use mcm_api::Phase;
use mcm_api::keys::annotation::{
    LAST_APPLIED_NODE_PRESERVE, PRESERVE, PRESERVE_WHEN_FAILED_FOR, PRESERVED_FOR,
};

use self::node::DesiredNodeState;
use super::context::ReconcileContext;
use super::drain::{Drain, DrainUse};
use crate::domain::node_identity::is_migrated;
use crate::domain::preservation::decision::{Expiry, PreservationAction};
use crate::domain::preservation::{
    PreserveMode, PreserveRequest, PreserveSource, decision, period,
};
use crate::domain::{preservation, retention};
use crate::object::time::stamp;
use crate::object::{Meta, Node, ObjectRef};
use crate::plan::{CONTINUE, Event, Flow};

/// Starts, continues or ends the machine's preservation or retention.
pub(super) fn reconcile(ctx: &mut ReconcileContext<'_>, drain: &mut Drain) -> DrainUse {
    // A drain that has begun outlasts a reconcile that stops before it.
    let paused = if drain.has_begun() { DrainUse::InUse } else { DrainUse::Unused };
    // The phase is about to change, and a machine that is just recovering must not be drained.
    if ctx.is_writing_status() {
        return paused;
    }
    let (machine, node, now) = (ctx.machine, ctx.node, ctx.now);
    // Change nothing until the phase of a restored machine is known again.
    if preservation::is_restored_failure(machine, node) {
        return DrainUse::Unused;
    }
    let failed = *ctx.phase() == Phase::Failed;
    let request = preservation::request(machine, node);
    let active =
        request.filter(|it| it.mode == PreserveMode::Now || (failed && it.mode.preserves()));
    let needs_expiry = active.filter(|request| period::needs_expiry(machine, *request, now));
    let until = preservation::expiry(machine);
    let expiry = match until {
        _ if needs_expiry.is_some() => Expiry::Unset,
        None => Expiry::Unset,
        Some(until) if ctx.is_due(until) => Expiry::Past,
        Some(_) => Expiry::Live,
    };
    let action = decision::decide(request.map(|it| it.mode), failed, expiry);

    // The requests are recorded before anything depends on them.
    let finished = request
        .filter(|it| action == PreservationAction::StopAndClear && !it.is_templated(machine));
    let recorded = match finished {
        Some(request) => remove_request(ctx, request),
        None => record_requests(ctx, active),
    };
    if recorded.is_break() {
        return paused;
    }
    if let Some(request) = needs_expiry {
        begin(ctx, request);
        return paused;
    }

    let preserving =
        matches!(action, PreservationAction::Preserve | PreservationAction::PreserveAndDrain);
    let desired = DesiredNodeState {
        until: until.filter(|_| preserving),
        automatic: request.is_some_and(|it| it.mode == PreserveMode::Automatic),
        failed: action == PreservationAction::PreserveAndDrain,
        retained: retention::is_retained(machine),
        ending: until.is_some() && !preserving,
    };
    let progress = node::converge(ctx, &desired, drain);
    if let Some(until) = until.filter(|_| desired.ending && progress.node_is_written) {
        end(ctx, until, failed);
    }
    progress.drain
}

/// Records the requests on the Machine, and gives the Node back a request that it has lost.
fn record_requests(ctx: &mut ReconcileContext<'_>, active: Option<PreserveRequest>) -> Flow {
    let (machine, node, now) = (ctx.machine, ctx.node, ctx.now);
    ctx.edit(|machine| {
        preservation::restore_displaced(machine);
        node.into_iter().for_each(|node| preservation::copy_node_request(machine, node));
        period::record(machine, active, now);
    })?;
    if preservation::last_applied(machine).is_some() {
        ctx.edit_node(|node| preservation::restore_request(node, machine, now))?;
    }
    CONTINUE
}

/// Removes the one request that has expired, and stops for that write.
fn remove_request(ctx: &mut ReconcileContext<'_>, request: PreserveRequest) -> Flow {
    let now = ctx.now;
    let key = match request.source {
        PreserveSource::Machine => PRESERVE,
        PreserveSource::Node => LAST_APPLIED_NODE_PRESERVE,
    };
    // Record the request first, or the next one would be mistaken for the expired one.
    let is_unrecorded = ctx.machine.annotation(PRESERVED_FOR).is_none();
    if request.source == PreserveSource::Node {
        if is_unrecorded {
            ctx.edit(|machine| period::keep_expiry(machine, request))?;
        }
        // The Node's write cannot conflict with a later expiry that a person has just stored.
        if ctx.node.is_some_and(|node| node.annotation(PRESERVE).is_some()) {
            ctx.view.refresh(ObjectRef::of(ctx.machine), &mut ctx.plan)?;
        }
        ctx.edit_node(|node| node.remove_annotation(PRESERVE))?;
    }
    ctx.edit(|machine| {
        machine.remove_annotation(key);
        preservation::restore_displaced(machine);
        // The length stays for a second `when-failed`, which the expired request has hidden.
        if request.mode == PreserveMode::WhenFailed && PreserveMode::on(machine).is_none() {
            machine.remove_annotation(PRESERVE_WHEN_FAILED_FOR);
        }
        period::record(machine, None, now);
    })
}

/// Stores the expiry. The phase's time is not touched, or a running health timeout would restart.
fn begin(ctx: &mut ReconcileContext<'_>, request: PreserveRequest) {
    let stored = preservation::expiry(ctx.machine);
    // After a migration only the Node knows the expiry, which a person may have changed.
    let is_restored = |node: &&Node| stored.is_none() && is_migrated(ctx.machine, node);
    let shown = ctx.node.filter(is_restored).and_then(|node| preservation::message_on(node).until);
    let earlier = shown.filter(|until| ctx.now < *until);
    let length = period::length(ctx.machine, request.mode, ctx.limits.preserve);
    let until = earlier.unwrap_or(period::end(ctx.now, length));
    // A new period never shortens the one that runs.
    if stored.is_some_and(|stored| until <= stored) {
        _ = ctx.edit(|machine| period::keep_expiry(machine, request));
        return;
    }
    let message = match period::is_until_released(until) {
        true => "Preserved until it is released".to_owned(),
        false => format!("Preserved until {until}"),
    };
    let event = Event::normal(ctx.machine, "Preserved", message);
    let step =
        ctx.status_step(|status| status.current_status.preserve_expiry_time = Some(stamp(until)));
    ctx.plan.push(step.map(|step| step.then(event)));
}

fn end(ctx: &mut ReconcileContext<'_>, until: Timestamp, failed: bool) {
    let expired = ctx.now >= until;
    let how = if expired { "has expired" } else { "has been stopped" };
    let event = Event::normal(ctx.machine, "PreservationEnded", format!("The preservation {how}"));
    // Leave the past expiry in place: it tells the set that this failure was already preserved.
    if expired && failed && ctx.machine.controller().is_some() {
        return ctx.plan.report(event);
    }
    let step = ctx.status_step(|status| status.current_status.preserve_expiry_time = None);
    ctx.plan.push(step.map(|step| step.then(event)));
}
