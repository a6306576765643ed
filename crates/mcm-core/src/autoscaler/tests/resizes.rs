//! Increases, decreases and deletions.

use super::*;

type Prepare = fn(&mut Harness, &str);

fn preserve(harness: &mut Harness, machine: &str, mode: &str) {
    annotate(harness, Kind::Node, &format!("node-{machine}"), json!({annotation::PRESERVE: mode}));
}

/// A group of three machines that run.
fn running(min: i32) -> (Harness, Vec<String>) {
    let (mut harness, names) = pool([min, 3, 5]);
    names.iter().for_each(|name| join(&mut harness, name));
    harness.advance(seconds(12));
    (harness, names)
}

/// The orders wake nothing on the bench, so a fresh controller takes over.
fn let_the_controller_act(harness: &mut Harness) {
    harness.restart();
    harness.advance(seconds(12));
}

#[test]
fn a_size_changes_only_with_the_right_sign_and_within_its_bounds() {
    use ResizeRequest::*;
    // Two more replicas are ordered than there are machines.
    for (order, min, want, size) in [
        (Increase(1), 0, "Ok", 5),
        (Increase(2), 0, "NotNow", 4),
        (Increase(i32::MAX), 0, "NotNow", 4),
        (Increase(0), 0, "Invalid", 4),
        (Increase(-1), 0, "Invalid", 4),
        (Decrease(-1), 0, "Ok", 3),
        (Decrease(i32::MIN), 0, "Ok", 2),
        (Decrease(-2), 3, "Ok", 3),
        (Decrease(-1), 4, "NotNow", 4),
        (Decrease(0), 0, "Invalid", 4),
        (Decrease(1), 0, "Invalid", 4),
    ] {
        let (mut harness, _) = pool([min, 2, 5]);
        harness.apply(Kind::MachineDeployment, POOL, json!({"spec": {"replicas": 4}}));
        let outcome = word(give(&mut harness, order.clone()));
        assert_eq!((&*outcome, replicas(&harness)), (want, size), "{order:?} above {min}");
        assert_eq!(ask(&mut harness, |groups| groups.named(POOL)).unwrap().target_size, size);
    }
}

#[test]
fn a_decrease_costs_no_machine_that_fills_a_replica() {
    let cases: [(&str, Prepare, &str, i32); 4] = [
        ("all run", |_, _| {}, "NotNow", 3),
        ("one has failed", fail_health, "Ok", 2),
        (
            "it is preserved, which the cache does not know",
            |b, m| {
                b.lagging.insert(Kind::Node);
                preserve(b, m, "when-failed");
                fail_health(b, m);
            },
            "NotNow",
            3,
        ),
        (
            "a rollout has begun",
            |b, m| {
                fail_health(b, m);
                roll(b);
            },
            "NotNow",
            3,
        ),
    ];
    for (case, prepare, want, size) in cases {
        let (mut harness, names) = running(0);
        prepare(&mut harness, &names[0]);
        let outcome = word(give(&mut harness, ResizeRequest::Decrease(-3)));
        assert_eq!((&*outcome, replicas(&harness)), (want, size), "{case}");
    }
}

#[test]
fn a_decrease_takes_failed_machines_whatever_the_priorities() {
    // The replicas may exceed the three machines, of which two have failed.
    for (size, delta, failed_gone) in [(3, -1, 1), (3, -9, 2), (4, -1, 0), (4, -2, 1)] {
        let (mut harness, names) = running(0);
        annotate(&mut harness, Kind::Machine, &names[0], json!({annotation::PRIORITY: "2"}));
        names[1..].iter().for_each(|name| fail_health(&mut harness, name));
        harness.apply(Kind::MachineDeployment, POOL, json!({"spec": {"replicas": size}}));
        give(&mut harness, ResizeRequest::Decrease(delta)).unwrap();
        let pool = harness.get::<MachineDeployment>(POOL).unwrap();
        let named = pool.annotation(annotation::TRIGGER_DELETION).unwrap_or_default();
        assert_eq!(named.matches('~').count(), failed_gone, "{size} {delta}");
        // The failed machines linger until their set has its new size.
        harness.refused.push(("delete".to_owned(), Cause::Rejected));
        let_the_controller_act(&mut harness);
        harness.refused.clear();
        let_the_controller_act(&mut harness);
        let survivors: Vec<_> =
            staying(&harness).into_iter().filter(|it| names.contains(it)).collect();
        assert_eq!(survivors, names[..1], "{size} {delta}");
    }
}

