//! The emergency stop, as the machine controller keeps it.

use super::drain::is_terminating;
use super::*;

/// The running machine `m` of a set, with the pod `web`.
fn pool() -> MachineWorld {
    let mut world = world();
    let set = json!({"metadata": {"uid": "set"}, "spec": {"replicas": 1}});
    world.apply(Kind::MachineSet, "set", set);
    world.add_running("m", owned_by("MachineSet", "set"));
    world.add_pod("web", "m", json!({}));
    world
}

fn suspend(world: &mut MachineWorld, until: impl Serialize) {
    world.change(Kind::MachineSet, "set", annotated(annotation::SUSPEND_UNTIL, until));
}

fn suspended() -> MachineWorld {
    let mut world = pool();
    suspend(&mut world, "forever");
    world
}

/// How many pods were evicted or deleted, and how many VMs were deleted.
fn damage(world: &MachineWorld) -> (usize, usize) {
    (world.count("evict") + world.count("delete Pod"), world.called("DeleteMachine").len())
}

#[test]
fn no_machine_fails_until_the_suspension_ends() {
    let cases: [(&str, WorldEdit); 3] = [
        ("its Node reports trouble", |w| w.set_ready("m", "False")),
        ("its Node is silent", |w| w.set_ready("m", "Unknown")),
        ("it never joins", |w| w.add("new", owned_by("MachineSet", "set"))),
    ];
    for (case, edit) in cases {
        let mut world = pool();
        suspend(&mut world, START + minutes(120));
        edit(&mut world);
        world.advance(minutes(119));
        let has_failed = |machine: &Machine| *machine.phase() == Phase::Failed;
        assert_eq!(world.names(has_failed).len(), 0, "{case}");
        assert_eq!(world.reported("StandInRequested").len(), 0, "{case}");
        world.advance(minutes(15));
        assert_eq!(world.names(has_failed).len(), 1, "{case}");
    }
}

#[test]
fn no_pod_is_evicted_and_no_vm_deleted_until_it_is_removed() {
    let cases: [(&str, WorldEdit); 4] = [
        ("the Machine is deleted", |w| w.remove("m")),
        ("its Node is deleted", |w| w.delete(Kind::Node, "node-m")),
        ("a dead machine is deleted", |w| {
            w.set_ready("m", "Unknown");
            w.remove("m");
        }),
        ("it is selected for an update in place", |w| {
            let labels =
                json!({label::CANDIDATE_FOR_UPDATE: "true", label::SELECTED_FOR_UPDATE: "true"});
            w.change(Kind::Node, "node-m", json!({"metadata": {"labels": labels}}));
        }),
    ];
    for (case, edit) in cases {
        let mut world = suspended();
        edit(&mut world);
        world.advance(minutes(90));
        world.restart();
        world.advance(minutes(90));
        assert_eq!(damage(&world), (0, 0), "{case}");
        assert!(!world.reported("Suspended").is_empty(), "{case}");
        suspend(&mut world, Value::Null);
        world.advance(minutes(6));
        assert_ne!(damage(&world), (0, 0), "{case}");
    }
}

#[test]
fn the_drain_timeout_does_not_run_out_during_a_suspension() {
    for has_begun in [false, true] {
        let mut world = pool();
        world.refuse("evict", Cause::TooManyRequests);
        if has_begun {
            world.remove("m");
            world.advance(minutes(10));
        }
        suspend(&mut world, "forever");
        world.remove("m");
        let before = damage(&world);
        world.advance(minutes(300));
        assert_eq!(damage(&world), before, "begun: {has_begun}");

        suspend(&mut world, Value::Null);
        world.advance(minutes(100));
        assert!(
            !is_terminating(&world, "web") && world.has(Kind::Pod, "web"),
            "begun: {has_begun}"
        );
        world.advance(minutes(25));
        assert!(world.is_gone("m"), "begun: {has_begun}");
    }
}

#[test]
fn a_drained_machine_keeps_its_vm_even_if_the_watch_has_missed_the_suspension() {
    for is_seen in [true, false] {
        let mut world = pool();
        world.remove("m");
        if !is_seen {
            world.lagging.insert(Kind::MachineSet);
        }
        suspend(&mut world, "forever");
        world.change_machine("m", annotated(annotation::SUSPENSION_SEEN, "true"));
        world.end_pod("web");
        world.advance(minutes(30));
        assert_eq!(world.cloud().vms.len(), 1, "seen: {is_seen}");

        world.lagging.clear();
        suspend(&mut world, "none");
        world.advance(minutes(30));
        assert_eq!(world.cloud().vms.len(), 0, "seen: {is_seen}");
    }
}

#[test]
fn an_orphan_stays_even_if_the_watch_has_missed_the_suspension() {
    let mut world = pool();
    world.lagging.insert(Kind::MachineSet);
    suspend(&mut world, "forever");
    world.add_vm("orphan", "nobody");
    world.advance(minutes(120));
    assert!(world.cloud().vms.contains_key("cloud:///orphan"));
}

#[test]
fn only_force_deletion_with_the_value_true_passes() {
    for (value, passes) in [("True", true), ("False", false), ("", false)] {
        let mut world = suspended();
        world.change_machine("m", labelled(label::FORCE_DELETION, value));
        world.remove("m");
        world.advance(minutes(5));
        assert_eq!(world.cloud().vms.is_empty(), passes, "{value:?}");
    }
}

#[test]
fn neither_a_vanished_vm_nor_a_preserved_failure_makes_an_exception() {
    let mut world = suspended();
    world.add_running("other", owned_by("MachineSet", "set"));
    world.set_ready("m", "Unknown");
    world.cloud().vms.retain(|_, name| name != "m");
    world.advance(minutes(30));
    assert_eq!(world.phase("m"), Phase::Unknown);

    let mut world = suspended();
    let mut failed = annotated(annotation::PRESERVE, "when-failed");
    failed["status"] = json!({"currentStatus": {"phase": "Failed"}});
    world.set_ready("m", "False");
    world.change_machine("m", failed);
    world.advance(minutes(30));
    assert_eq!(damage(&world), (0, 0));
    suspend(&mut world, Value::Null);
    assert_ne!(damage(&world), (0, 0));
}

#[test]
fn creation_goes_on() {
    let mut world = suspended();
    world.add_running("new", owned_by("MachineSet", "set"));
    assert_eq!(world.cloud().vms.len(), 2);
}

#[test]
fn orphans_stay_while_any_pool_is_suspended_and_other_pools_go_on() {
    let mut world = pool();
    world.apply(Kind::MachineSet, "other", json!({"metadata": {"uid": "other"}}));
    world.add_running("o", owned_by("MachineSet", "other"));
    let template =
        json!({"spec": {"nodeTemplate": annotated(annotation::SUSPEND_UNTIL, "forever")}});
    world.change(Kind::MachineSet, "set", json!({"spec": {"template": template}}));
    world.add_vm("orphan", "nobody");
    world.remove("o");
    world.advance(minutes(120));
    assert!(world.is_gone("o") && world.cloud().vms.contains_key("cloud:///orphan"));

    suspend(&mut world, "none");
    world.advance(minutes(60));
    assert_eq!(world.cloud().vms.len(), 1);
}
