//! The health timeout and the replacement limit.

use super::*;

fn two_unhealthy_machines(fields: &Value) -> MachineWorld {
    let mut world = world();
    for name in ["a", "b"] {
        world.add_running(name, fields.clone());
        world.set_ready(name, "False");
    }
    world
}

fn count_failed(world: &MachineWorld) -> usize {
    world.all::<Machine>().iter().filter(|machine| *machine.phase() == Phase::Failed).count()
}

#[test]
fn an_unhealthy_machine_fails_after_its_timeout_and_may_still_recover() {
    let mut world = running_machine();
    world.set_ready("m", "False");
    assert_eq!(world.state("m"), "Unknown HealthCheck/Processing");
    world.advance(minutes(5));
    world.set_ready("m", "Unknown");
    world.advance(seconds(299));
    assert_eq!(world.phase("m"), Phase::Unknown);
    world.advance(seconds(1));
    assert_eq!(world.state("m"), "Failed HealthCheck/Failed");
    world.assert_description("m", "because it was unhealthy for 10m0s. Node");
    world.set_ready("m", "True");
    assert_eq!(world.state("m"), "Running HealthCheck/Successful");
    let reasons: Vec<_> = world.events.iter().map(|event| event.reason).collect();
    assert_eq!(reasons, ["Unhealthy", "Failed", "Healthy"]);
}

#[test]
fn a_recovery_that_the_cache_has_missed_saves_the_machine() {
    let mut world = running_machine();
    world.set_ready("m", "Unknown");
    world.lagging.insert(Kind::Node);
    world.set_ready("m", "True");
    world.advance(minutes(11));
    assert_eq!(world.phase("m"), Phase::Running);
    assert!(world.reported("Failed").is_empty());
}

#[test]
fn a_health_timeout_that_is_disabled_or_not_positive_never_fails_a_machine() {
    for (flag, spec) in [
        (10, json!({"disableHealthTimeout": true})),
        (0, json!({})),
        (-1, json!({})),
        (10, json!({"healthTimeout": "0s"})),
        (10, json!({"healthTimeout": "-5m"})),
    ] {
        let mut world = world_with(|settings| settings.health_timeout = minutes(flag));
        world.add_running("m", json!({"spec": spec}));
        world.set_ready("m", "False");
        world.advance(minutes(600));
        assert_eq!(world.phase("m"), Phase::Unknown, "{flag} {spec}");
    }
}

#[test]
fn an_overdue_machine_is_observed_for_a_while_after_a_gap_in_the_watches() {
    let cases: [(&str, WorldEdit); 3] = [
        ("it was down", |w| w.restart_after(minutes(60))),
        ("its clock has jumped", |w| {
            w.now += minutes(60);
            w.apply(Kind::Machine, "m", annotated("wake", "up"));
        }),
        ("an API server was away too briefly for a freeze", |w| {
            w.advance(seconds(590));
            w.refuse("get Node", Cause::InDoubt);
            w.advance(seconds(30));
            w.refused.clear();
        }),
    ];
    for (case, gap) in cases {
        let mut world = running_machine();
        world.set_ready("m", "False");
        gap(&mut world);
        world.advance(seconds(299));
        assert_eq!(world.phase("m"), Phase::Unknown, "{case}");
        world.advance(seconds(10));
        assert_eq!(world.phase("m"), Phase::Failed, "{case}");
    }
}

#[test]
fn a_write_that_keeps_failing_postpones_no_replacement() {
    let mut world = running_machine();
    world.add_running("other", labelled("name", "other"));
    world.add_pod("web", "other", json!({}));
    world.refuse("evict", Cause::InDoubt);
    world.remove("other");
    world.set_ready("m", "False");
    world.advance(minutes(10));
    assert_eq!(world.phase("m"), Phase::Failed);
}

#[test]
fn a_group_loses_one_machine_at_a_time() {
    let mut world = two_unhealthy_machines(&json!({}));
    world.lagging.insert(Kind::Machine);
    world.advance(minutes(60));
    assert_eq!(count_failed(&world), 1);
    world.assert_event("ReplacementWaiting", "a is not running");

    world.lagging.clear();
    world.add("replacement", json!({}));
    world.remove("a");
    world.advance(minutes(5));
    assert_eq!(world.phase("b"), Phase::Unknown);
    world.register("replacement");
    assert_eq!(world.phase("b"), Phase::Failed);
}

#[test]
fn the_replacement_slot_is_held_while_the_write_of_failed_is_unanswered() {
    let mut world = two_unhealthy_machines(&json!({}));
    world.refuse("patch the status of Machine shoot/a", Cause::InDoubt);
    world.advance(minutes(20));
    assert_eq!(count_failed(&world), 0);
}

#[test]
fn machines_outside_a_group_fail_together() {
    let mut world = two_unhealthy_machines(&labelled("name", Value::Null));
    world.advance(minutes(10));
    assert_eq!(count_failed(&world), 2);
}

#[test]
fn the_critical_components_taint_holds_up_only_the_first_join() {
    let taint = json!({"key": taint::CRITICAL_COMPONENTS_NOT_READY, "effect": "NoSchedule"});
    let mut world = pending_machine();
    world.apply(Kind::Node, "node-m", json!({"spec": {"taints": [taint]}}));
    world.register("m");
    assert_eq!(world.phase("m"), Phase::Pending);
    world.advance(minutes(22));
    assert_eq!(world.phase("m"), Phase::Failed);

    world.change(Kind::Node, "node-m", json!({"spec": {"taints": null}}));
    assert_eq!(world.state("m"), "Running Create/Successful");
    world.change(Kind::Node, "node-m", json!({"spec": {"taints": [taint]}}));
    world.set_ready("m", "False");
    world.set_ready("m", "True");
    assert_eq!(world.phase("m"), Phase::Running);
}

#[test]
fn a_heartbeat_causes_no_request() {
    let mut world = running_machine();
    let requests = world.requests.len();
    world.now += seconds(5);
    world.set_ready("m", "True");
    assert_eq!(world.requests.len(), requests);
}

#[test]
fn a_restored_machine_whose_vm_goes_before_it_is_initialized_fails() {
    let mut world = world();
    world.cloud().needs_initialization = true;
    world.add_vm("1", "m");
    world.fail("InitializeMachine", Code::Unavailable);
    world.apply(Kind::Node, "node-m", json!({"spec": {"providerID": "cloud:///1"}}));
    world.now += minutes(60);
    let labels = json!({"labels": {"node": "node-m"}});
    world.add("m", json!({"metadata": labels, "spec": {"providerID": "cloud:///1"}}));
    assert_eq!(world.phase("m"), Phase::CrashLoopBackOff);

    world.clear_faults();
    world.cloud().vms.clear();
    world.set_ready("m", "Unknown");
    world.advance(minutes(40));
    assert_eq!(world.state("m"), "Failed HealthCheck/Failed");
}
