//! Restores of etcd, under a controller that reports what its live reads have confirmed.

use super::*;
use crate::object::ObjectRef;
use crate::plan::PlanNumber;

/// Reconciling the Machine `a` reads `b` live, and reports what the cache then holds of `b`.
fn confirm_by_read(machine: &Machine, view: View<'_>, plan: &mut Plan) {
    let other = ObjectRef::new(Kind::Machine, NAMESPACE, "b");
    if machine.name() == "a" && view.live_get(other, plan).is_some() {
        report_other(machine, view, plan);
    }
}

fn confirm_by_list(machine: &Machine, view: View<'_>, plan: &mut Plan) {
    if machine.name() == "a" && view.live_list(Scope::All(Kind::Machine), plan).is_some() {
        report_other(machine, view, plan);
    }
}

fn report_other(machine: &Machine, view: View<'_>, plan: &mut Plan) {
    let state = view.store.get::<Machine>("b").and_then(|other| other.label("state"));
    plan.report(Event::normal(machine, "Saw", format!("{} {}", view.now, state.unwrap_or("none"))));
}

fn set_state(harness: &mut Harness, name: &str, state: &str) {
    harness.label(Kind::Machine, name, json!({"state": state}));
}

fn use_up_versions(harness: &mut Harness, count: u32) {
    let change = |n: u32| harness.apply(Kind::Secret, "other", json!({"type": n.to_string()}));
    (0..count).for_each(change);
}

/// What `b` goes through after the snapshot, and what after the restore.
type RestoreCase = (&'static str, fn(&mut Harness), fn(&mut Harness), &'static str);

