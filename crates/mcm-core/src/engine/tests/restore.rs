//! Restores of etcd, under a controller that reports what its live reads have confirmed.

use super::*;
use crate::object::ObjectRef;
use crate::plan::PlanNumber;

/// The Machine `a` has `b` confirmed, and reports what the cache then holds of it.
fn confirm_by_read(machine: &Machine, view: View<'_>, plan: &mut Plan) {
    let other = ObjectRef::new(Kind::Machine, NAMESPACE, "b");
    if machine.name() == "a" && view.confirm(other, plan) {
        report_other(machine, view, plan);
    }
}

fn confirm_by_list(machine: &Machine, view: View<'_>, plan: &mut Plan) {
    if machine.name() == "a" && view.list(Scope::All(Kind::Machine), plan).is_some() {
        report_other(machine, view, plan);
    }
}

fn report_other(machine: &Machine, view: View<'_>, plan: &mut Plan) {
    let state = view.cluster.get::<Machine>("b").and_then(|other| other.label("state"));
    plan.report(Event::normal(machine, "Saw", format!("{} {}", view.now, state.unwrap_or("none"))));
}

fn set_state(bench: &mut Bench, name: &str, state: &str) {
    bench.apply(Kind::Machine, name, json!({"metadata": {"labels": {"state": state}}}));
}

fn use_up_versions(bench: &mut Bench, count: u32) {
    let change = |n: u32| bench.apply(Kind::Secret, "other", json!({"type": n.to_string()}));
    (0..count).for_each(change);
}

/// What `b` goes through after the snapshot, and what after the restore.
type Case = (&'static str, fn(&mut Bench), fn(&mut Bench), &'static str);

const CASES: [Case; 6] = [
    ("a change is undone", |it| set_state(it, "b", "lost"), |_| {}, "saved"),
    ("a deletion is undone", |it| it.erase(Kind::Machine, "b"), |_| {}, "saved"),
    (
        "a change below the watch's position",
        |it| (0..9).for_each(|n| set_state(it, "a", &n.to_string())),
        |it| set_state(it, "b", "new"),
        "new",
    ),
    (
        "the revision has overtaken the watch",
        |it| set_state(it, "b", "lost"),
        |it| use_up_versions(it, 50),
        "saved",
    ),
    (
        "an object that only a read had found gone",
        |it| {
            it.lagging.insert(Kind::Machine);
            it.erase(Kind::Machine, "b");
            it.advance(REVISIT);
        },
        |it| set_state(it, "b", "new"),
        "new",
    ),
    (
        "a version is given out again",
        |it| set_state(it, "b", "lost"),
        |it| set_state(it, "b", "new"),
        "new",
    ),
];

fn restored(decide: Decide, (_, before, after, _): Case) -> Bench {
    let mut bench = bench(decide);
    set_state(&mut bench, "b", "saved");
    bench.settle();
    let snapshot = bench.snapshot();
    before(&mut bench);
    bench.advance(seconds(1));
    bench.restore(&snapshot);
    after(&mut bench);
    bench.events.clear();
    bench
}

#[test]
fn a_read_that_contradicts_the_cache_confirms_nothing_until_all_is_listed_again() {
    for decide in [confirm_by_read, confirm_by_list] {
        for case @ (name, .., want) in CASES {
            let mut bench = restored(decide, case);
            bench.advance(REVISIT);
            let seen = bench.reported("Saw");
            let is_true = |report: &&str| report.ends_with(want);
            assert!(!seen.is_empty() && seen.iter().all(is_true), "{name}: {seen:?}");

            bench.lagging.clear();
            set_state(&mut bench, "c", "watched");
            bench.settle();
            assert!(bench.engine.cluster.get::<Machine>("c").is_some(), "{name}");
        }
    }
}

#[test]
fn one_list_that_goes_back_stops_all_decisions() {
    for case @ (name, ..) in CASES {
        let mut bench = restored(confirm_by_read, case);
        bench.relist(Kind::Machine);
        assert!(bench.engine.is_relisting(), "{name}");
        let plan = bench.engine.plan(&Queue::Machine.key("a"), bench.now, &[0; 32]);
        assert!(plan.steps.is_empty(), "{name}");
        bench.settle();
        assert!(!bench.engine.is_relisting() && bench.reported("Saw").len() == 1, "{name}");
    }
}

