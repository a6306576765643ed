//! A deletion's wait at a hook, and the condition that tells the owners of upstream's hook to begin.

use k8s_openapi::api::core::v1::NodeCondition;
use mcm_api::keys::annotation::SUSPEND_INSTANCE_DELETION_PREFIX;
use mcm_api::keys::machine_condition::INSTANCE_DELETION_SUSPENDED;

use super::{Outcome, waiting};
use crate::domain::description::{DeletionStep, quote};
use crate::machine_controller::context::{ReconcileContext, instance_hooks};
use crate::machine_controller::guard::{self, Refusal};
use crate::object::time::stamp;

/// `None` if there is no hook to wait for.
pub(super) fn await_removal(ctx: &mut ReconcileContext<'_>, hooks: &[&str]) -> Option<Outcome> {
    if hooks.is_empty() {
        return None;
    }
    let hooks = quote(&hooks.join(", "));
    Some(waiting(ctx, format!("The deletion waits for the removal of the annotation {hooks}")))
}

/// Makes `InstanceDeletionSuspended` true once the deletion has reached upstream's hook, and false
/// once that is removed. The hook's owner then takes the Node for drained.
pub(super) fn update_condition(
    ctx: &ReconcileContext<'_>,
    step: DeletionStep,
    conditions: &mut Vec<NodeCondition>,
) {
    let describe = |(key, owner): (&str, &str)| {
        let owner = Some(owner.trim()).filter(|it| !it.is_empty()).unwrap_or("an unknown owner");
        format!("{owner} for {}", key.trim_start_matches(SUSPEND_INSTANCE_DELETION_PREFIX))
    };
    let owners: Vec<_> = instance_hooks(ctx.machine).map(describe).collect();
    let stored = conditions.iter().position(|it| it.type_ == INSTANCE_DELETION_SUSPENDED);
    let is_at_hook = || {
        step == DeletionStep::DeleteVm
            && matches!(guard::cached_refusal(ctx), Some(Refusal::Hook(_)))
    };
    let (status, reason, message) = if owners.is_empty() && stored.is_some() {
        ("False", "HookRemoved", None)
    } else if !owners.is_empty() && is_at_hook() {
        let message = format!("Instance Deletion suspended by {}.", quote(&owners.join(", ")));
        ("True", "HookPresent", Some(message))
    } else {
        return;
    };
    let earlier = stored.map(|index| conditions.remove(index)).filter(|it| it.status == status);
    let condition = NodeCondition {
        type_: INSTANCE_DELETION_SUSPENDED.to_owned(),
        status: status.to_owned(),
        reason: Some(reason.to_owned()),
        message,
        last_heartbeat_time: None,
        last_transition_time: earlier.map_or(Some(stamp(ctx.now)), |it| it.last_transition_time),
    };
    conditions.insert(stored.unwrap_or(conditions.len()), condition);
}
