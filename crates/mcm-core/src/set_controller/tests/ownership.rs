//! Adoption, release, deletion with and without children, and the restore after a migration.

use kube::core::ObjectMeta;

use super::*;
use crate::object::Typed;

fn owners(harness: &Harness, machine: &str) -> Vec<String> {
    let references = harness.get::<Machine>(machine).unwrap().metadata.owner_references;
    references.into_iter().flatten().map(|owner| owner.name).collect()
}

fn metadata<K: Typed>(harness: &Harness) -> Vec<ObjectMeta> {
    harness.all::<K>().iter().map(|object| object.meta().clone()).collect()
}

/// All objects of an owner's kind, and all of its children's kind.
fn family(harness: &Harness, owner: Kind) -> (Vec<ObjectMeta>, Vec<ObjectMeta>) {
    match owner {
        Kind::MachineSet => (metadata::<MachineSet>(harness), metadata::<Machine>(harness)),
        _ => (metadata::<MachineDeployment>(harness), metadata::<MachineSet>(harness)),
    }
}

/// The garbage collector takes its finalizer off the owner.
fn end_collection(harness: &mut Harness, owner: Kind) {
    harness.apply(owner, POOL, json!({"metadata": {"finalizers": [finalizer::MANAGER]}}));
}

fn relabel(harness: &mut Harness, machine: &str, value: &str) {
    harness.apply(Kind::Machine, machine, json!({"metadata": {"labels": {"name": value}}}));
}

#[test]
fn adoption_and_release_touch_only_our_reference() {
    let mut harness = running_set(0);
    let owner = |controller| json!([{"apiVersion": "v1", "kind": "Pod", "name": "other", "uid": "o", "controller": controller}]);
    for (name, controller) in [("shared", false), ("taken", true)] {
        let metadata = json!({"labels": {"name": POOL}, "ownerReferences": owner(controller)});
        harness.apply(Kind::Machine, name, json!({"metadata": metadata}));
    }
    harness.change_set(json!({"replicas": 1}));
    harness.rest();
    assert_eq!(harness.live(), ["shared", "taken"]);
    assert_eq!(owners(&harness, "shared"), [POOL, "other"]);
    assert_eq!(owners(&harness, "taken"), ["other"]);

    relabel(&mut harness, "shared", "debug");
    harness.rest();
    assert_eq!(owners(&harness, "shared"), ["other"]);
    assert_eq!(harness.live().len(), 3);
    assert_quiet(&mut harness);
}

#[test]
fn a_set_that_is_gone_adopts_nothing() {
    let mut harness = running_set(0);
    harness.lagging.insert(Kind::MachineSet);
    harness.erase(Kind::MachineSet, POOL);
    relabel(&mut harness, "loose", POOL);
    harness.rest();
    assert_eq!(owners(&harness, "loose"), [""; 0]);
}

#[test]
fn a_new_set_adopts_what_the_watch_has_not_shown() {
    let mut harness = harness();
    harness.run_until_idle();
    harness.lagging.insert(Kind::Machine);
    relabel(&mut harness, "loose", POOL);
    harness.apply(Kind::MachineSet, POOL, group(1));
    harness.rest();
    assert_eq!(harness.live(), ["loose"]);
}

#[test]
fn a_set_stops_creating_machines_that_leave_it() {
    let mut harness = running_set(1);
    for _ in 0..6 {
        harness.live().iter().for_each(|name| relabel(&mut harness, name, "elsewhere"));
        harness.rest();
        harness.restart();
        harness.rest();
    }
    assert_eq!(harness.live().len(), 3);
    assert!(harness.reported("FailedCreate")[0].contains("keep leaving spec.selector"));
    harness.erase(Kind::Machine, &harness.live()[0]);
    harness.rest();
    assert_eq!(harness.count("create"), 4);
}

