//! Which failed machines a set preserves automatically, and which lose their slot.

use super::*;

/// A running deployment with this cap, and the names of its machines from oldest to newest.
fn preserving(replicas: i32, cap: i32) -> (Harness, Vec<String>) {
    let mut harness = rolling_deployment(replicas);
    set_cap(&mut harness, cap);
    harness.run_briefly();
    let names = harness.live();
    for (day, name) in (1..).zip(&names) {
        let created = json!({"creationTimestamp": format!("2029-01-{day:02}T00:00:00Z")});
        harness.apply(Kind::Machine, name, json!({"metadata": created}));
    }
    (harness, names)
}

fn set_cap(harness: &mut Harness, cap: i32) {
    harness.change_deployment(json!({"autoPreserveFailedMachineMax": cap}));
}

fn automatic(harness: &Harness) -> Vec<String> {
    live_where(harness, |machine| {
        machine.annotation(annotation::PRESERVE) == Some("auto-preserved")
    })
}

#[test]
fn the_newest_failed_machines_are_preserved_up_to_the_cap_and_not_replaced() {
    let (mut harness, names) = preserving(4, 2);
    harness.lagging.insert(Kind::MachineSet);
    names[..3].iter().for_each(|name| fail(&mut harness, name));
    harness.run_briefly();
    assert_eq!(automatic(&harness), names[1..3]);
    assert_eq!(harness.deleted(), names[..1]);
    assert_eq!(harness.reported("AutoPreserved").len(), 2);

    harness.lagging.clear();
    names[1..3].iter().for_each(|name| expire_in(&mut harness, name, Some(9000)));
    harness.converge();
    let status = harness.set_of("a").status.unwrap();
    assert_eq!(
        [status.auto_preserve_failed_machine_count, status.preserved_failed_replicas],
        [2, 2]
    );
    let status = harness.deployment().status.unwrap();
    assert_eq!(
        [status.replicas, status.preserved_failed_replicas, status.unavailable_replicas],
        [4, 2, 2]
    );
    assert_eq!(status.failed_machines, []);
    assert_eq!(harness.condition("Available").unwrap(), "True MinimumReplicasAvailable");
    assert_stays_idle(&mut harness);
}

#[test]
fn no_failed_machine_is_deleted_until_the_chosen_one_is_annotated() {
    for chosen_recovers in [false, true] {
        let (mut harness, names) = preserving(2, 1);
        harness.refuse(&format!("patch Machine {NAMESPACE}/{}", names[1]));
        names.iter().for_each(|name| fail(&mut harness, name));
        harness.run_briefly();
        assert_eq!((automatic(&harness), harness.deleted()), (vec![], vec![]));

        if chosen_recovers {
            harness.set_phase(&names[1], "Running");
        }
        harness.stop_refusing_and_wait(seconds(60));
        let (older, newer) = (names[..1].to_vec(), names[1..].to_vec());
        let expected = if chosen_recovers { (older, vec![]) } else { (newer, older) };
        assert_eq!((automatic(&harness), harness.deleted()), expected, "{chosen_recovers}");
    }
}

#[test]
fn a_failing_annotation_is_reported_and_keeps_no_machine_that_opted_out() {
    let (mut harness, names) = preserving(2, 1);
    harness.annotate(Kind::Machine, &names[0], json!({annotation::PRESERVE: "false"}));
    harness.refused.push((format!("patch Machine {NAMESPACE}/{}", names[1]), Cause::InDoubt));
    names.iter().for_each(|name| fail(&mut harness, name));
    harness.run_briefly();
    assert_eq!((automatic(&harness), harness.deleted()), (vec![], names[..1].to_vec()));
    assert!(harness.reported("FailedAutoPreserve")[0].contains(&names[1]));
}

#[test]
fn only_a_valid_machine_without_a_preserve_mode_is_chosen() {
    let mode = |value| json!({"metadata": {"annotations": {annotation::PRESERVE: value}}});
    let past = json!({"status": {"currentStatus": {"preserveExpiryTime": "2029-06-01T00:00:00Z"}}});
    let bad_duration = json!({"spec": {"machinePreserveTimeout": "4d"}});
    for (case, kind, fields, preserved, deleted) in [
        ("no request", Kind::Machine, json!({}), true, false),
        ("refused", Kind::Machine, mode("false"), false, true),
        ("refused on the Node", Kind::Node, mode("false"), false, true),
        ("wanted on the Node", Kind::Node, mode("when-failed"), false, false),
        ("mistyped", Kind::Machine, mode("yes"), false, false),
        ("mistyped on the Node", Kind::Node, mode("Now"), false, false),
        ("expired", Kind::Machine, past, false, true),
        ("a bad duration", Kind::Machine, bad_duration, false, false),
        ("unreadable", Kind::Machine, json!({"spec": {"maxEvictRetries": "x"}}), false, false),
    ] {
        let (mut harness, _) = preserving(1, 1);
        let name = harness.live().remove(0);
        harness.apply(kind, &name, fields);
        fail(&mut harness, &name);
        harness.restart_and_run();
        let got = (automatic(&harness).len() == 1, harness.deleted().len() == 1);
        assert_eq!(got, (preserved, deleted), "{case}");
    }
}

