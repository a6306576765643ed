//! What the autoscaler sees of stand-ins and of the gate.

use super::*;
use crate::object::time::minutes;

fn running(settings: serde_json::Value) -> (Harness, Vec<String>) {
    let (mut harness, names) = pool([0, 2, 5]);
    names.iter().for_each(|name| join(&mut harness, name));
    harness.annotate_deployment(settings);
    harness.run_briefly();
    (harness, names)
}

/// Two running machines, and a stand-in for the first that has no VM yet.
fn pair() -> (Harness, Vec<String>, String) {
    let (mut harness, names) = running(json!({}));
    harness.annotate(Kind::Machine, &names[0], json!({annotation::REPLACE: "x"}));
    harness.run_briefly();
    let stand_in = harness.live().into_iter().find(|name| !names.contains(name)).unwrap();
    (harness, names, stand_in)
}

#[test]
fn a_stand_in_that_does_not_join_is_no_failed_scale_up() {
    let cases: [Prepare; 4] = [
        |_, _| {},
        boot,
        |h, m| fail_creation(h, m, NO_QUOTA),
        |h, m| fail_creation(h, m, "Internal"),
    ];
    for prepare in cases {
        let (mut harness, _, stand_in) = pair();
        prepare(&mut harness, &stand_in);
        harness.advance(minutes(15));
        let instances = query(&mut harness, |groups| groups.instances(POOL)).unwrap();
        let states = Vec::from_iter(instances.iter().map(|it| format!("{:?}", it.progress)));
        assert_eq!(states, ["Running"; 2]);
        assert_eq!(query(&mut harness, |groups| groups.named(POOL)).unwrap().target_size, 2);
    }
}

#[test]
fn a_stand_ins_node_belongs_to_the_group() {
    let (mut harness, _, stand_in) = pair();
    join(&mut harness, &stand_in);
    let group = query(&mut harness, |groups| Ok(groups.of_node(&real(&stand_in)))).unwrap();
    assert_eq!(group.map(|group| group.name).as_deref(), Some(POOL));
    assert_eq!(query(&mut harness, |groups| groups.instances(POOL)).unwrap().len(), 3);
}

#[test]
fn neither_deleting_a_stand_in_nor_a_decrease_costs_a_replica() {
    let (mut harness, names, stand_in) = pair();
    _ = resize(&mut harness, ResizeRequest::Delete(vec![fake(&stand_in, "create-error")]));
    assert_eq!(variant(resize(&mut harness, ResizeRequest::Decrease(-1))), "Refused");
    harness.restart_and_run();
    assert_eq!(replicas(&harness), 2);
    assert!(names.iter().all(|name| harness.live().contains(name)));
}

#[test]
fn deleting_the_original_removes_the_pair_and_no_other_machine() {
    let (mut harness, names, _) = pair();
    assert_eq!(delete(&mut harness, &[&names[0]]), "Ok");
    harness.restart_and_run();
    assert_eq!((replicas(&harness), harness.live()), (1, names[1..].to_vec()));
}

#[test]
fn a_suspended_group_grows_and_does_not_shrink() {
    let (mut harness, names) = running(json!({annotation::SUSPEND_UNTIL: "forever"}));
    assert_eq!(delete(&mut harness, &[&names[0]]), "Refused");
    assert_eq!(variant(resize(&mut harness, ResizeRequest::Increase(1))), "Ok");
    assert_eq!(replicas(&harness), 3);
}

#[test]
fn a_group_whose_rollout_waits_for_its_window_loses_exactly_the_named_machine() {
    for index in 0..2 {
        let (mut harness, mut names) = running(json!({
            annotation::MAINTENANCE_WINDOW: "0 2 * * * 1h",
            annotation::MAINTENANCE_APPLIES_TO: "rollout",
        }));
        harness.start_rollout("b");
        assert_eq!(delete(&mut harness, &[&names.remove(index)]), "Ok");
        harness.restart_and_run();
        assert_eq!(harness.live(), names);
    }
}
