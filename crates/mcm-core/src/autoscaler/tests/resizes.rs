//! Increases, decreases and deletions.

use super::ResizeRequest::*;
use super::*;

fn preserve(harness: &mut Harness, machine: &str, mode: &str) {
    harness.annotate(Kind::Node, &format!("node-{machine}"), json!({annotation::PRESERVE: mode}));
}

fn fail_preserved(harness: &mut Harness, machine: &str) {
    preserve(harness, machine, "when-failed");
    fail_health(harness, machine);
}

/// A group of three running machines.
fn running(min: i32) -> (Harness, Vec<String>) {
    let (mut harness, names) = pool([min, 3, 5]);
    names.iter().for_each(|name| join(&mut harness, name));
    harness.run_briefly();
    (harness, names)
}

#[test]
fn a_resize_needs_the_right_sign_and_stays_within_the_bounds() {
    // The deployment has two more replicas than machines.
    for (request, min, want, size) in [
        (Increase(1), 0, "Ok", 5),
        (Increase(2), 0, "Refused", 4),
        (Increase(i32::MAX), 0, "Refused", 4),
        (Increase(0), 0, "Invalid", 4),
        (Increase(-1), 0, "Invalid", 4),
        (Decrease(-1), 0, "Ok", 3),
        (Decrease(i32::MIN), 0, "Ok", 2),
        (Decrease(-2), 3, "Ok", 3),
        (Decrease(-1), 4, "Refused", 4),
        (Decrease(0), 0, "Invalid", 4),
        (Decrease(1), 0, "Invalid", 4),
    ] {
        let (mut harness, _) = pool([min, 2, 5]);
        harness.change_deployment(json!({"replicas": 4}));
        let outcome = variant(resize(&mut harness, request.clone()));
        assert_eq!((&*outcome, replicas(&harness)), (want, size), "{request:?} above {min}");
        assert_eq!(query(&mut harness, |groups| groups.named(POOL)).unwrap().target_size, size);
    }
}

#[test]
fn a_decrease_deletes_no_machine_that_counts_as_a_replica() {
    let stale: Prepare = |h, m| {
        h.lagging.insert(Kind::Node);
        fail_preserved(h, m);
    };
    let rolling: Prepare = |h, m| {
        fail_health(h, m);
        h.roll_to("b");
    };
    let cases: [(&str, Prepare, &str, i32); 4] = [
        ("all run", |_, _| {}, "Refused", 3),
        ("one has failed", fail_health, "Ok", 2),
        ("it is preserved, which the cache does not know", stale, "Refused", 3),
        ("a rollout has begun", rolling, "Refused", 3),
    ];
    for (case, prepare, want, size) in cases {
        let (mut harness, names) = running(0);
        prepare(&mut harness, &names[0]);
        let outcome = variant(resize(&mut harness, Decrease(-3)));
        assert_eq!((&*outcome, replicas(&harness)), (want, size), "{case}");
    }
}

#[test]
fn a_decrease_deletes_failed_machines_regardless_of_priority() {
    // The replicas may exceed the three machines, of which two have failed.
    for (size, delta, failed_gone) in [(3, -1, 1), (3, -9, 2), (4, -1, 0), (4, -2, 1)] {
        let (mut harness, names) = running(0);
        harness.annotate(Kind::Machine, &names[0], json!({annotation::PRIORITY: "2"}));
        names[1..].iter().for_each(|name| fail_health(&mut harness, name));
        harness.change_deployment(json!({"replicas": size}));
        resize(&mut harness, Decrease(delta)).unwrap();
        let pool = harness.deployment();
        let named = pool.annotation(annotation::TRIGGER_DELETION).unwrap_or_default();
        assert_eq!(named.matches('~').count(), failed_gone, "{size} {delta}");
        // The failed machines linger until their set has its new size.
        harness.refuse("delete");
        harness.restart_and_run();
        harness.refused.clear();
        harness.restart_and_run();
        let survivors: Vec<_> =
            harness.live().into_iter().filter(|it| names.contains(it)).collect();
        assert_eq!(survivors, names[..1], "{size} {delta}");
    }
}

