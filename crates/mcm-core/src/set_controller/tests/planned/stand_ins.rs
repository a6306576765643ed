//! A pair of a machine and its stand-in, when it meets failures, scaling and rollouts.

use super::*;

type Ask = fn(&mut Harness, &str);

/// The two ways in which a machine comes to need a stand-in.
const ASKS: [(&str, Ask); 2] =
    [("requested", Harness::request_replacement), ("silent", Harness::fall_silent)];

/// Three machines and a stand-in for the middle one.
fn pair(ask: Ask) -> (Harness, Vec<String>, String) {
    let (mut harness, names) = plain_pool(3);
    ask(&mut harness, &names[1]);
    let stand_in = harness.only_stand_in();
    (harness, names, stand_in)
}

#[test]
fn both_nodes_are_held() {
    for (case, ask) in ASKS {
        let (mut harness, names, stand_in) = pair(ask);
        harness.step_machine(&harness.get(&stand_in).unwrap());
        harness.run_briefly();
        let mut both = [names[1].clone(), stand_in];
        both.sort();
        assert_eq!(harness.held(), both, "{case}");
        assert_eq!(harness.gauge("mcm_machine_set_stand_ins"), 1.0, "{case}");
    }
}

#[test]
fn a_failed_stand_in_costs_no_old_machine_and_the_tries_back_off_across_restarts() {
    for (case, ask) in ASKS {
        let (mut harness, names, _) = pair(ask);
        for wait in [10, 20, 40, 80, 160, 320, 600, 600] {
            harness.enter(&harness.only_stand_in(), "Failed", "Create");
            harness.run_until_idle();
            harness.step_machines(Machine::is_deleting);
            harness.restart();
            harness.advance(seconds(wait - 1));
            assert_eq!(harness.live(), names, "{case}, {wait} s");
            harness.advance(seconds(1));
            assert_eq!(harness.live().len(), 4, "{case}, {wait} s");
        }
        assert_eq!(harness.reported("StandInFailed").len(), 8, "{case}");
    }
}

#[test]
fn a_stand_ins_failure_stays_out_of_the_failed_machines() {
    for (case, ask) in ASKS {
        let (mut harness, _, stand_in) = pair(ask);
        for (phase, operation) in [("CrashLoopBackOff", "Create"), ("Failed", "Create")] {
            harness.enter(&stand_in, phase, operation);
            harness.run_briefly();
            for (kind, name) in
                [(Kind::MachineDeployment, POOL), (Kind::MachineSet, harness.set_of("a").name())]
            {
                let status = &harness.json(kind, name)["status"];
                assert_eq!(status["replicas"], 4, "{case}, {phase}");
                let failed = status["failedMachines"].as_array();
                assert!(failed.is_none_or(Vec::is_empty), "{case}, {phase}: {status}");
            }
            assert_eq!(harness.condition("ReplicaFailure"), None, "{case}, {phase}");
        }
    }
}

#[test]
fn stand_ins_for_a_whole_pool_trip_no_freeze() {
    let (mut harness, names) = plain_pool(5);
    names.iter().for_each(|name| harness.fall_silent(name));
    harness.restart();
    harness.advance(minutes(5));
    assert_eq!((harness.stand_ins().len(), harness.live().len()), (5, 10));
    assert_eq!(harness.reported("FrozeMachineSet"), NOBODY);
}

#[test]
fn stand_ins_that_cannot_be_deleted_do_not_pile_up() {
    let (mut harness, names, stand_in) = pair(Harness::request_replacement);
    harness.enter(&stand_in, "Failed", "Create");
    harness.advance(minutes(60));
    assert_eq!((harness.live(), harness.deleted()), (names, vec![stand_in]));
}

#[test]
fn a_scale_down_takes_one_of_the_pair_before_any_other() {
    for ((case, ask), has_joined) in ASKS.into_iter().flat_map(|it| [(it, false), (it, true)]) {
        let (mut harness, names, stand_in) = pair(ask);
        if has_joined {
            harness.join(&stand_in);
        }
        harness.change_deployment(json!({"replicas": 2}));
        harness.converge_only(is_reachable);
        assert_eq!(harness.live(), [&*names[0], &*names[2]], "{case}, joined: {has_joined}");
        harness.assert_settled_at(2);
    }
}

#[test]
fn a_scale_up_does_not_count_the_stand_in() {
    for (case, ask) in ASKS {
        let (mut harness, _, stand_in) = pair(ask);
        harness.change_and_run(json!({"replicas": 4}));
        assert_eq!((harness.live().len(), harness.only_stand_in()), (5, stand_in), "{case}");
    }
}

#[test]
fn a_rollout_takes_the_work_over_within_the_shared_surge() {
    let (mut harness, ..) = pair(Harness::request_replacement);
    harness.roll_to("b");
    assert_eq!(harness.converge_and_measure(), (4, 3));
    assert_eq!(harness.live_of("b").len(), 3);
    harness.assert_settled_at(3);
}

#[test]
fn a_rollout_removes_a_silent_machine_and_its_stand_in() {
    let (mut harness, ..) = pair(Harness::fall_silent);
    harness.roll_to("b");
    harness.converge_only(is_reachable);
    assert_eq!(harness.live_of("b").len(), 3);
    harness.assert_settled_at(3);
}

