//! The limit on concurrent driver calls, and clouds that throttle.

use std::cell::Cell;

use k8s_openapi::api::core::v1::Secret;

use super::*;

const THROTTLED: &str = "api error RequestLimitExceeded: Request limit exceeded.";

/// A world in which a hanging call ends after half an hour, which is past the creation deadline.
fn limited_to(calls: usize) -> MachineWorld {
    world_with(|it| (it.max_concurrent_driver_calls, it.driver_timeout) = (calls, minutes(30)))
}

fn without_deadline() -> Value {
    json!({"spec": {"creationTimeout": "0s"}})
}

/// As Gardener's Go drivers report it.
fn throttle(world: &MachineWorld, call: &'static str) {
    world.cloud().faults.insert(call, Some(DriverError::new(Code::Internal, THROTTLED)));
}

fn add_many(world: &mut MachineWorld, count: usize) {
    (0..count).for_each(|number| world.declare(&format!("{number:03}-m"), json!({})));
    world.run_until_idle();
}

#[test]
fn hanging_creations_leave_turns_for_deletions_and_status_calls() {
    for (limit, creations) in [(50, 40), (10, 8), (3, 1), (0, 45)] {
        let mut world = limited_to(limit);
        ["deleted", "silent"].iter().for_each(|name| world.add_running(name, json!({})));
        world.hang("CreateMachine 0");
        add_many(&mut world, 45);
        world.remove("deleted");
        world.set_ready("silent", "Unknown");
        world.advance(minutes(1));
        assert_eq!(world.called("CreateMachine 0").len(), creations, "{limit}");
        assert!(world.is_gone("deleted"), "{limit}");
        assert!(world.called("GetMachineStatus silent").iter().any(|at| *at > 0), "{limit}");
    }
}

#[test]
fn hanging_deletions_leave_turns_for_creations() {
    let mut world = limited_to(4);
    let names = ["old-a", "old-b", "old-c"];
    names.iter().for_each(|name| world.add_running(name, json!({})));
    world.hang("DeleteMachine");
    names.iter().for_each(|name| world.remove(name));
    world.add_running("new", json!({}));
    assert_eq!(world.called("DeleteMachine").len(), 2);
}

#[test]
fn a_creation_that_waits_for_its_turn_loses_none_of_its_time() {
    let mut world = limited_to(1);
    world.hang("CreateMachine a");
    world.add("a", without_deadline());
    world.add("pool-abcde", json!({}));
    world.advance(minutes(25));
    assert_eq!(world.state("pool-abcde"), "Create/Processing");
    world.assert_description("pool-abcde", "waits for its turn");
    assert!(!world.has(Kind::BootstrapToken, TOKEN));

    // The next process finds a machine that is older than its timeout, and `a` goes first again.
    world.restart_and_run();
    world.advance(minutes(31));
    assert_eq!(world.phase("pool-abcde"), Phase::Pending);
    let (at, call) =
        world.calls.iter().find(|(_, it)| it.to_string() == "CreateMachine pool-abcde").unwrap();
    // The restart has lost two minutes of the wait, which were not stored yet.
    assert_eq!((*at, call.timeout().as_secs() / 60), (START + minutes(55), 19));
    let token: Secret = serde_json::from_value(world.json(Kind::BootstrapToken, TOKEN)).unwrap();
    let expiry = String::from_utf8(token.data.unwrap()["expiration"].0.clone()).unwrap();
    assert_eq!(expiry, (START + minutes(75)).to_string());

    world.advance(minutes(17));
    assert_eq!(world.phase("pool-abcde"), Phase::Pending);
    world.advance(minutes(2));
    assert_eq!(world.phase("pool-abcde"), Phase::Failed);
}

#[test]
fn a_machine_that_is_deleted_in_line_gets_no_vm_and_holds_up_nobody() {
    let mut world = limited_to(3);
    world.hang("CreateMachine a");
    world.add("a", without_deadline());
    ["b", "c"].iter().for_each(|name| world.add(name, json!({})));
    world.remove("b");
    assert!(world.is_gone("b"));
    world.advance(minutes(30));
    assert_eq!(world.called("CreateMachine b"), [0; 0]);
    assert_eq!(world.called("CreateMachine c"), [30 * 60]);
}

#[test]
fn a_deletion_gathers_its_evidence_when_its_turn_has_come() {
    for gets_a_pod in [false, true] {
        let mut world = limited_to(3);
        ["a", "b"].iter().for_each(|name| world.add_running(name, json!({})));
        world.hang("DeleteMachine a");
        ["a", "b"].iter().for_each(|name| world.remove(name));
        world.advance(minutes(29));
        assert_eq!(world.state("b"), "Terminating Delete/Processing");
        world.assert_description("b", "waits for its turn");
        if gets_a_pod {
            world.add_pod("late", "b", json!({}));
        }
        world.advance(minutes(1));
        let call = world.calls.iter().find(|(_, it)| it.to_string() == "DeleteMachine b");
        match call {
            Some((at, Call::DeleteMachine(permit))) => {
                assert!(!gets_a_pod && permit.redeem(*at).is_ok())
            }
            _ => assert!(gets_a_pod && world.count("evict") == 1),
        }
    }
}

#[test]
fn an_overdue_machine_does_not_fail_before_its_look_up_has_had_a_turn() {
    let mut world = limited_to(1);
    world.hang("CreateMachine");
    world.add("a", without_deadline());
    let created = stamp(world.now - minutes(60));
    world.add("b", json!({"metadata": {"creationTimestamp": created}}));
    world.add_vm("b-1", "b");
    world.advance(minutes(29));
    assert_eq!((world.phase("b"), world.called("GetMachineStatus b").len()), (Phase::Unset, 0));
    world.advance(minutes(1));
    assert_eq!(world.machine("b").spec.provider_id, "cloud:///b-1");
}

