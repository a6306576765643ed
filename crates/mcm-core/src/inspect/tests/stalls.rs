//! Pools whose controllers have stopped.

use mcm_api::keys::annotation::MAINTENANCE_WINDOW;

use super::status::survey;
use super::*;
use crate::object::time::minutes;

type Arrange = fn(&mut Harness, &str);

fn change_pool(harness: &mut Harness, spec: Value) {
    harness.apply(Kind::MachineDeployment, POOL, json!({"spec": spec}));
}

/// The controller has seen the change, and has stopped before it did more.
fn change_observed(harness: &mut Harness, spec: Value) {
    change_pool(harness, spec);
    let status = json!({"observedGeneration": harness.deployment().metadata.generation});
    harness.apply(Kind::MachineDeployment, POOL, json!({"status": status}));
}

fn make_pending(harness: &mut Harness, name: &str, spec: Value) {
    harness.apply(Kind::Machine, name, json!({"spec": spec, "status": {"conditions": null}}));
    harness.erase(Kind::Node, &format!("node-{name}"));
    set_phase(harness, name, "Pending");
}

#[test]
fn work_that_no_controller_does_is_a_problem_after_a_while() {
    // The pool is well after that many minutes, and is not 4 minutes later.
    let cases: [(Arrange, i64, &str); 11] = [
        (|it, _| change_pool(it, json!({"replicas": 3})), 2, "has not acted on its latest"),
        (|it, _| change_pool(it, new_template()), 2, "has not acted on its latest"),
        (|it, _| change_observed(it, json!({"replicas": 3})), 2, "It lacks 1 of its machines"),
        (|it, _| change_observed(it, json!({"replicas": 0})), 2, "has 2 machines too many"),
        (|it, _| it.delete(Kind::MachineDeployment, POOL), 2, "carries out its deletion"),
        (|it, name| it.delete(Kind::Machine, name), 2, "has begun to delete it"),
        (
            |it, _| {
                it.start_rollout("b");
                for name in it.names(|it: &Machine| *it.phase() == Phase::Unset) {
                    let ours = json!({"metadata": {"finalizers": [finalizer::MANAGER]}});
                    it.apply(Kind::Machine, &name, ours);
                    set_phase(it, &name, "Available");
                }
            },
            2,
            "does not carry out its rollout",
        ),
        (
            |it, name| {
                it.apply(Kind::Machine, name, json!({"metadata": {"finalizers": null}}));
                make_pending(it, name, json!({"providerID": null}));
                set_phase(it, name, "");
            },
            2,
            "has begun to create its VM",
        ),
        (
            |it, name| make_pending(it, name, json!({"creationTimeout": "50m"})),
            52,
            "Its creation deadline ended at",
        ),
        (|it, name| make_pending(it, name, json!({})), 138, "has lasted for hours"),
        (
            |it, name| {
                let current = json!({"preserveExpiryTime": stamp(it.now + minutes(10))});
                it.apply(Kind::Machine, name, json!({"status": {"currentStatus": current}}));
            },
            14,
            "Its preservation ended at",
        ),
    ];
    for (arrange, well_for, words) in cases {
        let (mut harness, [name, _]) = pool(json!({}));
        arrange(&mut harness, &name);
        harness.now += minutes(well_for);
        assert_eq!(survey(&harness).amiss, 0, "{words}: {:#?}", survey(&harness));
        harness.now += minutes(4);
        let report = survey(&harness);
        assert_eq!(report.amiss, 1, "{words}: {report:#?}");
        assert_mentions(&report.rows, words);
        let stalled = report.rows[0].descendants().find(|row| row.problem.is_some()).unwrap();
        let explanation = explain(&harness, &stalled.name);
        assert!(explanation.is_problem && explanation.state.contains(words), "{explanation:#?}");
        assert_mentions(&explanation.remedies, "runs and has a leader");
    }
}

fn with_leases(harness: &Harness, leaderless_for: i64) -> SnapshotInput {
    let renewed = harness.now - minutes(leaderless_for);
    SnapshotInput {
        machine_lease: lease(&MachineSettings::default(), renewed),
        set_lease: lease(&SetSettings::default(), renewed),
        ..list_all(harness)
    }
}

fn report(input: SnapshotInput, harness: &Harness) -> StatusReport {
    Snapshot::new(input, harness.now).status(&StatusQuery::default()).unwrap()
}

#[test]
fn what_a_flag_might_explain_counts_only_once_the_flags_are_known() {
    let cases: [(Arrange, &str); 2] = [
        (|it, name| make_pending(it, name, json!({})), "Its creation deadline ended at"),
        (|it, _| change_observed(it, new_template()), "does not carry out its rollout"),
    ];
    for (arrange, words) in cases {
        let (mut harness, [name, _]) = pool(json!({}));
        arrange(&mut harness, &name);
        harness.now += minutes(30);
        assert_eq!(survey(&harness).amiss, 0, "{words}");
        assert_mentions(&report(with_leases(&harness, 0), &harness).rows, words);
    }
}

#[test]
fn a_rollout_that_waits_for_the_window_of_a_flag_is_no_stall() {
    let mut settings = SetSettings::default();
    let values = &mut settings.disruption.values;
    values.insert(MAINTENANCE_WINDOW.to_owned(), "22:00-23:00".to_owned());
    values
        .insert(mcm_api::keys::annotation::MAINTENANCE_APPLIES_TO.to_owned(), "rollout".to_owned());
    let mut harness = set_harness(settings);
    harness.create_deployment(2, json!({}));
    converge(&mut harness);
    let old = harness.live();
    harness.start_rollout("b");
    harness.advance(minutes(60));
    assert_eq!((harness.live(), survey(&harness).amiss), (old, 0));
}

#[test]
fn a_fresh_change_of_an_old_pool_is_no_stall() {
    let (mut harness, _) = pool(json!({}));
    harness.now += minutes(600);
    let mut watched = list_all(&harness);
    change_pool(&mut harness, json!({"replicas": 3}));
    watched.update(list_all(&harness).lists, harness.now);
    assert_eq!(report(watched, &harness).amiss, 0);
    for (minutes_ago, amiss) in [(4, 0), (6, 1)] {
        let entries = json!([
            {"manager": "helm", "time": stamp(harness.now - minutes(600))},
            {"manager": "kubectl", "time": stamp(harness.now - minutes(minutes_ago))},
            {"manager": "mcm", "time": stamp(harness.now), "subresource": "status"},
        ]);
        let edited = last_edit(&json!({"metadata": {"managedFields": entries}}).to_string());
        let mut input = list_all(&harness);
        input.edited.extend(harness.deployment().metadata.uid.zip(edited));
        assert_eq!(report(input, &harness).amiss, amiss, "{minutes_ago}");
    }
}

#[test]
fn a_hibernated_namespace_is_well() {
    for is_changed_in_its_sleep in [false, true] {
        let (mut harness, _) = pool(json!({}));
        change_pool(&mut harness, json!({"replicas": 0}));
        converge(&mut harness);
        if is_changed_in_its_sleep {
            change_pool(&mut harness, new_template());
        }
        harness.now += minutes(600);
        let own = report(with_leases(&harness, 600), &harness);
        assert_eq!((own.selected, own.amiss, own.lacks_controller), (1, 0, false));
        assert_eq!(survey(&harness).amiss, 0);
    }
}
