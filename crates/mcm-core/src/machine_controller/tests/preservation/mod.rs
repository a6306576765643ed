//! What preservation and retention do to a Machine and its Node.

use jiff::Timestamp;
use mcm_api::keys::{annotation, finalizer, label, taint};

use super::*;

mod periods;
mod protection;

fn mode(world: &mut World, kind: Kind, value: impl serde::Serialize) {
    let name = if kind == Kind::Node { "node-m" } else { "m" };
    world.change(kind, name, json!({"metadata": {"annotations": {annotation::PRESERVE: value}}}));
}

fn expiry(world: &World) -> Option<Timestamp> {
    world.machine("m").status_or_empty().current_status.preserve_expiry_time.clone().map(|t| t.0)
}

/// Whether the Node is held and tainted, and the status of its condition.
fn marks(world: &World) -> (bool, bool, Value) {
    let node = world.node("m");
    let held = node.annotation(annotation::SCALE_DOWN_DISABLED).is_some();
    let tainted =
        node.spec.unwrap().taints.unwrap_or_default().iter().any(|t| t.key == taint::PRESERVED);
    (held, tainted, world.condition("m", "Preserved")["status"].clone())
}

fn message(world: &World) -> String {
    world.condition("m", "Preserved")["message"].as_str().unwrap_or_default().to_owned()
}

fn owned() -> Value {
    let owner = json!({"apiVersion": "v1", "kind": "MachineSet", "name": "s", "uid": "s", "controller": true});
    json!({"metadata": {"ownerReferences": [owner]}, "spec": {"healthTimeout": "1m", "machinePreserveTimeout": "1h"}})
}

fn break_down(world: &mut World) {
    world.set_ready("m", "False");
    world.advance(minutes(1));
    assert_eq!(world.phase("m"), Phase::Failed);
}

#[test]
fn a_machine_is_preserved_fails_recovers_fails_again_and_expires() {
    let mut world = world();
    world.add_running("m", owned());
    world.apply(Kind::Node, "node-m", json!({"spec": {"unschedulable": true}}));
    mode(&mut world, Kind::Node, "now");
    assert_eq!(marks(&world), (true, false, json!("True")));
    assert_eq!(message(&world), "Machine preserved until 2030-01-01 01:00:00 +0000 UTC.");
    assert_eq!(world.condition("m", "Preserved")["reason"], "Preserved by user.");

    for pod in ["first", "second"] {
        world.add_pod(pod, "m", json!({}));
        break_down(&mut world);
        assert!(!message(&world).contains("drained"));
        world.end_pod(pod);
        assert_eq!(marks(&world), (true, true, json!("True")));
        assert!(message(&world).starts_with("Preserved node drained successfully. Machine"));
        if pod == "first" {
            world.set_ready("m", "True");
            assert_eq!(
                (world.phase("m"), marks(&world)),
                (Phase::Running, (true, false, json!("True")))
            );
        }
    }
    assert_eq!(world.count("evict"), 2);

    world.advance(minutes(58));
    assert_eq!(marks(&world), (false, false, json!("False")));
    assert_eq!(expiry(&world), Some(START + minutes(60)), "the set must see that it has expired");
    assert_eq!(world.node("m").annotation(annotation::PRESERVE), None);
    assert_eq!(world.machine("m").annotation(annotation::LAST_APPLIED_NODE_PRESERVE), None);
    assert_eq!(world.node("m").spec.unwrap().unschedulable, Some(true));
}

#[test]
fn a_recovery_ends_the_preservation_and_spends_only_an_automatic_wish() {
    for (value, remains) in [("when-failed", true), ("auto-preserved", false)] {
        let mut world = world();
        world.add_running("m", owned());
        break_down(&mut world);
        mode(&mut world, Kind::Machine, value);
        assert!(expiry(&world).is_some());
        world.set_ready("m", "True");
        assert_eq!((expiry(&world), marks(&world)), (None, (false, false, json!("False"))));
        assert_eq!(world.machine("m").annotation(annotation::PRESERVE).is_some(), remains);
    }
}

#[test]
fn a_withdrawal_on_the_node_is_noticed_across_a_restart() {
    let mut world = world();
    world.add_running("m", owned());
    mode(&mut world, Kind::Node, "now");
    world.restart();
    mode(&mut world, Kind::Node, Value::Null);
    assert_eq!((expiry(&world), marks(&world)), (None, (false, false, json!("False"))));
    mode(&mut world, Kind::Machine, "now");
    assert!(expiry(&world).is_some());
}

#[test]
fn a_kill_after_any_step_moves_no_expiry_and_leaves_no_trace() {
    for plans in 0.. {
        let mut world = world();
        world.add_running("m", owned());
        break_down(&mut world);
        let mut finished = true;
        for value in ["when-failed", "false"] {
            world.apply(
                Kind::Node,
                "node-m",
                json!({"metadata": {"annotations": {annotation::PRESERVE: value}}}),
            );
            finished &= world.run(plans);
            let before = expiry(&world);
            world.restart();
            world.now += seconds(7);
            world.run_until_idle();
            if value == "false" {
                assert_eq!((expiry(&world), marks(&world)), (None, (false, false, json!("False"))));
            } else {
                assert!(before.is_none_or(|before| Some(before) == expiry(&world)));
                assert_eq!(marks(&world), (true, true, json!("True")), "after {plans} plans");
            }
        }
        if finished {
            break;
        }
    }
}