#[test]
fn the_orphan_sweep_waits_for_a_turn_too() {
    let mut world = limited_to(1);
    world.hang("CreateMachine");
    world.add("a", without_deadline());
    world.add_vm("stray", "stray");
    world.advance(minutes(29));
    assert!(world.called("ListMachines").iter().all(|at| *at == 0));
    world.clear_faults();
    world.advance(minutes(8));
    assert_eq!(world.called("DeleteMachine stray").len(), 1);
}

#[test]
fn the_last_sweep_outlasts_a_wait_for_its_turn_and_not_endless_throttling() {
    for is_throttled in [false, true] {
        let mut world = limited_to(3);
        world.add_class("other");
        world.add_running("a", json!({"spec": {"class": {"name": "other"}}}));
        world.add_running("b", json!({}));
        if is_throttled {
            throttle(&world, "DeleteMachine stray");
        } else {
            world.hang("DeleteMachine a");
            world.remove("a");
        }
        world.add_vm("stray", "stray");
        world.delete(Kind::MachineClass, "small");
        world.erase(Kind::Machine, "b");
        world.cloud().vms.retain(|_, name| name != "b");
        world.advance(minutes(4));
        assert_eq!(world.has(Kind::MachineClass, "small"), !is_throttled);
        assert_eq!(world.reported("OrphanSweepFailed").is_empty(), !is_throttled);
        world.advance(minutes(27));
        assert_eq!(world.cloud().vms.contains_key("cloud:///stray"), is_throttled);
    }
}

#[test]
fn a_pool_comes_up_at_the_rate_that_the_cloud_allows() {
    for (machines, refill, most_seconds) in [(100, 500, 62), (30, 5000, 160)] {
        let mut world = world();
        let (tokens, cloud) = (Rc::new(Cell::new(5_u8)), Rc::clone(&world.cloud));
        let bucket = Rc::clone(&tokens);
        world.harness.cloud = Box::new(move |call| {
            if matches!(call, Call::CreateMachine(_))
                && bucket.replace(bucket.get().saturating_sub(1)) == 0
            {
                return Some(Err(DriverError::new(Code::Internal, THROTTLED)));
            }
            cloud.borrow_mut().answer(call)
        });
        add_many(&mut world, machines);
        while world.cloud().made < machines {
            assert!(world.now < START + seconds(most_seconds), "{} made", world.cloud().made);
            world.advance(SignedDuration::from_millis(refill));
            tokens.set((tokens.get() + 1).min(5));
        }
        // The first 40 have their turn before the cloud has refused any.
        let refused = world.called("CreateMachine").len() - machines;
        assert!(refused < 40 + machines / 3, "{refused} of {machines}");
        let statuses = world.requests.iter().map(|request| format!("{request:?}"));
        assert_eq!(statuses.filter(|it| it.contains("Failed") || it.contains("Crash")).count(), 0);
        assert!(!world.reported("CreateThrottled").is_empty());
    }
}

#[test]
fn creations_that_are_throttled_for_ever_say_so_and_fail_at_their_deadline() {
    for call in ["GetMachineStatus", "CreateMachine"] {
        let mut world = world();
        throttle(&world, call);
        add_many(&mut world, 10);
        for (wait, state) in [(20, "Create/Processing"), (4, "Failed Create/Failed")] {
            world.advance(minutes(wait));
            for machine in world.all::<Machine>() {
                assert_eq!(world.state(machine.name()), state, "{call}");
                world.assert_description(machine.name(), THROTTLED);
            }
        }
        assert!(world.called(call).len() < 24 * 7, "{call}");
        assert!(world.writes() < 10 * 12, "{call}: {}", world.writes());
    }
}

#[test]
fn one_class_s_throttling_does_not_slow_down_another() {
    let mut world = world();
    world.add_class("other");
    throttle(&world, "CreateMachine 0");
    add_many(&mut world, 3);
    world.advance(minutes(1));
    for name in ["a", "b"] {
        world.add(name, json!({"spec": {"class": {"name": "other"}}}));
        assert_eq!(world.phase(name), Phase::Pending);
    }
}

#[test]
fn throttling_does_not_hide_a_lack_of_capacity_from_the_autoscaler() {
    let mut world = failing_creation("m", Code::ResourceExhausted, json!({}));
    throttle(&world, "CreateMachine");
    world.advance(minutes(12));
    assert!(world.called("CreateMachine").len() > 2);
    assert_eq!(world.state("m"), "CrashLoopBackOff Create/Failed ResourceExhausted");
}

#[test]
fn a_throttled_initialization_is_no_failure_and_is_repeated() {
    let mut world = world();
    world.cloud().needs_initialization = true;
    throttle(&world, "InitializeMachine");
    world.add("m", json!({}));
    assert_eq!(world.state("m"), "Create/Processing");
    world.clear_faults();
    world.advance(seconds(6));
    assert_eq!((world.phase("m"), world.cloud().initialized.len()), (Phase::Pending, 1));
}

#[test]
fn a_throttled_deletion_is_no_failure_and_goes_on_soon() {
    let mut world = running_machine();
    throttle(&world, "DeleteMachine");
    world.remove("m");
    for wait in [seconds(0), minutes(10)] {
        world.advance(wait);
        assert_eq!(world.state("m"), "Terminating Delete/Processing");
        world.assert_description("m", "throttles requests: api error RequestLimitExceeded");
    }
    world.clear_faults();
    world.advance(seconds(11));
    assert!(world.is_gone("m"));
}
