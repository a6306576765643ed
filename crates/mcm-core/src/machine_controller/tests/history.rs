//! The reason of a deletion, its entry in the history, and its count.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;

use super::*;
use crate::HISTORY_SECRET;
use crate::domain::history::{SECRET_TYPE, StoredHistory};

/// Each entry as `POOL/MACHINE REASON`.
fn entries(world: &MachineWorld) -> Vec<String> {
    let history = StoredHistory::read(world.get::<Secret>(HISTORY_SECRET).as_ref());
    history.entries().map(|(pool, it)| format!("{pool}/{} {}", it.machine, it.reason)).collect()
}

fn history_writes(world: &MachineWorld) -> usize {
    ["create", "patch"].iter().map(|it| world.count(&format!("{it} Secret shoot/machine-h"))).sum()
}

/// The series of a pool, by reason.
fn counts(world: &MachineWorld, pool: &str) -> BTreeMap<String, f64> {
    let mut samples = world.engine.samples();
    samples.retain(|it| it.metric.name == "mcm_machine_disruptions_total" && it.labels[0] == pool);
    samples.into_iter().map(|it| (it.labels[1].clone(), it.value)).collect()
}

/// A world with the set `set` of the deployment `pool`, and these running machines of it.
fn pool_of(names: &[&str]) -> MachineWorld {
    let mut world = world();
    let mut set = owned_by("MachineDeployment", "pool");
    json_patch::merge(&mut set, &json!({"metadata": {"uid": "set", "finalizers": ["a/b"]}}));
    world.apply(Kind::MachineSet, "set", set);
    names.iter().for_each(|name| world.add_running(name, owned_by("MachineSet", "set")));
    world
}

fn mark(world: &mut MachineWorld, reason: &str, time: Timestamp, uid: Option<&str>) {
    let uid = uid.map_or(world.machine("m").id().to_owned(), str::to_owned);
    let mark = json!({"reason": reason, "by": "set", "time": time, "uid": uid});
    world.apply(Kind::Machine, "m", annotated(annotation::DISRUPTION, mark.to_string()));
}

fn fail(world: &mut MachineWorld) {
    world.change_machine("m", json!({"spec": {"healthTimeout": "1s"}}));
    world.set_ready("m", "False");
    world.advance(seconds(10));
    assert_eq!(world.phase("m"), Phase::Failed);
}

#[test]
fn a_deletion_gets_the_reason_of_its_own_mark_or_else_what_the_objects_show() {
    let cases: [(&str, WorldEdit, &str, usize); 11] = [
        ("by hand", |_| {}, "Deleted", 1),
        ("marked", |w| mark(w, "Rollout", START, None), "Rollout", 0),
        ("by a clock that is ahead", |w| mark(w, "MaxAge", START + minutes(90), None), "MaxAge", 0),
        ("a lapsed mark", |w| mark(w, "Rollout", START - minutes(6), None), "Deleted", 1),
        ("a predecessor's mark", |w| mark(w, "Rollout", START, Some("x")), "Deleted", 1),
        ("a garbled mark", |w| mark(w, "Meteor", START, None), "Deleted", 1),
        ("after its set", |w| w.delete(Kind::MachineSet, "set"), "OwnerDeleted", 0),
        ("without its set", |w| w.erase(Kind::MachineSet, "set"), "OwnerDeleted", 1),
        ("failed", fail, "Unhealthy", 1),
        (
            "chosen by the autoscaler",
            |w| w.change_machine("m", annotated(annotation::MARKED_FOR_DELETION_TIME, START)),
            "Autoscaler",
            1,
        ),
        (
            "with a Node that forges the condition",
            |w| {
                let forged = json!({"type": "Disrupted", "status": "True", "reason": "Rollout"});
                let conditions = json!([{"type": "Ready", "status": "True"}, forged]);
                w.change(Kind::Node, "node-m", json!({"status": {"conditions": conditions}}));
            },
            "Deleted",
            1,
        ),
    ];
    for (case, prepare, reason, events) in cases {
        let mut world = pool_of(&["m"]);
        prepare(&mut world);
        world.advance(seconds(1));
        assert!(!world.machine("m").is_deleting(), "{case}");
        world.remove("m");
        world.advance(seconds(1));
        assert_eq!(entries(&world), [format!("pool/m {reason}")], "{case}");
        let counts = counts(&world, "pool");
        assert_eq!((counts[reason], counts.values().sum()), (1.0, 1.0), "{case}");
        assert_eq!(world.reported("Deleting").len(), events, "{case}");
    }
}

