use mcm_api::keys::annotation::{MAX_AGE, PRESERVE, ROLLOUT_MAX_FAILURES};

use super::*;
use crate::object::time::minutes;

/// The harness's objects in each of these namespaces, as three lists give them.
fn fleet(harness: &Harness, namespaces: &[&str]) -> Fleet {
    fn add<K: Typed>(fleet: &mut Fleet, harness: &Harness, namespace: &str) {
        for mut object in harness.all::<K>() {
            object.meta_mut().namespace = Some(namespace.to_owned());
            fleet.add(K::KIND, Object::decode(K::KIND, &json!(object).to_string()), None);
        }
    }
    let mut fleet = Fleet::default();
    for namespace in namespaces {
        add::<MachineDeployment>(&mut fleet, harness, namespace);
        add::<MachineSet>(&mut fleet, harness, namespace);
        add::<Machine>(&mut fleet, harness, namespace);
    }
    fleet
}

pub(super) fn survey(harness: &Harness) -> StatusReport {
    fleet(harness, &["a"]).status(&StatusQuery::default(), harness.now)
}

fn machine_names(report: &StatusReport) -> Vec<&str> {
    report.rows.iter().flat_map(StatusRow::machines).map(|row| row.name.as_str()).collect()
}

#[test]
fn each_filter_hides_the_rest_and_none_changes_the_verdict() {
    let (mut harness, [kept, sick]) = pool(json!({}));
    harness.apply(Kind::MachineDeployment, POOL, json!({"metadata": {"labels": {"tier": "db"}}}));
    harness.apply(Kind::Machine, &kept, annotations(PRESERVE, "now"));
    set_phase(&mut harness, &sick, "Unknown");
    harness.apply(Kind::Machine, "stray", json!({"spec": {}}));
    let (db, other) = ("tier=db".parse().unwrap(), "tier!=db".parse().unwrap());
    for (selector, only_problems, only_kept, want, amiss) in [
        (None, false, false, vec![&*kept, &sick, "stray"], 2),
        (None, true, false, vec![&sick, "stray"], 2),
        (None, false, true, vec![&kept], 2),
        (None, true, true, vec![], 2),
        (Some(&db), true, false, vec![&sick], 1),
        (Some(&other), false, false, vec!["stray"], 1),
    ] {
        let query = StatusQuery { deployment: None, selector, only_problems, only_kept };
        let in_fleet = fleet(&harness, &["a"]).status(&query, harness.now);
        for report in [snapshot(&harness).status(&query).unwrap(), in_fleet] {
            assert_eq!((machine_names(&report), report.amiss), (want.clone(), amiss), "{query:?}");
        }
    }
}

#[test]
fn a_row_has_the_reason_that_explain_gives() {
    let (mut harness, [first, second]) = pool(json!({}));
    let expiry = json!({"preserveExpiryTime": stamp(harness.now + minutes(60))});
    harness.apply(Kind::Machine, &first, json!({"status": {"currentStatus": expiry}}));
    harness.apply(Kind::Machine, &second, annotations(mcm_api::keys::annotation::REPLACE, "old"));
    let tree = snapshot(&harness).status_tree(None).unwrap();
    let reasons = Vec::from_iter(tree[0].machines().map(|row| row.reason));
    assert_eq!(reasons, ["Preserved", "Replacing"]);
    for row in tree[0].machines().chain(&tree) {
        assert_eq!(row.reason, explain(&harness, &row.name).reason);
    }
    let set = &tree[0].children[0];
    assert_eq!(set.reason, "Complete");
    harness.apply(Kind::MachineSet, &set.name, json!({"spec": {"replicas": -1}}));
    assert_eq!(snapshot(&harness).status_tree(None).unwrap()[0].children[0].reason, "Invalid");
}

