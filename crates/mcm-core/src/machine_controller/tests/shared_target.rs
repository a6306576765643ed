//! Two installations with one target cluster.

use super::*;

const MANAGED: (Value, bool) = (Value::Null, true);

fn released() -> (Value, bool) {
    (json!("1"), false)
}

/// A ready Node that some installation manages, or has managed.
fn add_claimed_node(world: &mut MachineWorld, name: &str, cloud: &str) {
    let mut node = ready_on(&format!("{cloud}:///{name}"));
    node["metadata"] =
        json!({"labels": {label::MACHINE_NAME: name}, "finalizers": [finalizer::NODE]});
    world.change(Kind::Node, &format!("node-{name}"), node);
}

fn silence(world: &mut MachineWorld, name: &str) {
    let status = json!({"conditions": [{"type": "Ready", "status": "Unknown"}]});
    world.change(Kind::Node, &format!("node-{name}"), json!({"status": status}));
}

fn gardeners_labels() -> Value {
    labelled(label::NODE_AGENT_SECRET, "gardener-node-agent-pool")
}

fn add_gardeners_set(world: &mut MachineWorld) {
    let template = json!({"spec": {"nodeTemplate": gardeners_labels()}});
    world.apply(Kind::MachineSet, "pool", json!({"spec": {"template": template}}));
}

fn silence_both_and_restart(world: &mut MachineWorld) {
    ["a", "b"].into_iter().for_each(|name| silence(world, name));
    world.restart_and_run();
}

fn set_marks(world: &mut MachineWorld, name: &str, (mark, is_held): (Value, bool)) {
    let mut node = annotated(annotation::NOT_MANAGED, mark);
    node["metadata"]["finalizers"] = json!(Vec::from_iter(is_held.then_some(finalizer::NODE)));
    world.change(Kind::Node, &format!("node-{name}"), node);
}

#[test]
fn the_nodes_of_another_installation_are_never_written() {
    let cases: [(&str, WorldEdit); 7] = [
        ("they work", |_| {}),
        ("all go silent", |it| ["a", "b"].into_iter().for_each(|name| silence(it, name))),
        ("one is dead when we start", |it| {
            silence(it, "a");
            it.restart_and_run();
        }),
        ("all are dead when we start", silence_both_and_restart),
        ("all are dead, and only the other is Gardener's", |it| {
            it.change(Kind::Node, "node-a", gardeners_labels());
            silence_both_and_restart(it);
        }),
        ("all are dead, and only we are Gardener's", |it| {
            add_gardeners_set(it);
            silence_both_and_restart(it);
        }),
        ("one is held in its deletion", |it| {
            silence(it, "a");
            it.delete(Kind::Node, "node-a");
        }),
    ];
    for (case, edit) in cases {
        let mut world = running_machine();
        ["a", "b"].into_iter().for_each(|name| add_claimed_node(&mut world, name, "other"));
        world.change(Kind::Node, "node-static", ready_on("metal:///static"));
        world.advance(minutes(30));
        edit(&mut world);
        world.advance(minutes(120));
        assert_eq!(
            world.count("patch Node node-a") + world.count("patch Node node-b"),
            0,
            "{case}"
        );
        assert_eq!(world.node_management("static"), released(), "{case}");
        assert_eq!(world.count("patch Node node-static"), 1, "{case}");
    }
}

#[test]
fn a_node_that_our_machine_has_left_is_released() {
    let cases: [(&str, WorldEdit); 4] = [
        ("its Machine was seen to go", |it| {
            add_claimed_node(it, "theirs", "other");
            it.fail("ListMachines", Code::Unimplemented);
            it.add_running("left", json!({}));
            it.hang("DeleteMachine");
            it.delete(Kind::Machine, "left");
            it.change(Kind::Machine, "left", finalizers(&[]));
        }),
        ("the driver lists its VM", |it| {
            add_claimed_node(it, "theirs", "other");
            add_claimed_node(it, "left", "cloud");
            it.add_vm("left", "left");
            it.add_pod("db", "left", json!({}));
        }),
        ("the driver lists its VM with the ID spelt another way", |it| {
            add_claimed_node(it, "theirs", "other");
            add_claimed_node(it, "left", "cloud");
            it.add_vm("eu1.left", "left");
            it.add_pod("db", "left", json!({}));
        }),
        ("it is dead, Gardener counts it, and no other installation shows", |it| {
            add_gardeners_set(it);
            add_claimed_node(it, "left", "cloud");
            it.change(Kind::Node, "node-left", gardeners_labels());
            it.advance(minutes(21));
            silence(it, "left");
        }),
    ];
    for (case, arrange) in cases {
        let mut world = running_machine();
        arrange(&mut world);
        world.advance(minutes(30));
        assert_eq!(world.node_management("left"), released(), "{case}");
    }
}

#[test]
fn a_dead_node_of_unknown_origin_can_be_deleted() {
    let mut world = running_machine();
    add_claimed_node(&mut world, "left", "cloud");
    silence(&mut world, "left");
    world.advance(minutes(30));
    assert_eq!(world.node_management("left"), MANAGED);
    world.delete(Kind::Node, "node-left");
    world.advance(seconds(1));
    assert!(world.json(Kind::Node, "node-left").is_null());
}

#[test]
fn a_mark_that_is_removed_again_and_again_is_given_up() {
    let mut world = world();
    world.change(Kind::Node, "node-old", ready_on("other:///old"));
    world.advance(minutes(20));
    for _ in 0..10 {
        set_marks(&mut world, "old", (Value::Null, false));
        world.advance(minutes(15));
    }
    assert_eq!(world.count("patch Node node-old"), 3);
}

#[test]
fn our_node_is_reclaimed_from_a_periodic_rival_and_left_to_an_instant_one_for_an_hour() {
    let mut world = running_machine();
    for _ in 0..10 {
        set_marks(&mut world, "m", released());
        assert_eq!(world.node_management("m"), MANAGED);
        world.advance(minutes(15));
    }
    assert!(world.reported("NodeContested").is_empty());

    let before = world.count("patch Node node-m");
    (0..10).for_each(|_| set_marks(&mut world, "m", released()));
    world.advance(minutes(40));
    assert!(world.count("patch Node node-m") - before <= 3);
    assert_eq!(world.node_management("m"), released());
    assert!(!world.reported("NodeContested").is_empty());
    world.advance(minutes(21));
    assert_eq!(world.node_management("m"), MANAGED);
}
