//! Adoption, release, deletion with and without children, and the restore after a migration.

use kube::core::ObjectMeta;

use super::*;

fn owners(harness: &Harness, machine: &str) -> Vec<String> {
    let references = harness.get::<Machine>(machine).unwrap().metadata.owner_references;
    references.into_iter().flatten().map(|owner| owner.name).collect()
}

fn metadata<K: Typed>(harness: &Harness) -> Vec<ObjectMeta> {
    harness.all::<K>().iter().map(|object| object.meta().clone()).collect()
}

/// All objects of an owner's kind, and all of its children's kind.
fn owners_and_children(harness: &Harness, owner: Kind) -> (Vec<ObjectMeta>, Vec<ObjectMeta>) {
    match owner {
        Kind::MachineSet => (metadata::<MachineSet>(harness), metadata::<Machine>(harness)),
        _ => (metadata::<MachineDeployment>(harness), metadata::<MachineSet>(harness)),
    }
}

/// The garbage collector takes its finalizer off the owner.
fn remove_gc_finalizer(harness: &mut Harness, owner: Kind) {
    harness.apply(owner, POOL, json!({"metadata": {"finalizers": [finalizer::MANAGER]}}));
}

fn set_name_label(harness: &mut Harness, machine: &str, value: &str) {
    harness.label(Kind::Machine, machine, json!({"name": value}));
}

#[test]
fn adoption_and_release_touch_only_our_reference() {
    let mut harness = running_set(0);
    let owner = |controller| json!([{"apiVersion": "v1", "kind": "Pod", "name": "other", "uid": "o", "controller": controller}]);
    for (name, controller) in [("shared", false), ("taken", true)] {
        let metadata = json!({"labels": {"name": POOL}, "ownerReferences": owner(controller)});
        harness.apply(Kind::Machine, name, json!({"metadata": metadata}));
    }
    harness.scale_set_and_run(1);
    assert_eq!(harness.live(), ["shared", "taken"]);
    assert_eq!(owners(&harness, "shared"), [POOL, "other"]);
    assert_eq!(owners(&harness, "taken"), ["other"]);

    set_name_label(&mut harness, "shared", "debug");
    harness.run_briefly();
    assert_eq!(owners(&harness, "shared"), ["other"]);
    assert_eq!(harness.live().len(), 3);
    assert_stays_idle(&mut harness);
}

#[test]
fn a_deleted_set_that_is_still_cached_adopts_nothing() {
    let mut harness = running_set(0);
    harness.lagging.insert(Kind::MachineSet);
    harness.erase(Kind::MachineSet, POOL);
    set_name_label(&mut harness, "loose", POOL);
    harness.run_briefly();
    assert_eq!(owners(&harness, "loose"), [""; 0]);
}

#[test]
fn a_new_set_adopts_what_the_watch_has_not_shown() {
    let mut harness = harness();
    harness.run_until_idle();
    harness.lagging.insert(Kind::Machine);
    set_name_label(&mut harness, "loose", POOL);
    harness.apply(Kind::MachineSet, POOL, manifest(1));
    harness.run_briefly();
    assert_eq!(harness.live(), ["loose"]);
}

#[test]
fn a_set_stops_creating_machines_that_leave_it() {
    let mut harness = running_set(1);
    for _ in 0..6 {
        harness.live().iter().for_each(|name| set_name_label(&mut harness, name, "elsewhere"));
        harness.run_briefly();
        harness.restart_and_run();
    }
    assert_eq!(harness.live().len(), 3);
    assert!(harness.reported("FailedCreate")[0].contains("keep leaving spec.selector"));
    harness.erase(Kind::Machine, &harness.live()[0]);
    harness.run_briefly();
    assert_eq!(harness.count("create"), 4);
}

#[test]
fn a_selector_that_excludes_the_template_creates_nothing() {
    let selector = json!({"matchExpressions": [{"key": "zone", "operator": "Exists"}]});
    let object =
        merged(manifest(1), json!({"spec": {"selector": selector, "strategy": rolling(1, 0)}}));
    for (kind, reason) in
        [(Kind::MachineSet, "FailedCreate"), (Kind::MachineDeployment, "MachineSetCreateError")]
    {
        let mut harness = harness();
        harness.apply(kind, POOL, object.clone());
        harness.run_briefly();
        assert_eq!(harness.count("create"), 0);
        assert!(harness.reported(reason)[0].contains("does not select"));
    }
}

#[test]
fn a_deleted_deployment_keeps_its_finalizer_until_its_last_machine_is_gone() {
    let mut harness = rolling_deployment(2);
    harness.start_rollout("b");
    harness.delete(Kind::MachineDeployment, POOL);
    harness.run_briefly();
    assert_eq!((harness.deleted().len(), harness.deployment().status_or_empty().replicas), (3, 3));
    assert_eq!(harness.tainted_and_held().1, 0);
    harness.converge();
    assert_eq!(owners_and_children(&harness, Kind::MachineDeployment), (vec![], vec![]));
}

#[test]
fn an_orphaning_annotation_with_another_uid_keeps_no_machine() {
    let mut harness = running_set(2);
    harness.annotate(Kind::MachineSet, POOL, json!({annotation::ORPHANING: "another-uid"}));
    harness.delete(Kind::MachineSet, POOL);
    harness.converge();
    assert_eq!(owners_and_children(&harness, Kind::MachineSet), (vec![], vec![]));
}

