//! `health-timeouts`: a health timeout for each Node condition.

use mcm_api::keys::annotation::{AWAITING_STAND_IN, HEALTH_TIMEOUTS};

use super::*;

/// Running machines of one set. Their general health timeout is 10 minutes.
fn pool(timeouts: &str, names: &[&str]) -> MachineWorld {
    let mut world = world();
    let set = json!({"metadata": {"uid": "set"}, "spec": {"replicas": names.len()}});
    world.apply(Kind::MachineSet, "set", set);
    world.apply(Kind::MachineSet, "set", annotated(HEALTH_TIMEOUTS, timeouts));
    names.iter().for_each(|name| world.add_running(name, owned_by("MachineSet", "set")));
    world
}

/// The kubelet dates the condition a day back, which proves nothing.
fn report(world: &mut MachineWorld, machine: &str, condition: &str) {
    let (kind, status) = condition.split_once('=').unwrap();
    world.set_condition(machine, kind, status, minutes(24 * 60));
    world.run_until_idle();
}

/// After how many seconds since the start `m` has failed, within two hours.
fn failed_after(world: &mut MachineWorld) -> Option<i64> {
    world.advance(minutes(120));
    let since = world.machine("m").status?.current_status.last_update_time?.0;
    (world.phase("m") == Phase::Failed).then(|| since.duration_since(START).as_secs())
}

#[test]
fn the_earliest_deadline_counts_and_each_runs_from_when_its_condition_was_seen() {
    let usual = "Ready=30m,kerneldeadlock=30s";
    let (not_ready, deadlock) = ("Ready=False", "KernelDeadlock=True");
    // The conditions are reported 20 seconds apart.
    for (timeouts, conditions, want) in [
        (usual, &[deadlock][..], Some((30, "KernelDeadlock"))),
        (usual, &[not_ready], Some((1800, "Ready"))),
        (usual, &[not_ready, deadlock], Some((50, "KernelDeadlock"))),
        (usual, &[not_ready, "DiskPressure=True"], Some((620, "DiskPressure"))),
        (usual, &[deadlock, "KernelDeadlock=False", not_ready], Some((1840, "Ready"))),
        (usual, &[not_ready, deadlock, "KernelDeadlock=False", deadlock], Some((90, "Kernel"))),
        ("Ready=0", &[not_ready], None),
        ("Ready=0", &[not_ready, deadlock], Some((620, "KernelDeadlock"))),
        ("none", &[not_ready, deadlock], Some((600, "Ready"))),
        ("Ready=5m,KernelDeadlock=30", &[not_ready, deadlock], None),
        ("MemoryPressure=1s", &["MemoryPressure=True"], None),
    ] {
        let mut world = pool(timeouts, &["m"]);
        for condition in conditions {
            report(&mut world, "m", condition);
            world.advance(seconds(20));
        }
        assert_eq!(failed_after(&mut world), want.map(|it| it.0), "{timeouts} {conditions:?}");
        if let Some((_, condition)) = want {
            world.assert_description("m", &format!("Node Conditions: {condition}"));
        }
    }
}

#[test]
fn only_the_pool_itself_may_shorten_the_timeout_in_its_spec() {
    let (short, timeout) = ("KernelDeadlock=30s", |text: &str| json!({"healthTimeout": text}));
    for (flag, own, spec, want) in [
        (short, None, json!({}), Some(30)),
        (short, None, timeout("0s"), None),
        (short, None, timeout("-1s"), None),
        (short, None, timeout("1h"), Some(3600)),
        (short, None, timeout("10s"), Some(30)),
        ("KernelDeadlock=0", None, timeout("10s"), None),
        ("none", Some(short), timeout("0s"), Some(30)),
        ("KernelDeadlock=5s", Some(short), timeout("1h"), Some(30)),
        (short, Some(short), json!({"disableHealthTimeout": true}), None),
    ] {
        let mut world = world_with(|it| it.health_timeouts = flag.to_owned());
        let mut machine = json!({"spec": spec});
        if let Some(own) = own {
            machine["spec"]["nodeTemplate"] = annotated(HEALTH_TIMEOUTS, own);
        }
        world.add_running("m", machine);
        report(&mut world, "m", "KernelDeadlock=True");
        assert_eq!(failed_after(&mut world), want, "{flag} {own:?} {spec}");
    }
}

#[test]
fn a_deadline_outlasts_a_restart_and_an_overdue_machine_is_watched_first() {
    for (downtime, want) in [(0, 300), (600, 900)] {
        let mut world = pool("Ready=1h,KernelDeadlock=200s", &["m"]);
        report(&mut world, "m", "Ready=False");
        world.advance(seconds(100));
        report(&mut world, "m", "KernelDeadlock=True");
        world.restart_after(seconds(downtime));
        assert_eq!(failed_after(&mut world), Some(want));
    }
}

#[test]
fn a_stored_time_in_whole_seconds_does_not_shorten_a_timeout() {
    let mut world = pool("KernelDeadlock=5s", &["m"]);
    world.advance(SignedDuration::from_millis(900));
    report(&mut world, "m", "KernelDeadlock=True");
    assert_eq!(failed_after(&mut world), Some(6));
}

#[test]
fn a_new_setting_takes_effect_at_once_and_counts_from_then() {
    let mut world = pool("none", &["m"]);
    report(&mut world, "m", "KernelDeadlock=True");
    world.advance(seconds(100));
    world.change(Kind::MachineSet, "set", annotated(HEALTH_TIMEOUTS, "KernelDeadlock=30s"));
    assert_eq!(failed_after(&mut world), Some(130));
}

#[test]
fn a_silent_node_has_the_timeout_of_ready_and_then_needs_a_stand_in() {
    let mut world = pool("Ready=30m,DiskPressure=1s", &["m"]);
    world.set_condition("m", "DiskPressure", "Unknown", seconds(0));
    report(&mut world, "m", "Ready=Unknown");
    world.advance(seconds(1799));
    assert_eq!(world.machine("m").annotation(AWAITING_STAND_IN), None);
    world.advance(seconds(1));
    assert!(world.machine("m").annotation(AWAITING_STAND_IN).is_some());
    assert_eq!(world.phase("m"), Phase::Unknown);
}

#[test]
fn the_replacement_limit_and_the_brake_still_apply() {
    let names = ["a", "b", "c"];
    for (is_silent, want) in [(false, 1), (true, 0)] {
        let mut world = pool("Ready=1s,KernelDeadlock=1s", &names);
        for name in names {
            report(&mut world, name, "KernelDeadlock=True");
            report(&mut world, name, if is_silent { "Ready=Unknown" } else { "Ready=True" });
        }
        world.advance(minutes(20));
        assert_eq!(world.names(|it: &Machine| *it.phase() == Phase::Failed).len(), want);
    }
}

#[test]
fn a_useless_or_invalid_setting_is_reported() {
    let world = pool("MemoryPressure=1m,KernelDeadlok=1m", &["a", "b"]);
    assert_eq!(world.reported("DoubtfulKey").len(), 1);
    world.assert_event("DoubtfulKey", "no effect for MemoryPressure, KernelDeadlok");

    let world =
        running_machine_with(json!({"spec": {"nodeTemplate": annotated(HEALTH_TIMEOUTS, "5m")}}));
    world.assert_event("InvalidAnnotation", "no health timeout runs");
}
