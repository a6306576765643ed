//! The autoscaler's questions and orders, on the bench.

mod orders;
mod questions;

use std::collections::BTreeMap;

use mcm_api::keys::{annotation, finalizer, label};
use mcm_api::{Machine, MachineDeployment};
use serde_json::{Value, json};

use super::*;
use crate::object::Meta;
use crate::object::time::seconds;
use crate::testing::{Bench, NAMESPACE};
use crate::{ApiError, Cause, Engine, Kind, Object, Reply, Request};

const POOL: &str = "pool";
const FULL: &str = "ResourceExhausted";

/// A group with its minimum, replicas and maximum, and the names of its machines. They have no VM.
fn pool(sizes: [i32; 3]) -> (Bench, Vec<String>) {
    let settings = SetSettings { autoscaler: Some(Patience::default()), ..SetSettings::default() };
    let mut bench = Bench::new(move || Engine::for_sets(NAMESPACE, settings.clone()));
    add_group(&mut bench, POOL, sizes);
    let names = staying(&bench);
    (bench, names)
}

fn add_group(bench: &mut Bench, name: &str, [min, replicas, max]: [i32; 3]) {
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
    bench.apply(Kind::MachineDeployment, name, deployment);
    bench.advance(seconds(12));
}

fn staying(bench: &Bench) -> Vec<String> {
    let machines = bench.all::<Machine>();
    machines.iter().filter(|it| !it.is_deleting()).map(|it| it.name().to_owned()).collect()
}

fn replicas(bench: &Bench) -> i32 {
    bench.get::<MachineDeployment>(POOL).unwrap().spec.replicas
}

fn annotate(bench: &mut Bench, kind: Kind, name: &str, annotations: Value) {
    bench.apply(kind, name, json!({"metadata": {"annotations": annotations}}));
}

fn roll(bench: &mut Bench) {
    let template = json!({"spec": {"class": {"name": "b"}}});
    bench.apply(Kind::MachineDeployment, POOL, json!({"spec": {"template": template}}));
}

/// The operation is its type, its state and its error code.
fn set_status(bench: &mut Bench, machine: &str, phase: &str, [kind, state, code]: [&str; 3]) {
    let status = json!({
        "currentStatus": {"phase": phase, "lastUpdateTime": bench.now},
        "lastOperation": {
            "type": kind, "state": state, "errorCode": code,
            "description": "the cloud says no", "lastUpdateTime": bench.now,
        },
    });
    bench.apply(Kind::Machine, machine, json!({"status": status}));
}

fn fail_creation(bench: &mut Bench, machine: &str, code: &str) {
    set_status(bench, machine, "CrashLoopBackOff", ["Create", "Failed", code]);
}

fn fail_health(bench: &mut Bench, machine: &str) {
    set_status(bench, machine, "Failed", ["HealthCheck", "Failed", ""]);
}

fn boot(bench: &mut Bench, machine: &str) {
    let labels = json!({label::NODE: format!("node-{machine}")});
    let spec = json!({"providerID": format!("driver:///{machine}")});
    bench.apply(Kind::Machine, machine, json!({"metadata": {"labels": labels}, "spec": spec}));
    set_status(bench, machine, "Pending", ["Create", "Processing", ""]);
}

/// The kubelet spells the VM's id differently from the driver.
fn register(bench: &mut Bench, machine: &str) {
    let spec = json!({"providerID": format!("kubelet:///zone/{machine}")});
    bench.apply(Kind::Node, &format!("node-{machine}"), json!({"spec": spec}));
}

/// The driver has reported a failure, and the VM has come up all the same.
fn register_unnamed(bench: &mut Bench, machine: &str) {
    register(bench, machine);
    let labels = json!({"labels": {label::MACHINE_NAME: machine}});
    bench.apply(Kind::Node, &format!("node-{machine}"), json!({"metadata": labels}));
}

fn join(bench: &mut Bench, machine: &str) {
    boot(bench, machine);
    register(bench, machine);
    set_status(bench, machine, "Running", ["Create", "Successful", ""]);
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
fn ask<T>(
    bench: &mut Bench,
    ask: impl FnOnce(Groups<'_>) -> Result<T, Refusal>,
) -> Result<T, Refusal> {
    bench.deliver();
    bench.engine.consult(bench.now, ask)
}

fn give(bench: &mut Bench, order: Order) -> Result<(), Refusal> {
    bench.deliver();
    bench.requests.clear();
    let mut resizing = Resizing::new(POOL.to_owned(), order);
    for _ in 0..50 {
        let steps = bench.engine.plan_resizing(&mut resizing, bench.now)?;
        if steps.is_empty() {
            return Ok(());
        }
        for step in steps {
            let outcome = serve(bench, step.request());
            bench.engine.complete_resizing(&mut resizing, step, &outcome, bench.now);
        }
    }
    panic!("no end of work: {:?}", bench.requests);
}

fn serve(bench: &mut Bench, request: &Request) -> Result<Reply, ApiError> {
    bench.requests.push(request.clone());
    let text = request.to_string();
    if let Some((_, cause)) = bench.refused.iter().find(|(start, _)| text.starts_with(start)) {
        return Err(ApiError::new(*cause, "refused by the test"));
    }
    let kind = request.kind();
    let read =
        |bench: &Bench, name: &str| Object::decode(kind, &bench.json(kind, name).to_string());
    let Some(name) = request.object().map(|object| &object.name) else {
        let prefix = if kind == Kind::Node { "node-" } else { "" };
        let names = staying(bench).into_iter().map(|name| format!("{prefix}{name}"));
        return Ok(Reply::List(names.filter_map(|name| read(bench, &name).ok()).collect()));
    };
    if let Request::Patch { body, .. } = request {
        let version = |object: &Value| object["metadata"]["resourceVersion"].clone();
        if version(body) != version(&bench.json(kind, name)) {
            return Err(ApiError::new(Cause::Conflict, "it has changed"));
        }
        bench.apply(kind, name, body.clone());
    }
    read(bench, name).map(Reply::Object).map_err(|_| ApiError::new(Cause::NotFound, "it is gone"))
}

/// The name of the refusal's variant, or `Ok`.
fn word<T>(outcome: Result<T, Refusal>) -> String {
    let text = outcome.map_or_else(|refusal| format!("{refusal:?}"), |_| "Ok".to_owned());
    text.split('(').next().unwrap().to_owned()
}
