//! Deleted Nodes and cascading deletions, which must not cost a machine that is to be kept.

use super::*;

fn retaining() -> Value {
    annotated(annotation::EFFECTIVE_RECLAIM_POLICY, "Retain")
}

/// The machine `m` runs in a set that belongs to the deployment `d`.
fn member_of_set() -> MachineWorld {
    let mut world = world();
    let mut set = owned_by("MachineDeployment", "d");
    set["metadata"]["uid"] = json!("s");
    set["metadata"]["finalizers"] = json!([finalizer::MANAGER]);
    world.apply(Kind::MachineDeployment, "d", json!({"metadata": {"uid": "d"}}));
    world.apply(Kind::MachineSet, "s", set);
    world.add_running("m", owned());
    world
}

#[test]
fn a_deleted_node_deletes_only_a_machine_that_would_not_be_preserved_or_retained() {
    let preserve = |value| annotated(annotation::PRESERVE, value);
    let policy = |value| annotated(annotation::RECLAIM_POLICY, value);
    let automatic = json!({"spec": {"autoPreserveFailedMachineMax": 1}});
    // Whether the machine stays if its Node was healthy, and if it was not.
    for (kind, name, fields, want) in [
        (Kind::MachineSet, "s", policy("Delete"), [false, false]),
        (Kind::MachineSet, "s", retaining(), [false, true]),
        (Kind::MachineSet, "s", policy("Retain"), [false, true]),
        (Kind::MachineDeployment, "d", policy("Retain"), [false, true]),
        (Kind::MachineSet, "s", automatic, [false, true]),
        (Kind::Machine, "m", preserve("false"), [false, false]),
        (Kind::Machine, "m", preserve("when-failed"), [false, true]),
        (Kind::Node, "node-m", preserve("when-failed"), [false, true]),
        (Kind::Machine, "m", preserve("now"), [true, true]),
        (Kind::Node, "node-m", preserve("now"), [true, true]),
    ] {
        let stays = ["True", "False"].map(|ready| {
            let mut world = member_of_set();
            // All of it happens at once, and the watch of sets does not show it.
            world.lagging.insert(Kind::MachineSet);
            world.apply(kind, name, fields.clone());
            let conditions = json!([{"type": "Ready", "status": ready}]);
            world.apply(Kind::Node, "node-m", json!({"status": {"conditions": conditions}}));
            world.delete(Kind::Node, "node-m");
            world.advance(minutes(5));
            assert!(world.all::<Node>().is_empty(), "{fields}");
            world.cloud().vms.len() == 1 && !world.machine("m").is_deleting()
        });
        assert_eq!(stays, want, "{kind:?}: {fields}");
    }
}

#[test]
fn a_node_that_recovers_after_its_deletion_does_not_delete_a_protected_machine() {
    let preserved = (Kind::Machine, "m", annotated(annotation::PRESERVE, "when-failed"));
    for (kind, name, fields) in [preserved, (Kind::MachineSet, "s", retaining())] {
        for minutes_down in [0, 1] {
            let mut world = member_of_set();
            world.change(kind, name, fields.clone());
            world.set_ready("m", "False");
            world.advance(minutes(minutes_down));
            let ready = json!([{"type": "Ready", "status": "True"}]);
            world.delete(Kind::Node, "node-m");
            world.apply(Kind::Node, "node-m", json!({"status": {"conditions": ready}}));
            world.restart();
            world.advance(seconds(10));
            assert!(world.all::<Node>().is_empty(), "{fields}");
            world.register("m");
            assert_eq!((world.phase("m"), world.cloud().vms.len()), (Phase::Running, 1));
        }
    }
}

#[test]
fn a_nodes_request_outlasts_its_deletion_and_returns_with_it() {
    let mut world = member_of_set();
    set_preserve(&mut world, Kind::Machine, "false");
    world.refuse("patch Machine", Cause::Rejected);
    world.apply(Kind::Node, "node-m", annotated(annotation::PRESERVE, "now"));
    world.delete(Kind::Node, "node-m");
    world.advance(seconds(5));
    world.stop_refusing_and_wait(minutes(5));
    assert!(world.all::<Node>().is_empty() && world.phase("m") == Phase::Failed);
    let until = expiry(&world).unwrap();

    world.register("m");
    assert_eq!(world.node("m").annotation(annotation::PRESERVE), Some("now"));
    assert_eq!((world.phase("m"), expiry(&world)), (Phase::Running, Some(until)));
}

#[test]
fn only_the_garbage_collectors_deletion_of_an_unhealthy_machine_is_held() {
    fn delete_set(world: &mut MachineWorld) {
        let foreground = finalizers(&[finalizer::MANAGER, finalizer::FOREGROUND_DELETION]);
        world.apply(Kind::MachineSet, "s", foreground);
        world.delete(Kind::MachineSet, "s");
    }
    let cascade: WorldEdit = |world| {
        delete_set(world);
        world.delete(Kind::Machine, "m");
    };
    let by_hand: WorldEdit = |world| world.delete(Kind::Machine, "m");
    let by_hand_first: WorldEdit = |world| {
        world.delete(Kind::Machine, "m");
        world.now += seconds(1);
        delete_set(world);
    };
    let forced = labelled(label::FORCE_DELETION, "True");
    for (case, retains, unhealthy_for, fields, deletion, is_held) in [
        ("failed", true, Some(60), json!({}), cascade, true),
        ("unknown", true, Some(1), json!({}), cascade, true),
        ("healthy", true, None, json!({}), cascade, false),
        ("under Delete", false, Some(60), json!({}), cascade, false),
        ("torn down by Gardener", true, Some(60), forced.clone(), cascade, false),
        ("deleted by a person", true, Some(60), json!({}), by_hand, false),
        ("deleted before its set", true, Some(60), json!({}), by_hand_first, false),
    ] {
        let mut world = member_of_set();
        world.lagging.insert(Kind::MachineSet);
        world.apply(Kind::MachineSet, "s", if retains { retaining() } else { json!({}) });
        world.apply(Kind::Machine, "m", fields);
        if let Some(span) = unhealthy_for {
            world.set_ready("m", "False");
            world.advance(seconds(span));
        }
        deletion(&mut world);
        world.advance(minutes(10));
        assert_eq!(world.cloud().vms.len(), usize::from(is_held), "{case}");
        if is_held {
            world.erase(Kind::MachineSet, "s");
            world.restart();
            world.advance(minutes(600));
            world.assert_description("m", "label the Machine force-deletion=True");
            assert_eq!(world.node("m").annotation(annotation::HELD_FOR), Some("retention"));
            world.change_machine("m", forced.clone());
            world.advance(minutes(10));
            assert!(world.is_gone("m") && world.cloud().vms.is_empty(), "{case}");
        }
    }
}

#[test]
fn a_set_can_tell_that_a_vm_has_vanished() {
    let mut world = member_of_set();
    world.cloud().vms.clear();
    world.change_machine("m", json!({"spec": {"healthTimeout": "1h"}}));
    world.set_ready("m", "Unknown");
    assert!(!crate::domain::retention::has_no_vm(&world.machine("m"), None));
    world.advance(minutes(5));
    assert!(crate::domain::retention::has_no_vm(&world.machine("m"), None));
}
