//! The freeze of a set with too many machines.

use super::*;
use crate::sets::set::overshoot;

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
