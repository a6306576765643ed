//! What is written to a Node, what its deletion causes, and the finalizers of classes.

use super::*;

#[test]
fn the_node_follows_the_template_and_the_virtual_capacity() {
    let class = |extra: Value| {
        let capacity = json!({"cpu": 2, "gpu": 0, "memory": "1Gi"});
        json!({"nodeTemplate": {
            "capacity": capacity, "instanceType": "s", "region": "r", "zone": "z",
            "virtualCapacity": extra,
        }})
    };
    let mut world = world();
    world.apply(Kind::MachineClass, "small", class(json!({"example.com/dongle": 2})));
    let taints = json!([{"key": "k", "effect": "NoSchedule", "timeAdded": "2029-01-01T00:00:00Z"}]);
    let template = json!({"metadata": {"labels": {"a": "1"}}, "spec": {"taints": taints}});
    world.add_running("m", json!({"spec": {"nodeTemplate": template}}));
    let node = world.json(Kind::Node, "node-m");
    let labels = json!({"a": "1", "node.gardener.cloud/machine-name": "m"});
    assert_eq!(node["metadata"]["labels"], labels);
    assert_eq!(node["metadata"]["finalizers"], json!([finalizer::NODE]));
    assert_eq!(&node["spec"]["taints"], &taints);
    assert_eq!(&node["status"]["capacity"]["example.com/dongle"], &json!("2"));
    let record = &node["metadata"]["annotations"][annotation::LAST_APPLIED_VIRTUAL_CAPACITY];
    assert_eq!(record, r#"{"example.com/dongle":"2"}"#);

    let status = json!({"capacity": {"cpu": "2"}, "images": [{}]});
    world.apply(Kind::Node, "node-m", json!({"status": status}));
    world.apply(Kind::Machine, "m", json!({"spec": {"nodeTemplate": null}}));
    world.change(Kind::MachineClass, "small", json!({"nodeTemplate": null}));
    let node = world.json(Kind::Node, "node-m");
    assert_eq!(node["metadata"]["labels"], json!({"node.gardener.cloud/machine-name": "m"}));
    assert_eq!(node["spec"]["taints"], json!(null));
    assert_eq!(&node["status"]["capacity"], &json!({"cpu": "2"}));
    assert_eq!(&node["status"]["images"], &json!([{}]));
    assert_eq!(world.node("m").annotation(annotation::LAST_APPLIED_VIRTUAL_CAPACITY), None);
}

#[test]
fn a_node_that_refuses_its_template_is_reported_and_still_health_checked() {
    let mut world = world();
    world.refuse("patch Node", Cause::Rejected);
    world.add_running("m", json!({}));
    assert_eq!(world.reported("NodeSyncFailed").len(), 1);
}

#[test]
fn deleting_a_node_deletes_its_machine_after_a_drain() {
    let mut world = running_with_pod("web");
    world.delete(Kind::Node, "node-m");
    world.run_until_idle();
    assert_eq!((world.phase("m"), world.count("evict")), (Phase::Terminating, 1));
    world.end_pod("web");
    assert!(world.is_gone("m") && world.all::<Node>().is_empty());
}

#[test]
fn a_vanished_node_deletes_its_machine_only_if_we_saw_it_go() {
    for watching in [true, false] {
        let mut world = running_machine();
        if !watching {
            world.restart();
        }
        world.erase(Kind::Node, "node-m");
        world.run_until_idle();
        assert_eq!(world.is_gone("m"), watching);
        if !watching {
            world.assert_description("m", "Node object went missing.");
        }
    }
}

#[test]
fn a_node_whose_name_has_passed_to_another_machine_is_left_to_that_one() {
    let mut world = running_machines(&["new"]);
    world.add_pod("database", "new", json!({}));
    let mut old = labelled("node", "node-new");
    old["spec"] = json!({"providerID": "cloud:///long-gone"});
    old["status"] = json!({"currentStatus": {"phase": "Running"}});
    world.add("old", old);
    assert_eq!(world.phase("old"), Phase::Unknown);
    world.remove("old");
    assert!(world.is_gone("old"));
    assert_eq!((world.phase("new"), world.count("evict")), (Phase::Running, 0));
}

#[test]
fn a_class_and_its_secret_are_held_while_they_are_needed() {
    let mut world = world();
    world.apply(Kind::Secret, "cloud", finalizers(&["theirs"]));
    world.add_running("m", json!({}));
    world.delete(Kind::Secret, "cloud");
    world.delete(Kind::MachineClass, "small");
    world.run_until_idle();
    assert!(world.has(Kind::MachineClass, "small"));
    world.remove("m");
    assert!(world.cloud().vms.is_empty() && !world.has(Kind::MachineClass, "small"));
    assert_eq!(world.json(Kind::Secret, "cloud")["metadata"]["finalizers"], json!(["theirs"]));
}

#[test]
fn a_class_is_not_released_from_a_stale_cache() {
    let mut world = running_machines(&["a"]);
    world.delete(Kind::MachineClass, "small");
    world.add_pod("web", "a", json!({}));
    world.remove("a");
    world.lagging.insert(Kind::Machine);
    world.declare("b", json!({}));
    world.end_pod("web");
    world.advance(seconds(2));
    assert!(world.is_gone("a") && world.has(Kind::MachineClass, "small"));
}
