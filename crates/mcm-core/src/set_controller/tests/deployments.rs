//! A deployment outside a rollout: its set, its status and its metrics.

use super::*;

#[test]
fn the_first_set_has_the_template_a_hash_and_the_annotations() {
    let mut harness = harness();
    let annotations = json!({"own": "1", annotation::KUBECTL_LAST_APPLIED: "{}"});
    let extras =
        json!({"metadata": {"annotations": annotations}, "spec": {"minReadySeconds": 500}});
    harness.create_deployment(2, extras);
    harness.run_briefly();
    assert_eq!(harness.condition("Available").unwrap(), "False MinimumReplicasUnavailable");
    harness.converge();

    let name = harness.set_of("a").name().to_owned();
    let set = harness.json(Kind::MachineSet, &name);
    let want = json!({
        "own": "1",
        annotation::REVISION: "1",
        annotation::DESIRED_REPLICAS: "2",
        annotation::MAX_REPLICAS: "3",
    });
    assert_eq!(set["metadata"]["annotations"], want);
    assert_eq!(set["spec"]["selector"]["matchLabels"], set["metadata"]["labels"]);
    assert_eq!(set["spec"]["template"]["metadata"]["labels"], set["metadata"]["labels"]);
    assert_eq!(harness.deployment().annotation(annotation::REVISION), Some("1"));
    assert_eq!(
        harness.reported("ScalingMachineSet"),
        [format!("Scaled up machine set {name} to 2")]
    );
    assert_eq!(harness.condition("Available").unwrap(), "True MinimumReplicasAvailable");
    assert_eq!(harness.progressing(), "True NewMachineSetAvailable");
    assert_stays_idle(&mut harness);
}

#[test]
fn heartbeats_enqueue_nothing() {
    let mut harness = rolling_deployment(1);
    let name = harness.live().remove(0);
    let conditions = json!([{"type": "Ready", "status": "True", "lastHeartbeatTime": harness.now}]);
    for kind in [Kind::Node, Kind::Machine] {
        harness.apply(kind, &name, json!({"status": {"conditions": conditions}}));
    }
    assert!(harness.run(1), "a key was due");
}

#[test]
fn settings_and_annotations_change_without_a_rollout() {
    let mut harness = rolling_deployment(1);
    let names = harness.live();
    for timeout in [Some("3m"), None] {
        harness.annotate_deployment(json!({annotation::EFFECTIVE_CREATION_TIMEOUT: timeout}));
        harness.change_and_run(json!({"template": {"spec": {"drainTimeout": timeout}}}));
        let set = harness.set_of("a");
        assert_eq!(set.annotation(annotation::EFFECTIVE_CREATION_TIMEOUT), timeout);
        assert_eq!(set.annotation(annotation::REVISION_HISTORY), None);
        assert_eq!(harness.json(Kind::Machine, &names[0])["spec"]["drainTimeout"], json!(timeout));
    }
    assert_eq!(harness.live(), names);
}

#[test]
fn hibernation_counts_draining_machines_and_scaling_is_no_rollout() {
    let mut harness = rolling_deployment(6);
    harness.change_and_run(json!({"replicas": 0, "progressDeadlineSeconds": 5}));
    assert_eq!(harness.deployment().status_or_empty().replicas, 6);
    assert_eq!(harness.condition("Frozen"), None);
    harness.converge();
    assert_eq!(harness.deployment().status_or_empty().replicas, 0);

    harness.refuse("create");
    harness.change_and_run(json!({"replicas": 2}));
    assert_eq!(harness.deployment().status_or_empty().unavailable_replicas, 2);
    assert_eq!(harness.condition("ReplicaFailure").unwrap(), "True FailedCreate");
    assert_eq!(harness.progressing(), "True NewMachineSetAvailable");
    harness.stop_refusing_and_wait(seconds(40));
    assert_eq!((harness.live().len(), harness.condition("ReplicaFailure")), (2, None));
}

#[test]
fn a_template_has_its_set_even_at_zero_replicas() {
    for strategy in [rolling(1, 0), json!({"type": "Recreate"}), in_place("Manual", 0, 1)] {
        let mut harness = running_deployment(2, strategy);
        harness.roll_to("b");
        harness.change_and_converge(json!({"replicas": 0}));
        assert_eq!((harness.sizes(["a", "b"]), harness.live().len()), ([0, 0], 0));
        assert_eq!(harness.count("create Machine "), 2);
    }
}

