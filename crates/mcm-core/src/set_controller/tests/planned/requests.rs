//! Replacements that `replace` and `replace-on` ask for, and the limits that bound them.

use super::*;

#[test]
fn the_old_machine_goes_only_once_its_stand_in_is_available() {
    for kind in [Kind::Node, Kind::Machine] {
        let (mut harness, names) = plain_pool(3);
        harness.annotate(kind, &names[1], json!({REPLACE: "a bad disk"}));
        harness.advance(minutes(15));
        let stand_in = harness.only_stand_in();
        let original = harness.get::<Machine>(&stand_in).unwrap();
        assert_eq!(original.annotation(REPLACES), Some(&*names[1]));
        assert_eq!((harness.live().len(), harness.deleted().len()), (4, 0));
        assert!(harness.reported("ReplacementStarted")[0].contains("a bad disk"));
        assert_eq!(harness.progressing(), COMPLETE);

        harness.join(&stand_in);
        harness.run_briefly();
        assert_eq!(harness.deleted(), [&*names[1]]);
        assert_eq!(harness.progressing(), COMPLETE);
        harness.converge();
        harness.assert_settled_at(3);
        assert!(harness.live().contains(&stand_in));
        assert_eq!(harness.disruptions, [DisruptionReason::Requested]);
        assert_stays_idle(&mut harness);
    }
}

#[test]
fn the_strategy_bounds_replacements_as_it_bounds_a_rollout() {
    for (strategy, most, fewest) in [
        (rolling(1, 0), 5, 4),
        (rolling(2, 0), 6, 4),
        (rolling(0, 1), 4, 3),
        (rolling(0, "50%"), 4, 2),
        (recreate(), 4, 3),
        (in_place("Auto", 1, 0), 5, 4),
        (in_place("Manual", 0, 1), 4, 3),
    ] {
        let (mut harness, names) = pool_with(4, strategy.clone(), json!({}));
        names.iter().for_each(|name| harness.annotate(Kind::Node, name, json!({REPLACE: ""})));
        assert_eq!(harness.converge_and_measure(), (most, fewest), "{strategy}");
        assert_eq!(harness.survivors(&names), NOBODY, "{strategy}");
        assert_eq!(harness.count("create Machine "), 8, "{strategy}");
        harness.assert_settled_at(4);
    }
}

#[test]
fn without_surge_the_successor_comes_when_the_old_machine_is_gone() {
    let (mut harness, names) = pool_with(2, rolling(0, 1), json!({}));
    harness.request_replacement(&names[0]);
    harness.restart_and_run();
    assert_eq!((harness.deleted(), harness.live()), (names[..1].to_vec(), names[1..].to_vec()));
    harness.converge();
    harness.assert_settled_at(2);
}

#[test]
fn without_surge_a_replacement_waits_while_another_machine_is_unavailable() {
    let (mut harness, names) = pool_with(3, rolling(0, 1), json!({}));
    harness.enter(&names[2], "Unknown", "HealthCheck");
    harness.request_replacement(&names[0]);
    assert_eq!((harness.live(), harness.waits()), (names.clone(), vec!["1 request Budget".into()]));
    harness.enter(&names[2], "Running", "HealthCheck");
    harness.run_briefly();
    assert_eq!(harness.deleted(), names[..1]);
}

#[test]
fn a_kill_at_any_point_costs_one_machine_and_makes_one() {
    for (strategy, plans) in (0..24).flat_map(|n| [(rolling(1, 0), n), (rolling(0, 1), n)]) {
        let (mut harness, names) = pool_with(2, strategy.clone(), json!({}));
        harness.annotate(Kind::Node, &names[0], json!({REPLACE: "now"}));
        for _ in 0..4 {
            harness.run(plans);
            harness.restart();
            harness.step_machines(|_| true);
        }
        harness.converge();
        harness.assert_settled_at(2);
        let outcome = (harness.survivors(&names), harness.count("create Machine "));
        assert_eq!(outcome, (names[1..].to_vec(), 3), "{strategy}, killed after {plans} plans");
    }
}

