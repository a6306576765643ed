//! `load-balancer-drain`: the label on the Node, and the wait before the VM is deleted.

use mcm_api::keys::annotation::{EXCLUDED_SINCE, LOAD_BALANCER_DRAIN};
use mcm_api::keys::label::EXCLUDE_FROM_LOAD_BALANCERS as EXCLUDE;

use super::drain::is_terminating;
use super::*;

fn pool(value: impl Serialize) -> MachineWorld {
    let mut world = world_with(|settings| settings.load_balancer_drain = "1m".to_owned());
    world.apply(Kind::MachineSet, "set", json!({"metadata": {"uid": "set"}, "spec": {}}));
    world.apply(Kind::MachineSet, "set", annotated(LOAD_BALANCER_DRAIN, value));
    world.add_running("m", owned_by("MachineSet", "set"));
    world
}

#[test]
fn the_vm_is_kept_for_the_time_of_the_first_source() {
    let template = json!({"spec": {"nodeTemplate": annotated(LOAD_BALANCER_DRAIN, "2m")}});
    for (case, own, in_template, want) in [
        ("the annotation", Some("30S "), true, 30),
        ("the node template", None, true, 120),
        ("the flag", None, false, 60),
        ("switched off", Some("none"), true, 0),
        ("invalid", Some("30"), false, 7200),
    ] {
        let mut world = pool(own);
        if in_template {
            world.apply(Kind::MachineSet, "set", json!({"spec": {"template": template}}));
        }
        world.remove("m");
        world.advance(minutes(121));
        assert_eq!(world.called("DeleteMachine"), [want], "{case}");
        assert_eq!(world.reported("DeleteBlocked"), [""; 0], "{case}");
    }
    let mut ownerless = running_machine_with(template);
    ownerless.remove("m");
    ownerless.advance(minutes(3));
    assert_eq!(ownerless.called("DeleteMachine"), [120]);
}

#[test]
fn the_wait_runs_beside_the_drain_wherever_the_controller_is_killed() {
    at_every_kill_point(|plans| {
        let mut world = pool("30s");
        world.add_pod("web", "m", json!({}));
        world.delete(Kind::Machine, "m");
        let finished = world.run(plans);
        world.restart_and_run();
        assert!(is_terminating(&world, "web"));
        assert_eq!(world.node("m").label(EXCLUDE), Some("true"));
        world.advance(seconds(20));
        world.end_pod("web");
        world.assert_description("m", "the load balancers have until");
        world.restart();
        world.advance(minutes(1));
        assert_eq!(world.called("DeleteMachine"), [30]);
        finished
    });
}

#[test]
fn only_our_own_record_of_this_deletion_starts_the_wait() {
    let stale = "2020-01-01T00:00:00Z, for the deletion of 2020-01-01T00:00:00Z";
    for (value, want) in [("theirs", "theirs"), ("false", "true")] {
        let mut world = pool("30s");
        world.apply(Kind::Node, "node-m", labelled(EXCLUDE, value));
        world.apply(Kind::Node, "node-m", annotated(EXCLUDED_SINCE, stale));
        world.advance(seconds(100));
        world.remove("m");
        assert_eq!(world.node("m").label(EXCLUDE), Some(want));
        world.advance(minutes(1));
        assert_eq!(world.called("DeleteMachine"), [130]);
    }
}

#[test]
fn the_guard_begins_the_wait_anew_for_a_label_that_was_removed_unseen() {
    let mut world = pool("30s");
    world.remove("m");
    world.lagging.insert(Kind::Node);
    world.apply(Kind::Node, "node-m", labelled(EXCLUDE, Value::Null));
    world.advance(seconds(45));
    world.lagging.clear();
    world.advance(minutes(1));
    assert_eq!(world.called("DeleteMachine"), [60]);
}

#[test]
fn a_dead_node_a_forced_deletion_and_a_removed_setting_end_the_wait() {
    let cases: [(WorldEdit, i64); 3] = [
        (|w| w.set_ready("m", "Unknown"), 300),
        (|w| w.change_machine("m", labelled("force-deletion", "True")), 0),
        (|w| w.change(Kind::MachineSet, "set", annotated(LOAD_BALANCER_DRAIN, "0")), 0),
    ];
    for (edit, want) in cases {
        let mut world = pool("1h");
        world.remove("m");
        edit(&mut world);
        world.advance(minutes(10));
        assert_eq!(world.called("DeleteMachine"), [want]);
    }
}

#[test]
fn no_label_is_set_at_a_pre_drain_hook_or_for_an_update_in_place() {
    let mut world = pool("30s");
    world.change(Kind::Node, "node-m", labelled(label::CANDIDATE_FOR_UPDATE, "true"));
    world.change(Kind::Node, "node-m", labelled(label::SELECTED_FOR_UPDATE, "true"));
    assert_eq!(world.phase("m"), Phase::InPlaceUpdating);
    world.change_machine("m", annotated(PRE_DRAIN_HOOK, ""));
    world.remove("m");
    world.advance(minutes(1));
    assert_eq!(world.node("m").label(EXCLUDE), None);
    world.change_machine("m", annotated(PRE_DRAIN_HOOK, Value::Null));
    world.advance(minutes(1));
    assert_eq!(world.called("DeleteMachine"), [90]);
}
