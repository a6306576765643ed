use async_trait::async_trait;

use crate::{Code, DriverError, ListRequest, MachineRequest, Vm, VmDeleted, VmList, VolumeRequest};

/// Creates, finds and deletes the VMs of one cloud.
///
/// Calls for different machines run at the same time; those for one machine never do. A call is
/// dropped when its request's `timeout` has passed. The status, the list and the volume IDs must
/// change nothing, since a dry run asks for them too.
#[async_trait]
pub trait Driver: Send + Sync {
    /// Makes the machine's VM. If it exists already, this must return it and make no second one.
    ///
    /// The secret's `userData` has its placeholders filled in. `ResourceExhausted` tells the
    /// autoscaler to try another pool.
    async fn create_machine(&self, request: &MachineRequest) -> Result<Vm, DriverError>;

    /// Deletes the machine's VM and whatever a failed creation left behind.
    ///
    /// With a provider ID, delete that VM and no other: a second one may have the machine's name.
    /// Without one, go by the name. `NotFound` counts as success, unless the VM is still listed or
    /// its Node is Ready.
    async fn delete_machine(&self, request: &MachineRequest) -> Result<VmDeleted, DriverError>;

    /// Finishes the set-up of a VM that exists. Only `addresses` of the reply is used.
    async fn initialize_machine(&self, _request: &MachineRequest) -> Result<Vm, DriverError> {
        Err(unimplemented("InitializeMachine"))
    }

    /// Finds the machine's VM by its provider ID, and by the machine's name only if it has no ID.
    ///
    /// Answer `NotFound` only if the cloud says that there is none. For a VM that still needs
    /// [`initialize_machine`](Self::initialize_machine), answer `Uninitialized` with
    /// [`DriverError::with_vm`].
    async fn get_machine_status(&self, _request: &MachineRequest) -> Result<Vm, DriverError> {
        Err(unimplemented("GetMachineStatus"))
    }

    /// Lists the VMs that this cluster has made with the class's account.
    ///
    /// A listed VM that no Machine accounts for is deleted, so list none of another cluster.
    async fn list_machines(&self, _request: &ListRequest) -> Result<VmList, DriverError> {
        Err(unimplemented("ListMachines"))
    }

    /// Gives the cloud's ID of each volume that belongs to this cloud, and skips the others.
    async fn get_volume_ids(&self, _request: &VolumeRequest) -> Result<Vec<String>, DriverError> {
        Err(unimplemented("GetVolumeIDs"))
    }
}

fn unimplemented(call: &str) -> DriverError {
    DriverError::new(Code::Unimplemented, format!("the driver has no {call}"))
}
