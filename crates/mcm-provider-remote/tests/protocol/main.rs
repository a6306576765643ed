//! The protocol from both sides, over real sockets.

#![cfg(test)]

mod client;
mod hang_up;
mod server;

use std::time::Duration;

use mcm_api::k8s_openapi::api::core::v1::Secret;
use mcm_api::{Machine, MachineClass};
use mcm_provider::{ListRequest, MachineRequest, VolumeRequest};
use mcm_provider_remote::Endpoint;
use serde_json::{from_value, json};
use tempfile::TempDir;

const PATIENCE: Duration = Duration::from_secs(60);
/// `hunter2` in base64.
const PASSWORD: &str = "aHVudGVyMg==";

fn socket_in(folder: &TempDir) -> Endpoint {
    format!("unix://{}/p.sock", folder.path().display()).parse().unwrap()
}

fn machine_request(name: &str) -> MachineRequest {
    let machine: Machine = from_value(json!({"metadata": {"name": name}, "spec": {}})).unwrap();
    let class = json!({"metadata": {"name": "small"}, "providerSpec": {"size": 2}});
    let class: MachineClass = from_value(class).unwrap();
    let secret: Secret = from_value(json!({"data": {"password": PASSWORD}})).unwrap();
    MachineRequest::new(machine, class, secret, PATIENCE)
}

fn list_request() -> ListRequest {
    let request = machine_request("any");
    ListRequest::new(request.class, request.secret, PATIENCE)
}

fn volume_request() -> VolumeRequest {
    let spec = from_value(json!({"csi": {"driver": "d", "volumeHandle": "vol-1"}})).unwrap();
    VolumeRequest::new(vec![spec], PATIENCE)
}
