//! Explanations of preserved and retained machines.

use mcm_api::keys::annotation;

use super::*;

#[test]
fn a_failed_machine_is_explained_as_kept_until_auto_preservation_is_written() {
    let (mut harness, [picked, held]) = pool(json!({"spec": {"autoPreserveFailedMachineMax": 1}}));
    harness.refuse("patch Machine ");
    [&picked, &held].into_iter().for_each(|name| set_phase(&mut harness, name, "Failed"));
    harness.run_briefly();
    assert_eq!((harness.count("delete"), explain(&harness, &picked).reason), (0, "Preserved"));
    assert_mentions(&explain(&harness, &held), "It stays until then");
}

#[test]
fn a_scale_down_is_explained_to_retain_an_unhealthy_machine_unless_its_vm_is_gone() {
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
        let explanation = explain(&harness, &name);
        assert_eq!(explanation.timeouts, [], "{phase}");
        assert_mentions(&explanation, "until it is released");
    }
}

#[test]
fn a_machine_deleted_by_a_cascade_is_explained_as_retained_and_can_be_released() {
    let (mut harness, [name, _]) = pool(json!({}));
    harness.apply(Kind::Machine, &name, annotations(annotation::KEPT_FROM_CASCADE, "x"));
    harness.delete(Kind::Machine, &name);
    let explanation = explain(&harness, &name);
    assert_eq!((explanation.reason, explanation.timeouts.len()), ("Retained", 0));
    assert_mentions(&explanation, "kubectl mcm replace --force");
    let change = snapshot(&harness).plan(OperatorCommand::Release, &name).unwrap();
    assert_eq!((change.requests.len(), change.at_risk.len()), (1, 1));
}
