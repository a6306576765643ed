//! Runs the autoscaler's queries and resize requests against the set controller.

mod queries;
mod resizes;
mod stand_ins;

use std::collections::BTreeMap;

use mcm_api::keys::{annotation, label};
use serde_json::json;

use super::*;
use crate::object::Meta;
use crate::object::time::seconds;
use crate::testing::Harness;
use crate::testing::pool::{POOL, manifest, merged, rolling, set_harness};
use crate::{Cause, Kind};

/// Changes the state of the named machine.
type Prepare = fn(&mut Harness, &str);

const NO_QUOTA: &str = "ResourceExhausted";

/// A group with its minimum, replicas and maximum, and the names of its machines. They have no VM.
fn pool(sizes: [i32; 3]) -> (Harness, Vec<String>) {
    let settings =
        SetSettings { autoscaler: Some(AutoscalerTimeouts::default()), ..SetSettings::default() };
    let mut harness = set_harness(settings);
    add_group(&mut harness, POOL, sizes);
    let names = harness.live();
    (harness, names)
}

fn add_group(harness: &mut Harness, name: &str, [min, replicas, max]: [i32; 3]) {
    let (min, max, labels) = (min.to_string(), max.to_string(), json!({"name": name}));
    let bounds = json!({annotation::GROUP_MIN_SIZE: min, annotation::GROUP_MAX_SIZE: max});
    let spec = json!({
        "strategy": rolling(1, 0),
        "selector": {"matchLabels": labels},
        "template": {"metadata": {"labels": labels}},
    });
    let changes = json!({"metadata": {"annotations": bounds}, "spec": spec});
    harness.apply(Kind::MachineDeployment, name, merged(manifest(replicas), changes));
    harness.run_briefly();
}

fn replicas(harness: &Harness) -> i32 {
    harness.deployment().spec.replicas
}

/// The operation is its type, its state and its error code.
fn set_status(harness: &mut Harness, machine: &str, phase: &str, [kind, state, code]: [&str; 3]) {
    let status = json!({
        "currentStatus": {"phase": phase, "lastUpdateTime": harness.now},
        "lastOperation": {
            "type": kind, "state": state, "errorCode": code,
            "description": "the cloud says no", "lastUpdateTime": harness.now,
        },
    });
    harness.apply(Kind::Machine, machine, json!({"status": status}));
}

fn fail_creation(harness: &mut Harness, machine: &str, code: &str) {
    set_status(harness, machine, "CrashLoopBackOff", ["Create", "Failed", code]);
}

fn fail_health(harness: &mut Harness, machine: &str) {
    set_status(harness, machine, "Failed", ["HealthCheck", "Failed", ""]);
}

fn boot(harness: &mut Harness, machine: &str) {
    let labels = json!({label::NODE: format!("node-{machine}")});
    let spec = json!({"providerID": format!("driver:///{machine}")});
    harness.apply(Kind::Machine, machine, json!({"metadata": {"labels": labels}, "spec": spec}));
    set_status(harness, machine, "Pending", ["Create", "Processing", ""]);
}

/// The kubelet formats the provider ID differently from the driver.
fn register(harness: &mut Harness, machine: &str) {
    let spec = json!({"providerID": format!("kubelet:///zone/{machine}")});
    harness.apply(Kind::Node, &format!("node-{machine}"), json!({"spec": spec}));
}

/// The driver has reported a failure, and the VM has come up all the same.
fn register_unnamed(harness: &mut Harness, machine: &str) {
    register(harness, machine);
    harness.label(Kind::Node, &format!("node-{machine}"), json!({label::MACHINE_NAME: machine}));
}

fn join(harness: &mut Harness, machine: &str) {
    boot(harness, machine);
    register(harness, machine);
    set_status(harness, machine, "Running", ["Create", "Successful", ""]);
}

fn node(name: &str, id: &str) -> NodeRef {
    NodeRef::new(name.to_owned(), id.to_owned(), &BTreeMap::new())
}

fn real(machine: &str) -> NodeRef {
    node(&format!("node-{machine}"), &format!("kubelet:///zone/{machine}"))
}

fn fake(machine: &str, reason: &str) -> NodeRef {
    let id = format!("requested://{machine}");
    let key = "k8s.io/cluster-autoscaler/fake-node-reason".to_owned();
    NodeRef::new(id.clone(), id, &BTreeMap::from([(key, reason.to_owned())]))
}

/// No controller acts in between, so the answer is about exactly the state that the test made.
fn query<T>(
    harness: &mut Harness,
    query: impl FnOnce(NodeGroups<'_>) -> Result<T, NodeGroupError>,
) -> Result<T, NodeGroupError> {
    harness.deliver();
    harness.engine.query_node_groups(harness.now, query)
}

/// A resize enqueues nothing in these tests, so it takes a restart for the controller to act on it.
fn resize(harness: &mut Harness, request: ResizeRequest) -> Result<(), NodeGroupError> {
    harness.deliver();
    harness.requests.clear();
    let mut operation = ResizeOperation::new(POOL.to_owned(), request);
    for _ in 0..50 {
        let steps = harness.engine.plan_resize(&mut operation, harness.now)?;
        if steps.is_empty() {
            return Ok(());
        }
        for step in steps {
            let outcome = harness.serve(step.request());
            harness.engine.complete_resize(&mut operation, step, &outcome, harness.now);
        }
    }
    panic!("no end of work: {:?}", harness.requests);
}

fn delete(harness: &mut Harness, machines: &[&str]) -> String {
    variant(resize(harness, ResizeRequest::Delete(machines.iter().map(|it| real(it)).collect())))
}

/// The name of the error's variant, or `Ok`.
fn variant<T>(outcome: Result<T, NodeGroupError>) -> String {
    let text = outcome.map_or_else(|error| format!("{error:?}"), |_| "Ok".to_owned());
    text.split('(').next().unwrap().to_owned()
}
