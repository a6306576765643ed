//! A rollout that is paused midway.

use super::*;

/// One new machine runs, one old machine drains, and the other is the last good one.
fn paused_in_a_drain() -> (Bench, String) {
    let mut bench = running_deployment(2, rolling(1, 0));
    bench.roll_to("b");
    bench.converge_only(|machine| !machine.is_deleting());
    bench.change_deployment(json!({"paused": true}));
    bench.rest();
    assert_eq!((bench.sizes(["a", "b"]), bench.deleted().len()), ([1, 1], 1));
    let mut machines = bench.all::<Machine>().into_iter();
    let good = machines.find(|it| it.spec.class.name == "a" && !it.is_deleting()).unwrap();
    (bench, good.name().to_owned())
}

#[test]
fn the_end_of_a_drain_moves_nothing() {
    let (mut bench, _) = paused_in_a_drain();
    let names = bench.live();
    bench.converge();
    assert_eq!((bench.sizes(["a", "b"]), bench.live()), ([1, 1], names));
    assert_quiet(&mut bench);
}

#[test]
fn scaling_up_and_down_again_spares_the_last_old_machine() {
    let (mut bench, good) = paused_in_a_drain();
    for (replicas, want) in [(3, [1, 2]), (4, [1, 4]), (3, [1, 3])] {
        bench.change_deployment(json!({"replicas": replicas}));
        bench.converge();
        assert_eq!(bench.sizes(["a", "b"]), want, "{replicas}");
        assert!(bench.live().contains(&good), "{replicas}");
    }
}

#[test]
fn a_rollback_changes_the_template_at_once_and_the_machines_after_the_resume() {
    let (mut bench, good) = paused_in_a_drain();
    bench.change_deployment(json!({"rollbackTo": {"revision": 0}}));
    bench.converge();
    let spec = bench.deployment().spec;
    assert_eq!((&*spec.template.spec.class.name, spec.rollback_to, spec.paused), ("a", None, true));
    assert_eq!((bench.sizes(["a", "b"]), bench.marked_nodes()), ([1, 1], (0, 2)));
    bench.change_deployment(json!({"paused": false}));
    bench.converge();
    assert_eq!(bench.sizes(["a", "b"]), [2, 0]);
    assert!(bench.live().contains(&good));
}

#[test]
fn a_node_that_joins_in_the_pause_is_held() {
    for class in ["b", "c"] {
        let mut bench = running_deployment(2, rolling(1, 0));
        bench.roll_to("b");
        bench.rest();
        bench.change_deployment(json!({"paused": true}));
        bench.roll_to(class);
        bench.converge();
        assert_eq!((bench.sizes(["a", "b"]), bench.marked_nodes()), ([2, 1], (2, 3)), "{class}");
    }
}

#[test]
fn a_paused_deployment_comes_back_from_zero_with_the_template_that_it_ran_last() {
    for limit in [None, Some(0)] {
        let mut bench = running_deployment(2, rolling(1, 0));
        for class in ["b", "a"] {
            bench.roll_to(class);
            bench.converge();
        }
        bench.change_deployment(json!({"paused": true, "revisionHistoryLimit": limit}));
        bench.roll_to("c");
        for replicas in [0, 2] {
            bench.change_deployment(json!({"replicas": replicas}));
            bench.converge();
        }
        assert_eq!((bench.sizes(["a"]), bench.live().len()), ([2], 2), "{limit:?}");
    }
}
