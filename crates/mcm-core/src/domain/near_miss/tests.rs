//! Which keys are reported, with what advice, and on which object.

use mcm_api::keys::annotation::*;
use mcm_api::keys::label::FORCE_DELETION;
use serde_json::{Value, json};

use self::Put::*;
use super::*;
use crate::domain::pool_settings::TEMPLATE_KEYS;
use crate::testing::NAMESPACE;
use crate::testing::pool::{POOL, manifest, merged, set_harness};
use crate::{Kind, Object, Scope, SetSettings, WatchEvent};

const LABELS: &str = "labels";
const ANNOTATIONS: &str = "annotations";

/// Where a test puts a key.
#[derive(Clone, Copy, Debug)]
enum Put {
    OnDeployment,
    InTemplate,
    InNodeTemplate,
    OnSet,
    OnMachine,
    OnNode,
}

fn metadata(map: &str, key: &str, value: &str) -> Value {
    json!({"metadata": {map: {key: value}}})
}

/// A store with one object of each kind given. Its name and its UID are `x`.
fn store_of(objects: &[(Kind, Value)]) -> Store {
    let mut store = Store::new(NAMESPACE, objects.iter().map(|it| it.0).collect(), None);
    for (kind, fields) in objects {
        let base = json!({"metadata": {"name": "x", "uid": "x"}, "spec": {}});
        let object = Object::decode(*kind, &merged(base, fields.clone()).to_string()).unwrap();
        let listed = WatchEvent::Listed { objects: vec![object], version: "1".to_owned() };
        store.observe(&Scope::All(*kind), listed);
    }
    store
}

fn found<K: Typed>(objects: &[(Kind, Value)]) -> Vec<String> {
    let store = store_of(objects);
    of(store.get::<K>("x").unwrap().as_ref(), &store)
}

fn on_machine(machine: Value, node: Value, set: Value) -> Vec<String> {
    let named = merged(metadata(LABELS, "node", "x"), json!({"spec": {"providerID": "vm"}}));
    let node = merged(json!({"spec": {"providerID": "vm"}}), node);
    let machine = merged(named, machine);
    found::<Machine>(&[(Kind::Machine, machine), (Kind::Node, node), (Kind::MachineSet, set)])
}

fn findings(put: Put, map: &str, key: &str, value: &str) -> Vec<String> {
    let fields = metadata(map, key, value);
    let on_deployment = |fields| found::<MachineDeployment>(&[(Kind::MachineDeployment, fields)]);
    match put {
        OnDeployment => on_deployment(fields),
        InTemplate => on_deployment(json!({"spec": {"template": fields}})),
        InNodeTemplate => {
            on_deployment(json!({"spec": {"template": {"spec": {"nodeTemplate": fields}}}}))
        }
        OnSet => found::<MachineSet>(&[(Kind::MachineSet, fields)]),
        OnMachine => on_machine(fields, json!({}), json!({})),
        OnNode => on_machine(json!({}), fields, json!({})),
    }
}

fn owned_by(kind: &str) -> Value {
    let owner =
        json!({"apiVersion": "v1", "kind": kind, "name": "x", "uid": "x", "controller": true});
    json!({"metadata": {"ownerReferences": [owner]}})
}

