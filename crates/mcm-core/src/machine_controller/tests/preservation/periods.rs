//! Which preserve request an expiry ends, and which request starts a new period.

use super::*;
use crate::is_until_released;

fn requests(world: &MachineWorld) -> [Option<String>; 2] {
    let on_machine = world.machine("m").annotation(annotation::PRESERVE).map(str::to_owned);
    [on_machine, world.node("m").annotation(annotation::PRESERVE).map(str::to_owned)]
}

#[test]
fn the_machines_request_outlasts_the_nodes() {
    for expires in [false, true] {
        let mut world = running_machine_with(owned());
        set_preserve(&mut world, Kind::Machine, "when-failed");
        set_preserve(&mut world, Kind::Node, "now");
        match expires {
            true => world.advance(minutes(60)),
            false => set_preserve(&mut world, Kind::Node, Value::Null),
        }
        assert_eq!((expiry(&world), requests(&world)), (None, [Some("when-failed".into()), None]));
        assert_eq!(world.machine("m").annotation(annotation::PRESERVED_FOR), None);
        fail_machine(&mut world);
        assert_eq!(expiry(&world), Some(world.now + minutes(60)), "expires: {expires}");
    }
}

#[test]
fn a_request_that_an_expired_one_has_hidden_gets_its_own_period_whenever_we_are_killed() {
    at_every_kill_point(|plans| {
        let mut world = running_machine_with(owned());
        set_preserve(&mut world, Kind::Machine, "when-failed");
        set_preserve(&mut world, Kind::Node, "now");
        fail_machine(&mut world);
        world.restart();
        world.now = START + minutes(60);
        let finished = world.run(plans);
        world.restart_and_run();
        assert_eq!(expiry(&world), Some(START + minutes(120)), "after {plans} plans");
        assert_eq!(requests(&world), [Some("when-failed".into()), None], "after {plans} plans");
        world.advance(minutes(61));
        assert_eq!((expiry(&world), requests(&world)), (Some(START + minutes(120)), [None, None]));
        finished
    });
}

#[test]
fn a_new_now_begins_a_new_period() {
    for (case, first, wait, is_down) in [
        ("during another's period", "when-failed", 30, false),
        ("after the expiry", "when-failed", 90, false),
        ("after its own expiry", "now", 90, false),
        ("after an expiry that no controller has seen", "when-failed", 90, true),
    ] {
        for (earlier, later) in [Kind::Machine, Kind::Node]
            .into_iter()
            .flat_map(|kind| [(kind, Kind::Machine), (kind, Kind::Node)])
        {
            let mut world = failed_machine();
            set_preserve(&mut world, earlier, first);
            if is_down {
                world.restart_after(minutes(wait));
            } else {
                world.advance(minutes(wait));
            }
            set_preserve(&mut world, later, "now");
            let want = (Some(world.now + minutes(60)), (true, true, json!("True")));
            let got = (expiry(&world), node_state(&world));
            assert_eq!(got, want, "{case}: {earlier:?}, {later:?}");
        }
    }
}

#[test]
fn a_new_period_does_not_shorten_one_that_a_person_has_extended() {
    let mut world = failed_machine();
    set_preserve(&mut world, Kind::Machine, "when-failed");
    let status = json!({"currentStatus": {"preserveExpiryTime": "9999-12-31T23:59:59Z"}});
    world.change_machine("m", json!({"status": status}));
    set_preserve(&mut world, Kind::Node, "now");
    world.advance(minutes(600));
    assert!(expiry(&world).is_some_and(is_until_released));
    assert_eq!(world.reported("Invalid").len(), 0);
    assert_eq!(node_state(&world), (true, true, json!("True")));
}

#[test]
fn a_timeout_of_zero_or_less_preserves_until_the_release() {
    for timeout in ["0s", "-1h"] {
        let mut world = running_machine_with(owned());
        let template = annotated(annotation::PRESERVE, "now");
        let spec = json!({"machinePreserveTimeout": timeout, "nodeTemplate": template});
        world.change_machine("m", json!({"spec": spec}));
        fail_machine(&mut world);
        let writes = world.writes();
        world.advance(minutes(600));
        assert!(expiry(&world).is_some_and(is_until_released), "{timeout}");
        assert_eq!(world.writes(), writes, "{timeout}");

        world.change_machine("m", json!({"spec": {"nodeTemplate": null}}));
        assert_released(&world);
    }
}

#[test]
fn a_node_that_comes_from_a_backup_has_not_withdrawn_its_request() {
    let mut world = failed_machine();
    set_preserve(&mut world, Kind::Node, "when-failed");
    let before = expiry(&world);
    let backup = json!({"metadata": {"annotations": null}, "spec": {"taints": null}});
    world.change(Kind::Node, "node-m", backup);
    assert_eq!((expiry(&world), requests(&world)), (before, [None, Some("when-failed".into())]));
}

#[test]
fn a_machines_own_length_counts_only_for_when_failed_and_goes_with_it() {
    let key = annotation::PRESERVE_WHEN_FAILED_FOR;
    for (mode, length, want) in [
        ("when-failed", " 2H 30m\n", Some(150)),
        ("when-failed", "a week", None),
        ("now", "5m", Some(60)),
        ("auto-preserved", "5m", Some(60)),
    ] {
        let mut world = failed_machine();
        world.change_machine("m", annotated(key, length));
        set_preserve(&mut world, Kind::Machine, mode);
        let until = expiry(&world).unwrap();
        assert_eq!(world.reported("InvalidAnnotation").is_empty(), want.is_some(), "{length}");
        let Some(want) = want else {
            assert!(is_until_released(until));
            continue;
        };
        assert_eq!(until, world.now + minutes(want), "{mode}");
        world.advance(minutes(want));
        assert_eq!(world.machine("m").annotation(key).is_none(), mode == "when-failed");
    }
}
