//! Deployments of one disruption group, which take turns.

use std::collections::BTreeSet;

use super::*;

const ZONES: [&str; 3] = ["z1", "z2", "z3"];

/// Three deployments of two machines each, in one group.
fn zones(strategy: Value, settings: Value) -> Harness {
    let mut harness = harness();
    for zone in ZONES {
        let labels = json!({"name": zone});
        let spec = json!({
            "strategy": strategy,
            "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": labels}},
        });
        harness.apply(Kind::MachineDeployment, zone, merged(manifest(2), json!({"spec": spec})));
        let settings = merged(json!({DISRUPTION_GROUP: "workers"}), settings.clone());
        harness.annotate(Kind::MachineDeployment, zone, settings);
    }
    harness.converge();
    harness
}

fn roll(harness: &mut Harness, zone: &str, class: &str) {
    let template = json!({"spec": {"class": {"name": class}}});
    harness.apply(Kind::MachineDeployment, zone, json!({"spec": {"template": template}}));
}

/// The zones in which a machine comes or goes.
fn disrupted(harness: &Harness) -> Vec<String> {
    let moving = harness.names(|machine: &Machine| !is_available(machine));
    Vec::from_iter(BTreeSet::from_iter(moving.iter().map(|name| name[..2].to_owned())))
}

/// Converges, and returns the zones in the order in which they were disrupted.
fn turns(harness: &mut Harness, restarts: bool) -> Vec<String> {
    let mut order = Vec::new();
    for _ in 0..200 {
        if restarts {
            harness.restart();
        }
        harness.advance(seconds(40));
        let zones = disrupted(harness);
        assert!(zones.len() <= 1, "{zones:?} are disrupted together, after {order:?}");
        order.extend(zones);
        if !harness.step_machines(|_| true) {
            break;
        }
    }
    order.dedup();
    order
}

#[test]
fn rollouts_go_one_zone_after_another_by_name() {
    for strategy in [rolling(1, 0), rolling(0, 1), recreate(), in_place("Auto", 0, 1)] {
        for restarts in [false, true] {
            let mut harness = zones(strategy.clone(), json!({}));
            ZONES.iter().rev().for_each(|zone| roll(&mut harness, zone, "b"));
            assert_eq!(turns(&mut harness, restarts), ZONES, "{strategy}, restarts: {restarts}");
            assert_eq!(harness.live_of("b").len(), 6, "{strategy}, restarts: {restarts}");
        }
    }
}

fn assert_requests_take_turns(strategy: Value, restarts: bool) {
    let mut harness = zones(strategy, json!({}));
    let names = harness.live();
    names.iter().for_each(|name| harness.annotate(Kind::Node, name, json!({REPLACE: "x"})));
    assert_eq!(turns(&mut harness, restarts), ZONES);
    assert_eq!(harness.survivors(&names), NOBODY);
}

#[test]
fn replacements_with_stand_ins_take_turns() {
    for restarts in [false, true] {
        assert_requests_take_turns(rolling(1, 0), restarts);
    }
}

#[test]
fn replacements_without_surge_keep_the_turn_until_the_successor_has_joined() {
    assert_requests_take_turns(rolling(0, 1), false);
}

#[test]
fn replacements_without_surge_keep_the_turn_across_restarts() {
    assert_requests_take_turns(rolling(0, 1), true);
}

#[test]
fn the_one_that_has_begun_goes_on_and_the_others_touch_no_node() {
    let mut harness = zones(rolling(1, 0), json!({}));
    roll(&mut harness, "z3", "b");
    harness.run_briefly();
    roll(&mut harness, "z1", "b");
    harness.restart_and_run();
    assert_eq!(harness.waits(), ["2 rollout Group"]);
    assert!(harness.reported("DisruptionWaiting")[0].contains("z3"));
    let marked = [harness.names(is_tainted), harness.held()].concat();
    assert!(marked.iter().all(|name| name.starts_with("z3")), "{marked:?}");
    assert_eq!(turns(&mut harness, false), ["z3", "z1"]);
}

#[test]
fn the_turn_passes_on_when_its_holder_leaves() {
    let cases: [(&str, ClusterChange); 4] = [
        ("it is deleted", |h| h.delete(Kind::MachineDeployment, "z1")),
        ("it hibernates", |h| {
            h.apply(Kind::MachineDeployment, "z1", json!({"spec": {"replicas": 0}}));
        }),
        ("it opts out", |h| {
            h.annotate(Kind::MachineDeployment, "z1", json!({DISRUPTION_GROUP: "none"}));
        }),
        ("it joins another", |h| {
            h.annotate(Kind::MachineDeployment, "z1", json!({DISRUPTION_GROUP: "others"}));
        }),
    ];
    for (case, leave) in cases {
        let mut harness = zones(rolling(1, 0), json!({}));
        ["z1", "z2"].iter().for_each(|zone| roll(&mut harness, zone, "b"));
        harness.run_briefly();
        assert_eq!(disrupted(&harness), ["z1"], "{case}");
        leave(&mut harness);
        harness.advance(minutes(1));
        assert!(disrupted(&harness).contains(&"z2".to_owned()), "{case}");
    }
}

#[test]
fn an_earlier_deployment_that_cannot_begin_holds_up_nobody() {
    let mut harness = zones(rolling(1, 0), json!({MAINTENANCE_APPLIES_TO: "rollout"}));
    harness.annotate(Kind::MachineDeployment, "z1", json!({MAINTENANCE_WINDOW: AT_TWO}));
    harness.apply(Kind::MachineDeployment, "z2", json!({"spec": {"paused": true}}));
    ZONES.iter().for_each(|zone| roll(&mut harness, zone, "b"));
    assert_eq!(turns(&mut harness, false), ["z3"]);
}

#[test]
fn a_halted_rollout_makes_its_group_wait() {
    let mut harness = zones(rolling(1, 0), json!({ROLLOUT_MAX_FAILURES: "1"}));
    ZONES.iter().for_each(|zone| roll(&mut harness, zone, "b"));
    harness.run_briefly();
    harness.enter(&harness.live_of("b")[0], "Failed", "Create");
    assert_eq!(turns(&mut harness, true), ["z1"]);
    assert_eq!(harness.live_of("a").len(), 6);

    roll(&mut harness, "z1", "a");
    assert_eq!(turns(&mut harness, false), ZONES);
}

#[test]
fn a_failure_that_is_kept_does_not_keep_the_turn() {
    type Beginning = fn(&mut Harness) -> String;
    let cases: [(&str, Beginning); 3] = [
        ("an original", |h| {
            let original = h.live().remove(0);
            h.request_replacement(&original);
            original
        }),
        ("a stand-in", |h| {
            h.request_replacement(&h.live()[0]);
            h.only_stand_in()
        }),
        ("a new machine", |h| {
            roll(h, "z1", "b");
            h.run_briefly();
            h.live_of("b").remove(0)
        }),
    ];
    for (case, begin) in cases {
        let mut harness = zones(rolling(1, 1), json!({}));
        let failed = begin(&mut harness);
        let expiry = json!({"currentStatus": {"preserveExpiryTime": harness.now + minutes(6000)}});
        harness.apply(Kind::Machine, &failed, json!({"status": expiry}));
        harness.enter(&failed, "Failed", "HealthCheck");
        roll(&mut harness, "z2", "c");
        harness.converge();
        harness.advance(minutes(1));
        harness.converge();
        assert!(harness.live().contains(&failed), "{case}");
        assert_eq!(harness.live_of("c").len(), 2, "{case}");
    }
}
