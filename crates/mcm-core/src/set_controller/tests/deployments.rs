//! A deployment at rest: its set, its status and its metrics.

use super::*;

#[test]
fn the_first_set_has_the_template_a_hash_and_the_annotations() {
    let mut bench = bench();
    let annotations = json!({"own": "1", annotation::KUBECTL_LAST_APPLIED: "{}"});
    let extras = json!({"metadata": {"annotations": annotations}, "spec": {"strategy": rolling(1, 0), "minReadySeconds": 500}});
    bench.apply(Kind::MachineDeployment, POOL, merged(group(2), extras));
    bench.rest();
    assert_eq!(bench.condition("Available").unwrap(), "False MinimumReplicasUnavailable");
    bench.converge();

    let name = bench.set_of("a").name().to_owned();
    let set = bench.json(Kind::MachineSet, &name);
    let want = json!({
        "own": "1",
        annotation::REVISION: "1",
        annotation::DESIRED_REPLICAS: "2",
        annotation::MAX_REPLICAS: "3",
    });
    assert_eq!(set["metadata"]["annotations"], want);
    assert_eq!(set["spec"]["selector"]["matchLabels"], set["metadata"]["labels"]);
    assert_eq!(set["spec"]["template"]["metadata"]["labels"], set["metadata"]["labels"]);
    assert_eq!(bench.deployment().annotation(annotation::REVISION), Some("1"));
    assert_eq!(bench.reported("ScalingMachineSet"), [format!("Scaled up machine set {name} to 2")]);
    assert_eq!(bench.condition("Available").unwrap(), "True MinimumReplicasAvailable");
    assert_eq!(bench.condition("Progressing").unwrap(), "True NewMachineSetAvailable");
    assert_quiet(&mut bench);
}

#[test]
fn heartbeats_wake_nothing() {
    let mut bench = running_deployment(1, rolling(1, 0));
    let name = bench.live().remove(0);
    let conditions = json!([{"type": "Ready", "status": "True", "lastHeartbeatTime": bench.now}]);
    for kind in [Kind::Node, Kind::Machine] {
        bench.apply(kind, &name, json!({"status": {"conditions": conditions}}));
    }
    assert!(bench.run(1), "a key was due");
}

#[test]
fn settings_and_annotations_change_without_a_rollout() {
    let mut bench = running_deployment(1, rolling(1, 0));
    let names = bench.live();
    for timeout in [Some("3m"), None] {
        bench.annotate(
            Kind::MachineDeployment,
            POOL,
            json!({annotation::EFFECTIVE_CREATION_TIMEOUT: timeout}),
        );
        bench.change_deployment(json!({"template": {"spec": {"drainTimeout": timeout}}}));
        bench.rest();
        let set = bench.set_of("a");
        assert_eq!(set.annotation(annotation::EFFECTIVE_CREATION_TIMEOUT), timeout);
        assert_eq!(set.annotation(annotation::REVISION_HISTORY), None);
        assert_eq!(bench.json(Kind::Machine, &names[0])["spec"]["drainTimeout"], json!(timeout));
    }
    assert_eq!(bench.live(), names);
}

#[test]
fn hibernation_counts_draining_machines_and_scaling_is_no_rollout() {
    let mut bench = running_deployment(6, rolling(1, 0));
    bench.change_deployment(json!({"replicas": 0, "progressDeadlineSeconds": 5}));
    bench.rest();
    assert_eq!(
        (bench.deployment().status_or_empty().replicas, bench.condition("Frozen")),
        (6, None)
    );
    bench.converge();
    assert_eq!(bench.deployment().status_or_empty().replicas, 0);

    bench.refuse("create");
    bench.change_deployment(json!({"replicas": 2}));
    bench.rest();
    assert_eq!(bench.deployment().status_or_empty().unavailable_replicas, 2);
    assert_eq!(bench.condition("ReplicaFailure").unwrap(), "True FailedCreate");
    assert_eq!(bench.condition("Progressing").unwrap(), "True NewMachineSetAvailable");
    bench.refused.clear();
    bench.advance(seconds(40));
    assert_eq!((bench.live().len(), bench.condition("ReplicaFailure")), (2, None));
}

