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
    let cases: [(ClusterChange, DisruptionReason, usize); 7] = [
        (|h| h.roll_to("b"), Rollout, 2),
        (|h| h.change_deployment(json!({"replicas": 1})), ScaleDown, 1),
        (mark_first, Autoscaler, 1),
        (|h| fail_first(h, "HealthCheck", "Ready=False"), Unhealthy, 1),
        (|h| fail_first(h, "HealthCheck", "The VM of machine m no longer exists."), VmVanished, 1),
        (|h| fail_first(h, "Create", "no quota"), CreationFailed, 1),
        (|h| h.delete(Kind::MachineDeployment, POOL), OwnerDeleted, 2),
    ];
    for (cause, reason, machines) in cases {
        let mut harness = rolling_deployment(2);
        cause(&mut harness);
        harness.converge();
        assert_eq!(harness.disruptions, vec![reason; machines]);
    }
}
