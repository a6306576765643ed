//! Preservation, retention and replacement of failed machines, and the helpers of these tests.

mod auto_preservation;
mod cascade;
mod holds;
mod policy;
mod pools_of_retained;
mod replacement;
mod retention;
mod unhealthy;

use super::*;
use crate::domain::retention::{ReclaimPolicy, awaits_retention, is_retained};

/// A running deployment under flags that retain up to `cap` machines, and its machines' names.
fn retaining(replicas: i32, cap: usize) -> (Harness, Vec<String>) {
    let (reclaim_policy, max_retained_machines) = (ReclaimPolicy::Retain, cap);
    let settings = SetSettings { reclaim_policy, max_retained_machines, ..SetSettings::default() };
    let harness = rolling_deployment_with(settings, replicas);
    let names = harness.live();
    (harness, names)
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

fn fail_and_run(harness: &mut Harness, machine: &str) {
    fail(harness, machine);
    harness.run_briefly();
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

fn label_force_deletion(harness: &mut Harness, machine: &str) {
    harness.label(Kind::Machine, machine, json!({label::FORCE_DELETION: "True"}));
}

/// The names of the machines that pass the test and are not being deleted.
fn live_where(harness: &Harness, test: impl Fn(&Machine) -> bool) -> Vec<String> {
    harness.names(|machine: &Machine| !machine.is_deleting() && test(machine))
}

fn retained(harness: &Harness) -> Vec<String> {
    live_where(harness, is_retained)
}

fn waiting(harness: &Harness) -> Vec<String> {
    live_where(harness, awaits_retention)
}

fn owned(harness: &Harness) -> Vec<String> {
    live_where(harness, |machine| machine.controller().is_some())
}

/// The sum of the metric's series whose first label has this value.
fn metric_sum(harness: &Harness, name: &str, first_label: &str) -> f64 {
    let samples = harness.engine.samples().into_iter();
    samples.filter(|s| s.metric.name == name && s.labels[0] == first_label).map(|s| s.value).sum()
}
