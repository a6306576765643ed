//! When a drain may be forced, and what it does not wait for, in each of the three kinds of drain.

use super::drain::{add_stateful_pod, is_terminating, set_attached};
use super::*;
use crate::machine_controller::drain::remaining;
use crate::{Detail, Object};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Purpose {
    Deletion,
    Preservation,
    Update,
}

const PURPOSES: [Purpose; 3] = [Purpose::Deletion, Purpose::Preservation, Purpose::Update];

/// A running machine `m` with a drain timeout of 30 minutes and the pod `web`.
fn with_pod(pod: Value) -> MachineWorld {
    let metadata = json!({"annotations": {annotation::PRESERVE: "when-failed"}});
    let mut world =
        running_machine_with(json!({"metadata": metadata, "spec": {"drainTimeout": "30m"}}));
    world.add_pod("web", "m", pod);
    world
}

fn with_blocked_pod() -> MachineWorld {
    let mut world = with_pod(json!({}));
    world.refuse("evict", Cause::TooManyRequests);
    world
}

/// Triggers a drain, and does not run the engine.
fn trigger(world: &mut MachineWorld, purpose: Purpose) {
    match purpose {
        Purpose::Deletion => world.delete(Kind::Machine, "m"),
        Purpose::Preservation => {
            world.set_condition("m", "DiskPressure", "True", seconds(0));
            let current = json!({"phase": "Failed", "lastUpdateTime": stamp(world.now)});
            world.apply(Kind::Machine, "m", json!({"status": {"currentStatus": current}}));
        }
        Purpose::Update => {
            let labels =
                json!({label::CANDIDATE_FOR_UPDATE: "true", label::SELECTED_FOR_UPDATE: "true"});
            world.apply(Kind::Node, "node-m", json!({"metadata": {"labels": labels}}));
        }
    }
}

fn begin(world: &mut MachineWorld, purpose: Purpose) {
    trigger(world, purpose);
    world.run_until_idle();
}

fn is_drained(world: &MachineWorld, purpose: Purpose) -> bool {
    match purpose {
        Purpose::Deletion => world.cloud().vms.is_empty(),
        Purpose::Preservation => world.condition("m", "Preserved").to_string().contains("success"),
        Purpose::Update => world.phase("m") == Phase::InPlaceUpdating,
    }
}

#[track_caller]
fn assert_forced_in(world: &mut MachineWorld, wait: SignedDuration, case: impl std::fmt::Debug) {
    world.advance(wait - seconds(1));
    assert!(world.has(Kind::Pod, "web"), "{case:?}: too early");
    world.advance(seconds(1));
    assert!(!world.has(Kind::Pod, "web"), "{case:?}: too late");
}

fn tolerant() -> Value {
    json!({"spec": {"tolerations": [{"operator": "Exists"}]}})
}

#[test]
fn time_before_the_first_eviction_does_not_count_wherever_the_controller_dies() {
    for purpose in PURPOSES {
        for plans in 0.. {
            let mut world = with_blocked_pod();
            trigger(&mut world, purpose);
            world.run(plans);
            if world.count("evict") > 0 {
                break;
            }
            world.restart_after(minutes(60));
            assert_forced_in(&mut world, minutes(30), (purpose, plans));
        }
    }
}

#[test]
fn the_first_try_outlasts_a_restart_and_the_node() {
    let cases = PURPOSES.map(|purpose| (purpose, false));
    for (purpose, node_is_gone) in cases.into_iter().chain([(Purpose::Deletion, true)]) {
        let mut world = with_blocked_pod();
        trigger(&mut world, purpose);
        if node_is_gone {
            world.erase(Kind::Node, "node-m");
        }
        world.advance(minutes(20));
        world.restart();
        assert_forced_in(&mut world, minutes(10), (purpose, node_is_gone));
    }
}

#[test]
fn time_at_a_hook_or_without_a_list_of_pods_does_not_count() {
    let mut world = with_blocked_pod();
    world.change_machine("m", annotated(PRE_DRAIN_HOOK, ""));
    world.remove("m");
    world.advance(minutes(60));
    world.refuse("list Pod", Cause::InDoubt);
    world.change_machine("m", annotated(PRE_DRAIN_HOOK, Value::Null));
    world.advance(minutes(60));
    world.refused.pop();
    world.restart();
    assert_forced_in(&mut world, minutes(30), "a hook");
}