#[test]
fn a_selector_that_excludes_the_template_makes_nothing() {
    let selector = json!({"matchExpressions": [{"key": "zone", "operator": "Exists"}]});
    let object =
        merged(group(1), json!({"spec": {"selector": selector, "strategy": rolling(1, 0)}}));
    for (kind, reason) in
        [(Kind::MachineSet, "FailedCreate"), (Kind::MachineDeployment, "MachineSetCreateError")]
    {
        let mut harness = harness();
        harness.apply(kind, POOL, object.clone());
        harness.rest();
        assert_eq!(harness.count("create"), 0);
        assert!(harness.reported(reason)[0].contains("does not select"));
    }
}

#[test]
fn a_deployment_goes_after_its_last_machine() {
    let mut harness = running_deployment(2, rolling(1, 0));
    harness.roll_to("b");
    harness.rest();
    harness.delete(Kind::MachineDeployment, POOL);
    harness.rest();
    assert_eq!((harness.deleted().len(), harness.deployment().status_or_empty().replicas), (3, 3));
    assert_eq!(harness.marked_nodes().1, 0);
    harness.converge();
    assert!(
        harness.all::<MachineSet>().is_empty() && harness.all::<MachineDeployment>().is_empty()
    );
}

#[test]
fn a_copied_mark_of_orphaning_keeps_no_machine() {
    let mut harness = running_set(2);
    harness.annotate(Kind::MachineSet, POOL, json!({annotation::ORPHANING: "another-uid"}));
    harness.delete(Kind::MachineSet, POOL);
    harness.converge();
    assert_eq!(family(&harness, Kind::MachineSet), (vec![], vec![]));
}

#[test]
fn an_owner_that_orphans_its_children_releases_them_all_and_deletes_none() {
    type Trouble = fn(&mut Harness, Kind, Kind);
    let troubles: [(&str, Trouble, &[&str]); 6] = [
        ("none", |_, _, _| {}, &[finalizer::ORPHAN]),
        ("a restart", |harness, _, _| harness.restart(), &[finalizer::ORPHAN]),
        (
            "the garbage collector knows of no child, and is done at once",
            |harness, owner, _| end_collection(harness, owner),
            &[],
        ),
        (
            "a live read skips the version with the finalizer",
            |harness, owner, child| {
                harness.lagging.insert(owner);
                end_collection(harness, owner);
                // The released child looks adoptable, so the owner reads itself.
                let first = family(harness, owner).1.remove(0).name.unwrap();
                harness.apply(child, &first, json!({"metadata": {"ownerReferences": null}}));
                harness.rest();
                assert!(harness.count("get") > 0);
                harness.lagging.clear();
            },
            &[],
        ),
        (
            "releases are refused, the garbage collector is done, and then a restart",
            |harness, owner, child| {
                harness.refuse(&format!("patch {child:?} "));
                harness.rest();
                end_collection(harness, owner);
                harness.restart();
                harness.rest();
                assert_eq!(family(harness, owner).0.len(), 1);
                harness.refused.clear();
                harness.advance(seconds(60));
            },
            &[],
        ),
        (
            "our cache lacks a child that is not selected",
            |harness, owner, child| {
                let uid = &harness.json(owner, POOL)["metadata"]["uid"];
                let reference = json!({"apiVersion": "v", "kind": "k", "name": POOL, "uid": uid, "controller": true});
                harness.lagging.insert(child);
                harness.apply(child, "late", json!({"metadata": {"ownerReferences": [reference]}}));
            },
            &[finalizer::ORPHAN],
        ),
    ];
    for (case, trouble, finalizers_left) in troubles {
        for (owner, child) in
            [(Kind::MachineSet, Kind::Machine), (Kind::MachineDeployment, Kind::MachineSet)]
        {
            let mut harness = match owner {
                Kind::MachineSet => running_set(2),
                _ => running_deployment(2, rolling(1, 0)),
            };
            harness.requests.clear();
            let finalizers = [finalizer::MANAGER, finalizer::ORPHAN];
            harness.apply(owner, POOL, json!({"metadata": {"finalizers": finalizers}}));
            harness.delete(owner, POOL);
            trouble(&mut harness, owner, child);
            harness.rest();

            let (left, children) = family(&harness, owner);
            let left: Vec<_> = left.into_iter().filter_map(|it| it.finalizers).flatten().collect();
            assert_eq!(left, finalizers_left, "{case}, {owner:?}");
            let owned = children.iter().flat_map(|it| it.owner_references.iter().flatten());
            assert_eq!((children.is_empty(), owned.count()), (false, 0), "{case}, {owner:?}");
            assert_eq!(
                (harness.count("delete"), harness.count("create")),
                (0, 0),
                "{case}, {owner:?}"
            );
        }
    }
}