#[test]
fn the_stand_in_takes_the_place_of_an_original_that_a_person_deletes() {
    for (case, ask) in ASKS {
        let (mut harness, names, stand_in) = pair(ask);
        harness.delete(Kind::Machine, &names[1]);
        harness.converge();
        assert!(harness.live().contains(&stand_in), "{case}");
        assert_eq!(harness.count("create Machine "), 4, "{case}");
        harness.assert_settled_at(3);
    }
}

#[test]
fn the_replica_that_the_autoscaler_removes_with_an_unjoined_stand_in_is_put_back_once() {
    for ((case, ask), plans) in (0..6).flat_map(|n| ASKS.map(|ask| (ask, n))) {
        let (mut harness, names, stand_in) = pair(ask);
        let listed = json!({TRIGGER_DELETION: format!("{stand_in}~{}", harness.now)});
        let change = json!({"metadata": {"annotations": listed}, "spec": {"replicas": 2}});
        harness.apply(Kind::MachineDeployment, POOL, change);
        harness.run(plans);
        harness.restart_and_run();
        let outcome = (harness.deployment().spec.replicas, harness.survivors(&names));
        assert_eq!(outcome, (3, names), "{case}, killed after {plans} plans");
        assert_eq!(harness.reported("ReplicaReturned").len(), 1, "{case}");
    }
}

#[test]
fn a_forged_annotation_makes_no_stand_in() {
    let (mut harness, names) = plain_pool(2);
    harness.annotate(Kind::Machine, &names[0], json!({REPLACES: names[1]}));
    harness.converge();
    assert_eq!(harness.live(), names);
}

#[test]
fn a_failed_stand_in_that_is_kept_does_not_end_the_tries() {
    let keeps: [(&str, ClusterChange); 2] = [
        ("preserved", |h| h.change_deployment(json!({"autoPreserveFailedMachineMax": 1}))),
        ("retained", |h| h.annotate_deployment(json!({RECLAIM_POLICY: "Retain"}))),
    ];
    for (case, keep) in keeps {
        let (mut harness, names, stand_in) = pair(Harness::fall_silent);
        keep(&mut harness);
        harness.join(&stand_in);
        harness.run_briefly();
        harness.enter(&stand_in, "Failed", "HealthCheck");
        harness.advance(minutes(15));
        harness.converge_only(is_reachable);
        assert_eq!(harness.survivors(&names), names, "{case}");
        assert!(harness.stand_ins().iter().any(|name| *name != stand_in), "{case}");
    }
}

#[test]
fn a_stand_in_that_asks_for_its_own_replacement_is_a_failed_try() {
    let (mut harness, names, stand_in) = pair(Harness::request_replacement);
    harness.join(&stand_in);
    harness.annotate(Kind::Node, &stand_in, json!({REPLACE: "this one too"}));
    harness.run_briefly();
    assert_eq!((harness.live(), harness.deleted()), (names.clone(), vec![stand_in]));
    harness.converge();
    assert_eq!(harness.survivors(&names), [&*names[0], &*names[2]]);
    harness.assert_settled_at(3);
}

#[test]
fn a_machine_that_is_both_silent_and_asked_for_gets_one_successor() {
    for [(first, ask), (_, ask_again)] in [ASKS, [ASKS[1], ASKS[0]]] {
        let (mut harness, names, stand_in) = pair(ask);
        ask_again(&mut harness, &names[1]);
        assert_eq!(harness.only_stand_in(), stand_in, "{first} first");
        harness.converge_only(is_reachable);
        if harness.live().contains(&names[1]) {
            harness.enter(&names[1], "Failed", "HealthCheck");
            harness.converge();
        }
        assert_eq!(harness.count("create Machine "), 4, "{first} first");
        harness.assert_settled_at(3);
    }
}

#[test]
fn a_failed_sibling_is_replaced_beside_a_pair() {
    for (case, ask) in ASKS {
        let (mut harness, names, stand_in) = pair(ask);
        harness.enter(&names[0], "Failed", "HealthCheck");
        harness.run_briefly();
        assert_eq!((harness.live().len(), harness.only_stand_in()), (4, stand_in), "{case}");
        assert_eq!(harness.deleted(), names[..1], "{case}");
    }
}

#[test]
fn hibernation_and_deletion_leave_no_stand_in() {
    let ends: [ClusterChange; 2] = [
        |h| h.change_deployment(json!({"replicas": 0})),
        |h| h.delete(Kind::MachineDeployment, POOL),
    ];
    for ((case, ask), end) in ASKS.into_iter().flat_map(|ask| ends.map(|end| (ask, end))) {
        let (mut harness, ..) = pair(ask);
        end(&mut harness);
        harness.converge_only(Machine::is_deleting);
        assert_eq!(harness.live(), NOBODY, "{case}");
    }
}

#[test]
fn a_lost_reply_makes_no_second_stand_in() {
    for (case, ask) in ASKS {
        let (mut harness, names) = plain_pool(2);
        harness.lose_reply = Some("create Machine ".to_owned());
        harness.lagging.insert(Kind::Machine);
        ask(&mut harness, &names[0]);
        harness.lagging.clear();
        harness.advance(minutes(1));
        assert_eq!((harness.stand_ins().len(), harness.live().len()), (1, 3), "{case}");
    }
}