#[test]
fn an_earlier_drain_leaves_a_later_one_its_whole_timeout() {
    use Purpose::{Deletion, Preservation, Update};
    for (first, second) in [
        (Update, Deletion),
        (Preservation, Deletion),
        (Update, Preservation),
        (Preservation, Preservation),
    ] {
        let mut world = with_blocked_pod();
        begin(&mut world, first);
        world.advance(minutes(20));
        if first == second {
            world.set_condition("m", "DiskPressure", "False", seconds(0));
            world.advance(minutes(1));
        }
        trigger(&mut world, second);
        assert_forced_in(&mut world, minutes(30), (first, second));
    }
}

#[test]
fn the_time_that_a_node_is_dead_is_not_taken_from_the_kubelets_clock() {
    for purpose in PURPOSES {
        for (kind, status, age) in
            [("Ready", "False", 600), ("Ready", "False", -600), ("ReadonlyFilesystem", "True", 600)]
        {
            let mut world = with_blocked_pod();
            begin(&mut world, purpose);
            world.set_condition("m", kind, status, minutes(age));
            world.advance(minutes(3));
            world.restart();
            assert_forced_in(&mut world, minutes(2), (purpose, kind, age));
        }
    }
}

#[test]
fn a_node_that_recovered_unseen_is_dead_only_from_when_it_is_seen_again() {
    let mut world = with_blocked_pod();
    world.set_ready("m", "False");
    world.restart_after(minutes(60));
    world.set_condition("m", "Ready", "False", minutes(30));
    trigger(&mut world, Purpose::Deletion);
    assert_forced_in(&mut world, minutes(5), "dead a second time");
}

#[test]
fn a_failed_machine_is_forced_at_once_only_if_its_node_was_dead_meanwhile() {
    for (kind, status, forced) in [("Ready", "Unknown", true), ("DiskPressure", "True", false)] {
        let mut world = running_with_pod("web");
        world.set_condition("m", kind, status, seconds(0));
        world.advance(minutes(10));
        assert_eq!(world.phase("m"), Phase::Failed);
        if !forced {
            world.set_condition("m", "Ready", "False", minutes(60));
        }
        world.delete(Kind::Machine, "m");
        while world.phase("m") != Phase::Terminating {
            world.run(1);
        }
        world.restart_and_run();
        assert_eq!(!world.has(Kind::Pod, "web"), forced, "{kind}");
    }
}

#[test]
fn a_forced_drain_that_fails_is_tried_again_unless_the_deletion_has_the_label() {
    for purpose in PURPOSES {
        let mut world = with_blocked_pod();
        world.refuse("delete Pod", Cause::InDoubt);
        begin(&mut world, purpose);
        world.advance(minutes(40));
        assert!(!is_drained(&world, purpose) && world.count("delete Pod") > 1, "{purpose:?}");
        if purpose == Purpose::Deletion {
            world.assert_description("m", "Drain failed due to - refused by the test. Will retry");
            world.apply(Kind::Machine, "m", labelled("force-deletion", "True"));
        } else {
            world.refused.pop();
        }
        world.advance(seconds(10));
        assert!(is_drained(&world, purpose), "{purpose:?}");
    }
}

#[test]
fn a_terminating_condition_that_cannot_be_written_holds_no_drain_for_good() {
    let mut world = with_pod(json!({}));
    world.refuse("patch the status of Node", Cause::Rejected);
    world.remove("m");
    world.advance(minutes(30));
    assert!(is_terminating(&world, "web"));
}

#[test]
fn a_tolerating_pod_is_evicted_once_and_its_successor_is_left_alone() {
    for (purpose, restarts) in PURPOSES.into_iter().flat_map(|it| [(it, false), (it, true)]) {
        let mut world = with_pod(tolerant());
        begin(&mut world, purpose);
        assert!(is_terminating(&world, "web"), "{purpose:?}");
        if restarts {
            world.restart();
        }
        world.add_pod("successor", "m", tolerant());
        world.add_pod("raced", "m", json!({}));
        world.end_pod("web");
        assert!(is_terminating(&world, "raced") && !is_drained(&world, purpose), "{purpose:?}");
        world.end_pod("raced");
        assert!(is_drained(&world, purpose) && !is_terminating(&world, "successor"), "{purpose:?}");
    }
}