#[test]
fn a_machine_orphaned_behind_the_caches_back_survives() {
    let mut harness = running_set(1);
    let name = harness.live().remove(0);
    harness.lagging.insert(Kind::Machine);
    harness.apply(Kind::Machine, &name, json!({"metadata": {"ownerReferences": null}}));
    harness.delete(Kind::MachineSet, POOL);
    harness.rest();
    assert_eq!((harness.live(), harness.all::<MachineSet>().len()), (vec![name], 0));
}

/// A new control cluster with what a migration keeps.
fn migrate(source: &Harness) -> Harness {
    let mut target = harness();
    let mut copy = |kind, name: &str| {
        let object = source.json(kind, name);
        let metadata = &object["metadata"];
        let mut kept = json!({"metadata": {"labels": metadata["labels"]}, "spec": object["spec"]});
        if kind != Kind::MachineDeployment {
            kept["metadata"]["annotations"] = metadata["annotations"].clone();
        }
        target.apply(kind, name, if kind == Kind::Node { object } else { kept });
    };
    source.all::<Node>().iter().for_each(|node| copy(Kind::Node, node.name()));
    source.all::<MachineSet>().iter().for_each(|set| copy(Kind::MachineSet, set.name()));
    source.live().iter().for_each(|name| copy(Kind::Machine, name));
    copy(Kind::MachineDeployment, POOL);
    target
}

#[test]
fn a_restore_makes_and_deletes_nothing_whoever_adopts_first() {
    let strategies = [
        (rolling(1, 1), true),
        (rolling(1, 1), false),
        (json!({"type": "Recreate"}), false),
        (in_place("Auto", 1, 1), true),
        (in_place("Manual", 0, 1), true),
    ];
    for (strategy, midway) in strategies {
        let mut source = running_deployment(3, strategy.clone());
        source.change_deployment(json!({"revisionHistoryLimit": 0}));
        source.roll_to("b");
        source.converge_only(if midway {
            |m| m.is_deleting() || *m.phase() == Phase::Unset
        } else {
            |_| true
        });
        for slower in ["nobody", "patch Machine ", "patch MachineSet ", "patch MachineDeployment "]
        {
            let mut harness = migrate(&source);
            harness.refuse(slower);
            harness.rest();
            harness.refused.clear();
            harness.advance(crate::object::time::minutes(1));
            let case = format!("{strategy}, midway: {midway}, slower: {slower}");
            assert_eq!((harness.count("create"), harness.count("delete")), (0, 0), "{case}");
            assert!(harness.all::<Machine>().iter().all(|m| m.controller().is_some()), "{case}");
            assert_eq!(
                harness.deployment().status_or_empty().replicas as usize,
                source.live().len()
            );
        }
    }
}

#[test]
fn an_adopted_set_gets_a_hash_and_keeps_its_machines() {
    let mut harness = running_set(2);
    let names = harness.live();
    harness.apply(Kind::MachineSet, POOL, json!({"metadata": {"labels": {"name": POOL}}}));
    harness.apply(
        Kind::MachineDeployment,
        POOL,
        merged(group(2), json!({"spec": {"strategy": rolling(1, 0)}})),
    );
    harness.rest();
    let set = harness.json(Kind::MachineSet, POOL);
    let labels = &set["metadata"]["labels"];
    assert!(labels[label::TEMPLATE_HASH].is_string());
    assert_eq!(set["spec"]["selector"]["matchLabels"], *labels);
    assert_eq!(set["spec"]["template"]["metadata"]["labels"], *labels);
    assert_eq!((harness.live(), harness.all::<MachineSet>().len()), (names, 1));
    assert_eq!(harness.condition("Progressing").unwrap(), "True NewMachineSetAvailable");
}
