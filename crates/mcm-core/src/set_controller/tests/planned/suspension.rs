//! The emergency stop, as the set controller keeps it.

use super::*;

fn suspended(value: &str) -> (Harness, Vec<String>) {
    pool_with(3, rolling(1, 1), json!({SUSPEND_UNTIL: value}))
}

const DISRUPTIONS: [(&str, ClusterChange); 7] = [
    ("a scale-down", |h| h.change_deployment(json!({"replicas": 2}))),
    ("a rollout", |h| h.roll_to("b")),
    ("a failure", |h| h.enter(&h.live()[0], "Failed", "HealthCheck")),
    ("a request", |h| h.annotate(Kind::Node, &h.live()[0], json!({REPLACE: "x"}))),
    ("the age limit", |h| h.annotate_deployment(json!({MAX_AGE: "1h"}))),
    ("the autoscaler", |h| {
        h.annotate_deployment(json!({TRIGGER_DELETION: h.live()[0]}));
        h.change_deployment(json!({"replicas": 2}));
    }),
    ("the deployment's deletion", |h| h.delete(Kind::MachineDeployment, POOL)),
];

#[test]
fn no_machine_goes_until_the_suspension_ends_by_itself() {
    for (case, disrupt) in DISRUPTIONS {
        let (mut harness, names) = suspended("2030-01-01T04:00:00+02:00");
        disrupt(&mut harness);
        harness.converge();
        harness.restart();
        harness.advance(minutes(115));
        assert_eq!(harness.live(), names, "{case}");
        harness.advance(minutes(5));
        harness.converge();
        assert_ne!(harness.survivors(&names), names, "{case}");
    }
}

#[test]
fn a_suspension_that_the_watches_have_missed_still_counts() {
    // The other disruptions reach the controller by the very watch that is stalled here.
    for (case, disrupt) in &DISRUPTIONS[2..4] {
        let (mut harness, names) = plain_pool(3);
        harness.lagging.insert(Kind::MachineDeployment);
        harness.annotate_deployment(json!({SUSPEND_UNTIL: "forever"}));
        disrupt(&mut harness);
        harness.converge();
        assert_eq!(harness.survivors(&names), names, "{case}");
    }
}

#[test]
fn an_invalid_value_is_forever_and_its_removal_ends_it() {
    for (value, warnings) in [("forever", 0), (" Forever ", 0), ("tomorrow", 1), ("", 1)] {
        let (mut harness, names) = suspended(value);
        assert_eq!(harness.reported("InvalidAnnotation").len(), warnings, "{value:?}");
        harness.change_deployment(json!({"replicas": 1}));
        harness.advance(minutes(600));
        assert_eq!(harness.live(), names, "{value:?}");
        assert_eq!(harness.gauge("mcm_machine_deployment_suspended"), 1.0);
        harness.set_and_run(SUSPEND_UNTIL, None);
        assert_eq!(harness.live().len(), 1, "{value:?}");
    }
}

#[test]
fn machines_that_are_being_deleted_are_marked_for_the_machine_controller() {
    let (mut harness, names) = plain_pool(3);
    let marked =
        |harness: &Harness| harness.names(|it: &Machine| it.annotation(SUSPENSION_SEEN).is_some());
    harness.delete(Kind::Machine, &names[0]);
    harness.run_briefly();
    assert_eq!(marked(&harness), [""; 0]);
    harness.set_and_run(SUSPEND_UNTIL, Some("forever"));
    assert_eq!(marked(&harness), [&*names[0]]);
}

#[test]
fn the_gauge_follows_the_suspension_of_an_invalid_deployment() {
    let (mut harness, _) = plain_pool(1);
    harness.change_and_run(json!({"strategy": {"type": "Sideways"}}));
    for (value, want) in [(Some("forever"), 1.0), (None, 0.0)] {
        harness.set_and_run(SUSPEND_UNTIL, value);
        assert_eq!(harness.gauge("mcm_machine_deployment_suspended"), want);
    }
}

#[test]
fn creation_goes_on() {
    let (mut harness, names) = suspended("forever");
    harness.erase(Kind::Machine, &names[0]);
    harness.change_and_run(json!({"replicas": 5}));
    assert_eq!(harness.live().len(), 5);
}

#[test]
fn it_stops_even_what_has_begun() {
    let beginnings: [ClusterChange; 2] =
        [|h| h.request_replacement(&h.live()[0]), |h| h.start_rollout("b")];
    for begin in beginnings {
        let (mut harness, names) = plain_pool(2);
        begin(&mut harness);
        harness.set_and_run(SUSPEND_UNTIL, Some("forever"));
        harness.converge();
        assert_eq!((harness.live().len(), harness.disruptions.len()), (3, 0));
        harness.set_and_run(SUSPEND_UNTIL, None);
        assert_eq!(harness.survivors(&names).len(), 1);
    }
}

#[test]
fn force_deletion_passes_so_that_gardener_can_hibernate() {
    for is_rolling in [false, true] {
        let (mut harness, _) = plain_pool(3);
        if is_rolling {
            harness.start_rollout("b");
        }
        harness.set_and_run(SUSPEND_UNTIL, Some("forever"));
        let mut names = harness.live();
        let unlabelled = names.remove(1);
        for name in names {
            harness.label(Kind::Machine, &name, json!({label::FORCE_DELETION: "True"}));
        }
        harness.change_and_converge(json!({"replicas": 0}));
        assert_eq!(harness.live(), [unlabelled]);
    }
}

#[test]
fn the_node_templates_value_reaches_the_old_set_and_survives_a_rollback() {
    let (mut harness, _) = plain_pool(2);
    harness.start_rollout("b");
    let metadata = json!({"metadata": {"annotations": {SUSPEND_UNTIL: "forever"}}});
    harness.change_and_run(json!({"template": {"spec": {"nodeTemplate": metadata}}}));
    let old = harness.set_of("a").spec.template.spec.node_template.metadata.annotations;
    assert_eq!(old[SUSPEND_UNTIL], "forever");
    harness.change_and_converge(json!({"rollbackTo": {"revision": 1}}));
    assert_eq!(harness.disruptions, []);
}

#[test]
fn a_set_without_a_deployment_is_suspended_by_its_own_annotation() {
    let mut harness = running_set(2);
    harness.annotate(Kind::MachineSet, POOL, json!({SUSPEND_UNTIL: harness.now + minutes(5)}));
    harness.scale_set_and_run(1);
    assert_eq!(harness.deleted(), NOBODY);
    harness.advance(minutes(5));
    assert_eq!(harness.deleted().len(), 1);
}
