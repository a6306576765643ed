//! Deletions of a set or deployment in which the garbage collector takes part.

use super::*;
use crate::domain::retention::has_cascade_mark;

fn published(harness: &Harness) -> Option<String> {
    harness.set_of("a").annotation(annotation::EFFECTIVE_RECLAIM_POLICY).map(str::to_owned)
}

#[test]
fn a_set_publishes_its_effective_reclaim_policy() {
    let (mut harness, _) = retaining(1, 1);
    assert_eq!(published(&harness).as_deref(), Some("Retain"));
    harness.annotate_deployment(json!({annotation::RECLAIM_POLICY: "Delete"}));
    harness.run_briefly();
    assert_eq!(published(&harness), None);
    assert_stays_idle(&mut harness);
}

#[test]
fn a_machine_released_in_a_foreground_deletion_is_marked_while_the_collector_may_delete_it() {
    for (case, in_foreground, is_collected) in
        [("background", false, false), ("released first", true, false), ("too late", true, true)]
    {
        let (mut harness, _) = retaining(1, 0);
        let (name, set) = (harness.live().remove(0), harness.set_of("a").name().to_owned());
        fail_and_run(&mut harness, &name);
        if in_foreground {
            let finalizers = [finalizer::MANAGER, finalizer::FOREGROUND_DELETION];
            harness.apply(Kind::MachineSet, &set, json!({"metadata": {"finalizers": finalizers}}));
        }
        harness.delete(Kind::MachineSet, &set);
        if is_collected {
            harness.delete(Kind::Machine, &name);
            let mark = json!({annotation::KEPT_FROM_CASCADE: harness.now});
            harness.annotate(Kind::Machine, &name, mark);
        }
        harness.run_briefly();
        let machine = harness.get::<Machine>(&name).unwrap();
        assert!(is_retained(&machine) && machine.controller().is_none(), "{case}");
        assert_eq!(has_cascade_mark(&machine), in_foreground, "{case}");
        harness.advance(minutes(2));
        assert_eq!(has_cascade_mark(&harness.get(&name).unwrap()), is_collected, "{case}");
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
        for (owner, child) in OWNER_AND_CHILD {
            let mut harness =
                if owner == Kind::MachineSet { running_set(2) } else { rolling_deployment(1) };
            let mut first = harness.live().remove(0);
            if owner == Kind::MachineDeployment {
                harness.roll_and_converge("b");
                first = harness.set_of("a").name().to_owned();
            }
            harness.requests.clear();
            // The watch of the children is late, too.
            harness.lagging.insert(child);
            harness.delete(owner, POOL);
            harness.apply(child, &first, json!({"metadata": metadata}));
            if !is_seen {
                harness.relist(owner);
            }
            harness.run_briefly();
            assert_eq!(harness.count("delete") == 0, is_orphaning, "{case}, {owner:?}");
            if is_orphaning {
                assert_eq!(harness.json(owner, POOL), Value::Null, "{case}, {owner:?}");
            }
        }
    }
}
