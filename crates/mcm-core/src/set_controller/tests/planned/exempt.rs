//! Machines with `do-not-disrupt`.

use super::*;

fn exempt(harness: &mut Harness, kind: Kind, name: &str, value: Option<&str>) {
    harness.annotate(kind, name, json!({DO_NOT_DISRUPT: value}));
}

#[test]
fn a_rollout_does_all_the_others_and_then_names_the_exempt_machine() {
    for strategy in [rolling(1, 0), rolling(0, 1), rolling(3, 3), in_place("Auto", 0, 1)] {
        for (kind, index) in [(Kind::Node, 0), (Kind::Machine, 2)] {
            let (mut harness, names) = pool_with(3, strategy.clone(), json!({}));
            harness.change_deployment(json!({"progressDeadlineSeconds": 600}));
            exempt(&mut harness, kind, &names[index], Some("true"));
            harness.roll_and_converge("b");
            harness.advance(minutes(60));
            assert_eq!(harness.live_of("a"), [&*names[index]], "{strategy}");
            assert_eq!(harness.live().len(), 3, "{strategy}");
            assert!(harness.reported("DisruptionWaiting")[0].contains(&names[index]), "{strategy}");
            assert!(harness.progressing().starts_with("True"), "{strategy}");

            exempt(&mut harness, kind, &names[index], None);
            harness.converge();
            assert_eq!(harness.sizes(["a", "b"]), [0, 3], "{strategy}");
        }
    }
}

#[test]
fn an_exemption_that_a_stalled_watch_has_missed_still_counts() {
    // In a plain pool, the taint that the watch never shows gives the stall away.
    for (settings, stalls_early) in [(json!({}), true), (json!({DISRUPTION_GROUP: "all"}), false)] {
        let (mut harness, names) = pool_with(1, rolling(1, 0), settings);
        if stalls_early {
            harness.lagging.insert(Kind::Node);
        }
        harness.start_rollout("b");
        harness.advance(minutes(1));
        harness.join(&harness.live_of("b")[0]);
        harness.deliver();
        harness.lagging.insert(Kind::Node);
        exempt(&mut harness, Kind::Node, &names[0], Some("true"));
        harness.advance(minutes(5));
        assert_eq!(harness.live_of("a"), names, "stalls early: {stalls_early}");
    }
}

#[test]
fn one_exempt_machine_holds_a_recreation_which_would_empty_the_pool() {
    let (mut harness, names) = pool_with(3, recreate(), json!({}));
    exempt(&mut harness, Kind::Node, &names[1], Some("true"));
    harness.roll_and_converge("b");
    assert_eq!(harness.live(), names);
}

#[test]
fn neither_age_nor_a_request_nor_a_notice_takes_an_exempt_machine() {
    for (value, stays) in [("true", true), (" TRUE", true), ("yes", true), ("false", false)] {
        let settings = json!({MAX_AGE: "1h", REPLACE_ON: "taint:spot"});
        let (mut harness, names) = pool_with(3, rolling(1, 0), settings);
        names.iter().for_each(|name| exempt(&mut harness, Kind::Node, name, Some(value)));
        let taints = json!([{"key": "spot", "effect": "NoSchedule"}]);
        harness.apply(Kind::Node, &names[0], json!({"spec": {"taints": taints}}));
        harness.request_replacement(&names[1]);
        harness.advance(minutes(60));
        harness.converge();
        assert_eq!(harness.survivors(&names).len(), if stays { 3 } else { 0 }, "{value:?}");
    }
}

#[test]
fn an_exemption_calls_off_a_replacement_that_has_begun() {
    let (mut harness, names) = plain_pool(1);
    harness.request_replacement(&names[0]);
    exempt(&mut harness, Kind::Node, &names[0], Some("true"));
    harness.converge();
    assert_eq!(harness.live(), names);
}

#[test]
fn a_scale_down_takes_it_last_among_the_running_machines() {
    for index in 0..3 {
        let (mut harness, names) = plain_pool(3);
        exempt(&mut harness, Kind::Node, &names[index], Some("true"));
        harness.change_and_converge(json!({"replicas": 1}));
        assert_eq!(harness.live(), [&*names[index]]);
        harness.change_and_converge(json!({"replicas": 0}));
        assert_eq!(harness.live(), NOBODY);
    }
}

#[test]
fn the_autoscaler_may_still_name_it() {
    let (mut harness, names) = plain_pool(2);
    exempt(&mut harness, Kind::Node, &names[0], Some("true"));
    harness.annotate_deployment(json!({TRIGGER_DELETION: names[0]}));
    harness.change_and_converge(json!({"replicas": 1}));
    assert_eq!(harness.live(), names[1..]);
}

#[test]
fn an_exemption_that_leaves_the_node_template_leaves_the_old_sets_too() {
    let templated = |value: Value| {
        let node_template = json!({"metadata": {"annotations": {DO_NOT_DISRUPT: value}}});
        json!({"template": {"spec": {"nodeTemplate": node_template}}})
    };
    let (mut harness, names) = plain_pool(1);
    harness.change_and_run(templated(json!("true")));
    exempt(&mut harness, Kind::Node, &names[0], Some("true"));
    harness.roll_and_converge("b");
    harness.change_and_run(templated(Value::Null));
    assert!(harness.set_of("a").spec.template.spec.node_template.metadata.annotations.is_empty());
}
