//! The pace of replacements: the delay after failed creations, and the freeze.

use super::*;
use crate::set_controller::machine_set::overshoot;

/// Fails the creation of every machine, and measures the seconds until all are replaced.
fn delay(bench: &mut Bench) -> i64 {
    let (names, start) = (bench.live(), bench.now);
    names.iter().for_each(|name| fail_in(bench, name, "Create"));
    bench.settle();
    while bench.deleted().is_empty() {
        assert_eq!(bench.live(), names);
        bench.advance(seconds(1));
    }
    assert_eq!(bench.deleted(), names);
    names.iter().for_each(|name| bench.erase(Kind::Machine, name));
    bench.settle();
    bench.now.duration_since(start).as_secs()
}

#[test]
fn rounds_of_failed_creations_are_replaced_ever_more_slowly_until_a_machine_joins() {
    let mut bench = bench();
    bench.apply(Kind::MachineSet, POOL, group(3));
    bench.settle();
    assert_eq!([(); 9].map(|()| delay(&mut bench)), [0, 5, 10, 20, 40, 80, 160, 180, 180]);
    bench.converge();
    assert_eq!([(); 2].map(|()| delay(&mut bench)), [0, 5]);
}

#[test]
fn only_failed_creations_that_await_deletion_trip_the_freeze() {
    for (operation, frozen) in [("HealthCheck", false), ("Create", true)] {
        let mut bench = running_deployment(6, rolling(1, 0));
        for name in bench.live() {
            let joined = (operation != "Create").then_some("1m");
            bench.annotate(Kind::Machine, &name, json!({annotation::JOIN_DURATION: joined}));
            fail_in(&mut bench, &name, operation);
            bench.advance(crate::object::time::minutes(3));
            let operation = json!({"lastOperation": {"type": "Delete", "state": "Processing"}});
            bench.apply(Kind::Machine, &name, json!({"status": operation}));
            bench.set_phase(&name, "Terminating");
        }
        bench.restart();
        bench.rest();
        assert_eq!(overshoot::is_frozen(&bench.set_of("a")), frozen, "{operation}");
        assert_eq!(bench.live().len() == 6, !frozen, "{operation}");
    }
}
