//! Failed machines that leave their set, the cap on them, and when they are deleted.

use super::*;

#[test]
fn a_failed_machine_is_replaced_and_then_released_whenever_the_controller_is_killed() {
    for plans in 0..12 {
        let (mut harness, names) = retaining(2, 1);
        fail(&mut harness, &names[1]);
        for _ in 0..plans {
            harness.run(1);
            assert!(owned(&harness).len() >= 2, "released before it was replaced");
        }
        harness.restart();
        harness.converge();
        assert_eq!(retained(&harness), names[1..], "{plans}");
        assert_eq!(owned(&harness).len(), 2, "{plans}");
        assert_eq!((harness.count("create Machine "), harness.count("delete")), (3, 0), "{plans}");
        assert_eq!(harness.reported("FrozeMachineSet"), [""; 0]);

        let metadata = harness.json(Kind::Machine, &names[1])["metadata"].take();
        let labels = json!({"name": POOL, "node": names[1], label::RETAINED_FROM: POOL});
        assert_eq!(metadata["labels"], labels);
        assert!(metadata["annotations"][annotation::LEAVING_FOR_RETENTION].is_null());
        assert_eq!(harness.reported("Retained").len(), 1);
        assert_stays_idle(&mut harness);
    }
}

#[test]
fn a_recovery_after_the_replacement_was_made_costs_no_machine() {
    let (mut harness, names) = retaining(2, 1);
    fail(&mut harness, &names[1]);
    while owned(&harness).len() < 3 {
        assert!(!harness.run(1));
    }
    harness.set_phase(&names[1], "Running");
    harness.restart();
    harness.converge();
    assert_eq!((retained(&harness), harness.count("delete")), (names[1..].to_vec(), 0));
}

#[test]
fn a_set_that_cannot_create_releases_all_the_same() {
    let (mut harness, names) = retaining(1, 1);
    harness.refuse("create");
    fail_and_run(&mut harness, &names[0]);
    assert_eq!((retained(&harness), owned(&harness).len()), (names, 0));
}

#[test]
fn only_a_machine_that_once_joined_and_is_not_forced_is_retained() {
    let metadata = |metadata| json!({"metadata": metadata});
    let joined = metadata(json!({"annotations": {annotation::JOIN_DURATION: "1m0s"}}));
    let younger = metadata(json!({"creationTimestamp": "2030-01-02T00:00:00Z"}));
    let forced = metadata(json!({"labels": {label::FORCE_DELETION: "True"}}));
    for (case, operation, fields, kept) in [
        ("never joined", "Create", json!({}), false),
        ("has joined", "Create", joined, true),
        ("younger than its Node", "Create", younger, true),
        ("unhealthy", "HealthCheck", json!({}), true),
        ("forced", "HealthCheck", forced, false),
    ] {
        let (mut harness, names) = retaining(1, 1);
        harness.apply(Kind::Machine, &names[0], fields);
        fail_in(&mut harness, &names[0], operation);
        harness.run_briefly();
        assert_eq!(retained(&harness) == names, kept, "{case}");
        assert_eq!(harness.deleted() == names, !kept, "{case}");
    }
}

#[test]
fn at_the_cap_a_failure_waits_for_room_a_recovery_or_another_policy() {
    let (mut harness, names) = retaining(5, 1);
    for name in names[..4].iter().rev() {
        fail(&mut harness, name);
        harness.converge();
    }
    assert_eq!(retained(&harness), names[3..4]);
    assert_eq!(waiting(&harness), names[..3]);
    assert_eq!((harness.count("create Machine "), harness.count("delete")), (6, 0));
    assert_eq!(harness.reported("RetentionLimitReached").len(), 3);
    let status = harness.deployment().status.unwrap();
    assert_eq!((status.preserved_failed_replicas, status.failed_machines.len()), (3, 0));
    let set = harness.set_of("a");
    assert_eq!(metric_sum(&harness, "mcm_machine_set_awaiting_retention", set.name()), 3.0);
    assert_stays_idle(&mut harness);

    harness.delete(Kind::Machine, &names[3]);
    harness.run_until_idle();
    assert_eq!(retained(&harness), names[2..3]);
    assert_eq!(waiting(&harness), names[..2]);

    harness.set_phase(&names[1], "Running");
    harness.annotate_deployment(json!({annotation::RECLAIM_POLICY: "Delete"}));
    harness.converge();
    let annotated =
        live_where(&harness, |m| m.annotation(annotation::AWAITING_RETENTION).is_some());
    assert_eq!((annotated.len(), retained(&harness)), (0, names[2..3].to_vec()));
    assert!(harness.get::<Machine>(&names[0]).is_none() && owned(&harness).contains(&names[1]));
}

