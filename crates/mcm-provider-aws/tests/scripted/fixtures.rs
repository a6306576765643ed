//! A valid machine, class and Secret, and changes to them.

use std::sync::Arc;
use std::time::Duration;

use mcm_provider::api::k8s_openapi::ByteString;
use mcm_provider::api::k8s_openapi::api::core::v1::Secret;
use mcm_provider::api::{Machine, MachineClass};
use mcm_provider::{ListRequest, MachineRequest};
use serde_json::{Value, json};

pub(crate) const NAME: &str = "worker-1";
pub(crate) const CLUSTER_TAG: &str = "kubernetes.io/cluster/ours";
pub(crate) const ROLE_TAG: &str = "kubernetes.io/role/node";
pub(crate) const KEY_ID: &str = "id-of-the-key";
pub(crate) const SECRET_KEY: &str = "secret-of-the-key";
pub(crate) const USER_DATA: &str = "join the cluster";

/// A request whose `providerSpec` has the members of `changes` in place of its own.
pub(crate) fn request(changes: Value) -> MachineRequest {
    let mut spec = json!({
        "ami": "ami-1",
        "region": "eu-west-1",
        "machineType": "m7i.large",
        "iam": {"name": "nodes"},
        "blockDevices": [{"ebs": {"volumeType": "gp3", "volumeSize": 20}}],
        "networkInterfaces": [{"subnetID": "subnet-1", "securityGroupIDs": ["sg-1"]}],
        "tags": {CLUSTER_TAG: "1", ROLE_TAG: "1"},
    });
    spec.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    let class = json!({"metadata": {"name": "small"}, "provider": "AWS", "providerSpec": spec});
    let class: MachineClass = serde_json::from_value(class).unwrap();
    let machine = json!({"metadata": {"name": NAME, "uid": "uid-1"}, "spec": {}});
    let machine: Machine = serde_json::from_value(machine).unwrap();
    let request = MachineRequest::new(machine, class, Secret::default(), Duration::from_secs(600));
    let keys = [("providerAccessKeyId", KEY_ID), ("providerSecretAccessKey", SECRET_KEY)];
    with_secret(request, &[keys[0], keys[1], ("userData", USER_DATA)])
}

pub(crate) fn plain() -> MachineRequest {
    request(json!({}))
}

pub(crate) fn with_secret(mut request: MachineRequest, data: &[(&str, &str)]) -> MachineRequest {
    let entry = |(key, value): &(&str, &str)| ((*key).to_owned(), ByteString((*value).into()));
    let data = Some(data.iter().map(entry).collect());
    request.secret = Arc::new(Secret { data, ..Secret::default() });
    request
}

pub(crate) fn with_id(mut request: MachineRequest, provider_id: &str) -> MachineRequest {
    Arc::make_mut(&mut request.machine).spec.provider_id = provider_id.to_owned();
    request
}

pub(crate) fn listing(request: &MachineRequest) -> ListRequest {
    ListRequest::new(Arc::clone(&request.class), Arc::clone(&request.secret), request.timeout)
}
