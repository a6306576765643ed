//! What `retry` finds to retry, and what the controllers then do.

use mcm_api::keys::annotation::{PRE_TERMINATE_HOOK_PREFIX, PRESERVE, STAND_IN_TRY};

use super::commands::{after, apply_change};
use super::machines::{add, delete_with, harness, hook, run};
use super::silence::{add_stand_in, cut_off};
use super::*;
use crate::object::time::minutes;

fn outcomes(changes: &[PoolChange]) -> Vec<String> {
    changes.iter().map(|(_, name, change)| format!("{name} {}", change.outcome)).collect()
}

#[test]
fn only_failing_creations_and_deletions_are_tried_again() {
    let mut harness = harness();
    add(&mut harness, "starved", "full");
    add(&mut harness, "joining", "small");
    run(&mut harness, "hooked");
    harness.apply(Kind::Machine, "hooked", hook(PRE_TERMINATE_HOOK_PREFIX));
    harness.delete(Kind::Machine, "hooked");
    delete_with(&mut harness, json!({"spec": {"class": {"name": "sticky"}}}));
    harness.advance(seconds(55));
    let changes = snapshot(&harness).retry_all();
    assert_eq!(
        outcomes(&changes),
        ["m will be tried again now", "starved will be tried again now"]
    );
    let before = harness.calls.len();
    changes.iter().for_each(|(.., change)| apply_change(&mut harness, change));
    harness.run_until_idle();
    let calls = Vec::from_iter(harness.calls[before..].iter().map(|(_, call)| call.to_string()));
    for call in ["CreateMachine", "DeleteMachine"] {
        assert_eq!(calls.iter().filter(|it| it.starts_with(call)).count(), 1, "{calls:?}");
    }
    let changes = snapshot(&harness).retry(Kind::Machine, "hooked").unwrap();
    assert!(changes[0].2.requests.is_empty());
    assert_mentions(&outcomes(&changes), "hooked has nothing to retry. A hook blocks");
}

#[test]
fn a_retry_reaches_the_stand_in_and_the_wait_for_the_next_one() {
    let mut harness = cut_off(&["m"]);
    harness.advance(minutes(3));
    add_stand_in(&mut harness, "full");
    let changes = snapshot(&harness).retry(Kind::Machine, "m").unwrap();
    assert_eq!(outcomes(&changes), ["s will be tried again now"]);

    let (mut harness, name) = after("ask");
    harness.run_briefly();
    let later = format!("gone,7,{}", harness.now + minutes(9));
    let failed = harness.names(|it: &Machine| *it.phase() == Phase::Unset).remove(0);
    harness.apply(Kind::Machine, &name, annotations(STAND_IN_TRY, &later));
    harness.erase(Kind::Machine, &failed);
    harness.run_briefly();
    assert_eq!(harness.live().len(), 2);
    assert_mentions(&explain(&harness, &name).remedies, "kubectl mcm retry");
    let changes = snapshot(&harness).retry(Kind::MachineDeployment, POOL).unwrap();
    apply_change(&mut harness, &changes[0].2);
    harness.run_until_idle();
    assert_eq!(harness.live().len(), 3);
}

#[test]
fn a_failed_creation_is_replaced_now_unless_it_is_kept_and_asks_if_it_has_a_vm() {
    for (vm, preserve, writes, at_risk) in [("", "", 1, 0), ("x", "", 1, 1), ("x", "now", 0, 0)] {
        let (mut harness, _) = pool(json!({}));
        harness.change_deployment(json!({"replicas": 3}));
        harness.run_briefly();
        let name = harness.names(|it: &Machine| *it.phase() == Phase::Unset).remove(0);
        let status = json!({"lastOperation": {"type": "Create", "state": "Failed"}});
        let fields = json!({"spec": {"providerID": vm}, "status": status});
        harness.apply(Kind::Machine, &name, merged(fields, annotations(PRESERVE, preserve)));
        set_phase(&mut harness, &name, "Failed");
        let changes = snapshot(&harness).retry(Kind::MachineDeployment, POOL).unwrap();
        let [(.., change)] = &changes[..] else { panic!("{changes:?}") };
        assert_eq!((change.requests.len(), change.at_risk.len()), (writes, at_risk), "{change:?}");
    }
}