#[test]
fn preserving_restarts_no_timeout_and_creation_errors_keep_the_expiry() {
    let mut world = world();
    world.add_running("n", json!({}));
    world.set_ready("n", "False");
    world.fail("CreateMachine", Code::Unavailable);
    world.add("m", json!({"metadata": {"labels": {"name": "other"}}}));
    world.advance(minutes(5));
    mode(&mut world, Kind::Machine, "now");
    world.change(
        Kind::Machine,
        "n",
        json!({"metadata": {"annotations": {annotation::PRESERVE: "now"}}}),
    );
    world.advance(minutes(5));
    assert_eq!(world.phase("n"), Phase::Failed);
    world.advance(minutes(30));
    assert_eq!(
        (world.phase("m"), expiry(&world)),
        (Phase::Failed, Some(START + minutes(5 + 96 * 60)))
    );
}

#[test]
fn a_persons_own_hold_survives() {
    let mut world = world();
    world.add_running("m", owned());
    let own = json!({"metadata": {"annotations": {annotation::SCALE_DOWN_DISABLED: "true"}}});
    world.apply(Kind::Node, "node-m", own);
    mode(&mut world, Kind::Machine, "now");
    world.advance(minutes(61));
    assert_eq!((expiry(&world), marks(&world)), (None, (true, false, json!("False"))));
}

#[test]
fn a_mistyped_wish_is_reported_and_keeps_the_failed_machine() {
    let mut world = world();
    world.add_running("m", owned());
    mode(&mut world, Kind::Node, "yes");
    assert!(
        world.reported("InvalidAnnotation")[0]
            .contains("Valid values are now, when-failed and false")
    );
    assert_eq!(expiry(&world), None);
    break_down(&mut world);
    assert!(expiry(&world).is_some());
}

#[test]
fn a_drain_that_fails_shows_on_the_node_and_is_tried_again() {
    let mut world = world();
    world.add_running("m", owned());
    world.add_pod("web", "m", json!({}));
    world.refuse("evict", Cause::Rejected);
    mode(&mut world, Kind::Machine, "when-failed");
    break_down(&mut world);
    assert_eq!(marks(&world), (true, true, json!("False")));
    assert!(message(&world).starts_with("Preserved node could not be drained."));
    world.advance(minutes(5));
    assert!(message(&world).starts_with("Preserved node drained successfully."));
    assert_eq!(world.state("m"), "Failed HealthCheck/Failed");
}

fn retain(world: &mut World) {
    let metadata = json!({"ownerReferences": null, "labels": {label::RETAINED_FROM: "pool"}});
    world.change(Kind::Machine, "m", json!({"metadata": metadata}));
}

#[test]
fn a_retained_machine_stays_apart_and_outlives_its_node() {
    let mut world = world();
    world.add_running("m", owned());
    world.add_pod("web", "m", json!({}));
    break_down(&mut world);
    retain(&mut world);
    world.end_pod("web");
    world.set_ready("m", "True");
    world.advance(minutes(600));
    assert_eq!((world.count("evict"), marks(&world)), (1, (true, true, json!("True"))));
    let node = world.node("m");
    assert_eq!(
        (node.annotation(annotation::NOT_MANAGED), node.has_finalizer(finalizer::NODE)),
        (Some("1"), false)
    );

    world.delete(Kind::Node, "node-m");
    world.advance(minutes(600));
    assert_eq!(world.cloud().vms.len(), 1);
    world.remove("m");
    assert!(world.cloud().vms.is_empty());
}

#[test]
fn a_hold_and_a_taint_that_the_machine_has_forgotten_are_removed() {
    for reason in ["retention", "preservation"] {
        let mut world = world();
        world.add_running("m", owned());
        let annotations = json!({
            annotation::SCALE_DOWN_DISABLED: "true",
            annotation::SCALE_DOWN_DISABLED_BY_MCM: "true",
            annotation::HELD_FOR: reason,
        });
        let taints = json!([{"key": mcm_api::keys::taint::PRESERVED, "effect": "NoSchedule"}]);
        let left = json!({"metadata": {"annotations": annotations}, "spec": {"taints": taints}});
        world.change(Kind::Node, "node-m", left);
        assert_eq!(marks(&world), (false, false, Value::Null), "{reason}");
    }
}

#[test]
fn a_retained_node_can_be_deleted_whenever_it_returns() {
    let mut world = world_with(|settings| settings.delete_retained_nodes = true);
    world.add_running("m", owned());
    world.add_pod("web", "m", json!({}));
    break_down(&mut world);
    retain(&mut world);
    assert_eq!(world.all::<Node>().len(), 1);
    world.end_pod("web");
    assert!(world.all::<Node>().is_empty());
    world.register("m");
    assert!(world.all::<Node>().is_empty() && !world.machine("m").is_deleting());
}

