//! Scenarios in which failed machines are kept, and their vocabulary.

mod auto_preservation;
mod cascade;
mod holds;
mod policy;
mod replacement;
mod retention;
mod unhealthy;

use super::*;
use crate::domain::retention::{ReclaimPolicy, awaits_room, is_retained};

/// A running deployment, under flags that retain up to `cap` machines.
fn retaining(replicas: i32, cap: usize) -> Bench {
    let mut bench = bench_with(SetSettings {
        reclaim_policy: ReclaimPolicy::Retain,
        max_retained_machines: cap,
        ..SetSettings::default()
    });
    let strategy = json!({"spec": {"strategy": rolling(1, 0)}});
    bench.apply(Kind::MachineDeployment, POOL, merged(group(replicas), strategy));
    bench.converge();
    bench
}

fn fail_in(bench: &mut Bench, machine: &str, operation: &str) {
    let status = json!({
        "currentStatus": {"phase": "Failed", "lastUpdateTime": bench.now},
        "lastOperation": {"type": operation, "state": "Failed"},
    });
    bench.apply(Kind::Machine, machine, json!({"status": status}));
}

/// Fails a machine that had joined.
fn fail(bench: &mut Bench, machine: &str) {
    fail_in(bench, machine, "HealthCheck");
}

/// Stores the expiry as the machine controller would, or with `None` clears it.
fn expire_in(bench: &mut Bench, machine: &str, span: Option<i64>) {
    let expiry = json!({"preserveExpiryTime": span.map(|span| bench.now + seconds(span))});
    bench.apply(Kind::Machine, machine, json!({"status": {"currentStatus": expiry}}));
}

/// Marks a retained machine's Node as the machine controller would once it is empty.
fn finish_drain(bench: &mut Bench, machine: &str) {
    let message = "Preserved node drained successfully. Machine retained until it is deleted.";
    let conditions = json!([{"type": "Preserved", "status": "True", "message": message}]);
    bench.apply(Kind::Node, machine, json!({"status": {"conditions": conditions}}));
    bench.settle();
}

fn force(bench: &mut Bench, machine: &str) {
    let labels = json!({"labels": {label::FORCE_DELETION: "True"}});
    bench.apply(Kind::Machine, machine, json!({"metadata": labels}));
}

/// The names of the machines that pass the test and are not being deleted.
fn those(bench: &Bench, test: impl Fn(&Machine) -> bool) -> Vec<String> {
    let machines = bench.all::<Machine>();
    machines.iter().filter(|m| !m.is_deleting() && test(m)).map(|m| m.name().to_owned()).collect()
}

fn retained(bench: &Bench) -> Vec<String> {
    those(bench, is_retained)
}

fn waiting(bench: &Bench) -> Vec<String> {
    those(bench, awaits_room)
}

fn members(bench: &Bench) -> Vec<String> {
    those(bench, |machine| machine.controller().is_some())
}

/// The sum of the metric's series whose first label has this value.
fn gauge(bench: &Bench, name: &str, first_label: &str) -> f64 {
    let samples = bench.engine.samples().into_iter();
    samples.filter(|s| s.metric.name == name && s.labels[0] == first_label).map(|s| s.value).sum()
}
