//! Evictions, disruption budgets and volumes in the drain of a deletion.

use super::*;

/// A running machine `m` with the pod `web`, whose budget refuses every eviction.
fn blocked(machine: Value, healthy_pods: i32) -> MachineWorld {
    let mut world = running_machine_with(machine);
    world.add_pod("web", "m", labelled("app", "web"));
    let status = json!({
        "observedGeneration": 1, "expectedPods": 2, "currentHealthy": healthy_pods,
        "desiredHealthy": 2, "disruptionsAllowed": 0,
    });
    let spec = json!({"selector": {"matchLabels": {"app": "web"}}});
    world.apply(Kind::PodDisruptionBudget, "guard", json!({"spec": spec, "status": status}));
    world.refuse("evict", Cause::TooManyRequests);
    world
}

pub(super) fn is_terminating(world: &MachineWorld, name: &str) -> bool {
    !world.json(Kind::Pod, name)["metadata"]["deletionTimestamp"].is_null()
}

#[test]
fn a_drain_starts_once_and_keeps_its_watch_until_its_pods_are_gone() {
    let mut world = blocked(json!({}), 2);
    let key = crate::Queue::Machine.key("m");
    assert_eq!((world.openings, world.engine.has_open_watch(&key)), (0, false));
    world.delete(Kind::Machine, "m");
    world.advance(minutes(1));
    assert_eq!((world.openings, world.engine.has_open_watch(&key)), (1, true));
    world.erase(Kind::Pod, "web");
    world.advance(minutes(1));
    assert!(!world.has(Kind::Machine, "m"));
    assert_eq!((world.openings, world.engine.has_open_watch(&key)), (1, false));
}

#[test]
fn the_vm_stays_until_the_evicted_pods_are_seen_to_be_gone() {
    let mut world = running_machine();
    world.add_pod("daemon", "m", owned_by("DaemonSet", "d"));
    world.add_pod("static", "m", annotated("kubernetes.io/config.mirror", ""));
    world.add_pod("web", "m", json!({}));
    world.add_pod("elsewhere", "other", json!({}));
    world.remove("m");
    assert_eq!((world.count("evict"), is_terminating(&world, "web")), (1, true));

    world.advance(seconds(15));
    world
        .assert_description("m", "The drain waits for pod default/web to end. Initiate node drain");
    world.advance(seconds(45));
    assert_eq!(world.state("m"), "Terminating Delete/Failed");

    world.refuse("list Pod", Cause::InDoubt);
    world.end_pod("web");
    world.advance(minutes(10));
    assert_eq!(world.state("m"), "Terminating Delete/Processing");
    assert!(world.called("DeleteMachine").is_empty());
    world.stop_refusing_and_wait(seconds(6));
    assert!(world.is_gone("m"));
}

#[test]
fn a_machine_counts_as_draining_only_between_its_hooks() {
    let draining = |world: &MachineWorld| {
        let samples = world.engine.samples().into_iter();
        samples.filter(|sample| sample.metric.name == "mcm_machine_draining").count()
    };
    let mut world = running_machine_with(both_hooks());
    world.add_pod("web", "m", json!({}));
    world.remove("m");
    assert_eq!(draining(&world), 0);
    world.apply(Kind::Machine, "m", annotated(PRE_DRAIN_HOOK, Value::Null));
    world.advance(seconds(1));
    assert_eq!(draining(&world), 1);
    world.end_pod("web");
    world.advance(seconds(6));
    assert_eq!((draining(&world), world.is_gone("m")), (0, false));
}

#[test]
fn a_pod_that_the_watch_has_yet_to_show_is_evicted_and_holds_the_vm() {
    let mut world = running_with_pod("first");
    world.remove("m");
    world.erase(Kind::Pod, "first");
    world.deliver();
    world.lagging.insert(Kind::Pod);
    world.add_pod("late", "m", json!({}));
    world.advance(minutes(1));
    assert!(is_terminating(&world, "late"));
    assert_eq!(world.evictions_and_vms(), (2, 1));
    assert!(world.called("DeleteMachine").is_empty());
}

