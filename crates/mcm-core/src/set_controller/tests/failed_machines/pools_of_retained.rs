//! The pool in which Gardener's autoscaler, migration and hibernation find a retained machine.

use kube::ResourceExt;

use super::*;

/// A deployment `pool` of one replica, and the machine that it has retained.
fn with_retained() -> (Harness, String) {
    let (mut harness, mut names) = retaining(1, 1);
    fail(&mut harness, &names[0]);
    harness.converge();
    (harness, names.remove(0))
}

fn add_pool(harness: &mut Harness, name: &str) {
    harness.advance(seconds(5));
    let labels = json!({"name": name});
    let spec = json!({
        "strategy": rolling(1, 0),
        "selector": {"matchLabels": labels},
        "template": {"metadata": {"labels": labels}},
    });
    harness.apply(Kind::MachineDeployment, name, merged(manifest(1), json!({"spec": spec})));
    harness.converge();
}

fn remove_pool(harness: &mut Harness, name: &str) {
    harness.delete(Kind::MachineDeployment, name);
    harness.converge();
}

/// The deployment to which the names of the first owners lead.
fn autoscaled_in(harness: &Harness, name: &str) -> Option<String> {
    let machine = harness.get::<Machine>(name).unwrap();
    let set = harness.get::<MachineSet>(&machine.owner_references().first()?.name)?;
    Some(set.owner_references().first()?.name.clone())
}

/// The deployment that an owner of the kind `MachineSet` names.
fn migrated_with(harness: &Harness, name: &str) -> Option<String> {
    let machine = harness.get::<Machine>(name).unwrap();
    let sets = machine.owner_references().iter().filter(|it| it.kind == "MachineSet");
    sets.map(|it| it.name.clone()).find(|it| harness.get::<MachineDeployment>(it).is_some())
}

#[test]
fn a_retained_machine_shows_a_pool_for_as_long_as_there_is_one() {
    let (mut harness, name) = with_retained();
    let expect = |harness: &mut Harness, pool: Option<&str>| {
        let found = [autoscaled_in(harness, &name), migrated_with(harness, &name)];
        assert_eq!(found.each_ref().map(Option::as_deref), [pool; 2]);
        let machine = harness.get::<Machine>(&name).unwrap();
        let owners = machine.owner_references();
        assert_eq!(owners.iter().any(|it| it.uid == machine.id()), pool.is_some());
        let has_power = |set: &MachineSet| owners.iter().any(|it| it.uid == set.id());
        assert!(machine.controller().is_none() && harness.names(has_power).is_empty());
        assert_stays_idle(harness);
    };
    expect(&mut harness, Some(POOL));
    add_pool(&mut harness, "second");
    add_pool(&mut harness, "a-third");
    harness.change_deployment(json!({"revisionHistoryLimit": 0}));
    harness.roll_and_converge("b");
    expect(&mut harness, Some(POOL));

    remove_pool(&mut harness, POOL);
    expect(&mut harness, Some("second"));
    add_pool(&mut harness, POOL);
    expect(&mut harness, Some(POOL));
    [POOL, "second", "a-third"].into_iter().for_each(|pool| remove_pool(&mut harness, pool));
    expect(&mut harness, None);
    assert_eq!(retained(&harness), [name]);
}

#[test]
fn a_machine_that_was_retained_without_references_gets_them_and_keeps_another_owner() {
    let other = json!({"apiVersion": "v1", "kind": "ConfigMap", "name": "notes", "uid": "1"});
    for (stored, count) in [(json!(null), 3), (json!([other]), 4)] {
        let (mut harness, name) = with_retained();
        harness.apply(Kind::Machine, &name, json!({"metadata": {"ownerReferences": stored}}));
        harness.restart_and_run();
        assert_eq!(autoscaled_in(&harness, &name).as_deref(), Some(POOL));
        assert_eq!(harness.get::<Machine>(&name).unwrap().owner_references().len(), count);

        harness.label(Kind::Machine, &name, json!({label::RETAINED_FROM: null}));
        harness.restart_and_run();
        assert_eq!(harness.json(Kind::Machine, &name)["metadata"]["ownerReferences"], stored);
    }
}

#[test]
fn the_autoscaler_finds_no_pool_for_a_retained_machine_without_a_node() {
    let (mut harness, name) = with_retained();
    harness.erase(Kind::Node, &name);
    harness.run_briefly();
    assert_eq!(autoscaled_in(&harness, &name), None);
    assert_eq!(migrated_with(&harness, &name).as_deref(), Some(POOL));

    harness.apply(Kind::Node, &name, json!({}));
    harness.run_briefly();
    assert_eq!(autoscaled_in(&harness, &name).as_deref(), Some(POOL));
}

fn counts(harness: &Harness) -> Vec<i32> {
    harness.all::<MachineDeployment>().iter().map(|it| it.status_or_empty().replicas).collect()
}

#[test]
fn every_hibernating_deployment_counts_a_retained_machine_whose_pool_is_gone() {
    let (mut harness, name) = with_retained();
    let pools = ["second", "third"];
    pools.into_iter().for_each(|pool| add_pool(&mut harness, pool));
    remove_pool(&mut harness, POOL);
    let empty = |harness: &mut Harness, pool: &str| {
        harness.apply(Kind::MachineDeployment, pool, json!({"spec": {"replicas": 0}}));
        harness.converge_only(|machine| !is_retained(machine));
    };
    empty(&mut harness, pools[0]);
    assert_eq!(counts(&harness), [0, 1], "a plain scale to zero waits for nothing");

    label_force_deletion(&mut harness, &name);
    harness.run_briefly();
    assert_eq!((harness.deleted(), counts(&harness)), (vec![name], vec![1, 1]));
    empty(&mut harness, pools[1]);
    assert_eq!(counts(&harness), [1, 1]);
    harness.converge();
    assert_eq!(counts(&harness), [0, 0]);
}

#[test]
fn a_pool_that_a_hibernation_removes_stays_until_its_retained_machine_is_gone() {
    let (mut harness, name) = with_retained();
    label_force_deletion(&mut harness, &name);
    harness.delete(Kind::MachineDeployment, POOL);
    harness.converge_only(|machine| !is_retained(machine));
    assert_eq!((harness.all::<MachineSet>().len(), counts(&harness)), (0, vec![1]));
    assert_eq!(harness.deleted(), [name]);
    harness.converge();
    assert_eq!(counts(&harness), [0; 0]);
}
