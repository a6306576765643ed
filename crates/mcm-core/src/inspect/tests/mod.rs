//! Takes snapshots of a cluster that the real controllers run, and compares with what they do next.

mod commands;
mod deployments;
mod disruption;
mod drain_settings;
mod drains;
mod failure_handling;
mod history;
mod keeping;
mod machines;
mod names;
mod numbers;
mod periods;
mod remedies;
mod retry;
mod rollouts;
mod silence;
mod stalls;
mod status;
mod suspension;
mod warnings;

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use mcm_api::keys::{finalizer, label};
use mcm_api::{Machine, MachineClass, MachineDeployment, MachineSet, Phase};
use serde_json::{Value, json};

use super::*;
use crate::object::time::{seconds, stamp};
use crate::object::{Meta, Node, Typed};
use crate::testing::pool::{POOL, merged, set_harness};
use crate::testing::{Harness, NAMESPACE};
use crate::{Engine, Kind, MachineSettings, Object, PublishedSettings, SetSettings};

fn list_all(harness: &Harness) -> SnapshotInput {
    fn list<K: Typed>(harness: &Harness) -> (Kind, Vec<Object>) {
        let decode = |it: &K| Object::decode(K::KIND, &json!(it).to_string()).unwrap();
        (K::KIND, harness.all::<K>().iter().map(decode).collect())
    }
    let lists = vec![
        list::<MachineDeployment>(harness),
        list::<MachineSet>(harness),
        list::<Machine>(harness),
        list::<MachineClass>(harness),
        list::<Node>(harness),
    ];
    SnapshotInput { namespace: NAMESPACE.to_owned(), lists, ..SnapshotInput::default() }
}

fn snapshot(harness: &Harness) -> Snapshot {
    Snapshot::new(list_all(harness), harness.now)
}

fn explain(harness: &Harness, name: &str) -> Explanation {
    snapshot(harness).explain(None, name).unwrap()
}

fn lease(settings: &impl serde::Serialize, now: Timestamp) -> Option<Lease> {
    let spec = json!({"holderIdentity": "us", "renewTime": format!("{now:.6}"), "leaseDurationSeconds": 15});
    let mut lease = serde_json::from_value(json!({"metadata": {}, "spec": spec})).unwrap();
    PublishedSettings::of(settings).put_on(&mut lease);
    Some(lease)
}

fn new_template() -> Value {
    json!({"template": {"spec": {"class": {"name": "b"}}}})
}

fn annotations(key: &str, value: &str) -> Value {
    json!({"metadata": {"annotations": {key: value}}})
}

#[track_caller]
fn assert_mentions(explanation: &impl serde::Serialize, words: &str) {
    let text = json!(explanation).to_string();
    assert!(text.contains(words), "{text} lacks {words:?}");
}

/// The set controller with a deployment of two running machines, and their names.
fn pool(changes: Value) -> (Harness, [String; 2]) {
    let mut harness = set_harness(SetSettings::default());
    harness.apply(Kind::MachineClass, "a", json!({"providerSpec": {}}));
    harness.create_deployment(2, changes);
    converge(&mut harness);
    let names = harness.live();
    (harness, names.try_into().unwrap())
}

/// Stands in for the machine controller: new machines join, and deleted ones are removed.
fn converge(harness: &mut Harness) {
    for _ in 0..12 {
        harness.run_briefly();
        for machine in harness.all::<Machine>() {
            let name = machine.name();
            if machine.is_deleting() {
                harness.erase(Kind::Machine, name);
            } else if *machine.phase() == Phase::Unset {
                let conditions = json!([{"type": "Ready", "status": "True"}]);
                let node = format!("node-{name}");
                let labels = json!({"labels": {label::MACHINE_NAME: name}});
                let status = json!({"conditions": conditions});
                harness.apply(Kind::Node, &node, json!({"metadata": labels, "status": status}));
                let created = json!({"type": "Create", "state": "Successful"});
                let joined = json!({
                    "metadata": {"labels": {label::NODE: node}},
                    "spec": {"providerID": format!("cloud:///{name}")},
                    "status": {"conditions": conditions, "lastOperation": created},
                });
                harness.apply(Kind::Machine, name, joined);
                set_phase(harness, name, "Running");
            }
        }
    }
}

fn set_phase(harness: &mut Harness, name: &str, phase: &str) {
    let current = json!({"phase": phase, "lastUpdateTime": stamp(harness.now)});
    harness.apply(Kind::Machine, name, json!({"status": {"currentStatus": current}}));
}

#[test]
fn a_mistyped_name_suggests_the_closest_match() {
    let (harness, [first, _]) = pool(json!({}));
    let node = format!("node-{first}");
    for (kind, asked, want) in [
        (None, "polo", Some(POOL)),
        (Some(Kind::Machine), &first[1..], Some(&first)),
        (Some(Kind::Machine), &node, Some(&first)),
        (Some(Kind::MachineDeployment), &node, None),
        (None, "unheard-of", None),
    ] {
        let error = snapshot(&harness).explain(kind, asked).unwrap_err();
        assert_eq!(error.nearest.as_deref(), want, "{error}");
    }
}

#[test]
fn each_assumption_gets_a_note() {
    let (harness, _) = pool(json!({}));
    let now = harness.now;
    let mut known = list_all(&harness);
    known.machine_lease = lease(&MachineSettings::default(), now);
    known.set_lease = lease(&SetSettings::default(), now);
    type Change = fn(&mut SnapshotInput);
    let new_holder: Change = |it| {
        it.set_lease.as_mut().unwrap().spec.as_mut().unwrap().holder_identity = Some("them".into());
    };
    let no_nodes: Change = |it| it.lists.retain(|(kind, _)| *kind != Kind::Node);
    let cases: [(Change, i64, &[&str]); 5] = [
        (|_| {}, 0, &[]),
        (|it| it.machine_lease = None, 0, &["Default flags are assumed for machine-controller"]),
        (new_holder, 0, &["Default flags are assumed for machineset-controller"]),
        (|_| {}, 600, &["The Lease of machine-controller has", "The Lease of machineset-"]),
        (no_nodes, 0, &["The machines' Nodes are not"]),
    ];
    for (change, later, want) in cases {
        let mut input = known.clone();
        change(&mut input);
        let notes = Snapshot::new(input, now + seconds(later)).notes;
        assert_eq!(notes.len(), want.len(), "{notes:?}");
        assert!(notes.iter().zip(want).all(|(note, want)| note.starts_with(want)), "{notes:?}");
    }
}