#[test]
fn a_lower_cap_withdraws_exactly_the_oldest_preservation_for_good() {
    let (mut harness, names) = preserving(3, 3);
    names.iter().for_each(|name| fail(&mut harness, name));
    harness.run_briefly();
    names.iter().for_each(|name| expire_in(&mut harness, name, Some(9000)));
    harness.run_until_idle();

    harness.lagging.insert(Kind::Machine);
    set_cap(&mut harness, 2);
    harness.run_briefly();
    assert_eq!((automatic(&harness), harness.deleted().len()), (names[1..].to_vec(), 0));

    harness.lagging.clear();
    harness.erase(Kind::Machine, &names[2]);
    harness.restart_and_run();
    expire_in(&mut harness, &names[0], None);
    harness.run_briefly();
    assert_eq!(automatic(&harness), names[1..2]);
    assert_eq!(harness.deleted(), names[..1]);
}

#[test]
fn a_lower_cap_withdraws_the_preservations_that_expire_first() {
    let (mut harness, names) = preserving(4, 4);
    names.iter().for_each(|name| fail(&mut harness, name));
    harness.run_briefly();
    for (name, span) in names.iter().zip([None, Some(9000), Some(7000), Some(8000)]) {
        expire_in(&mut harness, name, span);
    }
    for (cap, kept) in [(3, &[0, 1, 3][..]), (2, &[0, 1]), (1, &[0])] {
        set_cap(&mut harness, cap);
        harness.run_briefly();
        assert_eq!(automatic(&harness), Vec::from_iter(kept.iter().map(|it| &*names[*it])));
    }
}

#[test]
fn a_recovered_machine_loses_its_slot_first_and_can_be_chosen_at_its_next_failure() {
    let (mut harness, names) = preserving(2, 2);
    names.iter().for_each(|name| fail(&mut harness, name));
    harness.run_briefly();
    harness.set_phase(&names[1], "Running");
    set_cap(&mut harness, 1);
    harness.run_briefly();
    assert_eq!(automatic(&harness), names[..1]);
    set_cap(&mut harness, 2);
    fail_and_run(&mut harness, &names[1]);
    assert_eq!(automatic(&harness), names);
}

#[test]
fn a_cap_that_has_not_reached_the_set_already_counts() {
    let (mut harness, names) = preserving(1, 0);
    harness.run_until_idle();
    harness.lagging.insert(Kind::MachineDeployment);
    harness.refuse("patch MachineSet");
    set_cap(&mut harness, 1);
    fail_and_run(&mut harness, &names[0]);
    assert_eq!((automatic(&harness), harness.live()), (names.clone(), names));
}

#[test]
fn a_simultaneous_scale_down_spares_the_chosen_machine_even_if_its_write_fails() {
    let (mut harness, names) = preserving(2, 1);
    harness.refuse(&format!("patch Machine shoot/{}", names[0]));
    fail(&mut harness, &names[0]);
    harness.change_and_run(json!({"replicas": 1}));
    assert_eq!(harness.deleted(), names[1..]);
}

#[test]
fn a_scale_down_takes_a_machine_whose_request_has_expired_before_a_preserved_one() {
    let (mut harness, names) = preserving(2, 1);
    harness.annotate(Kind::Machine, &names[1], json!({annotation::PRESERVE: "now"}));
    names.iter().for_each(|name| fail(&mut harness, name));
    harness.run_briefly();
    expire_in(&mut harness, &names[0], Some(9000));
    expire_in(&mut harness, &names[1], Some(-1));
    harness.run_briefly();
    assert_eq!((automatic(&harness), harness.deleted()), (names[..1].to_vec(), vec![]));
    harness.change_and_run(json!({"replicas": 1}));
    assert_eq!(harness.deleted(), names[1..]);
}

#[test]
fn a_rollout_deletes_no_healthy_machine_in_place_of_a_preserved_one() {
    let (mut harness, _) = preserving(3, 1);
    let failed = harness.live().remove(0);
    fail(&mut harness, &failed);
    harness.roll_and_converge("b");
    assert_eq!((harness.sizes(["a", "b"]), harness.count("delete Machine ")), ([3, 1], 0));

    expire_in(&mut harness, &failed, Some(1));
    harness.run_briefly();
    // The machine controller removes a request that has expired.
    harness.annotate(Kind::Machine, &failed, json!({annotation::PRESERVE: null}));
    harness.converge();
    assert_eq!((harness.sizes(["a", "b"]), harness.live().len()), ([0, 3], 3));
    assert_eq!(harness.set_of("b").spec.auto_preserve_failed_machine_max, 1);
}

#[test]
fn a_free_slot_counts_before_the_cache_shows_it() {
    for cap_is_lowered in [false, true] {
        let (mut harness, names) = preserving(2, if cap_is_lowered { 2 } else { 1 });
        fail_and_run(&mut harness, &names[1]);
        fail(&mut harness, &names[0]);
        if cap_is_lowered {
            harness.run_briefly();
        }
        harness.deliver();

        harness.lagging.insert(Kind::Machine);
        harness.set_phase(&names[1], "Running");
        harness.annotate(Kind::Machine, &names[1], json!({annotation::PRESERVE: null}));
        set_cap(&mut harness, 1);
        harness.run_briefly();
        assert_eq!((automatic(&harness), harness.deleted().len()), (names[..1].to_vec(), 0));
    }
}

#[test]
fn a_withdrawn_request_that_is_still_cached_costs_no_preserved_machine() {
    let (mut harness, names) = preserving(2, 0);
    expire_in(&mut harness, &names[0], Some(9000));
    harness.annotate(Kind::Node, &names[1], json!({annotation::PRESERVE: "now"}));
    harness.run_briefly();
    harness.lagging.insert(Kind::Node);
    harness.annotate(Kind::Node, &names[1], json!({annotation::PRESERVE: null}));
    harness.change_and_run(json!({"replicas": 1}));
    assert_eq!(harness.deleted(), names[1..]);
}
