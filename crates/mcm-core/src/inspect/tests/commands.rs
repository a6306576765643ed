//! A planned change must list every VM that the controllers then delete.

use mcm_api::keys::annotation::{
    DELETED_NODE, DO_NOT_DISRUPT, LAST_APPLIED_NODE_PRESERVE, MARKED_FOR_DELETION_TIME,
    MAX_RETAINED_MACHINES, PRESERVE, RECLAIM_POLICY, REPLACE, SUSPEND_UNTIL,
};

use super::*;
use crate::Request;
use crate::domain::preservation;
use crate::inspect::command::CommandResult;
use crate::testing::pool::rolling;
use OperatorCommand::*;

const SURGE: OperatorCommand<'_> = ReplaceWithSurge("noisy fan");

pub(super) fn apply_change(harness: &mut Harness, change: &PlannedChange) {
    for request in &change.requests {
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

/// A pool after these steps, and the name of the machine that they apply to.
pub(super) fn after(steps: &str) -> (Harness, String) {
    let (mut harness, [name, _]) = pool(json!({}));
    let node = format!("node-{name}");
    let edit = |harness: &mut Harness, changes| harness.apply(Kind::Machine, &name, changes);
    let edit_pool = |harness: &mut Harness, changes| {
        harness.apply(Kind::MachineDeployment, POOL, changes);
        converge(harness);
    };
    for step in steps.split_whitespace() {
        let h = &mut harness;
        match step {
            "roll" => edit_pool(h, json!({"spec": new_template()})),
            "pause" => edit_pool(h, json!({"spec": {"paused": true}})),
            "retain" => edit_pool(h, annotations(RECLAIM_POLICY, "Retain")),
            "auto" => edit_pool(h, json!({"spec": {"autoPreserveFailedMachineMax": 1}})),
            "zero-limit" => edit_pool(h, annotations(MAX_RETAINED_MACHINES, "0")),
            "no-surge" => edit_pool(h, json!({"spec": {"strategy": rolling(0, 1)}})),
            "suspend" => edit_pool(h, annotations(SUSPEND_UNTIL, "forever")),
            "exempt" => edit(h, annotations(DO_NOT_DISRUPT, "true")),
            "ask" => edit(h, annotations(REPLACE, "noisy fan")),
            "disown" => edit(h, json!({"metadata": {"ownerReferences": null}})),
            "preserve" => edit(h, annotations(PRESERVE, "now")),
            "when-failed" => edit(h, annotations(PRESERVE, "when-failed")),
            "mark" => edit(h, annotations(MARKED_FOR_DELETION_TIME, "2030-01-01T00:00:00Z")),
            "preserve-on-node" => {
                h.apply(Kind::Node, &node, annotations(PRESERVE, "now"));
                edit(h, annotations(LAST_APPLIED_NODE_PRESERVE, "now"));
            }
            "template-false" | "template-now" => {
                let template = annotations(PRESERVE, step.trim_start_matches("template-"));
                edit(h, json!({"spec": {"nodeTemplate": template}}));
            }
            "begin-roll" => h.start_rollout("b"),
            "fail" => {
                set_phase(h, &name, "Failed");
                converge(h);
            }
            "unhealthy" => set_phase(h, &name, "Unknown"),
            "node-waits" => edit(h, annotations(DELETED_NODE, "waiting")),
            "nodes-wait" => edit(h, annotations(DELETED_NODE, "held")),
            "empty" => edit_pool(h, json!({"spec": {"replicas": 0}})),
            "lose-node" => h.erase(Kind::Node, &node),
            "delete" => h.delete(Kind::Machine, &name),
            other => panic!("{other}"),
        }
    }
    (harness, name)
}

fn plan(harness: &Harness, command: OperatorCommand, machine: &str) -> CommandResult {
    let is_for_machine = !matches!(command, Restart | Pause | Resume | Undo(_));
    snapshot(harness).plan(command, if is_for_machine { machine } else { POOL })
}

#[test]
fn exactly_the_listed_vms_are_deleted() {
    for (steps, command, writes, at_risk) in [
        ("", Preserve, 1, 0),
        ("preserve", Preserve, 0, 0),
        ("", PreserveWhenFailed, 1, 0),
        ("preserve", PreserveWhenFailed, 0, 0),
        ("preserve-on-node", PreserveWhenFailed, 0, 0),
        ("", Release, 0, 0),
        ("retain zero-limit fail", Release, 1, 1),
        ("retain zero-limit fail preserve", Release, 1, 0),
        ("preserve", Release, 1, 0),
        ("preserve fail", Release, 1, 1),
        ("auto fail", Release, 1, 1),
        ("preserve-on-node fail", Release, 1, 1),
        ("retain preserve fail", Release, 1, 0),
        ("retain fail", Release, 1, 1),
        ("", Replace, 1, 1),
        ("preserve", Replace, 1, 1),
        ("", SURGE, 1, 1),
        ("no-surge", SURGE, 1, 1),
        ("", Restart, 1, 2),
        ("exempt", Restart, 1, 1),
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
        let case = format!("{command:?} after {steps:?}");
        let (mut harness, name) = after(steps);
        let change = plan(&harness, command, &name).unwrap();
        let got = (change.requests.len(), change.at_risk.len(), change.warning.is_some());
        assert_eq!(got, (writes, at_risk, at_risk > 0), "{case}");

        let mut lost = harness.all::<Machine>();
        apply_change(&mut harness, &change);
        converge(&mut harness);
        lost.retain(|machine| harness.get::<Machine>(machine.name()).is_none());
        let lost = Vec::from_iter(lost.iter().map(|machine| &machine.spec.provider_id));
        assert_eq!(lost, Vec::from_iter(change.at_risk.iter().map(|it| &it.vm)), "{case}");
    }
}

#[test]
fn a_command_that_the_state_does_not_allow_is_refused() {
    for (steps, command, want) in [
        ("delete", Preserve, "is being deleted"),
        ("retain fail", Preserve, "is retained"),
        ("retain fail", Replace, "release it to delete it"),
        ("retain fail", ReplaceByForce, "release it to delete it"),
        ("disown", ReplaceByForce, "has no set"),
        ("retain fail", SURGE, "is retained"),
        ("preserve", SURGE, "is preserved"),
        ("exempt", SURGE, DO_NOT_DISRUPT),
        ("disown", SURGE, "has no set"),
        ("", ReplaceWithSurge("False"), "another --reason"),
        ("template-false", Preserve, "in spec.nodeTemplate"),
        ("template-now preserve-on-node", Release, "in spec.nodeTemplate"),
        ("pause", Restart, "resume it first"),
        ("", Undo(0), "has no earlier revision"),
        ("roll", Undo(7), "has no revision 7, only [1, 2]"),
    ] {
        let (harness, name) = after(steps);
        let refusal = plan(&harness, command, &name).unwrap_err().to_string();
        assert!(refusal.contains(want), "{refusal}");
    }
}

#[test]
fn a_replacement_says_in_which_order_it_goes_and_why_it_waits() {
    for (steps, command, words) in [
        ("", Replace, "before its successor exists"),
        ("suspend", Replace, "deletion wait: all disruption is suspended"),
        ("", SURGE, "once a stand-in is available"),
        ("no-surge", SURGE, "before its successor exists, because the pool allows no surge"),
        ("suspend", SURGE, "It waits, because all disruption is suspended"),
        ("begin-roll", SURGE, "removing it anyway"),
    ] {
        let (harness, name) = after(steps);
        assert_mentions(&plan(&harness, command, &name).unwrap().warning, words);
    }
    let (mut harness, name) = after("ask");
    harness.run_briefly();
    assert!(plan(&harness, SURGE, &name).unwrap().requests.is_empty());
    let stand_in = harness.names(|it: &Machine| *it.phase() == Phase::Unset).remove(0);
    let refusal = plan(&harness, SURGE, &stand_in).unwrap_err().to_string();
    assert!(refusal.ends_with(&format!("is the stand-in for {name}")), "{refusal}");
}

#[test]
fn the_preserve_mode_is_written_where_it_takes_effect() {
    use preservation::PreserveMode::{Now, WhenFailed};
    for steps in ["preserve", "preserve-on-node", "preserve-on-node lose-node"] {
        let (mut harness, name) = after(steps);
        for (command, want) in [
            (PreserveWhenFailed, Some(Now)),
            (Release, None),
            (PreserveWhenFailed, Some(WhenFailed)),
            (Preserve, Some(Now)),
        ] {
            let change = plan(&harness, command, &name).unwrap();
            apply_change(&mut harness, &change);
            let node = harness.get::<Node>(&format!("node-{name}"));
            let mode = preservation::effective(&harness.get(&name).unwrap(), node.as_ref());
            assert_eq!(mode, want, "{command:?} after {steps}");
        }
    }
}

#[test]
fn a_control_cluster_node_of_the_same_name_is_never_written() {
    let (mut harness, name) = after("preserve-on-node");
    for node in harness.all::<Node>() {
        harness.apply(Kind::Node, node.name(), json!({"metadata": {"labels": null}}));
    }
    let refusal = plan(&harness, Release, &name).unwrap_err().to_string();
    assert!(refusal.ends_with("give --target-kubeconfig"), "{refusal}");
}

#[test]
fn a_release_warns_if_a_machine_that_has_not_failed_may_be_deleted() {
    for steps in ["retain preserve unhealthy", "retain preserve unhealthy begin-roll"] {
        let (harness, name) = after(steps);
        assert_eq!(plan(&harness, Release, &name).unwrap().at_risk, [], "{steps}");
    }
    for steps in ["preserve unhealthy", "preserve unhealthy begin-roll", "preserve begin-roll"] {
        let (mut harness, name) = after(steps);
        let change = plan(&harness, Release, &name).unwrap();
        assert_eq!(Vec::from_iter(change.at_risk.iter().map(|it| &it.machine)), [&name], "{steps}");
        apply_change(&mut harness, &change);
        converge(&mut harness);
        assert_eq!(harness.get::<Machine>(&name).is_none(), steps.ends_with("roll"), "{steps}");
    }
}

#[test]
fn preserve_and_explain_mention_a_pending_rollout_or_scale_down() {
    for (steps, words) in [
        ("preserve begin-roll", "the rollout replaces it"),
        ("preserve pause roll", "once resumed"),
        ("preserve mark", "The autoscaler has chosen it"),
    ] {
        let (harness, name) = after(steps);
        assert_mentions(&plan(&harness, Preserve, &name).unwrap().outcome, words);
        assert_mentions(&explain(&harness, &name).next[0], words);
    }
    for (steps, is_suggested) in [("unhealthy", true), ("preserve unhealthy", false)] {
        let (harness, name) = after(steps);
        let remedies = json!(explain(&harness, &name).remedies);
        assert_eq!(remedies.to_string().contains("mcm replace"), is_suggested, "{steps}");
    }
}

#[test]
fn the_prompt_shows_a_preserve_mode_before_it_has_an_expiry() {
    let replace = |steps| {
        let (harness, name) = after(steps);
        plan(&harness, Replace, &name).unwrap()
    };
    for (steps, want) in [("preserve", "preserved"), ("when-failed", "preserved when it fails")] {
        assert_eq!(replace(steps).at_risk[0].protection, Some(want));
        assert!(replace("").covers(&replace("")) && !replace("").covers(&replace(steps)));
    }
}

#[test]
fn a_confirmation_covers_only_the_listed_machines() {
    let (mut harness, name) = after("");
    let restart = |harness: &Harness| plan(harness, Restart, "").unwrap();
    let confirmed = restart(&harness);
    harness.delete(Kind::Machine, &name);
    assert!(confirmed.covers(&restart(&harness)), "fewer machines");
    converge(&mut harness);
    assert!(!confirmed.covers(&restart(&harness)), "another machine");
}

#[test]
fn a_forced_replacement_labels_only_after_the_deletion_and_names_what_it_skips() {
    let hook = "pre-drain.hook.machine.sapcloud.io/backup";
    for (steps, want) in [("suspend", &["delete", "patch"][..]), ("suspend delete", &["patch"])] {
        let (mut harness, name) = after(steps);
        harness.apply(Kind::Machine, &name, annotations(hook, "etcd"));
        let change = plan(&harness, ReplaceByForce, &name).unwrap();
        for words in ["disruption budgets", hook, "the suspension of its pool"] {
            assert_mentions(&change.warning, words);
        }
        let verb =
            |it: &Request| if matches!(it, Request::Delete { .. }) { "delete" } else { "patch" };
        assert_eq!(Vec::from_iter(change.requests.iter().map(verb)), want);
        // Wherever the plugin stops, no live machine has the label.
        let is_forced = |harness: &Harness| {
            let machine = harness.get::<Machine>(&name).unwrap();
            let is_labelled = machine.label(label::FORCE_DELETION) == Some("True");
            assert!(machine.is_deleting() || !is_labelled);
            is_labelled
        };
        for request in change.preparation.iter().chain(&change.requests) {
            assert!(!is_forced(&harness));
            match request {
                Request::Patch { body, .. } => harness.apply(Kind::Machine, &name, body.clone()),
                _ => harness.delete(Kind::Machine, &name),
            }
        }
        assert!(is_forced(&harness));
        assert!(plan(&harness, ReplaceByForce, &name).unwrap().requests.is_empty());
    }
}

#[test]
fn a_plain_replacement_warns_of_a_label_that_forces_it() {
    let (mut harness, name) = after("");
    harness.label(Kind::Machine, &name, json!({label::FORCE_DELETION: "true"}));
    assert_mentions(
        &plan(&harness, Replace, &name).unwrap().warning,
        "budgets and hooks are skipped",
    );
}
