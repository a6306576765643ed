//! What is offered for keeping a VM must keep it, and nothing that goes may look kept.

use mcm_api::keys::annotation::{DISRUPTION, PRESERVE, SUSPEND_UNTIL};

use super::commands::{after, apply_change};
use super::*;
use crate::object::time::minutes;
use OperatorCommand::{Preserve, PreserveWhenFailed, Release, ReplaceByForce};

#[test]
fn explain_offers_only_what_keeps_the_vm() {
    for (steps, want) in [
        ("unhealthy", Some("preserve M --when-failed")),
        ("suspend fail", Some("preserve M")),
        ("suspend node-waits", Some("preserve M")),
        ("node-waits", Some("preserve M")),
        ("unhealthy node-waits", Some("preserve M --when-failed")),
        ("nodes-wait", None),
        ("unhealthy mark", Some("suspend POOL")),
        ("unhealthy template-false", Some("suspend POOL")),
        ("suspend empty unhealthy", None),
        ("suspend empty fail", None),
        ("suspend roll unhealthy", None),
    ] {
        let (harness, name) = after(steps);
        let commands = explain(&harness, &name).remedies.into_iter().filter_map(|it| it.command);
        let keeping = commands.filter(|it| it.contains(" preserve ") || it.contains(" suspend "));
        let want = want.map(|it| it.replace("POOL", POOL).replace('M', &name));
        let want = Vec::from_iter(want.map(|it| format!("kubectl mcm {it}")));
        assert_eq!(Vec::from_iter(keeping), want, "{steps}");
    }
}

#[test]
fn preserve_says_if_the_machine_goes_all_the_same() {
    for (steps, command, want) in [
        ("suspend node-waits", PreserveWhenFailed, Err("leave out --when-failed")),
        ("suspend node-waits", Preserve, Ok(false)),
        ("suspend unhealthy node-waits", PreserveWhenFailed, Ok(false)),
        ("suspend", PreserveWhenFailed, Ok(false)),
        ("suspend empty", PreserveWhenFailed, Ok(true)),
        ("suspend empty", Preserve, Ok(true)),
        ("suspend ask", PreserveWhenFailed, Ok(true)),
    ] {
        let (harness, name) = after(steps);
        match (snapshot(&harness).plan(command, &name), want) {
            (Ok(change), Ok(goes)) => {
                assert_eq!(change.outcome.contains("does not stop"), goes, "{steps}: {change:?}");
            }
            (Err(error), Err(words)) => assert!(error.to_string().contains(words), "{error}"),
            (other, _) => panic!("{steps}: {other:?}"),
        }
    }
}

#[test]
fn unsuspend_lists_the_machine_of_a_deleted_node_unless_it_is_preserved_now() {
    for (steps, want) in [("when-failed", Some(true)), ("preserve", None)] {
        let (harness, _) = after(&format!("suspend node-waits {steps}"));
        let (_, _, change) = snapshot(&harness).unsuspend(Some(POOL)).unwrap().remove(0);
        let words = change.at_risk.first().and_then(MachineAtRisk::describe_protection);
        assert_eq!(words.map(|it| it.starts_with("not kept")), want, "{steps}");
    }
}

#[test]
fn only_a_plain_preserve_keeps_the_vm_of_a_healthy_node_that_was_deleted_while_suspended() {
    for is_preserved in [true, false] {
        let mut harness = machines::harness();
        let set = json!({"metadata": {"uid": "s", "annotations": {SUSPEND_UNTIL: "forever"}}});
        harness.apply(Kind::MachineSet, "s", set);
        machines::run(&mut harness, "m");
        let owner = json!({
            "apiVersion": "v1", "kind": "MachineSet", "name": "s", "uid": "s", "controller": true,
        });
        harness.apply(Kind::Machine, "m", json!({"metadata": {"ownerReferences": [owner]}}));
        harness.delete(Kind::Node, "m");
        harness.advance(seconds(10));
        assert!(snapshot(&harness).plan(PreserveWhenFailed, "m").is_err());
        match is_preserved {
            true => {
                let change = snapshot(&harness).plan(Preserve, "m").unwrap();
                apply_change(&mut harness, &change);
            }
            false => harness.apply(Kind::Machine, "m", annotations(PRESERVE, "when-failed")),
        }
        harness.annotate(Kind::MachineSet, "s", json!({SUSPEND_UNTIL: null}));
        harness.advance(minutes(30));
        let stays = harness.get::<Machine>("m").is_some_and(|it| !it.is_deleting());
        assert_eq!(stays, is_preserved);
    }
}

#[test]
fn a_command_that_deletes_a_kept_failure_gives_the_failure_as_the_reason() {
    for (steps, command, reason, detail) in [
        ("retain fail", Release, "Unhealthy", "retained, then released"),
        ("retain zero-limit fail", Release, "Unhealthy", "retained, then released"),
        ("preserve fail", ReplaceByForce, "Unhealthy", "preserved, then kubectl mcm replace"),
        ("preserve", ReplaceByForce, "Requested", "kubectl mcm replace --force"),
    ] {
        let (mut harness, name) = after(&steps.replace("fail", ""));
        if steps.ends_with("fail") {
            let operation =
                json!({"type": "HealthCheck", "description": "Node Conditions: A=True"});
            harness.apply(Kind::Machine, &name, json!({"status": {"lastOperation": operation}}));
            set_phase(&mut harness, &name, "Failed");
            converge(&mut harness);
        }
        let change = snapshot(&harness).plan(command, &name).unwrap();
        harness.serve(&change.preparation.unwrap()).unwrap();
        let machine = harness.get::<Machine>(&name).unwrap();
        let mark: Value = serde_json::from_str(machine.annotation(DISRUPTION).unwrap()).unwrap();
        assert_eq!(mark["reason"], reason, "{steps}");
        assert_mentions(&mark, detail);
        assert_eq!(mark.to_string().contains("A=True"), reason == "Unhealthy", "{mark}");
    }
}

#[test]
fn a_name_of_the_wrong_kind_is_called_what_it_is() {
    let (harness, [machine, _]) = pool(json!({}));
    let (snapshot, set) = (snapshot(&harness), harness.all::<MachineSet>().remove(0));
    for (error, want) in [
        (snapshot.find_machine(None, POOL).unwrap_err(), "that is a pool"),
        (snapshot.find_machine(None, set.name()).unwrap_err(), "that is a MachineSet"),
        (snapshot.find(Some(Kind::MachineDeployment), &machine).unwrap_err(), "that is a Machine"),
    ] {
        assert!(error.to_string().contains(want), "{error}");
    }
}
