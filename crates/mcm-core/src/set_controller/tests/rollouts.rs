//! RollingUpdate and Recreate, with pause, rollback, history, the deadline and the Nodes.

use super::*;

fn joining(machine: &Machine) -> bool {
    !machine.is_deleting()
}

#[test]
fn a_rolling_update_replaces_one_machine_at_a_time() {
    let mut bench = running_deployment(3, rolling(1, 0));
    bench.requests.clear();
    bench.roll_to("b");
    bench.rest();
    assert_eq!((bench.sizes(["a", "b"]), bench.marked_nodes()), ([3, 1], (3, 3)));
    assert_eq!(bench.condition("Progressing").unwrap(), "True NewMachineSetCreated");
    for want in [[2, 1], [1, 2], [0, 3]] {
        bench.converge_only(joining);
        assert_eq!((bench.sizes(["a", "b"]), bench.marked_nodes().1), (want, 4));
        bench.converge_only(Machine::is_deleting);
    }
    assert_eq!(bench.marked_nodes(), (0, 0));
    assert_eq!(bench.condition("Progressing").unwrap(), "True NewMachineSetAvailable");
    assert_eq!(bench.deployment().annotation(annotation::REVISION), Some("2"));
    assert!(
        bench.requests.len() <= 3 * 22,
        "{} requests: {:#?}",
        bench.requests.len(),
        bench.requests
    );
    assert_quiet(&mut bench);
}

#[test]
fn no_old_machine_goes_on_a_stale_reading() {
    for stale in [Kind::Machine, Kind::MachineDeployment] {
        let mut bench = running_deployment(2, rolling(1, 0));
        bench.roll_to("b");
        bench.converge_only(|machine| *machine.phase() == Phase::Unset);
        let new = bench.all::<Machine>().into_iter().find(|m| m.spec.class.name == "b").unwrap();
        bench.set_phase(new.name(), "Running");
        bench.restart();
        bench.run(0);
        bench.lagging.insert(stale);
        match stale {
            Kind::Machine => bench.set_phase(new.name(), "Unknown"),
            _ => bench.change_deployment(json!({"paused": true})),
        }
        bench.rest();
        assert_eq!(bench.sizes(["a", "b"]), [2, 1], "{stale:?}");
    }
}

#[test]
fn nodes_that_cannot_be_written_hold_nothing_up() {
    let mut bench = running_deployment(2, rolling(1, 0));
    bench.refuse("patch Node");
    bench.roll_to("b");
    bench.converge();
    assert_eq!(bench.sizes(["a", "b"]), [0, 2]);
    assert_eq!(bench.condition("Progressing").unwrap(), "True NewMachineSetAvailable");
}

#[test]
fn a_return_to_a_template_reuses_its_set_and_keeps_a_users_hold() {
    let mut bench = running_deployment(2, rolling(1, 0));
    let names = bench.live();
    bench.annotate(Kind::Node, &names[0], json!({annotation::SCALE_DOWN_DISABLED: "true"}));
    bench.roll_to("b");
    bench.rest();
    bench.roll_to("a");
    bench.converge_only(Machine::is_deleting);
    assert_eq!((bench.live(), bench.marked_nodes()), (names, (0, 1)));
    let set = bench.set_of("a");
    let keys = [annotation::REVISION, annotation::REVISION_HISTORY, annotation::PREFER_NO_SCHEDULE];
    assert_eq!(keys.map(|key| set.annotation(key)), [Some("3"), Some("1"), None]);
}

#[test]
fn holds_are_swept_after_a_restart_unless_the_flag_is_off() {
    for enabled in [true, false] {
        let mut bench = bench_with(SetSettings {
            hold_nodes_during_rollout: enabled,
            ..SetSettings::default()
        });
        bench.apply(
            Kind::MachineDeployment,
            POOL,
            merged(group(2), json!({"spec": {"strategy": rolling(1, 0)}})),
        );
        bench.converge();
        let hold = json!({annotation::SCALE_DOWN_DISABLED: "true", annotation::SCALE_DOWN_DISABLED_BY_MCM: "true"});
        let names = bench.live();
        names.iter().for_each(|name| bench.annotate(Kind::Node, name, hold.clone()));
        let status = json!({"currentStatus": {"preserveExpiryTime": "2031-01-01T00:00:00Z"}});
        bench.apply(Kind::Machine, &names[0], json!({"status": status}));
        bench.restart();
        bench.rest();
        assert_eq!(bench.marked_nodes().1, if enabled { 1 } else { 2 });
    }
}

#[test]
fn recreate_waits_for_the_last_old_machine_also_on_the_way_back() {
    let mut bench = running_deployment(2, json!({"type": "Recreate"}));
    for class in ["b", "a"] {
        bench.roll_to(class);
        bench.rest();
        bench.erase(Kind::Machine, &bench.deleted()[0]);
        bench.change_deployment(json!({"replicas": 3}));
        bench.rest();
        assert_eq!((bench.live().len(), bench.marked_nodes().0), (0, 0));
        bench.converge();
        assert_eq!((bench.sizes([class]), bench.live().len()), ([3], 3));
    }
}

