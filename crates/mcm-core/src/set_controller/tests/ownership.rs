//! Adoption, release, deletion with and without children, and the restore after a migration.

use kube::core::ObjectMeta;

use super::*;
use crate::object::Typed;

fn owners(bench: &Bench, machine: &str) -> Vec<String> {
    let references = bench.get::<Machine>(machine).unwrap().metadata.owner_references;
    references.into_iter().flatten().map(|owner| owner.name).collect()
}

fn metadata<K: Typed>(bench: &Bench) -> Vec<ObjectMeta> {
    bench.all::<K>().iter().map(|object| object.meta().clone()).collect()
}

/// All objects of an owner's kind, and all of its children's kind.
fn family(bench: &Bench, owner: Kind) -> (Vec<ObjectMeta>, Vec<ObjectMeta>) {
    match owner {
        Kind::MachineSet => (metadata::<MachineSet>(bench), metadata::<Machine>(bench)),
        _ => (metadata::<MachineDeployment>(bench), metadata::<MachineSet>(bench)),
    }
}

/// The garbage collector takes its finalizer off the owner.
fn end_collection(bench: &mut Bench, owner: Kind) {
    bench.apply(owner, POOL, json!({"metadata": {"finalizers": [finalizer::MANAGER]}}));
}

fn relabel(bench: &mut Bench, machine: &str, value: &str) {
    bench.apply(Kind::Machine, machine, json!({"metadata": {"labels": {"name": value}}}));
}

#[test]
fn adoption_and_release_touch_only_our_reference() {
    let mut bench = running_set(0);
    let owner = |controller| json!([{"apiVersion": "v1", "kind": "Pod", "name": "other", "uid": "o", "controller": controller}]);
    for (name, controller) in [("shared", false), ("taken", true)] {
        let metadata = json!({"labels": {"name": POOL}, "ownerReferences": owner(controller)});
        bench.apply(Kind::Machine, name, json!({"metadata": metadata}));
    }
    bench.change_set(json!({"replicas": 1}));
    bench.rest();
    assert_eq!(bench.live(), ["shared", "taken"]);
    assert_eq!(owners(&bench, "shared"), [POOL, "other"]);
    assert_eq!(owners(&bench, "taken"), ["other"]);

    relabel(&mut bench, "shared", "debug");
    bench.rest();
    assert_eq!(owners(&bench, "shared"), ["other"]);
    assert_eq!(bench.live().len(), 3);
    assert_quiet(&mut bench);
}

#[test]
fn a_set_that_is_gone_adopts_nothing() {
    let mut bench = running_set(0);
    bench.lagging.insert(Kind::MachineSet);
    bench.erase(Kind::MachineSet, POOL);
    relabel(&mut bench, "loose", POOL);
    bench.rest();
    assert_eq!(owners(&bench, "loose"), [""; 0]);
}

#[test]
fn a_new_set_adopts_what_the_watch_has_not_shown() {
    let mut bench = bench();
    bench.settle();
    bench.lagging.insert(Kind::Machine);
    relabel(&mut bench, "loose", POOL);
    bench.apply(Kind::MachineSet, POOL, group(1));
    bench.rest();
    assert_eq!(bench.live(), ["loose"]);
}

#[test]
fn a_set_stops_creating_machines_that_leave_it() {
    let mut bench = running_set(1);
    for _ in 0..6 {
        bench.live().iter().for_each(|name| relabel(&mut bench, name, "elsewhere"));
        bench.rest();
        bench.restart();
        bench.rest();
    }
    assert_eq!(bench.live().len(), 3);
    assert!(bench.reported("FailedCreate")[0].contains("keep leaving spec.selector"));
    bench.erase(Kind::Machine, &bench.live()[0]);
    bench.rest();
    assert_eq!(bench.count("create"), 4);
}

#[test]
fn a_selector_that_excludes_the_template_makes_nothing() {
    let selector = json!({"matchExpressions": [{"key": "zone", "operator": "Exists"}]});
    let object =
        merged(group(1), json!({"spec": {"selector": selector, "strategy": rolling(1, 0)}}));
    for (kind, reason) in
        [(Kind::MachineSet, "FailedCreate"), (Kind::MachineDeployment, "MachineSetCreateError")]
    {
        let mut bench = bench();
        bench.apply(kind, POOL, object.clone());
        bench.rest();
        assert_eq!(bench.count("create"), 0);
        assert!(bench.reported(reason)[0].contains("does not select"));
    }
}

#[test]
fn a_deployment_goes_after_its_last_machine() {
    let mut bench = running_deployment(2, rolling(1, 0));
    bench.roll_to("b");
    bench.rest();
    bench.delete(Kind::MachineDeployment, POOL);
    bench.rest();
    assert_eq!((bench.deleted().len(), bench.deployment().status_or_empty().replicas), (3, 3));
    assert_eq!(bench.marked_nodes().1, 0);
    bench.converge();
    assert!(bench.all::<MachineSet>().is_empty() && bench.all::<MachineDeployment>().is_empty());
}

#[test]
fn a_copied_mark_of_orphaning_keeps_no_machine() {
    let mut bench = running_set(2);
    bench.annotate(Kind::MachineSet, POOL, json!({annotation::ORPHANING: "another-uid"}));
    bench.delete(Kind::MachineSet, POOL);
    bench.converge();
    assert_eq!(family(&bench, Kind::MachineSet), (vec![], vec![]));
}

