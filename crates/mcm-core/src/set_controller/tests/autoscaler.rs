//! The deletion of the machines that the autoscaler names.

use super::*;

const TIME: &str = "2030-01-01T00:00:01Z";

fn remove(harness: &mut Harness, list: &str, time: Option<&str>, replicas: i32) {
    let mut annotations = json!({annotation::TRIGGER_DELETION: list});
    time.into_iter().for_each(|time| annotations[annotation::SCALER_TIME] = json!(time));
    let change = json!({"metadata": {"annotations": annotations}, "spec": {"replicas": replicas}});
    harness.apply(Kind::MachineDeployment, POOL, change);
    harness.requests.clear();
}

#[test]
fn exactly_the_named_machine_is_deleted_whenever_the_controller_is_killed() {
    for (timed, plans) in (0..12).flat_map(|plans| [(true, plans), (false, plans)]) {
        let mut harness = rolling_deployment(4);
        // The second time, the set already has the scaler time.
        for replicas in [3, 2] {
            let mut names = harness.live();
            let victim = names.pop().unwrap();
            let entry = if timed { format!("{victim}~{TIME}") } else { victim.clone() };
            remove(&mut harness, &entry, timed.then_some(TIME), replicas);
            harness.run(plans);
            harness.restart_and_run();
            assert_eq!(harness.live(), names, "{entry} after {plans} plans");
            assert_eq!(harness.count("create"), 0, "{entry} after {plans} plans");
            assert_eq!(harness.deployment().annotation(annotation::TRIGGER_DELETION), None);
        }
        assert_eq!(harness.progressing(), "True NewMachineSetAvailable");
    }
}

#[test]
fn a_named_machine_that_fails_before_it_is_marked_costs_no_other() {
    for (mode, cap) in [(Some("when-failed"), 0), (None, 1), (None, 0)] {
        for plans in 0..8 {
            let mut harness = rolling_deployment(3);
            harness.change_deployment(json!({"autoPreserveFailedMachineMax": cap}));
            let mut names = harness.live();
            let victim = names.remove(1);
            harness.annotate(Kind::Machine, &victim, json!({annotation::PRESERVE: mode}));
            harness.run_briefly();
            remove(&mut harness, &format!("{victim}~{TIME}"), Some(TIME), 2);
            harness.set_phase(&victim, "Failed");
            harness.run(plans);
            harness.restart_and_run();
            assert_eq!(harness.live(), names, "{mode:?}, a cap of {cap}, killed after {plans}");
            assert_eq!(harness.deployment().annotation(annotation::TRIGGER_DELETION), None);
        }
    }
}

#[test]
fn the_named_machine_is_deleted_although_the_replicas_have_risen_again() {
    let mut harness = rolling_deployment(2);
    let victim = harness.live().remove(1);
    remove(&mut harness, &format!("{victim}~{TIME}"), Some(TIME), 2);
    harness.run_briefly();
    assert_eq!((harness.deleted(), harness.live().len()), (vec![victim], 2));
}

#[test]
fn no_set_shrinks_before_the_marks_are_written() {
    let mut harness = rolling_deployment(2);
    let victim = harness.live().remove(1);
    let status = json!({"currentStatus": {"preserveExpiryTime": "2031-01-01T00:00:00Z"}});
    harness.apply(Kind::Machine, &victim, json!({"status": status}));
    harness.refuse("patch Machine ");
    remove(&mut harness, &victim, None, 1);
    harness.run_briefly();
    assert_eq!((harness.sizes(["a"]), harness.deleted().len()), ([2], 0));
    harness.stop_refusing_and_wait(seconds(40));
    assert_eq!((harness.deleted(), harness.live().len()), (vec![victim], 1));
}

#[test]
fn bad_entries_are_dropped_and_later_or_foreign_ones_delete_nothing() {
    let mut harness = rolling_deployment(2);
    let names = harness.live();
    harness.apply(Kind::Machine, "foreign", json!({}));
    let kept = format!("foreign~{TIME},{}~2030-01-01T00:00:02Z", names[1]);
    let list = format!("{0}~soon,{0}~{TIME}~{TIME},,../x,gone~{TIME},{kept}", names[0]);
    remove(&mut harness, &list, Some(TIME), 2);
    assert_stays_idle(&mut harness);
    assert_eq!(harness.deployment().annotation(annotation::TRIGGER_DELETION), Some(&*kept));
    assert_eq!(harness.live().len(), 3);
    assert_eq!(harness.get::<Machine>("foreign").unwrap().metadata.annotations, None);
    assert!(harness.reported("ForeignMachine")[0].contains("foreign"));
}

#[test]
fn in_a_paused_rollout_the_named_machine_is_deleted_from_either_set() {
    for class in ["a", "b"] {
        let mut harness = running_deployment(4, rolling(2, 0));
        harness.start_rollout("b");
        harness.change_and_converge(json!({"paused": true}));
        let victim =
            harness.all::<Machine>().into_iter().rfind(|m| m.spec.class.name == class).unwrap();
        remove(&mut harness, &format!("{}~{TIME}", victim.name()), Some(TIME), 3);
        harness.run_briefly();
        assert_eq!(harness.deleted(), [victim.name().to_owned()]);
        assert_eq!(harness.count("create"), 0);
    }
}

#[test]
fn a_named_machine_that_is_retained_leaves_the_list() {
    let mut harness = rolling_deployment(2);
    harness.annotate_deployment(json!({annotation::RECLAIM_POLICY: "Retain"}));
    let victim = harness.live().remove(1);
    harness.annotate(Kind::Machine, &victim, json!({annotation::JOIN_DURATION: "1s"}));
    harness.apply(Kind::Machine, &victim, json!({"spec": {"providerID": "cloud:///vm"}}));
    harness.set_phase(&victim, "Unknown");
    harness.run_briefly();
    remove(&mut harness, &format!("{victim}~{TIME}"), Some(TIME), 1);
    harness.run_briefly();
    assert!(harness.deleted().is_empty());
    assert_eq!(harness.deployment().annotation(annotation::TRIGGER_DELETION), None);
}
