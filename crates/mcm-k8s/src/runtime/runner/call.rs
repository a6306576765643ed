//! Makes one driver call, and turns a hang or a panic of the driver into an error.

use std::panic::AssertUnwindSafe;
use std::time::Instant;

use futures::FutureExt;
use mcm_core::{Call, CallReply};
use mcm_provider::{Code, Driver, DriverError};

use crate::runtime::tasks::panic_message;
use crate::telemetry::metrics::DriverMetrics;

/// The values of the label `operation`, as Gardener's drivers spell them.
const OPERATIONS: [&str; 6] = [
    "create_machine",
    "initialize_machine",
    "get_machine_status",
    "delete_machine",
    "list_machine",
    "get_volume_ids",
];

/// The error may hold secrets, and must not be logged before the engine has redacted it.
pub(super) async fn make(
    driver: &dyn Driver,
    call: &Call,
    metrics: &DriverMetrics,
) -> Result<CallReply, DriverError> {
    let (provider, operation) = labels(call);
    let provider = &metrics.provider_label(provider);
    metrics.expect_calls(provider, &OPERATIONS);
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
    match &answer {
        Ok(_) => metrics.call_succeeded(provider, operation, start.elapsed()),
        // Gardener's drivers count every `NotFound`, and no call that they do not offer.
        Err(error) if error.code == Code::Unimplemented && is_optional(call) => {}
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

fn is_optional(call: &Call) -> bool {
    !matches!(call, Call::CreateMachine(_) | Call::DeleteMachine(_))
}

fn labels(call: &Call) -> (Option<&str>, &'static str) {
    let [create, initialize, status, delete, list, volumes] = OPERATIONS;
    let (class, operation) = match call {
        Call::CreateMachine(r) => (Some(&*r.class), create),
        Call::InitializeMachine(r) => (Some(&*r.class), initialize),
        Call::GetMachineStatus(r) => (Some(&*r.class), status),
        Call::DeleteMachine(permit) => (Some(permit.class()), delete),
        Call::ListMachines(r) => (Some(&*r.class), list),
        Call::GetVolumeIds(_) => (None, volumes),
    };
    (class.map(|class| class.spec.provider.as_str()), operation)
}

#[cfg(test)]
mod tests;