#[test]
fn a_pod_that_one_drain_has_spared_is_evicted_by_the_next() {
    for first in [Purpose::Update, Purpose::Preservation] {
        let mut world = with_pod(tolerant());
        begin(&mut world, first);
        world.add_pod("successor", "m", tolerant());
        world.end_pod("web");
        world.remove("m");
        assert!(is_terminating(&world, "successor"), "{first:?}");
    }
}

#[test]
fn a_pod_that_comes_while_the_cordon_is_lifted_is_evicted() {
    let mut world = with_pod(tolerant());
    world.remove("m");
    world.apply(Kind::Node, "node-m", json!({"spec": {"unschedulable": null}}));
    world.add_pod("second", "m", tolerant());
    world.run_until_idle();
    assert!(is_terminating(&world, "second"));
}

#[test]
fn pods_that_name_the_node_themselves_are_not_evicted_for_ever() {
    for purpose in PURPOSES {
        let mut world = with_pod(owned_by("ReplicaSet", "o"));
        begin(&mut world, purpose);
        for (evicted, successor) in [("web", "second"), ("second", "third")] {
            assert!(is_terminating(&world, evicted), "{purpose:?} {evicted}");
            world.add_pod(successor, "m", owned_by("ReplicaSet", "o"));
            world.end_pod(evicted);
        }
        assert!(is_drained(&world, purpose) && !is_terminating(&world, "third"), "{purpose:?}");
    }
}

#[test]
fn nothing_remains_after_a_forced_drain_whatever_comes_back() {
    let mut world = with_pod(owned_by("ReplicaSet", "o"));
    world.add_pod("held", "m", finalizers(&["a.example/b"]));
    let mut forced = annotated(PRE_TERMINATE_HOOK, "");
    forced["spec"] = json!({"drainTimeout": "0s"});
    world.change_machine("m", forced);
    world.remove("m");
    world.add_pod("pinned", "m", owned_by("ReplicaSet", "o"));
    world.add_pod("tolerant", "m", tolerant());
    world.add_pod("stranger", "m", json!({}));
    let decode =
        |name| Object::decode(Kind::Pod, &world.json(Kind::Pod, name).to_string()).unwrap();
    let pods = ["held", "pinned", "tolerant", "stranger"].map(decode);
    let left = remaining(Some(&world.node("m")), &pods);
    assert_eq!(Vec::from_iter(left.iter().map(|pod| pod.name())), ["stranger"]);
}

#[test]
fn only_a_toleration_of_the_cordon_spares_a_latecomer() {
    let key = taint::UNSCHEDULABLE;
    for (toleration, spared) in [
        (json!({"key": key, "operator": "Exists", "effect": "NoSchedule"}), true),
        (json!({"key": key}), true),
        (json!({"operator": "Exists", "effect": "NoSchedule"}), true),
        (json!({"operator": "Exists", "effect": "NoExecute"}), false),
        (json!({"key": key, "value": "true"}), false),
        (json!({"key": taint::PRESERVED, "operator": "Exists"}), false),
    ] {
        let mut world = with_pod(json!({}));
        world.remove("m");
        world.add_pod("late", "m", json!({"spec": {"tolerations": [toleration]}}));
        world.end_pod("web");
        assert_eq!(world.is_gone("m"), spared, "{toleration}");
        assert_eq!(is_terminating(&world, "late"), !spared, "{toleration}");
    }
}

#[test]
fn no_drain_waits_for_a_pod_whose_containers_have_ended() {
    for purpose in PURPOSES {
        for end in [
            json!({"status": {"phase": "Succeeded"}}),
            json!({"status": {"phase": "Failed"}}),
            json!({"metadata": {"deletionGracePeriodSeconds": 0}}),
        ] {
            let mut world = with_pod(finalizers(&["a.example/b"]));
            begin(&mut world, purpose);
            assert!(!is_drained(&world, purpose), "{purpose:?}");
            world.change(Kind::Pod, "web", end.clone());
            assert!(is_drained(&world, purpose), "{purpose:?} {end}");
        }
    }
}

#[test]
fn no_drain_waits_for_a_volume_that_a_pod_that_stays_keeps_attached() {
    for purpose in PURPOSES {
        for (mut stays, comes_late) in [(owned_by("DaemonSet", "o"), false), (tolerant(), true)] {
            let mut world = with_pod(json!({}));
            add_stateful_pod(&mut world, "web", "data", 0);
            set_attached(&mut world, &["data"]);
            if comes_late {
                begin(&mut world, purpose);
            }
            stays["spec"]["volumes"] = world.json(Kind::Pod, "web")["spec"]["volumes"].clone();
            world.add_pod("stays", "m", stays);
            if !comes_late {
                begin(&mut world, purpose);
            }
            world.end_pod("web");
            assert!(is_drained(&world, purpose), "{purpose:?} {comes_late}");
        }
    }
}