#[test]
fn two_sets_share_the_cap_although_a_write_is_in_doubt() {
    let (mut harness, _) = retaining(2, 1);
    let old = harness.live().remove(0);
    harness.start_rollout("b");
    harness.change_and_converge(json!({"paused": true}));
    let new = live_where(&harness, |machine| machine.spec.class.name == "b").remove(0);

    harness.refused.push((format!("patch Machine shoot/{new}"), Cause::InDoubt));
    fail_and_run(&mut harness, &new);
    fail_and_run(&mut harness, &old);
    assert_eq!((retained(&harness).len(), waiting(&harness)), (0, vec![old.clone()]));

    harness.set_phase(&new, "Running");
    harness.run_until_idle();
    assert_eq!(retained(&harness), [old]);
}

#[test]
fn a_preserved_machine_is_retained_when_its_time_is_over() {
    let (mut harness, names) = retaining(1, 1);
    harness.lagging.insert(Kind::Node);
    harness.annotate(Kind::Node, &names[0], json!({annotation::PRESERVE: "when-failed"}));
    fail_and_run(&mut harness, &names[0]);
    expire_in(&mut harness, &names[0], Some(60));
    harness.advance(seconds(600));
    assert_eq!(owned(&harness), names, "the machine controller's clock has a say too");
    harness.lagging.clear();
    harness.annotate(Kind::Node, &names[0], json!({annotation::PRESERVE: null}));
    harness.run_until_idle();
    assert_eq!(retained(&harness), names);
}

#[test]
fn nothing_deletes_a_machine_that_must_be_retained_even_while_its_release_is_refused() {
    type Exit = fn(&mut Harness, &str);
    let exits: [(&str, Exit); 6] = [
        ("scale-down", |harness, _| harness.change_deployment(json!({"replicas": 0}))),
        ("preserved", |harness, name| {
            expire_in(harness, name, Some(9000));
            harness.change_deployment(json!({"replicas": 0}));
        }),
        ("marked", |harness, name| {
            let time = harness.now;
            let mark =
                json!({annotation::PRIORITY: "1", annotation::MARKED_FOR_DELETION_TIME: time});
            harness.annotate(Kind::Machine, name, mark);
            harness.annotate_deployment(json!({annotation::SCALER_TIME: time}));
        }),
        ("rollout", |harness, _| harness.roll_to("b")),
        ("set deleted", |harness, _| harness.delete(Kind::MachineSet, harness.set_of("a").name())),
        ("deployment deleted", |harness, _| harness.delete(Kind::MachineDeployment, POOL)),
    ];
    for (case, exit) in exits {
        let (mut harness, _) = retaining(2, 0);
        let name = harness.live().remove(0);
        fail_and_run(&mut harness, &name);
        harness.refuse(&format!("patch Machine shoot/{name}"));
        exit(&mut harness, &name);
        harness.converge();
        harness.stop_refusing_and_wait(minutes(1));
        harness.converge();
        assert_eq!(retained(&harness), [name.as_str()], "{case}");
        assert_eq!(harness.count(&format!("delete Machine shoot/{name}")), 0, "{case}");
        finish_drain(&mut harness, &name);
        assert_eq!(harness.tainted_and_held(), (0, 0), "{case}");
        assert_stays_idle(&mut harness);
    }
}

#[test]
fn a_set_that_still_selects_a_retained_machine_does_not_adopt_it() {
    let mut harness = harness();
    let name = "n".repeat(70);
    let policy = json!({"metadata": {"annotations": {annotation::RECLAIM_POLICY: "Retain"}}});
    harness.apply(Kind::MachineSet, &name, merged(manifest(1), policy));
    harness.converge();
    let names = harness.live();
    fail(&mut harness, &names[0]);
    label_force_deletion(&mut harness, "unrelated");
    harness.converge();
    assert_eq!((retained(&harness), owned(&harness).len()), (names.clone(), 1));
    let machine = harness.get::<Machine>(&names[0]).unwrap();
    assert_eq!(machine.label(label::RETAINED_FROM).unwrap().len(), 63);

    label_force_deletion(&mut harness, &names[0]);
    harness.run_briefly();
    assert_eq!(retained(&harness), names);
    harness.apply(Kind::MachineSet, &name, json!({"spec": {"replicas": 0}}));
    harness.converge();
    assert_eq!(harness.live(), ["unrelated"]);
}

