//! The holds that a deployment puts on Nodes, and each way in which they end.

use super::*;

fn held_for(harness: &Harness, reason: &str) -> Vec<String> {
    let nodes = harness.all::<Node>();
    let held = nodes.iter().filter(|node| node.annotation(annotation::HELD_FOR) == Some(reason));
    held.map(|node| node.name().to_owned()).collect()
}

fn opt_out(harness: &mut Harness) {
    harness.annotate(Kind::MachineDeployment, POOL, json!({annotation::DISABLE_HOLDS: "true"}));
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
    let endings: [fn(&mut Harness); 3] = [Harness::converge, opt_out, orphan_sets];
    for end in endings {
        let mut harness = running_deployment(3, rolling(1, 0));
        let names = harness.live();
        drain(&mut harness, &names[0], "ScaleDown");
        assert_eq!(harness.marked_nodes(), (0, 0));

        let before = harness.live();
        drain(&mut harness, &names[1], "Unhealthy");
        let replacement =
            those(&harness, |machine| !before.iter().any(|name| name == machine.name()));
        assert_eq!((held_for(&harness, "replacement"), harness.marked_nodes().1), (replacement, 1));
        assert_eq!(gauge(&harness, "mcm_machine_held_nodes", "replacement"), 1.0);

        end(&mut harness);
        harness.run_until_idle();
        assert_eq!(harness.marked_nodes(), (0, 0));
    }
}

#[test]
fn however_a_rollout_ends_only_its_own_reason_goes() {
    type Ending = fn(&mut Harness);
    let endings: [(&str, Ending); 5] = [
        ("opted out", opt_out),
        ("deployment gone", orphan_sets),
        ("stalled", |harness| harness.change_deployment(json!({"progressDeadlineSeconds": 1}))),
        ("rolled back", |harness| harness.roll_to("a")),
        ("rolled back while the controller was down", |harness| {
            harness.roll_to("a");
            harness.restart();
        }),
    ];
    for (case, end) in endings {
        let mut harness = running_deployment(2, rolling(1, 0));
        let names = harness.live();
        harness.roll_to("b");
        harness.rest();
        assert_eq!(held_for(&harness, "rollout"), names, "{case}");
        expire_in(&mut harness, &names[0], Some(9000));
        harness.annotate(
            Kind::Node,
            &names[0],
            json!({annotation::HELD_FOR: "preservation,rollout"}),
        );
        end(&mut harness);
        harness.converge_only(Machine::is_deleting);
        assert_eq!(held_for(&harness, "preservation"), names[..1], "{case}");
        assert_eq!(harness.marked_nodes().1, 1, "{case}");
    }
}

#[test]
fn the_replacement_of_a_retained_machine_is_held_until_that_is_drained() {
    let mut harness = retaining(2, 2);
    let failed = harness.live().remove(0);
    harness.now += seconds(60);
    fail(&mut harness, &failed);
    harness.converge_only(|machine| *machine.phase() != mcm_api::Phase::Failed);
    assert_eq!(held_for(&harness, "replacement").len(), 1);

    finish_drain(&mut harness, &failed);
    assert_eq!(held_for(&harness, "replacement").len(), 0);
}
