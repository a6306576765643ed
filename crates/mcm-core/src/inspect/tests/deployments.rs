//! What is said of sets and deployments, and whether their controller then keeps to it.

use mcm_api::keys::annotation::{MAX_RETAINED_MACHINES, PRESERVE, RECLAIM_POLICY};

use super::*;

fn retaining(cap: &str) -> Value {
    merged(annotations(RECLAIM_POLICY, "Retain"), annotations(MAX_RETAINED_MACHINES, cap))
}

#[test]
fn a_failure_ends_as_was_foretold() {
    let automatic = json!({"spec": {"autoPreserveFailedMachineMax": 1}});
    for (deployment, mode, foretold, want) in [
        (json!({}), "", "If it fails, its set deletes it", "Draining"),
        (json!({}), "when-failed", "it is drained and preserved", "Preserved"),
        (automatic.clone(), "", "it is drained and preserved", "Preserved"),
        (automatic, "false", "If it fails, its set deletes it", "Draining"),
        (retaining("1"), "", "If it fails, it is replaced, and retained", "Retained"),
        (retaining("0"), "", "the limit of 0 retained machines", "RetentionLimitReached"),
    ] {
        let (mut harness, [name, _]) = pool(deployment);
        harness.apply(Kind::Machine, &name, annotations(PRESERVE, mode));
        assert_mentions(&survey(&harness).explain(None, &name).unwrap().next, foretold);
        set_phase(&mut harness, &name, "Failed");
        rest(&mut harness);
        assert_eq!(survey(&harness).explain(None, &name).unwrap().reason, want, "{foretold}");
    }
}

#[test]
fn a_deployment_tells_how_far_it_has_come() {
    use RolloutStage::*;
    let roll = json!({"template": {"spec": {"class": {"name": "b"}}}});
    let rolling = |more| merged(roll.clone(), more);
    for (spec, reason, stage, available, old, mentions) in [
        (json!({}), "Complete", Complete, 2, 0, "2 of 2"),
        (json!({"replicas": 3}), "Incomplete", Progressing, 2, 0, "The VM is being created"),
        (json!({"replicas": 1}), "Incomplete", Progressing, 1, 0, "with 1 more yet to go"),
        (roll.clone(), "RollingOut", Progressing, 0, 2, "at most 3 exist and at least 2"),
        (rolling(json!({"paused": true})), "Paused", Paused, 0, 2, "rollout resume pool"),
        (
            rolling(json!({"progressDeadlineSeconds": 60})),
            "RollingOut",
            Progressing,
            0,
            2,
            "progress deadline",
        ),
        (
            rolling(json!({"progressDeadlineSeconds": 5})),
            "ProgressDeadlineExceeded",
            Stuck,
            0,
            2,
            "keeps trying",
        ),
        (json!({"strategy": {"type": "Swap"}}), "Invalid", Stuck, 2, 0, "Swap"),
    ] {
        let (mut harness, _) = pool(json!({}));
        harness.apply(Kind::MachineDeployment, POOL, json!({"spec": spec}));
        if stage != Complete {
            assert_ne!(survey(&harness).rollout(POOL).unwrap().stage, Complete, "not yet acted on");
        }
        rest(&mut harness);
        let survey = survey(&harness);
        let (answer, rollout) =
            (survey.explain(None, POOL).unwrap(), survey.rollout(POOL).unwrap());
        let got = (answer.reason, rollout.stage, rollout.available, rollout.old);
        assert_eq!(got, (reason, stage, available, old), "{answer:#?}");
        assert_mentions(&answer, mentions);
    }
}

#[test]
fn the_tree_has_every_machine_once() {
    let (mut harness, [retained, preserved]) = pool(retaining("1"));
    set_phase(&mut harness, &retained, "Failed");
    harness.apply(Kind::Machine, &preserved, annotations(PRESERVE, "now"));
    converge(&mut harness);
    harness.apply(Kind::Machine, "stray", json!({"spec": {}}));
    let roll = json!({"spec": {"template": {"spec": {"class": {"name": "b"}}}}});
    harness.apply(Kind::MachineDeployment, POOL, roll);
    rest(&mut harness);

    let rows = survey(&harness).overview(None).unwrap();
    let [pool, stray] = &rows[..] else { panic!("{rows:#?}") };
    assert_eq!(
        (pool.state.as_str(), pool.available, pool.wanted),
        ("RollingOut", Some(2), Some(2))
    );
    assert!(stray.problem.as_ref().unwrap().contains("spec.class"));
    let [new, old, kept] = &pool.children[..] else { panic!("{pool:#?}") };
    let sets = [new, old].map(|it| (it.state.as_str(), it.revision.as_deref(), it.children.len()));
    assert_eq!(sets, [("Current", Some("2"), 1), ("Old", Some("1"), 2)]);
    assert_eq!((&kept.name, kept.retention), (&retained, Some("retained")));
    let row = old.children.iter().find(|row| row.name == preserved).unwrap();
    assert_eq!((row.preserve, &row.holds[..]), (Some("now"), &["rollout"][..]));
    assert_eq!(survey(&harness).overview(Some(POOL)).unwrap(), rows[..1]);
}