#[test]
fn a_machine_that_awaits_retention_is_held_blocks_nobody_and_outlives_its_node() {
    let mut world = world();
    world.add_running("m", owned());
    world.add_running("n", owned());
    break_down(&mut world);
    world.change(
        Kind::Machine,
        "m",
        json!({"metadata": {"annotations": {annotation::AWAITING_RETENTION: "true"}}}),
    );
    assert_eq!(world.node("m").annotation(annotation::HELD_FOR), Some("retention"));
    world.set_ready("n", "False");
    world.delete(Kind::Node, "node-m");
    world.advance(minutes(1));
    assert_eq!((world.phase("n"), world.all::<Node>().len()), (Phase::Failed, 1));
    assert!(!world.machine("m").is_deleting());
}

/// Recreates the Machine as a migration does: with its metadata and spec, and no status.
fn migrate(world: &mut World) {
    let saved = world.json(Kind::Machine, "m");
    let (labels, annotations) = (&saved["metadata"]["labels"], &saved["metadata"]["annotations"]);
    world.restart();
    world.erase(Kind::Machine, "m");
    world.now += minutes(5);
    let metadata = json!({"labels": labels, "annotations": annotations});
    world.add("m", json!({"metadata": metadata, "spec": saved["spec"]}));
}

#[test]
fn a_migration_keeps_a_failure_kept_and_its_expiry_where_a_person_put_it() {
    let extended = START + minutes(10_000);
    for (key, value, want) in [
        (annotation::PRESERVE, "when-failed", Some(extended)),
        (annotation::PRESERVE, "auto-preserved", Some(extended)),
        (annotation::AWAITING_RETENTION, "true", None),
    ] {
        let mut world = world();
        world.add_running("m", owned());
        break_down(&mut world);
        world.change(Kind::Machine, "m", json!({"metadata": {"annotations": {key: value}}}));
        world.change(
            Kind::Machine,
            "m",
            json!({"status": {"currentStatus": {"preserveExpiryTime": want}}}),
        );
        let node_writes = world.count("patch Node");
        migrate(&mut world);
        assert_eq!((world.phase("m"), expiry(&world)), (Phase::Failed, want), "{value}");
        assert_eq!(world.machine("m").annotation(key), Some(value));
        assert_eq!((marks(&world).0, world.count("patch Node")), (true, node_writes), "{value}");
    }
}

#[test]
fn a_kill_after_any_step_of_an_expiry_does_not_start_another_period() {
    for plans in 0.. {
        let mut world = world();
        world.add_running("m", owned());
        mode(&mut world, Kind::Node, "now");
        break_down(&mut world);
        world.restart();
        world.now += minutes(60);
        let finished = world.run(plans);
        world.restart();
        world.run_until_idle();
        assert_eq!(expiry(&world), Some(START + minutes(60)), "after {plans} plans");
        assert_eq!(marks(&world), (false, false, json!("False")), "after {plans} plans");
        if finished {
            break;
        }
    }
}

#[test]
fn a_drain_that_begins_long_after_the_failure_still_honours_budgets() {
    let mut world = world();
    world.add_running("m", owned());
    world.add_pod("database", "m", json!({}));
    let conditions = json!([{"type": "DiskPressure", "status": "True"}]);
    world.change(Kind::Node, "node-m", json!({"status": {"conditions": conditions}}));
    world.advance(minutes(600));
    retain(&mut world);
    assert_eq!((world.count("evict"), world.count("delete Pod")), (1, 0));
}

#[test]
fn the_node_template_does_not_fight_a_preservation() {
    let template =
        |annotations| json!({"spec": {"nodeTemplate": {"metadata": {"annotations": annotations}}}});
    let mut world = world();
    world.add_running("m", owned());
    world.change(Kind::Machine, "m", template(json!({annotation::PRESERVE: "when-failed"})));
    break_down(&mut world);
    world.change(Kind::Machine, "m", template(json!({annotation::SCALE_DOWN_DISABLED: "false"})));
    assert_eq!(world.node("m").annotation(annotation::SCALE_DOWN_DISABLED), Some("true"));
    world.advance(minutes(61));
    assert_eq!(world.node("m").annotation(annotation::SCALE_DOWN_DISABLED), Some("false"));
    assert_eq!(expiry(&world), Some(START + minutes(61)));
}

#[test]
fn a_machine_on_its_way_to_retention_outlives_its_node() {
    let mut world = world();
    world.add_running("m", owned());
    let leaving = json!({annotation::LEAVING_FOR_RETENTION: "pool"});
    world.change(Kind::Machine, "m", json!({"metadata": {"annotations": leaving}}));
    assert!(marks(&world).0);
    world.delete(Kind::Node, "node-m");
    world.run_until_idle();
    assert!(world.all::<Node>().is_empty() && !world.machine("m").is_deleting());
}
