//! The reason for which a set takes each machine out of service.

use super::*;
use crate::DisruptionReason::{self, *};

fn fail_first(bench: &mut Bench, type_: &str, description: &str) {
    let operation = json!({"type": type_, "state": "Failed", "description": description});
    let status = json!({"currentStatus": {"phase": "Failed"}, "lastOperation": operation});
    bench.apply(Kind::Machine, &bench.live()[0], json!({"status": status}));
}

fn mark_first(bench: &mut Bench) {
    let annotations = json!({annotation::TRIGGER_DELETION: bench.live()[0]});
    let change = json!({"metadata": {"annotations": annotations}, "spec": {"replicas": 1}});
    bench.apply(Kind::MachineDeployment, POOL, change);
}

#[test]
fn each_cause_of_a_deletion_has_its_own_reason() {
    type Trigger = fn(&mut Bench);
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
        let mut bench = running_deployment(2, rolling(1, 0));
        cause(&mut bench);
        bench.converge();
        assert_eq!(bench.disruptions, vec![reason; machines]);
    }
}
