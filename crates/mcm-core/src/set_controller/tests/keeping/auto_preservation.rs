//! Which failed machines a set picks, and which it gives up.

use super::*;
use crate::testing::NAMESPACE;

fn preserving(replicas: i32, cap: i32) -> Bench {
    let mut bench = running_deployment(replicas, rolling(1, 0));
    set_cap(&mut bench, cap);
    bench.rest();
    // Oldest first is then in order of name.
    for (day, name) in (1..).zip(bench.live()) {
        let created = json!({"creationTimestamp": format!("2029-01-{day:02}T00:00:00Z")});
        bench.apply(Kind::Machine, &name, json!({"metadata": created}));
    }
    bench
}

fn set_cap(bench: &mut Bench, cap: i32) {
    bench.change_deployment(json!({"autoPreserveFailedMachineMax": cap}));
}

fn automatic(bench: &Bench) -> Vec<String> {
    those(bench, |machine| machine.annotation(annotation::PRESERVE) == Some("auto-preserved"))
}

#[test]
fn the_newest_failures_are_picked_up_to_the_cap_and_not_replaced() {
    let mut bench = preserving(4, 2);
    let names = bench.live();
    bench.lagging.insert(Kind::MachineSet);
    names[..3].iter().for_each(|name| fail(&mut bench, name));
    bench.rest();
    assert_eq!((automatic(&bench), bench.deleted()), (names[1..3].to_vec(), names[..1].to_vec()));
    assert_eq!(bench.reported("AutoPreserved").len(), 2);

    bench.lagging.clear();
    names[1..3].iter().for_each(|name| expire_in(&mut bench, name, Some(9000)));
    bench.converge();
    let status = bench.set_of("a").status.unwrap();
    assert_eq!(
        [status.auto_preserve_failed_machine_count, status.preserved_failed_replicas],
        [2, 2]
    );
    let status = bench.deployment().status.unwrap();
    assert_eq!(
        [status.replicas, status.preserved_failed_replicas, status.unavailable_replicas],
        [4, 2, 2]
    );
    assert_eq!(status.failed_machines, []);
    assert_eq!(bench.condition("Available").unwrap(), "True MinimumReplicasAvailable");
    assert_quiet(&mut bench);
}

#[test]
fn no_failure_is_deleted_for_a_place_that_another_has_yet_to_take() {
    for pick_recovers in [false, true] {
        let mut bench = preserving(2, 1);
        let names = bench.live();
        bench.refuse(&format!("patch Machine {NAMESPACE}/{}", names[1]));
        names.iter().for_each(|name| fail(&mut bench, name));
        bench.rest();
        assert_eq!((automatic(&bench), bench.deleted()), (vec![], vec![]));

        if pick_recovers {
            bench.set_phase(&names[1], "Running");
        }
        bench.refused.clear();
        bench.advance(seconds(60));
        let (older, newer) = (names[..1].to_vec(), names[1..].to_vec());
        let expected = if pick_recovers { (older, vec![]) } else { (newer, older) };
        assert_eq!((automatic(&bench), bench.deleted()), expected, "{pick_recovers}");
    }
}

#[test]
fn a_pick_that_cannot_be_written_is_reported_and_holds_no_released_machine() {
    let mut bench = preserving(2, 1);
    let names = bench.live();
    bench.annotate(Kind::Machine, &names[0], json!({annotation::PRESERVE: "false"}));
    bench.refused.push((format!("patch Machine {NAMESPACE}/{}", names[1]), Cause::InDoubt));
    names.iter().for_each(|name| fail(&mut bench, name));
    bench.rest();
    assert_eq!((automatic(&bench), bench.deleted()), (vec![], names[..1].to_vec()));
    assert!(bench.reported("FailedAutoPreserve")[0].contains(&names[1]));
}

#[test]
fn only_a_valid_machine_without_a_wish_is_picked() {
    let wish = |value| json!({"metadata": {"annotations": {annotation::PRESERVE: value}}});
    let past = json!({"status": {"currentStatus": {"preserveExpiryTime": "2029-06-01T00:00:00Z"}}});
    for (case, kind, fields, picked, deleted) in [
        ("no wish", Kind::Machine, json!({}), true, false),
        ("refused", Kind::Machine, wish("false"), false, true),
        ("refused on the Node", Kind::Node, wish("false"), false, true),
        ("wanted on the Node", Kind::Node, wish("when-failed"), false, false),
        ("mistyped", Kind::Machine, wish("yes"), false, false),
        ("mistyped on the Node", Kind::Node, wish("Now"), false, false),
        ("expired", Kind::Machine, past, false, true),
        (
            "a bad duration",
            Kind::Machine,
            json!({"spec": {"machinePreserveTimeout": "4d"}}),
            false,
            false,
        ),
        ("unreadable", Kind::Machine, json!({"spec": {"maxEvictRetries": "x"}}), false, false),
    ] {
        let mut bench = preserving(1, 1);
        let name = bench.live().remove(0);
        bench.apply(kind, &name, fields);
        fail(&mut bench, &name);
        bench.restart();
        bench.rest();
        let got = (automatic(&bench).len() == 1, bench.deleted().len() == 1);
        assert_eq!(got, (picked, deleted), "{case}");
    }
}

