//! The back-off after failed creations, and which failures freeze a set.

use super::*;
use crate::set_controller::machine_set::overshoot;

/// Fails the creation of every machine, and measures the seconds until all are replaced.
fn delay(harness: &mut Harness) -> i64 {
    let (names, start) = (harness.live(), harness.now);
    names.iter().for_each(|name| fail_in(harness, name, "Create"));
    harness.run_until_idle();
    while harness.deleted().is_empty() {
        assert_eq!(harness.live(), names);
        harness.advance(seconds(1));
    }
    assert_eq!(harness.deleted(), names);
    names.iter().for_each(|name| harness.erase(Kind::Machine, name));
    harness.run_until_idle();
    harness.now.duration_since(start).as_secs()
}

#[test]
fn rounds_of_failed_creations_are_replaced_ever_more_slowly_until_a_machine_joins() {
    let mut harness = harness();
    harness.apply(Kind::MachineSet, POOL, manifest(3));
    harness.run_until_idle();
    assert_eq!([(); 9].map(|()| delay(&mut harness)), [0, 5, 10, 20, 40, 80, 160, 180, 180]);
    harness.converge();
    assert_eq!([(); 2].map(|()| delay(&mut harness)), [0, 5]);
}

#[test]
fn only_failed_creations_that_await_deletion_trip_the_freeze() {
    for (operation, frozen) in [("HealthCheck", false), ("Create", true)] {
        let mut harness = rolling_deployment(6);
        for name in harness.live() {
            let joined = (operation != "Create").then_some("1m");
            harness.annotate(Kind::Machine, &name, json!({annotation::JOIN_DURATION: joined}));
            fail_in(&mut harness, &name, operation);
            harness.advance(minutes(3));
            let operation = json!({"lastOperation": {"type": "Delete", "state": "Processing"}});
            harness.apply(Kind::Machine, &name, json!({"status": operation}));
            harness.set_phase(&name, "Terminating");
        }
        harness.restart_and_run();
        assert_eq!(overshoot::is_frozen(&harness.set_of("a")), frozen, "{operation}");
        assert_eq!(harness.live().len() == 6, !frozen, "{operation}");
    }
}

#[test]
fn a_new_retry_annotation_ends_the_delay_of_that_machine_once() {
    let mut harness = harness();
    harness.apply(Kind::MachineSet, POOL, manifest(2));
    harness.run_until_idle();
    assert_eq!([(); 2].map(|()| delay(&mut harness)), [0, 5]);
    let names = harness.live();
    for name in &names {
        harness.annotate(Kind::Machine, name, json!({annotation::RETRY: "before it failed"}));
        fail_in(&mut harness, name, "Create");
    }
    harness.run_until_idle();
    assert_eq!(harness.live(), names);
    harness.annotate(Kind::Machine, &names[0], json!({annotation::RETRY: "now"}));
    harness.run_until_idle();
    assert_eq!(harness.deleted(), names[..1]);
}
