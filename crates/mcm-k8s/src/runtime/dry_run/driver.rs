//! The driver of a dry run.

use std::sync::Arc;

use mcm_provider::{
    Code, Driver, DriverError, ListRequest, MachineRequest, Vm, VmDeleted, VmList, VolumeRequest,
    async_trait,
};

/// Passes on the calls that read, and refuses the others.
pub(crate) struct ReadOnlyDriver(pub(crate) Arc<dyn Driver>);

#[async_trait]
impl Driver for ReadOnlyDriver {
    async fn create_machine(&self, _: &MachineRequest) -> Result<Vm, DriverError> {
        Err(denied())
    }

    async fn initialize_machine(&self, _: &MachineRequest) -> Result<Vm, DriverError> {
        Err(denied())
    }

    async fn delete_machine(&self, _: &MachineRequest) -> Result<VmDeleted, DriverError> {
        Err(denied())
    }

    async fn get_machine_status(&self, request: &MachineRequest) -> Result<Vm, DriverError> {
        self.0.get_machine_status(request).await
    }

    async fn list_machines(&self, request: &ListRequest) -> Result<VmList, DriverError> {
        self.0.list_machines(request).await
    }

    async fn get_volume_ids(&self, request: &VolumeRequest) -> Result<Vec<String>, DriverError> {
        self.0.get_volume_ids(request).await
    }
}

fn denied() -> DriverError {
    DriverError::new(Code::PermissionDenied, "a dry run changes nothing")
}
