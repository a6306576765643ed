//! A deployment whose `spec.replicas` has been removed.

use super::*;

fn bounds(min: Option<&str>, max: Option<&str>) -> Value {
    json!({annotation::GROUP_MIN_SIZE: min, annotation::GROUP_MAX_SIZE: max})
}

fn autoscaled(strategy: Value) -> Bench {
    let mut bench = running_deployment(3, strategy);
    bench.annotate(Kind::MachineDeployment, POOL, bounds(Some("1"), Some("9")));
    bench.rest();
    bench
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
        let mut bench = autoscaled(rolling(1, 0));
        bench.annotate(Kind::MachineDeployment, POOL, annotations);
        bench.rest();
        let names = bench.live();
        bench.change_deployment(json!({"replicas": replicas}));
        bench.converge();
        assert_eq!(bench.live(), names[..want], "{case}");
        assert_eq!(bench.deployment().spec.replicas as usize, want, "{case}");
        assert_eq!(bench.reported("ReplicasRestored").len(), usize::from(want > 0), "{case}");
        assert_quiet(&mut bench);
    }
}

#[test]
fn a_manifest_that_removes_the_bounds_along_with_the_count_deletes_nothing() {
    let mut bench = autoscaled(rolling(1, 0));
    let names = bench.live();
    bench.annotate(Kind::MachineDeployment, POOL, bounds(None, None));
    bench.change_deployment(json!({"replicas": null}));
    bench.converge();
    assert_eq!((bench.live(), bench.deployment().spec.replicas), (names, 3));
}

#[test]
fn the_count_comes_back_at_any_point_of_a_rollout() {
    for strategy in
        [rolling(2, 0), rolling(0, 2), json!({"type": "Recreate"}), in_place("Auto", 1, 1)]
    {
        for plans in [0, 2, 5, 50] {
            let mut bench = autoscaled(strategy.clone());
            bench.roll_to("b");
            bench.run(plans);
            bench.change_deployment(json!({"replicas": null}));
            bench.restart();
            bench.converge();
            let got = (bench.deployment().spec.replicas, bench.sizes(["a", "b"]));
            assert_eq!(got, (3, [0, 3]), "{strategy} after {plans} plans");
        }
    }
}

#[test]
fn a_pool_that_was_scaled_to_zero_stays_there() {
    let mut bench = autoscaled(rolling(0, 1));
    bench.roll_to("b");
    for replicas in [Some(3), Some(0), None] {
        bench.change_deployment(json!({"replicas": replicas}));
        bench.rest();
    }
    assert_eq!((bench.deployment().spec.replicas, bench.live().len()), (0, 0));
}

#[test]
fn nothing_shrinks_while_the_count_cannot_be_written() {
    let mut bench = autoscaled(rolling(1, 0));
    bench.refuse("patch MachineDeployment ");
    bench.change_deployment(json!({"replicas": null}));
    bench.rest();
    assert_eq!((bench.sizes(["a"]), bench.reported("RequestRefused").len()), ([3], 1));
}

#[test]
fn a_deployment_that_is_created_without_a_count_takes_that_of_the_set_it_adopts() {
    let mut bench = running_set(2);
    let names = bench.live();
    bench.apply(Kind::MachineSet, POOL, json!({"metadata": {"labels": {"name": POOL}}}));
    bench.rest();
    let metadata = json!({"annotations": bounds(Some("0"), Some("9"))});
    let changes =
        json!({"metadata": metadata, "spec": {"replicas": null, "strategy": rolling(1, 0)}});
    bench.apply(Kind::MachineDeployment, POOL, merged(group(0), changes));
    bench.converge();
    assert_eq!((bench.live(), bench.deployment().spec.replicas), (names, 2));
}

#[test]
fn a_rollback_keeps_todays_bounds() {
    let mut bench = autoscaled(rolling(1, 0));
    bench.roll_to("b");
    bench.converge();
    bench.annotate(Kind::MachineDeployment, POOL, bounds(Some("3"), Some("9")));
    bench.change_deployment(json!({"rollbackTo": {"revision": 1}}));
    bench.converge();
    assert_eq!(bench.sizes(["a", "b"]), [3, 0]);
    assert_eq!(bench.deployment().annotation(annotation::GROUP_MIN_SIZE), Some("3"));
}
