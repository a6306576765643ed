//! Makes one driver call, and turns a hang or a panic of the driver into an error.

use std::panic::AssertUnwindSafe;
use std::time::Instant;

use futures::FutureExt;
use mcm_core::{Call, CallReply};
use mcm_provider::{Code, Driver, DriverError};

use crate::runtime::tasks::panic_message;
use crate::telemetry::metrics::DriverMetrics;

/// The error may hold secrets, and must not be logged before the engine has redacted it.
pub(super) async fn make(
    driver: &dyn Driver,
    call: &Call,
    metrics: &DriverMetrics,
) -> Result<CallReply, DriverError> {
    let (start, timeout) = (Instant::now(), call.timeout());
    let guarded = AssertUnwindSafe(dispatch(driver, call)).catch_unwind();
    let answer = match tokio::time::timeout(timeout, guarded).await {
        Ok(Ok(answer)) => answer,
        Ok(Err(panic)) => {
            let message = format!("the driver panicked: {}", panic_message(&*panic));
            Err(DriverError::new(Code::Internal, message))
        }
        Err(_) => {
            Err(DriverError::new(Code::DeadlineExceeded, "the driver did not answer in time"))
        }
    };
    let (provider, operation) = labels(call);
    let provider = &metrics.provider_label(provider);
    match &answer {
        Ok(_) => metrics.call_succeeded(provider, operation, start.elapsed()),
        Err(error) => metrics.call_failed(provider, operation, error.code),
    }
    answer
}

async fn dispatch(driver: &dyn Driver, call: &Call) -> Result<CallReply, DriverError> {
    match call {
        Call::CreateMachine(r) => driver.create_machine(r).await.map(CallReply::Vm),
        Call::InitializeMachine(r) => driver.initialize_machine(r).await.map(CallReply::Vm),
        Call::GetMachineStatus(r) => driver.get_machine_status(r).await.map(CallReply::Vm),
        Call::DeleteMachine(permit) => {
            let request = permit.redeem(jiff::Timestamp::now())?;
            driver.delete_machine(request).await.map(CallReply::Deleted)
        }
        Call::ListMachines(r) => driver.list_machines(r).await.map(CallReply::Listed),
        Call::GetVolumeIds(r) => driver.get_volume_ids(r).await.map(CallReply::VolumeIds),
    }
}

fn labels(call: &Call) -> (Option<&str>, &'static str) {
    let (class, operation) = match call {
        Call::CreateMachine(r) => (Some(&*r.class), "create_machine"),
        Call::InitializeMachine(r) => (Some(&*r.class), "initialize_machine"),
        Call::GetMachineStatus(r) => (Some(&*r.class), "get_machine_status"),
        Call::DeleteMachine(permit) => (Some(permit.class()), "delete_machine"),
        Call::ListMachines(r) => (Some(&*r.class), "list_machine"),
        Call::GetVolumeIds(_) => (None, "get_volume_ids"),
    };
    (class.map(|class| class.spec.provider.as_str()), operation)
}

#[cfg(test)]
mod tests;
