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
    let mut bench = running_deployment(1, rolling(1, 0));
    bench.roll_to("b");
    bench.converge();
    bench.annotate(Kind::MachineDeployment, POOL, all_annotations());
    bench.change_deployment(json!({"rollbackTo": {"revision": 1}}));
    bench.converge();
    assert_eq!(
        (bench.sizes(["a", "b"]), copy_on(&bench.deployment())),
        ([1, 0], all_annotations())
    );
    assert!(bench.all::<MachineSet>().iter().all(|set| copy_on(set) == all_annotations()));

    let removal = KEYS.into_iter().map(|key| (key, Value::Null)).collect();
    bench.annotate(Kind::MachineDeployment, POOL, removal);
    bench.rest();
    assert!(bench.all::<MachineSet>().iter().all(|set| copy_on(set) == json!({})));
    assert_eq!(bench.reported("InvalidAnnotation"), [""; 0]);
    assert_quiet(&mut bench);
}

#[test]
fn a_deployment_takes_those_that_it_lacks_from_a_set_that_it_adopts() {
    let mut bench = bench();
    let metadata = json!({"labels": {"name": POOL}, "annotations": all_annotations()});
    bench.apply(Kind::MachineSet, "restored", merged(group(1), json!({"metadata": metadata})));
    let own = json!({annotation::MAX_RETAINED_MACHINES: "7"});
    let deployment = json!({"metadata": {"annotations": own}, "spec": {"strategy": rolling(1, 0)}});
    bench.apply(Kind::MachineDeployment, POOL, merged(group(1), deployment));
    bench.converge();
    let want = merged(all_annotations(), own);
    assert_eq!([copy_on(&bench.deployment()), copy_on(&bench.set_of("a"))], [want.clone(), want]);
}

#[test]
fn a_policy_that_no_cache_has_seen_keeps_the_machine() {
    for set_is_deleted in [false, true] {
        let mut bench = running_deployment(1, rolling(1, 0));
        let (names, set) = (bench.live(), bench.set_of("a"));
        bench.lagging.insert(Kind::MachineDeployment);
        bench.refuse("patch MachineSet");
        bench.refuse("get MachineDeployment");
        bench.annotate(
            Kind::MachineDeployment,
            POOL,
            json!({annotation::RECLAIM_POLICY: "Retain"}),
        );
        fail(&mut bench, &names[0]);
        if set_is_deleted {
            bench.delete(Kind::MachineSet, set.name());
        }
        bench.rest();
        bench.refused.pop();
        bench.advance(seconds(60));
        assert_eq!((retained(&bench), bench.count("delete")), (names, 0));
    }
}

#[test]
fn an_invalid_value_is_reported_with_the_valid_ones_and_deletes_nothing() {
    let mut bench = running_deployment(3, rolling(1, 0));
    let mistakes = KEYS.into_iter().zip(["delete", "-1", "two", "yes"]).collect();
    bench.annotate(Kind::MachineDeployment, POOL, mistakes);
    bench.live().iter().for_each(|name| fail(&mut bench, name));
    bench.converge();
    assert_eq!((retained(&bench).len(), waiting(&bench).len(), bench.count("delete")), (2, 1, 0));
    let warnings = bench.reported("InvalidAnnotation");
    assert_eq!(warnings.len(), KEYS.len());
    for (warning, key) in warnings.iter().zip(KEYS) {
        assert!(warning.starts_with(key) && warning.contains("Valid values are"), "{warning}");
    }
}

#[test]
fn a_template_whose_machines_would_leave_at_once_is_invalid() {
    let mut bench = bench();
    let template = json!({"metadata": {"labels": {label::RETAINED_FROM: POOL}}});
    bench.apply(Kind::MachineSet, POOL, merged(group(1), json!({"spec": {"template": template}})));
    bench.rest();
    assert!(bench.live().is_empty() && bench.reported("InvalidSpec")[0].contains("retained-from"));
}
