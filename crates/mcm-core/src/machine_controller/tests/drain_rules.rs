//! Pods that a drain skips or waits for, and the waves in which the others go.

use mcm_api::keys::annotation::{DRAIN, DRAIN_ORDER};

use super::drain::{add_stateful_pod, attach, is_terminating, set_attached};
use super::*;

fn critical() -> Value {
    json!({"spec": {"priority": 2_000_000_000}})
}

fn complete(world: &mut MachineWorld, pod: &str) {
    world.change(Kind::Pod, pod, json!({"status": {"phase": "Succeeded"}}));
}

fn is_untouched(world: &MachineWorld, pod: &str) -> bool {
    world.has(Kind::Pod, pod) && !is_terminating(world, pod)
}

/// The machine `m` with a drain timeout of 10 minutes, a job to wait for, and the critical pod `dns`.
fn with_job() -> MachineWorld {
    let mut world = running_machine_with(json!({"spec": {"drainTimeout": "10m"}}));
    world.add_pod("job", "m", annotated(DRAIN, "wait-completed"));
    world.add_pod("dns", "m", critical());
    world
}

#[test]
fn a_skipped_pod_is_left_alone_and_keeps_no_vm_however_the_drain_ends() {
    let cases: [(&str, WorldEdit); 4] = [
        ("gracefully", |w| w.end_pod("web")),
        ("at its timeout", |w| w.advance(minutes(120))),
        ("by the label", |w| w.change_machine("m", labelled("force-deletion", "True"))),
        ("with a dead Node", |w| {
            w.set_ready("m", "Unknown");
            w.advance(minutes(5));
        }),
    ];
    for (case, end) in cases {
        let mut world = running_with_pod("web");
        world.add_pod("ours", "m", annotated(DRAIN, " Skip"));
        world.add_pod("theirs", "m", labelled(label::CLUSTER_API_DRAIN, "skip"));
        world.remove("m");
        assert!(!world.is_gone("m"), "{case}");
        end(&mut world);
        assert!(world.is_gone("m") && !world.has(Kind::Pod, "web"), "{case}");
        assert!(is_untouched(&world, "ours") && is_untouched(&world, "theirs"), "{case}");
    }
}

#[test]
fn a_skipped_pod_keeps_its_volumes_and_nothing_waits_for_them() {
    for times_out in [false, true] {
        let mut world = running_machine_with(annotated(PRE_TERMINATE_HOOK, ""));
        add_stateful_pod(&mut world, "leaves", "shared", 0);
        add_stateful_pod(&mut world, "stays", "shared", 0);
        world.apply(Kind::Pod, "stays", annotated(DRAIN, "skip"));
        set_attached(&mut world, &["shared"]);
        attach(&mut world, "shared", "node-m");
        world.remove("m");
        if times_out {
            world.advance(minutes(120))
        } else {
            world.end_pod("leaves")
        }
        world.assert_description("m", PRE_TERMINATE_HOOK);
        assert!(world.has(Kind::VolumeAttachment, "shared-node-m"), "{times_out}");
    }
}

#[test]
fn an_orphan_is_kept_for_a_skipped_pod() {
    let mut world = world();
    world.add_vm("stray", "nobody");
    world.apply(Kind::Node, "node-nobody", ready_on("cloud:///stray"));
    world.add_pod("db", "nobody", annotated(DRAIN, "skip"));
    world.advance(minutes(60));
    assert_eq!(world.evictions_and_vms(), (0, 1));
    world.end_pod("db");
    world.advance(minutes(30));
    assert_eq!(world.evictions_and_vms(), (0, 0));
}

