//! An order must name every VM that the controller then deletes.

use mcm_api::keys::annotation::{
    LAST_APPLIED_NODE_PRESERVE, MARKED_FOR_DELETION_TIME, MAX_RETAINED_MACHINES, PRESERVE,
    RECLAIM_POLICY,
};

use super::*;
use crate::Request;
use crate::domain::preservation;

fn carry_out(bench: &mut Bench, action: &Action) {
    for request in &action.requests {
        let (object, conditions) = match request {
            Request::Patch { object, body, .. } => (object, &body["metadata"]),
            Request::Delete { object, body } => (object, &body["preconditions"]),
            other => panic!("{other}"),
        };
        let stored = &bench.json(object.kind, &object.name)["metadata"];
        for field in ["uid", "resourceVersion"] {
            assert!(stored[field].is_string() && conditions[field] == stored[field], "{request}");
        }
        match request {
            Request::Patch { body, .. } => bench.apply(object.kind, &object.name, body.clone()),
            _ => bench.delete(object.kind, &object.name),
        }
    }
}

fn change(bench: &mut Bench, changes: Value) {
    bench.apply(Kind::MachineDeployment, POOL, changes);
    converge(bench);
}

fn roll(bench: &mut Bench) {
    change(bench, json!({"spec": {"template": {"spec": {"class": {"name": "b"}}}}}));
}

fn pause(bench: &mut Bench) {
    change(bench, json!({"spec": {"paused": true}}));
}

fn retain(bench: &mut Bench) {
    change(bench, annotations(RECLAIM_POLICY, "Retain"));
}

fn preserve(bench: &mut Bench, name: &str) {
    bench.apply(Kind::Machine, name, annotations(PRESERVE, "now"));
}

fn preserve_on_node(bench: &mut Bench, name: &str) {
    bench.apply(Kind::Node, &format!("node-{name}"), annotations(PRESERVE, "now"));
    bench.apply(Kind::Machine, name, annotations(LAST_APPLIED_NODE_PRESERVE, "now"));
}

fn fail(bench: &mut Bench, name: &str) {
    set_phase(bench, name, "Failed");
    converge(bench);
}

/// Takes the steps in turn, for the first machine.
fn arranged(steps: &str) -> (Bench, String) {
    let (mut bench, [name, _]) = pool(json!({}));
    for step in steps.split_whitespace() {
        match step {
            "roll" => roll(&mut bench),
            "pause" => pause(&mut bench),
            "retain" => retain(&mut bench),
            "auto" => change(&mut bench, json!({"spec": {"autoPreserveFailedMachineMax": 1}})),
            "preserve" => preserve(&mut bench, &name),
            "preserve-on-node" => preserve_on_node(&mut bench, &name),
            "lose-node" => bench.erase(Kind::Node, &format!("node-{name}")),
            "when-failed" => {
                bench.apply(Kind::Machine, &name, annotations(PRESERVE, "when-failed"))
            }
            "no-room" => change(&mut bench, annotations(MAX_RETAINED_MACHINES, "0")),
            "mark" => bench.apply(
                Kind::Machine,
                &name,
                annotations(MARKED_FOR_DELETION_TIME, "2030-01-01T00:00:00Z"),
            ),
            "sicken" => set_phase(&mut bench, &name, "Unknown"),
            "template-false" | "template-now" => {
                let template = annotations(PRESERVE, step.trim_start_matches("template-"));
                bench.apply(Kind::Machine, &name, json!({"spec": {"nodeTemplate": template}}));
            }
            "begin-roll" => {
                let template = json!({"spec": {"class": {"name": "b"}}});
                bench.apply(Kind::MachineDeployment, POOL, json!({"spec": {"template": template}}));
                rest(&mut bench);
            }
            "fail" => fail(&mut bench, &name),
            "delete" => bench.delete(Kind::Machine, &name),
            other => panic!("{other}"),
        }
    }
    (bench, name)
}

fn action(bench: &Bench, order: Order, machine: &str) -> Result<Action, Refusal> {
    let is_for_machine = matches!(
        order,
        Order::Preserve | Order::PreserveWhenFailed | Order::Release | Order::Replace
    );
    survey(bench).action(order, if is_for_machine { machine } else { POOL })
}

