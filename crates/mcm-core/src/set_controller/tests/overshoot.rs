//! The freeze of a set with too many machines.

use super::*;
use crate::set_controller::machine_set::overshoot;

/// Whether the set and the deployment have the label, and whether they have the condition.
fn freeze_marks(harness: &Harness) -> [bool; 4] {
    let set = harness.set_of("a");
    [
        overshoot::has_label(&set),
        overshoot::condition(&set).is_some(),
        overshoot::has_label(&harness.deployment()),
        harness.condition("Frozen").is_some(),
    ]
}

/// Fails a machine. It stays after its deletion, as if its drain were blocked.
fn fail_one(harness: &mut Harness) {
    harness.set_phase(&harness.live()[0], "Failed");
    harness.run_briefly();
}

#[test]
fn ten_replicas_with_a_surge_of_one_freeze_at_thirteen_and_unfreeze_at_twelve() {
    let mut harness = rolling_deployment(10);
    (0..2).for_each(|_| fail_one(&mut harness));
    assert_eq!(freeze_marks(&harness), [false; 4]);
    fail_one(&mut harness);
    assert_eq!(freeze_marks(&harness), [true; 4]);
    let message = overshoot::condition(&harness.set_of("a")).unwrap().message.clone();
    assert!(message.ends_with("has 13 machines, and is frozen from 13 on"), "{message}");
    assert_eq!(harness.condition("Frozen").unwrap(), "True OverShootingReplicaCount");

    assert_stays_idle(&mut harness);
    fail_one(&mut harness);
    assert_eq!((harness.live().len(), harness.deleted().len()), (9, 4));
    harness.refuse("create");
    harness.erase(Kind::Machine, &harness.deleted()[0]);
    harness.run_briefly();
    assert_eq!(freeze_marks(&harness), [false; 4]);
    assert_eq!(harness.reported("FrozeMachineSet").len(), 1);
    assert_eq!(harness.reported("UnfrozeMachineSet").len(), 1);
}

#[test]
fn a_scale_down_with_slow_drains_freezes_nothing() {
    let mut harness = running_deployment(10, json!({"type": "Recreate"}));
    for replicas in [1, 4] {
        harness.change_and_run(json!({"replicas": replicas}));
        harness.restart_and_run();
    }
    assert_eq!((harness.live().len(), harness.deleted().len()), (4, 9));
    assert_eq!(harness.reported("FrozeMachineSet"), [""; 0]);
    (0..2).for_each(|_| fail_one(&mut harness));
    assert_eq!(freeze_marks(&harness), [true; 4]);
}

#[test]
fn a_manually_unfrozen_set_freezes_again_when_it_grows() {
    let mut harness = running_deployment(1, rolling(0, 1));
    (0..3).for_each(|_| fail_one(&mut harness));
    assert_eq!((harness.live().len(), freeze_marks(&harness)), (0, [true; 4]));
    harness.annotate_deployment(json!({annotation::UNFREEZE: "please"}));
    harness.run_briefly();
    assert_eq!((harness.live().len(), freeze_marks(&harness)), (1, [true; 4]));
    assert_eq!(harness.deployment().annotation(annotation::UNFREEZE), None);
    assert_eq!(harness.set_of("a").annotation(annotation::UNFREEZE), None);
    assert_stays_idle(&mut harness);
}

#[test]
fn a_set_without_a_deployment_may_double_and_cannot_be_frozen_manually() {
    let mut harness = running_set(2);
    harness.label(Kind::MachineSet, POOL, json!({label::FREEZE: "True"}));
    (0..3).for_each(|_| fail_one(&mut harness));
    assert!(!overshoot::is_frozen(&harness.set_of("a")));
    fail_one(&mut harness);
    assert!(overshoot::is_frozen(&harness.set_of("a")));
}

#[test]
fn restarts_do_not_raise_the_limit() {
    for has_joined in [false, true] {
        let mut harness = harness();
        harness.create_deployment(2, json!({}));
        harness.run_briefly();
        for _ in 0..10 {
            let Some(name) = harness.live().pop() else { break };
            let duration = has_joined.then_some("1m");
            harness.annotate(Kind::Machine, &name, json!({annotation::JOIN_DURATION: duration}));
            harness.delete(Kind::Machine, &name);
            harness.set_phase(&name, "Terminating");
            harness.restart_and_run();
        }
        // The first two machines that had joined look like those of a scale-down.
        let most = if has_joined { 7 } else { 5 };
        assert!((5..=most).contains(&harness.all::<Machine>().len()), "joined: {has_joined}");
        assert_eq!(freeze_marks(&harness), [true; 4], "joined: {has_joined}");
    }
}

#[test]
fn a_restart_after_a_scale_down_freezes_nothing() {
    // Machines that were healthy are no overshoot, even if a scale-up seems to have replaced them.
    for (has_target, duration, replicas) in
        [(true, None, 1), (true, Some("1m"), 6), (false, None, 6)]
    {
        let settings = SetSettings { has_target, ..SetSettings::default() };
        let mut harness = rolling_deployment_with(settings, 10);
        for replicas in [1, replicas] {
            harness.change_and_run(json!({"replicas": replicas}));
        }
        for name in harness.deleted() {
            harness.annotate(Kind::Machine, &name, json!({annotation::JOIN_DURATION: duration}));
            harness.set_phase(&name, "Terminating");
        }
        harness.restart_and_run();
        assert_eq!((harness.deleted().len(), harness.reported("FrozeMachineSet").len()), (9, 0));
    }
}

#[test]
fn machines_that_came_and_went_within_a_second_freeze_no_set_after_a_restart() {
    let mut harness = rolling_deployment(2);
    for replicas in [1, 5, 1] {
        harness.advance(seconds(if replicas == 5 { 10 } else { 0 }));
        harness.change_deployment(json!({"replicas": replicas}));
        harness.run_until_idle();
    }
    assert_eq!(harness.deleted().len(), 5);
    harness.restart_and_run();
    assert_eq!(freeze_marks(&harness), [false; 4]);
}
