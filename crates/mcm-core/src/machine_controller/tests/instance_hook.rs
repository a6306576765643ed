//! Upstream's hook `suspend-instance-deletion`, and the condition that its owners wait for.

use super::*;

const HOOK: &str = "suspend-instance-deletion.node.machine.sapcloud.io/etcd";

/// The status and message of the condition `InstanceDeletionSuspended`.
fn condition(world: &MachineWorld) -> Option<String> {
    let mut all = world.machine("m").status?.conditions.into_iter();
    let found = all.find(|it| it.type_ == "InstanceDeletionSuspended")?;
    Some(format!("{} {}", found.status, found.message.unwrap_or_default()))
}

#[test]
fn the_condition_is_true_from_the_end_of_the_drain_until_the_hook_is_removed() {
    let mut world = running_machine_with(annotated(HOOK, "gardenlet"));
    world.add_pod("web", "m", json!({}));
    world.remove("m");
    world.advance(seconds(20));
    assert_eq!(condition(&world), None);
    world.end_pod("web");
    let want = "True Instance Deletion suspended by gardenlet for etcd.";
    assert_eq!(condition(&world).as_deref(), Some(want));
    world.assert_description("m", HOOK);

    let writes = world.writes();
    world.restart();
    world.advance(minutes(600));
    assert_eq!((world.writes(), world.cloud().vms.len()), (writes, 1));
    assert_eq!(world.state("m"), "Terminating Delete/Processing");

    world.hang("DeleteMachine");
    world.change_machine("m", annotated(HOOK, Value::Null));
    assert_eq!(condition(&world).as_deref(), Some("False "));
    assert_eq!(world.called("DeleteMachine").len(), 1);
}

#[test]
fn nothing_gets_round_the_hook() {
    let cases: [(&str, WorldEdit); 4] = [
        ("the force label", |w| w.change_machine("m", labelled("force-deletion", "True"))),
        ("an empty owner", |w| w.change_machine("m", annotated(HOOK, ""))),
        ("a deleted Node", |w| w.delete(Kind::Node, "node-m")),
        ("a twin", |w| w.add_vm("twin", "m")),
    ];
    for (case, edit) in cases {
        let mut world = running_machine_with(annotated(HOOK, "gardenlet"));
        edit(&mut world);
        world.advance(minutes(60));
        world.remove("m");
        world.advance(minutes(60));
        assert_eq!(world.called("DeleteMachine"), [0; 0], "{case}");
        assert!(condition(&world).is_some_and(|it| it.starts_with("True")), "{case}");
        world.change_machine("m", annotated(HOOK, Value::Null));
        world.advance(minutes(60));
        assert!(world.is_gone("m") && world.cloud().vms.is_empty(), "{case}");
    }
}

#[test]
fn a_hook_that_the_cache_has_yet_to_show_keeps_the_vm() {
    let mut world = running_with_pod("web");
    world.remove("m");
    world.lagging.insert(Kind::Machine);
    world.apply(Kind::Machine, "m", annotated(HOOK, "gardenlet"));
    world.end_pod("web");
    world.advance(minutes(5));
    assert_eq!(world.called("DeleteMachine"), [0; 0]);
}

#[test]
fn other_spellings_of_the_hook_are_warned_of() {
    for key in [
        "suspend-instance-deletion.node.machine.sapcloud.io",
        "suspend-instance-deletion.machine.sapcloud.io/etcd",
        "node.machine.sapcloud.io.suspend-instance-deletion/etcd",
    ] {
        let world = running_machine_with(annotated(key, "gardenlet"));
        world.assert_event("DoubtfulKey", "deletion.node.machine.sapcloud.io/NAME?");
    }
}
