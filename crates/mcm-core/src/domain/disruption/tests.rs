use serde_json::{Value, json};

use super::*;
use crate::testing::pool::merged;

const FAILED: &str = "Machine m has failed, because it was unhealthy. Node Conditions: Ready=False";
const UNKNOWN: &str = "Machine m is unhealthy. Node conditions: KernelDeadlock=True";

fn machine(phase: &str, type_: &str, text: &str, metadata: Value) -> Machine {
    let status = json!({
        "currentStatus": {"phase": phase, "lastUpdateTime": "2030-01-01T00:00:00Z"},
        "lastOperation": {"type": type_, "description": text},
        "conditions": [
            {"type": "KernelDeadlock", "status": "True"},
            {"type": "Harmless", "status": "True"},
            {"type": "Ready", "status": if text == "gone" { "True" } else { "Unknown" }},
        ],
    });
    let metadata = merged(json!({"name": "m"}), metadata);
    serde_json::from_value(json!({"metadata": metadata, "spec": {}, "status": status})).unwrap()
}

#[test]
fn a_retained_machine_goes_for_its_failure_whatever_its_status_says_by_then() {
    let late = description::failed_to_join("m", jiff::SignedDuration::from_mins(20));
    for (phase, type_, because, want) in [
        ("Failed", "HealthCheck", Some(FAILED), "Unhealthy: retained, then deleted: Ready=False"),
        ("Running", "Create", Some(FAILED), "Unhealthy: retained, then deleted: Ready=False"),
        ("Unknown", "HealthCheck", Some(UNKNOWN), "Unhealthy: retained, then deleted: KernelDead"),
        ("Running", "Create", Some(&late), "CreationFailed: retained, then deleted: Machine m"),
        ("Failed", "Create", Some("no disk"), "CreationFailed: retained, then deleted: no disk"),
        ("Failed", "HealthCheck", None, "Unhealthy: retained, then deleted: status"),
        ("Running", "Create", None, "Deleted: it was retained"),
    ] {
        let because = because.map(|it| format!("2030-01-01T00:00:00Z {it}"));
        let annotations = because.map(|it| json!({annotation::RETAINED_BECAUSE: it}));
        let metadata = json!({"labels": {label::RETAINED_FROM: "p"}, "annotations": annotations});
        let store = Store::new("shoot", Vec::new(), None);
        let got = Disruption::infer(&machine(phase, type_, "status", metadata), &store).to_string();
        assert!(got.starts_with(want), "{phase}: {got}");
    }
}

#[test]
fn another_reason_tells_what_was_wrong_with_the_machine() {
    for (phase, text, want) in [
        ("Running", UNKNOWN, "old"),
        ("Failed", FAILED, "old; it had failed: Unhealthy: Ready=False"),
        ("Unknown", UNKNOWN, "old; it was unhealthy: Ready=Unknown, KernelDeadlock=True"),
        ("Unknown", "The timeout has started again", "old; it was unhealthy: Ready=Unknown"),
        ("Unknown", "gone", "old; it was unhealthy: gone"),
        ("InPlaceUpdateFailed", "", "old; its in-place update had failed"),
    ] {
        let machine = machine(phase, "HealthCheck", text, json!({}));
        let got = Disruption::new(DisruptionReason::Rollout, "old").noting_health_of(&machine);
        assert_eq!(got, Disruption::new(DisruptionReason::Rollout, want));
    }
}
