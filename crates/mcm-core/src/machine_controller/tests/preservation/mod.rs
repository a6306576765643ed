//! What preservation and retention do to a Machine and its Node.

use jiff::Timestamp;

use super::*;

mod periods;
mod protection;

fn set_preserve(world: &mut MachineWorld, kind: Kind, value: impl Serialize) {
    let name = if kind == Kind::Node { "node-m" } else { "m" };
    world.change(kind, name, annotated(annotation::PRESERVE, value));
}

fn expiry(world: &MachineWorld) -> Option<Timestamp> {
    world.machine("m").status_or_empty().current_status.preserve_expiry_time.clone().map(|t| t.0)
}

/// Whether the Node is held and tainted, and the status of its condition.
fn node_state(world: &MachineWorld) -> (bool, bool, Value) {
    let node = world.node("m");
    let held = node.annotation(annotation::SCALE_DOWN_DISABLED).is_some();
    let tainted = node.spec.taints.iter().any(|t| t.key == taint::PRESERVED);
    (held, tainted, world.condition("m", "Preserved")["status"].clone())
}

#[track_caller]
fn assert_released(world: &MachineWorld) {
    assert_eq!((expiry(world), node_state(world)), (None, (false, false, json!("False"))));
}

fn message(world: &MachineWorld) -> String {
    world.condition("m", "Preserved")["message"].as_str().unwrap_or_default().to_owned()
}

fn owned() -> Value {
    let mut fields = owned_by("MachineSet", "s");
    fields["spec"] = json!({"healthTimeout": "1m", "machinePreserveTimeout": "1h"});
    fields
}

fn failed_machine() -> MachineWorld {
    let mut world = running_machine_with(owned());
    fail_machine(&mut world);
    world
}

fn fail_machine(world: &mut MachineWorld) {
    world.set_ready("m", "False");
    world.advance(minutes(1));
    assert_eq!(world.phase("m"), Phase::Failed);
}

#[test]
fn a_machine_is_preserved_fails_recovers_fails_again_and_expires() {
    let mut world = running_machine_with(owned());
    world.apply(Kind::Node, "node-m", json!({"spec": {"unschedulable": true}}));
    set_preserve(&mut world, Kind::Node, "now");
    assert_eq!(node_state(&world), (true, false, json!("True")));
    assert_eq!(message(&world), "Machine preserved until 2030-01-01 01:00:00 +0000 UTC.");
    assert_eq!(world.condition("m", "Preserved")["reason"], "Preserved by user.");

    for pod in ["first", "second"] {
        world.add_pod(pod, "m", json!({}));
        fail_machine(&mut world);
        assert!(!message(&world).contains("drained"));
        world.end_pod(pod);
        assert_eq!(node_state(&world), (true, true, json!("True")));
        assert!(message(&world).starts_with("Preserved node drained successfully. Machine"));
        if pod == "first" {
            world.set_ready("m", "True");
            assert_eq!(world.phase("m"), Phase::Running);
            assert_eq!(node_state(&world), (true, false, json!("True")));
        }
    }
    assert_eq!(world.count("evict"), 2);

    world.advance(minutes(58));
    assert_eq!(node_state(&world), (false, false, json!("False")));
    assert_eq!(expiry(&world), Some(START + minutes(60)), "the set must see that it has expired");
    assert_eq!(world.node("m").annotation(annotation::PRESERVE), None);
    assert_eq!(world.machine("m").annotation(annotation::LAST_APPLIED_NODE_PRESERVE), None);
    assert_eq!(world.node("m").spec.unschedulable, Some(true));
}

#[test]
fn a_recovery_ends_the_preservation_and_removes_only_an_automatic_request() {
    for (value, remains) in [("when-failed", true), ("auto-preserved", false)] {
        let mut world = failed_machine();
        set_preserve(&mut world, Kind::Machine, value);
        assert!(expiry(&world).is_some());
        world.set_ready("m", "True");
        assert_released(&world);
        assert_eq!(world.machine("m").annotation(annotation::PRESERVE).is_some(), remains);
    }
}

#[test]
fn a_withdrawal_on_the_node_is_noticed_across_a_restart() {
    let mut world = running_machine_with(owned());
    set_preserve(&mut world, Kind::Node, "now");
    world.restart();
    set_preserve(&mut world, Kind::Node, Value::Null);
    assert_released(&world);
    set_preserve(&mut world, Kind::Machine, "now");
    assert!(expiry(&world).is_some());
}

#[test]
fn a_kill_after_any_step_moves_no_expiry_and_leaves_no_trace() {
    at_every_kill_point(|plans| {
        let mut world = failed_machine();
        let mut finished = true;
        for value in ["when-failed", "false"] {
            world.apply(Kind::Node, "node-m", annotated(annotation::PRESERVE, value));
            finished &= world.run(plans);
            let before = expiry(&world);
            world.restart_after(seconds(7));
            world.run_until_idle();
            if value == "false" {
                assert_released(&world);
            } else {
                assert!(before.is_none_or(|before| Some(before) == expiry(&world)));
                assert_eq!(node_state(&world), (true, true, json!("True")), "after {plans} plans");
            }
        }
        finished
    });
}

