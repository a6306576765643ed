//! A deployment whose `spec.replicas` has been removed.

use super::*;

fn bounds(min: Option<&str>, max: Option<&str>) -> Value {
    json!({annotation::GROUP_MIN_SIZE: min, annotation::GROUP_MAX_SIZE: max})
}

fn autoscaled(strategy: Value) -> Harness {
    let mut harness = running_deployment(3, strategy);
    harness.annotate_deployment(bounds(Some("1"), Some("9")));
    harness.run_briefly();
    harness
}

#[test]
fn an_absent_count_is_zero_only_without_the_autoscalers_bounds() {
    for (annotations, replicas, want) in [
        (bounds(Some("1"), Some("9")), None, 3),
        (bounds(Some("many"), None), None, 3),
        (bounds(None, Some("9")), None, 3),
        (bounds(Some("1"), Some("9")), Some(0), 0),
        (bounds(None, None), None, 0),
        (bounds(None, None), Some(0), 0),
    ] {
        let case = format!("{replicas:?} with {annotations}");
        let mut harness = autoscaled(rolling(1, 0));
        harness.annotate_deployment(annotations);
        harness.run_briefly();
        let names = harness.live();
        harness.change_and_converge(json!({"replicas": replicas}));
        assert_eq!(harness.live(), names[..want], "{case}");
        assert_eq!(harness.deployment().spec.replicas as usize, want, "{case}");
        assert_eq!(harness.reported("ReplicasRestored").len(), usize::from(want > 0), "{case}");
        assert_stays_idle(&mut harness);
    }
}

#[test]
fn a_manifest_that_removes_the_bounds_along_with_the_count_deletes_nothing() {
    let mut harness = autoscaled(rolling(1, 0));
    let names = harness.live();
    harness.annotate_deployment(bounds(None, None));
    harness.change_and_converge(json!({"replicas": null}));
    assert_eq!((harness.live(), harness.deployment().spec.replicas), (names, 3));
}

#[test]
fn the_count_comes_back_at_any_point_of_a_rollout() {
    for strategy in
        [rolling(2, 0), rolling(0, 2), json!({"type": "Recreate"}), in_place("Auto", 1, 1)]
    {
        for plans in [0, 2, 5, 50] {
            let mut harness = autoscaled(strategy.clone());
            harness.roll_to("b");
            harness.run(plans);
            harness.change_deployment(json!({"replicas": null}));
            harness.restart();
            harness.converge();
            let got = (harness.deployment().spec.replicas, harness.sizes(["a", "b"]));
            assert_eq!(got, (3, [0, 3]), "{strategy} after {plans} plans");
        }
    }
}

#[test]
fn a_pool_that_was_scaled_to_zero_stays_there() {
    let mut harness = autoscaled(rolling(0, 1));
    harness.roll_to("b");
    for replicas in [Some(3), Some(0), None] {
        harness.change_and_run(json!({"replicas": replicas}));
    }
    assert_eq!((harness.deployment().spec.replicas, harness.live().len()), (0, 0));
}

#[test]
fn nothing_shrinks_while_the_count_cannot_be_written() {
    let mut harness = autoscaled(rolling(1, 0));
    harness.refuse("patch MachineDeployment ");
    harness.change_and_run(json!({"replicas": null}));
    assert_eq!((harness.sizes(["a"]), harness.reported("RequestRefused").len()), ([3], 1));
}

#[test]
fn a_deployment_that_is_created_without_a_count_takes_that_of_the_set_it_adopts() {
    let mut harness = running_set(2);
    let names = harness.live();
    harness.label(Kind::MachineSet, POOL, json!({"name": POOL}));
    harness.run_briefly();
    let metadata = json!({"annotations": bounds(Some("0"), Some("9"))});
    harness.create_deployment(0, json!({"metadata": metadata, "spec": {"replicas": null}}));
    harness.converge();
    assert_eq!((harness.live(), harness.deployment().spec.replicas), (names, 2));
}

#[test]
fn a_rollback_keeps_todays_bounds() {
    let mut harness = autoscaled(rolling(1, 0));
    harness.roll_and_converge("b");
    harness.annotate_deployment(bounds(Some("3"), Some("9")));
    harness.change_and_converge(json!({"rollbackTo": {"revision": 1}}));
    assert_eq!(harness.sizes(["a", "b"]), [3, 0]);
    assert_eq!(harness.deployment().annotation(annotation::GROUP_MIN_SIZE), Some("3"));
}