#[test]
fn an_owner_that_orphans_its_children_releases_them_all_and_deletes_none() {
    type Trouble = fn(&mut Bench, Kind, Kind);
    let troubles: [(&str, Trouble, &[&str]); 6] = [
        ("none", |_, _, _| {}, &[finalizer::ORPHAN]),
        ("a restart", |bench, _, _| bench.restart(), &[finalizer::ORPHAN]),
        (
            "the garbage collector knows of no child, and is done at once",
            |bench, owner, _| end_collection(bench, owner),
            &[],
        ),
        (
            "a live read skips the version with the finalizer",
            |bench, owner, child| {
                bench.lagging.insert(owner);
                end_collection(bench, owner);
                // The released child looks adoptable, so the owner reads itself.
                let first = family(bench, owner).1.remove(0).name.unwrap();
                bench.apply(child, &first, json!({"metadata": {"ownerReferences": null}}));
                bench.rest();
                assert!(bench.count("get") > 0);
                bench.lagging.clear();
            },
            &[],
        ),
        (
            "releases are refused, the garbage collector is done, and then a restart",
            |bench, owner, child| {
                bench.refuse(&format!("patch {child:?} "));
                bench.rest();
                end_collection(bench, owner);
                bench.restart();
                bench.rest();
                assert_eq!(family(bench, owner).0.len(), 1);
                bench.refused.clear();
                bench.advance(seconds(60));
            },
            &[],
        ),
        (
            "our cache lacks a child that is not selected",
            |bench, owner, child| {
                let uid = &bench.json(owner, POOL)["metadata"]["uid"];
                let reference = json!({"apiVersion": "v", "kind": "k", "name": POOL, "uid": uid, "controller": true});
                bench.lagging.insert(child);
                bench.apply(child, "late", json!({"metadata": {"ownerReferences": [reference]}}));
            },
            &[finalizer::ORPHAN],
        ),
    ];
    for (case, trouble, finalizers_left) in troubles {
        for (owner, child) in
            [(Kind::MachineSet, Kind::Machine), (Kind::MachineDeployment, Kind::MachineSet)]
        {
            let mut bench = match owner {
                Kind::MachineSet => running_set(2),
                _ => running_deployment(2, rolling(1, 0)),
            };
            bench.requests.clear();
            let finalizers = [finalizer::MANAGER, finalizer::ORPHAN];
            bench.apply(owner, POOL, json!({"metadata": {"finalizers": finalizers}}));
            bench.delete(owner, POOL);
            trouble(&mut bench, owner, child);
            bench.rest();

            let (left, children) = family(&bench, owner);
            let left: Vec<_> = left.into_iter().filter_map(|it| it.finalizers).flatten().collect();
            assert_eq!(left, finalizers_left, "{case}, {owner:?}");
            let owned = children.iter().flat_map(|it| it.owner_references.iter().flatten());
            assert_eq!((children.is_empty(), owned.count()), (false, 0), "{case}, {owner:?}");
            assert_eq!((bench.count("delete"), bench.count("create")), (0, 0), "{case}, {owner:?}");
        }
    }
}

#[test]
fn a_machine_orphaned_behind_the_caches_back_survives() {
    let mut bench = running_set(1);
    let name = bench.live().remove(0);
    bench.lagging.insert(Kind::Machine);
    bench.apply(Kind::Machine, &name, json!({"metadata": {"ownerReferences": null}}));
    bench.delete(Kind::MachineSet, POOL);
    bench.rest();
    assert_eq!((bench.live(), bench.all::<MachineSet>().len()), (vec![name], 0));
}

/// A new control cluster with what a migration keeps.
fn migrate(source: &Bench) -> Bench {
    let mut target = bench();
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
            let mut bench = migrate(&source);
            bench.refuse(slower);
            bench.rest();
            bench.refused.clear();
            bench.advance(crate::object::time::minutes(1));
            let case = format!("{strategy}, midway: {midway}, slower: {slower}");
            assert_eq!((bench.count("create"), bench.count("delete")), (0, 0), "{case}");
            assert!(bench.all::<Machine>().iter().all(|m| m.controller().is_some()), "{case}");
            assert_eq!(bench.deployment().status_or_empty().replicas as usize, source.live().len());
        }
    }
}

#[test]
fn an_adopted_set_gets_a_hash_and_keeps_its_machines() {
    let mut bench = running_set(2);
    let names = bench.live();
    bench.apply(Kind::MachineSet, POOL, json!({"metadata": {"labels": {"name": POOL}}}));
    bench.apply(
        Kind::MachineDeployment,
        POOL,
        merged(group(2), json!({"spec": {"strategy": rolling(1, 0)}})),
    );
    bench.rest();
    let set = bench.json(Kind::MachineSet, POOL);
    let labels = &set["metadata"]["labels"];
    assert!(labels[label::TEMPLATE_HASH].is_string());
    assert_eq!(set["spec"]["selector"]["matchLabels"], *labels);
    assert_eq!(set["spec"]["template"]["metadata"]["labels"], *labels);
    assert_eq!((bench.live(), bench.all::<MachineSet>().len()), (names, 1));
    assert_eq!(bench.condition("Progressing").unwrap(), "True NewMachineSetAvailable");
}
