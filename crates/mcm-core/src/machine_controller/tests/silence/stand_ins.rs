//! One silent machine, below the threshold of the outage brake.

use super::*;

/// Two machines, of which `a` has just asked for a stand-in.
fn overdue() -> MachineWorld {
    let mut world = pool(2, 1, |_| {});
    world.advance(minutes(10));
    assert_eq!(world.awaiting(), ["a"]);
    world
}

#[test]
fn a_silent_machine_asks_at_its_timeout_and_fails_a_minute_after_its_stand_in_has_joined() {
    let mut world = pool(2, 1, |_| {});
    world.advance(seconds(599));
    assert_eq!(world.awaiting(), NOBODY);
    world.advance(seconds(1));
    assert_eq!((world.awaiting(), world.reported("StandInRequested").len()), (vec!["a".into()], 1));

    world.add_stand_in("a", STAND_IN);
    world.advance(minutes(15));
    world.register(STAND_IN);
    world.advance(seconds(59));
    assert_eq!(world.failed(), NOBODY);
    world.advance(seconds(1));
    assert_eq!(world.failed(), ["a"]);
}

#[test]
fn the_head_start_is_no_longer_than_the_health_timeout() {
    let mut world = pool(2, 1, |settings| settings.health_timeout = seconds(20));
    world.advance(seconds(20));
    world.add_joined_stand_in("a", STAND_IN);
    world.advance(seconds(19));
    assert_eq!(world.failed(), NOBODY);
    world.advance(seconds(1));
    assert_eq!(world.failed(), ["a"]);
}

#[test]
fn the_machine_stays_while_no_stand_in_works() {
    let cases: [(&str, WorldEdit); 5] = [
        ("it never joins", |w| w.add_stand_in("a", STAND_IN)),
        ("it gets no VM", |w| {
            w.fail("CreateMachine", Code::Internal);
            w.add_stand_in("a", STAND_IN);
        }),
        ("it falls silent too", |w| {
            w.add_joined_stand_in("a", STAND_IN);
            w.set_ready(STAND_IN, "Unknown");
        }),
        ("it does so, unseen by the watch", |w| {
            w.add_joined_stand_in("a", STAND_IN);
            w.lagging.insert(Kind::Node);
            w.set_ready(STAND_IN, "Unknown");
        }),
        ("it is deleted", |w| {
            w.add_joined_stand_in("a", STAND_IN);
            w.remove(STAND_IN);
        }),
    ];
    for (case, edit) in cases {
        let mut world = overdue();
        edit(&mut world);
        world.advance(minutes(60));
        world.restart();
        world.advance(minutes(60));
        assert_eq!(world.phase("a"), Phase::Unknown, "{case}");
    }
}

#[test]
fn a_machine_that_returns_first_stays_and_withdraws_its_request() {
    for is_seen in [true, false] {
        let mut world = overdue();
        world.add_joined_stand_in("a", STAND_IN);
        world.advance(seconds(59));
        if !is_seen {
            world.lagging.insert(Kind::Node);
        }
        world.set_ready("a", "True");
        world.advance(minutes(30));
        assert_eq!((world.phase("a"), world.awaiting().len()), (Phase::Running, 0));
        assert_eq!(world.node("a").annotation(annotation::HELD_FOR), None);
    }
}

#[test]
fn a_node_that_returns_with_trouble_gets_a_new_timeout_and_needs_no_stand_in() {
    let mut world = overdue();
    world.add_stand_in("a", STAND_IN);
    world.set_ready("a", "False");
    assert_eq!(world.awaiting(), NOBODY);
    world.remove(STAND_IN);
    world.advance(seconds(599));
    assert_eq!(world.failed(), NOBODY);
    world.advance(seconds(1));
    assert_eq!(world.failed(), ["a"]);
}

#[test]
fn a_pool_without_room_replaces_the_old_machine_first_unless_no_node_reports() {
    for (silent, want) in [(1, Phase::Failed), (2, Phase::Unknown)] {
        let mut world = pool(2, silent, |_| {});
        world.advance(minutes(10));
        world.fail("CreateMachine", Code::ResourceExhausted);
        world.add_stand_in("a", STAND_IN);
        world.advance(minutes(5));
        assert_eq!(world.phase("a"), want);
        if silent == 2 {
            // Gardener's autoscaler would take the state `Failed` for a failed scale-up.
            let want = "CrashLoopBackOff Create/Processing ResourceExhausted";
            assert_eq!(world.state(STAND_IN), want);
            world.set_ready("b", "True");
            world.advance(minutes(2));
            assert_eq!(world.failed(), ["a"]);
        }
    }
}

#[test]
fn a_stand_in_gives_up_before_the_autoscaler_would_notice_it() {
    let mut world = overdue();
    world.add_stand_in("a", STAND_IN);
    world.advance(MachineSettings::default().autoscaler_provision_time - seconds(1));
    assert_eq!(world.failed(), [STAND_IN]);
}

