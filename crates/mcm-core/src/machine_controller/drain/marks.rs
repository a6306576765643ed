//! The two times that can force a drain, stored as conditions in the Machine's status.
//!
//! Both come from this controller's clock. They travel with status writes that are made anyway,
//! and outlast a change of phase, a restart and the Node.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::NodeCondition;
use mcm_api::keys::machine_condition::{DRAIN_STARTED, NODE_DEAD};

use super::Fence;
use crate::domain::conditions;
use crate::machine_controller::context::ReconcileContext;
use crate::object::Meta;
use crate::object::time::stamp;

/// What becomes of the condition `DrainStarted`.
pub(crate) enum FirstTry {
    AsStored,
    /// The drain has to wait, and was first tried at this time.
    Store(Fence, Timestamp),
    /// The Node has been emptied. A pod that comes later has a whole timeout of its own.
    Forget,
}

/// The conditions that the Machine's status should have, unless it has them.
pub(crate) fn condition_news(ctx: &ReconcileContext<'_>) -> Option<Vec<NodeCondition>> {
    let stored = ctx.status.conditions.as_slice();
    let mirrored = ctx.node.filter(|_| !ctx.machine.is_deleting()).map_or(stored, conditions::of);
    let started = match ctx.first_try {
        FirstTry::AsStored => drain_started(ctx).cloned(),
        FirstTry::Store(fence, at) => drain_id(ctx, fence).map(|id| mark(DRAIN_STARTED, id, at)),
        FirstTry::Forget => None,
    };
    let marks: Vec<_> = node_dead(ctx).into_iter().chain(started).collect();
    let wanted = mirrored.iter().filter(|condition| !is_mark(condition)).chain(&marks);
    let wanted: Vec<_> = wanted.cloned().collect();
    let is_news = conditions::differ(stored, &wanted) || !marks.iter().all(|m| stored.contains(m));
    is_news.then_some(wanted)
}

/// Whether the condition is the controller's own, and no copy of one of the Node's.
pub(crate) fn is_mark(condition: &NodeCondition) -> bool {
    [DRAIN_STARTED, NODE_DEAD].contains(&condition.type_.as_str())
}

/// When the controller first saw the Node in its present spell of being dead.
pub(super) fn dead_since(ctx: &ReconcileContext<'_>) -> Option<Timestamp> {
    Some(node_dead(ctx)?.last_transition_time?.0)
}

/// The stored first try of this kind of drain. A failed machine may still be selected for update.
pub(super) fn first_try(ctx: &ReconcileContext<'_>, fence: Fence) -> Option<Timestamp> {
    let mark = drain_started(ctx).filter(|mark| mark.message == drain_id(ctx, fence))?;
    Some(mark.last_transition_time.as_ref()?.0)
}

/// The Node's own transition time only tells one spell from the next, as when it recovered and
/// died again while no controller ran. The kubelet's clock may be wrong, so it measures nothing.
fn node_dead(ctx: &ReconcileContext<'_>) -> Option<NodeCondition> {
    let stored = stored(ctx, NODE_DEAD);
    let Some(node) = ctx.node else { return stored.cloned() };
    let fatal = conditions::of(node).iter().filter(|condition| match condition.type_.as_str() {
        conditions::READY => condition.status != "True",
        "ReadonlyFilesystem" => condition.status != "False",
        _ => false,
    });
    let spell = |condition: &NodeCondition| {
        let at = condition.last_transition_time.as_ref().map(|time| format!(", dated {}", time.0));
        format!("{}={}{}", condition.type_, condition.status, at.unwrap_or_default())
    };
    let spells: Vec<_> = fatal.map(spell).collect();
    let lasts = |mark: &&NodeCondition| mark.message.as_ref().is_some_and(|m| spells.contains(m));
    let lasting = stored.filter(lasts).cloned();
    lasting.or_else(|| Some(mark(NODE_DEAD, spells.into_iter().next()?, ctx.now)))
}

/// The stored mark, unless an earlier drain has left it.
fn drain_started<'a>(ctx: &ReconcileContext<'a>) -> Option<&'a NodeCondition> {
    let stored = stored(ctx, DRAIN_STARTED).filter(|mark| mark.message.is_some())?;
    Fence::ALL.into_iter().any(|fence| drain_id(ctx, fence) == stored.message).then_some(stored)
}

/// Tells a drain from the machine's earlier ones. `None` if nothing calls for such a drain.
fn drain_id(ctx: &ReconcileContext<'_>, fence: Fence) -> Option<String> {
    match (fence, ctx.machine.deleted()) {
        (Fence::Terminate { .. }, deleted) => Some(format!("For the deletion of {}", deleted?)),
        (_, Some(_)) => None,
        (_, None) => fence.id_on(ctx.node?),
    }
}

fn stored<'a>(ctx: &ReconcileContext<'a>, kind: &str) -> Option<&'a NodeCondition> {
    ctx.status.conditions.iter().find(|condition| condition.type_ == kind)
}

fn mark(kind: &str, message: String, at: Timestamp) -> NodeCondition {
    NodeCondition {
        type_: kind.to_owned(),
        status: "True".to_owned(),
        reason: Some("Observed".to_owned()),
        message: Some(message),
        last_heartbeat_time: None,
        last_transition_time: Some(stamp(at)),
    }
}
