//! Explanations and status of deployments, compared with what the set controller does next.

use mcm_api::keys::annotation::{MAX_RETAINED_MACHINES, PRESERVE, RECLAIM_POLICY};

use super::*;

fn retaining(cap: &str) -> Value {
    merged(annotations(RECLAIM_POLICY, "Retain"), annotations(MAX_RETAINED_MACHINES, cap))
}

#[test]
fn a_failed_machine_is_handled_as_explained() {
    let automatic = json!({"spec": {"autoPreserveFailedMachineMax": 1}});
    for (deployment, mode, predicted, want) in [
        (json!({}), "", "If it fails, its set deletes it", "Draining"),
        (json!({}), "when-failed", "it is drained and preserved", "Preserved"),
        (automatic.clone(), "", "it is drained and preserved", "Preserved"),
        (automatic, "false", "If it fails, its set deletes it", "Draining"),
        (retaining("1"), "", "If it fails, it is replaced, and retained", "Retained"),
        (retaining("0"), "", "the limit of 0 retained machines", "RetentionLimitReached"),
    ] {
        let (mut harness, [name, _]) = pool(deployment);
        harness.apply(Kind::Machine, &name, annotations(PRESERVE, mode));
        assert_mentions(&explain(&harness, &name).next, predicted);
        set_phase(&mut harness, &name, "Failed");
        harness.run_briefly();
        assert_eq!(explain(&harness, &name).reason, want, "{predicted}");
    }
}

#[test]
fn a_deployment_reports_its_rollout_progress() {
    use RolloutStage::*;
    let rolling = |more| merged(new_template(), more);
    let deadline = |seconds: i32| rolling(json!({"progressDeadlineSeconds": seconds}));
    for (spec, reason, stage, available, old, mentions) in [
        (json!({}), "Complete", Complete, 2, 0, "2 of 2"),
        (json!({"replicas": 3}), "Incomplete", Progressing, 2, 0, "The VM is being created"),
        (json!({"replicas": 1}), "Incomplete", Progressing, 1, 0, "with 1 more to be deleted"),
        (new_template(), "RollingOut", Progressing, 0, 2, "at most 3 exist and at least 2"),
        (rolling(json!({"paused": true})), "Paused", Paused, 0, 2, "rollout resume pool"),
        (deadline(60), "RollingOut", Progressing, 0, 2, "progress deadline"),
        (deadline(5), "ProgressDeadlineExceeded", Stuck, 0, 2, "keeps trying"),
        (json!({"strategy": {"type": "Swap"}}), "Invalid", Stuck, 2, 0, "Swap"),
    ] {
        let (mut harness, _) = pool(json!({}));
        harness.change_deployment(spec);
        if stage != Complete {
            let early = snapshot(&harness).rollout(POOL).unwrap();
            assert_ne!(early.stage, Complete, "not yet acted on");
        }
        harness.run_briefly();
        let explanation = explain(&harness, POOL);
        let rollout = snapshot(&harness).rollout(POOL).unwrap();
        let got = (explanation.reason, rollout.stage, rollout.available, rollout.old);
        assert_eq!(got, (reason, stage, available, old), "{explanation:#?}");
        assert_mentions(&explanation, mentions);
    }
}

#[test]
fn the_tree_has_every_machine_once() {
    let (mut harness, [retained, preserved]) = pool(retaining("1"));
    set_phase(&mut harness, &retained, "Failed");
    harness.apply(Kind::Machine, &preserved, annotations(PRESERVE, "now"));
    converge(&mut harness);
    harness.apply(Kind::Machine, "stray", json!({"spec": {}}));
    harness.start_rollout("b");

    let rows = snapshot(&harness).status_tree(None).unwrap();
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
    assert_eq!(snapshot(&harness).status_tree(Some(POOL)).unwrap(), rows[..1]);
}
