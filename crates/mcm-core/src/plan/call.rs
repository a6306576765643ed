//! Calls to the cloud's driver, as values.

use std::fmt;
use std::time::Duration;

use k8s_openapi::api::core::v1::Secret;
use mcm_provider::{ListRequest, MachineRequest, Vm, VmDeleted, VmList, VolumeRequest};

use super::DeletionPermit;
use crate::object::Meta;

/// A driver call, and which stage of the controller gets its answer.
#[derive(Clone, Debug, PartialEq)]
pub struct PlannedCall {
    pub purpose: CallPurpose,
    pub call: Call,
}

/// The stage that makes a driver call. Several stages make the same calls for different reasons.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CallPurpose {
    /// Creates a machine's VM, or finds the one that it has.
    Creation,
    /// Finds out whether an unreachable machine's VM still exists.
    VmExistenceCheck,
    /// Identifies the volumes that a drain must wait for.
    Drain,
    /// Finds and deletes the VM of a deleted Machine.
    Deletion,
    /// Finds and deletes VMs that no Machine accounts for.
    OrphanCollection,
}

/// One call of `mcm_provider::Driver`.
#[derive(Clone, Debug, PartialEq)]
pub enum Call {
    /// `create_machine`, answered by [`CallReply::Vm`].
    CreateMachine(MachineRequest),
    /// `initialize_machine`, answered by [`CallReply::Vm`].
    InitializeMachine(MachineRequest),
    /// `get_machine_status`, answered by [`CallReply::Vm`].
    GetMachineStatus(MachineRequest),
    /// `delete_machine`, answered by [`CallReply::Deleted`].
    DeleteMachine(DeletionPermit),
    /// `list_machines`, answered by [`CallReply::Listed`].
    ListMachines(ListRequest),
    /// `get_volume_ids`, answered by [`CallReply::VolumeIds`].
    GetVolumeIds(VolumeRequest),
}

/// The answer to a [`Call`] that succeeded.
#[derive(Clone, Debug, PartialEq)]
pub enum CallReply {
    /// A VM that exists.
    Vm(Vm),
    Deleted(VmDeleted),
    /// The VMs of a class.
    Listed(VmList),
    VolumeIds(Vec<String>),
}

impl Call {
    /// After this long the call must be dropped and answered with `DeadlineExceeded`.
    pub fn timeout(&self) -> Duration {
        match self {
            Self::CreateMachine(request)
            | Self::InitializeMachine(request)
            | Self::GetMachineStatus(request) => request.timeout,
            Self::DeleteMachine(permit) => permit.request().timeout,
            Self::ListMachines(request) => request.timeout,
            Self::GetVolumeIds(request) => request.timeout,
        }
    }

    /// Whether the call changes nothing in the cloud.
    pub fn is_read(&self) -> bool {
        matches!(self, Self::GetMachineStatus(_) | Self::ListMachines(_) | Self::GetVolumeIds(_))
    }

    pub(crate) fn machine(&self) -> Option<&mcm_api::Machine> {
        match self {
            Self::CreateMachine(request)
            | Self::InitializeMachine(request)
            | Self::GetMachineStatus(request) => Some(&request.machine),
            Self::DeleteMachine(permit) => Some(permit.machine()),
            Self::ListMachines(_) | Self::GetVolumeIds(_) => None,
        }
    }

    pub(crate) fn secret(&self) -> Option<&Secret> {
        match self {
            Self::CreateMachine(request)
            | Self::InitializeMachine(request)
            | Self::GetMachineStatus(request) => Some(&request.secret),
            Self::DeleteMachine(permit) => Some(&permit.request().secret),
            Self::ListMachines(request) => Some(&request.secret),
            Self::GetVolumeIds(_) => None,
        }
    }
}

impl fmt::Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::CreateMachine(r) => write!(f, "CreateMachine {}", r.machine.name()),
            Self::InitializeMachine(r) => write!(f, "InitializeMachine {}", r.machine.name()),
            Self::GetMachineStatus(r) => write!(f, "GetMachineStatus {}", r.machine.name()),
            Self::DeleteMachine(r) => write!(f, "DeleteMachine {}", r.machine().name()),
            Self::ListMachines(r) => write!(f, "ListMachines {}", r.class.name()),
            Self::GetVolumeIds(_) => write!(f, "GetVolumeIDs"),
        }
    }
}
