//! How a Machine shows that it is retained. The set controller decides, and both controllers read.

use k8s_openapi::api::core::v1::Node;
use mcm_api::keys::{annotation, label};
use mcm_api::{Machine, OperationState, OperationType, Phase};

use crate::meta::Meta;

/// It has left its set, and lives until a person deletes it.
pub(crate) fn is_retained(machine: &Machine) -> bool {
    machine.label(label::RETAINED_FROM).is_some()
}

/// It has failed and stays in its set, unreplaced, until there is room to retain it.
pub(crate) fn awaits_room(machine: &Machine) -> bool {
    // A migration restores it without a phase.
    matches!(machine.phase(), Phase::Failed | Phase::Unset)
        && machine.annotation(annotation::AWAITING_RETENTION).is_some()
}

/// It is retained, or is still in its set only until it can be. Its Node's end is not its own.
pub(crate) fn is_promised(machine: &Machine) -> bool {
    is_retained(machine)
        || awaits_room(machine)
        || machine.annotation(annotation::LEAVING_FOR_RETENTION).is_some()
}

/// Whether the machine has been a member of the cluster, and so may hold data.
pub(crate) fn once_joined(machine: &Machine, node: Option<&Node>) -> bool {
    let operation = &machine.status_or_empty().last_operation;
    let past_creation = match operation.type_ {
        OperationType::Unset => false,
        OperationType::Create => operation.state == OperationState::Successful,
        _ => true,
    };
    past_creation
        || machine.annotation(annotation::JOIN_DURATION).is_some()
        || node.is_some_and(|node| node.created() < machine.created())
}