#[test]
fn a_repeated_deletion_removes_exactly_the_named_machine() {
    for index in 0..3 {
        let (mut harness, mut names) = running(0);
        let victim = names.remove(index);
        let delete = |harness: &mut Harness| {
            assert_eq!(resize(harness, Delete(vec![real(&victim); 2])), Ok(()));
            assert_eq!(replicas(harness), 2);
            harness.count("patch")
        };
        assert_eq!([delete(&mut harness), delete(&mut harness)], [1, 0]);
        harness.restart_and_run();
        assert_eq!((harness.live(), harness.count("create")), (names, 0));
        assert_eq!(delete(&mut harness), 0, "the list is pruned, and the machine is being deleted");
        harness.erase(Kind::Machine, &victim);
        assert_eq!(delete(&mut harness), 0, "it is gone");
    }
}

#[test]
fn the_scaler_time_is_never_earlier_than_a_listed_victim() {
    const LATER: &str = "2031-01-01T00:00:00Z";
    for (entry_time, scaler_time) in [(LATER, "soon"), ("2020-01-01T00:00:00Z", LATER)] {
        let (mut harness, names) = running(0);
        let earlier = format!("{}~{entry_time}", names[0]);
        let list =
            json!({annotation::TRIGGER_DELETION: earlier, annotation::SCALER_TIME: scaler_time});
        harness.annotate_deployment(list);
        resize(&mut harness, Delete(vec![real(&names[1])])).unwrap();
        let pool = harness.deployment();
        let list = format!("{earlier},{}~{}", names[1], harness.now);
        assert_eq!(pool.annotation(annotation::TRIGGER_DELETION), Some(&*list));
        assert_eq!(pool.annotation(annotation::SCALER_TIME), Some(LATER));
    }
}

#[test]
fn a_protected_node_is_not_deleted_even_with_a_stale_cache() {
    let awaits_retention: Prepare = |h, m| {
        h.annotate(Kind::Machine, m, json!({annotation::AWAITING_RETENTION: "true"}));
        fail_health(h, m);
    };
    let unreadable: Prepare =
        |h, m| h.apply(Kind::Machine, m, json!({"spec": {"maxEvictRetries": "x"}}));
    let orphan: Prepare =
        |h, m| h.apply(Kind::Machine, m, json!({"metadata": {"ownerReferences": null}}));
    let cases: [(&str, Prepare, &str, i32); 9] = [
        ("plain", |_, _| {}, "Ok", 1),
        ("to be preserved only after a failure", |h, m| preserve(h, m, "when-failed"), "Ok", 1),
        ("failed", fail_health, "Ok", 2),
        ("preserved", |h, m| preserve(h, m, "now"), "Refused", 3),
        ("failed and preserved", fail_preserved, "Refused", 3),
        ("waiting to be retained", awaits_retention, "Refused", 3),
        ("unreadable", unreadable, "Refused", 3),
        ("without an owner", orphan, "Invalid", 3),
        ("in a rollout", |h, _| h.roll_to("b"), "Refused", 3),
    ];
    for (lags, (case, prepare, want, size)) in [false, true].map(|l| cases.map(|c| (l, c))).concat()
    {
        let (mut harness, names) = running(0);
        if lags {
            harness.lagging.extend([Kind::Node, Kind::Machine, Kind::MachineDeployment]);
        }
        prepare(&mut harness, &names[0]);
        let outcome = delete(&mut harness, &[&names[0], &names[1]]);
        assert_eq!((&*outcome, replicas(&harness)), (want, size), "{case}, lagging: {lags}");
    }
}

#[test]
fn a_failed_machine_that_its_set_is_about_to_preserve_stays() {
    let (mut harness, names) = running(0);
    harness.change_deployment(json!({"autoPreserveFailedMachineMax": 1}));
    fail_health(&mut harness, &names[0]);
    assert_eq!(delete(&mut harness, &[&names[0]]), "Refused");
    assert_eq!(variant(resize(&mut harness, Decrease(-1))), "Refused");
}

#[test]
fn one_wrong_node_fails_the_whole_deletion() {
    let (mut harness, names) = running(2);
    add_group(&mut harness, "pool-2", [0, 1, 1]);
    let foreign = harness.live().into_iter().find(|name| !names.contains(name)).unwrap();
    join(&mut harness, &foreign);
    let shared_id = format!("driver:///{}", names[2]);
    harness.apply(Kind::Machine, "twin", json!({"spec": {"providerID": shared_id}}));
    for (case, other, want) in [
        ("below the minimum", real(&names[1]), "Refused"),
        ("another group's", real(&foreign), "Invalid"),
        ("claimed twice", node("", &shared_id), "Refused"),
    ] {
        let outcome = variant(resize(&mut harness, Delete(vec![real(&names[0]), other])));
        assert_eq!((&*outcome, harness.count("patch")), (want, 0), "{case}");
    }
}

