//! The deletion of the machines that the autoscaler names.

use super::*;

const TIME: &str = "2030-01-01T00:00:01Z";

fn remove(bench: &mut Bench, list: &str, time: Option<&str>, replicas: i32) {
    let mut annotations = json!({annotation::TRIGGER_DELETION: list});
    time.into_iter().for_each(|time| annotations[annotation::SCALER_TIME] = json!(time));
    let change = json!({"metadata": {"annotations": annotations}, "spec": {"replicas": replicas}});
    bench.apply(Kind::MachineDeployment, POOL, change);
    bench.requests.clear();
}

#[test]
fn exactly_the_named_machine_goes_wherever_the_controller_is_killed() {
    for (timed, plans) in
        [true, false].into_iter().flat_map(|timed| (0..12).map(move |n| (timed, n)))
    {
        let mut bench = running_deployment(4, rolling(1, 0));
        // The second time, the set already has the scaler time.
        for replicas in [3, 2] {
            let mut names = bench.live();
            let victim = names.pop().unwrap();
            let entry = if timed { format!("{victim}~{TIME}") } else { victim.clone() };
            remove(&mut bench, &entry, timed.then_some(TIME), replicas);
            bench.run(plans);
            bench.restart();
            bench.rest();
            assert_eq!(
                (bench.live(), bench.count("create")),
                (names, 0),
                "{entry} after {plans} plans"
            );
            assert_eq!(bench.deployment().annotation(annotation::TRIGGER_DELETION), None);
        }
        assert_eq!(bench.condition("Progressing").unwrap(), "True NewMachineSetAvailable");
    }
}

#[test]
fn a_named_machine_that_fails_before_its_mark_costs_no_bystander() {
    for (wish, cap) in [(Some("when-failed"), 0), (None, 1), (None, 0)] {
        for plans in 0..8 {
            let mut bench = running_deployment(3, rolling(1, 0));
            bench.change_deployment(json!({"autoPreserveFailedMachineMax": cap}));
            let mut names = bench.live();
            let victim = names.remove(1);
            bench.annotate(Kind::Machine, &victim, json!({annotation::PRESERVE: wish}));
            bench.rest();
            remove(&mut bench, &format!("{victim}~{TIME}"), Some(TIME), 2);
            bench.set_phase(&victim, "Failed");
            bench.run(plans);
            bench.restart();
            bench.rest();
            assert_eq!(bench.live(), names, "{wish:?}, a cap of {cap}, killed after {plans}");
            assert_eq!(bench.deployment().annotation(annotation::TRIGGER_DELETION), None);
        }
    }
}

#[test]
fn the_named_machine_goes_although_the_replicas_are_back() {
    let mut bench = running_deployment(2, rolling(1, 0));
    let victim = bench.live().remove(1);
    remove(&mut bench, &format!("{victim}~{TIME}"), Some(TIME), 2);
    bench.rest();
    assert_eq!((bench.deleted(), bench.live().len()), (vec![victim], 2));
}

#[test]
fn no_set_shrinks_before_the_marks_are_written() {
    let mut bench = running_deployment(2, rolling(1, 0));
    let victim = bench.live().remove(1);
    let status = json!({"currentStatus": {"preserveExpiryTime": "2031-01-01T00:00:00Z"}});
    bench.apply(Kind::Machine, &victim, json!({"status": status}));
    bench.refuse("patch Machine ");
    remove(&mut bench, &victim, None, 1);
    bench.rest();
    assert_eq!((bench.sizes(["a"]), bench.deleted().len()), ([2], 0));
    bench.refused.clear();
    bench.advance(seconds(40));
    assert_eq!((bench.deleted(), bench.live().len()), (vec![victim], 1));
}

#[test]
fn bad_entries_are_dropped_and_later_or_foreign_ones_delete_nothing() {
    let mut bench = running_deployment(2, rolling(1, 0));
    let names = bench.live();
    bench.apply(Kind::Machine, "foreign", json!({}));
    let kept = format!("foreign~{TIME},{}~2030-01-01T00:00:02Z", names[1]);
    let list = format!("{0}~soon,{0}~{TIME}~{TIME},,../x,gone~{TIME},{kept}", names[0]);
    remove(&mut bench, &list, Some(TIME), 2);
    assert_quiet(&mut bench);
    assert_eq!(bench.deployment().annotation(annotation::TRIGGER_DELETION), Some(&*kept));
    assert_eq!(bench.live().len(), 3);
    assert_eq!(bench.get::<Machine>("foreign").unwrap().metadata.annotations, None);
    assert!(bench.reported("ForeignMachine")[0].contains("foreign"));
}

#[test]
fn in_a_paused_rollout_the_named_machine_goes_from_whichever_set() {
    for class in ["a", "b"] {
        let mut bench = running_deployment(4, rolling(2, 0));
        bench.roll_to("b");
        bench.rest();
        bench.change_deployment(json!({"paused": true}));
        bench.converge();
        let victim =
            bench.all::<Machine>().into_iter().rfind(|m| m.spec.class.name == class).unwrap();
        remove(&mut bench, &format!("{}~{TIME}", victim.name()), Some(TIME), 3);
        bench.rest();
        assert_eq!((bench.deleted(), bench.count("create")), (vec![victim.name().to_owned()], 0));
    }
}

#[test]
fn a_named_machine_that_is_retained_leaves_the_list() {
    let mut bench = running_deployment(2, rolling(1, 0));
    bench.annotate(Kind::MachineDeployment, POOL, json!({annotation::RECLAIM_POLICY: "Retain"}));
    let victim = bench.live().remove(1);
    bench.annotate(Kind::Machine, &victim, json!({annotation::JOIN_DURATION: "1s"}));
    bench.apply(Kind::Machine, &victim, json!({"spec": {"providerID": "cloud:///vm"}}));
    bench.set_phase(&victim, "Unknown");
    bench.rest();
    remove(&mut bench, &format!("{victim}~{TIME}"), Some(TIME), 1);
    bench.rest();
    assert!(bench.deleted().is_empty());
    assert_eq!(bench.deployment().annotation(annotation::TRIGGER_DELETION), None);
}