#[test]
fn a_fleet_keeps_namesakes_apart_and_hides_nothing_behind_an_unreadable_object() {
    let (harness, _) = pool(json!({}));
    let mut all = fleet(&harness, &["b", "a"]);
    let damaged = json!({
        "metadata": {"name": "damaged", "namespace": "b", "deletionTimestamp": stamp(harness.now)},
        "spec": {"replicas": "many"},
    });
    for json in [damaged.to_string(), "{}".to_owned()] {
        all.add(Kind::MachineDeployment, Object::decode(Kind::MachineDeployment, &json), None);
    }
    let report = all.status(&StatusQuery::default(), harness.now);
    let rows =
        report.rows.iter().map(|it| (it.namespace.as_deref(), &*it.name, it.available, it.amiss));
    let want = [
        (Some("a"), POOL, Some(2), false),
        (Some("b"), "damaged", Some(0), true),
        (Some("b"), POOL, Some(2), false),
        (None, "", None, true),
    ];
    assert_eq!(Vec::from_iter(rows), want);
}

#[test]
fn a_fleet_raises_no_alarm_that_only_a_default_flag_would_justify() {
    let (mut harness, names) = pool(json!({}));
    harness.apply(Kind::MachineDeployment, POOL, annotations(MAX_AGE, "10m"));
    let conditions =
        json!([{"type": "Ready", "status": "True"}, {"type": "DiskPressure", "status": "True"}]);
    for name in &names {
        harness.apply(Kind::Machine, name, json!({"status": {"conditions": conditions}}));
    }
    let report = survey(&harness);
    assert_eq!((report.selected, report.amiss), (1, 0), "{report:#?}");
}

#[test]
fn a_fleet_shows_a_halt_that_comes_from_a_flag() {
    let mut settings = SetSettings::default();
    settings.disruption.values.insert(ROLLOUT_MAX_FAILURES.to_owned(), "1".to_owned());
    let mut harness = set_harness(settings);
    harness.create_deployment(2, json!({}));
    converge(&mut harness);
    let old = harness.live();
    harness.start_rollout("b");
    let new = harness.live().into_iter().find(|name| !old.contains(name)).unwrap();
    set_phase(&mut harness, &new, "Failed");
    converge(&mut harness);
    let row = &survey(&harness).rows[0];
    assert_eq!((row.reason, row.amiss), ("RolloutHalted", true), "{row:#?}");
}

#[test]
fn a_lease_without_a_leader_counts_only_where_there_is_work() {
    let (mut harness, _) = pool(json!({}));
    let lacks_controller = |harness: &Harness, age| {
        let set_lease = lease(&SetSettings::default(), harness.now - minutes(age));
        let snapshot = Snapshot::new(SnapshotInput { set_lease, ..list_all(harness) }, harness.now);
        snapshot.status(&StatusQuery::default()).unwrap().lacks_controller
    };
    assert_eq!([0, 10].map(|age| lacks_controller(&harness, age)), [false, true]);
    harness.apply(Kind::MachineDeployment, POOL, json!({"spec": {"replicas": 0}}));
    converge(&mut harness);
    assert!(!lacks_controller(&harness, 10));
}

#[test]
fn every_command_tells_the_same_error_once() {
    let (mut harness, names) = pool(json!({}));
    for name in &names {
        let operation =
            json!({"errorCode": "Internal", "description": format!("No disk for {name}")});
        harness.apply(Kind::Machine, name, json!({"status": {"lastOperation": operation}}));
        set_phase(&mut harness, name, "CrashLoopBackOff");
    }
    let snapshot = snapshot(&harness);
    for lines in [explain(&harness, POOL).waits_for, snapshot.rollout(POOL).unwrap().waits_for] {
        let told = Vec::from_iter(lines.iter().filter(|line| line.contains("No disk")));
        assert!(matches!(told[..], [line] if line.contains(&names[1])), "{lines:?}");
    }
    let report = snapshot.status(&StatusQuery::default()).unwrap();
    let links = Vec::from_iter(report.rows[0].machines().map(|row| row.same_as.as_ref()));
    assert_eq!(links, [None, Some(&names[0])]);
}