#[test]
fn a_paused_deployment_scales_and_rolls_only_when_resumed() {
    let mut bench = running_deployment(2, rolling(1, 0));
    bench.change_deployment(json!({"paused": true, "replicas": 3}));
    bench.roll_to("b");
    bench.converge();
    assert_eq!(
        (bench.all::<MachineSet>().len(), bench.live().len(), bench.marked_nodes()),
        (1, 3, (0, 0))
    );
    assert_eq!(bench.condition("Progressing").unwrap(), "Unknown DeploymentPaused");
    assert_quiet(&mut bench);
    bench.change_deployment(json!({"paused": false}));
    bench.converge();
    assert_eq!(bench.sizes(["a", "b"]), [0, 3]);
}

#[test]
fn a_rollback_restores_the_template_and_its_annotations() {
    let mut bench = running_deployment(1, rolling(1, 0));
    for class in ["b", "c"] {
        bench.roll_to(class);
        bench.annotate(Kind::MachineDeployment, POOL, json!({"cause": class}));
        bench.converge();
    }
    for (abandoned, revision, class, cause, reason) in [
        (None, 9, "c", Some("c"), "DeploymentRollbackRevisionNotFound"),
        (None, 3, "c", Some("c"), "DeploymentRollbackTemplateUnchanged"),
        (Some("never"), 0, "c", Some("c"), "DeploymentRollback"),
        (None, 0, "b", Some("b"), "DeploymentRollback"),
        (None, 1, "a", None, "DeploymentRollback"),
    ] {
        bench.events.clear();
        abandoned.into_iter().for_each(|class| bench.roll_to(class));
        bench.change_deployment(json!({"rollbackTo": {"revision": revision}}));
        bench.converge();
        let deployment = bench.deployment();
        assert_eq!((&deployment.spec.rollback_to, deployment.annotation("cause")), (&None, cause));
        assert_eq!(deployment.spec.template.metadata.labels.len(), 1);
        assert_eq!((bench.sizes([class]), bench.reported(reason).len()), ([1], 1), "{revision}");
    }
    assert_eq!(bench.all::<MachineSet>().len(), 3);
}

#[test]
fn history_is_trimmed_oldest_first_once_the_rollout_is_complete() {
    let mut bench = running_deployment(1, rolling(1, 0));
    bench.change_deployment(json!({"revisionHistoryLimit": 1}));
    bench.roll_to("b");
    bench.converge();
    bench.roll_to("c");
    bench.converge_only(joining);
    assert_eq!(bench.sizes(["a", "b", "c"]), [0, 0, 1]);
    bench.converge();
    assert_eq!((bench.all::<MachineSet>().len(), bench.sizes(["b", "c"])), (2, [0, 1]));
}

#[test]
fn a_stalled_rollout_times_out_and_lets_the_autoscaler_back_in() {
    let mut bench = running_deployment(2, rolling(1, 0));
    bench.change_deployment(json!({"progressDeadlineSeconds": 100}));
    bench.roll_to("b");
    bench.rest();
    let conditions = bench.deployment().status.unwrap().conditions;
    let since = conditions
        .into_iter()
        .find(|c| c.type_ == "Progressing")
        .unwrap()
        .last_update_time
        .unwrap();
    bench.advance(bench.now.duration_until(since.0) + seconds(100));
    assert_eq!(
        (bench.condition("Progressing").unwrap().as_str(), bench.marked_nodes()),
        ("True NewMachineSetCreated", (2, 2))
    );
    bench.advance(seconds(1));
    assert_eq!(bench.condition("Progressing").unwrap(), "False ProgressDeadlineExceeded");
    assert_eq!(bench.marked_nodes(), (2, 0));
    assert_quiet(&mut bench);

    bench.converge_only(joining);
    assert_eq!(bench.condition("Progressing").unwrap(), "True MachineSetUpdated");
    assert_eq!(bench.marked_nodes().1, 2);
}

#[test]
fn machines_that_still_drain_keep_their_room_when_the_rollout_is_taken_back() {
    type Change = fn(&mut Bench);
    let changes: [Change; 2] =
        [|bench| bench.roll_to("a"), |bench| bench.change_deployment(json!({"replicas": 9}))];
    for change in changes {
        let mut bench = running_deployment(10, rolling(0, 3));
        bench.roll_to("b");
        bench.rest();
        assert_eq!(bench.sizes(["a", "b"]), [7, 0]);
        change(&mut bench);
        bench.rest();
        assert_eq!(bench.all::<Machine>().len(), 10);
        bench.converge();
        assert_eq!(bench.live().len(), bench.deployment().spec.replicas as usize);
    }
}

#[test]
fn plain_scaling_waits_for_no_drain() {
    let mut bench = running_deployment(5, rolling(0, 1));
    for replicas in [2, 5] {
        bench.change_deployment(json!({"replicas": replicas}));
        bench.rest();
    }
    assert_eq!((bench.live().len(), bench.all::<Machine>().len()), (5, 8));
}
