//! When a drain or a deletion counts as a problem in `status`.

use mcm_api::keys::machine_condition::DRAIN_STARTED;

use super::machines::{delete_with, harness};
use super::status::survey;
use super::*;
use crate::Cause;
use crate::object::time::minutes;

#[test]
fn a_deletion_is_a_problem_only_if_it_has_failed_or_lasts() {
    let blocked = |pods| format!("The drain is blocked until then at the latest: {pods}.");
    let budget = blocked("pod a/b by disruption budget a/c");
    let job = blocked("pod a/job by its rule wait-completed. Later waves wait for that: a/d, a/e");
    let both = blocked("pod a/job by its rule wait-completed, pod a/b by disruption budget a/c");
    let upstreams = "VM was not found at provider. Moving forward to node drain.";
    let balancers = "The VM stays: the load balancers have until 2030-01-01T01:00:00Z to end.";
    let (drain, vm) = ("Initiate node drain", "Initiate VM deletion");
    for (note, step, state, age, want) in [
        (&*budget, drain, "Processing", 29, ("DrainBlocked", false)),
        (&budget, drain, "Processing", 31, ("DrainBlocked", true)),
        (&job, drain, "Processing", 100, ("DrainBlocked", false)),
        (&both, drain, "Processing", 31, ("DrainBlocked", true)),
        ("Drain failed due to - a timeout.", drain, "Processing", 1, ("DrainBlocked", false)),
        ("Drain failed due to - two budgets.", drain, "Failed", 0, ("DrainBlocked", true)),
        ("The drain waits for pod a/b to end.", drain, "Processing", 29, ("Draining", false)),
        ("The drain waits for pod a/b to end.", drain, "Processing", 31, ("DrainBlocked", true)),
        (upstreams, drain, "Processing", 29, ("Draining", false)),
        ("", drain, "Processing", 31, ("DrainBlocked", true)),
        ("Drain successful.", vm, "Processing", 14, ("DeleteSlow", false)),
        ("Drain successful.", vm, "Processing", 16, ("DeleteSlow", true)),
        ("", vm, "Processing", 16, ("DeleteSlow", true)),
        ("No permission.", vm, "Failed", 0, ("DeleteFailed", true)),
        (balancers, vm, "Processing", 50, ("Deleting", false)),
        (balancers, vm, "Processing", 80, ("DeleteSlow", true)),
    ] {
        let (mut harness, [name, _]) = pool(json!({}));
        harness.delete(Kind::Machine, &name);
        let operation = json!({
            "type": "Delete", "state": state, "description": format!("{note} {step}").trim(),
            "lastUpdateTime": stamp(harness.now),
        });
        harness.apply(Kind::Machine, &name, json!({"status": {"lastOperation": operation}}));
        set_phase(&mut harness, &name, "Terminating");
        harness.now += minutes(age);
        for report in [survey(&harness), snapshot(&harness).status(&Default::default()).unwrap()] {
            let row = report.rows[0].machines().find(|row| row.name == name).unwrap();
            assert_eq!((row.reason, report.amiss == 1), want, "{note} after {age}m");
            if want.0 != "Deleting" {
                assert_mentions(&row.problem.as_ref().or(row.note.as_ref()), note);
            }
        }
        let explanation = explain(&harness, &name);
        let is_amiss = !matches!(want.0, "Draining" | "Deleting");
        assert_eq!((explanation.reason, explanation.is_problem), (want.0, is_amiss), "{note}");
    }
}

#[test]
fn a_refused_eviction_is_named_at_once_and_counts_from_the_first_try() {
    for (timeout, is_running, words) in
        [("2h", true, "The drain has lasted since"), ("20m", false, "Its drain timeout ended at")]
    {
        let mut harness = harness();
        harness.apply(Kind::Pod, "db", json!({"spec": {"nodeName": "m", "containers": []}}));
        harness.refused.push(("evict".to_owned(), Cause::TooManyRequests));
        delete_with(
            &mut harness,
            json!({"spec": {"drainTimeout": timeout, "maxEvictRetries": 9999}}),
        );
        harness.advance(minutes(19));
        assert_mentions(&harness.json(Kind::Machine, "m"), DRAIN_STARTED);
        let row = survey(&harness).rows.remove(0);
        assert_eq!((row.reason, row.amiss), ("DrainBlocked", false));
        assert_mentions(&row.note, "pod default/db");
        match is_running {
            true => harness.advance(minutes(12)),
            false => harness.now += minutes(7),
        }
        assert_mentions(&survey(&harness).rows[0].problem, words);
    }
}
