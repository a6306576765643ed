use std::time::Duration;

use k8s_openapi::api::core::v1::Secret;
use mcm_api::{Machine, MachineClass};
use mcm_provider::{MachineRequest, Vm, VmDeleted, async_trait};
use serde_json::json;

use super::*;
use crate::telemetry::metrics::Metrics;

struct BrokenDriver;

#[async_trait]
impl Driver for BrokenDriver {
    async fn create_machine(&self, _: &MachineRequest) -> Result<Vm, DriverError> {
        std::future::pending().await
    }

    async fn delete_machine(&self, _: &MachineRequest) -> Result<VmDeleted, DriverError> {
        Ok(VmDeleted::default())
    }

    async fn initialize_machine(&self, _: &MachineRequest) -> Result<Vm, DriverError> {
        panic!("a bug")
    }
}

#[tokio::test]
async fn a_hang_and_a_panic_become_errors_and_are_counted() {
    let class: MachineClass =
        serde_json::from_value(json!({"metadata": {}, "provider": "Nimbus"})).unwrap();
    let machine = Machine::new("m", Default::default());
    let request = MachineRequest::new(machine, class, Secret::default(), Duration::from_millis(20));
    let volumes = Call::GetVolumeIds(mcm_provider::VolumeRequest::new(Vec::new(), request.timeout));
    let metrics = Metrics::new().unwrap();
    for (call, code, labels) in [
        (Call::CreateMachine(request.clone()), Code::DeadlineExceeded, ("4", "create_machine")),
        (Call::InitializeMachine(request), Code::Internal, ("13", "initialize_machine")),
    ] {
        assert_eq!(make(&BrokenDriver, &call, &metrics.cloud).await.unwrap_err().code, code);
        let series = format!(
            "driver_requests_failed_total{{error_code={:?},operation={:?},provider=\"nimbus\"}} 1",
            labels.0, labels.1
        );
        assert!(metrics.render_process().unwrap().contains(&series), "{series}");
    }
    let lacking = make(&BrokenDriver, &volumes, &metrics.cloud).await.unwrap_err();
    assert_eq!(lacking.code, Code::Unimplemented);
    let text = metrics.render_process().unwrap();
    assert!(!text.contains(r#"failed_total{error_code="12""#), "{text}");
    let not_yet = r#"failed_total{error_code="7",operation="delete_machine",provider="nimbus"} 0"#;
    assert!(text.contains(not_yet), "{text}");
}
