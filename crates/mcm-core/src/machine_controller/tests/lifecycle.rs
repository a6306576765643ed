//! The log's lines about a VM's life, the gauges behind the alerts, and text that stays text.

use super::*;
use crate::VmStage;

const HOSTILE: &str = "a\0\u{202e}\n\u{200b}b";
const ESCAPED: &str = r"a\u0000\u202e\n\u200bb";

/// Each line as `stage machine node providerID reason`.
fn lines(world: &MachineWorld) -> Vec<String> {
    let describe = |it: &crate::LifecycleLine| {
        format!("{:?} {} {} {} {}", it.stage, it.machine, it.node, it.provider_id, it.reason)
    };
    world.lifecycle.iter().map(describe).collect()
}

fn stages(world: &MachineWorld) -> Vec<VmStage> {
    world.lifecycle.iter().map(|line| line.stage).collect()
}

/// The sum of the series that have all these label values. `None` if there is no such series.
fn value(world: &MachineWorld, metric: &str, labels: &[&str]) -> Option<f64> {
    let samples = world.engine.samples().into_iter().filter(|it| it.metric.name == metric);
    let has_labels = |it: &crate::Sample| labels.iter().all(|l| it.labels.iter().any(|x| x == l));
    samples.filter(has_labels).map(|it| it.value).reduce(|sum, value| sum + value)
}

#[test]
fn a_whole_life_has_one_line_for_each_stage_even_if_a_reply_is_lost() {
    for lost in ["no request", "patch Machine", "patch the status", "evict"] {
        let mut world = world();
        let lose_next = |world: &mut MachineWorld| world.lose_reply = Some(lost.to_owned());
        world.add("m", json!({}));
        lose_next(&mut world);
        world.apply(Kind::Node, "node-m", json!({"spec": {"providerID": "cloud:///m-1"}}));
        world.set_ready("m", "True");
        world.advance(minutes(1));
        world.add_pod("p", "m", json!({}));
        lose_next(&mut world);
        world.remove("m");
        world.advance(minutes(1));
        world.end_pod("p");
        world.advance(minutes(5));
        assert!(world.is_gone("m"));
        assert_eq!(world.lose_reply.is_some(), lost == "no request", "{lost}");
        let want = [
            "Created m node-m cloud:///m-1 NewMachine",
            "Joined m node-m cloud:///m-1 NodeReady",
            "Drained { forced: false } m node-m cloud:///m-1 Deleted",
            "Deleted m node-m cloud:///m-1 Deleted",
        ];
        assert_eq!(lines(&world), want, "{lost}");
    }
}

#[test]
fn a_vm_that_was_found_is_adopted_and_neither_a_restart_nor_a_recovery_is_logged() {
    let mut world = world();
    world.add_vm("old", "m");
    world.add_running("m", json!({}));
    world.restart_and_run();
    world.set_ready("m", "False");
    world.set_ready("m", "True");
    let want =
        ["Adopted m node-m cloud:///old AlreadyExisted", "Joined m node-m cloud:///old NodeReady"];
    assert_eq!(lines(&world), want);
}

#[test]
fn a_preservations_drain_and_the_forced_one_of_a_later_deletion_have_a_line_each() {
    let mut world = running_machine_with(annotated(annotation::PRESERVE, "when-failed"));
    world.lifecycle.clear();
    world.set_condition("m", "KernelDeadlock", "True", seconds(0));
    world.advance(minutes(30));
    world.restart_and_run();
    world.advance(minutes(30));
    assert_eq!(lines(&world), ["Drained { forced: false } m node-m cloud:///m-1 Preservation"]);
    world.change_machine("m", labelled(label::FORCE_DELETION, "True"));
    world.remove("m");
    assert_eq!(stages(&world)[1..], [VmStage::Drained { forced: true }, VmStage::Deleted]);
}

#[test]
fn orphans_and_twins_are_logged_on_their_class() {
    let mut world = running_machine();
    world.lifecycle.clear();
    world.add_vm("stray", "nobody");
    world.add_vm("twin", "m");
    world.advance(minutes(120));
    let want = ["Deleted nobody  cloud:///stray Orphan", "Deleted m  cloud:///twin Twin"];
    assert_eq!(lines(&world), want);
    assert!(world.lifecycle.iter().all(|line| line.object.kind == Kind::MachineClass));
}

