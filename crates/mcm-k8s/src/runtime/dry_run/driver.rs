//! The driver of a dry run.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use mcm_provider::{
    Code, Driver, DriverError, ListRequest, MachineRequest, Vm, VmDeleted, VmList, VolumeRequest,
    async_trait,
};

use super::DryRunFindings;

/// Passes on the calls that read, and refuses the others.
pub(crate) struct ReadOnlyDriver {
    pub(crate) driver: Arc<dyn Driver>,
    pub(crate) findings: Arc<DryRunFindings>,
}

impl ReadOnlyDriver {
    /// Counts the call until it has told something, so one that is dropped at its deadline stays
    /// counted. `answers` are the error codes that do tell something.
    async fn count<T>(
        &self,
        call: impl Future<Output = Result<T, DriverError>>,
        answers: &[Code],
    ) -> Result<T, DriverError> {
        self.findings.unanswered_calls.fetch_add(1, Ordering::Relaxed);
        let result = call.await;
        if result.as_ref().err().is_none_or(|error| answers.contains(&error.code)) {
            self.findings.unanswered_calls.fetch_sub(1, Ordering::Relaxed);
        }
        result
    }
}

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
        let answers = [Code::Unimplemented, Code::NotFound, Code::Uninitialized];
        self.count(self.driver.get_machine_status(request), &answers).await
    }

    async fn list_machines(&self, request: &ListRequest) -> Result<VmList, DriverError> {
        self.count(self.driver.list_machines(request), &[Code::Unimplemented]).await
    }

    async fn get_volume_ids(&self, request: &VolumeRequest) -> Result<Vec<String>, DriverError> {
        self.count(self.driver.get_volume_ids(request), &[Code::Unimplemented]).await
    }
}

fn denied() -> DriverError {
    DriverError::new(Code::PermissionDenied, "a dry run changes nothing")
}
