//! Explanations of planned disruption, compared with what the set controller does next.

use mcm_api::keys::annotation::{
    DISRUPTION_GROUP, DO_NOT_DISRUPT, MAINTENANCE_APPLIES_TO, MAINTENANCE_WINDOW, MAX_AGE,
    PASSED_OVER, PRESERVE, RECENT_FAILURES, RECLAIM_POLICY, REPLACE, ROLLOUT_CANARY, ROLLOUT_SOAK,
    SUSPEND_UNTIL,
};

use super::commands::apply_change;
use super::*;
use crate::object::time::minutes;
use crate::testing::pool::{in_place, manifest, rolling};

/// The tests begin at midnight.
const AT_NOON: &str = "0 12 * * * 1h";
const NOON: &str = "2030-01-01T12:00:00Z";

fn pool_with(settings: Value) -> (Harness, [String; 2]) {
    pool(json!({"metadata": {"annotations": settings}}))
}

fn timeouts(explanation: &Explanation) -> Vec<&str> {
    explanation.timeouts.iter().map(|timeout| timeout.name).collect()
}

fn is_there(harness: &Harness, name: &str) -> bool {
    harness.live().iter().any(|live| live == name)
}

#[test]
fn a_waiting_rollout_goes_on_when_its_explained_wait_ends() {
    let window = json!({MAINTENANCE_WINDOW: AT_NOON, MAINTENANCE_APPLIES_TO: "rollout"});
    for (settings, reason, words, timeout) in [
        (window, "RolloutWaiting", "window opens at", "wait for the maintenance window"),
        (json!({ROLLOUT_CANARY: "1"}), "Soaking", "must keep running", "soak"),
        (json!({SUSPEND_UNTIL: NOON}), "Suspended", "is suspended until", "suspension"),
    ] {
        let (mut harness, old) = pool_with(settings);
        harness.roll_to("b");
        converge(&mut harness);
        let explanation = explain(&harness, POOL);
        assert_eq!((explanation.reason, timeouts(&explanation)), (reason, vec![timeout]));
        assert_mentions(&explanation.state, words);
        assert_mentions(&explain(&harness, &old[0]).next, words);
        assert_mentions(&snapshot(&harness).status_tree(None).unwrap(), words);
        let (rollout, ends) =
            (snapshot(&harness).rollout(POOL).unwrap(), explanation.timeouts[0].ends);
        assert_eq!((rollout.stage, rollout.until), (RolloutStage::Waiting, Some(ends)));

        harness.advance(ends.duration_since(harness.now) - seconds(1));
        assert!(old.iter().all(|name| is_there(&harness, name)), "{reason}");
        converge(&mut harness);
        assert_eq!(snapshot(&harness).rollout(POOL).unwrap().stage, RolloutStage::Complete);
    }
}

#[test]
fn a_wait_that_only_a_person_can_end_needs_attention() {
    let closed = json!({MAINTENANCE_WINDOW: "nightly", MAINTENANCE_APPLIES_TO: "rollout"});
    for (settings, exempts, words) in [
        (closed, false, "invalid or never opens"),
        (json!({ROLLOUT_CANARY: "1", ROLLOUT_SOAK: "long"}), false, "never ends"),
        (json!({}), true, DO_NOT_DISRUPT),
    ] {
        let (mut harness, [name, _]) = pool_with(settings);
        harness.annotate(Kind::Machine, &name, json!({DO_NOT_DISRUPT: exempts.to_string()}));
        harness.roll_to("b");
        converge(&mut harness);
        let row = snapshot(&harness).status_tree(None).unwrap().remove(0);
        assert_mentions(&row.problem, words);
        let next = json!(explain(&harness, &name).next).to_string();
        assert!(next.contains(words) && next.contains("rollout replaces it") != exempts, "{next}");
    }
}

