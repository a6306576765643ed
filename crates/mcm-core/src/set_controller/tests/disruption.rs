//! The reason for which a set takes each machine out of service.

use super::*;
use crate::DisruptionReason::{self, *};

fn fail_first(harness: &mut Harness, type_: &str, description: &str) {
    let operation = json!({"type": type_, "state": "Failed", "description": description});
    let status = json!({"currentStatus": {"phase": "Failed"}, "lastOperation": operation});
    harness.apply(Kind::Machine, &harness.live()[0], json!({"status": status}));
}

fn mark_first(harness: &mut Harness) {
    let annotations = json!({annotation::TRIGGER_DELETION: harness.live()[0]});
    let change = json!({"metadata": {"annotations": annotations}, "spec": {"replicas": 1}});
    harness.apply(Kind::MachineDeployment, POOL, change);
}

/// The reason of each mark that was sent, in order.
fn marks_written(harness: &Harness) -> Vec<DisruptionReason> {
    let reason = |request: &crate::Request| {
        let crate::Request::Patch { body, .. } = request else { return None };
        let mark = body["metadata"]["annotations"][annotation::DISRUPTION].as_str()?;
        serde_json::from_str::<Value>(mark).unwrap()["reason"].as_str()?.parse().ok()
    };
    harness.requests.iter().filter_map(reason).collect()
}

fn marked(harness: &Harness) -> Vec<String> {
    harness.names(|it: &Machine| it.annotation(annotation::DISRUPTION).is_some())
}

#[test]
fn each_cause_of_a_deletion_has_its_own_reason() {
    let cases: [(ClusterChange, DisruptionReason, usize); 8] = [
        (|h| h.roll_to("b"), Rollout, 2),
        (|h| h.change_deployment(json!({"replicas": 1})), ScaleDown, 1),
        (
            |h| {
                h.change_deployment(
                    json!({"replicas": 0, "template": {"spec": {"class": {"name": "b"}}}}),
                )
            },
            ScaleDown,
            2,
        ),
        (mark_first, Autoscaler, 1),
        (|h| fail_first(h, "HealthCheck", "Ready=False"), Unhealthy, 1),
        (|h| fail_first(h, "HealthCheck", "The VM of machine m no longer exists."), VmVanished, 1),
        (|h| fail_first(h, "Create", "no quota"), CreationFailed, 1),
        (|h| h.delete(Kind::MachineDeployment, POOL), OwnerDeleted, 2),
    ];
    for (cause, reason, machines) in cases {
        let mut harness = rolling_deployment(2);
        cause(&mut harness);
        harness.converge();
        assert_eq!(harness.disruptions, vec![reason; machines]);
        assert_eq!(
            marks_written(&harness),
            vec![reason; if reason == OwnerDeleted { 0 } else { machines }]
        );
        let events = harness.reported("SuccessfulDelete");
        assert_eq!(
            events.iter().filter(|it| it.contains(&format!("Reason: {reason}"))).count(),
            machines
        );
    }
}

#[test]
fn the_marks_take_the_place_of_a_list_and_repeat_no_live_read() {
    let mut harness = running_set(3);
    harness.requests.clear();
    harness.scale_set_and_run(1);
    let counts = ["list Machine", "get MachineSet", "patch Machine ", "delete Machine "];
    assert_eq!(counts.map(|it| harness.count(it)), [0, 1, 2, 2]);
}

#[test]
fn a_change_between_mark_and_deletion_spares_the_machine_and_withdraws_the_mark() {
    let cases: [(&str, ClusterChange); 3] = [
        ("scaled up again", |h| h.change_set(json!({"replicas": 1}))),
        ("suspended", |h| {
            h.annotate(Kind::MachineSet, POOL, json!({annotation::SUSPEND_UNTIL: "forever"}))
        }),
        ("scaled up while no controller ran", |h| {
            h.restart();
            h.change_set(json!({"replicas": 1}));
        }),
    ];
    for (case, change) in cases {
        let mut harness = running_set(1);
        harness.change_set(json!({"replicas": 0}));
        while marked(&harness).is_empty() {
            assert!(!harness.run(1), "{case}");
        }
        change(&mut harness);
        harness.converge();
        assert_eq!((harness.deleted().len(), marked(&harness).len()), (0, 0), "{case}");
    }
}

#[test]
fn the_deletion_of_a_set_replaces_a_mark_that_was_waiting() {
    let mut harness = running_set(1);
    harness.change_set(json!({"replicas": 0}));
    while marked(&harness).is_empty() {
        assert!(!harness.run(1));
    }
    harness.delete(Kind::MachineSet, POOL);
    harness.converge();
    assert_eq!(marks_written(&harness), [ScaleDown, OwnerDeleted]);
}

#[test]
fn a_write_after_the_mark_that_the_cache_has_not_seen_stops_the_deletion() {
    let mut harness = running_set(2);
    harness.change_set(json!({"replicas": 1}));
    while marked(&harness).is_empty() {
        assert!(!harness.run(1));
    }
    let first = marked(&harness).remove(0);
    harness.lagging.insert(Kind::Machine);
    harness.annotate(Kind::Machine, &first, json!({annotation::PRESERVE: "now"}));
    harness.advance(seconds(5));
    assert_eq!(harness.live(), [first.as_str()]);
    assert!(!marked(&harness).contains(&first));
}

#[test]
fn a_mark_that_cannot_be_written_delays_a_deletion_by_less_than_a_second() {
    let mut harness = running_set(1);
    harness.refuse("patch Machine ");
    fail_first(&mut harness, "HealthCheck", "Ready=False");
    harness.advance(seconds(1));
    assert_eq!(marks_written(&harness), [Unhealthy; 3]);
    assert_eq!(harness.disruptions, [Unhealthy]);
}

#[test]
fn a_slow_mark_is_followed_by_new_live_reads_and_the_deletion() {
    for (is_refused, marks) in [(false, 2), (true, 3)] {
        let mut harness = running_set(1);
        harness.slow = Some(("patch Machine ".to_owned(), seconds(60)));
        if is_refused {
            harness.refuse("patch Machine ");
        }
        harness.change_set(json!({"replicas": 0}));
        harness.advance(seconds(600));
        assert_eq!(marks_written(&harness), vec![ScaleDown; marks]);
        assert_eq!(harness.disruptions, [ScaleDown]);
        let last = |start: &str| {
            harness.requests.iter().rposition(|it| it.to_string().starts_with(start)).unwrap()
        };
        assert!(last("patch Machine ") < last("list Machine"), "refused: {is_refused}");
    }
}

#[test]
fn each_batch_of_deletions_has_its_own_live_reads_when_the_marks_fall_out_of_step() {
    let mut harness = running_set(350);
    harness.requests.clear();
    harness.lose_reply = Some("patch Machine ".to_owned());
    harness.change_set(json!({"replicas": 0}));
    harness.converge();
    assert_eq!(harness.disruptions.len(), 350);
    let texts = Vec::from_iter(harness.requests.iter().map(ToString::to_string));
    let deletions = |run: &[String]| run.iter().filter(|it| it.starts_with("delete ")).count();
    let most = texts.split(|it| it.starts_with("list Machine")).map(deletions).max();
    assert!(most <= Some(100), "{most:?} deletions rest on one list");
}