#[test]
fn a_set_that_the_cache_lacks_is_not_taken_for_deleted() {
    let mut world = running_machine();
    world.lagging.insert(Kind::MachineSet);
    world.apply(Kind::MachineSet, "set", json!({"metadata": {"uid": "set"}}));
    world.change_machine("m", owned_by("MachineSet", "set"));
    world.remove("m");
    assert_eq!(entries(&world), ["set/m Deleted"]);
}

#[test]
fn a_deletion_that_another_controller_has_begun_gets_its_reason_too() {
    let mut world = pool_of(&["m"]);
    world.restart();
    let operation = json!({"type": "Delete", "description": "Initiate node drain"});
    let status = json!({"currentStatus": {"phase": "Terminating"}, "lastOperation": operation});
    world.apply(Kind::Machine, "m", json!({"status": status}));
    let conditions = json!([{"type": "Terminating", "status": "True", "reason": "Unhealthy"}]);
    world.apply(Kind::Node, "node-m", json!({"status": {"conditions": conditions}}));
    world.remove("m");
    assert_eq!(entries(&world), ["pool/m Unhealthy"]);
    assert_eq!(counts(&world, "pool")["Unhealthy"], 1.0);
}

#[test]
fn a_failure_keeps_its_reason_and_its_entry_through_a_kill_at_any_point() {
    at_every_kill_point(|plans| {
        let mut world = pool_of(&["m"]);
        fail(&mut world);
        world.delete(Kind::Machine, "m");
        let is_finished = world.run(plans);
        world.restart_and_run();
        world.advance(seconds(10));
        assert!(world.is_gone("m"), "{plans}");
        assert_eq!(entries(&world), ["pool/m Unhealthy"], "{plans}");
        is_finished
    });
}

#[test]
fn a_machine_is_recorded_before_it_goes_even_if_it_has_no_vm_to_delete() {
    let cases: [(&str, WorldEdit); 3] = [
        ("a VM", |w| w.add_running("m", json!({}))),
        ("a VM that has vanished", |w| {
            w.add_running("m", json!({}));
            w.cloud().vms.clear();
            w.set_ready("m", "Unknown");
            w.advance(minutes(5));
        }),
        ("no class", |w| w.add("m", json!({"spec": {"class": {"name": "none"}}}))),
    ];
    for (case, prepare) in cases {
        let mut world = world();
        prepare(&mut world);
        world.delete(Kind::Machine, "m");
        while !world.is_gone("m") {
            assert!(!world.run(1), "{case}");
        }
        assert_eq!(entries(&world), ["/m Deleted"], "{case}");
    }
}

#[test]
fn machines_that_go_together_share_one_write_and_then_nothing_is_written() {
    let names = Vec::from_iter((0..60).map(|number| format!("m{number}")));
    let mut world = pool_of(&Vec::from_iter(names.iter().map(String::as_str)));
    names.iter().for_each(|name| world.delete(Kind::Machine, name));
    world.run_until_idle();
    assert!(names.iter().all(|name| world.is_gone(name)));
    world.advance(minutes(1));
    assert_eq!((entries(&world).len(), history_writes(&world)), (50, 1));
    assert_eq!(counts(&world, "pool")["Deleted"], 60.0);
    world.restart_after(minutes(1));
    world.advance(minutes(30));
    assert_eq!(history_writes(&world), 1);
}

/// Fills the history with entries from that time, of pools that exist. Short ones fill the last gap.
fn fill_history(world: &mut MachineWorld, time: Timestamp) {
    let mut history = StoredHistory::default();
    for (pool, length) in [500, 500, 500, 500, 500, 500, 0].into_iter().enumerate() {
        let (pool, text) = (format!("full-{pool}"), "x".repeat(length));
        world.apply(Kind::MachineSet, &pool, json!({}));
        for number in 0..50 {
            let mut entry = json!({"time": time, "uid": format!("{pool}-{number}{text}")});
            for field in ["node", "providerID", "reason", "detail"] {
                entry[field] = text.as_str().into();
            }
            entry["machine"] = format!("{pool}{text}").into();
            history.add(&pool, serde_json::from_value(entry).unwrap());
        }
        history.trim(|_| true);
    }
    let secret = json!({"type": SECRET_TYPE, "data": history.to_data()});
    world.apply(Kind::Secret, HISTORY_SECRET, secret);
}

