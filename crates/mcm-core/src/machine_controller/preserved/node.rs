//! The Node of a preserved or retained machine: its hold, taint, drain and condition.

use jiff::Timestamp;
use mcm_api::keys::node_condition;
use mcm_api::{OperationState, Phase};

use crate::domain::description::{Drained, PreservedMessage};
use crate::domain::hold::HoldReason;
use crate::domain::{conditions, hold, preservation, retention};
use crate::machine_controller::context::ReconcileContext;
use crate::machine_controller::drain::{Drain, DrainSpec, DrainUse, Progress};
use crate::machine_controller::drain_purpose::DrainPurpose;
use crate::object::{Meta, Node};
use crate::plan::{Event, Step};

const STOPPED: &str = "Preservation stopped.";

/// What the Node should show.
pub(super) struct DesiredNodeState {
    /// The expiry, while the machine is preserved.
    pub(super) until: Option<Timestamp>,
    pub(super) automatic: bool,
    /// The machine is preserved in phase `Failed`.
    pub(super) failed: bool,
    pub(super) retained: bool,
    /// A preservation is over, but its expiry is still stored.
    pub(super) ending: bool,
}

pub(super) struct NodeProgress {
    /// The Node needs no more writes for now.
    pub(super) node_is_written: bool,
    pub(super) drain: DrainUse,
}

pub(super) fn converge(
    ctx: &mut ReconcileContext<'_>,
    desired: &DesiredNodeState,
    drain: &mut Drain,
) -> NodeProgress {
    let mut progress = NodeProgress { node_is_written: true, drain: DrainUse::Unused };
    let Some(node) = ctx.node else { return progress };
    let (machine, now) = (ctx.machine, ctx.now);
    let condition = conditions::find(node, node_condition::PRESERVED);
    let message = preservation::message_on(node);

    let kept = desired.until.is_some() || desired.retained;
    let tainted = desired.failed || desired.retained;
    let has_condition = condition.is_some_and(|c| c.reason.as_deref() != Some(STOPPED));
    let held_for_retention = retention::is_retained_or_pending(machine);
    let is_held_for = |reason| hold::is_held_for(node, machine, reason);
    // A migration or a restore resets the Machine but not the Node, so look for leftovers there.
    // The hold may be the only sign, since it and the taint are written before the condition.
    let left_over = (has_condition && message.retained)
        || (is_held_for(HoldReason::Retention) && !held_for_retention)
        || ((has_condition || is_held_for(HoldReason::Preservation))
            && *ctx.phase() == Phase::Running);
    let clean_up = !kept && (desired.ending || left_over);
    if !(kept || clean_up || held_for_retention) {
        return progress;
    }

    let write = ctx.edit_node(|node| {
        hold::set_held(node, machine, HoldReason::Retention, held_for_retention);
        if kept || clean_up {
            hold::set_held(node, machine, HoldReason::Preservation, desired.until.is_some());
            preservation::set_taint(node, tainted, now);
        }
    });
    if write.is_break() {
        return NodeProgress { node_is_written: false, ..progress };
    }
    let mut drained = if tainted { message.drained } else { Drained::No };
    if tainted && drained != Drained::Yes {
        progress.drain = DrainUse::InUse;
        drained = run_drain(ctx, node, drain).unwrap_or(drained);
    }
    if kept {
        set_condition(ctx, desired, drained);
    } else if clean_up {
        let stop = |node: &mut Node| {
            conditions::set(node, node_condition::PRESERVED, false, STOPPED, "", now)
        };
        progress.node_is_written = ctx.edit_node_status(stop).is_continue();
    }
    if desired.retained
        && ctx.settings.delete_retained_nodes
        && message.retained
        && message.drained == Drained::Yes
        && !node.is_deleting()
        && ctx.suspension.is_none()
    {
        let message = format!("Deleted the Node object {}. The VM is kept", node.name());
        let event = Event::normal(machine, "RetainedNodeDeleted", message);
        ctx.plan.push([Step::delete(node).then(event)]);
    }
    progress
}

/// Runs the drain. `None` while it has neither finished nor failed.
fn run_drain(ctx: &mut ReconcileContext<'_>, node: &Node, drain: &mut Drain) -> Option<Drained> {
    let spec = DrainSpec { node: node.name(), purpose: DrainPurpose::Preservation };
    match drain.run(ctx, &spec) {
        Progress::Done { .. } => Some(Drained::Yes),
        Progress::Blocked(blocker) | Progress::ForceFailed(blocker)
            if blocker.state == OperationState::Failed =>
        {
            ctx.warn("DrainBlocked", blocker.cause);
            Some(Drained::Failed)
        }
        _ => None,
    }
}

fn set_condition(ctx: &mut ReconcileContext<'_>, desired: &DesiredNodeState, drained: Drained) {
    // Gardener's health checks skip a retained Node only while this condition is true.
    let status = desired.retained || drained != Drained::Failed;
    let reason = if desired.automatic || desired.retained {
        "Preserved by MCM."
    } else {
        "Preserved by user."
    };
    let message = PreservedMessage::write(drained, desired.until.filter(|_| !desired.retained));
    let now = ctx.now;
    _ = ctx.edit_node_status(|node| {
        conditions::set(node, node_condition::PRESERVED, status, reason, &message, now)
    });
}
