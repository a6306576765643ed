//! `suspend` and `unsuspend`.

use mcm_api::keys::annotation::{REPLACE, SUSPEND_UNTIL};

use super::*;
use crate::Request;
use crate::testing::pool::manifest;

const NOON: &str = "2030-01-01T12:00:00Z";
const EVENING: &str = "2030-01-01T18:00:00Z";

/// Makes the writes, and returns the kinds that they went to.
fn write(harness: &mut Harness, changes: &[PoolChange]) -> Vec<Kind> {
    let requests = || changes.iter().flat_map(|(_, _, change)| &change.requests);
    requests().for_each(|request| assert!(harness.serve(request).is_ok(), "{request}"));
    requests().map(Request::kind).collect()
}

/// The annotations of the deployment, and of its sets.
fn values(harness: &Harness) -> Vec<Option<String>> {
    let value = |it: Option<&str>| it.map(str::to_owned);
    let sets =
        harness.all::<MachineSet>().into_iter().map(|it| value(it.annotation(SUSPEND_UNTIL)));
    [value(harness.deployment().annotation(SUSPEND_UNTIL))].into_iter().chain(sets).collect()
}

#[test]
fn the_deployment_is_suspended_first_whatever_its_state_and_whatever_changes_meanwhile() {
    let states: [fn(&mut Harness); 4] = [
        |_| {},
        |it| it.change_deployment(json!({"strategy": {"type": "Swap"}})),
        |it| it.change_deployment(json!({"selector": null})),
        |it| it.delete(Kind::MachineDeployment, POOL),
    ];
    for arrange in states {
        let (mut harness, _) = pool(json!({}));
        harness.start_rollout("b");
        arrange(&mut harness);
        let changes = snapshot(&harness).suspend(Some(POOL), None).unwrap();
        harness.annotate_deployment(json!({"example.com/other": "write"}));
        let kinds = write(&mut harness, &changes);
        assert_eq!(kinds, [Kind::MachineDeployment, Kind::MachineSet, Kind::MachineSet]);
        assert_eq!(values(&harness), vec![Some("forever".to_owned()); 3]);
        assert_eq!(changes[0].2.warning, None);

        let changes = snapshot(&harness).unsuspend(Some(POOL)).unwrap();
        assert_eq!(write(&mut harness, &changes), kinds);
        assert_eq!(values(&harness), [None, None, None]);
    }
}

#[test]
fn a_suspension_is_never_shortened() {
    let in_template = |value| json!({"spec": {"template": {"spec": {"nodeTemplate": annotations(SUSPEND_UNTIL, value)}}}});
    for (before, asked, want, outcome) in [
        (annotations(SUSPEND_UNTIL, NOON), EVENING, Some(EVENING), "suspended until 2030-01-01T18"),
        (annotations(SUSPEND_UNTIL, EVENING), NOON, Some(EVENING), "is suspended for longer"),
        (annotations(SUSPEND_UNTIL, "soon"), NOON, Some("soon"), "is suspended for longer"),
        (annotations(SUSPEND_UNTIL, "none"), NOON, Some(NOON), "suspended until"),
        (in_template("forever"), NOON, None, "is suspended for longer"),
    ] {
        let (mut harness, _) = pool(before);
        let changes = snapshot(&harness).suspend(Some(POOL), asked.parse().ok()).unwrap();
        write(&mut harness, &changes);
        assert!(changes[0].2.outcome.starts_with(outcome), "{changes:?}");
        assert_eq!(values(&harness), vec![want.map(str::to_owned); 2]);
    }
}

#[test]
fn all_includes_the_sets_without_a_deployment() {
    let (mut harness, _) = pool(json!({}));
    let labels = json!({"name": "lone"});
    let own =
        json!({"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}}});
    harness.apply(Kind::MachineSet, "lone", merged(manifest(0), json!({"spec": own})));
    let changes = snapshot(&harness).suspend(None, None).unwrap();
    let pools = Vec::from_iter(changes.iter().map(|(kind, name, _)| (*kind, name.as_str())));
    assert_eq!(pools, [(Kind::MachineDeployment, POOL), (Kind::MachineSet, "lone")]);
    write(&mut harness, &changes);
    assert!(values(&harness).iter().all(Option::is_some));
    let changes = snapshot(&harness).unsuspend(None).unwrap();
    write(&mut harness, &changes);
    assert!(values(&harness).iter().all(Option::is_none));
}

#[test]
fn unsuspend_says_if_the_node_template_still_suspends() {
    let node_template = annotations(SUSPEND_UNTIL, NOON);
    let template = json!({"spec": {"template": {"spec": {"nodeTemplate": node_template}}}});
    for (own, writes, outcome) in
        [("forever", 2, "is still suspended by its node template"), ("none", 0, "is not suspended")]
    {
        let (harness, _) = pool(merged(template.clone(), annotations(SUSPEND_UNTIL, own)));
        let (_, _, change) = snapshot(&harness).unsuspend(Some(POOL)).unwrap().remove(0);
        assert!(change.outcome.starts_with(outcome), "{change:?}");
        assert_eq!(change.requests.len(), writes);
    }
}

#[test]
fn unsuspend_lists_exactly_the_vms_that_are_then_deleted() {
    type Trouble = fn(&mut Harness, &str);
    let cases: [(Trouble, usize); 7] = [
        (|_, _| {}, 0),
        (|it, name| set_phase(it, name, "Failed"), 1),
        (|it, name| it.delete(Kind::Machine, name), 1),
        (|it, name| it.annotate(Kind::Machine, name, json!({REPLACE: "yes"})), 1),
        (|it, _| it.change_deployment(json!({"replicas": 1})), 1),
        (|it, _| it.roll_to("b"), 2),
        (|it, _| it.change_deployment(merged(new_template(), json!({"paused": true}))), 0),
    ];
    for (number, (trouble, count)) in cases.into_iter().enumerate() {
        let (mut harness, names) = pool(annotations(SUSPEND_UNTIL, "forever"));
        trouble(&mut harness, &names[0]);
        harness.run_briefly();
        let changes = snapshot(&harness).unsuspend(Some(POOL)).unwrap();
        write(&mut harness, &changes);
        converge(&mut harness);
        let lost = Vec::from_iter(names.iter().filter(|it| harness.get::<Machine>(it).is_none()));
        let listed = Vec::from_iter(changes[0].2.at_risk.iter().map(|it| &it.machine));
        assert_eq!((listed.len(), listed), (count, lost), "{number}");
    }
}