#[test]
fn a_machine_that_a_full_history_has_no_room_for_does_not_wait_for_it() {
    let mut world = pool_of(&["m"]);
    fill_history(&mut world, START + minutes(10));
    world.remove("m");
    assert!(world.is_gone("m"));
    assert!(!entries(&world).contains(&"pool/m Deleted".to_owned()));
}

#[test]
fn a_machine_that_was_crowded_out_is_recorded_if_there_is_room_when_it_goes() {
    let ways: [fn(&mut MachineWorld); 2] = [
        |world| world.delete(Kind::MachineSet, "full-0"),
        |world| world.apply(Kind::Secret, HISTORY_SECRET, json!({"data": {"full-0": null}})),
    ];
    for (number, make_room) in ways.into_iter().enumerate() {
        let mut world = pool_of(&["m", "other"]);
        fill_history(&mut world, START + minutes(10));
        world.change_machine("m", annotated(PRE_DRAIN_HOOK, ""));
        world.remove("m");
        world.remove("other");
        world.advance(seconds(10));
        assert!(world.is_gone("other") && !world.is_gone("m"));
        make_room(&mut world);
        world.change_machine("m", annotated(PRE_DRAIN_HOOK, None::<&str>));
        world.advance(seconds(10));
        assert!(world.is_gone("m"));
        assert!(entries(&world).contains(&"pool/m Deleted".to_owned()), "{number}");
    }
}

#[test]
fn a_large_history_is_written_less_often_and_still_before_its_machines_go() {
    for (is_full, want) in [(false, 12), (true, 6)] {
        let names = Vec::from_iter((0..12).map(|number| format!("m{number}")));
        let mut world = pool_of(&Vec::from_iter(names.iter().map(String::as_str)));
        if is_full {
            fill_history(&mut world, START - minutes(10));
        }
        for name in &names {
            world.remove(name);
            world.advance(seconds(1));
            let recorded = entries(&world);
            let mut gone = names.iter().filter(|name| world.is_gone(name));
            assert!(gone.all(|name| recorded.contains(&format!("pool/{name} Deleted"))));
        }
        assert_eq!(history_writes(&world), want, "{is_full}");
        world.advance(seconds(3));
        let recorded = entries(&world).into_iter().filter(|it| it.starts_with("pool/")).count();
        assert_eq!((recorded, names.iter().all(|name| world.is_gone(name))), (12, true));
    }
}

#[test]
fn a_history_that_cannot_be_written_holds_up_no_deletion_and_is_made_up_for() {
    for (cause, longest_wait) in [(Cause::Rejected, 0), (Cause::InDoubt, 5)] {
        let mut world = pool_of(&["a", "b", "c"]);
        world.refuse("create Secret", cause);
        world.remove("a");
        world.advance(seconds(longest_wait));
        world.remove("b");
        assert!(world.is_gone("a") && world.is_gone("b"), "{cause:?}");
        world.advance(minutes(5));
        world.assert_event("HistoryNotWritten", "refused by the test");
        let tries = history_writes(&world);
        world.advance(minutes(30));
        assert_eq!(history_writes(&world) == tries, cause == Cause::Rejected);

        world.refused.clear();
        world.remove("c");
        world.advance(seconds(10));
        assert_eq!(entries(&world).len(), 3, "{cause:?}");
    }
}

#[test]
fn a_secret_of_that_name_that_is_somebody_elses_is_left_alone() {
    let mut world = pool_of(&["m"]);
    world.set_secret(HISTORY_SECRET, "password", "precious");
    world.remove("m");
    world.advance(seconds(5));
    assert!(world.is_gone("m"));
    assert_eq!(history_writes(&world), 0);
    world.assert_event("HistoryNotWritten", "its type is not");
}

#[test]
fn a_pools_series_begin_at_zero_and_go_soon_after_it() {
    let mut world = pool_of(&["m"]);
    assert_eq!(Vec::from_iter(counts(&world, "pool").into_values()), [0.0; 11]);
    world.lose_reply = Some("patch the status of Machine".to_owned());
    world.remove("m");
    world.advance(seconds(1));
    world.erase(Kind::MachineSet, "set");
    world.advance(minutes(4));
    assert_eq!(counts(&world, "pool")["Deleted"], 1.0);
    world.advance(minutes(2));
    assert!(counts(&world, "pool").is_empty());
}
