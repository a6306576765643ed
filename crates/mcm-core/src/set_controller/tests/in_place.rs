//! In-place updates, chosen by the controller or by a person.

use super::*;

fn labelled(harness: &Harness, key: &str) -> Vec<String> {
    harness.names(|node: &Node| node.label(key).is_some())
}

fn select(harness: &mut Harness, node: &str) {
    harness.label(Kind::Node, node, json!({label::SELECTED_FOR_UPDATE: "true"}));
}

#[test]
fn every_vm_is_kept_whenever_the_controller_is_killed() {
    for plans in 0..16 {
        let mut harness = running_deployment(2, in_place("Auto", 0, 1));
        let names = harness.live();
        harness.requests.clear();
        harness.roll_to("b");
        for _ in 0..8 {
            harness.run(plans);
            harness.restart_and_run();
            harness.step_machines(|_| true);
        }
        harness.converge();
        assert_eq!(harness.live(), names, "after {plans} plans");
        assert_eq!(harness.sizes(["a", "b"]), [0, 2], "after {plans} plans");
        assert_eq!((harness.count("create Machine "), harness.count("delete")), (0, 0));
    }
}

#[test]
fn an_updated_node_is_released_with_the_readiness_taint_alone() {
    let mut harness = running_deployment(1, in_place("Auto", 0, 1));
    let name = harness.live().remove(0);
    for class in ["b", "a"] {
        harness.roll_and_converge(class);
        let node = harness.get::<Node>(&name).unwrap();
        let taints = json!([{"key": mcm_api::keys::taint::CRITICAL_COMPONENTS_NOT_READY, "effect": "NoSchedule"}]);
        assert_eq!(json!(node.spec), json!({"taints": taints}));
        assert!(node.labels.is_empty() && node.annotations.is_empty(), "{node:?}");

        let (machine, set) = (harness.get::<Machine>(&name).unwrap(), harness.set_of(class));
        assert_eq!(machine.controller().unwrap().uid, set.id());
        assert_eq!(machine.label(label::TEMPLATE_HASH), set.label(label::TEMPLATE_HASH));
        assert_eq!(update_reason(&machine.status_or_empty().conditions), Some("UpdateSuccessful"));
        assert_eq!((machine.label(label::UPDATE_RESULT), &*machine.spec.class.name), (None, class));
        assert_eq!(set.label(label::SCALE_UP_DISABLED), None);
    }
    assert_stays_idle(&mut harness);
}

#[test]
fn an_updating_machine_is_counted_once_and_a_failed_update_keeps_its_slot() {
    let mut harness = running_deployment(5, in_place("Auto", 0, 2));
    let names = harness.live();
    harness.start_rollout("b");
    assert_eq!(labelled(&harness, label::SELECTED_FOR_UPDATE), names[..2]);
    assert_eq!(labelled(&harness, label::CANDIDATE_FOR_UPDATE), names);
    harness.set_phase(&names[0], "InPlaceUpdateFailed");
    harness.converge();
    assert_eq!(labelled(&harness, label::SELECTED_FOR_UPDATE), names[..1]);
    assert_eq!(harness.sizes(["a", "b"]), [1, 4]);
}

#[test]
fn a_surge_machine_replaces_the_last_old_one_once_it_runs() {
    let mut harness = running_deployment(1, in_place("Auto", 1, 0));
    let old = harness.live().remove(0);
    harness.start_rollout("b");
    assert_eq!(harness.live().len(), 2);
    assert_eq!(labelled(&harness, label::SELECTED_FOR_UPDATE).len(), 0);
    harness.converge_only(|machine| !machine.is_deleting());
    assert_eq!(harness.deleted(), [old]);
}

#[test]
fn a_manual_update_waits_for_a_person_and_scales_meanwhile() {
    let mut harness = running_deployment(3, in_place("Manual", 1, 1));
    let names = harness.live();
    harness.roll_and_converge("b");
    assert_eq!(harness.sizes(["a", "b"]), [3, 0]);
    assert_eq!(labelled(&harness, label::CANDIDATE_FOR_UPDATE), names);
    assert_stays_idle(&mut harness);

    select(&mut harness, &names[2]);
    harness.converge();
    assert_eq!((harness.sizes(["a", "b"]), harness.live()), ([2, 1], names.clone()));
    harness.delete(Kind::Machine, &names[0]);
    harness.converge();
    assert_eq!(harness.sizes(["a", "b"]), [1, 2]);
    for (replicas, want) in [(4, [1, 3]), (3, [0, 3])] {
        harness.change_and_converge(json!({"replicas": replicas}));
        assert_eq!(harness.sizes(["a", "b"]), want);
    }
}

#[test]
fn an_abandoned_update_leaves_no_candidates() {
    let mut harness = running_deployment(2, in_place("Manual", 0, 1));
    let names = harness.live();
    harness.start_rollout("b");
    select(&mut harness, &names[0]);
    harness.roll_and_converge("a");
    assert_eq!(labelled(&harness, label::CANDIDATE_FOR_UPDATE).len(), 0);
    assert_eq!(harness.tainted_and_held(), (0, 0));
    assert_eq!((harness.live(), harness.sizes(["a", "b"])), (names, [2, 0]));
}

#[test]
fn a_machine_that_was_moved_with_its_old_class_gets_that_of_its_set() {
    let updated =
        json!([{"type": "InPlaceUpdate", "status": "True", "reason": "UpdateSuccessful"}]);
    let (shown, blank) = (json!({"status": {"conditions": updated}}), json!({}));
    let failed = json!({"status": {"conditions": updated, "currentStatus": {"phase": "Failed"}}});
    for (case, name, on_machine, on_node, want) in [
        ("the Machine shows the update", "m", &shown, &blank, "a"),
        ("and has failed since", "m", &failed, &blank, "a"),
        ("only the Node shows it", "m", &blank, &shown, "a"),
        ("named after another set of the deployment", "pool-44444-abcde", &blank, &blank, "a"),
        ("adopted from another deployment", "other-44444-abcde", &blank, &blank, "old"),
        ("adopted", "m", &blank, &blank, "old"),
    ] {
        let mut harness = running_deployment(1, in_place("Auto", 0, 1));
        let first = harness.live().remove(0);
        let metadata = harness.json(Kind::Machine, &first)["metadata"].take();
        harness.erase(Kind::Machine, &first);
        let machine = json!({
            "metadata": {
                "labels": merged(metadata["labels"].clone(), json!({label::NODE: name})),
                "annotations": {annotation::PRESERVE: "now"},
                "ownerReferences": metadata["ownerReferences"],
            },
            "spec": {"class": {"kind": "MachineClass", "name": "old"}, "providerID": name},
        });
        harness.apply(Kind::Node, name, on_node.clone());
        harness.apply(Kind::Machine, name, merged(machine, on_machine.clone()));
        harness.restart_and_run();
        assert_eq!(harness.get::<Machine>(name).unwrap().spec.class.name, want, "{case}");
    }
}
