//! Failed machines that leave their set, the cap on them, and the ways in which they end.

use super::*;
use crate::object::time::minutes;

#[test]
fn a_failed_member_is_replaced_and_then_released_whenever_the_controller_is_killed() {
    for plans in 0..12 {
        let mut bench = retaining(2, 1);
        let names = bench.live();
        fail(&mut bench, &names[1]);
        for _ in 0..plans {
            bench.run(1);
            assert!(members(&bench).len() >= 2, "released before it was replaced");
        }
        bench.restart();
        bench.converge();
        assert_eq!((retained(&bench), members(&bench).len()), (names[1..].to_vec(), 2), "{plans}");
        assert_eq!((bench.count("create Machine "), bench.count("delete")), (3, 0), "{plans}");
        assert_eq!(bench.reported("FrozeMachineSet"), [""; 0]);

        let metadata = bench.json(Kind::Machine, &names[1])["metadata"].take();
        let labels = json!({"name": POOL, "node": names[1], label::RETAINED_FROM: POOL});
        assert_eq!((&metadata["labels"], &metadata["ownerReferences"]), (&labels, &json!([])));
        assert!(metadata["annotations"][annotation::LEAVING_FOR_RETENTION].is_null());
        assert_eq!(bench.reported("Retained").len(), 1);
        assert_quiet(&mut bench);
    }
}

#[test]
fn a_recovery_after_the_replacement_was_made_costs_no_machine() {
    let mut bench = retaining(2, 1);
    let names = bench.live();
    fail(&mut bench, &names[1]);
    while members(&bench).len() < 3 {
        assert!(!bench.run(1));
    }
    bench.set_phase(&names[1], "Running");
    bench.restart();
    bench.converge();
    assert_eq!((retained(&bench), bench.count("delete")), (names[1..].to_vec(), 0));
}

#[test]
fn a_set_that_cannot_create_releases_all_the_same() {
    let mut bench = retaining(1, 1);
    let names = bench.live();
    bench.refuse("create");
    fail(&mut bench, &names[0]);
    bench.rest();
    assert_eq!((retained(&bench), members(&bench).len()), (names, 0));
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
        let mut bench = retaining(1, 1);
        let names = bench.live();
        bench.apply(Kind::Machine, &names[0], fields);
        fail_in(&mut bench, &names[0], operation);
        bench.rest();
        assert_eq!((retained(&bench) == names, bench.deleted() == names), (kept, !kept), "{case}");
    }
}

#[test]
fn at_the_cap_a_failure_waits_for_room_a_recovery_or_another_policy() {
    let mut bench = retaining(5, 1);
    let names = bench.live();
    for name in names[..4].iter().rev() {
        fail(&mut bench, name);
        bench.converge();
    }
    assert_eq!((retained(&bench), waiting(&bench)), (names[3..4].to_vec(), names[..3].to_vec()));
    assert_eq!((bench.count("create Machine "), bench.count("delete")), (6, 0));
    assert_eq!(bench.reported("RetentionLimitReached").len(), 3);
    let status = bench.deployment().status.unwrap();
    assert_eq!((status.preserved_failed_replicas, status.failed_machines.len()), (3, 0));
    let set = bench.set_of("a");
    assert_eq!(gauge(&bench, "mcm_machine_set_awaiting_retention", set.name()), 3.0);
    assert_quiet(&mut bench);

    bench.delete(Kind::Machine, &names[3]);
    bench.settle();
    assert_eq!((retained(&bench), waiting(&bench)), (names[2..3].to_vec(), names[..2].to_vec()));

    bench.set_phase(&names[1], "Running");
    bench.annotate(Kind::MachineDeployment, POOL, json!({annotation::RECLAIM_POLICY: "Delete"}));
    bench.converge();
    let annotated = those(&bench, |m| m.annotation(annotation::AWAITING_RETENTION).is_some());
    assert_eq!((annotated.len(), retained(&bench)), (0, names[2..3].to_vec()));
    assert!(bench.get::<Machine>(&names[0]).is_none() && members(&bench).contains(&names[1]));
}

