//! The Node of a preserved or retained machine: its hold, taint, drain and condition.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Node;
use mcm_api::keys::node_condition;
use mcm_api::{OperationState, Phase};

use crate::domain::description::{Drained, PreservedMessage};
use crate::domain::hold::HoldReason;
use crate::domain::{conditions, hold, preservation, retention};
use crate::machine_controller::context::ReconcileContext;
use crate::machine_controller::drain::{Drain, DrainUse, Occasion, Progress, has_force_label};
use crate::machine_controller::drain_purpose::Fence;
use crate::object::Meta;
use crate::plan::{Event, Step};

const STOPPED: &str = "Preservation stopped.";

/// What the Node should show.
pub(super) struct Keeping {
    /// The expiry, while the machine is preserved.
    pub(super) until: Option<Timestamp>,
    pub(super) automatic: bool,
    /// Preserved in phase `Failed`.
    pub(super) failed: bool,
    pub(super) retained: bool,
    /// A preservation is over, and its expiry still stored.
    pub(super) ending: bool,
}

pub(super) struct NodeProgress {
    /// The Node needs no more writes for now.
    pub(super) node_is_written: bool,
    pub(super) drain: DrainUse,
}

pub(super) fn converge(
    ctx: &mut ReconcileContext<'_>,
    keeping: &Keeping,
    drain: &mut Drain,
) -> NodeProgress {
    let mut progress = NodeProgress { node_is_written: true, drain: DrainUse::Unused };
    let Some(node) = ctx.node else { return progress };
    let (machine, now) = (ctx.machine, ctx.now);
    let condition = conditions::find(node, node_condition::PRESERVED);
    let message = preservation::message_on(node);

    let kept = keeping.until.is_some() || keeping.retained;
    let fenced = keeping.failed || keeping.retained;
    let shows_keeping = condition.is_some_and(|c| c.reason.as_deref() != Some(STOPPED));
    let held_for_retention = retention::is_retained_or_pending(machine);
    let is_held_for = |reason| hold::is_held_for(node, machine, reason);
    // A migration or a restore loses what the Machine knew, and leaves the Node as it was. The
    // hold and the taint are written before the condition.
    let left_over = (shows_keeping && message.retained)
        || (is_held_for(HoldReason::Retention) && !held_for_retention)
        || ((shows_keeping || is_held_for(HoldReason::Preservation))
            && *ctx.phase() == Phase::Running);
    let tidy = !kept && (keeping.ending || left_over);
    if !(kept || tidy || held_for_retention) {
        return progress;
    }

    let write = ctx.edit_node(|node| {
        hold::set_held(node, machine, HoldReason::Retention, held_for_retention);
        if kept || tidy {
            hold::set_held(node, machine, HoldReason::Preservation, keeping.until.is_some());
            preservation::set_taint(node, fenced, now);
        }
    });
    if write.is_break() {
        progress.node_is_written = false;
        return progress;
    }
    let mut drained = if fenced { message.drained } else { Drained::No };
    if fenced && drained != Drained::Yes {
        progress.drain = DrainUse::InUse;
        drained = empty(ctx, node, drain).unwrap_or(drained);
    }
    if kept {
        show(ctx, keeping, drained);
    } else if tidy {
        let stop = |node: &mut Node| {
            conditions::set(node, node_condition::PRESERVED, false, STOPPED, "", now)
        };
        progress.node_is_written = ctx.edit_node_status(stop).is_continue();
    }
    if keeping.retained
        && ctx.settings.delete_retained_nodes
        && message.retained
        && message.drained == Drained::Yes
        && !node.is_deleting()
    {
        let message = format!("Deleted the Node object {}. The VM is kept", node.name());
        let event = Event::normal(machine, "RetainedNodeDeleted", message);
        ctx.plan.push([Step::delete(node).then(event)]);
    }
    progress
}

/// `None` if there is no news.
fn empty(ctx: &mut ReconcileContext<'_>, node: &Node, drain: &mut Drain) -> Option<Drained> {
    let occasion = Occasion {
        node: node.name(),
        fence: Fence::Standing,
        forced_by_label: has_force_label(ctx.machine),
    };
    match drain.advance(ctx, &occasion) {
        Progress::Done { .. } => Some(Drained::Yes),
        Progress::Stalled(stall) | Progress::ForceFailed(stall)
            if stall.state == OperationState::Failed =>
        {
            ctx.warn("DrainBlocked", stall.cause);
            Some(Drained::Failed)
        }
        _ => None,
    }
}

fn show(ctx: &mut ReconcileContext<'_>, keeping: &Keeping, drained: Drained) {
    // Gardener's health checks pass over a retained Node only while this is true.
    let status = keeping.retained || drained != Drained::Failed;
    let reason = if keeping.automatic || keeping.retained {
        "Preserved by MCM."
    } else {
        "Preserved by user."
    };
    let message = PreservedMessage::write(drained, keeping.until.filter(|_| !keeping.retained));
    let now = ctx.now;
    _ = ctx.edit_node_status(|node| {
        conditions::set(node, node_condition::PRESERVED, status, reason, &message, now)
    });
}
