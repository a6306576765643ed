//! RollingUpdate and Recreate, with pause, rollback, history, the deadline and the Nodes.

use super::*;

fn joining(machine: &Machine) -> bool {
    !machine.is_deleting()
}

#[test]
fn a_rolling_update_replaces_one_machine_at_a_time() {
    let mut harness = running_deployment(3, rolling(1, 0));
    harness.requests.clear();
    harness.roll_to("b");
    harness.rest();
    assert_eq!((harness.sizes(["a", "b"]), harness.marked_nodes()), ([3, 1], (3, 3)));
    assert_eq!(harness.condition("Progressing").unwrap(), "True NewMachineSetCreated");
    for want in [[2, 1], [1, 2], [0, 3]] {
        harness.converge_only(joining);
        assert_eq!((harness.sizes(["a", "b"]), harness.marked_nodes().1), (want, 4));
        harness.converge_only(Machine::is_deleting);
    }
    assert_eq!(harness.marked_nodes(), (0, 0));
    assert_eq!(harness.condition("Progressing").unwrap(), "True NewMachineSetAvailable");
    assert_eq!(harness.deployment().annotation(annotation::REVISION), Some("2"));
    assert!(
        harness.requests.len() <= 3 * 22,
        "{} requests: {:#?}",
        harness.requests.len(),
        harness.requests
    );
    assert_quiet(&mut harness);
}

#[test]
fn no_old_machine_goes_on_a_stale_reading() {
    for stale in [Kind::Machine, Kind::MachineDeployment] {
        let mut harness = running_deployment(2, rolling(1, 0));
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
        harness.rest();
        assert_eq!(harness.sizes(["a", "b"]), [2, 1], "{stale:?}");
    }
}

#[test]
fn nodes_that_cannot_be_written_hold_nothing_up() {
    let mut harness = running_deployment(2, rolling(1, 0));
    harness.refuse("patch Node");
    harness.roll_to("b");
    harness.converge();
    assert_eq!(harness.sizes(["a", "b"]), [0, 2]);
    assert_eq!(harness.condition("Progressing").unwrap(), "True NewMachineSetAvailable");
}

#[test]
fn a_return_to_a_template_reuses_its_set_and_keeps_a_users_hold() {
    let mut harness = running_deployment(2, rolling(1, 0));
    let names = harness.live();
    harness.annotate(Kind::Node, &names[0], json!({annotation::SCALE_DOWN_DISABLED: "true"}));
    harness.roll_to("b");
    harness.rest();
    harness.roll_to("a");
    harness.converge_only(Machine::is_deleting);
    assert_eq!((harness.live(), harness.marked_nodes()), (names, (0, 1)));
    let set = harness.set_of("a");
    let keys = [annotation::REVISION, annotation::REVISION_HISTORY, annotation::PREFER_NO_SCHEDULE];
    assert_eq!(keys.map(|key| set.annotation(key)), [Some("3"), Some("1"), None]);
}

#[test]
fn holds_are_swept_after_a_restart_unless_the_flag_is_off() {
    for enabled in [true, false] {
        let mut harness = harness_with(SetSettings {
            hold_nodes_during_rollout: enabled,
            ..SetSettings::default()
        });
        harness.apply(
            Kind::MachineDeployment,
            POOL,
            merged(group(2), json!({"spec": {"strategy": rolling(1, 0)}})),
        );
        harness.converge();
        let hold = json!({annotation::SCALE_DOWN_DISABLED: "true", annotation::SCALE_DOWN_DISABLED_BY_MCM: "true"});
        let names = harness.live();
        names.iter().for_each(|name| harness.annotate(Kind::Node, name, hold.clone()));
        let status = json!({"currentStatus": {"preserveExpiryTime": "2031-01-01T00:00:00Z"}});
        harness.apply(Kind::Machine, &names[0], json!({"status": status}));
        harness.restart();
        harness.rest();
        assert_eq!(harness.marked_nodes().1, if enabled { 1 } else { 2 });
    }
}

#[test]
fn recreate_waits_for_the_last_old_machine_also_on_the_way_back() {
    let mut harness = running_deployment(2, json!({"type": "Recreate"}));
    for class in ["b", "a"] {
        harness.roll_to(class);
        harness.rest();
        harness.erase(Kind::Machine, &harness.deleted()[0]);
        harness.change_deployment(json!({"replicas": 3}));
        harness.rest();
        assert_eq!((harness.live().len(), harness.marked_nodes().0), (0, 0));
        harness.converge();
        assert_eq!((harness.sizes([class]), harness.live().len()), ([3], 3));
    }
}

