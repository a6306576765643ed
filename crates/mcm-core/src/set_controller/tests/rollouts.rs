//! RollingUpdate and Recreate, with pause, rollback, history, the deadline and the Nodes.

use super::*;

fn joining(machine: &Machine) -> bool {
    !machine.is_deleting()
}

#[test]
fn a_rolling_update_replaces_one_machine_at_a_time() {
    let mut harness = rolling_deployment(3);
    harness.requests.clear();
    harness.start_rollout("b");
    assert_eq!((harness.sizes(["a", "b"]), harness.tainted_and_held()), ([3, 1], (3, 3)));
    assert_eq!(harness.progressing(), "True NewMachineSetCreated");
    for want in [[2, 1], [1, 2], [0, 3]] {
        harness.converge_only(joining);
        assert_eq!((harness.sizes(["a", "b"]), harness.tainted_and_held().1), (want, 4));
        harness.converge_only(Machine::is_deleting);
    }
    assert_eq!(harness.tainted_and_held(), (0, 0));
    assert_eq!(harness.progressing(), "True NewMachineSetAvailable");
    assert_eq!(harness.deployment().annotation(annotation::REVISION), Some("2"));
    let requests = &harness.requests;
    assert!(requests.len() <= 3 * 22, "{} requests: {requests:#?}", requests.len());
    assert_stays_idle(&mut harness);
}

#[test]
fn no_old_machine_is_deleted_on_a_stale_cache() {
    for stale in [Kind::Machine, Kind::MachineDeployment] {
        let mut harness = rolling_deployment(2);
        harness.roll_to("b");
        harness.converge_only(|machine| *machine.phase() == Phase::Unset);
        let new = harness.all::<Machine>().into_iter().find(|m| m.spec.class.name == "b").unwrap();
        harness.set_phase(new.name(), "Running");
        harness.restart();
        harness.run(0);
        harness.lagging.insert(stale);
        match stale {
            Kind::Machine => harness.set_phase(new.name(), "Unknown"),
            _ => harness.change_deployment(json!({"paused": true})),
        }
        harness.run_briefly();
        assert_eq!(harness.sizes(["a", "b"]), [2, 1], "{stale:?}");
    }
}

#[test]
fn nodes_that_cannot_be_written_hold_nothing_up() {
    let mut harness = rolling_deployment(2);
    harness.refuse("patch Node");
    harness.roll_and_converge("b");
    assert_eq!(harness.sizes(["a", "b"]), [0, 2]);
    assert_eq!(harness.progressing(), "True NewMachineSetAvailable");
}

#[test]
fn a_return_to_a_template_reuses_its_set_and_keeps_a_users_hold() {
    let mut harness = rolling_deployment(2);
    let names = harness.live();
    harness.annotate(Kind::Node, &names[0], json!({annotation::SCALE_DOWN_DISABLED: "true"}));
    harness.start_rollout("b");
    harness.roll_to("a");
    harness.converge_only(Machine::is_deleting);
    assert_eq!((harness.live(), harness.tainted_and_held()), (names, (0, 1)));
    let set = harness.set_of("a");
    let keys = [annotation::REVISION, annotation::REVISION_HISTORY, annotation::PREFER_NO_SCHEDULE];
    assert_eq!(keys.map(|key| set.annotation(key)), [Some("3"), Some("1"), None]);
}

#[test]
fn holds_are_cleaned_up_after_a_restart_unless_the_flag_is_off() {
    for enabled in [true, false] {
        let settings = SetSettings { hold_nodes_during_rollout: enabled, ..SetSettings::default() };
        let mut harness = rolling_deployment_with(settings, 2);
        let hold = json!({annotation::SCALE_DOWN_DISABLED: "true", annotation::SCALE_DOWN_DISABLED_BY_MCM: "true"});
        let names = harness.live();
        names.iter().for_each(|name| harness.annotate(Kind::Node, name, hold.clone()));
        let status = json!({"currentStatus": {"preserveExpiryTime": "2031-01-01T00:00:00Z"}});
        harness.apply(Kind::Machine, &names[0], json!({"status": status}));
        harness.restart_and_run();
        assert_eq!(harness.tainted_and_held().1, if enabled { 1 } else { 2 });
    }
}

#[test]
fn recreate_waits_for_the_last_old_machine_also_on_the_way_back() {
    let mut harness = running_deployment(2, json!({"type": "Recreate"}));
    for class in ["b", "a"] {
        harness.start_rollout(class);
        harness.erase(Kind::Machine, &harness.deleted()[0]);
        harness.change_and_run(json!({"replicas": 3}));
        assert_eq!((harness.live().len(), harness.tainted_and_held().0), (0, 0));
        harness.converge();
        assert_eq!((harness.sizes([class]), harness.live().len()), ([3], 3));
    }
}

