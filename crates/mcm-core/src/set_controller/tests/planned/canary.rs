//! Canaries, their soak, and the halt of a rollout whose machines fail.

use super::*;

const HALTED: &str = "mcm_machine_deployment_rollout_halted";

/// Four old machines and one canary, which has joined at this instant.
fn soaking(settings: Value) -> (Harness, Vec<String>, String) {
    let settings = merged(json!({ROLLOUT_CANARY: "1"}), settings);
    let (mut harness, names) = pool_with(4, rolling(1, 0), settings);
    harness.start_rollout("b");
    let canary = harness.live_of("b").remove(0);
    harness.join(&canary);
    (harness, names, canary)
}

fn halted() -> (Harness, Vec<String>) {
    let (mut harness, names, canary) = soaking(json!({}));
    harness.enter(&canary, "Failed", "HealthCheck");
    harness.converge();
    assert_eq!(harness.gauge(HALTED), 1.0);
    (harness, names)
}

#[test]
fn a_rollout_stops_after_its_canaries_until_they_have_soaked() {
    for (strategy, canary, old_and_new) in [
        (rolling(1, 0), "1", [4, 1]),
        (rolling(3, 2), "1", [4, 1]),
        (rolling(3, 0), "30%", [4, 2]),
        (rolling(1, 0), "2", [3, 2]),
        (rolling(0, 2), "1", [3, 1]),
        (rolling(1, 0), "9", [1, 4]),
        (in_place("Auto", 0, 2), "1", [3, 1]),
    ] {
        let (mut harness, _) = pool_with(4, strategy.clone(), json!({ROLLOUT_CANARY: canary}));
        harness.change_deployment(json!({"progressDeadlineSeconds": 300}));
        harness.roll_and_converge("b");
        harness.advance(minutes(6));
        let case = format!("{canary} with {strategy}");
        assert_eq!(harness.sizes(["a", "b"]), old_and_new, "{case}");
        assert!(harness.progressing().starts_with("True"), "{case}");
        harness.advance(minutes(4));
        harness.converge();
        assert_eq!(harness.sizes(["a", "b"]), [0, 4], "{case}");
        assert_eq!(harness.reported("CanarySoaked").len(), 1, "{case}");
        assert_eq!(harness.progressing(), COMPLETE, "{case}");
        assert_stays_idle(&mut harness);
    }
}

#[test]
fn a_restart_neither_shortens_nor_repeats_the_soak() {
    let (mut harness, names, _) = soaking(json!({ROLLOUT_SOAK: "1h"}));
    harness.advance(minutes(30));
    harness.restart();
    harness.advance(minutes(30) - seconds(1));
    assert_eq!((harness.live_of("a"), harness.waits()), (names, vec!["4 rollout Soak".into()]));
    harness.advance(seconds(1));
    assert_eq!(harness.deleted().len(), 1);
    harness.restart();
    harness.converge();
    assert_eq!(harness.sizes(["a", "b"]), [0, 4]);
}

#[test]
fn a_break_restarts_the_soak() {
    let (mut harness, _, canary) = soaking(json!({ROLLOUT_MAX_FAILURES: "5"}));
    for phase in ["Unknown", "Running"] {
        harness.advance(minutes(8));
        harness.enter(&canary, phase, "HealthCheck");
    }
    harness.advance(minutes(10) - seconds(1));
    assert_eq!(harness.deleted(), NOBODY);
    harness.advance(seconds(1));
    assert_eq!(harness.deleted().len(), 1);
}

#[test]
fn a_break_that_a_stalled_watch_has_missed_ends_no_soak() {
    let (mut harness, names, canary) = soaking(json!({}));
    harness.advance(minutes(9));
    harness.lagging.insert(Kind::Machine);
    harness.enter(&canary, "Unknown", "HealthCheck");
    harness.advance(minutes(5));
    assert_eq!(harness.live_of("a"), names);
}

#[test]
fn a_bad_canary_halts_the_rollout_for_good_whenever_the_controller_is_killed() {
    let troubles = [("Failed", "Create"), ("Failed", "HealthCheck"), ("Unknown", "HealthCheck")];
    for ((phase, operation), plans) in (0..8).flat_map(|n| troubles.map(|it| (it, n))) {
        let (mut harness, names, canary) = soaking(json!({}));
        harness.run_briefly();
        harness.enter(&canary, phase, operation);
        harness.run(plans);
        harness.restart();
        // The canary recovers, or its successor runs.
        harness.converge();
        harness.restart();
        harness.advance(minutes(60));
        let case = format!("{phase} in {operation}, killed after {plans} plans");
        assert_eq!((harness.live_of("a"), harness.gauge(HALTED)), (names, 1.0), "{case}");
        assert!(!harness.reported("RolloutHalted").is_empty(), "{case}");
        assert_eq!(harness.deployment().spec.template.spec.class.name, "b", "{case}");
    }
}

#[test]
fn a_blink_that_ended_while_no_controller_ran_halts_too() {
    let (mut harness, names, canary) = soaking(json!({}));
    harness.run_briefly();
    harness.restart();
    harness.enter(&canary, "Running", "HealthCheck");
    harness.advance(minutes(60));
    assert_eq!(harness.live_of("a"), names);
}