const CASES: [RestoreCase; 6] = [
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
            it.advance(RESYNC_PERIOD);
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

fn restored(decide: Reconciler, (_, before, after, _): RestoreCase) -> Harness {
    let mut harness = harness(decide);
    set_state(&mut harness, "b", "saved");
    harness.run_until_idle();
    let snapshot = harness.snapshot();
    before(&mut harness);
    harness.advance(seconds(1));
    harness.restore(&snapshot);
    after(&mut harness);
    harness.events.clear();
    harness
}

#[test]
fn a_read_that_contradicts_the_cache_confirms_nothing_until_all_is_listed_again() {
    for decide in [confirm_by_read, confirm_by_list] {
        for case @ (name, .., want) in CASES {
            let mut harness = restored(decide, case);
            harness.advance(RESYNC_PERIOD);
            let seen = harness.reported("Saw");
            let is_true = |report: &&str| report.ends_with(want);
            assert!(!seen.is_empty() && seen.iter().all(is_true), "{name}: {seen:?}");

            harness.lagging.clear();
            set_state(&mut harness, "c", "watched");
            harness.run_until_idle();
            assert!(harness.engine.store.get::<Machine>("c").is_some(), "{name}");
        }
    }
}

#[test]
fn one_list_that_goes_back_stops_all_decisions() {
    for case @ (name, ..) in CASES {
        let mut harness = restored(confirm_by_read, case);
        harness.relist(Kind::Machine);
        assert!(harness.engine.is_relisting(), "{name}");
        let plan = harness.engine.plan(&Queue::Machine.key("a"), harness.now, &[0; 32]);
        assert!(plan.steps.is_empty(), "{name}");
        harness.run_until_idle();
        assert!(!harness.engine.is_relisting() && harness.reported("Saw").len() == 1, "{name}");
    }
}

#[test]
fn neither_a_late_watch_nor_an_ordinary_list_looks_like_a_restore() {
    for decide in [confirm_by_read, confirm_by_list, label_it] {
        let mut harness = harness(decide);
        harness.run_until_idle();
        harness.lagging.insert(Kind::Machine);
        for round in 0..6 {
            set_state(&mut harness, "b", &round.to_string());
            if round % 2 == 1 {
                harness.erase(Kind::Machine, "b");
            }
            harness.advance(RESYNC_PERIOD);
            if round % 3 == 0 {
                harness.relist(Kind::Machine);
            }
        }
        assert_eq!(harness.engine.restore.epoch, 0);
    }
}

#[test]
fn a_reply_from_before_the_restore_does_not_enter_the_new_cache() {
    let mut harness = harness(confirm_by_read);
    let snapshot = harness.snapshot();
    set_state(&mut harness, "b", "lost");
    harness.run_until_idle();
    let key = Queue::Machine.key("a");
    let step = harness.engine.plan(&key, harness.now, &[0; 32]).steps.remove(0);
    let reply = Reply::Object(harness.engine.store.object(Kind::Machine, "b").unwrap().clone());

    harness.restore(&snapshot);
    harness.relist(Kind::Machine);
    harness.run_until_idle();
    harness.engine.complete(&key, step, &Ok(reply), harness.now);
    assert!(harness.engine.store.get::<Machine>("b").is_none());
}

#[test]
fn nothing_is_decided_while_lists_still_show_the_state_from_before_the_restore() {
    let mut harness = harness(confirm_by_read);
    set_state(&mut harness, "b", "saved");
    let snapshot = harness.snapshot();
    set_state(&mut harness, "b", "lost");
    harness.run_until_idle();
    harness.listed_from = Some(harness.snapshot());
    harness.restore(&snapshot);
    harness.events.clear();

    harness.advance(RESYNC_PERIOD + minutes(5));
    assert!(harness.engine.is_relisting() && harness.events.is_empty());
    assert!(harness.engine.restore.epoch < 20, "there is no back-off");

    harness.listed_from = None;
    harness.advance(seconds(30));
    assert!(matches!(harness.reported("Saw")[..], [only] if only.ends_with("saved")));
}

#[test]
fn a_short_lived_watch_is_restarted_too() {
    let pods = Scope::PodsOn("node".into());
    let mut harness = harness(|_, _, plan| plan.watch(Scope::PodsOn("node".into())));
    let snapshot = harness.snapshot();
    harness.apply(Kind::Pod, "lost", json!({"spec": {"nodeName": "node", "containers": []}}));
    set_state(&mut harness, "a", "lost");
    harness.run_until_idle();
    let count = |harness: &Harness| harness.engine.store.watched(&pods).map(|it| it.all().count());
    assert_eq!(count(&harness), Some(1));

    harness.restore(&snapshot);
    harness.relist(Kind::Machine);
    harness.run_until_idle();
    assert_eq!(count(&harness), Some(0));
}

/// Reconciling the Machine `a` has the cache proven fresh once, and reports what it holds of `b`.
fn confirm_by_proof(machine: &Machine, view: View<'_>, plan: &mut Plan) {
    if machine.name() == "a"
        && view.fresh_since(Kind::Machine, PlanNumber::default(), plan).is_some()
    {
        report_other(machine, view, plan);
    }
}

#[test]
fn a_restore_keeps_no_proof_that_a_cache_is_current() {
    let mut harness = restored(confirm_by_proof, CASES[0]);
    let lists = harness.count("list");
    harness.relist(Kind::Machine);
    harness.advance(seconds(10));
    assert_eq!(harness.count("list"), lists + 1);
    assert!(matches!(harness.reported("Saw")[..], [only] if only.ends_with("saved")));
}

#[test]
fn neither_a_list_nor_a_write_proves_a_cache_from_before_the_restore() {
    for (case, decide) in [("list", confirm_by_proof as Reconciler), ("write", label_it)] {
        let mut harness = harness(decide);
        set_state(&mut harness, "b", "saved");
        let snapshot = harness.snapshot();
        use_up_versions(&mut harness, 50);
        harness.erase(Kind::Machine, "b");
        harness.run(0);
        harness.restore(&snapshot);

        harness.run(1);
        let proof = harness.engine.freshness.proven(Kind::Machine, PlanNumber::default());
        assert!(harness.engine.is_relisting() && proof.is_none(), "{case}");
    }
}
