//! How the annotations of a deployment reach its sets, and how they are read.

use super::*;
use crate::set_controller::policy::KEYS;

fn all_annotations() -> Value {
    KEYS.into_iter().zip(["Retain", "3", "10%", "true"]).collect()
}

fn copy_on(object: &impl Meta) -> Value {
    KEYS.into_iter().filter_map(|key| Some((key, object.annotation(key)?))).collect()
}

#[test]
fn they_reach_every_set_survive_a_rollback_and_can_be_removed() {
    let mut harness = running_deployment(1, rolling(1, 0));
    harness.roll_to("b");
    harness.converge();
    harness.annotate(Kind::MachineDeployment, POOL, all_annotations());
    harness.change_deployment(json!({"rollbackTo": {"revision": 1}}));
    harness.converge();
    assert_eq!(
        (harness.sizes(["a", "b"]), copy_on(&harness.deployment())),
        ([1, 0], all_annotations())
    );
    assert!(harness.all::<MachineSet>().iter().all(|set| copy_on(set) == all_annotations()));

    let removal = KEYS.into_iter().map(|key| (key, Value::Null)).collect();
    harness.annotate(Kind::MachineDeployment, POOL, removal);
    harness.rest();
    assert!(harness.all::<MachineSet>().iter().all(|set| copy_on(set) == json!({})));
    assert_eq!(harness.reported("InvalidAnnotation"), [""; 0]);
    assert_quiet(&mut harness);
}

#[test]
fn a_deployment_takes_those_that_it_lacks_from_a_set_that_it_adopts() {
    let mut harness = harness();
    let metadata = json!({"labels": {"name": POOL}, "annotations": all_annotations()});
    harness.apply(Kind::MachineSet, "restored", merged(group(1), json!({"metadata": metadata})));
    let own = json!({annotation::MAX_RETAINED_MACHINES: "7"});
    let deployment = json!({"metadata": {"annotations": own}, "spec": {"strategy": rolling(1, 0)}});
    harness.apply(Kind::MachineDeployment, POOL, merged(group(1), deployment));
    harness.converge();
    let want = merged(all_annotations(), own);
    assert_eq!(
        [copy_on(&harness.deployment()), copy_on(&harness.set_of("a"))],
        [want.clone(), want]
    );
}

#[test]
fn a_policy_that_no_cache_has_seen_keeps_the_machine() {
    for set_is_deleted in [false, true] {
        let mut harness = running_deployment(1, rolling(1, 0));
        let (names, set) = (harness.live(), harness.set_of("a"));
        harness.lagging.insert(Kind::MachineDeployment);
        harness.refuse("patch MachineSet");
        harness.refuse("get MachineDeployment");
        harness.annotate(
            Kind::MachineDeployment,
            POOL,
            json!({annotation::RECLAIM_POLICY: "Retain"}),
        );
        fail(&mut harness, &names[0]);
        if set_is_deleted {
            harness.delete(Kind::MachineSet, set.name());
        }
        harness.rest();
        harness.refused.pop();
        harness.advance(seconds(60));
        assert_eq!((retained(&harness), harness.count("delete")), (names, 0));
    }
}

#[test]
fn an_invalid_value_is_reported_with_the_valid_ones_and_deletes_nothing() {
    let mut harness = running_deployment(3, rolling(1, 0));
    let mistakes = KEYS.into_iter().zip(["delete", "-1", "two", "yes"]).collect();
    harness.annotate(Kind::MachineDeployment, POOL, mistakes);
    harness.live().iter().for_each(|name| fail(&mut harness, name));
    harness.converge();
    assert_eq!(
        (retained(&harness).len(), waiting(&harness).len(), harness.count("delete")),
        (2, 1, 0)
    );
    let warnings = harness.reported("InvalidAnnotation");
    assert_eq!(warnings.len(), KEYS.len());
    for (warning, key) in warnings.iter().zip(KEYS) {
        assert!(warning.starts_with(key) && warning.contains("Valid values are"), "{warning}");
    }
}

#[test]
fn a_template_whose_machines_would_leave_at_once_is_invalid() {
    let mut harness = harness();
    let template = json!({"metadata": {"labels": {label::RETAINED_FROM: POOL}}});
    harness.apply(
        Kind::MachineSet,
        POOL,
        merged(group(1), json!({"spec": {"template": template}})),
    );
    harness.rest();
    assert!(
        harness.live().is_empty() && harness.reported("InvalidSpec")[0].contains("retained-from")
    );
}
