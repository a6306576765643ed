//! Closes a Node to new pods before its pods are removed.

use mcm_api::keys::annotation;
use mcm_api::keys::node_condition::TERMINATING;
use mcm_api::keys::value::UNHEALTHY;

use super::blocker::patch_node;
use super::{Blocker, load_balancer};
use crate::domain::conditions;
use crate::domain::disruption::Disruption;
use crate::domain::readiness::is_cordoned;
use crate::machine_controller::context::ReconcileContext;
use crate::machine_controller::drain_purpose::DrainPurpose;
use crate::object::{Kind, Meta, Node};
use crate::plan::{CONTINUE, Flow, STOP, Verb};

/// Stops until the Node is closed to new pods, or is absent. If `urgent`, this goes on without a
/// `Terminating` condition that cannot be written.
pub(super) fn close_node(
    ctx: &mut ReconcileContext<'_>,
    purpose: DrainPurpose,
    urgent: bool,
) -> Result<Flow, Blocker> {
    if let DrainPurpose::Preservation = purpose {
        return Ok(CONTINUE);
    }
    if let DrainPurpose::Deletion { was_failed } = purpose {
        let failure = ctx.view.failure(Verb::PatchStatus, Kind::Node);
        if !(urgent && failure.is_some()) && announce_termination(ctx, was_failed).is_break() {
            return failure.map_or(Ok(STOP), |error| {
                Err(Blocker::quoting(error, |cause| {
                    format!(
                        "Drain failed due to failure in update of node conditions - {cause}. \
                         Will retry in next sync."
                    )
                }))
            });
        }
    }
    let exclusion = load_balancer::exclusion(ctx).filter(|_| ctx.machine.is_deleting());
    let cordon = |node: &mut Node| {
        if let Some(exclude) = exclusion {
            exclude(node);
        }
        // Any pod may have arrived while the Node was uncordoned, so an earlier record is void.
        if node.spec.unschedulable.replace(true) != Some(true) {
            node.remove_annotation(annotation::DRAIN_RESIDENTS);
        }
    };
    patch_node(ctx, cordon)
}

/// Whether [`close_node`] has yet to cordon the Node.
pub(super) fn is_open(ctx: &ReconcileContext<'_>, purpose: DrainPurpose) -> bool {
    !matches!(purpose, DrainPurpose::Preservation) && ctx.node.is_some_and(|it| !is_cordoned(it))
}

/// Stops until the Node has the `Terminating` condition.
fn announce_termination(ctx: &mut ReconcileContext<'_>, was_failed: bool) -> Flow {
    let stored = ctx.node.and_then(|node| conditions::find(node, TERMINATING));
    let (reason, message) = match stored {
        Some(condition) if condition.status == "True" => return CONTINUE,
        Some(condition) => (
            condition.reason.as_deref().unwrap_or_default(),
            condition.message.as_deref().unwrap_or_default(),
        ),
        None if was_failed => (UNHEALTHY, "Machine Controller is terminating failed machine"),
        None => ("ScaleDown", "Machine Controller is scaling down machine"),
    };
    let message = match (Disruption::of(ctx.machine, ctx.view.store), message) {
        (None, _) => message.to_owned(),
        (Some(why), "") => format!("Reason: {why}"),
        (Some(why), _) => format!("{message}. Reason: {why}"),
    };
    let now = ctx.now;
    ctx.edit_node_status(|node| conditions::set(node, TERMINATING, true, reason, &message, now))
}
