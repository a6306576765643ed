//! The one way in which a controller or the plugin takes a machine out of service.

use mcm_api::{Machine, OperationType};

use super::description::says_vm_vanished;
use crate::plan::{DisruptionReason, Step};

/// Deletes the Machine, unless it has changed since it was read. The machine controller then drains
/// its Node, and the guard decides when the VM may go.
pub(crate) fn take_out_of_service(machine: &Machine, reason: DisruptionReason) -> Step {
    Step::delete_unchanged(machine).because(reason)
}

/// Why a machine in phase `Failed` has failed.
pub(crate) fn reason_of_failure(machine: &Machine) -> DisruptionReason {
    match machine.status_or_empty().last_operation.type_ {
        _ if says_vm_vanished(machine) => DisruptionReason::VmVanished,
        OperationType::Create => DisruptionReason::CreationFailed,
        _ => DisruptionReason::Unhealthy,
    }
}