#[test]
fn every_kind_of_drain_waits_for_a_job_and_then_evicts_the_critical_pods() {
    type IsDone = fn(&MachineWorld) -> bool;
    let cases: [(&str, WorldEdit, IsDone); 3] = [
        ("a deletion", |w| w.remove("m"), |w| w.is_gone("m")),
        (
            "an update in place",
            |w| {
                w.change(Kind::Node, "node-m", labelled(label::CANDIDATE_FOR_UPDATE, "true"));
                w.change(Kind::Node, "node-m", labelled(label::SELECTED_FOR_UPDATE, "true"));
            },
            |w| w.phase("m") == Phase::InPlaceUpdating,
        ),
        (
            "a preservation",
            |w| {
                w.change_machine("m", annotated(annotation::PRESERVE, "when-failed"));
                w.set_condition("m", "KernelDeadlock", "True", seconds(0));
                w.advance(minutes(10));
            },
            |w| w.condition("m", "Preserved").to_string().contains("drained successfully"),
        ),
    ];
    for (case, begin, is_done) in cases {
        let mut world = with_job();
        world.add_pod("web", "m", json!({}));
        world.add_pod("agent", "m", annotated(DRAIN, "skip"));
        begin(&mut world);
        assert!(is_terminating(&world, "web"), "{case}");
        world.end_pod("web");
        world.restart();
        world.advance(minutes(8));
        assert!(is_untouched(&world, "job") && is_untouched(&world, "dns"), "{case}");
        let words =
            "default/job by its rule wait-completed. Later waves wait for that: default/dns";
        world.assert_event("DrainBlocked", words);

        complete(&mut world, "job");
        assert!(is_terminating(&world, "dns") && !is_done(&world), "{case}");
        world.end_pod("dns");
        assert!(is_done(&world) && is_untouched(&world, "agent"), "{case}");
    }
}

#[test]
fn a_wave_that_never_ends_leaves_the_later_ones_time_to_be_evicted() {
    let mut world = with_job();
    world.change_machine("m", json!({"spec": {"maxEvictRetries": 1}}));
    world.remove("m");
    world.assert_description("m", "pod default/job by its rule wait-completed");
    assert_eq!(world.state("m"), "Terminating Delete/Processing");
    world.advance(seconds(539));
    assert!(is_untouched(&world, "dns"));
    world.advance(seconds(1));
    assert!(is_terminating(&world, "dns"));
    world.end_pod("dns");
    world.restart();
    world.advance(seconds(59));
    assert!(is_untouched(&world, "job"));
    world.advance(seconds(1));
    assert!(world.is_gone("m") && !world.has(Kind::Pod, "job"));
    assert_eq!(world.count("evict"), 1);
}

#[test]
fn a_later_wave_is_asked_to_leave_although_the_timeout_passed_with_the_controller_down() {
    let mut world = with_job();
    world.remove("m");
    world.restart_after(minutes(60));
    world.advance(seconds(59));
    assert!(is_terminating(&world, "dns") && is_untouched(&world, "job"));
    world.restart();
    world.advance(seconds(1));
    assert!(world.is_gone("m"));
}

#[test]
fn a_pod_with_an_invalid_rule_is_evicted_in_the_last_call() {
    for (rule, label, is_evicted) in [
        ("", "evict", true),
        ("true", "evict", true),
        ("evcit", "skip", true),
        ("true", "wait-completed", false),
    ] {
        for is_down in [false, true] {
            let case = format!("{rule:?} {label} {is_down}");
            let mut world = running_machine_with(json!({"spec": {"drainTimeout": "10m"}}));
            world.add_pod("db", "m", annotated(DRAIN, rule));
            world.apply(Kind::Pod, "db", labelled(label::CLUSTER_API_DRAIN, label));
            world.remove("m");
            world.advance(seconds(539));
            assert!(is_untouched(&world, "db"), "{case}");
            if is_down {
                world.restart_after(minutes(60));
            }
            world.advance(seconds(1));
            assert_eq!(world.count("evict"), usize::from(is_evicted), "{case}");
            assert_eq!(world.has(Kind::Pod, "db"), is_evicted || !is_down, "{case}");
            world.advance(seconds(60));
            assert!(world.is_gone("m"), "{case}");
        }
    }
}

