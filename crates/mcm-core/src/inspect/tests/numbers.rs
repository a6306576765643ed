//! The counts, names and causes in an explanation.

use mcm_api::keys::annotation::{
    MAX_RETAINED_MACHINES, RECLAIM_POLICY, RETAINED_BECAUSE, SUSPEND_UNTIL,
};

use super::machines::{add, explain_m, harness, run, set_ready};
use super::*;

#[test]
fn the_brake_engages_at_the_count_that_is_explained() {
    let mut harness = harness();
    let names = ["m", "b", "c", "d", "e", "f", "g", "h"];
    names.iter().for_each(|name| run(&mut harness, name));
    names[..4].iter().for_each(|name| set_ready(&mut harness, name, "Unknown"));
    let explanation = explain_m(&harness, true).unwrap();
    assert_eq!(explanation.next[0], "In pool, 4 of 8 are unreachable; the brake needs 5.");
    assert!(harness.reported("OutageSuspected").is_empty());

    set_ready(&mut harness, "e", "Unknown");
    assert_mentions(&explain_m(&harness, true).unwrap().state, "5 of 8 are unreachable");
    assert!(!harness.reported("OutageSuspected").is_empty());
    ["d", "e"].iter().for_each(|name| harness.erase(Kind::Machine, name));
    let state = explain_m(&harness, true).unwrap().state;
    assert_mentions(&state, "3 of 6 are unreachable; the brake needs 4. It stays on");
}

#[test]
fn a_retained_machine_tells_when_and_why_it_failed_also_after_it_has_recovered() {
    let settings = json!({RECLAIM_POLICY: "Retain", MAX_RETAINED_MACHINES: "2"});
    let (mut harness, [name, other]) = pool(json!({"metadata": {"annotations": settings}}));
    let describe = |text| json!({"status": {"lastOperation": {"description": text}}});
    harness.apply(Kind::Machine, &name, describe("DiskPressure=True"));
    set_phase(&mut harness, &name, "Failed");
    let want = format!("It failed at {}: DiskPressure=True.", harness.now);
    converge(&mut harness);
    assert_mentions(&explain(&harness, &other).next, "retains 1 of at most 2 machines");

    // A machine that an earlier version has retained has only its status.
    let mut earlier = list_all(&harness);
    let machines = earlier.lists.iter_mut().flat_map(|(_, all)| all).filter_map(Object::get_mut);
    machines.for_each(|it: &mut Machine| it.remove_annotation(RETAINED_BECAUSE));
    assert_mentions(
        &Snapshot::new(earlier, harness.now).explain(None, &name).unwrap().state,
        &want,
    );

    harness.apply(Kind::Machine, &name, describe("It has joined again"));
    set_phase(&mut harness, &name, "Running");
    assert_mentions(&explain(&harness, &name).state, &format!("{want} Its Node has recovered"));
}

#[test]
fn the_cap_on_automatic_preservation_is_counted() {
    let (mut harness, [name, other]) = pool(json!({"spec": {"autoPreserveFailedMachineMax": 2}}));
    set_phase(&mut harness, &name, "Failed");
    harness.run_briefly();
    assert_mentions(&explain(&harness, &other).next, "preserves 1 of at most 2 failed machines");
}

#[test]
fn the_class_and_its_secrets_are_named() {
    let mut harness = harness();
    harness.apply(Kind::MachineClass, "full", json!({"credentialsSecretRef": {"name": "keys"}}));
    add(&mut harness, "m", "full");
    let explanation = explain(&harness, "m");
    assert_eq!(json!([explanation.class, explanation.secrets]), json!(["full", ["cloud", "keys"]]));
    assert_mentions(&explanation.remedies, "the Secrets cloud and keys");
}

#[test]
fn text_that_the_api_server_does_not_validate_enters_no_command() {
    let text = "x; rm -rf $HOME";
    let (mut harness, [name, _]) = pool(json!({}));
    let set = harness.names(|_: &MachineSet| true).remove(0);
    let owner = json!({
        "apiVersion": "machine.sapcloud.io/v1alpha1",
        "kind": "MachineDeployment", "name": text, "uid": "1", "controller": true,
    });
    let metadata = json!({"ownerReferences": [owner], "annotations": {SUSPEND_UNTIL: "forever"}});
    harness.apply(Kind::MachineSet, &set, json!({"metadata": metadata}));
    let status = json!({"lastOperation": {"type": "Create", "description": text}});
    harness.apply(
        Kind::Machine,
        &name,
        json!({"spec": {"class": {"name": text}}, "status": status}),
    );
    set_phase(&mut harness, &name, "Failed");
    let remedies = explain(&harness, &name).remedies;
    assert_mentions(&remedies, "kubectl mcm unsuspend --all");
    assert!(remedies.iter().flat_map(|it| &it.command).all(|it| !it.contains("rm -rf")));
}
