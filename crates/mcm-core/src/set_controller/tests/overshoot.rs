//! The freeze of a set with too many machines.

use super::*;
use crate::set_controller::machine_set::overshoot;

/// Whether the set and the deployment have the label, and whether they have the condition.
fn signs(bench: &Bench) -> [bool; 4] {
    let set = bench.set_of("a");
    [
        overshoot::has_label(&set),
        overshoot::condition(&set).is_some(),
        overshoot::has_label(&bench.deployment()),
        bench.condition("Frozen").is_some(),
    ]
}

/// The machine stays, as if its drain were blocked.
fn fail_one(bench: &mut Bench) {
    bench.set_phase(&bench.live()[0], "Failed");
    bench.rest();
}

#[test]
fn ten_replicas_with_a_surge_of_one_freeze_at_thirteen_and_thaw_at_twelve() {
    let mut bench = running_deployment(10, rolling(1, 0));
    (0..2).for_each(|_| fail_one(&mut bench));
    assert_eq!(signs(&bench), [false; 4]);
    fail_one(&mut bench);
    assert_eq!(signs(&bench), [true; 4]);
    let message = overshoot::condition(&bench.set_of("a")).unwrap().message.clone();
    assert!(message.ends_with("is 13 >= 13 which is the Max-ScaleUp-Limit"), "{message}");
    assert_eq!(bench.condition("Frozen").unwrap(), "True OverShootingReplicaCount");

    assert_quiet(&mut bench);
    fail_one(&mut bench);
    assert_eq!((bench.live().len(), bench.deleted().len()), (9, 4));
    bench.refuse("create");
    bench.erase(Kind::Machine, &bench.deleted()[0]);
    bench.rest();
    assert_eq!(signs(&bench), [false; 4]);
    assert_eq!(
        (bench.reported("FrozeMachineSet").len(), bench.reported("UnfrozeMachineSet").len()),
        (1, 1)
    );
}

#[test]
fn a_scale_down_with_slow_drains_freezes_nothing() {
    let mut bench = running_deployment(10, json!({"type": "Recreate"}));
    for replicas in [1, 4] {
        bench.change_deployment(json!({"replicas": replicas}));
        bench.rest();
        bench.restart();
        bench.rest();
    }
    assert_eq!((bench.live().len(), bench.deleted().len()), (4, 9));
    assert_eq!(bench.reported("FrozeMachineSet"), [""; 0]);
    (0..2).for_each(|_| fail_one(&mut bench));
    assert_eq!(signs(&bench), [true; 4]);
}

#[test]
fn a_thaw_by_hand_is_no_exemption() {
    let mut bench = running_deployment(1, rolling(0, 1));
    (0..3).for_each(|_| fail_one(&mut bench));
    assert_eq!((bench.live().len(), signs(&bench)), (0, [true; 4]));
    bench.annotate(Kind::MachineDeployment, POOL, json!({annotation::UNFREEZE: "please"}));
    bench.rest();
    assert_eq!((bench.live().len(), signs(&bench)), (1, [true; 4]));
    assert_eq!(bench.deployment().annotation(annotation::UNFREEZE), None);
    assert_eq!(bench.set_of("a").annotation(annotation::UNFREEZE), None);
    assert_quiet(&mut bench);
}

#[test]
fn a_set_of_its_own_may_double_and_cannot_be_frozen_by_hand() {
    let mut bench = running_set(2);
    bench.apply(Kind::MachineSet, POOL, json!({"metadata": {"labels": {label::FREEZE: "True"}}}));
    (0..3).for_each(|_| fail_one(&mut bench));
    assert!(!overshoot::is_frozen(&bench.set_of("a")));
    fail_one(&mut bench);
    assert!(overshoot::is_frozen(&bench.set_of("a")));
}

#[test]
fn restarts_do_not_raise_the_limit() {
    for has_joined in [false, true] {
        let mut bench = bench();
        let deployment = merged(group(2), json!({"spec": {"strategy": rolling(1, 0)}}));
        bench.apply(Kind::MachineDeployment, POOL, deployment);
        bench.rest();
        for _ in 0..10 {
            let Some(name) = bench.live().pop() else { break };
            let duration = has_joined.then_some("1m");
            bench.annotate(Kind::Machine, &name, json!({annotation::JOIN_DURATION: duration}));
            bench.delete(Kind::Machine, &name);
            bench.set_phase(&name, "Terminating");
            bench.restart();
            bench.rest();
        }
        // The first two machines that had joined look like those of a scale-down.
        let most = if has_joined { 7 } else { 5 };
        assert!((5..=most).contains(&bench.all::<Machine>().len()), "joined: {has_joined}");
        assert_eq!(signs(&bench), [true; 4], "joined: {has_joined}");
    }
}

#[test]
fn a_restart_after_a_scale_down_freezes_nothing() {
    // Machines that have served are excused even if a scale-up seems to have replaced them.
    for (has_target, duration, replicas) in
        [(true, None, 1), (true, Some("1m"), 6), (false, None, 6)]
    {
        let mut bench = bench_with(SetSettings { has_target, ..SetSettings::default() });
        let deployment = merged(group(10), json!({"spec": {"strategy": rolling(1, 0)}}));
        bench.apply(Kind::MachineDeployment, POOL, deployment);
        bench.converge();
        for replicas in [1, replicas] {
            bench.change_deployment(json!({"replicas": replicas}));
            bench.rest();
        }
        for name in bench.deleted() {
            bench.annotate(Kind::Machine, &name, json!({annotation::JOIN_DURATION: duration}));
            bench.set_phase(&name, "Terminating");
        }
        bench.restart();
        bench.rest();
        assert_eq!((bench.deleted().len(), bench.reported("FrozeMachineSet").len()), (9, 0));
    }
}