#[test]
fn pods_with_claims_do_not_wait_for_each_other_in_the_last_call() {
    let cases: [(&str, WorldEdit); 4] = [
        ("the earlier wave never ends", |w| w.advance(seconds(10))),
        ("the earlier wave ends just before", |w| {
            complete(w, "job");
            assert_eq!(w.count("evict"), 1);
            w.advance(seconds(10));
        }),
        ("the controller goes down within their wave", |w| {
            complete(w, "job");
            w.restart_after(minutes(60));
            w.run_until_idle();
        }),
        ("their volumes cannot be read", |w| {
            w.refuse("get PersistentVolume", Cause::InDoubt);
            w.advance(seconds(10));
        }),
    ];
    let pods = ["a", "b", "c"];
    for (case, reach_last_call) in cases {
        let mut world = running_machine_with(json!({"spec": {"drainTimeout": "10m"}}));
        world.add_pod("job", "m", annotated(DRAIN, "wait-completed"));
        pods.iter().for_each(|pod| add_stateful_pod(&mut world, pod, pod, 2_000_000_000));
        set_attached(&mut world, &pods);
        world.remove("m");
        world.advance(seconds(530));
        assert_eq!(world.count("evict"), 0, "{case}");
        reach_last_call(&mut world);
        assert_eq!(world.evictions_and_vms(), (3, 1), "{case}");
    }
}

#[test]
fn the_stored_first_try_moves_only_once_the_last_call_has_run() {
    let cases: [(&str, WorldEdit); 2] = [
        ("list Pod", |w| w.restart()),
        ("patch Node", |w| {
            w.change(Kind::Node, "node-m", json!({"spec": {"unschedulable": false}}));
        }),
    ];
    let started = |world: &MachineWorld| {
        let conditions = world.machine("m").status.unwrap().conditions;
        conditions.into_iter().find(|it| it.type_ == "DrainStarted").unwrap()
    };
    for (request, need_it) in cases {
        let mut world = with_job();
        world.remove("m");
        let stored = started(&world);
        world.refuse(request, Cause::InDoubt);
        need_it(&mut world);
        world.advance(minutes(30));
        assert_eq!(started(&world), stored, "{request}");
        assert!(is_untouched(&world, "dns"), "{request}");

        world.refused.clear();
        world.restart_and_run();
        assert!(is_terminating(&world, "dns") && is_untouched(&world, "job"), "{request}");
        world.restart();
        world.advance(seconds(59));
        assert!(!world.is_gone("m"), "{request}");
        world.advance(seconds(1));
        assert!(world.is_gone("m"), "{request}");
    }
}

#[test]
fn the_pods_of_a_node_that_has_opened_again_unseen_get_the_last_call() {
    let mut world = running_machine_with(json!({"spec": {"drainTimeout": "10m"}}));
    world.add_pod("web", "m", json!({}));
    world.remove("m");
    world.advance(minutes(1));
    world.restart_after(minutes(60));
    world.apply(Kind::Node, "node-m", json!({"spec": {"unschedulable": null}}));
    world.add_pod("dns", "m", critical());
    world.advance(seconds(59));
    assert_eq!((world.count("evict Pod default/dns"), world.count("delete Pod")), (1, 0));
    world.advance(seconds(1));
    assert!(world.is_gone("m"));
}

#[test]
fn a_suspension_restarts_the_wait_for_a_job() {
    let mut world = with_job();
    world.apply(Kind::MachineSet, "set", json!({"spec": {"replicas": 0}}));
    world.remove("m");
    world.change(Kind::MachineSet, "set", annotated(annotation::SUSPEND_UNTIL, "forever"));
    world.advance(minutes(60));
    world.change(Kind::MachineSet, "set", annotated(annotation::SUSPEND_UNTIL, Value::Null));
    world.advance(minutes(8));
    assert!(is_untouched(&world, "job") && is_untouched(&world, "dns"));
    world.advance(minutes(3));
    assert!(world.is_gone("m"));
}

#[test]
fn waves_keep_their_order_wherever_the_controller_is_killed() {
    let order = ["first", "plain", "late", "invalid", "dns"];
    at_every_kill_point(|plans| {
        let mut world = running_with_pod("plain");
        world.add_pod("first", "m", critical());
        world.apply(Kind::Pod, "first", annotated(DRAIN_ORDER, "-1"));
        world.add_pod("late", "m", annotated(DRAIN_ORDER, "1000"));
        world.add_pod("invalid", "m", annotated(DRAIN_ORDER, "last"));
        world.add_pod("dns", "m", critical());
        world.delete(Kind::Machine, "m");
        let mut finished = true;
        for pod in order {
            finished &= world.run(plans);
            world.restart_and_run();
            let leaving = order.into_iter().filter(|it| is_terminating(&world, it));
            assert_eq!((Vec::from_iter(leaving), world.cloud().vms.len()), (vec![pod], 1));
            world.erase(Kind::Pod, pod);
        }
        world.run_until_idle();
        assert!(world.is_gone("m"));
        finished
    });
}

