//! What is said of machines that are kept.

use mcm_api::keys::annotation;

use super::*;

fn explain(harness: &Harness, name: &str) -> Explanation {
    survey(harness).explain(Some(Kind::Machine), name).unwrap()
}

#[test]
fn a_failure_that_is_held_for_an_unwritten_pick_is_not_said_to_be_deleted_now() {
    let (mut harness, [picked, held]) = pool(json!({"spec": {"autoPreserveFailedMachineMax": 1}}));
    harness.refused.push(("patch Machine ".to_owned(), crate::Cause::Rejected));
    [&picked, &held].into_iter().for_each(|name| set_phase(&mut harness, name, "Failed"));
    rest(&mut harness);
    assert_eq!((harness.count("delete"), explain(&harness, &picked).reason), (0, "Preserved"));
    assert_mentions(&explain(&harness, &held), "It is kept until then");
}

#[test]
fn an_unhealthy_machine_is_said_to_be_retained_by_a_scale_down_unless_its_vm_is_gone() {
    let (mut harness, [name, _]) = pool(annotations(annotation::RECLAIM_POLICY, "Retain"));
    set_phase(&mut harness, &name, "Unknown");
    assert_mentions(&explain(&harness, &name), "a scale-down or a rollout retains it");

    let description = format!("The VM of machine {name} no longer exists.");
    let status = json!({"lastOperation": {"description": description}});
    harness.apply(Kind::Machine, &name, json!({"status": status}));
    set_phase(&mut harness, &name, "Failed");
    assert_mentions(&explain(&harness, &name), "Now its set deletes it");
}

#[test]
fn a_preservation_without_a_timeout_shows_none() {
    for phase in ["Running", "Failed"] {
        let (mut harness, [name, _]) = pool(json!({}));
        set_phase(&mut harness, &name, phase);
        let status = json!({"currentStatus": {"preserveExpiryTime": "9999-12-31T00:00:00Z"}});
        harness.apply(Kind::Machine, &name, json!({"status": status}));
        let answer = explain(&harness, &name);
        assert_eq!(answer.timeouts, [], "{phase}");
        assert_mentions(&answer, "until it is released");
    }
}

#[test]
fn a_machine_that_a_cascade_has_deleted_is_said_to_keep_its_vm_and_can_be_released() {
    let (mut harness, [name, _]) = pool(json!({}));
    harness.apply(Kind::Machine, &name, annotations(annotation::KEPT_FROM_CASCADE, "x"));
    harness.delete(Kind::Machine, &name);
    let answer = explain(&harness, &name);
    assert_eq!((answer.reason, answer.timeouts.len()), ("Retained", 0));
    assert_mentions(&answer, "force-deletion=True");
    let action = survey(&harness).action(OperatorCommand::Release, &name).unwrap();
    assert_eq!((action.requests.len(), action.losses.len()), (1, 1));
}
