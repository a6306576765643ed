//! The reason for which a set takes each machine out of service.

use super::*;
use crate::DisruptionReason::{self, *};

fn fail_first(harness: &mut Harness, type_: &str, description: &str) {
    let operation = json!({"type": type_, "state": "Failed", "description": description});
    let status = json!({"currentStatus": {"phase": "Failed"}, "lastOperation": operation});
    harness.apply(Kind::Machine, &harness.live()[0], json!({"status": status}));
}

fn mark_first(harness: &mut Harness) {
    let annotations = json!({annotation::TRIGGER_DELETION: harness.live()[0]});
    let change = json!({"metadata": {"annotations": annotations}, "spec": {"replicas": 1}});
    harness.apply(Kind::MachineDeployment, POOL, change);
}

#[test]
fn each_cause_of_a_deletion_has_its_own_reason() {
    type Trigger = fn(&mut Harness);
    let cases: [(Trigger, DisruptionReason, usize); 7] = [
        (|b| b.roll_to("b"), Rollout, 2),
        (|b| b.change_deployment(json!({"replicas": 1})), ScaleDown, 1),
        (mark_first, Autoscaler, 1),
        (|b| fail_first(b, "HealthCheck", "Ready=False"), Unhealthy, 1),
        (|b| fail_first(b, "HealthCheck", "The VM of machine m no longer exists."), VmVanished, 1),
        (|b| fail_first(b, "Create", "no quota"), CreationFailed, 1),
        (|b| b.delete(Kind::MachineDeployment, POOL), OwnerDeleted, 2),
    ];
    for (cause, reason, machines) in cases {
        let mut harness = running_deployment(2, rolling(1, 0));
        cause(&mut harness);
        harness.converge();
        assert_eq!(harness.disruptions, vec![reason; machines]);
    }
}
