//! What waits for a maintenance window, and what goes on when it closes.

use super::*;

fn windowed(replicas: i32, strategy: Value) -> (Harness, Vec<String>) {
    let settings = json!({MAINTENANCE_WINDOW: AT_TWO, MAINTENANCE_APPLIES_TO: "rollout,request"});
    pool_with(replicas, strategy, settings)
}

fn advance_to(harness: &mut Harness, minute_of_day: i64) {
    let time = crate::testing::START + minutes(minute_of_day);
    harness.advance(time.duration_since(harness.now));
}

#[test]
fn only_the_listed_causes_wait_and_each_begins_as_the_window_opens() {
    let causes: [(&str, ClusterChange); 3] = [
        ("age", |h| h.set_and_run(MAX_AGE, Some("1h"))),
        ("request", |h| h.request_replacement(&h.live()[0])),
        ("rollout", |h| h.start_rollout("b")),
    ];
    for listed in [None, Some("age"), Some("request"), Some("rollout"), Some("age,rollout,request")]
    {
        for (cause, begin) in causes {
            let settings = json!({MAINTENANCE_WINDOW: AT_TWO, MAINTENANCE_APPLIES_TO: listed});
            let (mut harness, _) = pool_with(1, rolling(1, 0), settings);
            begin(&mut harness);
            advance_to(&mut harness, 119);
            let case = format!("{cause} under {listed:?}");
            if listed.unwrap_or("age").contains(cause) {
                assert_eq!(harness.live().len(), 1, "{case}");
                assert_eq!(harness.waits(), [format!("1 {cause} Window")], "{case}");
                let event = harness.reported("DisruptionWaiting")[0];
                assert!(event.contains("2030-01-01T02:00:00Z"), "{event}");
                advance_to(&mut harness, 120);
            }
            assert_eq!(harness.live().len(), 2, "{case}");
        }
    }
}

#[test]
fn a_rollout_of_any_strategy_touches_nothing_and_keeps_its_deadline_while_it_waits() {
    for strategy in [rolling(1, 0), rolling(0, 1), recreate(), in_place("Auto", 0, 1)] {
        let (mut harness, names) = windowed(2, strategy.clone());
        harness.change_deployment(json!({"progressDeadlineSeconds": 600}));
        harness.roll_and_converge("b");
        harness.restart();
        advance_to(&mut harness, 119);
        assert_eq!(harness.live_of("a"), names, "{strategy}");
        assert_eq!((harness.live().len(), harness.tainted_and_held()), (2, (0, 0)), "{strategy}");
        let is_selected = |node: &Node| node.label(label::SELECTED_FOR_UPDATE).is_some();
        assert_eq!(harness.names(is_selected), NOBODY, "{strategy}");
        assert_eq!(harness.progressing(), COMPLETE, "{strategy}");

        advance_to(&mut harness, 121);
        assert!(harness.progressing().starts_with("True"), "{strategy}");
        harness.converge();
        assert_eq!(harness.sizes(["a", "b"]), [0, 2], "{strategy}");
        assert_eq!(harness.progressing(), COMPLETE, "{strategy}");
    }
}

#[test]
fn what_has_begun_ends_after_the_window_and_nothing_else_begins() {
    let begin_all: [(&str, ClusterChange); 2] = [
        ("requests", |h| h.live().iter().for_each(|name| h.request_replacement(name))),
        ("a rollout", |h| h.start_rollout("b")),
    ];
    for strategy in [rolling(1, 0), rolling(0, 1)] {
        for (case, begin) in begin_all {
            let (mut harness, names) = windowed(3, strategy.clone());
            harness.change_deployment(json!({"progressDeadlineSeconds": 600}));
            advance_to(&mut harness, 179);
            begin(&mut harness);
            advance_to(&mut harness, 181);
            harness.converge();
            advance_to(&mut harness, 24 * 60);
            let outcome = (harness.survivors(&names).len(), harness.live().len());
            assert_eq!(outcome, (2, 3), "{case} with {strategy}");
            assert!(harness.progressing().starts_with("True"), "{case} with {strategy}");

            advance_to(&mut harness, 26 * 60);
            assert!(harness.progressing().starts_with("True"), "{case} with {strategy}");
            harness.converge();
            assert_eq!(harness.survivors(&names), NOBODY, "{case} with {strategy}");
        }
    }
}

#[test]
fn a_recreation_that_has_emptied_the_pool_refills_it_after_the_window() {
    let (mut harness, _) = windowed(2, recreate());
    advance_to(&mut harness, 179);
    harness.start_rollout("b");
    advance_to(&mut harness, 181);
    harness.converge();
    assert_eq!(harness.live_of("b").len(), 2);
}

#[test]
fn a_waiting_rollout_still_follows_the_replicas() {
    for strategy in [rolling(1, 0), recreate(), in_place("Auto", 0, 1)] {
        let (mut harness, names) = windowed(3, strategy.clone());
        harness.roll_and_converge("b");
        harness.change_and_converge(json!({"replicas": 5}));
        assert_eq!((harness.live().len(), harness.survivors(&names)), (5, names), "{strategy}");
        harness.change_and_converge(json!({"replicas": 2}));
        assert_eq!(harness.live().len(), 2, "{strategy}");
        assert_eq!(harness.disruptions.len(), 3, "{strategy}");
    }
}

#[test]
fn a_waiting_rollout_still_replaces_a_failed_machine() {
    for strategy in [rolling(1, 0), recreate(), in_place("Auto", 0, 1)] {
        let (mut harness, names) = windowed(3, strategy.clone());
        harness.roll_and_converge("b");
        harness.enter(&names[0], "Failed", "HealthCheck");
        harness.converge();
        assert_eq!(harness.survivors(&names), names[1..], "{strategy}");
        assert_eq!(harness.live().len(), 3, "{strategy}");
    }
}

#[test]
fn an_invalid_window_stays_closed_until_it_is_removed() {
    let (mut harness, names) = windowed(1, rolling(1, 0));
    harness.set_and_run(MAINTENANCE_WINDOW, Some("* * * * * 1h Mars/Olympus"));
    harness.start_rollout("b");
    harness.advance(minutes(48 * 60));
    assert_eq!(harness.live(), names);
    assert!(harness.reported("InvalidAnnotation")[0].contains("Mars/Olympus"));
    harness.set_and_run(MAINTENANCE_WINDOW, None);
    assert_eq!(harness.live_of("b").len(), 1);
}
