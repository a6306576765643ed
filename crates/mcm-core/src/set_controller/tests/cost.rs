//! The optimisations for large pools, which must change no outcome.

use super::*;
use crate::plan::Verb;
use crate::store::READS;

#[test]
fn machines_are_created_with_the_finalizer_only_once_a_controller_serves_their_class() {
    let held = json!([finalizer::MANAGER]);
    for (case, finalizers, provider_id, class, want) in [
        ("served", held.clone(), "vm", "a", true),
        ("no machine controller", json!([]), "vm", "a", false),
        ("no VM yet", held.clone(), "", "a", false),
        ("another class", held, "vm", "b", false),
    ] {
        let mut harness = harness();
        let bare = json!({"spec": {"template": {"metadata": {"finalizers": null}}}});
        harness.apply(Kind::MachineSet, POOL, merged(manifest(1), bare));
        harness.run_briefly();
        let first = harness.live().remove(0);
        let machine = harness.get::<Machine>(&first).unwrap();
        assert!(!machine.has_finalizer(finalizer::MANAGER), "{case}");

        let spec = json!({"providerID": provider_id, "class": {"name": class}});
        let sibling = json!({"metadata": {"finalizers": finalizers}, "spec": spec});
        harness.apply(Kind::Machine, &first, sibling);
        harness.scale_set_and_run(2);
        let second = harness.all::<Machine>().into_iter().find(|m| m.name() != first).unwrap();
        assert_eq!(second.has_finalizer(finalizer::MANAGER), want, "{case}");
    }
}

/// The objects that the controller takes from its caches, and its requests, while `act` runs.
fn cost_of(harness: &mut Harness, act: impl FnOnce(&mut Harness)) -> (usize, Vec<(Verb, Kind)>) {
    harness.advance(seconds(20));
    let (reads, sent) = (READS.get(), harness.requests.len());
    act(harness);
    let requests = harness.requests[sent..].iter().map(|it| (it.verb(), it.kind())).collect();
    (READS.get() - reads, requests)
}

#[test]
fn one_machines_change_costs_the_same_in_a_pool_of_any_size() {
    let [small, large] = [10, 120].map(|size| {
        let mut harness = harness();
        harness.recounts = false;
        harness.create_deployment(size, json!({}));
        harness.converge();
        let machine = harness.live().remove(0);
        let [unhealthy, failed] = ["Unknown", "Failed"].map(|phase| {
            cost_of(&mut harness, |harness| {
                harness.set_phase(&machine, phase);
                harness.run_until_idle();
            })
        });
        assert_eq!(harness.deleted(), [machine]);
        harness.converge();

        harness.change_deployment(json!({"strategy": rolling(1, 0)}));
        harness.start_rollout("b");
        let rolled = cost_of(&mut harness, |harness| {
            harness.converge_only(|it| it.spec.class.name == "b");
        });
        assert_eq!(harness.count("delete Machine "), 2);
        [unhealthy, failed, rolled]
    });
    assert_eq!(small, large);
    for (reads, requests) in small {
        assert!(reads > 0 && !requests.contains(&(Verb::List, Kind::Machine)), "{requests:?}");
    }
}

#[test]
fn nodes_that_are_not_labelled_yet_add_nothing_to_the_cost_of_a_change() {
    let [small, large] = [5, 40].map(|size| {
        let mut harness = harness();
        harness.recounts = false;
        harness.create_deployment(size, json!({}));
        harness.run_briefly();
        for name in harness.live() {
            let (node, spec) =
                (format!("ip-{name}"), json!({"providerID": format!("x:///{name}")}));
            harness.apply(Kind::Node, &node, json!({"spec": spec}));
            harness.apply(
                Kind::Machine,
                &name,
                json!({"metadata": {"labels": {label::NODE: node}}, "spec": spec}),
            );
        }
        cost_of(&mut harness, |harness| {
            harness.set_phase(&harness.live()[0], "Pending");
            harness.run_until_idle();
        })
    });
    assert_eq!(small, large);
}

#[test]
fn fields_that_are_not_cached_survive_a_rollouts_writes() {
    let mut harness = rolling_deployment(1);
    let name = harness.live().remove(0);
    let conditions = json!([{"type": "Ready", "status": "True"}]);
    let status = json!({"capacity": {"cpu": "2"}, "conditions": conditions});
    harness.apply(Kind::Node, &name, json!({"status": status}));
    harness.apply(Kind::Machine, &name, json!({"status": {"conditions": conditions}}));
    harness.change_and_run(json!({"template": {"spec": {"drainTimeout": "1m0s"}}}));
    harness.start_rollout("b");

    assert_eq!(harness.tainted_and_held().0, 1);
    assert_eq!(harness.json(Kind::Node, &name)["status"], status);
    let machine = harness.json(Kind::Machine, &name);
    assert_eq!(machine["spec"]["drainTimeout"], "1m0s");
    assert_eq!(machine["status"]["conditions"], conditions);
}

#[test]
fn a_new_deployment_reads_its_sets_once_unless_something_comes_in_between() {
    for (case, finalizers, lose_reply, want) in [
        ("a new one", json!([]), false, 1),
        ("the write's reply is lost", json!([]), true, 2),
        ("one that has the finalizer", json!([finalizer::MANAGER]), false, 1),
    ] {
        let mut harness = harness();
        harness.lose_reply = lose_reply.then(|| "patch MachineDeployment".to_owned());
        harness.create_deployment(0, json!({"metadata": {"finalizers": finalizers}}));
        harness.run_briefly();
        assert_eq!(harness.all::<MachineSet>().len(), 1, "{case}");
        assert_eq!(harness.count("list MachineSet"), want, "{case}");
    }
}