#[test]
fn a_budget_holds_until_the_drain_timeout_across_restarts() {
    let mut world = blocked(json!({"spec": {"drainTimeout": "10m"}}), 1);
    world.remove("m");
    world.assert_description("m", "pod default/web by disruption budget default/guard");
    assert_eq!(world.state("m"), "Terminating Delete/Processing");
    let writes = world.count("patch");
    world.advance(minutes(5));
    assert_eq!((world.count("evict"), world.count("patch")), (16, writes));

    world.restart();
    world.advance(seconds(299));
    assert!(world.has(Kind::Pod, "web") && world.called("DeleteMachine").is_empty());
    world.advance(seconds(1));
    assert!(!world.has(Kind::Pod, "web") && world.is_gone("m"));
    world.assert_event("DrainForced", "the drain timeout has passed");
}

#[test]
fn only_refusals_by_a_satisfiable_budget_use_up_the_attempts() {
    for (case, healthy_pods, cause, deleted) in [
        ("a budget", 1, Cause::TooManyRequests, true),
        ("a budget that allows nothing", 2, Cause::TooManyRequests, false),
        ("a failing webhook", 1, Cause::InDoubt, false),
    ] {
        let mut world = blocked(json!({"spec": {"maxEvictRetries": 3}}), healthy_pods);
        world.refused = vec![("evict".into(), cause)];
        world.remove("m");
        world.advance(seconds(59));
        assert!(world.has(Kind::Pod, "web"), "{case}");
        world.advance(seconds(1));
        assert_eq!(!world.has(Kind::Pod, "web"), deleted, "{case}");
        if healthy_pods == 2 {
            assert_eq!(world.state("m"), "Terminating Delete/Failed");
            let words = "default/guard is misconfigured and requires zero voluntary";
            world.assert_description("m", words);
        }
    }
}

#[test]
fn the_force_label_acts_at_once() {
    let mut world = blocked(json!({}), 1);
    world.remove("m");
    world.change_machine("m", labelled("force-deletion", "yes"));
    assert!(world.has(Kind::Pod, "web"));
    world.change_machine("m", labelled("force-deletion", "True"));
    assert!(!world.has(Kind::Pod, "web") && world.is_gone("m"));
}

#[test]
fn a_node_that_dies_midway_is_forced_and_one_that_recovers_is_not() {
    for recovers in [false, true] {
        let mut world = blocked(json!({}), 1);
        world.remove("m");
        world.set_ready("m", "Unknown");
        world.advance(seconds(299));
        assert!(world.has(Kind::Pod, "web"));
        world.lagging.insert(Kind::Node);
        if recovers {
            world.set_ready("m", "True");
        }
        world.advance(seconds(1));
        assert_eq!(world.has(Kind::Pod, "web"), recovers);
    }
}

pub(super) fn add_stateful_pod(world: &mut MachineWorld, name: &str, claim: &str, priority: i32) {
    let volumes = json!([{"name": "data", "persistentVolumeClaim": {"claimName": claim}}]);
    world.add_pod(name, "m", json!({"spec": {"priority": priority, "volumes": volumes}}));
    world.apply(Kind::PersistentVolumeClaim, claim, json!({"spec": {"volumeName": claim}}));
    let csi = json!({"driver": "disk", "volumeHandle": format!("vol.{claim}")});
    world.apply(Kind::PersistentVolume, claim, json!({"spec": {"csi": csi}}));
}

pub(super) fn set_attached(world: &mut MachineWorld, claims: &[&str]) {
    let entry =
        |claim| json!({"name": format!("kubernetes.io/csi/disk^vol.{claim}"), "devicePath": ""});
    let attached: Vec<_> = claims.iter().map(entry).collect();
    world.change(Kind::Node, "node-m", json!({"status": {"volumesAttached": attached}}));
}

pub(super) fn attach(world: &mut MachineWorld, claim: &str, node: &str) {
    let spec =
        json!({"attacher": "disk", "nodeName": node, "source": {"persistentVolumeName": claim}});
    let name = format!("{claim}-{node}");
    let fields = json!({"spec": spec, "status": {"attached": true}});
    world.change(Kind::VolumeAttachment, &name, fields);
}

