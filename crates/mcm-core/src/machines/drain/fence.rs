//! Keeps new pods off a Node before its pods are removed.

use mcm_api::keys::node_condition::TERMINATING;
use mcm_api::keys::value::UNHEALTHY;

use super::Stall;
use crate::machines::health::conditions;
use crate::machines::pass::Pass;
use crate::object::Kind;
use crate::request::Verb;

#[derive(Clone, Copy)]
pub(in crate::machines) enum Fence {
    /// The `Terminating` condition, then a cordon.
    Terminate {
        was_failed: bool,
    },
    Cordon,
    /// The caller has tainted the Node.
    Standing,
}

/// True once the fence stands. An absent Node needs none.
pub(super) fn raise(pass: &mut Pass<'_>, fence: Fence, forced: bool) -> Result<bool, Stall> {
    if let Fence::Standing = fence {
        return Ok(true);
    }
    if let Fence::Terminate { was_failed } = fence {
        let failure = pass.view.failure(Verb::PatchStatus, Kind::Node);
        if !(forced && failure.is_some()) && announce_termination(pass, was_failed) {
            return failure.map_or(Ok(false), |error| {
                Err(Stall::quoting(error, |cause| {
                    format!(
                        "Drain failed due to failure in update of node conditions - {cause}. \
                         Will retry in next sync."
                    )
                }))
            });
        }
    }
    if !pass.edit_node(|node| node.spec.get_or_insert_default().unschedulable = Some(true)) {
        return Ok(true);
    }
    let failure = pass.view.failure(Verb::Patch, Kind::Node);
    failure.map_or(Ok(false), |error| Err(Stall::request_failed(error)))
}

/// True while the condition has yet to be written.
fn announce_termination(pass: &mut Pass<'_>, was_failed: bool) -> bool {
    let stored = pass.node.and_then(|node| conditions::find(node, TERMINATING));
    let (reason, message) = match stored {
        Some(condition) if condition.status == "True" => return false,
        Some(condition) => (
            condition.reason.as_deref().unwrap_or_default(),
            condition.message.as_deref().unwrap_or_default(),
        ),
        None if was_failed => (UNHEALTHY, "Machine Controller is terminating failed machine"),
        None => ("ScaleDown", "Machine Controller is scaling down machine"),
    };
    let now = pass.now;
    pass.edit_node_status(|node| conditions::set(node, TERMINATING, true, reason, message, now))
}
