//! Machines that have not failed yet, and failed ones that have no VM to keep.

use super::*;

#[test]
fn a_set_retains_an_unhealthy_machine_wherever_it_would_delete_it() {
    let exits: [(&str, ClusterChange); 3] = [
        ("scale-down", |harness| harness.change_deployment(json!({"replicas": 0}))),
        ("rollout", |harness| harness.roll_to("b")),
        ("deletion", |harness| harness.delete(Kind::MachineDeployment, POOL)),
    ];
    let joined = json!({"metadata": {"annotations": {annotation::JOIN_DURATION: "1m0s"}}});
    let restored = json!({"metadata": {"creationTimestamp": "2030-01-02T00:00:00Z"}});
    let forced =
        merged(joined.clone(), json!({"metadata": {"labels": {label::FORCE_DELETION: "True"}}}));
    for (way, exit) in exits {
        for (phase, fields, is_kept) in [
            ("Unknown", &joined, true),
            ("InPlaceUpdateFailed", &joined, true),
            ("Pending", &restored, true),
            ("Pending", &json!({}), false),
            ("Running", &joined, false),
            ("Unknown", &forced, false),
        ] {
            let (mut harness, names) = retaining(1, 0);
            harness.apply(Kind::Machine, &names[0], fields.clone());
            harness.set_phase(&names[0], phase);
            harness.run_briefly();
            assert_eq!((owned(&harness), waiting(&harness).len()), (names.clone(), 0), "{phase}");
            exit(&mut harness);
            harness.converge_only(|machine| machine.spec.class.name == "b");
            let got = (retained(&harness) == names, harness.deleted() == names);
            assert_eq!(got, (is_kept, !is_kept), "{way}, {phase}, {fields}");
        }
    }
}

#[test]
fn a_scale_down_takes_a_healthy_machine_before_one_that_would_be_preserved() {
    for (kind, value, phase, is_spared) in [
        (Kind::Node, "Now", "Running", true),
        (Kind::Machine, " now ", "Unknown", true),
        (Kind::Machine, "when-failed", "Unknown", true),
        (Kind::Node, "WHEN-FAILED", "InPlaceUpdateFailed", true),
        (Kind::Node, "when-failed", "Running", false),
        (Kind::Node, "False", "Unknown", false),
    ] {
        let mut harness = running_set(2);
        let first = harness.live().remove(0);
        // A live read has to find what is asked for on the Node.
        harness.lagging.insert(Kind::Node);
        harness.annotate(kind, &first, json!({annotation::PRESERVE: value}));
        harness.set_phase(&first, phase);
        harness.scale_set_and_run(1);
        assert_eq!(harness.live() == [first], is_spared, "{value}, {phase}");
    }
}

#[test]
fn a_machine_without_a_vm_is_neither_retained_nor_preserved_automatically() {
    let description = "The VM of machine m no longer exists. Updating machine phase to Failed.";
    let vanished = json!({"status": {"lastOperation": {"description": description}}});
    let never_made =
        json!({"metadata": {"labels": {label::NODE: null}}, "spec": {"providerID": null}});
    for automatic in [0, 1] {
        for (case, operation, fields, is_deleted) in [
            ("unhealthy", "HealthCheck", &json!({}), false),
            ("vanished", "HealthCheck", &vanished, true),
            ("never made", "Create", &never_made, true),
        ] {
            let (mut harness, names) = retaining(1, 0);
            harness.change_and_run(json!({"autoPreserveFailedMachineMax": automatic}));
            harness.apply(Kind::Machine, &names[0], fields.clone());
            fail_in(&mut harness, &names[0], operation);
            harness.run_briefly();
            assert_eq!(harness.deleted() == names, is_deleted, "{case}, {automatic}");
        }
    }
}

#[test]
fn a_failed_machine_is_kept_past_its_expiry_while_a_request_is_pending() {
    let template = json!({"metadata": {"annotations": {annotation::PRESERVE: "when-failed"}}});
    for (case, on_node, record, template_value, is_kept) in [
        ("expired and removed", None, "none", false, false),
        ("a new now", Some("now"), "none", false, true),
        ("expired by our clock alone", Some("now"), "node=now", false, true),
        ("expired, and held by the template", Some("when-failed"), "node=when-failed", true, false),
        ("the template's is next in line", Some("when-failed"), "none", true, true),
    ] {
        let mut harness = running_set(1);
        let names = harness.live();
        if template_value {
            harness.apply(Kind::Machine, &names[0], json!({"spec": {"nodeTemplate": template}}));
        }
        harness.annotate(Kind::Node, &names[0], json!({annotation::PRESERVE: on_node}));
        harness.annotate(Kind::Machine, &names[0], json!({annotation::PRESERVED_FOR: record}));
        fail(&mut harness, &names[0]);
        expire_in(&mut harness, &names[0], Some(-1));
        harness.run_briefly();
        assert_eq!(harness.live() == names, is_kept, "{case}");
    }
}
