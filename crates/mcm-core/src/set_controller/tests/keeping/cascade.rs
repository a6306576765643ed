//! Deletions of a set or deployment in which the garbage collector takes part.

use super::*;
use crate::domain::retention::is_kept_from_cascade;
use crate::object::time::minutes;

fn published(bench: &Bench) -> Option<String> {
    bench.set_of("a").annotation(annotation::EFFECTIVE_RECLAIM_POLICY).map(str::to_owned)
}

#[test]
fn a_set_tells_the_machine_controller_that_it_retains() {
    let mut bench = retaining(1, 1);
    assert_eq!(published(&bench).as_deref(), Some("Retain"));
    bench.annotate(Kind::MachineDeployment, POOL, json!({annotation::RECLAIM_POLICY: "Delete"}));
    bench.rest();
    assert_eq!(published(&bench), None);
    assert_quiet(&mut bench);
}

#[test]
fn a_machine_released_in_a_foreground_deletion_is_marked_while_the_collector_may_delete_it() {
    for (case, in_foreground, is_collected) in
        [("background", false, false), ("released first", true, false), ("too late", true, true)]
    {
        let mut bench = retaining(1, 0);
        let (name, set) = (bench.live().remove(0), bench.set_of("a").name().to_owned());
        fail(&mut bench, &name);
        bench.rest();
        if in_foreground {
            let finalizers = [finalizer::MANAGER, finalizer::FOREGROUND_DELETION];
            bench.apply(Kind::MachineSet, &set, json!({"metadata": {"finalizers": finalizers}}));
        }
        bench.delete(Kind::MachineSet, &set);
        if is_collected {
            bench.delete(Kind::Machine, &name);
            bench.annotate(Kind::Machine, &name, json!({annotation::KEPT_FROM_CASCADE: bench.now}));
        }
        bench.rest();
        let machine = bench.get::<Machine>(&name).unwrap();
        assert!(is_retained(&machine) && machine.controller().is_none(), "{case}");
        assert_eq!(is_kept_from_cascade(&machine), in_foreground, "{case}");
        bench.advance(minutes(2));
        assert_eq!(is_kept_from_cascade(&bench.get(&name).unwrap()), is_collected, "{case}");
    }
}

#[test]
fn an_orphaning_that_nobody_saw_shows_in_a_released_child() {
    let forced = json!({"ownerReferences": null, "labels": {label::FORCE_DELETION: "True"}});
    let retained = json!({"ownerReferences": null, "labels": {label::RETAINED_FROM: POOL}});
    for (case, metadata, is_seen, is_orphaning) in [
        ("one child is released", json!({"ownerReferences": null}), false, true),
        ("none is", json!({}), false, false),
        ("one is retained", retained, false, false),
        ("Gardener's teardown", forced, false, false),
        ("the watch saw a plain deletion", json!({"ownerReferences": null}), true, false),
    ] {
        for (owner, child) in
            [(Kind::MachineSet, Kind::Machine), (Kind::MachineDeployment, Kind::MachineSet)]
        {
            let (mut bench, first) = if owner == Kind::MachineSet {
                let bench = running_set(2);
                let first = bench.live().remove(0);
                (bench, first)
            } else {
                let mut bench = running_deployment(1, rolling(1, 0));
                bench.roll_to("b");
                bench.converge();
                let first = bench.set_of("a").name().to_owned();
                (bench, first)
            };
            bench.requests.clear();
            // The watch of the children is late, too.
            bench.lagging.insert(child);
            bench.delete(owner, POOL);
            bench.apply(child, &first, json!({"metadata": metadata}));
            if !is_seen {
                bench.relist(owner);
            }
            bench.rest();
            assert_eq!(bench.count("delete") == 0, is_orphaning, "{case}, {owner:?}");
            if is_orphaning {
                assert_eq!(bench.json(owner, POOL), Value::Null, "{case}, {owner:?}");
            }
        }
    }
}