#[test]
fn no_stand_in_is_needed_where_silence_is_not_the_only_evidence_or_the_vm_is_kept() {
    let cases: [(&str, WorldEdit); 4] = [
        ("its Node reports trouble", |w| w.set_ready("a", "False")),
        ("its VM has vanished", |w| w.cloud().vms.retain(|_, name| name != "a")),
        ("it is preserved on request", |w| {
            w.change_machine("a", annotated(annotation::PRESERVE, "when-failed"));
        }),
        ("it is preserved automatically", |w| {
            w.change(Kind::MachineSet, "set", json!({"spec": {"autoPreserveFailedMachineMax": 1}}));
        }),
    ];
    for (case, edit) in cases {
        let mut world = pool(2, 1, |_| {});
        edit(&mut world);
        world.advance(minutes(10));
        assert_eq!(world.failed(), ["a"], "{case}");
        assert_eq!(world.reported("StandInRequested"), NOBODY, "{case}");
    }
}

#[test]
fn only_as_many_skip_the_stand_in_as_can_be_preserved() {
    let mut world = pool(4, 2, |it| it.max_concurrent_replacements = "2".parse().unwrap());
    world.change(Kind::MachineSet, "set", json!({"spec": {"autoPreserveFailedMachineMax": 1}}));
    world.advance(minutes(11));
    assert_eq!((world.failed(), world.awaiting()), (vec!["a".into()], vec!["b".into()]));
}

#[test]
fn a_machine_that_opts_out_of_preservation_needs_its_stand_in() {
    let mut world = pool(2, 1, |_| {});
    world.change(Kind::MachineSet, "set", json!({"spec": {"autoPreserveFailedMachineMax": 1}}));
    world.change_machine("a", annotated(annotation::PRESERVE, "false"));
    world.advance(minutes(11));
    assert_eq!((world.failed().len(), world.awaiting().len()), (0, 1));
}

#[test]
fn a_missing_node_is_silence_too() {
    let mut world = pool(2, 0, |_| {});
    world.restart();
    world.erase(Kind::Node, "node-a");
    world.advance(minutes(11));
    assert_eq!((world.failed().len(), world.awaiting().len()), (0, 1));
}

#[test]
fn the_replacement_limit_counts_a_pair_once() {
    for (limit, want) in [("1", &["a"][..]), ("2", &["a", "b"])] {
        let mut world = pool(8, 1, |it| it.max_concurrent_replacements = limit.parse().unwrap());
        world.advance(minutes(10));
        world.add_stand_in("a", STAND_IN);
        world.set_ready("b", "Unknown");
        world.advance(minutes(1));
        world.set_ready("c", "Unknown");
        world.restart();
        world.advance(minutes(12));
        assert_eq!(world.awaiting(), want, "a limit of {limit}");
    }
}

#[test]
fn without_an_answer_from_the_set_controller_it_fails_late_and_a_late_answer_undoes_that() {
    for (timeout, patience) in [(minutes(10), minutes(10)), (minutes(1), minutes(5))] {
        let mut world = pool(2, 1, |settings| settings.health_timeout = timeout);
        world.advance(timeout + patience - seconds(1));
        assert_eq!(world.failed(), NOBODY);
        world.advance(seconds(1));
        assert_eq!(world.failed(), ["a"]);

        world.change_machine("a", annotated(STAND_IN_TRY, "s,1"));
        world.advance(minutes(60));
        assert_eq!((world.failed().len(), world.awaiting().len()), (0, 1));
    }
}

#[test]
fn a_stand_in_that_joined_while_no_controller_ran_gets_no_machine_failed_at_once() {
    let mut world = overdue();
    world.add_joined_stand_in("a", STAND_IN);
    world.restart_after(minutes(60));
    world.advance(seconds(30));
    assert_eq!(world.failed(), NOBODY);
    world.advance(minutes(5));
    assert_eq!(world.failed(), ["a"]);
}

#[test]
fn a_stand_in_goes_ahead_of_the_creations_that_wait_in_line() {
    let mut world = pool(2, 1, |settings| {
        (settings.max_concurrent_driver_calls, settings.driver_timeout) = (3, minutes(5));
    });
    world.advance(minutes(10));
    world.hang("CreateMachine slow");
    (0..8).for_each(|number| world.add(&format!("slow-{number}"), json!({})));
    world.add_stand_in("a", STAND_IN);
    assert_eq!(world.phase(STAND_IN), Phase::Unset);
    world.advance(minutes(6));
    assert_eq!(world.phase(STAND_IN), Phase::Pending);
}

#[test]
fn a_failure_lists_neither_machines_nor_nodes_unless_a_watch_is_late() {
    for late in [None, Some(Kind::Machine), Some(Kind::Node)] {
        let mut world = pool(2, 1, |_| {});
        world.requests.clear();
        world.advance(minutes(10));
        world.add_joined_stand_in("a", STAND_IN);
        world.lagging.extend(late);
        world.advance(seconds(65));
        assert_eq!(world.failed(), ["a"], "{late:?}");
        for kind in [Kind::Machine, Kind::Node] {
            let is_list = |it: &crate::Request| matches!(it, crate::Request::List(scope) if scope.kind() == kind);
            assert_eq!(
                world.requests.iter().any(is_list),
                late == Some(kind),
                "{late:?}, {kind:?}"
            );
        }
    }
}