#[test]
fn a_withdrawn_request_removes_the_stand_in() {
    for (has_joined, is_seen) in [(false, true), (true, true), (true, false)] {
        let (mut harness, names) = plain_pool(2);
        harness.request_replacement(&names[0]);
        if has_joined {
            harness.join(&harness.only_stand_in());
            harness.deliver();
        }
        if !is_seen {
            harness.lagging.insert(Kind::Node);
        }
        harness.annotate(Kind::Node, &names[0], json!({REPLACE: null}));
        harness.run_briefly();
        harness.lagging.clear();
        harness.converge();
        assert_eq!(harness.live(), names);
        assert_eq!(harness.disruptions, [DisruptionReason::ScaleDown]);
        harness.assert_settled_at(2);
    }
}

#[test]
fn a_preserved_machine_is_not_replaced() {
    let (mut harness, names) = plain_pool(2);
    harness.annotate(Kind::Node, &names[0], json!({PRESERVE: "now"}));
    harness.request_replacement(&names[0]);
    harness.converge();
    assert_eq!((harness.live(), harness.waits()), (names, vec!["1 request Preserved".into()]));
}

#[test]
fn a_request_that_every_successor_would_inherit_is_ignored() {
    let asks = json!({"metadata": {"annotations": {REPLACE: "always"}}});
    let tainted = json!({"spec": {"taints": [{"key": "spot", "effect": "NoSchedule"}]}});
    for (template, node) in [
        (asks.clone(), json!({})),
        (json!({"spec": {"nodeTemplate": asks}}), asks),
        (json!({"spec": {"nodeTemplate": tainted}}), tainted),
    ] {
        let mut harness = harness();
        harness.create_deployment(1, json!({"spec": {"template": template}}));
        harness.annotate_deployment(json!({REPLACE_ON: "taint:spot"}));
        harness.converge();
        harness.apply(Kind::Node, &harness.live()[0], node);
        harness.converge();
        assert_eq!(harness.count("create Machine "), 1, "{template}");
    }
}

#[test]
fn a_listed_taint_or_true_condition_asks_for_a_replacement_whatever_the_window() {
    let taint = |key: &str| json!({"spec": {"taints": [{"key": key, "effect": "NoSchedule"}]}});
    let condition = |kind: &str, status: &str| json!({"status": {"conditions": [{"type": kind, "status": status}]}});
    for (node, is_replaced) in [
        (taint("example.com/spot"), true),
        (taint("example.com/other"), false),
        (condition("Retiring", "True"), true),
        (condition("Retiring", "False"), false),
        (condition("Retiring", "Unknown"), false),
        (condition("DiskPressure", "True"), false),
    ] {
        let settings = json!({
            REPLACE_ON: "taint:example.com/spot,condition:Retiring",
            MAINTENANCE_WINDOW: AT_TWO,
            MAINTENANCE_APPLIES_TO: "age,rollout,request",
        });
        let (mut harness, names) = pool_with(2, rolling(1, 0), settings);
        harness.apply(Kind::Node, &names[0], node.clone());
        harness.converge();
        let want = Vec::from_iter(is_replaced.then_some(DisruptionReason::Requested));
        assert_eq!(harness.disruptions, want, "{node}");
        harness.assert_settled_at(2);
    }
}

#[test]
fn a_set_without_a_deployment_replaces_one_machine_at_a_time() {
    let mut harness = running_set(3);
    let names = harness.live();
    names.iter().for_each(|name| harness.annotate(Kind::Node, name, json!({REPLACE: "x"})));
    assert_eq!(harness.converge_and_measure(), (4, 3));
    assert_eq!(harness.survivors(&names), NOBODY);
    harness.assert_settled_at(3);
}

#[test]
fn a_restored_set_leaves_its_replacements_to_the_deployment_that_may_yet_come() {
    let mut harness = running_set(1);
    harness.annotate(Kind::MachineSet, POOL, json!({REVISION: "1"}));
    harness.request_replacement(&harness.live()[0]);
    assert_eq!(harness.stand_ins(), NOBODY);
    harness.advance(minutes(10));
    assert_eq!(harness.stand_ins().len(), 1);
}
