//! A deployment whose selector changes, and a set that is relabelled.

use super::*;

fn select(bench: &mut Bench, labels: Value) {
    let template = json!({"metadata": {"labels": labels}, "spec": {"class": {"name": "b"}}});
    bench.change_deployment(json!({"selector": {"matchLabels": labels}, "template": template}));
}

fn changes() -> [Value; 3] {
    [json!({"zone": "z"}), json!({"name": "other"}), json!({"name": null, "pool": "p"})]
}

#[test]
fn a_change_of_selector_and_template_is_a_rollout_that_can_be_undone() {
    for strategy in [rolling(1, 0), json!({"type": "Recreate"}), in_place("Auto", 0, 1)] {
        for labels in changes() {
            let case = format!("{labels} under {strategy}");
            let mut bench = running_deployment(2, strategy.clone());
            let selector = bench.deployment().spec.selector;
            select(&mut bench, labels);
            bench.rest();
            assert!(bench.all::<Machine>().len() <= 3, "{case}");
            bench.converge();
            assert_eq!((bench.sizes(["a", "b"]), bench.live().len()), ([0, 2], 2), "{case}");
            assert_quiet(&mut bench);

            bench.change_deployment(json!({"rollbackTo": {"revision": 0}}));
            bench.converge();
            assert_eq!((bench.sizes(["a", "b"]), bench.live().len()), ([2, 0], 2), "{case}");
            assert_eq!(bench.deployment().spec.selector, selector, "{case}");

            bench.delete(Kind::MachineDeployment, POOL);
            bench.converge();
            assert_eq!(bench.all::<MachineSet>().len(), 0, "{case}");
        }
    }
}

#[test]
fn the_live_list_before_a_deletion_covers_machines_outside_the_selector() {
    for labels in changes() {
        let mut bench = running_deployment(2, rolling(1, 0));
        let old = bench.live();
        // The set gives up the first machine, whatever the health of the second.
        bench.annotate(Kind::Machine, &old[0], json!({annotation::PRIORITY: "2"}));
        select(&mut bench, labels.clone());
        bench.converge_only(|machine| *machine.phase() == Phase::Unset);
        let new = bench.live().into_iter().find(|name| !old.contains(name)).unwrap();
        bench.set_phase(&new, "Running");
        bench.restart();
        bench.run(0);
        bench.lagging.insert(Kind::Machine);
        bench.set_phase(&old[1], "Unknown");
        bench.rest();
        assert_eq!(bench.sizes(["a", "b"]), [2, 1], "{labels}");
    }
}

#[test]
fn a_relabelled_set_is_released_with_its_machines_and_a_warning() {
    let mut bench = running_deployment(2, rolling(1, 0));
    let (set, names) = (bench.set_of("a").name().to_owned(), bench.live());
    bench.apply(Kind::MachineSet, &set, json!({"metadata": {"labels": {"name": "debug"}}}));
    bench.converge();
    assert!(bench.get::<MachineSet>(&set).unwrap().controller().is_none());
    assert!(bench.live().len() == 4 && names.iter().all(|name| bench.live().contains(name)));
    assert!(bench.reported("MachineSetReleased")[0].contains(&set));
}