#[test]
fn failures_halt_at_their_limit_and_without_a_canary_there_is_none() {
    for (limit, halts_at) in [(Some("1"), Some(1)), (Some("3"), Some(3)), (None, None)] {
        let (mut harness, _) = pool_with(3, rolling(1, 0), json!({ROLLOUT_MAX_FAILURES: limit}));
        harness.start_rollout("b");
        let halts = |_: &i32| {
            harness.enter(&harness.live_of("b")[0], "Failed", "Create");
            harness.converge_only(Machine::is_deleting);
            harness.restart_and_run();
            harness.gauge(HALTED) == 1.0
        };
        assert_eq!((1..=4).find(halts), halts_at, "{limit:?}");
        harness.converge();
        assert_eq!(harness.live_of("a").len(), if halts_at.is_some() { 3 } else { 0 }, "{limit:?}");
    }
}

#[test]
fn an_old_machines_failure_halts_nothing() {
    let (mut harness, names, _) = soaking(json!({}));
    harness.enter(&names[0], "Failed", "HealthCheck");
    harness.converge();
    harness.advance(minutes(10));
    harness.converge();
    assert_eq!(harness.sizes(["a", "b"]), [0, 4]);
}

#[test]
fn a_rollback_ends_the_halt_and_needs_no_canary() {
    let rollbacks: [ClusterChange; 2] =
        [|h| h.roll_to("a"), |h| h.change_deployment(json!({"rollbackTo": {"revision": 0}}))];
    for roll_back in rollbacks {
        let (mut harness, names) = halted();
        roll_back(&mut harness);
        harness.converge();
        assert_eq!((harness.live(), harness.gauge(HALTED)), (names, 0.0));
        assert_eq!(harness.progressing(), COMPLETE);
    }
}

fn finish_rollout(harness: &mut Harness, class: &str) {
    harness.roll_and_converge(class);
    harness.advance(minutes(10));
    harness.converge();
    assert_eq!(harness.live_of(class), harness.live());
}

#[test]
fn an_earlier_template_without_running_machines_has_canaries_again() {
    let rollbacks: [ClusterChange; 2] =
        [|h| h.roll_to("a"), |h| h.change_deployment(json!({"rollbackTo": {"revision": 0}}))];
    for (earlier, strategy, canary, sizes) in [
        (&["b"][..], rolling(1, 0), "1", [1, 4]),
        (&["b", "a", "b"], rolling(1, 0), "1", [1, 4]),
        (&["b"], rolling(3, 1), "2", [2, 4]),
        (&["b"], in_place("Auto", 0, 2), "1", [1, 3]),
    ] {
        for (roll_back, had_canary) in rollbacks.iter().flat_map(|it| [(it, true), (it, false)]) {
            let case = format!("after {earlier:?} with {strategy}, canary before: {had_canary}");
            let settings = json!({ROLLOUT_CANARY: had_canary.then_some(canary)});
            let (mut harness, _) = pool_with(4, strategy.clone(), settings);
            earlier.iter().for_each(|class| finish_rollout(&mut harness, class));
            harness.annotate_deployment(json!({ROLLOUT_CANARY: canary}));
            // The harness does not stamp the phases of an update in place.
            harness.live().iter().for_each(|name| harness.enter(name, "Running", "Create"));
            roll_back(&mut harness);
            harness.converge();
            harness.restart();
            harness.advance(minutes(6));
            assert_eq!(harness.sizes(["a", "b"]), sizes, "{case}");
            harness.advance(minutes(4));
            harness.converge();
            assert_eq!(harness.sizes(["a", "b"]), [4, 0], "{case}");
        }
    }
}

#[test]
fn an_earlier_template_whose_machines_never_join_costs_no_good_machine() {
    let (mut harness, _) = pool_with(4, rolling(2, 1), json!({ROLLOUT_CANARY: "2"}));
    finish_rollout(&mut harness, "b");
    let good = harness.live();
    harness.start_rollout("a");
    harness.advance(minutes(15));
    assert_eq!((harness.live_of("a").len(), harness.live_of("b")), (2, good));
}

#[test]
fn the_way_back_from_an_unfinished_rollout_is_immediate_while_a_machine_proves_it() {
    // The canaries take the place of all old machines but one.
    for (is_paused, loses_proof) in [(false, false), (true, false), (true, true)] {
        let (mut harness, _) = pool_with(4, rolling(1, 0), json!({ROLLOUT_CANARY: "4"}));
        harness.roll_and_converge("b");
        let [proof] = <[String; 1]>::try_from(harness.live_of("a")).unwrap();
        harness.annotate_deployment(json!({ROLLOUT_CANARY: "2"}));
        harness.change_deployment(json!({"paused": is_paused}));
        harness.start_rollout("a");
        if loses_proof {
            harness.enter(&proof, "Failed", "HealthCheck");
            harness.run_briefly();
        }
        harness.change_and_converge(json!({"paused": false}));
        let want = if loses_proof { [2, 3] } else { [4, 0] };
        assert_eq!(harness.sizes(["a", "b"]), want, "paused: {is_paused}");
    }
}

