//! The requests that the machine controller saves, which must change no outcome.

use super::*;
use crate::domain::hold::{self, HoldReason};
use crate::store::READS;

#[test]
fn one_machines_life_costs_the_same_in_a_pool_of_any_size() {
    let [small, large] = [5, 60].map(|size| {
        let mut world = world();
        world.apply(Kind::MachineSet, "set", json!({"metadata": {"uid": "set"}}));
        for number in 0..size {
            world.add_running(&format!("other-{number}"), owned_by("MachineSet", "set"));
        }
        // A sweep reads the whole pool. This one puts the next off for ten seconds.
        world.advance(seconds(20));
        world.remove("other-0");
        let before = READS.get();
        world.add_running("m", owned_by("MachineSet", "set"));
        world.add_pod("web", "m", json!({}));
        world.remove("m");
        world.end_pod("web");
        world.advance(seconds(2));
        assert!(world.is_gone("m"));
        READS.get() - before
    });
    assert_eq!(small, large);
}

#[test]
fn a_drain_leaves_its_last_list_of_pods_to_the_guard_unless_a_hook_comes_between() {
    for (fields, lists, vms) in [(json!({}), 2, 0), (annotated(PRE_TERMINATE_HOOK, ""), 2, 1)] {
        let mut world = running_machine_with(fields);
        world.add_pod("web", "m", json!({}));
        world.remove("m");
        assert_eq!((world.count("list Pod"), world.evictions_and_vms()), (1, (1, 1)));
        world.end_pod("web");
        assert_eq!((world.count("list Pod"), world.cloud().vms.len()), (lists, vms));
    }
}

#[test]
fn a_new_node_is_held_by_the_first_write_if_its_set_is_being_rolled_to() {
    for (is_announced, has_old_machine, want) in
        [(true, true, true), (true, false, false), (false, true, false)]
    {
        let mut world = world();
        for name in ["old", "new"] {
            let mut set = owned_by("MachineDeployment", "pool");
            set["metadata"]["uid"] = name.into();
            world.apply(Kind::MachineSet, name, set);
        }
        let announcement = annotated(annotation::HOLD_NEW_NODES, is_announced.then_some("true"));
        world.apply(Kind::MachineSet, "new", announcement);
        if has_old_machine {
            world.add_running("before", owned_by("MachineSet", "old"));
        }
        world.add_running("m", owned_by("MachineSet", "new"));
        let is_held = hold::is_held_for(&world.node("m"), &world.machine("m"), HoldReason::Rollout);
        let outcome = (is_held, world.count("patch Node node-m"));
        assert_eq!(outcome, (want, 1), "{is_announced}, {has_old_machine}");
    }
}

#[test]
fn a_machine_of_a_deleted_set_gets_that_reason_although_the_sets_watch_lags() {
    use crate::DisruptionReason::{Deleted, OwnerDeleted};
    for (failure, lasts, want) in [
        (None, 0, OwnerDeleted),
        (Some(Cause::InDoubt), 10, OwnerDeleted),
        (Some(Cause::InDoubt), 31, Deleted),
        (Some(Cause::Rejected), 0, Deleted),
    ] {
        let mut world = world();
        world.apply(
            Kind::MachineSet,
            "set",
            json!({"metadata": {"uid": "set", "finalizers": ["f"]}}),
        );
        let mut fields = owned_by("MachineSet", "set");
        json_patch::merge(&mut fields, &annotated(PRE_DRAIN_HOOK, ""));
        world.add_running("m", fields);
        world.lagging.insert(Kind::MachineSet);
        world.delete(Kind::MachineSet, "set");
        failure.into_iter().for_each(|cause| world.refuse("get MachineSet", cause));
        world.remove("m");
        world.advance(seconds(lasts));
        world.stop_refusing_and_wait(seconds(10));
        let stored = crate::domain::disruption::Disruption::stored_on(&world.machine("m"));
        assert_eq!(stored.map(|it| it.reason), Some(want), "{failure:?} for {lasts} s");
    }
}

#[test]
fn a_long_listing_is_repeated_less_often_for_machines_that_go() {
    for (vms, interval) in [(0, 10), (1000, 50)] {
        let mut world = running_machine();
        world.add_running("second", json!({}));
        let strays = (0..vms).map(|number| (format!("cloud:///stray-{number}"), String::new()));
        world.cloud().vms.extend(strays);
        world.advance(minutes(1));
        world.remove("m");
        let listings = world.called("ListMachines").len();
        world.remove("second");
        assert!(world.is_gone("second"));
        world.advance(seconds(interval - 1));
        assert_eq!(world.called("ListMachines").len(), listings, "{vms}");
        world.advance(seconds(2));
        assert_eq!(world.called("ListMachines").len(), listings + 1, "{vms}");
    }
}

#[test]
fn the_sign_of_a_twin_repeats_even_a_long_listing_within_ten_seconds() {
    let mut world = running_machine();
    world.add_running("second", json!({}));
    let strays = (0..1000).map(|number| (format!("cloud:///stray-{number}"), String::new()));
    world.cloud().vms.extend(strays);
    world.advance(minutes(1));
    world.remove("second");
    let listings = world.called("ListMachines").len();
    world.change_machine("m", json!({"spec": {"providerID": "cloud:///twin"}}));
    world.advance(seconds(11));
    assert_eq!(world.called("ListMachines").len(), listings + 1);
}