#[test]
fn exactly_the_named_machine_goes_however_often_it_is_named() {
    for place in 0..3 {
        let (mut harness, mut names) = running(0);
        let victim = names.remove(place);
        let delete = |harness: &mut Harness| {
            assert_eq!(give(harness, ResizeRequest::Delete(vec![real(&victim); 2])), Ok(()));
            assert_eq!(replicas(harness), 2);
            harness.count("patch")
        };
        assert_eq!([delete(&mut harness), delete(&mut harness)], [1, 0]);
        let_the_controller_act(&mut harness);
        assert_eq!((staying(&harness), harness.count("create")), (names, 0));
        assert_eq!(delete(&mut harness), 0, "the list is pruned, and the machine is being deleted");
        harness.erase(Kind::Machine, &victim);
        assert_eq!(delete(&mut harness), 0, "it is gone");
    }
}

#[test]
fn the_scalers_time_falls_behind_no_entry() {
    const LATER: &str = "2031-01-01T00:00:00Z";
    for (entry_time, scaler_time) in [(LATER, "soon"), ("2020-01-01T00:00:00Z", LATER)] {
        let (mut harness, names) = running(0);
        let earlier = format!("{}~{entry_time}", names[0]);
        let list =
            json!({annotation::TRIGGER_DELETION: earlier, annotation::SCALER_TIME: scaler_time});
        annotate(&mut harness, Kind::MachineDeployment, POOL, list);
        give(&mut harness, ResizeRequest::Delete(vec![real(&names[1])])).unwrap();
        let pool = harness.get::<MachineDeployment>(POOL).unwrap();
        let list = format!("{earlier},{}~{}", names[1], harness.now);
        assert_eq!(pool.annotation(annotation::TRIGGER_DELETION), Some(&*list));
        assert_eq!(pool.annotation(annotation::SCALER_TIME), Some(LATER));
    }
}

#[test]
fn a_real_node_goes_only_if_nothing_keeps_it_even_behind_the_caches_back() {
    let cases: [(&str, Prepare, &str, i32); 9] = [
        ("plain", |_, _| {}, "Ok", 1),
        ("to be preserved only after a failure", |b, m| preserve(b, m, "when-failed"), "Ok", 1),
        ("failed", fail_health, "Ok", 2),
        ("preserved", |b, m| preserve(b, m, "now"), "NotNow", 3),
        (
            "failed and preserved",
            |b, m| {
                preserve(b, m, "when-failed");
                fail_health(b, m);
            },
            "NotNow",
            3,
        ),
        (
            "waiting to be retained",
            |b, m| {
                annotate(b, Kind::Machine, m, json!({annotation::AWAITING_RETENTION: "true"}));
                fail_health(b, m);
            },
            "NotNow",
            3,
        ),
        (
            "unreadable",
            |b, m| b.apply(Kind::Machine, m, json!({"spec": {"maxEvictRetries": "x"}})),
            "NotNow",
            3,
        ),
        (
            "without an owner",
            |b, m| b.apply(Kind::Machine, m, json!({"metadata": {"ownerReferences": null}})),
            "Invalid",
            3,
        ),
        ("in a rollout", |b, _| roll(b), "NotNow", 3),
    ];
    for (lags, (case, prepare, want, size)) in [false, true].map(|l| cases.map(|c| (l, c))).concat()
    {
        let (mut harness, names) = running(0);
        if lags {
            harness.lagging.extend([Kind::Node, Kind::Machine, Kind::MachineDeployment]);
        }
        prepare(&mut harness, &names[0]);
        let outcome =
            word(give(&mut harness, ResizeRequest::Delete(vec![real(&names[0]), real(&names[1])])));
        assert_eq!((&*outcome, replicas(&harness)), (want, size), "{case}, lagging: {lags}");
    }
}

#[test]
fn a_failed_machine_that_its_set_is_about_to_preserve_stays() {
    let (mut harness, names) = running(0);
    let cap = json!({"spec": {"autoPreserveFailedMachineMax": 1}});
    harness.apply(Kind::MachineDeployment, POOL, cap);
    fail_health(&mut harness, &names[0]);
    assert_eq!(word(give(&mut harness, ResizeRequest::Delete(vec![real(&names[0])]))), "NotNow");
    assert_eq!(word(give(&mut harness, ResizeRequest::Decrease(-1))), "NotNow");
}