#[test]
fn a_misspelt_key_is_answered_with_the_right_one() {
    let (drain_hook, terminate_hook) =
        (format!("{PRE_DRAIN_HOOK_PREFIX}NAME"), format!("{PRE_TERMINATE_HOOK_PREFIX}NAME"));
    for (put, key, want) in [
        (OnNode, "node.machine.sapcloud.io/preserv", PRESERVE),
        (OnNode, "node.machine.sapcloud.io/perserve", PRESERVE),
        (OnNode, "node.machine.sapcloud.io/preserved", PRESERVE),
        (OnNode, "node.machine.sapcloud.io/Preserve", PRESERVE),
        (OnNode, "Node.Machine.SAPcloud.io/preserve", PRESERVE),
        (OnNode, "machine.sapcloud.io/preserve", PRESERVE),
        (OnNode, "node.machine.sapclod.io/preserve", PRESERVE),
        (OnNode, "nodes.machine.sapcloud.io/preserve", PRESERVE),
        (OnNode, "preserve", PRESERVE),
        (OnNode, "node.machine.sapcloud.io/replace", REPLACE),
        (OnNode, REPLACES, REPLACE),
        (OnNode, "machine.sapcloud.io/dont-disrupt", DO_NOT_DISRUPT),
        (OnDeployment, "machine.sapcloud.io/reclaimPolicy", RECLAIM_POLICY),
        (OnDeployment, "machine.sapcloud.io/reclaim_policy", RECLAIM_POLICY),
        (OnDeployment, "machine.sapcloud.io.reclaim-policy", RECLAIM_POLICY),
        (OnDeployment, "machines.sapcloud.io/reclaim-policy", RECLAIM_POLICY),
        (OnDeployment, "node.machine.sapcloud.io/reclaim-polcy", RECLAIM_POLICY),
        (OnDeployment, "machine.sapcloud.io/suspend", SUSPEND_UNTIL),
        (OnDeployment, "machine.sapcloud.io/canary", ROLLOUT_CANARY),
        (OnDeployment, "machine.sapcloud.io/unfreeze", UNFREEZE),
        (OnDeployment, "maxAge", MAX_AGE),
        (InNodeTemplate, "machine.sapcloud.io/maintainance-window", MAINTENANCE_WINDOW),
        (OnSet, "node.machine.sapcloud.io/max-age", MAX_AGE),
        (OnMachine, "machine.sapcloud.io/priority", PRIORITY),
        (OnMachine, "machinepriorty.machine.sapcloud.io", PRIORITY),
        (OnMachine, "pre-drain.machine.sapcloud.io/a", &drain_hook),
        (OnMachine, "pre-drian.hook.machine.sapcloud.io/a", &drain_hook),
        (OnMachine, "pre-drain.hook.machine.sapcloud.io", &drain_hook),
        (OnMachine, "machine.sapcloud.io/pre-terminate-hook", &terminate_hook),
        (InTemplate, "pre-terminate.hook.node.machine.sapcloud.io/a", &terminate_hook),
    ] {
        let found = findings(put, ANNOTATIONS, key, "true");
        let advice = format!("Did you mean the annotation {want}?");
        let is_right = matches!(&found[..], [it] if it.contains(key) && it.ends_with(&advice));
        assert!(is_right, "{key} {put:?}: {found:?}");
    }
    for key in ["force-delete", "Force-Deletion", "machine.sapcloud.io/force-deletion"] {
        let want = format!("The label {key} has no effect. Did you mean the label force-deletion?");
        assert_eq!(findings(OnMachine, LABELS, key, "True"), [want]);
    }
}

