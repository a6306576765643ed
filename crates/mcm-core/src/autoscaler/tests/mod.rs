//! Runs the autoscaler's queries and resize requests against the set controller.

mod queries;
mod resizes;

use std::collections::BTreeMap;

use mcm_api::keys::{annotation, finalizer, label};
use mcm_api::{Machine, MachineDeployment};
use serde_json::{Value, json};

use super::*;
use crate::object::Meta;
use crate::object::time::seconds;
use crate::testing::{Harness, NAMESPACE};
use crate::{ApiError, Cause, Engine, Kind, Object, Reply, Request};

/// Changes the state of the named machine.
type Prepare = fn(&mut Harness, &str);

const POOL: &str = "pool";
const NO_QUOTA: &str = "ResourceExhausted";

/// A group with its minimum, replicas and maximum, and the names of its machines. They have no VM.
fn pool(sizes: [i32; 3]) -> (Harness, Vec<String>) {
    let settings =
        SetSettings { autoscaler: Some(AutoscalerTimeouts::default()), ..SetSettings::default() };
    let mut harness = Harness::new(move || Engine::for_sets(NAMESPACE, settings.clone()));
    add_group(&mut harness, POOL, sizes);
    let names = undeleted(&harness);
    (harness, names)
}

fn add_group(harness: &mut Harness, name: &str, [min, replicas, max]: [i32; 3]) {
    let deployment = json!({
        "metadata": {"annotations": {
            annotation::GROUP_MIN_SIZE: min.to_string(),
            annotation::GROUP_MAX_SIZE: max.to_string(),
        }},
        "spec": {
            "replicas": replicas,
            "strategy": {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}},
            "selector": {"matchLabels": {"name": name}},
            "template": {
                "metadata": {"labels": {"name": name}, "finalizers": [finalizer::MANAGER]},
                "spec": {"class": {"kind": "MachineClass", "name": "a"}},
            },
        },
    });
    harness.apply(Kind::MachineDeployment, name, deployment);
    harness.advance(seconds(12));
}

fn undeleted(harness: &Harness) -> Vec<String> {
    let machines = harness.all::<Machine>();
    machines.iter().filter(|it| !it.is_deleting()).map(|it| it.name().to_owned()).collect()
}

fn replicas(harness: &Harness) -> i32 {
    harness.get::<MachineDeployment>(POOL).unwrap().spec.replicas
}

fn annotate(harness: &mut Harness, kind: Kind, name: &str, annotations: Value) {
    harness.apply(kind, name, json!({"metadata": {"annotations": annotations}}));
}

fn set_spec(harness: &mut Harness, spec: Value) {
    harness.apply(Kind::MachineDeployment, POOL, json!({"spec": spec}));
}

fn roll(harness: &mut Harness) {
    set_spec(harness, json!({"template": {"spec": {"class": {"name": "b"}}}}));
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
    let labels = json!({"labels": {label::MACHINE_NAME: machine}});
    harness.apply(Kind::Node, &format!("node-{machine}"), json!({"metadata": labels}));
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
            let outcome = serve(harness, step.request());
            harness.engine.complete_resize(&mut operation, step, &outcome, harness.now);
        }
    }
    panic!("no end of work: {:?}", harness.requests);
}

fn delete(harness: &mut Harness, machines: &[&str]) -> String {
    variant(resize(harness, ResizeRequest::Delete(machines.iter().map(|it| real(it)).collect())))
}

fn serve(harness: &mut Harness, request: &Request) -> Result<Reply, ApiError> {
    harness.requests.push(request.clone());
    let text = request.to_string();
    if let Some((_, cause)) = harness.refused.iter().find(|(start, _)| text.starts_with(start)) {
        return Err(ApiError::new(*cause, "refused by the test"));
    }
    let kind = request.kind();
    let read =
        |harness: &Harness, name: &str| Object::decode(kind, &harness.json(kind, name).to_string());
    let Some(name) = request.object().map(|object| &object.name) else {
        let prefix = if kind == Kind::Node { "node-" } else { "" };
        let names = undeleted(harness).into_iter().map(|name| format!("{prefix}{name}"));
        return Ok(Reply::List(names.filter_map(|name| read(harness, &name).ok()).collect()));
    };
    if let Request::Patch { body, .. } = request {
        let version = |object: &Value| object["metadata"]["resourceVersion"].clone();
        if version(body) != version(&harness.json(kind, name)) {
            return Err(ApiError::new(Cause::Conflict, "it has changed"));
        }
        harness.apply(kind, name, body.clone());
    }
    read(harness, name).map(Reply::Object).map_err(|_| ApiError::new(Cause::NotFound, "it is gone"))
}

/// The name of the error's variant, or `Ok`.
fn variant<T>(outcome: Result<T, NodeGroupError>) -> String {
    let text = outcome.map_or_else(|error| format!("{error:?}"), |_| "Ok".to_owned());
    text.split('(').next().unwrap().to_owned()
}
