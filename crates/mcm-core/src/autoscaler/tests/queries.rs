//! Groups, instances, templates and options.

use super::*;
use crate::object::time::minutes;

/// Each instance's state, or its error's class and code.
fn states(harness: &mut Harness) -> Vec<String> {
    let instances = query(harness, |groups| groups.instances(POOL)).unwrap();
    let state = |instance: Instance| match instance.progress {
        InstanceProgress::Failing(error, _) => format!("{:?} {}", error.class, error.code),
        other => format!("{other:?}"),
    };
    instances.into_iter().map(state).collect()
}

#[test]
fn only_a_valid_deployment_with_both_bounds_is_a_group() {
    for (min, max, want, warning) in [
        (Some("0"), Some("3"), Some((0, 3)), None),
        (Some("2"), Some("2"), Some((2, 2)), None),
        (Some("0"), Some("99999"), Some((0, 10_000)), None),
        (None, None, None, None),
        (Some("1"), None, None, Some("max-size is missing")),
        (Some("4"), Some("3"), None, Some("minimum 4 is above its maximum 3")),
        (Some("-1"), Some("3"), None, Some("min-size is \"-1\"")),
        (Some("0"), Some("many"), None, Some("max-size is \"many\"")),
        (Some("0"), Some("2147483648"), None, Some("max-size is \"2147483648\"")),
    ] {
        let (mut harness, _) = pool([0, 1, 1]);
        let bounds = json!({annotation::GROUP_MIN_SIZE: min, annotation::GROUP_MAX_SIZE: max});
        harness.annotate_deployment(bounds);
        harness.run_until_idle();
        let groups = query(&mut harness, |groups| Ok(groups.all())).unwrap();
        assert_eq!(groups.first().map(|it| (it.min_size, it.max_size)), want, "{min:?} {max:?}");
        match (&harness.reported("InvalidNodeGroup")[..], warning) {
            ([], None) => {}
            ([message], Some(part)) if message.contains(part) => {}
            other => panic!("{min:?} {max:?}: {other:?}"),
        }
    }

    let (mut harness, _) = pool([0, 1, 1]);
    harness.change_deployment(json!({"replicas": "two"}));
    assert_eq!(variant(query(&mut harness, |groups| groups.named(POOL))), "UnknownGroup");
    let (mut harness, _) = pool([0, 1, 1]);
    harness.delete(Kind::MachineDeployment, POOL);
    assert_eq!(variant(query(&mut harness, |groups| groups.named(POOL))), "UnknownGroup");
    harness.restart();
    assert_eq!(variant(query(&mut harness, |groups| Ok(groups.all()))), "Unavailable");
}

#[test]
fn a_nodes_group_is_found_by_any_of_its_ids_and_by_owner_references() {
    let (mut harness, names) = pool([0, 3, 3]);
    let [joined, nameless, new] = [0, 1, 2].map(|index| &*names[index]);
    join(&mut harness, joined);
    boot(&mut harness, nameless);
    harness.apply(Kind::Node, &format!("node-{nameless}"), json!({}));
    harness.apply(Kind::Machine, "pool-stray", json!({}));
    join(&mut harness, "pool-stray");

    let ids = query(&mut harness, |groups| groups.instances(POOL)).unwrap();
    let ids: Vec<_> = ids.into_iter().map(|instance| instance.id).collect();
    let requested = |name| format!("requested://{name}");
    assert_eq!(ids, [format!("kubelet:///zone/{joined}"), requested(nameless), requested(new)]);

    for (case, node, is_ours) in [
        ("the kubelet's id", real(joined), true),
        ("that id as the name, too", node(&ids[0], &ids[0]), true),
        ("the driver's id", node("", &format!("driver:///{joined}")), true),
        ("the first id", fake(joined, ""), true),
        ("a machine without a VM", fake(new, "create-error"), true),
        ("a Node without an id", node(&format!("node-{nameless}"), ""), true),
        ("another VM under a known name", node(&format!("node-{joined}"), "x:///other"), false),
        ("a foreign Node without an id", node("stranger", ""), false),
        ("nothing", node("", ""), false),
        ("a machine that is only named alike", real("pool-stray"), false),
    ] {
        let group = query(&mut harness, |groups| Ok(groups.of_node(&node))).unwrap();
        assert_eq!(group.map(|group| group.name), is_ours.then(|| POOL.to_owned()), "{case}");
    }
}

