//! An order must name every VM that the controller then deletes.

use mcm_api::keys::annotation::{
    LAST_APPLIED_NODE_PRESERVE, MARKED_FOR_DELETION_TIME, MAX_RETAINED_MACHINES, PRESERVE,
    RECLAIM_POLICY,
};

use super::*;
use crate::Request;
use crate::domain::preservation;

fn carry_out(harness: &mut Harness, action: &PlannedChange) {
    for request in &action.requests {
        let (object, conditions) = match request {
            Request::Patch { object, body, .. } => (object, &body["metadata"]),
            Request::Delete { object, body } => (object, &body["preconditions"]),
            other => panic!("{other}"),
        };
        let stored = &harness.json(object.kind, &object.name)["metadata"];
        for field in ["uid", "resourceVersion"] {
            assert!(stored[field].is_string() && conditions[field] == stored[field], "{request}");
        }
        match request {
            Request::Patch { body, .. } => harness.apply(object.kind, &object.name, body.clone()),
            _ => harness.delete(object.kind, &object.name),
        }
    }
}

fn change(harness: &mut Harness, changes: Value) {
    harness.apply(Kind::MachineDeployment, POOL, changes);
    converge(harness);
}

fn roll(harness: &mut Harness) {
    change(harness, json!({"spec": {"template": {"spec": {"class": {"name": "b"}}}}}));
}

fn pause(harness: &mut Harness) {
    change(harness, json!({"spec": {"paused": true}}));
}

fn retain(harness: &mut Harness) {
    change(harness, annotations(RECLAIM_POLICY, "Retain"));
}

fn preserve(harness: &mut Harness, name: &str) {
    harness.apply(Kind::Machine, name, annotations(PRESERVE, "now"));
}

fn preserve_on_node(harness: &mut Harness, name: &str) {
    harness.apply(Kind::Node, &format!("node-{name}"), annotations(PRESERVE, "now"));
    harness.apply(Kind::Machine, name, annotations(LAST_APPLIED_NODE_PRESERVE, "now"));
}

fn fail(harness: &mut Harness, name: &str) {
    set_phase(harness, name, "Failed");
    converge(harness);
}

/// Takes the steps in turn, for the first machine.
fn arranged(steps: &str) -> (Harness, String) {
    let (mut harness, [name, _]) = pool(json!({}));
    for step in steps.split_whitespace() {
        match step {
            "roll" => roll(&mut harness),
            "pause" => pause(&mut harness),
            "retain" => retain(&mut harness),
            "auto" => change(&mut harness, json!({"spec": {"autoPreserveFailedMachineMax": 1}})),
            "preserve" => preserve(&mut harness, &name),
            "preserve-on-node" => preserve_on_node(&mut harness, &name),
            "lose-node" => harness.erase(Kind::Node, &format!("node-{name}")),
            "when-failed" => {
                harness.apply(Kind::Machine, &name, annotations(PRESERVE, "when-failed"))
            }
            "no-room" => change(&mut harness, annotations(MAX_RETAINED_MACHINES, "0")),
            "mark" => harness.apply(
                Kind::Machine,
                &name,
                annotations(MARKED_FOR_DELETION_TIME, "2030-01-01T00:00:00Z"),
            ),
            "sicken" => set_phase(&mut harness, &name, "Unknown"),
            "template-false" | "template-now" => {
                let template = annotations(PRESERVE, step.trim_start_matches("template-"));
                harness.apply(Kind::Machine, &name, json!({"spec": {"nodeTemplate": template}}));
            }
            "begin-roll" => {
                let template = json!({"spec": {"class": {"name": "b"}}});
                harness.apply(
                    Kind::MachineDeployment,
                    POOL,
                    json!({"spec": {"template": template}}),
                );
                rest(&mut harness);
            }
            "fail" => fail(&mut harness, &name),
            "delete" => harness.delete(Kind::Machine, &name),
            other => panic!("{other}"),
        }
    }
    (harness, name)
}

fn action(
    harness: &Harness,
    order: OperatorCommand,
    machine: &str,
) -> Result<PlannedChange, CommandError> {
    let is_for_machine = matches!(
        order,
        OperatorCommand::Preserve
            | OperatorCommand::PreserveWhenFailed
            | OperatorCommand::Release
            | OperatorCommand::Replace
    );
    survey(harness).action(order, if is_for_machine { machine } else { POOL })
}

#[test]
fn exactly_the_named_vms_are_lost() {
    use OperatorCommand::*;
    for (steps, order, writes, losses) in [
        ("", Preserve, 1, 0),
        ("preserve", Preserve, 0, 0),
        ("", PreserveWhenFailed, 1, 0),
        ("preserve", PreserveWhenFailed, 0, 0),
        ("preserve-on-node", PreserveWhenFailed, 0, 0),
        ("", Release, 0, 0),
        ("retain no-room fail", Release, 1, 1),
        ("retain no-room fail preserve", Release, 1, 0),
        ("preserve", Release, 1, 0),
        ("preserve fail", Release, 1, 1),
        ("auto fail", Release, 1, 1),
        ("preserve-on-node fail", Release, 1, 1),
        ("retain preserve fail", Release, 1, 0),
        ("retain fail", Release, 1, 1),
        ("", Replace, 1, 1),
        ("preserve", Replace, 1, 1),
        ("", Restart, 1, 2),
        ("preserve", Restart, 1, 2),
        ("retain fail", Restart, 1, 2),
        ("", Pause, 1, 0),
        ("pause", Pause, 0, 0),
        ("", Resume, 0, 0),
        ("pause", Resume, 1, 0),
        ("pause roll", Resume, 1, 2),
        ("roll", Undo(0), 1, 2),
        ("roll", Undo(1), 1, 2),
        ("roll", Undo(2), 0, 0),
        ("roll pause", Undo(0), 1, 0),
    ] {
        let case = format!("{order:?} after {steps:?}");
        let (mut harness, name) = arranged(steps);
        let action = action(&harness, order, &name).unwrap();
        let got = (action.requests.len(), action.losses.len(), action.warning.is_some());
        assert_eq!(got, (writes, losses, losses > 0), "{case}");

        let mut lost = harness.all::<Machine>();
        carry_out(&mut harness, &action);
        converge(&mut harness);
        lost.retain(|machine| harness.get::<Machine>(machine.name()).is_none());
        let lost = Vec::from_iter(lost.iter().map(|machine| &machine.spec.provider_id));
        assert_eq!(lost, Vec::from_iter(action.losses.iter().map(|loss| &loss.vm)), "{case}");
    }
}

