//! The holds that a deployment puts on Nodes, and each way in which they end.

use super::*;

fn held_for(harness: &Harness, reason: &str) -> Vec<String> {
    harness.names(|node: &Node| node.annotation(annotation::HELD_FOR) == Some(reason))
}

fn opt_out(harness: &mut Harness) {
    harness.annotate_deployment(json!({annotation::DISABLE_HOLDS: "true"}));
}

/// Lets the deletion of a machine get as far as the drain, and its replacement join.
fn drain(harness: &mut Harness, machine: &str, reason: &str) {
    harness.delete(Kind::Machine, machine);
    harness.converge_only(|machine| !machine.is_deleting());
    let conditions = json!([{"type": "Terminating", "status": "True", "reason": reason}]);
    harness.apply(Kind::Node, machine, json!({"status": {"conditions": conditions}}));
    harness.run_until_idle();
}

fn orphan_sets(harness: &mut Harness) {
    for set in harness.all::<MachineSet>() {
        harness.apply(Kind::MachineSet, set.name(), json!({"metadata": {"ownerReferences": null}}));
    }
    harness.erase(Kind::MachineDeployment, POOL);
}

#[test]
fn the_replacement_of_a_failed_machine_is_held_while_that_drains() {
    let ends: [ClusterChange; 3] = [Harness::converge, opt_out, orphan_sets];
    for end in ends {
        let mut harness = rolling_deployment(3);
        let names = harness.live();
        drain(&mut harness, &names[0], "ScaleDown");
        assert_eq!(harness.tainted_and_held(), (0, 0));

        let before = harness.live();
        drain(&mut harness, &names[1], "Unhealthy");
        let replacement =
            live_where(&harness, |machine| !before.iter().any(|name| name == machine.name()));
        assert_eq!(held_for(&harness, "replacement"), replacement);
        assert_eq!(harness.tainted_and_held().1, 1);
        assert_eq!(metric_sum(&harness, "mcm_machine_held_nodes", "replacement"), 1.0);

        end(&mut harness);
        harness.run_until_idle();
        assert_eq!(harness.tainted_and_held(), (0, 0));
    }
}

#[test]
fn however_a_rollout_ends_only_its_own_hold_reason_is_removed() {
    let ends: [(&str, ClusterChange); 5] = [
        ("opted out", opt_out),
        ("deployment gone", orphan_sets),
        ("stalled", |harness| harness.change_deployment(json!({"progressDeadlineSeconds": 1}))),
        ("rolled back", |harness| harness.roll_to("a")),
        ("rolled back while the controller was down", |harness| {
            harness.roll_to("a");
            harness.restart();
        }),
    ];
    for (case, end) in ends {
        let mut harness = rolling_deployment(2);
        let names = harness.live();
        harness.start_rollout("b");
        assert_eq!(held_for(&harness, "rollout"), names, "{case}");
        expire_in(&mut harness, &names[0], Some(9000));
        let reasons = json!({annotation::HELD_FOR: "preservation,rollout"});
        harness.annotate(Kind::Node, &names[0], reasons);
        end(&mut harness);
        harness.converge_only(Machine::is_deleting);
        assert_eq!(held_for(&harness, "preservation"), names[..1], "{case}");
        assert_eq!(harness.tainted_and_held().1, 1, "{case}");
    }
}

#[test]
fn the_replacement_of_a_retained_machine_is_held_until_that_is_drained() {
    let (mut harness, _) = retaining(2, 2);
    let failed = harness.live().remove(0);
    harness.now += seconds(60);
    fail(&mut harness, &failed);
    harness.converge_only(|machine| *machine.phase() != mcm_api::Phase::Failed);
    assert_eq!(held_for(&harness, "replacement").len(), 1);

    finish_drain(&mut harness, &failed);
    assert_eq!(held_for(&harness, "replacement").len(), 0);
}