#[test]
fn a_paused_deployment_scales_and_rolls_only_when_resumed() {
    let mut harness = running_deployment(2, rolling(1, 0));
    harness.change_deployment(json!({"paused": true, "replicas": 3}));
    harness.roll_to("b");
    harness.converge();
    assert_eq!(
        (harness.all::<MachineSet>().len(), harness.live().len(), harness.marked_nodes()),
        (1, 3, (0, 0))
    );
    assert_eq!(harness.condition("Progressing").unwrap(), "Unknown DeploymentPaused");
    assert_quiet(&mut harness);
    harness.change_deployment(json!({"paused": false}));
    harness.converge();
    assert_eq!(harness.sizes(["a", "b"]), [0, 3]);
}

#[test]
fn a_rollback_restores_the_template_and_its_annotations() {
    let mut harness = running_deployment(1, rolling(1, 0));
    for class in ["b", "c"] {
        harness.roll_to(class);
        harness.annotate(Kind::MachineDeployment, POOL, json!({"cause": class}));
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
        harness.change_deployment(json!({"rollbackTo": {"revision": revision}}));
        harness.converge();
        let deployment = harness.deployment();
        assert_eq!((&deployment.spec.rollback_to, deployment.annotation("cause")), (&None, cause));
        assert_eq!(deployment.spec.template.metadata.labels.len(), 1);
        assert_eq!(
            (harness.sizes([class]), harness.reported(reason).len()),
            ([1], 1),
            "{revision}"
        );
    }
    assert_eq!(harness.all::<MachineSet>().len(), 3);
}

#[test]
fn history_is_trimmed_oldest_first_once_the_rollout_is_complete() {
    let mut harness = running_deployment(1, rolling(1, 0));
    harness.change_deployment(json!({"revisionHistoryLimit": 1}));
    harness.roll_to("b");
    harness.converge();
    harness.roll_to("c");
    harness.converge_only(joining);
    assert_eq!(harness.sizes(["a", "b", "c"]), [0, 0, 1]);
    harness.converge();
    assert_eq!((harness.all::<MachineSet>().len(), harness.sizes(["b", "c"])), (2, [0, 1]));
}

#[test]
fn a_stalled_rollout_times_out_and_lets_the_autoscaler_back_in() {
    let mut harness = running_deployment(2, rolling(1, 0));
    harness.change_deployment(json!({"progressDeadlineSeconds": 100}));
    harness.roll_to("b");
    harness.rest();
    let conditions = harness.deployment().status.unwrap().conditions;
    let since = conditions
        .into_iter()
        .find(|c| c.type_ == "Progressing")
        .unwrap()
        .last_update_time
        .unwrap();
    harness.advance(harness.now.duration_until(since.0) + seconds(100));
    assert_eq!(
        (harness.condition("Progressing").unwrap().as_str(), harness.marked_nodes()),
        ("True NewMachineSetCreated", (2, 2))
    );
    harness.advance(seconds(1));
    assert_eq!(harness.condition("Progressing").unwrap(), "False ProgressDeadlineExceeded");
    assert_eq!(harness.marked_nodes(), (2, 0));
    assert_quiet(&mut harness);

    harness.converge_only(joining);
    assert_eq!(harness.condition("Progressing").unwrap(), "True MachineSetUpdated");
    assert_eq!(harness.marked_nodes().1, 2);
}

#[test]
fn machines_that_still_drain_keep_their_room_when_the_rollout_is_taken_back() {
    type Change = fn(&mut Harness);
    let changes: [Change; 2] = [
        |harness| harness.roll_to("a"),
        |harness| harness.change_deployment(json!({"replicas": 9})),
    ];
    for change in changes {
        let mut harness = running_deployment(10, rolling(0, 3));
        harness.roll_to("b");
        harness.rest();
        assert_eq!(harness.sizes(["a", "b"]), [7, 0]);
        change(&mut harness);
        harness.rest();
        assert_eq!(harness.all::<Machine>().len(), 10);
        harness.converge();
        assert_eq!(harness.live().len(), harness.deployment().spec.replicas as usize);
    }
}

#[test]
fn plain_scaling_waits_for_no_drain() {
    let mut harness = running_deployment(5, rolling(0, 1));
    for replicas in [2, 5] {
        harness.change_deployment(json!({"replicas": replicas}));
        harness.rest();
    }
    assert_eq!((harness.live().len(), harness.all::<Machine>().len()), (5, 8));
}
