//! The age limit, and the pods that it passes over.

use mcm_api::keys::annotation::DRAIN;

use super::*;

fn aging_pool(replicas: i32) -> (Harness, Vec<String>) {
    pool_with(replicas, rolling(1, 0), json!({MAX_AGE: "10h"}))
}

fn backdate(harness: &mut Harness, kind: Kind, name: &str, hours: i64) {
    let created = harness.now - minutes(60 * hours);
    harness.apply(kind, name, json!({"metadata": {"creationTimestamp": created}}));
}

fn add_pod(harness: &mut Harness, node: &str, fields: Value) {
    let pod = json!({
        "metadata": {"labels": {"app": "web"}},
        "spec": {"nodeName": node, "containers": []},
        "status": {"phase": "Running"},
    });
    harness.apply(Kind::Pod, "web", merged(pod, fields));
}

fn annotated(key: &str, value: &str) -> Value {
    json!({"metadata": {"annotations": {key: value}}})
}

#[test]
fn machines_that_were_born_together_expire_apart_in_the_last_tenth() {
    let (mut harness, names) = pool_with(20, rolling(20, 0), json!({MAX_AGE: "10h"}));
    let mut begun_after = |span| {
        harness.advance(minutes(span));
        harness.stand_ins().len()
    };
    assert_eq!(begun_after(9 * 60 - 1), 0);
    assert!((1..20).contains(&begun_after(30)));
    assert_eq!(begun_after(31), 20);
    harness.converge();
    assert_eq!(harness.survivors(&names), NOBODY);
    assert_eq!(harness.disruptions, [DisruptionReason::MaxAge; 20]);
    harness.assert_settled_at(20);
}

#[test]
fn age_counts_from_the_node_and_the_oldest_goes_first() {
    let (mut harness, names) = aging_pool(3);
    backdate(&mut harness, Kind::Machine, &names[0], 99);
    backdate(&mut harness, Kind::Node, &names[1], 11);
    backdate(&mut harness, Kind::Node, &names[2], 12);
    harness.restart_and_run();
    harness.join(&harness.only_stand_in());
    harness.run_briefly();
    assert_eq!(harness.deleted(), names[2..]);
    harness.converge();
    assert_eq!(harness.survivors(&names), names[..1]);
}

#[test]
fn without_a_target_cluster_age_counts_from_the_machine() {
    let mut harness = set_harness(SetSettings { has_target: false, ..SetSettings::default() });
    harness.create_deployment(1, annotated(MAX_AGE, "10h"));
    harness.run_briefly();
    let names = harness.live();
    harness.enter(&names[0], "Available", "Create");
    harness.advance(minutes(10 * 60));
    harness.enter(&harness.only_stand_in(), "Available", "Create");
    harness.run_briefly();
    assert_eq!(harness.deleted(), names);
}

#[test]
fn a_limit_in_the_node_template_applies_and_starts_no_rollout() {
    let (mut harness, names) = plain_pool(1);
    let template = json!({"spec": {"nodeTemplate": annotated(MAX_AGE, "2h")}});
    harness.change_and_converge(json!({"template": template}));
    assert_eq!(harness.live(), names);
    harness.advance(minutes(120));
    assert_eq!((harness.stand_ins().len(), harness.all::<MachineSet>().len()), (1, 1));
}

#[test]
fn an_invalid_limit_or_a_pause_replaces_nothing() {
    for (limit, paused, warnings) in [("59m", false, 1), ("soon", false, 1), ("1h", true, 0)] {
        let (mut harness, names) = pool_with(1, rolling(1, 0), json!({MAX_AGE: limit}));
        assert_eq!(harness.reported("InvalidAnnotation").len(), warnings, "{limit}");
        harness.change_deployment(json!({"paused": paused}));
        harness.advance(minutes(180));
        assert_eq!(harness.live(), names, "{limit}");
    }
}

