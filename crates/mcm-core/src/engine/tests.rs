//! The engine's bookkeeping, seen through controllers of a few lines.

mod restore;

use mcm_api::Machine;
use serde_json::json;

use super::*;
use crate::object::time::seconds;
use crate::object::{Kind, Meta};
use crate::plan::Event;
use crate::testing::{Harness, NAMESPACE};

type Reconciler = fn(&Machine, View<'_>, &mut Plan);

struct TestController(Reconciler);

impl Controller for TestController {
    fn kinds(&self) -> Vec<Kind> {
        vec![Kind::Machine]
    }

    fn queues(&self) -> Vec<Queue> {
        vec![Queue::Machine]
    }

    fn changed(&mut self, _: &Store, change: &Change, enqueue: &mut Vec<Key>) {
        enqueue.push(Queue::Machine.key(change.name()));
    }

    fn plan(&mut self, key: &Key, view: View<'_>) -> Plan {
        let mut plan = Plan::default();
        if let Some(machine) = view.store.get::<Machine>(&key.name) {
            self.0(machine, view, &mut plan);
        }
        plan
    }

    fn completed(
        &mut self,
        _: &Key,
        _: &Request,
        _: &Result<Reply, ApiError>,
        _: Timestamp,
        _: &mut Vec<Key>,
    ) {
    }

    fn samples(&self, _: &Store) -> Vec<Sample> {
        Vec::new()
    }
}

fn harness(decide: Reconciler) -> Harness {
    let mut harness = Harness::new(move || Engine::new(NAMESPACE, TestController(decide)));
    harness.apply(Kind::Machine, "a", json!({"spec": {"fromTheFuture": 1}}));
    harness
}

fn label_it(machine: &Machine, _: View<'_>, plan: &mut Plan) {
    plan.push(Step::edit(machine, |machine| machine.set_label("seen", "yes")));
}

#[test]
fn a_write_is_made_once_however_late_the_watch_is() {
    let mut harness = harness(label_it);
    harness.lagging.insert(Kind::Machine);
    harness.advance(minutes(30));
    assert_eq!(harness.requests.len(), 1);
    assert_eq!(harness.json(Kind::Machine, "a")["spec"], json!({"fromTheFuture": 1}));
}

#[test]
fn a_conflict_is_followed_by_a_read_and_loses_nothing() {
    let mut harness = harness(label_it);
    harness.run(0);
    harness.lagging.insert(Kind::Machine);
    harness.label(Kind::Machine, "a", json!({"theirs": "1"}));
    harness.run_until_idle();
    assert_eq!((harness.count("patch"), harness.count("get")), (2, 1));
    let labels = &harness.json(Kind::Machine, "a")["metadata"]["labels"];
    assert_eq!(*labels, json!({"theirs": "1", "seen": "yes"}));
}

#[test]
fn a_lost_reply_is_followed_by_a_read() {
    let mut harness = harness(label_it);
    harness.lagging.insert(Kind::Machine);
    harness.lose_reply = Some("patch".into());
    harness.advance(minutes(1));
    assert_eq!((harness.count("patch"), harness.count("get")), (1, 1));
}

#[test]
fn events_do_not_shorten_a_back_off() {
    let mut harness = harness(label_it);
    harness.refuse("patch");
    for round in 0..100 {
        harness.label(Kind::Machine, "a", json!({"n": round.to_string()}));
        harness.advance(SignedDuration::from_millis(100));
    }
    assert_eq!(harness.count("patch"), 6);
    harness.stop_refusing_and_wait(seconds(10));
    assert_eq!(harness.get::<Machine>("a").unwrap().label("seen"), Some("yes"));
}

#[test]
fn a_clock_that_steps_back_does_not_prolong_a_back_off() {
    for step in [20, 50, 3600] {
        let mut harness = harness(label_it);
        harness.refuse("patch");
        harness.apply(Kind::Machine, "a", json!({}));
        harness.run_until_idle();
        assert_eq!(harness.count("patch"), 1);
        harness.refused.clear();
        harness.now -= seconds(step);
        harness.label(Kind::Machine, "a", json!({"n": "1"}));
        harness.advance(seconds(1));
        assert_eq!(harness.get::<Machine>("a").unwrap().label("seen"), Some("yes"), "{step} s");
    }
}

#[test]
fn a_live_list_corrects_the_cache() {
    let mut harness = harness(|machine, view, plan| {
        if machine.name() == "a" && view.live_list(Scope::All(Kind::Machine), plan).is_some() {
            let names: Vec<_> = view.store.all::<Machine>().map(|m| m.name()).collect();
            plan.report(Event::normal(machine, "Saw", names.join(",")));
        }
    });
    harness.apply(Kind::Machine, "b", json!({}));
    harness.run(0);
    harness.lagging.insert(Kind::Machine);
    harness.erase(Kind::Machine, "b");
    harness.apply(Kind::Machine, "c", json!({}));
    harness.run_until_idle();
    assert_eq!(harness.reported("Saw"), ["a,c"]);
}

#[test]
fn a_lasting_state_is_reported_before_its_event_expires_and_no_more_often() {
    let mut harness =
        harness(|machine, _, plan| plan.report(Event::warning(machine, "Odd", "odd")));
    harness.advance(minutes(59));
    assert_eq!(harness.reported("Odd").len(), 2);
}

#[test]
fn nothing_is_kept_of_a_deleted_object() {
    let mut harness = harness(|_, _, plan| plan.watch(Scope::PodsOn("node".into())));
    harness.run_until_idle();
    assert_eq!(harness.engine.watchers.len(), 1);
    harness.erase(Kind::Machine, "a");
    harness.run_until_idle();
    assert!(harness.engine.request_states.is_empty() && harness.engine.watchers.is_empty());
}
