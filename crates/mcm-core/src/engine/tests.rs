//! The engine's bookkeeping, seen through controllers of a few lines.

mod restore;

use mcm_api::Machine;
use serde_json::json;

use super::*;
use crate::object::Meta;
use crate::object::time::seconds;
use crate::plan::{Cause, Event};
use crate::testing::{Bench, NAMESPACE};

type Decide = fn(&Machine, View<'_>, &mut Plan);

struct Toy(Decide);

impl Controller for Toy {
    fn kinds(&self) -> Vec<Kind> {
        vec![Kind::Machine]
    }

    fn queues(&self) -> Vec<Queue> {
        vec![Queue::Machine]
    }

    fn changed(&mut self, _: &Cluster, change: &Change, wake: &mut Vec<Key>) {
        wake.push(Queue::Machine.key(change.name()));
    }

    fn plan(&mut self, key: &Key, view: View<'_>) -> Plan {
        let mut plan = Plan::default();
        if let Some(machine) = view.cluster.get::<Machine>(&key.name) {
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

    fn samples(&self, _: &Cluster) -> Vec<Sample> {
        Vec::new()
    }
}

fn bench(decide: Decide) -> Bench {
    let mut bench = Bench::new(move || Engine::new(NAMESPACE, Toy(decide)));
    bench.apply(Kind::Machine, "a", json!({"spec": {"fromTheFuture": 1}}));
    bench
}

fn label_it(machine: &Machine, _: View<'_>, plan: &mut Plan) {
    plan.push(Step::edit(machine, |machine| machine.set_label("seen", "yes")));
}

#[test]
fn a_write_is_made_once_however_late_the_watch_is() {
    let mut bench = bench(label_it);
    bench.lagging.insert(Kind::Machine);
    bench.advance(minutes(30));
    assert_eq!(bench.requests.len(), 1);
    assert_eq!(bench.json(Kind::Machine, "a")["spec"], json!({"fromTheFuture": 1}));
}

#[test]
fn a_conflict_is_settled_by_a_read_and_loses_nothing() {
    let mut bench = bench(label_it);
    bench.run(0);
    bench.lagging.insert(Kind::Machine);
    bench.apply(Kind::Machine, "a", json!({"metadata": {"labels": {"theirs": "1"}}}));
    bench.settle();
    assert_eq!((bench.count("patch"), bench.count("get")), (2, 1));
    let labels = &bench.json(Kind::Machine, "a")["metadata"]["labels"];
    assert_eq!(*labels, json!({"theirs": "1", "seen": "yes"}));
}

#[test]
fn a_lost_reply_is_settled_by_a_read() {
    let mut bench = bench(label_it);
    bench.lagging.insert(Kind::Machine);
    bench.lose_reply = Some("patch".into());
    bench.advance(minutes(1));
    assert_eq!((bench.count("patch"), bench.count("get")), (1, 1));
}

#[test]
fn events_do_not_shorten_a_back_off() {
    let mut bench = bench(label_it);
    bench.refused.push(("patch".into(), Cause::Rejected));
    for round in 0..100 {
        bench.apply(Kind::Machine, "a", json!({"metadata": {"labels": {"n": round.to_string()}}}));
        bench.advance(SignedDuration::from_millis(100));
    }
    assert_eq!(bench.count("patch"), 6);
    bench.refused.clear();
    bench.advance(seconds(10));
    assert_eq!(bench.get::<Machine>("a").unwrap().label("seen"), Some("yes"));
}

#[test]
fn a_clock_that_steps_back_does_not_prolong_a_back_off() {
    for step in [20, 50, 3600] {
        let mut bench = bench(label_it);
        bench.refused.push(("patch".into(), Cause::Rejected));
        bench.apply(Kind::Machine, "a", json!({}));
        bench.settle();
        assert_eq!(bench.count("patch"), 1);
        bench.refused.clear();
        bench.now -= seconds(step);
        bench.apply(Kind::Machine, "a", json!({"metadata": {"labels": {"n": "1"}}}));
        bench.advance(seconds(1));
        assert_eq!(bench.get::<Machine>("a").unwrap().label("seen"), Some("yes"), "{step} s");
    }
}

#[test]
fn a_live_list_corrects_the_cache() {
    let mut bench = bench(|machine, view, plan| {
        if machine.name() == "a" && view.list(Scope::All(Kind::Machine), plan).is_some() {
            let names: Vec<_> = view.cluster.all::<Machine>().map(|m| m.name()).collect();
            plan.report(Event::normal(machine, "Saw", names.join(",")));
        }
    });
    bench.apply(Kind::Machine, "b", json!({}));
    bench.run(0);
    bench.lagging.insert(Kind::Machine);
    bench.erase(Kind::Machine, "b");
    bench.apply(Kind::Machine, "c", json!({}));
    bench.settle();
    assert_eq!(bench.reported("Saw"), ["a,c"]);
}

#[test]
fn a_lasting_state_is_reported_before_its_event_expires_and_no_more_often() {
    let mut bench = bench(|machine, _, plan| plan.report(Event::warning(machine, "Odd", "odd")));
    bench.advance(minutes(59));
    assert_eq!(bench.reported("Odd").len(), 2);
}

#[test]
fn nothing_is_kept_of_a_deleted_object() {
    let mut bench = bench(|_, _, plan| plan.watch(Scope::PodsOn("node".into())));
    bench.settle();
    assert_eq!(bench.engine.watchers.len(), 1);
    bench.erase(Kind::Machine, "a");
    bench.settle();
    assert!(bench.engine.histories.is_empty() && bench.engine.watchers.is_empty());
}