#[test]
fn neither_a_late_watch_nor_an_ordinary_list_looks_like_a_restore() {
    for decide in [confirm_by_read, confirm_by_list, label_it] {
        let mut bench = bench(decide);
        bench.settle();
        bench.lagging.insert(Kind::Machine);
        for round in 0..6 {
            set_state(&mut bench, "b", &round.to_string());
            if round % 2 == 1 {
                bench.erase(Kind::Machine, "b");
            }
            bench.advance(REVISIT);
            if round % 3 == 0 {
                bench.relist(Kind::Machine);
            }
        }
        assert_eq!(bench.engine.restore.epoch, 0);
    }
}

#[test]
fn a_reply_from_before_the_restore_does_not_enter_the_new_cache() {
    let mut bench = bench(confirm_by_read);
    let snapshot = bench.snapshot();
    set_state(&mut bench, "b", "lost");
    bench.settle();
    let key = Queue::Machine.key("a");
    let step = bench.engine.plan(&key, bench.now, &[0; 32]).steps.remove(0);
    let reply = Reply::Object(bench.engine.cluster.object(Kind::Machine, "b").unwrap().clone());

    bench.restore(&snapshot);
    bench.relist(Kind::Machine);
    bench.settle();
    bench.engine.complete(&key, step, &Ok(reply), bench.now);
    assert!(bench.engine.cluster.get::<Machine>("b").is_none());
}

#[test]
fn nothing_is_decided_while_lists_still_show_the_state_from_before_the_restore() {
    let mut bench = bench(confirm_by_read);
    set_state(&mut bench, "b", "saved");
    let snapshot = bench.snapshot();
    set_state(&mut bench, "b", "lost");
    bench.settle();
    bench.listed_from = Some(bench.snapshot());
    bench.restore(&snapshot);
    bench.events.clear();

    bench.advance(REVISIT + minutes(5));
    assert!(bench.engine.is_relisting() && bench.events.is_empty());
    assert!(bench.engine.restore.epoch < 20, "there is no back-off");

    bench.listed_from = None;
    bench.advance(seconds(30));
    assert!(matches!(bench.reported("Saw")[..], [only] if only.ends_with("saved")));
}

#[test]
fn a_short_lived_watch_is_restarted_too() {
    let pods = Scope::PodsOn("node".into());
    let mut bench = bench(|_, _, plan| plan.watch(Scope::PodsOn("node".into())));
    let snapshot = bench.snapshot();
    bench.apply(Kind::Pod, "lost", json!({"spec": {"nodeName": "node", "containers": []}}));
    set_state(&mut bench, "a", "lost");
    bench.settle();
    let count = |bench: &Bench| bench.engine.cluster.watched(&pods).map(|it| it.all().count());
    assert_eq!(count(&bench), Some(1));

    bench.restore(&snapshot);
    bench.relist(Kind::Machine);
    bench.settle();
    assert_eq!(count(&bench), Some(0));
}

/// The Machine `a` has the cache proven current once, and reports what it then holds of `b`.
fn confirm_by_proof(machine: &Machine, view: View<'_>, plan: &mut Plan) {
    if machine.name() == "a" && view.current(Kind::Machine, PlanNumber::default(), plan).is_some() {
        report_other(machine, view, plan);
    }
}

#[test]
fn a_restore_keeps_no_proof_that_a_cache_is_current() {
    let mut bench = restored(confirm_by_proof, CASES[0]);
    let lists = bench.count("list");
    bench.relist(Kind::Machine);
    bench.advance(seconds(10));
    assert_eq!(bench.count("list"), lists + 1);
    assert!(matches!(bench.reported("Saw")[..], [only] if only.ends_with("saved")));
}

#[test]
fn neither_a_list_nor_a_write_proves_a_cache_from_before_the_restore() {
    for (case, decide) in [("list", confirm_by_proof as Decide), ("write", label_it)] {
        let mut bench = bench(decide);
        set_state(&mut bench, "b", "saved");
        let snapshot = bench.snapshot();
        use_up_versions(&mut bench, 50);
        bench.erase(Kind::Machine, "b");
        bench.run(0);
        bench.restore(&snapshot);

        bench.run(1);
        let proof = bench.engine.currency.proven(Kind::Machine, PlanNumber::default());
        assert!(bench.engine.is_relisting() && proof.is_none(), "{case}");
    }
}