#[test]
fn a_paused_deployment_scales_and_rolls_only_when_resumed() {
    let mut harness = rolling_deployment(2);
    harness.change_deployment(json!({"paused": true, "replicas": 3}));
    harness.roll_and_converge("b");
    assert_eq!(harness.all::<MachineSet>().len(), 1);
    assert_eq!(harness.live().len(), 3);
    assert_eq!(harness.tainted_and_held(), (0, 0));
    assert_eq!(harness.progressing(), "Unknown DeploymentPaused");
    assert_stays_idle(&mut harness);
    harness.change_and_converge(json!({"paused": false}));
    assert_eq!(harness.sizes(["a", "b"]), [0, 3]);
}

#[test]
fn a_rollback_restores_the_template_and_its_annotations() {
    let mut harness = rolling_deployment(1);
    for class in ["b", "c"] {
        harness.roll_to(class);
        harness.annotate_deployment(json!({"cause": class}));
        harness.converge();
    }
    for (abandoned, revision, class, cause, reason) in [
        (None, 9, "c", Some("c"), "DeploymentRollbackRevisionNotFound"),
        (None, 3, "c", Some("c"), "DeploymentRollbackTemplateUnchanged"),
        (Some("never"), 0, "c", Some("c"), "DeploymentRollback"),
        (None, 0, "b", Some("b"), "DeploymentRollback"),
        (None, 1, "a", None, "DeploymentRollback"),
    ] {
        harness.events.clear();
        abandoned.into_iter().for_each(|class| harness.roll_to(class));
        harness.change_and_converge(json!({"rollbackTo": {"revision": revision}}));
        let deployment = harness.deployment();
        assert_eq!((&deployment.spec.rollback_to, deployment.annotation("cause")), (&None, cause));
        assert_eq!(deployment.spec.template.metadata.labels.len(), 1);
        assert_eq!(harness.sizes([class]), [1], "{revision}");
        assert_eq!(harness.reported(reason).len(), 1, "{revision}");
    }
    assert_eq!(harness.all::<MachineSet>().len(), 3);
}

#[test]
fn history_is_trimmed_oldest_first_once_the_rollout_is_complete() {
    let mut harness = rolling_deployment(1);
    harness.change_deployment(json!({"revisionHistoryLimit": 1}));
    harness.roll_and_converge("b");
    harness.roll_to("c");
    harness.converge_only(joining);
    assert_eq!(harness.sizes(["a", "b", "c"]), [0, 0, 1]);
    harness.converge();
    assert_eq!((harness.all::<MachineSet>().len(), harness.sizes(["b", "c"])), (2, [0, 1]));
}

#[test]
fn a_stalled_rollout_times_out_and_lets_the_autoscaler_back_in() {
    let mut harness = rolling_deployment(2);
    harness.change_deployment(json!({"progressDeadlineSeconds": 100}));
    harness.start_rollout("b");
    let conditions = harness.deployment().status.unwrap().conditions;
    let progressing = conditions.into_iter().find(|c| c.type_ == "Progressing").unwrap();
    let since = progressing.last_update_time.unwrap();
    harness.advance(harness.now.duration_until(since.0) + seconds(100));
    assert_eq!(harness.progressing(), "True NewMachineSetCreated");
    assert_eq!(harness.tainted_and_held(), (2, 2));
    harness.advance(seconds(1));
    assert_eq!(harness.progressing(), "False ProgressDeadlineExceeded");
    assert_eq!(harness.tainted_and_held(), (2, 0));
    assert_stays_idle(&mut harness);

    harness.converge_only(joining);
    assert_eq!(harness.progressing(), "True MachineSetUpdated");
    assert_eq!(harness.tainted_and_held().1, 2);
}

#[test]
fn draining_machines_count_against_the_surge_when_a_rollout_is_reverted() {
    let changes: [ClusterChange; 2] = [
        |harness| harness.roll_to("a"),
        |harness| harness.change_deployment(json!({"replicas": 9})),
    ];
    for change in changes {
        let mut harness = running_deployment(10, rolling(0, 3));
        harness.start_rollout("b");
        assert_eq!(harness.sizes(["a", "b"]), [7, 0]);
        change(&mut harness);
        harness.run_briefly();
        assert_eq!(harness.all::<Machine>().len(), 10);
        harness.converge();
        assert_eq!(harness.live().len(), harness.deployment().spec.replicas as usize);
    }
}

#[test]
fn plain_scaling_waits_for_no_drain() {
    let mut harness = running_deployment(5, rolling(0, 1));
    for replicas in [2, 5] {
        harness.change_and_run(json!({"replicas": replicas}));
    }
    assert_eq!((harness.live().len(), harness.all::<Machine>().len()), (5, 8));
}