#[test]
fn a_key_in_the_wrong_map_or_place_is_answered_with_the_right_one() {
    const SETTING: &str = " on a deployment or in its node template?";
    const MACHINE_OR_NODE: &str = " on a Machine or on a Node?";
    let hook = "pre-drain.hook.machine.sapcloud.io/NAME";
    for (put, map, key, form, place) in [
        (OnNode, LABELS, PRESERVE, "annotation", "?"),
        (OnDeployment, LABELS, RECLAIM_POLICY, "annotation", "?"),
        (OnDeployment, LABELS, GROUP_MIN_SIZE, "annotation", "?"),
        (InNodeTemplate, LABELS, MAX_AGE, "annotation", "?"),
        (OnMachine, LABELS, hook, "annotation", "?"),
        (OnMachine, ANNOTATIONS, FORCE_DELETION, "label", "?"),
        (OnNode, LABELS, FORCE_DELETION, "label", " on a Machine?"),
        (OnNode, ANNOTATIONS, hook, "annotation", " on a Machine?"),
        (OnNode, ANNOTATIONS, PRIORITY, "annotation", " on a Machine?"),
        (OnDeployment, ANNOTATIONS, PRESERVE, "annotation", MACHINE_OR_NODE),
        (OnSet, ANNOTATIONS, PRESERVE, "annotation", MACHINE_OR_NODE),
        (InTemplate, ANNOTATIONS, REPLACE, "annotation", MACHINE_OR_NODE),
        (InNodeTemplate, ANNOTATIONS, REPLACE, "annotation", MACHINE_OR_NODE),
        (OnMachine, ANNOTATIONS, RECLAIM_POLICY, "annotation", " on a deployment?"),
        (InNodeTemplate, ANNOTATIONS, RECLAIM_POLICY, "annotation", " on a deployment?"),
        (OnNode, ANNOTATIONS, MAX_AGE, "annotation", SETTING),
        (InTemplate, ANNOTATIONS, MAX_AGE, "annotation", SETTING),
        (OnSet, ANNOTATIONS, ROLLOUT_CANARY, "annotation", SETTING),
    ] {
        let found = findings(put, map, key, "1");
        let advice = format!("Did you mean the {form} {key}{place}");
        assert!(matches!(&found[..], [it] if it.ends_with(&advice)), "{key} {put:?}: {found:?}");
    }
}

#[test]
fn every_key_is_fine_where_it_counts() {
    for info in keys::all() {
        let puts = info.places.iter().flat_map(|place| match place {
            KeyPlace::Machine if info.key != REPLACE => &[OnMachine, InTemplate][..],
            KeyPlace::Node if info.key != REPLACE => &[OnNode, InNodeTemplate],
            KeyPlace::Machine => &[OnMachine],
            KeyPlace::Node => &[OnNode],
            KeyPlace::Deployment => &[OnDeployment],
            KeyPlace::Set => &[OnSet],
            KeyPlace::NodeTemplate => &[InNodeTemplate],
            KeyPlace::Pod | KeyPlace::Lease => &[],
        });
        for &put in puts {
            let found = findings(put, &format!("{}s", info.form.noun()), &info.pattern(), "true");
            assert!(found.is_empty(), "{put:?}: {found:?}");
        }
    }
}

#[test]
fn the_table_and_the_settings_agree_on_what_a_node_template_can_carry() {
    let settings = keys::all().filter(|info| info.writer == KeyWriter::Person);
    let settings = settings.filter(|info| info.places.contains(&KeyPlace::NodeTemplate));
    let (mut listed, mut read) = (Vec::from_iter(settings.map(|it| it.key)), TEMPLATE_KEYS);
    listed.sort_unstable();
    read.sort_unstable();
    assert_eq!(listed, read);
}

#[test]
fn the_keys_of_others_raise_no_alarm_and_the_common_ones_are_dismissed_at_a_glance() {
    let common = [
        "worker.garden.sapcloud.io/group",
        "worker.gardener.cloud/pool",
        "worker.gardener.cloud/gardener-node-agent-secret-name",
        "checksum/cloud-config-data",
        "node.kubernetes.io/role",
        "node.alpha.kubernetes.io/ttl",
        "pre-drain.delete.hook.machine.cluster.x-k8s.io/a",
        "example.com/preserve",
        "force.example.com/deletion",
        "replaced",
        "priority",
        "",
        "forü/ü",
    ];
    assert_eq!(common.into_iter().find(|key| spelling::resembles_ours(key)), None);
    let rare = [
        "machine.sapcloud.io/operator",
        "machine.sapcloud.io/awsPlacement",
        "machine.sapcloud.io/max",
        "machine.sapcloud.io/",
        "node.machine.sapcloud.io/update-successful",
        "node.machine.sapcloud.io/instance-not-ready",
        "autoscaler.gardener.cloud/scale-down-unneeded-time",
        "machine.othercloud.io/replace",
        "force-restart",
        "name",
        SCALER_TIME,
        PRESERVED_FOR,
        EFFECTIVE_RECLAIM_POLICY,
        ROLLOUT_RECORD,
    ];
    for put in [OnDeployment, InTemplate, InNodeTemplate, OnSet, OnMachine, OnNode] {
        for (key, map) in
            common.iter().chain(&rare).flat_map(|it| [(it, LABELS), (it, ANNOTATIONS)])
        {
            let found = findings(put, map, key, "a");
            assert!(found.is_empty(), "{put:?}: {found:?}");
        }
    }
}