#[test]
fn a_vm_that_is_gone_is_not_said_to_be_deleted_and_a_missing_node_is_not_drained() {
    let mut world = pending_machine();
    world.cloud().vms.clear();
    world.remove("m");
    world.advance(minutes(5));
    assert!(world.is_gone("m"));
    assert_eq!(stages(&world), [VmStage::Created, VmStage::Gone]);
}

#[test]
fn a_failing_deletion_is_a_warning_a_line_and_a_gauge_and_its_error_stays_text() {
    const FAILING: &str = "mcm_machine_failing_deletions";
    let mut world = running_machine();
    assert_eq!(value(&world, FAILING, &["pool"]), Some(0.0));
    let error = DriverError::new(Code::PermissionDenied, HOSTILE);
    world.cloud().faults.insert("DeleteMachine", Some(error));
    world.remove("m");
    world.assert_event("DeleteFailed", ESCAPED);
    world.assert_description("m", ESCAPED);
    let line = world.lifecycle.last().unwrap();
    assert_eq!(line.stage, VmStage::DeletionFailed);
    assert!(line.error.as_ref().unwrap().contains(ESCAPED), "{line:?}");
    assert_eq!(value(&world, FAILING, &["pool"]), Some(1.0));

    world.clear_faults();
    world.advance(minutes(10));
    assert_eq!(stages(&world).last(), Some(&VmStage::Deleted));
    assert_eq!(value(&world, FAILING, &[]), None);
}

#[test]
fn only_an_error_or_a_refusal_counts_as_a_failing_deletion() {
    type Obstacle = fn(&mut MachineWorld);
    let cases: [(&str, Obstacle, f64); 6] = [
        ("a hook", |it| it.change_machine("m", annotated(PRE_TERMINATE_HOOK, "x")), 0.0),
        ("a pod that does not end", |it| it.add_pod("p", "m", json!({})), 0.0),
        ("a missing Secret", |it| it.erase(Kind::Secret, "cloud"), 1.0),
        ("a false NotFound", |it| it.fail("DeleteMachine", Code::NotFound), 1.0),
        ("endless conflicts in the cloud", |it| it.fail("DeleteMachine", Code::Aborted), 1.0),
        ("a Node that cannot be deleted", |it| it.refuse("delete Node", Cause::Rejected), 1.0),
    ];
    for (case, obstruct, want) in cases {
        let mut world = running_machine();
        obstruct(&mut world);
        world.remove("m");
        world.advance(minutes(15));
        assert_eq!(value(&world, "mcm_machine_failing_deletions", &["pool"]), Some(want), "{case}");
    }
}

#[test]
fn an_invalid_annotation_is_counted_for_as_long_as_it_lasts() {
    let key = annotation::EFFECTIVE_CREATION_TIMEOUT;
    let mut world = running_machine();
    world.change_machine("m", annotated(key, "soon"));
    world.advance(minutes(15));
    let labels = ["pool", "Machine", "InvalidAnnotation"];
    assert_eq!(value(&world, "mcm_invalid_objects", &labels), Some(1.0));
    world.change_machine("m", annotated(key, "20m"));
    assert_eq!(value(&world, "mcm_invalid_objects", &[]), None);
}

#[test]
fn a_nodes_texts_are_escaped_and_cut_in_the_status_and_in_events() {
    let mut world = running_machine();
    let long = HOSTILE.repeat(100_000);
    let ready = json!({"type": "Ready", "status": HOSTILE, "reason": long, "message": long});
    let other = json!({"type": HOSTILE, "status": "True"});
    world.change(Kind::Node, "node-m", json!({"status": {"conditions": [ready, other]}}));
    world.assert_event("Unhealthy", ESCAPED);
    let status = world.json(Kind::Machine, "m")["status"].to_string();
    assert!(status.len() < 8000 && !status.contains(['\u{202e}', '\u{200b}']), "{status}");
    let writes = world.writes();
    world.advance(minutes(1));
    assert_eq!(world.writes(), writes);
}