#[test]
fn a_taken_name_is_a_collision_and_a_lost_reply_is_not() {
    let name = rolling_deployment(1).set_of("a").name().to_owned();
    for taken in [true, false] {
        let mut harness = harness();
        harness.run_until_idle();
        harness.lagging.insert(Kind::MachineSet);
        if taken {
            harness.apply(Kind::MachineSet, &name, json!({}));
        } else {
            harness.lose_reply = Some("create MachineSet".into());
        }
        harness.create_deployment(1, json!({}));
        harness.converge();
        assert_eq!(harness.deployment().status_or_empty().collision_count, taken.then_some(1));
        assert_eq!((harness.set_of("a").name() != name, harness.live().len()), (taken, 1));
    }
}

#[test]
fn an_invalid_deployment_is_reported_changes_nothing_and_can_be_deleted() {
    for (spec, reason, text) in [
        (json!({"strategy": null}), "InvalidSpec", "spec.strategy.type"),
        (json!({"revisionHistoryLimit": -1}), "InvalidSpec", "revisionHistoryLimit"),
        (
            json!({"template": {"metadata": {"annotations": {"a": 1}}}}),
            "InvalidSpec",
            "annotations.a",
        ),
        (json!({"selector": {"matchLabels": null}}), "SelectingAll", "non-empty selector"),
    ] {
        let mut harness = rolling_deployment(2);
        harness.change_deployment(json!({"replicas": 0}));
        harness.change_deployment(spec);
        assert_stays_idle(&mut harness);
        assert_eq!(harness.live().len(), 2);
        assert!(harness.reported(reason)[0].contains(text), "{:?}", harness.events.last());
        harness.delete(Kind::MachineDeployment, POOL);
        harness.converge();
        assert_eq!((harness.all::<MachineDeployment>().len(), harness.live().len()), (0, 0));
    }
}

#[test]
fn an_unreadable_set_is_not_taken_for_an_old_one() {
    let mut harness = running_deployment(2, rolling(1, 1));
    let damage = json!({"spec": {"template": {"spec": {"class": {"name": 7}}}}});
    harness.apply(Kind::MachineSet, harness.set_of("a").name(), damage);
    harness.converge();
    assert_eq!((harness.count("create MachineSet"), harness.count("delete")), (1, 0));
}

#[test]
fn without_a_target_machines_roll_and_in_place_updates_are_refused() {
    let mut harness = set_harness(SetSettings { has_target: false, ..SetSettings::default() });
    assert!(harness.engine.watches().iter().all(|scope| scope.kind() != Kind::Node));
    harness.create_deployment(1, json!({}));
    for class in ["a", "b"] {
        harness.start_rollout(class);
        harness.live().iter().for_each(|name| harness.set_phase(name, "Available"));
        harness.converge();
        assert_eq!(harness.progressing(), "True NewMachineSetAvailable");
    }
    assert_eq!(harness.set_of("a").annotation(annotation::PREFER_NO_SCHEDULE), Some("True"));

    harness.change_deployment(json!({"strategy": in_place("Auto", 1, 0)}));
    harness.start_rollout("c");
    assert_eq!(harness.all::<MachineSet>().len(), 2);
    assert!(harness.reported("MachineSetCreateError")[0].contains("without a target cluster"));
}

#[test]
fn metrics_describe_what_exists_now() {
    let mut harness = running_deployment(10, rolling("25%", "25%"));
    let failure = json!({"status": {"currentStatus": {"phase": "Unknown"}, "lastOperation": {"state": "Failed"}}});
    harness.apply(Kind::Machine, &harness.live()[0], failure);
    harness.run_briefly();
    let samples = harness.engine.samples();
    assert!(samples.iter().all(|sample| sample.labels.len() == sample.metric.labels.len()));
    for (name, want) in [
        ("mcm_machine_stale_machines_total", Some(0.0)),
        ("mcm_machine_set_status_replicas", Some(10.0)),
        ("mcm_machine_set_status_ready_replicas", Some(9.0)),
        ("mcm_machine_set_failed_machines", Some(1.0)),
        ("mcm_machine_deployment_failed_machines", Some(1.0)),
        ("mcm_machine_deployment_status_condition", Some(1.0)),
        ("mcm_machine_deployment_info_spec_rolling_update_max_surge", Some(3.0)),
        ("mcm_machine_deployment_info_spec_rolling_update_max_unavailable", Some(2.0)),
        ("mcm_machine_deployment_info_spec_revision_history_limit", None),
    ] {
        assert_eq!(samples.iter().find(|s| s.metric.name == name).map(|s| s.value), want, "{name}");
    }
    harness.delete(Kind::MachineDeployment, POOL);
    harness.converge();
    let samples = harness.engine.samples();
    assert!(samples.iter().all(|s| !s.metric.labels.contains(&"name") && s.value == 0.0));
}