#[test]
fn a_retained_machine_is_deleted_only_with_the_force_label_and_an_emptied_deployment() {
    let hibernate: ClusterChange = |harness| harness.change_deployment(json!({"replicas": 0}));
    let remove: ClusterChange = |harness| harness.delete(Kind::MachineDeployment, POOL);
    let make_unreadable: ClusterChange =
        |harness| harness.change_deployment(json!({"replicas": "none"}));
    for (case, change, forced, is_deleted) in [
        ("in service", (|_| {}) as ClusterChange, true, false),
        ("unreadable replicas", make_unreadable, true, false),
        ("scaled to zero", hibernate, false, false),
        ("deleted", remove, false, false),
        ("hibernated", hibernate, true, true),
        ("torn down", remove, true, true),
    ] {
        let (mut harness, names) = retaining(1, 1);
        fail(&mut harness, &names[0]);
        harness.converge();
        change(&mut harness);
        harness.converge();
        if forced {
            label_force_deletion(&mut harness, &names[0]);
        }
        harness.run_briefly();
        assert_eq!(harness.deleted() == names, is_deleted, "{case}");
    }
}

#[test]
fn a_hibernation_waits_for_the_retained_machine_and_deletes_it_after_a_live_read() {
    let (mut harness, names) = retaining(1, 1);
    fail(&mut harness, &names[0]);
    harness.converge();
    harness.change_and_converge(json!({"replicas": 0}));

    harness.lagging.insert(Kind::MachineDeployment);
    harness.change_deployment(json!({"replicas": 1}));
    label_force_deletion(&mut harness, &names[0]);
    harness.converge();
    assert_eq!(retained(&harness), names);

    harness.lagging.clear();
    harness.change_deployment(json!({"replicas": 0}));
    harness.converge_only(|machine| !is_retained(machine));
    assert_eq!((harness.deleted(), harness.deployment().status.unwrap().replicas), (names, 1));
    harness.converge();
    assert_eq!(harness.deployment().status.unwrap().replicas, 0);
}

#[test]
fn a_scale_down_spares_a_preserved_or_waiting_machine_that_has_lost_its_status() {
    for (key, value) in [
        (annotation::AWAITING_RETENTION, "true"),
        (annotation::PRESERVE, "auto-preserved"),
        (annotation::PRESERVE, "now"),
    ] {
        let (mut harness, _) = retaining(2, 0);
        harness.change_and_run(json!({"autoPreserveFailedMachineMax": 1}));
        let kept = harness.live().remove(0);
        let annotations = json!({key: value, annotation::JOIN_DURATION: "1m"});
        harness.annotate(Kind::Machine, &kept, annotations);
        let restored = json!({"spec": {"providerID": "cloud:///1"}, "status": null});
        harness.apply(Kind::Machine, &kept, restored);
        harness.change_and_run(json!({"replicas": 1}));
        assert!(harness.get::<Machine>(&kept).is_some_and(|m| !m.is_deleting()), "{value}");
    }
}

#[test]
fn a_set_that_is_deleted_with_a_wrong_selector_still_retains() {
    for failure_is_cached in [true, false] {
        let (mut harness, _) = retaining(1, 0);
        let failed = harness.live().remove(0);
        if !failure_is_cached {
            harness.lagging.insert(Kind::Machine);
        }
        fail_and_run(&mut harness, &failed);
        let set = harness.set_of("a").name().to_owned();
        let selector = json!({"matchLabels": {"name": "typo"}});
        harness.apply(Kind::MachineSet, &set, json!({"spec": {"selector": selector}}));
        harness.delete(Kind::MachineSet, &set);
        harness.run_until_idle();
        assert_eq!(retained(&harness), [failed], "cached: {failure_is_cached}");
    }
}