#[test]
fn two_sets_share_the_cap_although_a_write_is_in_doubt() {
    let mut bench = retaining(2, 1);
    let old = bench.live().remove(0);
    bench.roll_to("b");
    bench.rest();
    bench.change_deployment(json!({"paused": true}));
    bench.converge();
    let new = those(&bench, |machine| machine.spec.class.name == "b").remove(0);

    bench.refused.push((format!("patch Machine shoot/{new}"), Cause::InDoubt));
    fail(&mut bench, &new);
    bench.rest();
    fail(&mut bench, &old);
    bench.rest();
    assert_eq!((retained(&bench).len(), waiting(&bench)), (0, vec![old.clone()]));

    bench.set_phase(&new, "Running");
    bench.settle();
    assert_eq!(retained(&bench), [old]);
}

#[test]
fn a_preserved_machine_is_retained_when_its_time_is_over() {
    let mut bench = retaining(1, 1);
    let names = bench.live();
    bench.lagging.insert(Kind::Node);
    bench.annotate(Kind::Node, &names[0], json!({annotation::PRESERVE: "when-failed"}));
    fail(&mut bench, &names[0]);
    bench.rest();
    expire_in(&mut bench, &names[0], Some(60));
    bench.advance(seconds(600));
    assert_eq!(members(&bench), names, "the machine controller's clock has a say too");
    bench.lagging.clear();
    bench.annotate(Kind::Node, &names[0], json!({annotation::PRESERVE: null}));
    bench.settle();
    assert_eq!(retained(&bench), names);
}

#[test]
fn no_way_out_of_the_set_deletes_a_failed_member_even_while_its_release_is_refused() {
    type Exit = fn(&mut Bench, &str);
    let exits: [(&str, Exit); 6] = [
        ("scale-down", |bench, _| bench.change_deployment(json!({"replicas": 0}))),
        ("preserved", |bench, name| {
            expire_in(bench, name, Some(9000));
            bench.change_deployment(json!({"replicas": 0}));
        }),
        ("marked", |bench, name| {
            let time = bench.now;
            let mark =
                json!({annotation::PRIORITY: "1", annotation::MARKED_FOR_DELETION_TIME: time});
            bench.annotate(Kind::Machine, name, mark);
            bench.annotate(Kind::MachineDeployment, POOL, json!({annotation::SCALER_TIME: time}));
        }),
        ("rollout", |bench, _| bench.roll_to("b")),
        ("set deleted", |bench, _| {
            let set = bench.set_of("a");
            bench.delete(Kind::MachineSet, set.name());
        }),
        ("deployment deleted", |bench, _| bench.delete(Kind::MachineDeployment, POOL)),
    ];
    for (case, exit) in exits {
        let mut bench = retaining(2, 0);
        let name = bench.live().remove(0);
        fail(&mut bench, &name);
        bench.rest();
        bench.refuse(&format!("patch Machine shoot/{name}"));
        exit(&mut bench, &name);
        bench.converge();
        bench.refused.clear();
        bench.advance(minutes(1));
        bench.converge();
        assert_eq!(retained(&bench), [name.as_str()], "{case}");
        assert_eq!(bench.count(&format!("delete Machine shoot/{name}")), 0, "{case}");
        let kept = retained(&bench).remove(0);
        finish_drain(&mut bench, &kept);
        assert_eq!(bench.marked_nodes(), (0, 0), "{case}");
        assert_quiet(&mut bench);
    }
}

#[test]
fn a_set_that_still_selects_a_retained_machine_does_not_adopt_it() {
    let mut bench = bench();
    let name = "n".repeat(70);
    let policy = json!({"metadata": {"annotations": {annotation::RECLAIM_POLICY: "Retain"}}});
    bench.apply(Kind::MachineSet, &name, merged(group(1), policy));
    bench.converge();
    let names = bench.live();
    fail(&mut bench, &names[0]);
    force(&mut bench, "unrelated");
    bench.converge();
    assert_eq!((retained(&bench), members(&bench).len()), (names.clone(), 1));
    let machine = bench.get::<Machine>(&names[0]).unwrap();
    assert_eq!(machine.label(label::RETAINED_FROM).unwrap().len(), 63);

    force(&mut bench, &names[0]);
    bench.rest();
    assert_eq!(retained(&bench), names);
    bench.apply(Kind::MachineSet, &name, json!({"spec": {"replicas": 0}}));
    bench.converge();
    assert_eq!(bench.live(), ["unrelated"]);
}

