//! The freeze of a set with too many machines.

use super::*;
use crate::set_controller::machine_set::overshoot;

/// Whether the set and the deployment have the label, and whether they have the condition.
fn signs(harness: &Harness) -> [bool; 4] {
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
    harness.rest();
}

#[test]
fn ten_replicas_with_a_surge_of_one_freeze_at_thirteen_and_thaw_at_twelve() {
    let mut harness = running_deployment(10, rolling(1, 0));
    (0..2).for_each(|_| fail_one(&mut harness));
    assert_eq!(signs(&harness), [false; 4]);
    fail_one(&mut harness);
    assert_eq!(signs(&harness), [true; 4]);
    let message = overshoot::condition(&harness.set_of("a")).unwrap().message.clone();
    assert!(message.ends_with("is 13 >= 13 which is the Max-ScaleUp-Limit"), "{message}");
    assert_eq!(harness.condition("Frozen").unwrap(), "True OverShootingReplicaCount");

    assert_quiet(&mut harness);
    fail_one(&mut harness);
    assert_eq!((harness.live().len(), harness.deleted().len()), (9, 4));
    harness.refuse("create");
    harness.erase(Kind::Machine, &harness.deleted()[0]);
    harness.rest();
    assert_eq!(signs(&harness), [false; 4]);
    assert_eq!(
        (harness.reported("FrozeMachineSet").len(), harness.reported("UnfrozeMachineSet").len()),
        (1, 1)
    );
}

#[test]
fn a_scale_down_with_slow_drains_freezes_nothing() {
    let mut harness = running_deployment(10, json!({"type": "Recreate"}));
    for replicas in [1, 4] {
        harness.change_deployment(json!({"replicas": replicas}));
        harness.rest();
        harness.restart();
        harness.rest();
    }
    assert_eq!((harness.live().len(), harness.deleted().len()), (4, 9));
    assert_eq!(harness.reported("FrozeMachineSet"), [""; 0]);
    (0..2).for_each(|_| fail_one(&mut harness));
    assert_eq!(signs(&harness), [true; 4]);
}

#[test]
fn a_thaw_by_hand_is_no_exemption() {
    let mut harness = running_deployment(1, rolling(0, 1));
    (0..3).for_each(|_| fail_one(&mut harness));
    assert_eq!((harness.live().len(), signs(&harness)), (0, [true; 4]));
    harness.annotate(Kind::MachineDeployment, POOL, json!({annotation::UNFREEZE: "please"}));
    harness.rest();
    assert_eq!((harness.live().len(), signs(&harness)), (1, [true; 4]));
    assert_eq!(harness.deployment().annotation(annotation::UNFREEZE), None);
    assert_eq!(harness.set_of("a").annotation(annotation::UNFREEZE), None);
    assert_quiet(&mut harness);
}

#[test]
fn a_set_of_its_own_may_double_and_cannot_be_frozen_by_hand() {
    let mut harness = running_set(2);
    harness.apply(Kind::MachineSet, POOL, json!({"metadata": {"labels": {label::FREEZE: "True"}}}));
    (0..3).for_each(|_| fail_one(&mut harness));
    assert!(!overshoot::is_frozen(&harness.set_of("a")));
    fail_one(&mut harness);
    assert!(overshoot::is_frozen(&harness.set_of("a")));
}

#[test]
fn restarts_do_not_raise_the_limit() {
    for has_joined in [false, true] {
        let mut harness = harness();
        let deployment = merged(group(2), json!({"spec": {"strategy": rolling(1, 0)}}));
        harness.apply(Kind::MachineDeployment, POOL, deployment);
        harness.rest();
        for _ in 0..10 {
            let Some(name) = harness.live().pop() else { break };
            let duration = has_joined.then_some("1m");
            harness.annotate(Kind::Machine, &name, json!({annotation::JOIN_DURATION: duration}));
            harness.delete(Kind::Machine, &name);
            harness.set_phase(&name, "Terminating");
            harness.restart();
            harness.rest();
        }
        // The first two machines that had joined look like those of a scale-down.
        let most = if has_joined { 7 } else { 5 };
        assert!((5..=most).contains(&harness.all::<Machine>().len()), "joined: {has_joined}");
        assert_eq!(signs(&harness), [true; 4], "joined: {has_joined}");
    }
}

#[test]
fn a_restart_after_a_scale_down_freezes_nothing() {
    // Machines that were healthy are no overshoot, even if a scale-up seems to have replaced them.
    for (has_target, duration, replicas) in
        [(true, None, 1), (true, Some("1m"), 6), (false, None, 6)]
    {
        let mut harness = harness_with(SetSettings { has_target, ..SetSettings::default() });
        let deployment = merged(group(10), json!({"spec": {"strategy": rolling(1, 0)}}));
        harness.apply(Kind::MachineDeployment, POOL, deployment);
        harness.converge();
        for replicas in [1, replicas] {
            harness.change_deployment(json!({"replicas": replicas}));
            harness.rest();
        }
        for name in harness.deleted() {
            harness.annotate(Kind::Machine, &name, json!({annotation::JOIN_DURATION: duration}));
            harness.set_phase(&name, "Terminating");
        }
        harness.restart();
        harness.rest();
        assert_eq!((harness.deleted().len(), harness.reported("FrozeMachineSet").len()), (9, 0));
    }
}
