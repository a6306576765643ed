//! Every reason that needs an operator's attention comes with something to do about it.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use mcm_api::keys::annotation::{
    DO_NOT_DISRUPT, MAX_AGE, MAX_RETAINED_MACHINES, RECENT_FAILURES, RECLAIM_POLICY,
    ROLLOUT_MAX_FAILURES, SUSPEND_UNTIL,
};

use super::machines::{CASES, explain_m, harness};
use super::silence::cut_off;
use super::*;
use crate::object::time::minutes;

/// The reasons that the source gives to `Explanation::problem`, so that a new one cannot be missed.
fn reasons_in(folder: &Path) -> BTreeSet<String> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let reasons = paths.filter(|path| !path.ends_with("tests")).flat_map(|path| {
        if path.is_dir() {
            return reasons_in(&path);
        }
        let source = fs::read_to_string(path).unwrap();
        let calls = source.split(".problem(").skip(1);
        let literals = calls.filter_map(|it| it.trim_start().strip_prefix('"')?.split('"').next());
        literals.map(str::to_owned).collect()
    });
    reasons.collect()
}

/// One machine of a pool gets this status, and no machine controller changes it.
fn with_status(phase: &str, operation: Value) -> Explanation {
    let (mut harness, [name, _]) = pool(json!({}));
    harness.apply(Kind::Machine, &name, json!({"status": {"lastOperation": operation}}));
    set_phase(&mut harness, &name, phase);
    if phase == "Terminating" {
        harness.delete(Kind::Machine, &name);
        harness.now += minutes(2);
    }
    explain(&harness, &name)
}

fn of_machines() -> Vec<Explanation> {
    let mut all = Vec::from_iter(CASES.iter().map(|case| {
        let mut harness = harness();
        (case.arrange)(&mut harness);
        harness.advance(seconds(5));
        explain_m(&harness, true).unwrap()
    }));
    let deleting =
        |text: &str| json!({"type": "Delete", "state": "Processing", "description": text});
    all.extend([
        with_status("CrashLoopBackOff", json!({"errorCode": "Unauthenticated"})),
        with_status("", json!({"description": "Waiting to create the VM: no bootstrap token"})),
        with_status("Failed", json!({"type": "Create"})),
        with_status("Failed", json!({"type": "HealthCheck"})),
        with_status("InPlaceUpdateFailed", json!({})),
        with_status("Hibernating", json!({})),
        with_status("Terminating", deleting("Drain successful. Initiate VM deletion")),
        with_status("Terminating", deleting("The deletion waits: why. Initiate VM deletion")),
    ]);
    let mut silent = cut_off(&["m"]);
    silent.advance(minutes(3));
    all.extend(explain_m(&silent, true));
    for settings in [
        json!({RECLAIM_POLICY: "Retain"}),
        json!({RECLAIM_POLICY: "Retain", MAX_RETAINED_MACHINES: "0"}),
        json!({SUSPEND_UNTIL: "forever"}),
    ] {
        let (mut harness, [name, other]) = pool(json!({"metadata": {"annotations": settings}}));
        set_phase(&mut harness, &name, "Failed");
        converge(&mut harness);
        harness.delete(Kind::Machine, &other);
        all.extend([&name, &other, POOL].map(|name| explain(&harness, name)));
    }
    all
}

fn of_deployments() -> Vec<Explanation> {
    type Arrange = fn(&mut Harness, &str);
    let cases: [Arrange; 8] = [
        |it, _| it.change_deployment(json!({"strategy": {"type": "Swap"}})),
        |it, _| it.annotate_deployment(json!({MAX_AGE: "a while"})),
        |it, _| it.change_deployment(merged(new_template(), json!({"progressDeadlineSeconds": 5}))),
        |it, _| {
            it.refuse("create");
            it.change_deployment(json!({"replicas": 3}));
        },
        |it, name| {
            it.annotate(Kind::Machine, name, json!({DO_NOT_DISRUPT: "true"}));
            it.roll_to("b");
            converge(it);
        },
        |it, _| {
            it.annotate_deployment(json!({ROLLOUT_MAX_FAILURES: "1"}));
            it.start_rollout("b");
            let new = it.names(|it: &Machine| *it.phase() == Phase::Unset).remove(0);
            set_phase(it, &new, "Unknown");
        },
        |it, _| {
            let failures = ["x", "y", "z"].map(|name| format!("{name}~{}", it.now)).join(",");
            let set = it.names(|_: &MachineSet| true).remove(0);
            it.annotate(Kind::MachineSet, &set, json!({RECENT_FAILURES: failures}));
        },
        |it, name| {
            let mut copy = it.json(Kind::Machine, name);
            let metadata = copy["metadata"].as_object_mut().unwrap();
            metadata.retain(|key, _| ["labels", "ownerReferences"].contains(&key.as_str()));
            it.refuse("delete");
            (0..9).for_each(|n| it.apply(Kind::Machine, &format!("extra-{n}"), copy.clone()));
            it.advance(minutes(3));
        },
    ];
    let explained = cases.map(|arrange| {
        let (mut harness, [name, _]) = pool(json!({}));
        arrange(&mut harness, &name);
        harness.run_briefly();
        let explanation = explain(&harness, POOL);
        assert!(explanation.is_problem, "{explanation:#?}");
        explanation
    });
    explained.to_vec()
}

#[test]
fn every_reason_that_is_amiss_has_a_remedy() {
    let mut unseen = reasons_in(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src/inspect"));
    assert!(unseen.contains("DeleteFailed") && unseen.contains("RolloutHalted"), "{unseen:?}");
    // The source chooses these by a variable, or makes them amiss afterwards.
    unseen.extend(["Frozen", "ReplicaFailure", "RolloutWaiting"].map(str::to_owned));
    for explanation in of_machines().into_iter().chain(of_deployments()).filter(|it| it.is_problem)
    {
        assert!(!explanation.remedies.is_empty(), "{explanation:#?}");
        unseen.remove(explanation.reason);
    }
    assert!(unseen.is_empty(), "no case leads to {unseen:?}");
}
