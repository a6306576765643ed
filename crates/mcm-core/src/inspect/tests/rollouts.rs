//! `rollout history`, and what `rollout status` says that it waits for.

use mcm_api::keys::annotation::{ROLLOUT_CANARY, SUSPEND_UNTIL};

use super::commands::apply_change;
use super::*;
use crate::testing::pool::{in_place, rolling};

#[test]
fn the_history_shows_each_revisions_class_and_where_an_undo_leads() {
    let (mut harness, _) = pool(json!({}));
    for class in ["b", "c", "a"] {
        harness.roll_to(class);
        converge(&mut harness);
    }
    let history = snapshot(&harness).revisions(POOL).unwrap();
    let rows = history.items.iter().map(|it| {
        json!([
            it.revision,
            it.former_revisions,
            it.class,
            it.class_missing,
            it.machines,
            it.current,
            it.previous
        ])
    });
    let want = [
        json!([2, [], "b", true, 0, false, false]),
        json!([3, [], "c", true, 0, false, true]),
        json!([4, [1], "a", false, 2, true, false]),
    ];
    assert_eq!((Vec::from_iter(rows), history.notes), (want.to_vec(), Vec::new()));
    let undo = snapshot(&harness).plan(OperatorCommand::Undo(0), POOL).unwrap();
    apply_change(&mut harness, &undo);
    harness.run_briefly();
    assert_eq!(harness.deployment().spec.template.spec.class.name, "c");
}

#[test]
fn the_history_says_why_a_revision_is_missing() {
    let (mut harness, _) = pool(json!({"spec": {"revisionHistoryLimit": 0}}));
    harness.roll_to("b");
    converge(&mut harness);
    let history = snapshot(&harness).revisions(POOL).unwrap();
    assert_eq!(history.items.len(), 1);
    assert_mentions(&history.notes, "revisionHistoryLimit is 0");
    let refusal = snapshot(&harness).plan(OperatorCommand::Undo(0), POOL).unwrap_err();
    assert_mentions(&refusal.to_string(), "revisionHistoryLimit is 0");

    harness.change_deployment(json!({"paused": true}));
    harness.start_rollout("c");
    let notes = snapshot(&harness).revisions(POOL).unwrap().notes;
    assert_mentions(&notes, "with the class c, has no revision until it is resumed");
}

#[test]
fn an_unfinished_rollout_names_what_it_waits_for() {
    let roll = |more| json!({"spec": merged(new_template(), more)});
    let spec = |spec| json!({"spec": spec});
    let cases: [(Value, &[&str]); 9] = [
        (spec(json!({"replicas": 3})), &["The VM is being created. Waits for: The cloud's"]),
        (spec(json!({"replicas": 1})), &["is being drained. Waits for: The pods of Node node-"]),
        (
            roll(json!({})),
            &["Yet to be created: 1. maxSurge allows 3", "Still old: OLD", "keeps 2 machines"],
        ),
        (roll(json!({"paused": true})), &["Yet to be created: 2. The deployment must be resumed"]),
        (roll(json!({"strategy": rolling(0, 1)})), &["is being drained", "keeps 1 machines"]),
        (
            roll(json!({"strategy": {"type": "Recreate", "rollingUpdate": null}})),
            &["OLD: The Node is being drained", "All old machines must go first"],
        ),
        (roll(json!({"strategy": in_place("Manual", 0, 1)})), &["when you label its Node"]),
        (
            merged(roll(json!({})), annotations(ROLLOUT_CANARY, "1")),
            &["Canaries that are running: 0 of 1", "0; the rollout halts at 1"],
        ),
        (
            merged(spec(json!({"replicas": 1})), annotations(SUSPEND_UNTIL, "forever")),
            &["Yet to be scaled down: 1, but all disruption is suspended"],
        ),
    ];
    for (changes, mentions) in cases {
        let (mut harness, [old, _]) = pool(json!({}));
        let waits = |harness: &Harness| snapshot(harness).rollout(POOL).unwrap().waits_for;
        assert_eq!(waits(&harness), [""; 0]);
        harness.apply(Kind::MachineDeployment, POOL, changes);
        assert_mentions(&waits(&harness), "has yet to act on the latest change");
        harness.run_briefly();
        mentions.iter().for_each(|it| assert_mentions(&waits(&harness), &it.replace("OLD", &old)));
    }
}

#[test]
fn the_list_of_waits_has_whole_sentences_and_leaves_the_gates_reason_to_the_headline() {
    let (mut harness, [name, _]) = pool(annotations(ROLLOUT_CANARY, "1"));
    harness.roll_to("b");
    converge(&mut harness);
    let operation = json!({"errorCode": "Internal", "description": "no disk"});
    harness.apply(Kind::Machine, &name, json!({"status": {"lastOperation": operation}}));
    set_phase(&mut harness, &name, "CrashLoopBackOff");
    let rollout = snapshot(&harness).rollout(POOL).unwrap();
    assert_mentions(&rollout.waits_for, "no disk. Waits for:");
    assert_mentions(&rollout.waits_for, "Still old:");
    let why = rollout.wait.unwrap();
    assert!(!rollout.waits_for.concat().contains(&why), "{:?}", rollout.waits_for);
}