#[test]
fn a_fake_node_is_deleted_only_if_its_instance_state_is_unchanged() {
    let had_joined: Prepare = |h, m| set_status(h, m, "Unknown", ["HealthCheck", "Processing", ""]);
    let preserved: Prepare =
        |h, m| h.annotate(Kind::Machine, m, json!({annotation::PRESERVE: "now"}));
    let cases: [(&str, &str, Prepare, i32); 11] = [
        ("joined after a failed call", "create-error", register_unnamed, 1),
        ("the same", "unregistered", register_unnamed, 1),
        ("still failing", "create-error", |_, _| {}, 0),
        ("recovered", "create-error", boot, 1),
        ("failing in a new way", "create-error", |h, m| fail_creation(h, m, "Internal"), 1),
        ("preserved", "create-error", preserved, 1),
        ("still missing", "unregistered", boot, 0),
        ("the same, without a reason", "", boot, 0),
        ("joined", "unregistered", join, 1),
        ("has lost its Node", "unregistered", had_joined, 1),
        ("preserved", "unregistered", preserved, 1),
    ];
    // Above 40 machines, lists replace the single gets.
    for (count, (case, reason, prepare, left)) in [1, 41].map(|n| cases.map(|c| (n, c))).concat() {
        let (mut harness, names) = pool([0, count, count]);
        names.iter().for_each(|name| fail_creation(&mut harness, name, NO_QUOTA));
        harness.deliver();
        harness.lagging.extend([Kind::Node, Kind::Machine]);
        names.iter().for_each(|name| prepare(&mut harness, name));
        let nodes = names.iter().map(|name| fake(name, reason)).collect();
        assert_eq!(resize(&mut harness, Delete(nodes)), Ok(()), "{case}");
        assert_eq!(replicas(&harness), left * count, "{case}: {count} {reason}");
        assert!(harness.requests.len() <= 4, "{case}: {:?}", harness.requests);
    }
}

#[test]
fn a_conflict_is_retried_but_a_write_in_doubt_is_not() {
    let (mut harness, _) = pool([0, 1, 5]);
    harness.lagging.insert(Kind::MachineDeployment);
    for (size, want) in [(2, ("Ok", 4)), (5, ("Refused", 5))] {
        harness.change_deployment(json!({"replicas": size}));
        assert_eq!((&*variant(resize(&mut harness, Increase(2))), replicas(&harness)), want);
    }

    for (refused, cause, want, patches) in [
        ("patch", Cause::InDoubt, "InDoubt", 1),
        ("patch", Cause::Rejected, "Unavailable", 1),
        ("patch", Cause::Conflict, "Unavailable", 9),
        ("get Node", Cause::InDoubt, "Unavailable", 0),
    ] {
        let (mut harness, names) = running(0);
        harness.refused.push((refused.to_owned(), cause));
        let outcome = delete(&mut harness, &[&names[0]]);
        assert_eq!((&*outcome, harness.count("patch")), (want, patches), "{refused} {cause:?}");
    }
}

#[test]
fn a_deployment_without_replicas_is_not_resized_until_they_are_restored() {
    let (mut harness, _) = pool([0, 3, 9]);
    harness.change_deployment(json!({"replicas": null}));
    assert_eq!(variant(resize(&mut harness, Increase(1))), "UnknownGroup");
    harness.run_briefly();
    assert_eq!((resize(&mut harness, Increase(1)), replicas(&harness)), (Ok(()), 4));
}

#[test]
fn a_decrease_is_refused_while_machines_await_adoption() {
    for kind in [Kind::MachineSet, Kind::Machine] {
        let (mut harness, names) = pool([0, 3, 9]);
        let set = harness.all::<mcm_api::MachineSet>().remove(0);
        let name = if kind == Kind::Machine { &names[0] } else { set.name() };
        harness.apply(kind, name, json!({"metadata": {"ownerReferences": null}}));
        assert_eq!(variant(resize(&mut harness, Decrease(-1))), "Refused", "{kind:?}");
    }
}
