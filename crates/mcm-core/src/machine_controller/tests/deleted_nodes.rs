//! Nodes that are deleted, or missing, one at a time and all at once.

use super::*;

fn member_of(kind: &str, name: &str) -> Value {
    let mut fields = owned_by(kind, name);
    fields["metadata"]["labels"] = json!({"name": null});
    fields
}

/// The running machines `m0`, `m1` and so on, without the label `name`, in two sets of one
/// deployment.
fn pool(size: usize) -> MachineWorld {
    let mut world = world();
    for (set, replicas) in [("set0", size.div_ceil(2)), ("set1", size / 2)] {
        let mut fields = member_of("MachineDeployment", "pool");
        fields["metadata"]["uid"] = json!(set);
        fields["spec"] = json!({"replicas": replicas});
        world.apply(Kind::MachineSet, set, fields);
    }
    for index in 0..size {
        let set = format!("set{}", index % 2);
        world.add_running(&format!("m{index}"), member_of("MachineSet", &set));
    }
    world
}

fn delete_nodes(world: &mut MachineWorld, indexes: impl IntoIterator<Item = usize>) {
    for index in indexes {
        world.delete(Kind::Node, &format!("node-m{index}"));
        world.advance(SignedDuration::from_millis(100));
    }
}

fn deletions(world: &MachineWorld) -> usize {
    world.called("DeleteMachine").len()
}

#[test]
fn a_single_deleted_node_deletes_its_machine_despite_the_replacement_limit() {
    let mut world = pool(5);
    world.add("arriving", member_of("MachineSet", "set0"));
    delete_nodes(&mut world, [1]);
    world.advance(seconds(2));
    assert!(world.is_gone("m1"));
}

#[test]
fn the_machines_of_several_deleted_nodes_are_replaced_one_at_a_time() {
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
        world.add("successor", member_of("MachineSet", "set0"));
        world.advance(minutes(2));
        assert_eq!(deletions(&world), 1, "before it has joined");
        assert!(!world.reported("ReplacementWaiting").is_empty());
        world.register("successor");
        assert_eq!(deletions(&world), 2);
    }
}

#[test]
fn a_second_deleted_node_waits_even_if_the_first_machine_has_just_gone() {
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
    let mut fields = member_of("MachineDeployment", "pool");
    fields["metadata"]["uid"] = json!("new");
    world.apply(Kind::MachineSet, "new", fields);
    world.add("arriving", member_of("MachineSet", "new"));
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
    world.assert_event("OutageSuspected", "deleted together with many others");

    world.remove("m0");
    world.add_running("successor", member_of("MachineSet", "set0"));
    world.restart();
    world.set_ready("m1", "False");
    world.advance(minutes(60));
    assert_eq!((deletions(&world), world.phase("m1")), (1, Phase::Unknown));
}

#[test]
fn the_deleted_nodes_of_vanished_vms_delete_their_machines_at_once() {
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
            world.add_running(&format!("bystander{index}"), member_of("MachineSet", "other"))
        });
        (0..5).for_each(|index| world.set_ready(&format!("m{index}"), ready));
        world.advance(minutes(60));
        assert_eq!(world.reported("Failed").len(), failures, "Ready={ready}");
    }
}

#[test]
fn failed_machines_do_not_count_for_the_brake() {
    let mut world = pool(5);
    for name in ["m0", "m1", "m2"] {
        world.apply(Kind::Machine, name, annotated(annotation::PRESERVE, "when-failed"));
        world.set_ready(name, "Unknown");
        world.advance(minutes(11));
        assert_eq!(world.phase(name), Phase::Failed, "{name}");
    }
}