#[test]
fn a_wave_lasts_while_a_budget_refuses_and_until_its_volumes_have_moved() {
    let mut world = running_machine();
    add_stateful_pod(&mut world, "db", "a", 0);
    add_stateful_pod(&mut world, "csi", "b", 2_000_000_000);
    set_attached(&mut world, &["a", "b"]);
    world.refuse("evict Pod default/db", Cause::TooManyRequests);
    world.remove("m");
    world.advance(minutes(5));
    world.assert_description("m", "disruption budget. Later waves wait for that: default/csi");
    world.stop_refusing_and_wait(seconds(20));
    world.end_pod("db");
    world.assert_description("m", "default/db to detach. Later waves wait for that: default/csi");
    set_attached(&mut world, &["b"]);
    assert!(is_untouched(&world, "csi"));
    attach(&mut world, "a", "node-other");
    assert!(is_terminating(&world, "csi"));
}

#[test]
fn the_guard_sends_a_deletion_back_for_a_job_or_a_pod_that_is_no_longer_skipped() {
    for rule in [json!("wait-completed"), Value::Null] {
        let mut world = running_machine_with(annotated(PRE_TERMINATE_HOOK, ""));
        world.add_pod("pod", "m", annotated(DRAIN, "skip"));
        world.remove("m");
        world.apply(Kind::Pod, "pod", annotated(DRAIN, &rule));
        world.change_machine("m", annotated(PRE_TERMINATE_HOOK, Value::Null));
        world.advance(minutes(1));
        assert_eq!(world.evictions_and_vms(), (usize::from(rule.is_null()), 1));
    }
}

#[test]
fn a_rule_that_changes_in_mid_drain_applies_at_once() {
    let mut world = with_job();
    world.remove("m");
    world.change(Kind::Pod, "job", annotated(DRAIN, "evict"));
    assert!(is_terminating(&world, "job"));
    world.change(Kind::Pod, "dns", annotated(DRAIN, "skip"));
    world.end_pod("job");
    assert!(world.is_gone("m") && is_untouched(&world, "dns"));
}

#[test]
fn a_drain_warns_of_each_slip_on_its_pods() {
    for (fields, reason, words) in [
        (annotated(DRAIN, "skp"), "InvalidAnnotation", "and is read as wait-completed"),
        (annotated(DRAIN_ORDER, "1st"), "InvalidAnnotation", "on pod default/p is \"1st\""),
        (labelled(DRAIN, "skip"), "DoubtfulKey", "mean the annotation machine.sapcloud.io/drain?"),
        (annotated("machine.sapcloud.io/dran", "skip"), "DoubtfulKey", "sapcloud.io/drain?"),
        (annotated("node.machine.sapcloud.io/drainOrder", "1"), "DoubtfulKey", "/drain-order?"),
        (annotated("drain", "skip"), "DoubtfulKey", "on pod default/p has no effect"),
        (annotated(label::CLUSTER_API_DRAIN, "skip"), "DoubtfulKey", "mean the label cluster."),
        (labelled("cluster.k8s.io/drain", "skip"), "DoubtfulKey", "label cluster.x-k8s.io/drain?"),
        (annotated(annotation::LOAD_BALANCER_DRAIN, "1s"), "DoubtfulKey", "on a deployment"),
    ] {
        let mut world = running_machine();
        world.add_pod("p", "m", fields);
        world.remove("m");
        world.assert_event(reason, words);
    }
    let mut world = running_machine();
    world.change(Kind::Node, "node-m", labelled("drain", "true"));
    world.add_pod("p", "m", json!({"metadata": {"labels": {"name": "p", "replace": "1"}}}));
    world.remove("m");
    assert_eq!(world.reported("DoubtfulKey"), [""; 0]);
}
