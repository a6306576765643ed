//! What a set does for an unreachable machine, and a rollout for one under the outage brake.

use super::*;
use crate::domain::description::{BRAKED, NO_STAND_IN_MADE};

#[test]
fn a_silent_machine_stays_until_the_machine_controller_fails_it() {
    // The stand-in does not depend on the surge, nor on a deployment.
    let pools = [rolling(1, 0), rolling(0, 1), recreate()].map(|it| running_deployment(2, it));
    for mut harness in pools.into_iter().chain([running_set(2)]) {
        let names = harness.live();
        harness.fall_silent(&names[0]);
        let stand_in = harness.only_stand_in();
        harness.join(&stand_in);
        harness.advance(minutes(60));
        assert_eq!((harness.live().len(), harness.deleted().len()), (3, 0));

        harness.enter(&names[0], "Failed", "HealthCheck");
        harness.converge();
        assert_eq!(harness.survivors(&names), names[1..]);
        assert_eq!(harness.count("create Machine "), 3);
        harness.assert_settled_at(2);
    }
}

#[test]
fn a_machine_that_returns_stays_and_its_stand_in_goes() {
    // Gardener's machine controller would leave the request on the Machine.
    for (has_joined, keeps_request) in [(false, false), (true, false), (true, true)] {
        let (mut harness, names) = plain_pool(2);
        harness.fall_silent(&names[0]);
        if has_joined {
            harness.join(&harness.only_stand_in());
            harness.run_briefly();
        }
        harness.enter(&names[0], "Running", "HealthCheck");
        if !keeps_request {
            harness.annotate(Kind::Machine, &names[0], json!({AWAITING_STAND_IN: null}));
        }
        harness.converge();
        assert_eq!(harness.live(), names);
        harness.assert_settled_at(2);
    }
}

#[test]
fn a_closed_gate_holds_up_no_repair() {
    let settings =
        json!({MAINTENANCE_WINDOW: AT_TWO, MAINTENANCE_APPLIES_TO: "age,rollout,request"});
    let (mut harness, names) = pool_with(2, rolling(1, 0), settings);
    harness.change_deployment(json!({"paused": true}));
    harness.annotate(Kind::Node, &names[0], json!({DO_NOT_DISRUPT: "true"}));
    harness.fall_silent(&names[0]);
    harness.join(&harness.only_stand_in());
    harness.enter(&names[0], "Failed", "HealthCheck");
    harness.run_briefly();
    assert_eq!(harness.deleted(), names[..1]);
}

#[test]
fn a_machine_that_failed_while_the_set_controller_was_away_is_not_deleted() {
    let (mut harness, names) = plain_pool(2);
    harness.annotate(Kind::Machine, &names[0], json!({AWAITING_STAND_IN: harness.now}));
    harness.enter(&names[0], "Failed", "HealthCheck");
    let operation = json!({"description": format!("It failed. {NO_STAND_IN_MADE}")});
    harness.apply(Kind::Machine, &names[0], json!({"status": {"lastOperation": operation}}));
    harness.restart();
    harness.advance(minutes(30));
    assert_eq!(harness.deleted(), NOBODY);
    assert!(harness.get::<Machine>(&names[0]).unwrap().annotation(STAND_IN_TRY).is_some());
}

fn brake(harness: &mut Harness, names: &[String]) {
    for name in names {
        harness.enter(name, "Unknown", "HealthCheck");
        let status = json!({"lastOperation": {"description": BRAKED}});
        harness.apply(Kind::Machine, name, json!({"status": status}));
    }
}

#[test]
fn under_the_brake_a_rollout_removes_a_machine_only_for_a_successor_that_has_joined() {
    for strategy in [rolling(1, 0), rolling(1, 3), rolling(0, 2), recreate()] {
        let (mut harness, names) = pool_with(3, strategy.clone(), json!({}));
        brake(&mut harness, &names);
        harness.roll_to("b");
        harness.advance(minutes(30));
        assert_eq!(harness.deleted(), NOBODY, "{strategy}");
        let successors = harness.live_of("b");
        successors.iter().for_each(|name| harness.join(name));
        harness.run_briefly();
        assert_eq!(harness.deleted().len(), successors.len(), "{strategy}");
    }
}

#[test]
fn under_the_brake_a_request_deletes_no_machine_before_its_successor() {
    let (mut harness, names) = pool_with(3, rolling(0, 3), json!({}));
    brake(&mut harness, &names);
    harness.request_replacement(&names[0]);
    assert_eq!(harness.deleted(), NOBODY);
}

#[test]
fn a_silent_machine_that_awaits_an_update_in_place_is_replaced_too() {
    let (mut harness, names) = pool_with(2, in_place("Manual", 0, 1), json!({}));
    harness.roll_and_converge("b");
    harness.fall_silent(&names[0]);
    harness.join(&harness.only_stand_in());
    harness.enter(&names[0], "Failed", "HealthCheck");
    harness.converge();
    assert_eq!((harness.live().len(), harness.survivors(&names)), (2, names[1..].to_vec()));
}