#[test]
fn a_create_error_is_reported_once_it_justifies_deleting_the_machine() {
    let registered: Prepare = |h, m| {
        boot(h, m);
        register(h, m);
    };
    let restored: Prepare = |h, m| {
        fail_creation(h, m, NO_QUOTA);
        h.annotate(Kind::Machine, m, json!({annotation::JOIN_DURATION: "1m"}));
    };
    let preserved: Prepare = |h, m| {
        fail_creation(h, m, NO_QUOTA);
        h.annotate(Kind::Machine, m, json!({annotation::PRESERVE: "now"}));
    };
    let listed: Prepare = |h, m| h.annotate_deployment(json!({annotation::TRIGGER_DELETION: m}));
    let rolling: Prepare = |h, m| {
        fail_creation(h, m, NO_QUOTA);
        h.roll_to("b");
    };
    let failed: Prepare = |h, m| set_status(h, m, "Failed", ["Create", "Failed", NO_QUOTA]);
    let cases: [(&str, Prepare, i64, &str); 14] = [
        ("new", |_, _| {}, 9999, "Creating"),
        ("no quota", |h, m| fail_creation(h, m, NO_QUOTA), 0, "OutOfResources ResourceExhausted"),
        ("within the grace", |h, m| fail_creation(h, m, "Internal"), 59, "Creating"),
        ("after it", |h, m| fail_creation(h, m, "Internal"), 60, "Other Internal"),
        ("booting", boot, 599, "Creating"),
        ("never joined", boot, 600, "Other NodeNotJoined"),
        ("joined", join, 9999, "Running"),
        ("registered and not ready", registered, 9999, "Running"),
        ("restored, after it had joined", restored, 9999, "Creating"),
        ("preserved", preserved, 0, "Creating"),
        ("failed", failed, 0, "Deleting"),
        ("being deleted", |h, m| h.delete(Kind::Machine, m), 0, "Deleting"),
        ("named", listed, 0, "Deleting"),
        ("in a rollout", rolling, 0, "Creating"),
    ];
    for (case, prepare, age, want) in cases {
        let (mut harness, names) = pool([0, 1, 1]);
        prepare(&mut harness, &names[0]);
        harness.now += seconds(age);
        assert_eq!(states(&mut harness), [want], "{case}");
    }
}

#[test]
fn a_node_that_joins_after_a_failed_creation_belongs_to_its_machine() {
    for is_labelled in [true, false] {
        let (mut harness, names) = pool([0, 1, 1]);
        let machine = &names[0];
        fail_creation(&mut harness, machine, NO_QUOTA);
        let node = if is_labelled {
            register_unnamed(&mut harness, machine);
            real(machine)
        } else {
            harness.apply(Kind::Node, machine, json!({"spec": {"providerID": "vm"}}));
            node(machine, "vm")
        };
        assert_eq!(states(&mut harness), ["Running"]);
        assert!(query(&mut harness, |groups| Ok(groups.of_node(&node))).unwrap().is_some());
        harness.annotate(Kind::Node, &node.name, json!({annotation::PRESERVE: "now"}));
        assert_eq!(variant(resize(&mut harness, ResizeRequest::Delete(vec![node]))), "Refused");
    }
}

#[test]
fn only_as_many_errors_are_reported_as_machines_may_be_deleted() {
    for (min, want) in [(0, 3), (1, 2), (3, 0), (4, 0)] {
        let (mut harness, names) = pool([min, 3, 5]);
        names.iter().for_each(|name| fail_creation(&mut harness, name, NO_QUOTA));
        let states = states(&mut harness);
        let errored = names.iter().zip(states).filter(|(_, state)| state.contains(NO_QUOTA));
        let nodes: Vec<_> = errored.map(|(name, _)| fake(name, "create-error")).collect();
        assert_eq!(nodes.len(), want, "at least {min}");
        assert_eq!(resize(&mut harness, ResizeRequest::Delete(nodes)), Ok(()));
    }
}

#[test]
fn the_template_node_merges_the_class_and_the_deployment() {
    let (mut harness, _) = pool([0, 0, 1]);
    let template = |harness: &mut Harness| query(harness, |groups| groups.template(POOL));
    assert_eq!(variant(template(&mut harness)), "NoTemplate");
    harness.apply(Kind::MachineClass, "a", json!({"provider": "p"}));
    assert_eq!(variant(template(&mut harness)), "NoTemplate");

    let shape = json!({
        "capacity": {"cpu": 4, "gpu": "1", "memory": "16Gi"},
        "virtualCapacity": {"example.com/dongle": "2"},
        "instanceType": "large", "region": "", "zone": "a",
    });
    harness.apply(Kind::MachineClass, "a", json!({"nodeTemplate": shape}));
    let taints = json!([{"key": "k", "effect": "NoSchedule"}]);
    let node = json!({"metadata": {"labels": {label::ZONE: "b"}}, "spec": {"taints": taints}});
    harness.change_deployment(json!({"template": {"spec": {"nodeTemplate": node}}}));
    let template = template(&mut harness).unwrap();
    let labels = json!({
        "kubernetes.io/arch": "amd64", "kubernetes.io/os": "linux",
        "node.kubernetes.io/instance-type": "large", label::ZONE: "b",
    });
    let resources = json!({
        "cpu": "4", "memory": "16Gi", "nvidia.com/gpu": "1", "pods": "110", "example.com/dongle": "2",
    });
    assert_eq!(
        [json!(template.labels), json!(template.taints), json!(template.resources)],
        [labels, taints, resources]
    );
}