#[test]
fn preserving_restarts_no_timeout_and_creation_errors_keep_the_expiry() {
    let mut world = running_machines(&["n"]);
    world.set_ready("n", "False");
    world.fail("CreateMachine", Code::Unavailable);
    world.add("m", labelled("name", "other"));
    world.advance(minutes(5));
    set_preserve(&mut world, Kind::Machine, "now");
    world.change_machine("n", annotated(annotation::PRESERVE, "now"));
    world.advance(minutes(5));
    assert_eq!(world.phase("n"), Phase::Failed);
    world.advance(minutes(30));
    assert_eq!(world.phase("m"), Phase::Failed);
    assert_eq!(expiry(&world), Some(START + minutes(5 + 96 * 60)));
}

#[test]
fn a_persons_own_hold_survives() {
    let mut world = running_machine_with(owned());
    world.apply(Kind::Node, "node-m", annotated(annotation::SCALE_DOWN_DISABLED, "true"));
    set_preserve(&mut world, Kind::Machine, "now");
    world.advance(minutes(61));
    assert_eq!((expiry(&world), node_state(&world)), (None, (true, false, json!("False"))));
}

#[test]
fn a_mistyped_request_is_reported_and_preserves_the_failed_machine() {
    let mut world = running_machine_with(owned());
    set_preserve(&mut world, Kind::Node, "yes");
    world.assert_event("InvalidAnnotation", "Valid values are now, when-failed and false");
    assert_eq!(expiry(&world), None);
    fail_machine(&mut world);
    assert!(expiry(&world).is_some());
}

#[test]
fn a_drain_that_fails_shows_on_the_node_and_is_tried_again() {
    let mut world = running_machine_with(owned());
    world.add_pod("web", "m", json!({}));
    world.refuse("evict", Cause::Rejected);
    set_preserve(&mut world, Kind::Machine, "when-failed");
    fail_machine(&mut world);
    assert_eq!(node_state(&world), (true, true, json!("False")));
    assert!(message(&world).starts_with("Preserved node could not be drained."));
    world.advance(minutes(5));
    assert!(message(&world).starts_with("Preserved node drained successfully."));
    assert_eq!(world.state("m"), "Failed HealthCheck/Failed");
}

fn retain(world: &mut MachineWorld) {
    let metadata = json!({"ownerReferences": null, "labels": {label::RETAINED_FROM: "pool"}});
    world.change_machine("m", json!({"metadata": metadata}));
}

#[test]
fn a_retained_machine_stays_drained_and_outlives_its_node() {
    let mut world = running_machine_with(owned());
    world.add_pod("web", "m", json!({}));
    fail_machine(&mut world);
    retain(&mut world);
    world.end_pod("web");
    world.set_ready("m", "True");
    world.advance(minutes(600));
    assert_eq!((world.count("evict"), node_state(&world)), (1, (true, true, json!("True"))));
    assert_eq!(world.node_management("m"), (json!("1"), false));

    world.delete(Kind::Node, "node-m");
    world.advance(minutes(600));
    assert_eq!(world.cloud().vms.len(), 1);
    world.remove("m");
    assert!(world.cloud().vms.is_empty());
}

#[test]
fn a_node_has_the_taints_for_the_autoscaler_only_while_its_machine_is_retained() {
    const DELETING: &str = "ToBeDeletedByClusterAutoscaler";
    let values = |world: &MachineWorld| {
        let taints = world.json(Kind::Node, "node-m")["spec"]["taints"].take();
        let value_of = |key: &str| {
            let mut taints = taints.as_array().into_iter().flatten();
            taints.find(|it| it["key"] == key).map(|it| it["value"].clone())
        };
        json!([DELETING, "startup-taint.cluster-autoscaler.kubernetes.io/retained"].map(value_of))
    };
    let set_taints = |world: &mut MachineWorld, taints: Value| {
        world.change(Kind::Node, "node-m", json!({"spec": {"taints": taints}}));
    };
    let mut world = running_machine_with(owned());
    fail_machine(&mut world);
    assert_eq!(values(&world), json!([null, null]));
    retain(&mut world);
    assert_eq!(values(&world), json!(["retained", "retained"]));
    // An autoscaler removes the first taint when it starts.
    set_taints(&mut world, json!([]));
    assert_eq!(values(&world), json!(["retained", "retained"]));

    set_taints(&mut world, json!([{"key": DELETING, "value": "17", "effect": "NoSchedule"}]));
    assert_eq!(values(&world), json!(["17", "retained"]));
    world.change_machine("m", json!({"metadata": {"labels": {label::RETAINED_FROM: null}}}));
    assert_eq!(values(&world), json!(["17", null]));
}