#[test]
fn a_template_has_its_set_even_at_zero_replicas() {
    for strategy in [rolling(1, 0), json!({"type": "Recreate"}), in_place("Manual", 0, 1)] {
        let mut bench = running_deployment(2, strategy);
        bench.roll_to("b");
        bench.change_deployment(json!({"replicas": 0}));
        bench.converge();
        assert_eq!((bench.sizes(["a", "b"]), bench.live().len()), ([0, 0], 0));
        assert_eq!(bench.count("create Machine "), 2);
    }
}

#[test]
fn a_taken_name_is_a_collision_and_a_lost_reply_is_not() {
    let name = running_deployment(1, rolling(1, 0)).set_of("a").name().to_owned();
    for taken in [true, false] {
        let mut bench = bench();
        bench.settle();
        bench.lagging.insert(Kind::MachineSet);
        if taken {
            bench.apply(Kind::MachineSet, &name, json!({}));
        } else {
            bench.lose_reply = Some("create MachineSet".into());
        }
        bench.apply(
            Kind::MachineDeployment,
            POOL,
            merged(group(1), json!({"spec": {"strategy": rolling(1, 0)}})),
        );
        bench.converge();
        assert_eq!(bench.deployment().status_or_empty().collision_count, taken.then_some(1));
        assert_eq!((bench.set_of("a").name() != name, bench.live().len()), (taken, 1));
    }
}

#[test]
fn an_invalid_deployment_is_named_changes_nothing_and_can_be_deleted() {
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
        let mut bench = running_deployment(2, rolling(1, 0));
        bench.change_deployment(json!({"replicas": 0}));
        bench.change_deployment(spec);
        assert_quiet(&mut bench);
        assert_eq!(bench.live().len(), 2);
        assert!(bench.reported(reason)[0].contains(text), "{:?}", bench.events.last());
        bench.delete(Kind::MachineDeployment, POOL);
        bench.converge();
        assert_eq!((bench.all::<MachineDeployment>().len(), bench.live().len()), (0, 0));
    }
}

#[test]
fn an_unreadable_set_is_not_taken_for_an_old_one() {
    let mut bench = running_deployment(2, rolling(1, 1));
    let damage = json!({"spec": {"template": {"spec": {"class": {"name": 7}}}}});
    bench.apply(Kind::MachineSet, bench.set_of("a").name(), damage);
    bench.converge();
    assert_eq!((bench.count("create MachineSet"), bench.count("delete")), (1, 0));
}

#[test]
fn without_a_target_machines_roll_and_in_place_updates_are_refused() {
    let mut bench = bench_with(SetSettings { has_target: false, ..SetSettings::default() });
    assert!(bench.engine.watches().iter().all(|scope| scope.kind() != Kind::Node));
    bench.apply(
        Kind::MachineDeployment,
        POOL,
        merged(group(1), json!({"spec": {"strategy": rolling(1, 0)}})),
    );
    for class in ["a", "b"] {
        bench.roll_to(class);
        bench.rest();
        bench.live().iter().for_each(|name| bench.set_phase(name, "Available"));
        bench.converge();
        assert_eq!(bench.condition("Progressing").unwrap(), "True NewMachineSetAvailable");
    }
    assert_eq!(bench.set_of("a").annotation(annotation::PREFER_NO_SCHEDULE), Some("True"));

    bench.change_deployment(json!({"strategy": in_place("Auto", 1, 0)}));
    bench.roll_to("c");
    bench.rest();
    assert_eq!(bench.all::<MachineSet>().len(), 2);
    assert!(bench.reported("MachineSetCreateError")[0].contains("without a target cluster"));
}

#[test]
fn metrics_describe_what_exists_now() {
    let mut bench = running_deployment(10, rolling("25%", "25%"));
    let failure = json!({"status": {"currentStatus": {"phase": "Unknown"}, "lastOperation": {"state": "Failed"}}});
    bench.apply(Kind::Machine, &bench.live()[0], failure);
    bench.rest();
    let samples = bench.engine.samples();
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
    bench.delete(Kind::MachineDeployment, POOL);
    bench.converge();
    assert!(
        bench
            .engine
            .samples()
            .iter()
            .all(|sample| !sample.metric.labels.contains(&"name") && sample.value == 0.0)
    );
}