#[test]
fn an_owner_that_orphans_its_children_releases_them_all_and_deletes_none() {
    type Disturbance = fn(&mut Harness, Kind, Kind);
    let disturbances: [(&str, Disturbance, &[&str]); 6] = [
        ("none", |_, _, _| {}, &[finalizer::ORPHAN]),
        ("a restart", |harness, _, _| harness.restart(), &[finalizer::ORPHAN]),
        (
            "the garbage collector knows of no child, and is done at once",
            |harness, owner, _| remove_gc_finalizer(harness, owner),
            &[],
        ),
        (
            "a live read skips the version with the finalizer",
            |harness, owner, child| {
                harness.lagging.insert(owner);
                remove_gc_finalizer(harness, owner);
                // The released child looks adoptable, so the owner reads itself.
                let first = owners_and_children(harness, owner).1.remove(0).name.unwrap();
                harness.apply(child, &first, json!({"metadata": {"ownerReferences": null}}));
                harness.run_briefly();
                assert!(harness.count("get") > 0);
                harness.lagging.clear();
            },
            &[],
        ),
        (
            "releases are refused, the garbage collector is done, and then a restart",
            |harness, owner, child| {
                harness.refuse(&format!("patch {child:?} "));
                harness.run_briefly();
                remove_gc_finalizer(harness, owner);
                harness.restart_and_run();
                assert_eq!(owners_and_children(harness, owner).0.len(), 1);
                harness.stop_refusing_and_wait(seconds(60));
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
    for (case, disturb, finalizers_left) in disturbances {
        for (owner, child) in OWNER_AND_CHILD {
            let mut harness = match owner {
                Kind::MachineSet => running_set(2),
                _ => rolling_deployment(2),
            };
            harness.requests.clear();
            let finalizers = [finalizer::MANAGER, finalizer::ORPHAN];
            harness.apply(owner, POOL, json!({"metadata": {"finalizers": finalizers}}));
            harness.delete(owner, POOL);
            disturb(&mut harness, owner, child);
            harness.run_briefly();

            let (left, children) = owners_and_children(&harness, owner);
            let left: Vec<_> = left.into_iter().filter_map(|it| it.finalizers).flatten().collect();
            assert_eq!(left, finalizers_left, "{case}, {owner:?}");
            let owned = children.iter().flat_map(|it| it.owner_references.iter().flatten());
            assert_eq!((children.is_empty(), owned.count()), (false, 0), "{case}, {owner:?}");
            assert_eq!(harness.count("delete"), 0, "{case}, {owner:?}");
            assert_eq!(harness.count("create"), 0, "{case}, {owner:?}");
        }
    }
}

#[test]
fn a_machine_whose_orphaning_is_not_cached_yet_survives() {
    let mut harness = running_set(1);
    let name = harness.live().remove(0);
    harness.lagging.insert(Kind::Machine);
    harness.apply(Kind::Machine, &name, json!({"metadata": {"ownerReferences": null}}));
    harness.delete(Kind::MachineSet, POOL);
    harness.run_briefly();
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
fn a_migration_creates_and_deletes_nothing_whoever_adopts_first() {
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
            harness.run_briefly();
            harness.stop_refusing_and_wait(minutes(1));
            let case = format!("{strategy}, midway: {midway}, slower: {slower}");
            assert_eq!((harness.count("create"), harness.count("delete")), (0, 0), "{case}");
            assert!(harness.all::<Machine>().iter().all(|m| m.controller().is_some()), "{case}");
            let replicas = harness.deployment().status_or_empty().replicas;
            assert_eq!(replicas as usize, source.live().len());
        }
    }
}

#[test]
fn an_adopted_set_gets_a_hash_and_keeps_its_machines() {
    let mut harness = running_set(2);
    let names = harness.live();
    harness.label(Kind::MachineSet, POOL, json!({"name": POOL}));
    harness.create_deployment(2, json!({}));
    harness.run_briefly();
    let set = harness.json(Kind::MachineSet, POOL);
    let labels = &set["metadata"]["labels"];
    assert!(labels[label::TEMPLATE_HASH].is_string());
    assert_eq!(set["spec"]["selector"]["matchLabels"], *labels);
    assert_eq!(set["spec"]["template"]["metadata"]["labels"], *labels);
    assert_eq!((harness.live(), harness.all::<MachineSet>().len()), (names, 1));
    assert_eq!(harness.progressing(), "True NewMachineSetAvailable");
}

#[test]
fn two_adopted_sets_with_one_template_get_different_hashes() {
    let mut harness = running_set(0);
    harness.apply(Kind::MachineSet, "twin", manifest(0));
    harness.converge();
    for name in [POOL, "twin"] {
        harness.label(Kind::MachineSet, name, json!({"name": POOL}));
    }
    harness.create_deployment(0, json!({}));
    harness.run_briefly();
    let labels = |name| harness.json(Kind::MachineSet, name)["metadata"]["labels"].clone();
    let [one, other] = [POOL, "twin"].map(|name| labels(name)[label::TEMPLATE_HASH].take());
    assert!(one.is_string() && other.is_string() && one != other, "{one} and {other}");
}