#[test]
fn a_new_empty_deployment_takes_five_requests() {
    let harness = rolling_deployment(0);
    assert_eq!(harness.requests.len(), 5, "{:#?}", harness.requests);
    assert_eq!(harness.deployment().annotation(annotation::REVISION), Some("1"));
    assert_eq!(harness.progressing(), "True NewMachineSetAvailable");
}

#[test]
fn only_a_set_that_wants_machines_first_looks_for_some_to_adopt() {
    for (replicas, lists) in [(0, 0), (1, 1)] {
        let harness = rolling_deployment(replicas);
        assert!(harness.set_of("a").has_finalizer(finalizer::MANAGER));
        let of_machines = |r: &&crate::Request| r.is_read() && r.kind() == Kind::Machine;
        assert_eq!(harness.requests.iter().filter(of_machines).count(), lists, "{replicas}");
    }
}

#[test]
fn a_set_created_empty_adopts_machines_that_are_not_cached_yet() {
    let mut harness = rolling_deployment(0);
    let template = harness.set_of("a").spec.template;
    harness.lagging.insert(Kind::Machine);
    let restored = json!({"metadata": {"labels": template.metadata.labels}, "spec": template.spec});
    harness.apply(Kind::Machine, "restored", restored);
    harness.change_and_run(json!({"replicas": 1}));
    assert_eq!(harness.live(), ["restored"]);
    assert!(harness.get::<Machine>("restored").unwrap().controller().is_some());
}

#[test]
fn a_shrink_lists_the_pool_only_if_no_marker_can_show_that_the_cache_is_current() {
    let cases: [(&str, ClusterChange, bool); 3] = [
        ("as usual", |_| {}, false),
        ("the watch lags", |h| _ = h.lagging.insert(Kind::Machine), true),
        ("the marker is refused", |h| h.refuse("patch Machine "), true),
    ];
    for (case, change, lists) in cases {
        let mut harness = rolling_deployment(3);
        harness.start_rollout("b");
        while harness.step_machines(|it| it.spec.class.name == "b") {}
        harness.deliver();
        harness.requests.clear();
        change(&mut harness);
        harness.run_briefly();
        assert_eq!(harness.deleted().len(), 1, "{case}");
        assert_eq!(harness.count("list Machine ") > 0, lists, "{case}");
    }
}

#[test]
fn a_shrink_waits_for_a_change_that_the_watch_has_yet_to_show() {
    for lag in [1, 10] {
        let mut harness = rolling_deployment(3);
        harness.start_rollout("b");
        let new = harness.names(|it: &Machine| it.spec.class.name == "b").remove(0);
        while harness.step_machines(|it| it.spec.class.name == "b") {}
        harness.deliver();
        harness.lagging.insert(Kind::Machine);
        harness.set_phase(&new, "Unknown");
        harness.advance(seconds(lag));
        harness.lagging.clear();
        harness.run_briefly();
        assert_eq!(harness.sizes(["a", "b"]), [3, 1], "{lag}");
    }
}

#[test]
fn a_decision_that_is_never_carried_out_writes_few_markers() {
    // A set that has been shrunk renews the mark of the machine that it cannot delete.
    for (refused, is_shrunk) in
        [("get MachineDeployment", false), ("patch MachineSet ", false), ("delete Machine ", true)]
    {
        let mut harness = rolling_deployment(3);
        harness.start_rollout("b");
        while harness.step_machines(|it| it.spec.class.name == "b") {}
        harness.refuse(refused);
        harness.advance(seconds(60));
        harness.requests.clear();
        harness.advance(seconds(300));
        let is_marker = |it: &&crate::Request| format!("{it:?}").contains(annotation::WATCH_MARKER);
        assert!(harness.count(refused) > 5 && harness.deleted().is_empty(), "{refused}");
        assert_eq!(harness.requests.iter().filter(is_marker).count(), 0, "{refused}");
        assert_eq!(harness.sizes(["a", "b"]), [if is_shrunk { 2 } else { 3 }, 1], "{refused}");
        assert!(is_shrunk || harness.count("patch Machine ") == 0, "{refused}");
    }
}

#[test]
fn a_new_node_is_left_to_the_machine_controller_for_five_seconds() {
    let mut harness = rolling_deployment(1);
    harness.start_rollout("b");
    let announcement = |h: &Harness| h.set_of("b").annotation(annotation::HOLD_NEW_NODES).is_some();
    assert!(announcement(&harness));
    harness.step_machines(|it| it.spec.class.name == "b");
    for (wait, held) in [(4, 1), (1, 2)] {
        harness.advance(seconds(wait));
        assert_eq!(harness.tainted_and_held().1, held);
    }
    harness.converge();
    assert!(!announcement(&harness));
}

#[test]
fn a_controller_that_dies_after_each_write_still_finishes_a_rollout() {
    let mut harness = rolling_deployment(2);
    harness.roll_to("b");
    for _ in 0..100 {
        harness.restart();
        harness.requests.clear();
        while harness.requests.iter().all(crate::Request::is_read) && !harness.run(1) {}
        harness.step_machines(|_| true);
        harness.now += seconds(2);
    }
    assert_eq!(harness.sizes(["a", "b"]), [0, 2]);
}
