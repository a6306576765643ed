//! How the annotations of a deployment reach its sets, and how they are read.

use super::*;
use crate::set_controller::policy::keys;

fn all_annotations() -> Value {
    keys().zip(["Retain", "3", "10%", "true"]).collect()
}

fn policy_of(object: &impl Meta) -> Value {
    keys().filter_map(|key| Some((key, object.annotation(key)?))).collect()
}

#[test]
fn policy_annotations_reach_every_set_survive_a_rollback_and_can_be_removed() {
    let mut harness = rolling_deployment(1);
    harness.roll_and_converge("b");
    harness.annotate_deployment(all_annotations());
    harness.change_and_converge(json!({"rollbackTo": {"revision": 1}}));
    assert_eq!(harness.sizes(["a", "b"]), [1, 0]);
    assert_eq!(policy_of(&harness.deployment()), all_annotations());
    assert!(harness.all::<MachineSet>().iter().all(|set| policy_of(set) == all_annotations()));

    let removal = keys().map(|key| (key, Value::Null)).collect();
    harness.annotate_deployment(removal);
    harness.run_briefly();
    assert!(harness.all::<MachineSet>().iter().all(|set| policy_of(set) == json!({})));
    assert_eq!(harness.reported("InvalidAnnotation"), [""; 0]);
    assert_stays_idle(&mut harness);
}

#[test]
fn a_deployment_inherits_missing_policy_annotations_from_a_set_that_it_adopts() {
    let mut harness = harness();
    let metadata = json!({"labels": {"name": POOL}, "annotations": all_annotations()});
    harness.apply(Kind::MachineSet, "restored", merged(manifest(1), json!({"metadata": metadata})));
    let own = json!({annotation::MAX_RETAINED_MACHINES: "7"});
    harness.create_deployment(1, json!({"metadata": {"annotations": own}}));
    harness.converge();
    let want = merged(all_annotations(), own);
    assert_eq!(policy_of(&harness.deployment()), want);
    assert_eq!(policy_of(&harness.set_of("a")), want);
}

#[test]
fn a_policy_that_no_cache_has_seen_keeps_the_machine() {
    for set_is_deleted in [false, true] {
        let mut harness = rolling_deployment(1);
        let (names, set) = (harness.live(), harness.set_of("a"));
        harness.lagging.insert(Kind::MachineDeployment);
        harness.refuse("patch MachineSet");
        harness.refuse("get MachineDeployment");
        harness.annotate_deployment(json!({annotation::RECLAIM_POLICY: "Retain"}));
        fail(&mut harness, &names[0]);
        if set_is_deleted {
            harness.delete(Kind::MachineSet, set.name());
        }
        harness.run_briefly();
        harness.refused.pop();
        harness.advance(seconds(60));
        assert_eq!((retained(&harness), harness.count("delete")), (names, 0));
    }
}

#[test]
fn an_invalid_value_is_reported_with_the_valid_ones_and_deletes_nothing() {
    let mut harness = rolling_deployment(3);
    let mistakes = keys().zip(["delete", "-1", "two", "yes"]).collect();
    harness.annotate_deployment(mistakes);
    harness.live().iter().for_each(|name| fail(&mut harness, name));
    harness.converge();
    assert_eq!(retained(&harness).len(), 2);
    assert_eq!(waiting(&harness).len(), 1);
    assert_eq!(harness.count("delete"), 0);
    let warnings = harness.reported("InvalidAnnotation");
    assert_eq!(warnings.len(), 4);
    for (warning, key) in warnings.iter().zip(keys()) {
        assert!(warning.starts_with(key) && warning.contains("Valid values are"), "{warning}");
    }
}

#[test]
fn a_template_with_the_retained_label_is_invalid() {
    let mut harness = harness();
    let template = json!({"metadata": {"labels": {label::RETAINED_FROM: POOL}}});
    let set = merged(manifest(1), json!({"spec": {"template": template}}));
    harness.apply(Kind::MachineSet, POOL, set);
    harness.run_briefly();
    assert!(harness.live().is_empty());
    assert!(harness.reported("InvalidSpec")[0].contains("retained-from"));
}
