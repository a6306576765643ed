//! What tests often read from an object.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::NodeCondition;

use crate::prelude::*;

pub fn names_of(objects: &[impl ResourceExt]) -> Vec<String> {
    objects.iter().map(ResourceExt::name_any).collect()
}

/// An error that shows the items, unless there are none.
pub fn ensure_empty(items: &[impl std::fmt::Debug]) -> Result<()> {
    ensure!(items.is_empty(), "there are {items:#?}");
    Ok(())
}

pub fn provider_ids(machines: &[Machine]) -> BTreeSet<String> {
    machines.iter().map(|machine| machine.spec.provider_id.clone()).collect()
}

pub fn is_deleting(object: &impl ResourceExt) -> bool {
    object.meta().deletion_timestamp.is_some()
}

pub fn has_finalizer(object: &impl ResourceExt, finalizer: &str) -> bool {
    object.finalizers().iter().any(|it| it == finalizer)
}

/// Whether the machine is `Running` and not being deleted.
pub fn is_in_service(machine: &Machine) -> bool {
    *machine.phase() == Phase::Running && !is_deleting(machine)
}

pub fn is_retained(machine: &Machine) -> bool {
    machine.labels().contains_key(keys::label::RETAINED_FROM)
}

/// When the machine's preservation ends.
pub fn expiry(machine: &Machine) -> Option<Timestamp> {
    Some(machine.status_or_empty().current_status.preserve_expiry_time.as_ref()?.0)
}

/// The type, state and error code of the last operation.
pub fn operation(machine: &Machine) -> [&str; 3] {
    let operation = &machine.status_or_empty().last_operation;
    [operation.type_.as_str(), operation.state.as_str(), &operation.error_code]
}

/// The description of the last operation.
pub fn description(machine: &Machine) -> &str {
    &machine.status_or_empty().last_operation.description
}

/// Whether the status is about the current generation.
pub fn is_observed(deployment: &MachineDeployment) -> bool {
    Some(deployment.status_or_empty().observed_generation) == deployment.metadata.generation
}

/// Whether the status is current, and counts only new, available machines.
pub fn is_rolled_out(deployment: &MachineDeployment) -> bool {
    let status = deployment.status_or_empty();
    let counts = [status.replicas, status.updated_replicas, status.available_replicas];
    is_observed(deployment) && counts == [deployment.spec.replicas; 3]
}

pub fn condition<'a>(node: &'a Node, type_: &str) -> Option<&'a NodeCondition> {
    node.status.as_ref()?.conditions.as_ref()?.iter().find(|condition| condition.type_ == type_)
}

pub fn is_cordoned(node: &Node) -> bool {
    node.spec.as_ref().is_some_and(|spec| spec.unschedulable == Some(true))
}

pub fn has_taint(node: &Node, key: &str) -> bool {
    node.spec.iter().flat_map(|spec| spec.taints.iter().flatten()).any(|taint| taint.key == key)
}

/// Whether the Node is annotated so that the autoscaler does not remove it.
pub fn has_scale_down_disabled(node: &Node) -> bool {
    node.annotations().contains_key(keys::annotation::SCALE_DOWN_DISABLED)
}

pub fn is_running(pod: &Pod) -> bool {
    pod.status.as_ref().and_then(|status| status.phase.as_deref()) == Some("Running")
}