#[test]
fn an_order_that_does_not_fit_is_refused() {
    use OperatorCommand::*;
    for (steps, order, want) in [
        ("delete", Preserve, "is being deleted"),
        ("retain fail", Preserve, "is retained"),
        ("retain fail", Replace, "release it to delete it"),
        ("template-false", Preserve, "in spec.nodeTemplate"),
        ("template-now preserve-on-node", Release, "in spec.nodeTemplate"),
        ("pause", Restart, "resume it first"),
        ("", Undo(0), "has no earlier revision"),
        ("roll", Undo(7), "has no revision 7, only [1, 2]"),
    ] {
        let (harness, name) = arranged(steps);
        let refusal = action(&harness, order, &name).unwrap_err().to_string();
        assert!(refusal.contains(want), "{refusal}");
    }
}

#[test]
fn a_wish_is_written_where_it_counts() {
    use preservation::PreserveMode::{Now, WhenFailed};
    for steps in ["preserve", "preserve-on-node", "preserve-on-node lose-node"] {
        let (mut harness, name) = arranged(steps);
        for (order, want) in [
            (OperatorCommand::PreserveWhenFailed, Some(Now)),
            (OperatorCommand::Release, None),
            (OperatorCommand::PreserveWhenFailed, Some(WhenFailed)),
            (OperatorCommand::Preserve, Some(Now)),
        ] {
            let action = action(&harness, order, &name).unwrap();
            carry_out(&mut harness, &action);
            let node = harness.get::<Node>(&format!("node-{name}"));
            let mode = preservation::effective(&harness.get(&name).unwrap(), node.as_ref());
            assert_eq!(mode, want, "{order:?} after {steps}");
        }
    }
}

#[test]
fn a_namesake_among_the_control_clusters_nodes_is_never_written() {
    let (mut harness, name) = arranged("preserve-on-node");
    for node in harness.all::<Node>() {
        harness.apply(Kind::Node, node.name(), json!({"metadata": {"labels": null}}));
    }
    let refusal = action(&harness, OperatorCommand::Release, &name).unwrap_err().to_string();
    assert!(refusal.ends_with("give --target-kubeconfig"), "{refusal}");
}

#[test]
fn a_release_asks_if_the_machine_may_go_without_having_failed() {
    for steps in ["retain preserve sicken", "retain preserve sicken begin-roll"] {
        let (harness, name) = arranged(steps);
        assert_eq!(
            action(&harness, OperatorCommand::Release, &name).unwrap().losses,
            [],
            "{steps}"
        );
    }
    for steps in ["preserve sicken", "preserve sicken begin-roll", "preserve begin-roll"] {
        let (mut harness, name) = arranged(steps);
        let action = action(&harness, OperatorCommand::Release, &name).unwrap();
        assert_eq!(Vec::from_iter(action.losses.iter().map(|it| &it.machine)), [&name], "{steps}");
        carry_out(&mut harness, &action);
        converge(&mut harness);
        assert_eq!(harness.get::<Machine>(&name).is_none(), steps.ends_with("roll"), "{steps}");
    }
}

#[test]
fn no_preservation_is_promised_that_something_else_will_end() {
    for (steps, words) in [
        ("preserve begin-roll", "the rollout replaces it"),
        ("preserve pause roll", "once resumed"),
        ("preserve mark", "The autoscaler has chosen it"),
    ] {
        let (harness, name) = arranged(steps);
        assert_mentions(
            &action(&harness, OperatorCommand::Preserve, &name).unwrap().outcome,
            words,
        );
        assert_mentions(&survey(&harness).explain(None, &name).unwrap().next[0], words);
    }
    for (steps, is_offered) in [("sicken", true), ("preserve sicken", false)] {
        let (harness, name) = arranged(steps);
        let remedies = json!(survey(&harness).explain(None, &name).unwrap().remedies);
        assert_eq!(remedies.to_string().contains("mcm replace"), is_offered, "{steps}");
    }
}

#[test]
fn a_wish_shows_in_the_question_before_it_has_an_expiry() {
    let replace = |steps| {
        let (harness, name) = arranged(steps);
        action(&harness, OperatorCommand::Replace, &name).unwrap()
    };
    for (steps, kept) in [("preserve", "preserved"), ("when-failed", "preserved when it fails")] {
        assert_eq!(replace(steps).losses[0].kept, Some(kept));
        assert!(replace("").covers(&replace("")) && !replace("").covers(&replace(steps)));
    }
}

#[test]
fn consent_covers_no_more_than_what_was_shown() {
    let (mut harness, name) = arranged("");
    let restart = |harness: &Harness| action(harness, OperatorCommand::Restart, "").unwrap();
    let agreed = restart(&harness);
    harness.delete(Kind::Machine, &name);
    assert!(agreed.covers(&restart(&harness)), "fewer machines");
    converge(&mut harness);
    assert!(!agreed.covers(&restart(&harness)), "another machine");
}