#[test]
fn exactly_the_named_vms_are_lost() {
    use Order::*;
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
        let (mut bench, name) = arranged(steps);
        let action = action(&bench, order, &name).unwrap();
        let got = (action.requests.len(), action.losses.len(), action.warning.is_some());
        assert_eq!(got, (writes, losses, losses > 0), "{case}");

        let mut lost = bench.all::<Machine>();
        carry_out(&mut bench, &action);
        converge(&mut bench);
        lost.retain(|machine| bench.get::<Machine>(machine.name()).is_none());
        let lost = Vec::from_iter(lost.iter().map(|machine| &machine.spec.provider_id));
        assert_eq!(lost, Vec::from_iter(action.losses.iter().map(|loss| &loss.vm)), "{case}");
    }
}

#[test]
fn an_order_that_does_not_fit_is_refused() {
    use Order::*;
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
        let (bench, name) = arranged(steps);
        let refusal = action(&bench, order, &name).unwrap_err().to_string();
        assert!(refusal.contains(want), "{refusal}");
    }
}

#[test]
fn a_wish_is_written_where_it_counts() {
    use preservation::Wish::{Now, WhenFailed};
    for steps in ["preserve", "preserve-on-node", "preserve-on-node lose-node"] {
        let (mut bench, name) = arranged(steps);
        for (order, want) in [
            (Order::PreserveWhenFailed, Some(Now)),
            (Order::Release, None),
            (Order::PreserveWhenFailed, Some(WhenFailed)),
            (Order::Preserve, Some(Now)),
        ] {
            let action = action(&bench, order, &name).unwrap();
            carry_out(&mut bench, &action);
            let node = bench.get::<Node>(&format!("node-{name}"));
            let wish = preservation::effective(&bench.get(&name).unwrap(), node.as_ref());
            assert_eq!(wish, want, "{order:?} after {steps}");
        }
    }
}

#[test]
fn a_namesake_among_the_control_clusters_nodes_is_never_written() {
    let (mut bench, name) = arranged("preserve-on-node");
    for node in bench.all::<Node>() {
        bench.apply(Kind::Node, node.name(), json!({"metadata": {"labels": null}}));
    }
    let refusal = action(&bench, Order::Release, &name).unwrap_err().to_string();
    assert!(refusal.ends_with("give --target-kubeconfig"), "{refusal}");
}

#[test]
fn a_release_asks_if_the_machine_may_go_without_having_failed() {
    for steps in ["retain preserve sicken", "retain preserve sicken begin-roll"] {
        let (bench, name) = arranged(steps);
        assert_eq!(action(&bench, Order::Release, &name).unwrap().losses, [], "{steps}");
    }
    for steps in ["preserve sicken", "preserve sicken begin-roll", "preserve begin-roll"] {
        let (mut bench, name) = arranged(steps);
        let action = action(&bench, Order::Release, &name).unwrap();
        assert_eq!(Vec::from_iter(action.losses.iter().map(|it| &it.machine)), [&name], "{steps}");
        carry_out(&mut bench, &action);
        converge(&mut bench);
        assert_eq!(bench.get::<Machine>(&name).is_none(), steps.ends_with("roll"), "{steps}");
    }
}

#[test]
fn no_preservation_is_promised_that_something_else_will_end() {
    for (steps, words) in [
        ("preserve begin-roll", "the rollout replaces it"),
        ("preserve pause roll", "once resumed"),
        ("preserve mark", "The autoscaler has chosen it"),
    ] {
        let (bench, name) = arranged(steps);
        assert_mentions(&action(&bench, Order::Preserve, &name).unwrap().outcome, words);
        assert_mentions(&survey(&bench).explain(None, &name).unwrap().next[0], words);
    }
    for (steps, is_offered) in [("sicken", true), ("preserve sicken", false)] {
        let (bench, name) = arranged(steps);
        let remedies = json!(survey(&bench).explain(None, &name).unwrap().remedies);
        assert_eq!(remedies.to_string().contains("mcm replace"), is_offered, "{steps}");
    }
}

#[test]
fn a_wish_shows_in_the_question_before_it_has_an_expiry() {
    let replace = |steps| {
        let (bench, name) = arranged(steps);
        action(&bench, Order::Replace, &name).unwrap()
    };
    for (steps, kept) in [("preserve", "preserved"), ("when-failed", "preserved when it fails")] {
        assert_eq!(replace(steps).losses[0].kept, Some(kept));
        assert!(replace("").covers(&replace("")) && !replace("").covers(&replace(steps)));
    }
}

#[test]
fn consent_covers_no_more_than_what_was_shown() {
    let (mut bench, name) = arranged("");
    let restart = |bench: &Bench| action(bench, Order::Restart, "").unwrap();
    let agreed = restart(&bench);
    bench.delete(Kind::Machine, &name);
    assert!(agreed.covers(&restart(&bench)), "fewer machines");
    converge(&mut bench);
    assert!(!agreed.covers(&restart(&bench)), "another machine");
}