#[test]
fn a_rollout_is_halted_until_it_is_resumed_or_undone() {
    for (command, class) in [(OperatorCommand::Resume, "b"), (OperatorCommand::Undo(0), "a")] {
        let settings = json!({ROLLOUT_CANARY: "1", ROLLOUT_SOAK: "5m", DISRUPTION_GROUP: "g"});
        let (mut harness, old) = pool_with(settings);
        harness.roll_to("b");
        converge(&mut harness);
        let canary = harness.live().into_iter().find(|name| !old.contains(name)).unwrap();
        set_phase(&mut harness, &canary, "Unknown");
        harness.run_briefly();
        let explanation = explain(&harness, POOL);
        assert_eq!((explanation.reason, explanation.is_problem), ("RolloutHalted", true));
        assert_mentions(&explanation.remedies, "rollout resume pool");
        let rollout = snapshot(&harness).rollout(POOL).unwrap();
        assert!(rollout.stage == RolloutStage::Halted && rollout.problem.is_some());

        let change = snapshot(&harness).plan(command, POOL).unwrap();
        assert_eq!(change.at_risk.len(), if class == "b" { 2 } else { 1 });
        apply_change(&mut harness, &change);
        assert_eq!(snapshot(&harness).rollout(POOL).unwrap().problem, None, "at once");
        harness.run_briefly();
        assert_eq!(snapshot(&harness).rollout(POOL).unwrap().problem, None, "counted again");
        if is_there(&harness, &canary) {
            set_phase(&mut harness, &canary, "Running");
        }
        harness.advance(minutes(5));
        converge(&mut harness);
        assert_eq!(explain(&harness, POOL).reason, "Complete");
        assert!(harness.all::<Machine>().iter().all(|it| it.spec.class.name == class));
    }
}

#[test]
fn a_pool_is_soaking_only_while_its_canaries_run() {
    let (mut harness, _) = pool_with(json!({ROLLOUT_CANARY: "1"}));
    let reason = |harness: &Harness| snapshot(harness).status_tree(None).unwrap()[0].reason;
    harness.start_rollout("b");
    assert_eq!(reason(&harness), "RolloutWaiting");
    converge(&mut harness);
    assert_eq!(reason(&harness), "Soaking");
}

#[test]
fn a_canary_that_does_not_apply_is_explained() {
    let recreate = json!({"type": "Recreate", "rollingUpdate": null});
    let to = |class| json!({"template": {"spec": {"class": {"name": class}}}});
    let by = |strategy| merged(to("b"), json!({"strategy": strategy}));
    for (changes, why) in [
        (vec![json!({})], None),
        (vec![json!({"replicas": 3})], None),
        (vec![to("b")], None),
        (vec![to("b"), to("a")], Some("this rollout goes back")),
        (vec![by(recreate)], Some("the strategy Recreate")),
        (vec![by(in_place("Manual", 0, 1))], Some("you select the Nodes")),
        (vec![json!({"replicas": 0}), json!({"replicas": 2})], Some("the pool has no old")),
    ] {
        for canary in ["1", "none"] {
            let (mut harness, _) = pool_with(json!({ROLLOUT_CANARY: canary}));
            for change in &changes {
                harness.change_deployment(change.clone());
                harness.run_briefly();
            }
            let next = explain(&harness, POOL).next;
            let prefix = "The canary does not apply, because ";
            let said = next.iter().find_map(|line| line.strip_prefix(prefix));
            match why.filter(|_| canary == "1") {
                Some(why) => assert!(said.is_some_and(|it| it.starts_with(why)), "{why}: {next:?}"),
                None => assert_eq!(said, None, "{changes:?}"),
            }
        }
    }
}

