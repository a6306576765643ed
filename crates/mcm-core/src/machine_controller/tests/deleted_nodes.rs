//! Nodes that are deleted, or missing, one at a time and all at once.

use mcm_api::keys::finalizer;

use super::*;

fn owned_by(kind: &str, name: &str) -> Value {
    let owner =
        json!({"apiVersion": "v1", "kind": kind, "name": name, "uid": name, "controller": true});
    json!({"metadata": {"ownerReferences": [owner], "labels": {"name": null}}})
}

/// The running machines `m0`, `m1` and so on, without the label `name`, in two sets of one deployment.
fn pool(size: usize) -> World {
    let mut world = world();
    for (set, replicas) in [("set0", size.div_ceil(2)), ("set1", size / 2)] {
        let mut fields = owned_by("MachineDeployment", "pool");
        fields["metadata"]["uid"] = json!(set);
        fields["spec"] = json!({"replicas": replicas});
        world.apply(Kind::MachineSet, set, fields);
    }
    for index in 0..size {
        world.add_running(
            &format!("m{index}"),
            owned_by("MachineSet", &format!("set{}", index % 2)),
        );
    }
    world
}

fn delete_nodes(world: &mut World, indexes: impl IntoIterator<Item = usize>) {
    for index in indexes {
        world.delete(Kind::Node, &format!("node-m{index}"));
        world.advance(jiff::SignedDuration::from_millis(100));
    }
}

fn deletions(world: &World) -> usize {
    world.called("DeleteMachine").len()
}

#[test]
fn one_deleted_node_takes_its_machine_whatever_else_goes_on() {
    let mut world = pool(5);
    world.add("arriving", owned_by("MachineSet", "set0"));
    delete_nodes(&mut world, [1]);
    world.advance(seconds(2));
    assert!(world.is_gone("m1"));
}

#[test]
fn several_deleted_nodes_take_their_machines_each_after_the_last_ones_successor() {
    for (pause, restarts) in [(0, false), (0, true), (60, false)] {
        let mut world = pool(6);
        delete_nodes(&mut world, [0]);
        world.advance(seconds(pause));
        delete_nodes(&mut world, [1]);
        world.advance(minutes(2));
        if restarts {
            world.restart();
        }
        world.advance(minutes(2));
        assert_eq!(deletions(&world), 1, "before there is a successor");
        world.add("successor", owned_by("MachineSet", "set0"));
        world.advance(minutes(2));
        assert_eq!(deletions(&world), 1, "before it has joined");
        assert!(!world.reported("ReplacementWaiting").is_empty());
        world.register("successor");
        assert_eq!(deletions(&world), 2);
    }
}

#[test]
fn a_deleted_node_is_no_single_one_because_the_other_machine_has_just_gone() {
    let mut world = pool(6);
    world.delete(Kind::Machine, "m0");
    world.delete(Kind::Node, "node-m0");
    world.delete(Kind::Node, "node-m1");
    world.restart();
    world.advance(minutes(5));
    assert!(world.is_gone("m0") && !world.machine("m1").is_deleting());
}

#[test]
fn the_limit_counts_the_machines_of_a_set_that_the_watch_has_yet_to_show() {
    let mut world = pool(2);
    world.lagging.insert(Kind::MachineSet);
    let mut fields = owned_by("MachineDeployment", "pool");
    fields["metadata"]["uid"] = json!("new");
    world.apply(Kind::MachineSet, "new", fields);
    world.add("arriving", owned_by("MachineSet", "new"));
    world.set_ready("m0", "False");
    world.advance(minutes(15));
    assert_eq!(world.phase("m0"), Phase::Unknown);
}

#[test]
fn as_many_deleted_nodes_as_the_brake_needs_wait_for_a_person() {
    let mut world = pool(3);
    delete_nodes(&mut world, 0..3);
    world.advance(minutes(60));
    assert_eq!(deletions(&world), 0);
    assert!(world.node("m0").has_finalizer(finalizer::NODE));
    assert!(world.reported("OutageSuspected")[0].contains("deleted together with many others"));

    world.remove("m0");
    world.add_running("successor", owned_by("MachineSet", "set0"));
    world.restart();
    world.set_ready("m1", "False");
    world.advance(minutes(60));
    assert_eq!((deletions(&world), world.phase("m1")), (1, Phase::Unknown));
}

#[test]
fn the_deleted_nodes_of_vanished_vms_take_their_machines_at_once() {
    let mut world = pool(4);
    world.cloud().vms.clear();
    (0..4).for_each(|index| world.set_ready(&format!("m{index}"), "Unknown"));
    delete_nodes(&mut world, 0..4);
    world.advance(seconds(5));
    assert!(world.all::<Machine>().is_empty());
}

#[test]
fn missing_nodes_engage_the_brake() {
    let mut world = pool(3);
    world.restart();
    (0..3).for_each(|index| world.erase(Kind::Node, &format!("node-m{index}")));
    world.advance(minutes(60));
    assert!(world.reported("Failed").is_empty() && !world.reported("OutageSuspected").is_empty());
}

#[test]
fn the_replacement_limit_and_the_brake_go_by_the_owner() {
    for (ready, failures) in [("False", 1), ("Unknown", 0)] {
        let mut world = pool(5);
        (0..6).for_each(|index| {
            world.add_running(&format!("bystander{index}"), owned_by("MachineSet", "other"))
        });
        (0..5).for_each(|index| world.set_ready(&format!("m{index}"), ready));
        world.advance(minutes(60));
        assert_eq!(world.reported("Failed").len(), failures, "Ready={ready}");
    }
}

#[test]
fn failed_machines_do_not_count_for_the_brake() {
    let mut world = pool(5);
    let preserve = json!({"annotations": {mcm_api::keys::annotation::PRESERVE: "when-failed"}});
    for name in ["m0", "m1", "m2"] {
        world.apply(Kind::Machine, name, json!({"metadata": preserve}));
        world.set_ready(name, "Unknown");
        world.advance(minutes(11));
        assert_eq!(world.phase(name), Phase::Failed, "{name}");
    }
}
