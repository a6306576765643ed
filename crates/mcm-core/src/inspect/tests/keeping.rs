//! What is said of machines that are kept.

use mcm_api::keys::annotation;

use super::*;

fn explain(bench: &Bench, name: &str) -> Explanation {
    survey(bench).explain(Some(Kind::Machine), name).unwrap()
}

#[test]
fn a_failure_that_is_held_for_an_unwritten_pick_is_not_said_to_be_deleted_now() {
    let (mut bench, [picked, held]) = pool(json!({"spec": {"autoPreserveFailedMachineMax": 1}}));
    bench.refused.push(("patch Machine ".to_owned(), crate::Cause::Rejected));
    [&picked, &held].into_iter().for_each(|name| set_phase(&mut bench, name, "Failed"));
    rest(&mut bench);
    assert_eq!((bench.count("delete"), explain(&bench, &picked).reason), (0, "Preserved"));
    assert_mentions(&explain(&bench, &held), "It is kept until then");
}

#[test]
fn an_unhealthy_machine_is_said_to_be_retained_by_a_scale_down_unless_its_vm_is_gone() {
    let (mut bench, [name, _]) = pool(annotations(annotation::RECLAIM_POLICY, "Retain"));
    set_phase(&mut bench, &name, "Unknown");
    assert_mentions(&explain(&bench, &name), "a scale-down or a rollout retains it");

    let description = format!("The VM of machine {name} no longer exists.");
    let status = json!({"lastOperation": {"description": description}});
    bench.apply(Kind::Machine, &name, json!({"status": status}));
    set_phase(&mut bench, &name, "Failed");
    assert_mentions(&explain(&bench, &name), "Now its set deletes it");
}

#[test]
fn a_preservation_without_a_timeout_shows_none() {
    for phase in ["Running", "Failed"] {
        let (mut bench, [name, _]) = pool(json!({}));
        set_phase(&mut bench, &name, phase);
        let status = json!({"currentStatus": {"preserveExpiryTime": "9999-12-31T00:00:00Z"}});
        bench.apply(Kind::Machine, &name, json!({"status": status}));
        let answer = explain(&bench, &name);
        assert_eq!(answer.timeouts, [], "{phase}");
        assert_mentions(&answer, "until it is released");
    }
}

#[test]
fn a_machine_that_a_cascade_has_deleted_is_said_to_keep_its_vm_and_can_be_released() {
    let (mut bench, [name, _]) = pool(json!({}));
    bench.apply(Kind::Machine, &name, annotations(annotation::KEPT_FROM_CASCADE, "x"));
    bench.delete(Kind::Machine, &name);
    let answer = explain(&bench, &name);
    assert_eq!((answer.reason, answer.timeouts.len()), ("Retained", 0));
    assert_mentions(&answer, "force-deletion=True");
    let action = survey(&bench).action(Order::Release, &name).unwrap();
    assert_eq!((action.requests.len(), action.losses.len()), (1, 1));
}
