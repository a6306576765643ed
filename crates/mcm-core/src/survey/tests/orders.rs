//! An order must name every VM that the controller then deletes.

use mcm_api::keys::annotation::{LAST_APPLIED_NODE_PRESERVE, PRESERVE, RECLAIM_POLICY};

use super::*;
use crate::{Request, preserve};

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
        ("", Release, 0, 0),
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
        ("pause", Restart, "resume it first"),
        ("roll pause", Undo(0), "resume it first"),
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
    use preserve::Wish::WhenFailed;
    for steps in ["preserve", "preserve-on-node", "preserve-on-node lose-node"] {
        for (order, want) in [(Order::Release, None), (Order::PreserveWhenFailed, Some(WhenFailed))]
        {
            let (mut bench, name) = arranged(steps);
            let action = action(&bench, order, &name).unwrap();
            carry_out(&mut bench, &action);
            let node = bench.get::<Node>(&format!("node-{name}"));
            let wish = preserve::effective(&bench.get(&name).unwrap(), node.as_ref());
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
fn consent_covers_no_more_than_what_was_shown() {
    let (mut bench, name) = arranged("");
    let restart = |bench: &Bench| action(bench, Order::Restart, "").unwrap();
    let agreed = restart(&bench);
    bench.delete(Kind::Machine, &name);
    assert!(agreed.covers(&restart(&bench)), "fewer machines");
    converge(&mut bench);
    assert!(!agreed.covers(&restart(&bench)), "another machine");
}
