//! The holds that a deployment puts on Nodes, and each way in which they end.

use super::*;

fn held_for(bench: &Bench, reason: &str) -> Vec<String> {
    let nodes = bench.all::<Node>();
    let held = nodes.iter().filter(|node| node.annotation(annotation::HELD_FOR) == Some(reason));
    held.map(|node| node.name().to_owned()).collect()
}

fn opt_out(bench: &mut Bench) {
    bench.annotate(Kind::MachineDeployment, POOL, json!({annotation::DISABLE_HOLDS: "true"}));
}

/// Lets the deletion of a machine get as far as the drain, and its replacement join.
fn drain(bench: &mut Bench, machine: &str, reason: &str) {
    bench.delete(Kind::Machine, machine);
    bench.converge_only(|machine| !machine.is_deleting());
    let conditions = json!([{"type": "Terminating", "status": "True", "reason": reason}]);
    bench.apply(Kind::Node, machine, json!({"status": {"conditions": conditions}}));
    bench.settle();
}

fn orphan_sets(bench: &mut Bench) {
    for set in bench.all::<MachineSet>() {
        bench.apply(Kind::MachineSet, set.name(), json!({"metadata": {"ownerReferences": null}}));
    }
    bench.erase(Kind::MachineDeployment, POOL);
}

#[test]
fn the_replacement_of_a_failed_machine_is_held_while_that_drains() {
    let endings: [fn(&mut Bench); 3] = [Bench::converge, opt_out, orphan_sets];
    for end in endings {
        let mut bench = running_deployment(3, rolling(1, 0));
        let names = bench.live();
        drain(&mut bench, &names[0], "ScaleDown");
        assert_eq!(bench.marked_nodes(), (0, 0));

        let before = bench.live();
        drain(&mut bench, &names[1], "Unhealthy");
        let replacement =
            those(&bench, |machine| !before.iter().any(|name| name == machine.name()));
        assert_eq!((held_for(&bench, "replacement"), bench.marked_nodes().1), (replacement, 1));
        assert_eq!(gauge(&bench, "mcm_machine_held_nodes", "replacement"), 1.0);

        end(&mut bench);
        bench.settle();
        assert_eq!(bench.marked_nodes(), (0, 0));
    }
}

#[test]
fn however_a_rollout_ends_only_its_own_reason_goes() {
    type Ending = fn(&mut Bench);
    let endings: [(&str, Ending); 5] = [
        ("opted out", opt_out),
        ("deployment gone", orphan_sets),
        ("stalled", |bench| bench.change_deployment(json!({"progressDeadlineSeconds": 1}))),
        ("rolled back", |bench| bench.roll_to("a")),
        ("rolled back while the controller was down", |bench| {
            bench.roll_to("a");
            bench.restart();
        }),
    ];
    for (case, end) in endings {
        let mut bench = running_deployment(2, rolling(1, 0));
        let names = bench.live();
        bench.roll_to("b");
        bench.rest();
        assert_eq!(held_for(&bench, "rollout"), names, "{case}");
        expire_in(&mut bench, &names[0], Some(9000));
        bench.annotate(
            Kind::Node,
            &names[0],
            json!({annotation::HELD_FOR: "preservation,rollout"}),
        );
        end(&mut bench);
        bench.converge_only(Machine::is_deleting);
        assert_eq!(held_for(&bench, "preservation"), names[..1], "{case}");
        assert_eq!(bench.marked_nodes().1, 1, "{case}");
    }
}

#[test]
fn the_replacement_of_a_retained_machine_is_held_until_that_is_drained() {
    let mut bench = retaining(2, 2);
    let failed = bench.live().remove(0);
    bench.now += seconds(60);
    fail(&mut bench, &failed);
    bench.converge_only(|machine| *machine.phase() != mcm_api::Phase::Failed);
    assert_eq!(held_for(&bench, "replacement").len(), 1);

    finish_drain(&mut bench, &failed);
    assert_eq!(held_for(&bench, "replacement").len(), 0);
}
