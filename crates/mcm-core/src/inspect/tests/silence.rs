//! Explanations of unreachable and suspended machines, compared with what the machine controller
//! does next. The tests play the set's part.

use mcm_api::keys::annotation::{REPLACES, STAND_IN_TRY, SUSPEND_UNTIL};

use super::machines::{add, explain_m, harness, run, set_ready};
use super::*;
use crate::object::time::minutes;
use crate::testing::pool::manifest;

fn adopt(harness: &mut Harness, name: &str) {
    let uid = &harness.json(Kind::MachineSet, POOL)["metadata"]["uid"];
    let owner = json!({
        "apiVersion": "machine.sapcloud.io/v1alpha1",
        "kind": "MachineSet", "name": POOL, "uid": uid, "controller": true,
    });
    harness.apply(Kind::Machine, name, json!({"metadata": {"ownerReferences": [owner]}}));
}

/// A set of these machines, all of them unreachable.
pub(super) fn cut_off(names: &[&str]) -> Harness {
    let mut harness = harness();
    harness.apply(Kind::MachineSet, POOL, manifest(i32::try_from(names.len()).unwrap()));
    for name in names {
        run(&mut harness, name);
        adopt(&mut harness, name);
    }
    names.iter().for_each(|name| set_ready(&mut harness, name, "Unknown"));
    harness
}

pub(super) fn add_stand_in(harness: &mut Harness, class: &str) {
    harness.annotate(Kind::Machine, "m", json!({STAND_IN_TRY: "s,1"}));
    add(harness, "s", class);
    harness.annotate(Kind::Machine, "s", json!({REPLACES: "m"}));
    adopt(harness, "s");
    harness.run_until_idle();
}

/// Checks the reason and the only timeout of `m`, and that the reason lasts until that has passed.
#[track_caller]
fn pass(harness: &mut Harness, reason: &str, timeout: &str) -> Explanation {
    let explanation = explain_m(harness, true).unwrap();
    let timeouts = Vec::from_iter(explanation.timeouts.iter().map(|it| it.name));
    assert_eq!((explanation.reason, timeouts), (reason, vec![timeout]), "{explanation:#?}");
    harness.advance(explanation.timeouts[0].ends.duration_since(harness.now) - seconds(1));
    assert_eq!(explain_m(harness, true).unwrap().timeouts, explanation.timeouts);
    harness.advance(seconds(1));
    explanation
}

#[test]
fn an_unreachable_machine_fails_only_after_its_stand_in_has_joined() {
    let mut harness = cut_off(&["m"]);
    assert_mentions(&pass(&mut harness, "Unhealthy", "health timeout").timeouts, "gets a stand-in");
    add_stand_in(&mut harness, "small");
    let explanation = explain_m(&harness, true).unwrap();
    assert_eq!((explanation.reason, explanation.timeouts.len()), ("AwaitingStandIn", 0));
    assert_mentions(&explanation.waits_for, "Its stand-in s: The VM exists");
    set_ready(&mut harness, "s", "True");
    pass(&mut harness, "AwaitingStandIn", "last wait for its Node");
    assert_eq!(explain_m(&harness, true).unwrap().reason, "Failed");
}

#[test]
fn an_unanswered_request_and_a_full_cloud_are_explained() {
    let mut harness = cut_off(&["m"]);
    harness.advance(minutes(3));
    pass(&mut harness, "AwaitingStandIn", "wait for the set's answer");
    let explanation = explain_m(&harness, true).unwrap();
    assert_eq!(explanation.reason, "Failed");
    assert_mentions(&explanation.next, "stays until a stand-in has joined");

    add_stand_in(&mut harness, "full");
    harness.advance(minutes(3));
    assert_mentions(&explain_m(&harness, true).unwrap().next, "no Node reports at all");
}

#[test]
fn the_outage_probe_comes_and_lifts_the_brake_when_explained() {
    let mut harness = cut_off(&["m", "n", "o"]);
    pass(&mut harness, "OutageSuspected", "wait for the outage probe");
    assert_eq!(harness.reported("OutageProbe").len(), 1);
    add_stand_in(&mut harness, "small");
    assert_mentions(&explain_m(&harness, true).unwrap().next, "A stand-in for m probes");
    set_ready(&mut harness, "s", "True");
    pass(&mut harness, "OutageSuspected", "outage probe");
    assert_eq!(explain_m(&harness, true).unwrap().reason, "Unhealthy");
}

#[test]
fn a_suspension_holds_a_failure_and_a_deletion_until_its_end() {
    let troubles: [(fn(&mut Harness), _); 2] = [
        (|it| set_ready(it, "m", "False"), Some("Failed")),
        (|it| it.delete(Kind::Machine, "m"), None),
    ];
    for (trouble, then) in troubles {
        let mut harness = cut_off(&["m"]);
        harness.annotate(Kind::MachineSet, POOL, json!({SUSPEND_UNTIL: "2030-01-01T01:00:00Z"}));
        trouble(&mut harness);
        harness.advance(minutes(10));
        assert_mentions(&pass(&mut harness, "Suspended", "suspension"), "mcm unsuspend");
        assert_eq!(explain_m(&harness, true).map(|it| it.reason), then);
    }
}

#[test]
fn a_suspension_that_has_ended_is_not_reported_as_blocking_the_drain() {
    let mut harness = cut_off(&["m"]);
    set_ready(&mut harness, "m", "True");
    harness.apply(Kind::Pod, "db", json!({"spec": {"nodeName": "m", "containers": []}}));
    harness.annotate(Kind::MachineSet, POOL, json!({SUSPEND_UNTIL: "forever"}));
    harness.delete(Kind::Machine, "m");
    harness.run_until_idle();
    harness.annotate(Kind::MachineSet, POOL, json!({SUSPEND_UNTIL: null}));
    let explanation = explain_m(&harness, true).unwrap();
    assert_eq!((explanation.reason, explanation.is_problem), ("Draining", false));
}
