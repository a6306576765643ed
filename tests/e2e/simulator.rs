//! The test equipment itself. Here the tests play the controllers' part.

mod by_hand;
mod cloud;
mod harness;
mod kubelet;
mod proxy;

use mcm_e2e::prelude::*;
use mcm_provider::MachineRequest;
use mcm_provider_remote::RemoteDriver;
use serde_json::from_value;

/// Long enough for a wrong reaction to show.
const BRIEFLY: Duration = Duration::from_millis(500);

fn driver(world: &World) -> RemoteDriver {
    RemoteDriver::new(world.cloud().endpoint().clone())
}

fn request(machine: &str) -> MachineRequest {
    let machine: Machine = from_value(json!({"metadata": {"name": machine}, "spec": {}})).unwrap();
    let class: MachineClass = from_value(json!({"metadata": {"name": CLASS}})).unwrap();
    let secret: Secret = from_value(json!({"data": {"userData": "Ym9vdA==", "key": ""}})).unwrap();
    MachineRequest::new(machine, class, secret, Duration::from_secs(120))
}