#[test]
fn an_unusable_option_keeps_the_default_and_is_reported() {
    for (share, time, want) in [
        ("0.25", "1m30s", (Some(0.25), Some(seconds(90)))),
        ("0", "0s", (Some(0.0), Some(seconds(0)))),
        ("NaN", "90", (None, None)),
        ("50", "-1m", (None, None)),
    ] {
        let (mut harness, _) = pool([0, 0, 1]);
        let options = json!({
            "autoscaler.gardener.cloud/scale-down-utilization-threshold": share,
            "autoscaler.gardener.cloud/scale-down-unneeded-time": time,
        });
        harness.annotate_deployment(options);
        harness.run_until_idle();
        let own = query(&mut harness, |groups| groups.options(POOL)).unwrap();
        assert_eq!((own.scale_down_utilization_threshold, own.scale_down_unneeded_time), want);
        let warnings = harness.reported("InvalidNodeGroupOption").len();
        assert_eq!(warnings, if want.0.is_some() { 0 } else { 2 }, "{share} {time}");
    }
}

#[test]
fn a_creation_timeout_that_is_not_above_the_provision_time_is_reported() {
    for (timeout, provision_time, own, warns) in [
        (None, 15, None, false),
        (None, 20, None, true),
        (Some("10m"), 15, None, true),
        (Some("10m"), 15, Some("5m"), false),
        (Some("16m"), 15, Some("1h"), true),
        (Some("0s"), 15, None, false),
    ] {
        let (mut harness, _) = pool([0, 0, 1]);
        assert_eq!(
            [0, 1].map(|_| harness.engine.set_provision_time(minutes(provision_time)).len()),
            [1, 0]
        );
        let deployment = json!({
            "metadata": {"annotations": {"autoscaler.gardener.cloud/max-node-provision-time": own}},
            "spec": {"template": {"spec": {"creationTimeout": timeout}}},
        });
        harness.apply(Kind::MachineDeployment, POOL, deployment);
        harness.advance(minutes(10));
        let warnings = harness.reported("ShortCreationTimeout");
        assert_eq!(warnings.len(), usize::from(warns), "{timeout:?} {provision_time} {own:?}");
    }
}

#[test]
fn a_replica_without_a_machine_is_listed_unless_a_decrease_would_remove_it() {
    let nothing: fn(&mut Harness) = |_| {};
    let suspend: fn(&mut Harness) =
        |harness| harness.annotate_deployment(json!({annotation::SUSPEND_UNTIL: "forever"}));
    for (case, min, change, listed) in [
        ("above the minimum", 0, nothing, 0),
        ("one above the minimum", 2, nothing, 1),
        ("at the minimum", 3, nothing, 2),
        ("in a rollout", 0, |harness| harness.roll_to("b"), 2),
        ("suspended", 0, suspend, 2),
    ] {
        let (mut harness, names) = pool([min, 3, 5]);
        join(&mut harness, &names[0]);
        harness.refuse("create Machine ");
        names[1..].iter().for_each(|name| harness.erase(Kind::Machine, name));
        change(&mut harness);
        harness.run_briefly();
        let instances = query(&mut harness, |groups| groups.instances(POOL)).unwrap();
        assert_eq!(instances.len(), 1 + listed, "{case}");

        for instance in &instances[1..] {
            assert_eq!(instance.progress, InstanceProgress::Creating, "{case}");
            let node = fake(instance.id.trim_start_matches("requested://"), "unregistered");
            let group = query(&mut harness, |groups| Ok(groups.of_node(&node))).unwrap();
            assert_eq!(group.map(|it| it.min_size), Some(min), "{case}");
            assert_eq!(resize(&mut harness, ResizeRequest::Delete(vec![node])), Ok(()), "{case}");
        }
        assert_eq!(replicas(&harness), 3, "{case}");

        // The autoscaler asks for a decrease only while it misses an instance.
        if listed < 2 {
            assert_eq!(resize(&mut harness, ResizeRequest::Decrease(-2)), Ok(()), "{case}");
        }
        let instances = query(&mut harness, |groups| groups.instances(POOL)).unwrap();
        assert_eq!(instances.len(), usize::try_from(replicas(&harness)).unwrap(), "{case}");
    }
}