#[test]
fn a_lower_cap_gives_up_exactly_the_oldest_and_never_takes_it_back() {
    let mut bench = preserving(3, 3);
    let names = bench.live();
    names.iter().for_each(|name| fail(&mut bench, name));
    bench.rest();
    names.iter().for_each(|name| expire_in(&mut bench, name, Some(9000)));
    bench.settle();

    bench.lagging.insert(Kind::Machine);
    set_cap(&mut bench, 2);
    bench.rest();
    assert_eq!((automatic(&bench), bench.deleted().len()), (names[1..].to_vec(), 0));

    bench.lagging.clear();
    bench.erase(Kind::Machine, &names[2]);
    bench.restart();
    bench.rest();
    expire_in(&mut bench, &names[0], None);
    bench.rest();
    assert_eq!((automatic(&bench), bench.deleted()), (names[1..2].to_vec(), names[..1].to_vec()));
}

#[test]
fn a_recovered_machine_gives_up_its_place_first_and_can_be_picked_at_its_next_failure() {
    let mut bench = preserving(2, 2);
    let names = bench.live();
    names.iter().for_each(|name| fail(&mut bench, name));
    bench.rest();
    bench.set_phase(&names[1], "Running");
    set_cap(&mut bench, 1);
    bench.rest();
    assert_eq!(automatic(&bench), names[..1]);
    set_cap(&mut bench, 2);
    fail(&mut bench, &names[1]);
    bench.rest();
    assert_eq!(automatic(&bench), names);
}

#[test]
fn a_cap_that_has_not_reached_the_set_already_counts() {
    let mut bench = preserving(1, 0);
    let names = bench.live();
    bench.settle();
    bench.lagging.insert(Kind::MachineDeployment);
    bench.refuse("patch MachineSet");
    set_cap(&mut bench, 1);
    fail(&mut bench, &names[0]);
    bench.rest();
    assert_eq!((automatic(&bench), bench.live()), (names.clone(), names));
}

#[test]
fn a_scale_down_in_the_pass_of_the_failure_spares_the_pick_even_if_its_write_fails() {
    let mut bench = preserving(2, 1);
    let names = bench.live();
    bench.refuse(&format!("patch Machine shoot/{}", names[0]));
    fail(&mut bench, &names[0]);
    bench.change_deployment(json!({"replicas": 1}));
    bench.rest();
    assert_eq!(bench.deleted(), names[1..]);
}

#[test]
fn a_scale_down_takes_a_machine_whose_request_has_expired_before_a_preserved_one() {
    let mut bench = preserving(2, 1);
    let names = bench.live();
    bench.annotate(Kind::Machine, &names[1], json!({annotation::PRESERVE: "now"}));
    names.iter().for_each(|name| fail(&mut bench, name));
    bench.rest();
    expire_in(&mut bench, &names[0], Some(9000));
    expire_in(&mut bench, &names[1], Some(-1));
    bench.rest();
    assert_eq!((automatic(&bench), bench.deleted()), (names[..1].to_vec(), vec![]));
    bench.change_deployment(json!({"replicas": 1}));
    bench.rest();
    assert_eq!(bench.deleted(), names[1..]);
}

#[test]
fn a_rollout_gives_up_no_healthy_machine_for_a_preserved_failure() {
    let mut bench = preserving(3, 1);
    let failed = bench.live().remove(0);
    fail(&mut bench, &failed);
    bench.roll_to("b");
    bench.converge();
    assert_eq!((bench.sizes(["a", "b"]), bench.count("delete Machine ")), ([3, 1], 0));

    expire_in(&mut bench, &failed, Some(1));
    bench.rest();
    // The machine controller removes a request that has expired.
    bench.annotate(Kind::Machine, &failed, json!({annotation::PRESERVE: null}));
    bench.converge();
    assert_eq!((bench.sizes(["a", "b"]), bench.live().len()), ([0, 3], 3));
    assert_eq!(bench.set_of("b").spec.auto_preserve_failed_machine_max, 1);
}

#[test]
fn a_place_that_came_free_behind_the_caches_back_counts() {
    let withdrawn = json!({"metadata": {"annotations": {annotation::PRESERVE: null}}});
    for cap_is_lowered in [false, true] {
        let mut bench = preserving(2, if cap_is_lowered { 2 } else { 1 });
        let names = bench.live();
        fail(&mut bench, &names[1]);
        bench.rest();
        fail(&mut bench, &names[0]);
        if cap_is_lowered {
            bench.rest();
        }
        bench.deliver();

        bench.lagging.insert(Kind::Machine);
        bench.set_phase(&names[1], "Running");
        bench.apply(Kind::Machine, &names[1], withdrawn.clone());
        set_cap(&mut bench, 1);
        bench.rest();
        assert_eq!((automatic(&bench), bench.deleted().len()), (names[..1].to_vec(), 0));
    }
}

#[test]
fn a_wish_withdrawn_behind_the_caches_back_costs_no_preserved_machine() {
    let mut bench = preserving(2, 0);
    let names = bench.live();
    expire_in(&mut bench, &names[0], Some(9000));
    bench.annotate(Kind::Node, &names[1], json!({annotation::PRESERVE: "now"}));
    bench.rest();
    bench.lagging.insert(Kind::Node);
    bench.annotate(Kind::Node, &names[1], json!({annotation::PRESERVE: null}));
    bench.change_deployment(json!({"replicas": 1}));
    bench.rest();
    assert_eq!(bench.deleted(), names[1..]);
}
