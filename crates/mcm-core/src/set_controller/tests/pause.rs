//! A rollout that is paused midway.

use super::*;

/// One new machine runs, one old machine drains, and the other is the last good one.
fn paused_in_a_drain() -> (Harness, String) {
    let mut harness = rolling_deployment(2);
    harness.roll_to("b");
    harness.converge_only(|machine| !machine.is_deleting());
    harness.change_and_run(json!({"paused": true}));
    assert_eq!((harness.sizes(["a", "b"]), harness.deleted().len()), ([1, 1], 1));
    let mut machines = harness.all::<Machine>().into_iter();
    let good = machines.find(|it| it.spec.class.name == "a" && !it.is_deleting()).unwrap();
    (harness, good.name().to_owned())
}

#[test]
fn the_end_of_a_drain_moves_nothing() {
    let (mut harness, _) = paused_in_a_drain();
    let names = harness.live();
    harness.converge();
    assert_eq!((harness.sizes(["a", "b"]), harness.live()), ([1, 1], names));
    assert_stays_idle(&mut harness);
}

#[test]
fn scaling_up_and_down_again_spares_the_last_old_machine() {
    let (mut harness, good) = paused_in_a_drain();
    for (replicas, want) in [(3, [1, 2]), (4, [1, 4]), (3, [1, 3])] {
        harness.change_and_converge(json!({"replicas": replicas}));
        assert_eq!(harness.sizes(["a", "b"]), want, "{replicas}");
        assert!(harness.live().contains(&good), "{replicas}");
    }
}

#[test]
fn a_rollback_changes_the_template_at_once_and_the_machines_after_the_resume() {
    let (mut harness, good) = paused_in_a_drain();
    harness.change_and_converge(json!({"rollbackTo": {"revision": 0}}));
    let spec = harness.deployment().spec;
    assert_eq!((&*spec.template.spec.class.name, spec.rollback_to, spec.paused), ("a", None, true));
    assert_eq!((harness.sizes(["a", "b"]), harness.tainted_and_held()), ([1, 1], (0, 2)));
    harness.change_and_converge(json!({"paused": false}));
    assert_eq!(harness.sizes(["a", "b"]), [2, 0]);
    assert!(harness.live().contains(&good));
}

#[test]
fn a_node_that_joins_in_the_pause_is_held() {
    for class in ["b", "c"] {
        let mut harness = rolling_deployment(2);
        harness.start_rollout("b");
        harness.change_deployment(json!({"paused": true}));
        harness.roll_and_converge(class);
        assert_eq!(harness.sizes(["a", "b"]), [2, 1], "{class}");
        assert_eq!(harness.tainted_and_held(), (2, 3), "{class}");
    }
}

#[test]
fn a_paused_deployment_comes_back_from_zero_with_the_template_that_it_ran_last() {
    for limit in [None, Some(0)] {
        let mut harness = rolling_deployment(2);
        for class in ["b", "a"] {
            harness.roll_and_converge(class);
        }
        harness.change_deployment(json!({"paused": true, "revisionHistoryLimit": limit}));
        harness.roll_to("c");
        for replicas in [0, 2] {
            harness.change_and_converge(json!({"replicas": replicas}));
        }
        assert_eq!((harness.sizes(["a"]), harness.live().len()), ([2], 2), "{limit:?}");
    }
}