#[test]
fn a_soak_or_a_canary_that_is_switched_off_lets_a_waiting_rollout_go_on() {
    for key in [ROLLOUT_SOAK, ROLLOUT_CANARY] {
        let (mut harness, _, _) = soaking(json!({}));
        harness.set_and_run(key, Some("none"));
        harness.converge();
        assert_eq!(harness.sizes(["a", "b"]), [0, 4], "{key}");
    }
}

#[test]
fn a_new_template_ends_the_halt_and_has_a_canary_of_its_own() {
    let (mut harness, names) = halted();
    harness.roll_and_converge("c");
    assert_eq!((harness.live_of("c").len(), harness.gauge(HALTED)), (1, 0.0));
    assert_eq!(harness.live_of("a"), names);
    harness.advance(minutes(10));
    harness.converge();
    assert_eq!(harness.sizes(["a", "b", "c"]), [0, 0, 4]);
}

#[test]
fn a_template_that_was_halted_must_soak_when_it_is_tried_again() {
    let (mut harness, names) = halted();
    harness.roll_and_converge("a");
    harness.roll_and_converge("b");
    assert_eq!((harness.live_of("a"), harness.waits()), (names, vec!["4 rollout Soak".into()]));
}

#[test]
fn a_halted_pool_still_scales_and_keeps_its_old_machines() {
    let (mut harness, names) = halted();
    harness.change_and_converge(json!({"replicas": 7}));
    harness.advance(minutes(60));
    assert!(harness.live().len() >= 7, "{:?}", harness.live());
    assert_eq!(harness.survivors(&names), names);
}

#[test]
fn neither_a_new_pool_nor_one_that_wakes_up_nor_a_recreation_has_a_canary() {
    let mut harness = harness();
    harness.create_deployment(3, json!({"metadata": {"annotations": {ROLLOUT_CANARY: "1"}}}));
    harness.run_briefly();
    assert_eq!(harness.live().len(), 3);

    harness.change_and_converge(json!({"replicas": 0}));
    harness.roll_to("b");
    harness.change_and_run(json!({"replicas": 3}));
    assert_eq!(harness.live_of("b").len(), 3);

    harness.change_and_converge(json!({"strategy": {"type": "Recreate", "rollingUpdate": null}}));
    harness.roll_and_converge("c");
    assert_eq!(harness.live_of("c").len(), 3);
}

#[test]
fn machines_that_keep_failing_after_they_joined_are_reported_for_a_while() {
    let (mut harness, _) = plain_pool(1);
    for failures in 1..=3 {
        assert_eq!(harness.reported("MachinesKeepFailing"), NOBODY);
        harness.enter(&harness.live()[0], "Failed", "HealthCheck");
        harness.converge();
        harness.restart();
        harness.advance(minutes(20));
        assert_eq!(harness.gauge("mcm_machine_set_recent_failures"), f64::from(failures));
    }
    assert!(!harness.reported("MachinesKeepFailing").is_empty());
    harness.advance(minutes(24 * 60));
    assert_eq!(harness.gauge("mcm_machine_set_recent_failures"), 0.0);
}

#[test]
fn in_place_a_failed_update_halts_the_rollout_and_a_successful_one_does_not() {
    let updating = || {
        let settings = json!({ROLLOUT_CANARY: "1"});
        let (mut harness, _) = pool_with(3, in_place("Auto", 0, 1), settings);
        harness.start_rollout("b");
        harness.step_machines(|_| true);
        let canary = harness.names(|it: &Machine| *it.phase() == Phase::InPlaceUpdating).remove(0);
        (harness, canary)
    };
    let (mut harness, canary) = updating();
    harness.converge();
    harness.enter(&canary, "Running", "HealthCheck");
    harness.advance(minutes(1));
    assert_eq!(harness.gauge(HALTED), 0.0);

    let (mut harness, canary) = updating();
    harness.enter(&canary, "InPlaceUpdateFailed", "InPlaceUpdate");
    harness.advance(minutes(1));
    assert_eq!(harness.gauge(HALTED), 1.0);
    assert!(harness.waits()[0].ends_with("Halted"));
    assert_stays_idle(&mut harness);
}

#[test]
fn trouble_halts_no_rollout_that_only_waits_for_an_exempt_machine() {
    for settings in [json!({ROLLOUT_CANARY: "1"}), json!({ROLLOUT_MAX_FAILURES: "1"})] {
        let (mut harness, names) = pool_with(3, rolling(1, 0), settings.clone());
        harness.annotate(Kind::Node, &names[0], json!({DO_NOT_DISRUPT: "true"}));
        harness.roll_and_converge("b");
        harness.advance(minutes(11));
        harness.converge();
        harness.enter(&harness.live_of("b")[0], "Unknown", "HealthCheck");
        harness.advance(minutes(1));
        assert_eq!(harness.gauge(HALTED), 0.0, "{settings}");
    }
}