#[test]
fn an_undo_says_where_it_leads_and_what_speaks_against_that() {
    let first = r#"This goes back to revision 1, with the class "a"."#;
    let second = r#"This goes back to revision 2, with the class "b"."#;
    let missing = r#"the class "b" does not exist"#;
    let other = "use --to-revision=1.";
    let current = "The running machines have the current revision";
    // The classes whose rollouts complete, and then those whose machines never join.
    type Words<'a> = &'a [&'a str];
    let cases: [(Words<'_>, Words<'_>, i64, Words<'_>); 6] = [
        (&[], &["b"], 0, &[first]),
        (&[], &["b", "c"], 0, &[second, missing, other]),
        (&[], &["b", "c"], 1, &[first]),
        (&["b"], &[], 0, &[first, current]),
        (&["b", "c"], &[], 0, &[second, missing, current]),
        (&["b"], &["c"], 1, &[first, "use --to-revision=2."]),
    ];
    for (good, bad, asked, want) in cases {
        let (mut harness, _) = pool(json!({}));
        for class in good {
            harness.roll_to(class);
            converge(&mut harness);
        }
        bad.iter().for_each(|class| harness.start_rollout(class));
        for paused in [false, true] {
            harness.change_deployment(json!({"paused": paused}));
            let lines =
                snapshot(&harness).plan(OperatorCommand::Undo(asked), POOL).unwrap().preface;
            assert_eq!(lines.len(), want.len(), "{lines:?}");
            assert!(lines.iter().zip(want).all(|(line, it)| line.contains(it)), "{lines:?}");
        }
    }
}

#[test]
fn an_invalid_deployment_waits_for_a_person() {
    for spec in [json!({"strategy": null}), json!({"selector": null})] {
        let (mut harness, _) = pool(json!({}));
        harness.change_deployment(spec);
        harness.run_briefly();
        let explanation = explain(&harness, POOL);
        assert_eq!(explanation.reason, "Invalid");
        assert_eq!(explanation.waits_for, ["An operator must correct what is invalid."]);
        assert_eq!(snapshot(&harness).rollout(POOL).unwrap().waits_for, explanation.waits_for);
    }
}

#[test]
fn a_deployment_names_the_one_whose_turn_it_is() {
    let (mut harness, _) = pool_with(json!({DISRUPTION_GROUP: "g", ROLLOUT_CANARY: "1"}));
    let labels = json!({"name": "zone"});
    let spec = json!({
        "strategy": rolling(1, 0),
        "selector": {"matchLabels": labels},
        "template": {"metadata": {"labels": labels}},
    });
    let zone =
        merged(merged(manifest(1), json!({"spec": spec})), annotations(DISRUPTION_GROUP, "g"));
    harness.apply(Kind::MachineDeployment, "zone", zone);
    converge(&mut harness);
    harness.start_rollout("b");
    harness.apply(Kind::MachineDeployment, "zone", json!({"spec": new_template()}));
    harness.run_briefly();
    assert_mentions(&explain(&harness, POOL).state, "not running yet");
    let explanation = explain(&harness, "zone");
    assert_mentions(&explanation.state, "the turn of pool");
    assert_mentions(&explanation.remedies, "kubectl mcm explain mcd/pool");
}

#[test]
fn a_machine_is_replaced_at_its_explained_age_limit() {
    let (mut harness, names) = pool_with(json!({MAX_AGE: "2h"}));
    let limits = names.clone().map(|name| (explain(&harness, &name).timeouts[0].ends, name));
    let (ends, first) = limits.iter().min().unwrap();
    harness.advance(ends.duration_since(harness.now) - seconds(1));
    assert_eq!((explain(&harness, first).reason, harness.live().len()), ("Running", 2));
    harness.advance(seconds(2));
    let explanation = explain(&harness, first);
    assert_eq!((explanation.reason, harness.live().len()), ("Replacing", 3));
    assert_mentions(&explanation.state, "max-age is 2h");
}

#[test]
fn a_planned_replacement_says_why_it_waits() {
    let window = json!({MAINTENANCE_WINDOW: AT_NOON, MAINTENANCE_APPLIES_TO: "request"});
    let (asked, aged) = (json!({REPLACE: "noisy fan"}), json!({MAX_AGE: "1h"}));
    for (settings, own, words) in [
        (window, asked.clone(), NOON),
        (json!({SUSPEND_UNTIL: "forever"}), asked.clone(), "kubectl mcm unsuspend pool"),
        (json!({}), merged(asked.clone(), json!({DO_NOT_DISRUPT: "true"})), "Remove machine."),
        (json!({}), merged(asked, json!({PRESERVE: "now"})), "machine is preserved"),
        (aged, json!({PASSED_OVER: "pod default/db is protected"}), "pod default/db"),
    ] {
        let (mut harness, [name, _]) = pool_with(settings);
        harness.annotate(Kind::Machine, &name, own);
        // The controller is not run, since it would find that there is no such pod.
        let later = Snapshot::new(list_all(&harness), harness.now + minutes(60));
        let explanation = later.explain(None, &name).unwrap();
        assert_eq!(explanation.reason, "ReplacementPlanned", "{explanation:#?}");
        assert_mentions(&explanation, words);
        assert_mentions(&later.explain(None, POOL).unwrap(), words);
        assert_mentions(&later.status_tree(None).unwrap(), "That waits, because");
    }
}

#[test]
fn both_machines_of_a_pair_are_explained_through_a_failed_try() {
    let (mut harness, names) = pool(json!({}));
    let original = &names[0];
    harness.annotate(Kind::Machine, original, json!({REPLACE: "noisy fan"}));
    harness.run_briefly();
    let stand_in = harness.live().into_iter().find(|name| !names.contains(name)).unwrap();
    let explanation = explain(&harness, original);
    assert_eq!((explanation.reason, explanation.is_problem), ("Replacing", false));
    assert_mentions(&explanation.waits_for, &format!("{stand_in}: The VM is being created"));
    assert_mentions(&explain(&harness, &stand_in).state, &format!("stand-in for {original}"));
    let rollout = snapshot(&harness).rollout(POOL).unwrap();
    assert_eq!((rollout.stage, rollout.available, rollout.surplus), (RolloutStage::Complete, 2, 0));
    let tree = snapshot(&harness).status_tree(None).unwrap();
    let row = tree[0].children[0].children.iter().find(|row| row.name == stand_in).unwrap();
    assert_eq!(row.replaces.as_ref(), Some(original));

    set_phase(&mut harness, &stand_in, "Failed");
    harness.run_until_idle();
    harness.erase(Kind::Machine, &stand_in);
    let explanation = explain(&harness, original);
    assert_eq!((explanation.is_problem, timeouts(&explanation)), (true, vec!["back-off"]));
    harness.advance(explanation.timeouts[0].ends.duration_since(harness.now) - seconds(1));
    assert_eq!(harness.live().len(), 2);
    harness.advance(seconds(1));
    assert_mentions(&explain(&harness, original).next, "Earlier stand-ins (1) have failed");
}

#[test]
fn a_complete_pool_shows_that_its_machines_keep_failing() {
    for (failures, later, reason) in
        [(2, 0, "Complete"), (3, 0, "MachinesKeepFailing"), (3, 361, "Complete")]
    {
        let (mut harness, _) = pool(json!({}));
        let set = harness.names(|_: &MachineSet| true).remove(0);
        let entries = Vec::from_iter((0..failures).map(|it| format!("m{it}~{}", harness.now)));
        harness.annotate(Kind::MachineSet, &set, json!({RECENT_FAILURES: entries.join(",")}));
        let later = Snapshot::new(list_all(&harness), harness.now + minutes(later));
        assert_eq!(later.explain(None, POOL).unwrap().reason, reason);
        let row = &later.status_tree(None).unwrap()[0].children[0];
        assert_eq!(row.problem.is_some(), reason != "Complete");
    }
}

#[test]
fn each_setting_has_its_source_and_an_invalid_one_a_warning() {
    let own = json!({MAX_AGE: "soon", RECLAIM_POLICY: "Retain"});
    let node_template = json!({"metadata": {"annotations": {MAX_AGE: "9d", ROLLOUT_CANARY: "1"}}});
    let (harness, _) = pool(json!({
        "metadata": {"annotations": own},
        "spec": {"template": {"spec": {"nodeTemplate": node_template}}},
    }));
    let mut flags = SetSettings { max_retained_machines: 7, ..SetSettings::default() };
    flags.disruption.values.insert(DISRUPTION_GROUP.to_owned(), "g".to_owned());
    let input = SnapshotInput { set_lease: lease(&flags, harness.now), ..list_all(&harness) };
    let snapshot = Snapshot::new(input, harness.now);
    let explanation = snapshot.explain(None, POOL).unwrap();
    let shown = explanation
        .settings
        .iter()
        .map(|it| format!("{}={} {}", it.key.rsplit('/').next().unwrap(), it.value, it.source));
    let shown = Vec::from_iter(shown);
    for want in [
        "reclaim-policy=Retain annotation",
        "max-retained-machines=7 flag",
        "max-concurrent-replacements=1 default",
        "max-age=soon annotation",
        "disruption-group=g flag",
        "rollout-canary=1 node template",
        "rollout-soak=10m default",
        "rollout-max-failures=1 default",
    ] {
        assert!(shown.iter().any(|it| it == want), "{want} is not in {shown:?}");
    }
    assert_eq!((explanation.reason, explanation.is_problem), ("Complete", true));
    assert_mentions(&explanation.warnings, "no age limit applies");
    let row = snapshot.status_tree(None).unwrap().remove(0);
    assert_eq!((row.settings, row.warnings), (explanation.settings, explanation.warnings));
}

#[test]
fn a_key_that_is_nearly_ours_is_shown_with_the_right_one() {
    let (mut harness, [name, other]) = pool_with(json!({"machine.sapcloud.io/max-aeg": "30d"}));
    let slip = json!({"machine.sapcloud.io/do-not-disrput": "true"});
    harness.annotate(Kind::Node, &format!("node-{name}"), slip);
    let tree = snapshot(&harness).status_tree(None).unwrap();
    for (object, key) in [(POOL, MAX_AGE), (&name, DO_NOT_DISRUPT)] {
        let explanation = explain(&harness, object);
        assert!(explanation.is_problem && explanation.warnings.len() == 1, "{explanation:#?}");
        assert_mentions(&explanation.warnings, key);
        assert_mentions(&tree, key);
    }
    assert!(explain(&harness, &other).warnings.is_empty());
}
