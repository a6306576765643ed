//! Preservation, retention and replacement of failed machines, and the helpers of these tests.

mod auto_preservation;
mod cascade;
mod holds;
mod policy;
mod replacement;
mod retention;
mod unhealthy;

use super::*;
use crate::domain::retention::{ReclaimPolicy, awaits_retention, is_retained};

/// A running deployment, under flags that retain up to `cap` machines.
fn retaining(replicas: i32, cap: usize) -> Harness {
    let mut harness = harness_with(SetSettings {
        reclaim_policy: ReclaimPolicy::Retain,
        max_retained_machines: cap,
        ..SetSettings::default()
    });
    let strategy = json!({"spec": {"strategy": rolling(1, 0)}});
    harness.apply(Kind::MachineDeployment, POOL, merged(group(replicas), strategy));
    harness.converge();
    harness
}

fn fail_in(harness: &mut Harness, machine: &str, operation: &str) {
    let status = json!({
        "currentStatus": {"phase": "Failed", "lastUpdateTime": harness.now},
        "lastOperation": {"type": operation, "state": "Failed"},
    });
    harness.apply(Kind::Machine, machine, json!({"status": status}));
}

/// Fails a machine that had joined.
fn fail(harness: &mut Harness, machine: &str) {
    fail_in(harness, machine, "HealthCheck");
}

/// Stores the expiry as the machine controller would, or with `None` clears it.
fn expire_in(harness: &mut Harness, machine: &str, span: Option<i64>) {
    let expiry = json!({"preserveExpiryTime": span.map(|span| harness.now + seconds(span))});
    harness.apply(Kind::Machine, machine, json!({"status": {"currentStatus": expiry}}));
}

/// Marks a retained machine's Node as the machine controller would once it is empty.
fn finish_drain(harness: &mut Harness, machine: &str) {
    let message = "Preserved node drained successfully. Machine retained until it is deleted.";
    let conditions = json!([{"type": "Preserved", "status": "True", "message": message}]);
    harness.apply(Kind::Node, machine, json!({"status": {"conditions": conditions}}));
    harness.run_until_idle();
}

fn force(harness: &mut Harness, machine: &str) {
    let labels = json!({"labels": {label::FORCE_DELETION: "True"}});
    harness.apply(Kind::Machine, machine, json!({"metadata": labels}));
}

/// The names of the machines that pass the test and are not being deleted.
fn those(harness: &Harness, test: impl Fn(&Machine) -> bool) -> Vec<String> {
    let machines = harness.all::<Machine>();
    machines.iter().filter(|m| !m.is_deleting() && test(m)).map(|m| m.name().to_owned()).collect()
}

fn retained(harness: &Harness) -> Vec<String> {
    those(harness, is_retained)
}

fn waiting(harness: &Harness) -> Vec<String> {
    those(harness, awaits_retention)
}

fn members(harness: &Harness) -> Vec<String> {
    those(harness, |machine| machine.controller().is_some())
}

/// The sum of the metric's series whose first label has this value.
fn gauge(harness: &Harness, name: &str, first_label: &str) -> f64 {
    let samples = harness.engine.samples().into_iter();
    samples.filter(|s| s.metric.name == name && s.labels[0] == first_label).map(|s| s.value).sum()
}
