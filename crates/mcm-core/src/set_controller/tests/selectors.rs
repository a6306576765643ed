//! A deployment whose selector changes, and a set that is relabelled.

use super::*;

fn select(harness: &mut Harness, labels: Value) {
    let template = json!({"metadata": {"labels": labels}, "spec": {"class": {"name": "b"}}});
    harness.change_deployment(json!({"selector": {"matchLabels": labels}, "template": template}));
}

fn changes() -> [Value; 3] {
    [json!({"zone": "z"}), json!({"name": "other"}), json!({"name": null, "pool": "p"})]
}

#[test]
fn a_change_of_selector_and_template_is_a_rollout_that_can_be_undone() {
    for strategy in [rolling(1, 0), json!({"type": "Recreate"}), in_place("Auto", 0, 1)] {
        for labels in changes() {
            let case = format!("{labels} under {strategy}");
            let mut harness = running_deployment(2, strategy.clone());
            let selector = harness.deployment().spec.selector;
            select(&mut harness, labels);
            harness.run_briefly();
            assert!(harness.all::<Machine>().len() <= 3, "{case}");
            harness.converge();
            assert_eq!((harness.sizes(["a", "b"]), harness.live().len()), ([0, 2], 2), "{case}");
            assert_stays_idle(&mut harness);

            harness.change_and_converge(json!({"rollbackTo": {"revision": 0}}));
            assert_eq!((harness.sizes(["a", "b"]), harness.live().len()), ([2, 0], 2), "{case}");
            assert_eq!(harness.deployment().spec.selector, selector, "{case}");

            harness.delete(Kind::MachineDeployment, POOL);
            harness.converge();
            assert_eq!(harness.all::<MachineSet>().len(), 0, "{case}");
        }
    }
}

#[test]
fn the_live_list_before_a_deletion_covers_machines_outside_the_selector() {
    for labels in changes() {
        let mut harness = rolling_deployment(2);
        let old = harness.live();
        // The set deletes the first machine, whatever the health of the second.
        harness.annotate(Kind::Machine, &old[0], json!({annotation::PRIORITY: "2"}));
        select(&mut harness, labels.clone());
        harness.converge_only(|machine| *machine.phase() == Phase::Unset);
        let new = harness.live().into_iter().find(|name| !old.contains(name)).unwrap();
        harness.set_phase(&new, "Running");
        harness.restart();
        harness.run(0);
        harness.lagging.insert(Kind::Machine);
        harness.set_phase(&old[1], "Unknown");
        harness.run_briefly();
        assert_eq!(harness.sizes(["a", "b"]), [2, 1], "{labels}");
    }
}

#[test]
fn a_relabelled_set_is_released_with_its_machines_and_a_warning() {
    let mut harness = rolling_deployment(2);
    let (set, names) = (harness.set_of("a").name().to_owned(), harness.live());
    harness.label(Kind::MachineSet, &set, json!({"name": "debug"}));
    harness.converge();
    assert!(harness.get::<MachineSet>(&set).unwrap().controller().is_none());
    assert!(harness.live().len() == 4 && names.iter().all(|name| harness.live().contains(name)));
    assert!(harness.reported("MachineSetReleased")[0].contains(&set));
}
