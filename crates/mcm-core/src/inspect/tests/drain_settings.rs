//! What the plugin says of `health-timeouts`, `load-balancer-drain` and upstream's hook.

use mcm_api::keys::annotation::{EXCLUDED_SINCE, HEALTH_TIMEOUTS, LOAD_BALANCER_DRAIN};

use super::*;
use crate::object::time::whole_second_from;

#[test]
fn the_settings_have_their_source_and_their_warnings() {
    let (harness, _) = pool(annotations(LOAD_BALANCER_DRAIN, "30"));
    let health_timeouts = "MemoryPressure=1m".to_owned();
    let flags = MachineSettings { health_timeouts, ..MachineSettings::default() };
    let input = SnapshotInput { machine_lease: lease(&flags, harness.now), ..list_all(&harness) };
    let explanation = Snapshot::new(input, harness.now).explain(None, POOL).unwrap();
    let shown = explanation.settings.iter().map(|it| (it.key, &*it.value, it.source.to_string()));
    let shown = Vec::from_iter(shown);
    assert!(shown.contains(&(HEALTH_TIMEOUTS, "MemoryPressure=1m", "flag".into())), "{shown:?}");
    assert!(shown.contains(&(LOAD_BALANCER_DRAIN, "30", "annotation".into())), "{shown:?}");
    assert_mentions(&explanation.warnings, "it is read as the drain timeout");
    assert_mentions(&explanation.warnings, "has no effect for MemoryPressure");
}

#[test]
fn an_unhealthy_machine_has_the_deadline_of_its_condition_or_says_why_not() {
    for (timeouts, words, ends) in [
        ("Ready=90s", "The health timeout of Ready, 1m 30s,", Some(90)),
        ("Ready=0", "each of these conditions is zero", None),
        ("90s", "health-timeouts is invalid", None),
    ] {
        let (mut harness, [name, _]) = pool(annotations(HEALTH_TIMEOUTS, timeouts));
        let status = json!({"conditions": [{"type": "Ready", "status": "False"}]});
        harness.apply(Kind::Node, &format!("node-{name}"), json!({"status": status}));
        set_phase(&mut harness, &name, "Unknown");
        let explanation = explain(&harness, &name);
        assert_mentions(&explanation.next, words);
        let want = ends.map(|it| whole_second_from(harness.now) + seconds(it));
        assert_eq!(explanation.timeouts.first().map(|it| it.ends), want);
    }
}

#[test]
fn a_drained_machine_waits_for_the_load_balancers_or_a_hook() {
    let (mut harness, [name, _]) = pool(annotations(LOAD_BALANCER_DRAIN, "1h"));
    let operation = json!({"type": "Delete", "description": "Initiate VM deletion"});
    let metadata = json!({"finalizers": [finalizer::MANAGER]});
    let fields = json!({"metadata": metadata, "status": {"lastOperation": operation}});
    harness.apply(Kind::Machine, &name, fields);
    harness.delete(Kind::Machine, &name);
    let since = harness.get::<Machine>(&name).unwrap().deleted().unwrap();
    let metadata = json!({
        "labels": {label::EXCLUDE_FROM_LOAD_BALANCERS: "true"},
        "annotations": {EXCLUDED_SINCE: format!("{since}, for the deletion of {since}")},
    });
    harness.apply(Kind::Node, &format!("node-{name}"), json!({"metadata": metadata}));
    let explanation = explain(&harness, &name);
    assert_mentions(&explanation.state, "leaving the load balancers");
    assert_eq!(
        (explanation.is_problem, explanation.timeouts[0].ends),
        (false, since + seconds(3600))
    );

    let hook = "suspend-instance-deletion.node.machine.sapcloud.io/etcd";
    harness.apply(Kind::Machine, &name, annotations(hook, "gardenlet"));
    assert_mentions(&explain(&harness, &name), &format!("{hook}=gardenlet"));
}