#[test]
fn a_node_with_a_protected_pod_is_passed_over_until_that_has_gone() {
    let ended =
        merged(annotated(DO_NOT_DISRUPT, "true"), json!({"status": {"phase": "Succeeded"}}));
    let completed =
        merged(annotated(DRAIN, "wait-completed"), json!({"status": {"phase": "Succeeded"}}));
    for (pod, allowed, is_protected) in [
        (annotated(DO_NOT_DISRUPT, "true"), 1, true),
        (annotated(KARPENTER_DO_NOT_DISRUPT, "true"), 1, true),
        (annotated(SAFE_TO_EVICT, "false"), 1, true),
        (json!({}), 0, true),
        (json!({}), 1, false),
        (annotated(DO_NOT_DISRUPT, "false"), 1, false),
        (annotated(SAFE_TO_EVICT, "true"), 1, false),
        (ended, 0, false),
        (annotated(DRAIN, "skip"), 0, true),
        (annotated(DRAIN, "skip"), 1, false),
        (annotated(DRAIN, "wait-completed"), 0, true),
        (annotated(DRAIN, "wait-completed"), 1, true),
        (annotated(DRAIN, "wait-complete"), 1, true),
        (completed, 0, false),
    ] {
        let (mut harness, names) = aging_pool(2);
        add_pod(&mut harness, &names[0], pod.clone());
        let status = json!({
            "disruptionsAllowed": allowed, "expectedPods": 1, "currentHealthy": 1, "desiredHealthy": 1,
        });
        let budget =
            json!({"spec": {"selector": {"matchLabels": {"app": "web"}}}, "status": status});
        harness.apply(Kind::PodDisruptionBudget, "guard", budget);
        backdate(&mut harness, Kind::Node, &names[0], 12);
        backdate(&mut harness, Kind::Node, &names[1], 11);
        harness.restart();
        harness.converge();
        let case = format!("{pod} with a budget of {allowed}");
        assert_eq!(harness.survivors(&names), names[..usize::from(is_protected)], "{case}");
        if is_protected {
            assert_eq!(harness.waits(), ["1 age PodProtected"], "{case}");
            assert!(harness.reported("DisruptionWaiting")[0].contains("default/web"), "{case}");
            harness.erase(Kind::Pod, "web");
            harness.advance(minutes(1));
            harness.converge();
            assert_eq!(harness.survivors(&names), NOBODY, "{case}");
        }
        harness.assert_settled_at(2);
    }
}

#[test]
fn a_protected_pod_that_arrives_while_the_stand_in_boots_still_keeps_its_node() {
    let (mut harness, names) = aging_pool(1);
    harness.advance(minutes(10 * 60));
    add_pod(&mut harness, &names[0], annotated(DO_NOT_DISRUPT, "true"));
    harness.join(&harness.only_stand_in());
    harness.advance(minutes(30));
    harness.converge();
    assert_eq!(harness.live(), names);
}

#[test]
fn pods_that_cannot_be_listed_count_as_protected() {
    let (mut harness, names) = aging_pool(1);
    backdate(&mut harness, Kind::Node, &names[0], 12);
    harness.refuse("list Pod");
    harness.restart();
    harness.advance(minutes(5));
    assert_eq!(harness.live(), names);
    harness.stop_refusing_and_wait(minutes(2));
    assert_eq!(harness.stand_ins().len(), 1);
}

#[test]
fn a_protected_pod_does_not_hold_up_a_request_and_is_not_even_read() {
    let (mut harness, names) = aging_pool(1);
    add_pod(&mut harness, &names[0], annotated(DO_NOT_DISRUPT, "true"));
    harness.request_replacement(&names[0]);
    harness.converge();
    assert_eq!((harness.survivors(&names).len(), harness.count("list Pod")), (0, 0));
}

#[test]
fn a_node_that_the_watch_has_never_shown_is_read_before_its_machine_goes() {
    let (mut harness, _) = pool_with(0, rolling(0, 1), json!({MAX_AGE: "1h"}));
    harness.lagging.insert(Kind::Node);
    harness.change_and_converge(json!({"replicas": 1}));
    let names = harness.live();
    harness.annotate(Kind::Node, &names[0], json!({DO_NOT_DISRUPT: "true"}));
    harness.advance(minutes(90));
    assert_eq!(harness.live(), names);
}