#[test]
fn a_hold_and_a_taint_that_the_machine_has_forgotten_are_removed() {
    for reason in ["retention", "preservation"] {
        let mut world = running_machine_with(owned());
        let annotations = json!({
            annotation::SCALE_DOWN_DISABLED: "true",
            annotation::SCALE_DOWN_DISABLED_BY_MCM: "true",
            annotation::HELD_FOR: reason,
        });
        let taints = json!([{"key": taint::PRESERVED, "effect": "NoSchedule"}]);
        let left = json!({"metadata": {"annotations": annotations}, "spec": {"taints": taints}});
        world.change(Kind::Node, "node-m", left);
        assert_eq!(node_state(&world), (false, false, Value::Null), "{reason}");
    }
}

#[test]
fn a_retained_node_can_be_deleted_whenever_it_returns() {
    let mut world = world_with(|settings| settings.delete_retained_nodes = true);
    world.add_running("m", owned());
    world.add_pod("web", "m", json!({}));
    fail_machine(&mut world);
    retain(&mut world);
    assert_eq!(world.all::<Node>().len(), 1);
    world.end_pod("web");
    assert!(world.all::<Node>().is_empty());
    world.register("m");
    assert!(world.all::<Node>().is_empty() && !world.machine("m").is_deleting());
}

#[test]
fn a_machine_that_awaits_retention_is_held_blocks_nobody_and_outlives_its_node() {
    let mut world = running_machine_with(owned());
    world.add_running("n", owned());
    fail_machine(&mut world);
    world.change_machine("m", annotated(annotation::AWAITING_RETENTION, "true"));
    assert_eq!(world.node("m").annotation(annotation::HELD_FOR), Some("retention"));
    world.set_ready("n", "False");
    world.delete(Kind::Node, "node-m");
    world.advance(minutes(1));
    assert_eq!((world.phase("n"), world.all::<Node>().len()), (Phase::Failed, 1));
    assert!(!world.machine("m").is_deleting());
}

/// Recreates the Machine as a migration does: with its metadata and spec, and no status.
fn migrate(world: &mut MachineWorld) {
    let saved = world.json(Kind::Machine, "m");
    let (labels, annotations) = (&saved["metadata"]["labels"], &saved["metadata"]["annotations"]);
    world.restart();
    world.erase(Kind::Machine, "m");
    world.now += minutes(5);
    let metadata = json!({"labels": labels, "annotations": annotations});
    world.add("m", json!({"metadata": metadata, "spec": saved["spec"]}));
}

#[test]
fn a_migration_keeps_a_failed_machine_protected_and_its_edited_expiry() {
    let extended = START + minutes(10_000);
    for (key, value, want) in [
        (annotation::PRESERVE, "when-failed", Some(extended)),
        (annotation::PRESERVE, "auto-preserved", Some(extended)),
        (annotation::AWAITING_RETENTION, "true", None),
    ] {
        let mut world = failed_machine();
        world.change_machine("m", annotated(key, value));
        let status = json!({"currentStatus": {"preserveExpiryTime": want}});
        world.change_machine("m", json!({"status": status}));
        let node_writes = world.count("patch Node");
        migrate(&mut world);
        assert_eq!((world.phase("m"), expiry(&world)), (Phase::Failed, want), "{value}");
        assert_eq!(world.machine("m").annotation(key), Some(value));
        assert!(node_state(&world).0, "{value}");
        assert_eq!(world.count("patch Node"), node_writes, "{value}");
    }
}

#[test]
fn a_kill_after_any_step_of_an_expiry_does_not_start_another_period() {
    at_every_kill_point(|plans| {
        let mut world = running_machine_with(owned());
        set_preserve(&mut world, Kind::Node, "now");
        fail_machine(&mut world);
        world.restart_after(minutes(60));
        let finished = world.run(plans);
        world.restart_and_run();
        assert_eq!(expiry(&world), Some(START + minutes(60)), "after {plans} plans");
        assert_eq!(node_state(&world), (false, false, json!("False")), "after {plans} plans");
        finished
    });
}

#[test]
fn a_drain_that_begins_long_after_the_failure_still_honours_budgets() {
    let mut world = running_machine_with(owned());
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
    let mut world = running_machine_with(owned());
    world.change_machine("m", template(json!({annotation::PRESERVE: "when-failed"})));
    fail_machine(&mut world);
    world.change_machine("m", template(json!({annotation::SCALE_DOWN_DISABLED: "false"})));
    assert_eq!(world.node("m").annotation(annotation::SCALE_DOWN_DISABLED), Some("true"));
    world.advance(minutes(61));
    assert_eq!(world.node("m").annotation(annotation::SCALE_DOWN_DISABLED), Some("false"));
    assert_eq!(expiry(&world), Some(START + minutes(61)));
}

#[test]
fn a_machine_on_its_way_to_retention_outlives_its_node() {
    let mut world = running_machine_with(owned());
    world.change_machine("m", annotated(annotation::LEAVING_FOR_RETENTION, "pool"));
    assert!(node_state(&world).0);
    world.delete(Kind::Node, "node-m");
    world.run_until_idle();
    assert!(world.all::<Node>().is_empty() && !world.machine("m").is_deleting());
}