#[test]
fn one_wrong_node_fails_the_whole_deletion() {
    let (mut harness, names) = running(2);
    add_group(&mut harness, "pool-2", [0, 1, 1]);
    let foreign = staying(&harness).into_iter().find(|name| !names.contains(name)).unwrap();
    join(&mut harness, &foreign);
    harness.apply(
        Kind::Machine,
        "twin",
        json!({"spec": {"providerID": format!("driver:///{}", names[2])}}),
    );
    for (case, other, want) in [
        ("below the minimum", real(&names[1]), "NotNow"),
        ("another group's", real(&foreign), "Invalid"),
        ("claimed twice", node("", &format!("driver:///{}", names[2])), "NotNow"),
    ] {
        let outcome = word(give(&mut harness, ResizeRequest::Delete(vec![real(&names[0]), other])));
        assert_eq!((&*outcome, harness.count("patch")), (want, 0), "{case}");
    }
}

#[test]
fn a_fake_node_goes_only_while_the_list_that_made_it_holds() {
    let has_served: Prepare = |b, m| set_status(b, m, "Unknown", ["HealthCheck", "Processing", ""]);
    let preserved: Prepare =
        |b, m| annotate(b, Kind::Machine, m, json!({annotation::PRESERVE: "now"}));
    let cases: [(&str, &str, Prepare, i32); 11] = [
        ("joined after a failed call", "create-error", register_unnamed, 1),
        ("the same", "unregistered", register_unnamed, 1),
        ("still failing", "create-error", |_, _| {}, 0),
        ("recovered", "create-error", boot, 1),
        ("failing in a new way", "create-error", |b, m| fail_creation(b, m, "Internal"), 1),
        ("preserved", "create-error", preserved, 1),
        ("still missing", "unregistered", boot, 0),
        ("the same, without a reason", "", boot, 0),
        ("joined", "unregistered", join, 1),
        ("has lost its Node", "unregistered", has_served, 1),
        ("preserved", "unregistered", preserved, 1),
    ];
    // Many machines are confirmed by a list.
    for (count, (case, reason, prepare, left)) in [1, 41].map(|n| cases.map(|c| (n, c))).concat() {
        let (mut harness, names) = pool([0, count, count]);
        names.iter().for_each(|name| fail_creation(&mut harness, name, FULL));
        harness.deliver();
        harness.lagging.extend([Kind::Node, Kind::Machine]);
        names.iter().for_each(|name| prepare(&mut harness, name));
        let nodes = names.iter().map(|name| fake(name, reason)).collect();
        assert_eq!(give(&mut harness, ResizeRequest::Delete(nodes)), Ok(()), "{case}");
        assert_eq!(replicas(&harness), left * count, "{case}: {count} {reason}");
        assert!(harness.requests.len() <= 4, "{case}: {:?}", harness.requests);
    }
}

#[test]
fn a_conflict_is_decided_again_and_a_doubt_never() {
    let (mut harness, _) = pool([0, 1, 5]);
    harness.lagging.insert(Kind::MachineDeployment);
    for (size, want) in [(2, ("Ok", 4)), (5, ("NotNow", 5))] {
        harness.apply(Kind::MachineDeployment, POOL, json!({"spec": {"replicas": size}}));
        assert_eq!(
            (&*word(give(&mut harness, ResizeRequest::Increase(2))), replicas(&harness)),
            want
        );
    }

    for (refused, cause, want, patches) in [
        ("patch", Cause::InDoubt, "InDoubt", 1),
        ("patch", Cause::Rejected, "Unavailable", 1),
        ("patch", Cause::Conflict, "Unavailable", 9),
        ("get Node", Cause::InDoubt, "Unavailable", 0),
    ] {
        let (mut harness, names) = running(0);
        harness.refused.push((refused.to_owned(), cause));
        let outcome = word(give(&mut harness, ResizeRequest::Delete(vec![real(&names[0])])));
        assert_eq!((&*outcome, harness.count("patch")), (want, patches), "{refused} {cause:?}");
    }
}

#[test]
fn no_order_rests_on_an_absent_count() {
    let (mut harness, _) = pool([0, 3, 9]);
    harness.apply(Kind::MachineDeployment, POOL, json!({"spec": {"replicas": null}}));
    assert_eq!(word(give(&mut harness, ResizeRequest::Increase(1))), "UnknownGroup");
    harness.advance(seconds(12));
    assert_eq!((give(&mut harness, ResizeRequest::Increase(1)), replicas(&harness)), (Ok(()), 4));
}

#[test]
fn the_replicas_of_machines_that_await_adoption_are_not_taken_back() {
    for kind in [Kind::MachineSet, Kind::Machine] {
        let (mut harness, names) = pool([0, 3, 9]);
        let set = harness.all::<mcm_api::MachineSet>().remove(0);
        let name = if kind == Kind::Machine { &names[0] } else { set.name() };
        harness.apply(kind, name, json!({"metadata": {"ownerReferences": null}}));
        assert_eq!(word(give(&mut harness, ResizeRequest::Decrease(-1))), "NotNow", "{kind:?}");
    }
}