#[test]
fn do_not_disrupt_must_be_true_or_false() {
    for put in [OnMachine, OnNode, InTemplate, InNodeTemplate] {
        for (value, want) in [("true", 0), (" False ", 0), ("TRUE", 0), ("no", 1), ("", 1)] {
            let found = findings(put, ANNOTATIONS, DO_NOT_DISRUPT, value);
            assert_eq!(found.len(), want, "{value:?} {put:?}");
            assert!(found.iter().all(|it| it.contains("is read as true")), "{found:?}");
        }
    }
}

#[test]
fn a_canary_has_no_effect_under_recreate() {
    for (strategy, canary, want) in [
        ("Recreate", "1", 1),
        ("Recreate", "none", 0),
        ("Recreate", "0", 0),
        ("RollingUpdate", "1", 0),
    ] {
        let spec = json!({"spec": {"strategy": {"type": strategy}}});
        let fields = merged(metadata(ANNOTATIONS, ROLLOUT_CANARY, canary), spec);
        let found = found::<MachineDeployment>(&[(Kind::MachineDeployment, fields)]);
        assert_eq!(found.len(), want, "{canary} under {strategy}");
    }
}

#[test]
fn what_a_template_has_passed_on_is_not_reported_again() {
    let (setting, none) = (metadata(ANNOTATIONS, MAX_AGE, "30d"), json!({}));
    let slip = merged(setting.clone(), metadata(LABELS, PRESERVE, "now"));
    let set = json!({"spec": {"template": slip}});
    let templated = json!({"spec": {"nodeTemplate": slip}});
    let machine = merged(merged(owned_by("MachineSet"), slip.clone()), templated.clone());
    assert_eq!(on_machine(machine, slip.clone(), set), [""; 0]);

    let record = metadata(ANNOTATIONS, LAST_APPLIED_TEMPLATE, &setting.to_string());
    assert_eq!(on_machine(none.clone(), merged(setting, record), none.clone()), [""; 0]);

    // Nobody else reports the node template of a Machine without a set.
    assert_eq!(on_machine(templated, slip, none).len(), 1);
}

#[test]
fn a_sets_copies_are_not_reported() {
    let copy = metadata(ANNOTATIONS, ROLLOUT_CANARY, "1");
    for origin in [owned_by("MachineDeployment"), metadata(ANNOTATIONS, REVISION, "1")] {
        let set = merged(copy.clone(), origin);
        assert_eq!(found::<MachineSet>(&[(Kind::MachineSet, set)]), [""; 0]);
    }
}

#[test]
fn findings_are_limited() {
    let hooks = (0..500).map(|n| (format!("{PRE_DRAIN_HOOK_PREFIX}{n}"), json!("")));
    let fields = json!({"metadata": {"labels": Value::Object(hooks.collect())}});
    assert_eq!(on_machine(fields.clone(), fields, json!({})).len(), MAX_FINDINGS);
}

#[test]
fn the_set_controller_warns_once_on_the_object_that_a_person_wrote() {
    for kind in [Kind::MachineDeployment, Kind::MachineSet] {
        let mut harness = set_harness(SetSettings::default());
        let slip = metadata(ANNOTATIONS, PRESERVE, "now");
        match kind {
            Kind::MachineSet => harness.apply(kind, POOL, merged(manifest(3), slip)),
            _ => harness.create_deployment(3, slip),
        }
        harness.run_briefly();
        let warnings = harness.events.iter().filter(|event| event.warning);
        let warnings: Vec<_> = warnings.map(|it| (it.object.kind, it.reason)).collect();
        assert_eq!(warnings, [(kind, "DoubtfulKey")]);
    }
}