#[test]
fn pods_with_volumes_move_one_at_a_time_by_priority() {
    let mut world = running_machine();
    add_stateful_pod(&mut world, "low", "a", 0);
    add_stateful_pod(&mut world, "high", "b", 9);
    world.add_pod("plain", "m", json!({}));
    set_attached(&mut world, &["a", "b"]);
    world.remove("m");
    let leaving =
        |world: &MachineWorld| ["plain", "high", "low"].map(|pod| is_terminating(world, pod));
    assert_eq!(leaving(&world), [true, true, false]);

    world.end_pod("plain");
    world.end_pod("high");
    world.advance(minutes(1));
    world.assert_description("m", "the volumes of default/high to detach");
    set_attached(&mut world, &["a"]);
    attach(&mut world, "b", "node-m");
    assert!(!is_terminating(&world, "low"));
    attach(&mut world, "b", "node-other");
    assert!(is_terminating(&world, "low"));

    world.end_pod("low");
    set_attached(&mut world, &[]);
    world.advance(seconds(89));
    assert!(!world.is_gone("m"));
    world.advance(seconds(1));
    assert!(world.is_gone("m"), "a volume that attaches nowhere is no failure");
}

#[test]
fn the_concurrency_says_how_many_pods_with_volumes_move_at_once() {
    let mut world = world_with(|settings| settings.volume_eviction_concurrency = 2);
    world.add_running("m", json!({}));
    for name in ["a", "b", "c"] {
        add_stateful_pod(&mut world, name, name, 0);
    }
    world.remove("m");
    assert_eq!(["a", "b", "c"].map(|pod| is_terminating(&world, pod)), [true, true, false]);
}

#[test]
fn the_drain_timeout_does_not_run_while_unreadable_claims_hold_every_eviction() {
    let mut world = running_machine_with(json!({"spec": {"drainTimeout": "5m"}}));
    add_stateful_pod(&mut world, "db", "a", 0);
    world.refuse("get PersistentVolume", Cause::InDoubt);
    world.remove("m");
    world.advance(minutes(10));
    assert_eq!((world.count("evict"), world.count("delete Pod")), (0, 0));
    world.refused.clear();
    world.restart_and_run();
    assert_eq!((world.count("evict"), world.count("delete Pod")), (1, 0));
}

#[test]
fn a_volume_that_stays_attached_is_reported_and_left_behind() {
    let mut world = running_machine();
    add_stateful_pod(&mut world, "db", "a", 0);
    set_attached(&mut world, &["a"]);
    world.remove("m");
    world.end_pod("db");
    world.advance(seconds(150));
    world.assert_description("m", "timeout while waiting for PVs to detach from node");
    world.advance(seconds(5));
    assert!(world.is_gone("m"));
}

#[test]
fn a_shared_volume_is_not_awaited_but_its_pods_are() {
    let mut world = running_machine();
    add_stateful_pod(&mut world, "a", "shared", 0);
    add_stateful_pod(&mut world, "b", "shared", 0);
    set_attached(&mut world, &["shared"]);
    world.remove("m");
    assert!(!is_terminating(&world, "b"));
    world.end_pod("a");
    assert!(is_terminating(&world, "b") && !world.is_gone("m"));
    world.end_pod("b");
    assert!(world.is_gone("m"));
}

#[test]
fn a_forced_drain_removes_the_nodes_attachments_and_no_others() {
    let mut world = running_machine_with(labelled("force-deletion", "True"));
    set_attached(&mut world, &["a"]);
    attach(&mut world, "a", "node-m");
    attach(&mut world, "b", "node-other");
    world.remove("m");
    let left = ["a-node-m", "b-node-other"].map(|name| world.has(Kind::VolumeAttachment, name));
    assert_eq!((left, world.is_gone("m")), ([false, true], true));
}

#[test]
fn pods_whose_eviction_keeps_failing_do_not_block_the_other_pods_with_volumes() {
    let mut world = running_machine();
    for name in ["bad-1", "bad-2", "bad-3", "bad-4", "bad-5", "database"] {
        add_stateful_pod(&mut world, name, name, 0);
    }
    world.refuse("evict Pod default/bad", Cause::InDoubt);
    world.remove("m");
    world.advance(seconds(30));
    assert!(is_terminating(&world, "database"));
}

#[test]
fn a_node_that_cannot_be_read_is_named_as_the_cause_of_the_wait() {
    let mut world = blocked(json!({}), 1);
    world.set_ready("m", "Unknown");
    world.advance(minutes(5));
    world.refuse("get Node node-m", Cause::InDoubt);
    world.remove("m");
    world.assert_description("m", "Drain failed due to - refused by the test");
    assert!(world.has(Kind::Pod, "web"));
}