#[test]
fn a_pod_that_overstays_on_a_node_that_is_down_or_gone_is_no_failure() {
    for is_gone in [false, true] {
        let mut world = with_pod(json!({}));
        world.remove("m");
        if is_gone {
            world.erase(Kind::Node, "node-m");
        } else {
            world.set_ready("m", "Unknown");
        }
        world.advance(minutes(4));
        assert_eq!(world.state("m"), "Terminating Delete/Processing", "{is_gone}");
    }
}

#[test]
fn a_pod_that_waits_to_start_on_a_node_that_is_gone_holds_no_drain() {
    for (phase, holds) in [("Pending", false), ("Running", true)] {
        let mut world = with_pod(owned_by("ReplicaSet", "o"));
        world.apply(Kind::Pod, "web", json!({"status": {"phase": phase}}));
        world.delete(Kind::Machine, "m");
        world.erase(Kind::Node, "node-m");
        world.advance(seconds(10));
        assert_eq!(!is_drained(&world, Purpose::Deletion), holds, "{phase}");
    }
}

#[test]
fn the_first_try_is_forgotten_once_the_node_is_empty() {
    let is_stored =
        |world: &MachineWorld| world.json(Kind::Machine, "m").to_string().contains("DrainStarted");
    for purpose in PURPOSES {
        let mut world = with_blocked_pod();
        world.change_machine("m", annotated(PRE_TERMINATE_HOOK, ""));
        begin(&mut world, purpose);
        assert!(is_stored(&world), "{purpose:?}");
        world.end_pod("web");
        assert!(!is_stored(&world), "{purpose:?}");
    }
}

#[test]
fn a_node_that_opens_again_after_a_forced_drain_gives_its_new_pods_the_whole_timeout() {
    for plans_before_a_kill in 0..8 {
        let mut world = with_blocked_pod();
        world.change_machine("m", annotated(PRE_TERMINATE_HOOK, ""));
        world.remove("m");
        assert_forced_in(&mut world, minutes(30), "the first drain");
        world.apply(Kind::Node, "node-m", json!({"spec": {"unschedulable": null}}));
        world.add_pod("web", "m", json!({}));
        world.run(plans_before_a_kill);
        world.restart();
        world.change_machine("m", annotated(PRE_TERMINATE_HOOK, Value::Null));
        assert_forced_in(&mut world, minutes(30), plans_before_a_kill);
    }
}

#[test]
fn a_refused_eviction_is_a_failure_only_if_it_lasts_until_a_person_acts() {
    use Cause::{InDoubt, Rejected};
    use Detail::{DisruptionBudget, NamespaceTerminating, SeveralBudgets};
    let both = "pod default/web cannot be evicted while more than one disruption budget selects \
                it (default/a, default/b)";
    for (cause, detail, fails, words) in [
        (Rejected, Some(NamespaceTerminating), false, "default/web to go with its namespace"),
        (Rejected, Some(DisruptionBudget), false, "by disruption budget default/a"),
        (InDoubt, Some(SeveralBudgets), true, both),
        (InDoubt, None, false, "refused by the test"),
        (Rejected, None, true, "refused by the test"),
    ] {
        for purpose in PURPOSES {
            let mut world = with_pod(json!({}));
            for name in ["a", "b"] {
                world.apply(Kind::PodDisruptionBudget, name, json!({"spec": {"selector": {}}}));
            }
            world.refuse("evict", cause);
            world.detail = detail;
            begin(&mut world, purpose);
            world.advance(minutes(1));
            let case = format!("{purpose:?} {cause:?} {detail:?}");
            if purpose == Purpose::Preservation {
                assert_eq!(world.condition("m", "Preserved")["status"] == "False", fails, "{case}");
            } else {
                world.assert_description("m", words);
                let fails = fails && purpose == Purpose::Deletion;
                assert_eq!(world.state("m").ends_with("Failed"), fails, "{case}");
            }
            if words == both {
                let event = world.reported("DrainBlocked")[0];
                assert!(event.contains("(default/a, default/b)"), "{case}");
            }
        }
    }
}