#[test]
fn a_retained_machine_goes_only_with_the_label_and_an_emptied_deployment() {
    type Change = fn(&mut Bench);
    let hibernate: Change = |bench| bench.change_deployment(json!({"replicas": 0}));
    let remove: Change = |bench| bench.delete(Kind::MachineDeployment, POOL);
    let garble: Change = |bench| bench.change_deployment(json!({"replicas": "none"}));
    for (case, change, forced, goes) in [
        ("in service", (|_| {}) as Change, true, false),
        ("unreadable replicas", garble, true, false),
        ("scaled to zero", hibernate, false, false),
        ("deleted", remove, false, false),
        ("hibernated", hibernate, true, true),
        ("torn down", remove, true, true),
    ] {
        let mut bench = retaining(1, 1);
        let names = bench.live();
        fail(&mut bench, &names[0]);
        bench.converge();
        change(&mut bench);
        bench.converge();
        if forced {
            force(&mut bench, &names[0]);
        }
        bench.rest();
        assert_eq!(bench.deleted() == names, goes, "{case}");
    }
}

#[test]
fn a_hibernation_waits_for_the_retained_machine_and_rests_on_a_live_reading() {
    let mut bench = retaining(1, 1);
    let names = bench.live();
    fail(&mut bench, &names[0]);
    bench.converge();
    bench.change_deployment(json!({"replicas": 0}));
    bench.converge();

    bench.lagging.insert(Kind::MachineDeployment);
    bench.change_deployment(json!({"replicas": 1}));
    force(&mut bench, &names[0]);
    bench.converge();
    assert_eq!(retained(&bench), names);

    bench.lagging.clear();
    bench.change_deployment(json!({"replicas": 0}));
    bench.converge_only(|machine| !is_retained(machine));
    assert_eq!((bench.deleted(), bench.deployment().status.unwrap().replicas), (names, 1));
    bench.converge();
    assert_eq!(bench.deployment().status.unwrap().replicas, 0);
}

#[test]
fn a_scale_down_spares_a_machine_whose_keeping_the_status_does_not_show() {
    for (key, value) in [
        (annotation::AWAITING_RETENTION, "true"),
        (annotation::PRESERVE, "auto-preserved"),
        (annotation::PRESERVE, "now"),
    ] {
        let mut bench = retaining(2, 0);
        bench.change_deployment(json!({"autoPreserveFailedMachineMax": 1}));
        bench.rest();
        let kept = bench.live().remove(0);
        bench.annotate(Kind::Machine, &kept, json!({key: value, annotation::JOIN_DURATION: "1m"}));
        let restored = json!({"spec": {"providerID": "cloud:///1"}, "status": null});
        bench.apply(Kind::Machine, &kept, restored);
        bench.change_deployment(json!({"replicas": 1}));
        bench.rest();
        assert!(bench.get::<Machine>(&kept).is_some_and(|m| !m.is_deleting()), "{value}");
    }
}

#[test]
fn a_set_that_is_deleted_with_a_wrong_selector_still_retains() {
    for failure_is_cached in [true, false] {
        let mut bench = retaining(1, 0);
        let failed = bench.live().remove(0);
        if !failure_is_cached {
            bench.lagging.insert(Kind::Machine);
        }
        fail(&mut bench, &failed);
        bench.rest();
        let set = bench.set_of("a").name().to_owned();
        let selector = json!({"matchLabels": {"name": "typo"}});
        bench.apply(Kind::MachineSet, &set, json!({"spec": {"selector": selector}}));
        bench.delete(Kind::MachineSet, &set);
        bench.settle();
        assert_eq!(retained(&bench), [failed], "cached: {failure_is_cached}");
    }
}
