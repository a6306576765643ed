//! Which preserve request an expiry ends, and which request starts a new period.

use super::*;
use crate::is_until_released;

fn requests(world: &World) -> [Option<String>; 2] {
    let on_machine = world.machine("m").annotation(annotation::PRESERVE).map(str::to_owned);
    [on_machine, world.node("m").annotation(annotation::PRESERVE).map(str::to_owned)]
}

#[test]
fn the_machines_request_outlasts_the_nodes() {
    for expires in [false, true] {
        let mut world = world();
        world.add_running("m", owned());
        mode(&mut world, Kind::Machine, "when-failed");
        mode(&mut world, Kind::Node, "now");
        match expires {
            true => world.advance(minutes(60)),
            false => mode(&mut world, Kind::Node, Value::Null),
        }
        assert_eq!((expiry(&world), requests(&world)), (None, [Some("when-failed".into()), None]));
        assert_eq!(world.machine("m").annotation(annotation::PRESERVED_FOR), None);
        break_down(&mut world);
        assert_eq!(expiry(&world), Some(world.now + minutes(60)), "expires: {expires}");
    }
}

#[test]
fn a_request_that_an_expired_one_has_hidden_gets_its_own_period_whenever_we_are_killed() {
    for plans in 0.. {
        let mut world = world();
        world.add_running("m", owned());
        mode(&mut world, Kind::Machine, "when-failed");
        mode(&mut world, Kind::Node, "now");
        break_down(&mut world);
        world.restart();
        world.now = START + minutes(60);
        let finished = world.run(plans);
        world.restart();
        world.run_until_idle();
        assert_eq!(expiry(&world), Some(START + minutes(120)), "after {plans} plans");
        assert_eq!(requests(&world), [Some("when-failed".into()), None], "after {plans} plans");
        world.advance(minutes(61));
        assert_eq!((expiry(&world), requests(&world)), (Some(START + minutes(120)), [None, None]));
        if finished {
            break;
        }
    }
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
            let mut world = world();
            world.add_running("m", owned());
            break_down(&mut world);
            mode(&mut world, earlier, first);
            if is_down {
                world.restart();
                world.now += minutes(wait);
            } else {
                world.advance(minutes(wait));
            }
            mode(&mut world, later, "now");
            let want = (Some(world.now + minutes(60)), (true, true, json!("True")));
            assert_eq!((expiry(&world), marks(&world)), want, "{case}: {earlier:?}, {later:?}");
        }
    }
}

#[test]
fn a_new_period_does_not_shorten_one_that_a_person_has_extended() {
    let mut world = world();
    world.add_running("m", owned());
    break_down(&mut world);
    mode(&mut world, Kind::Machine, "when-failed");
    let status = json!({"currentStatus": {"preserveExpiryTime": "9999-12-31T23:59:59Z"}});
    world.change(Kind::Machine, "m", json!({"status": status}));
    mode(&mut world, Kind::Node, "now");
    world.advance(minutes(600));
    assert!(expiry(&world).is_some_and(is_until_released));
    assert_eq!((world.reported("Invalid").len(), marks(&world)), (0, (true, true, json!("True"))));
}

#[test]
fn a_timeout_of_zero_or_less_preserves_until_the_release() {
    for timeout in ["0s", "-1h"] {
        let mut world = world();
        world.add_running("m", owned());
        let template = json!({"metadata": {"annotations": {annotation::PRESERVE: "now"}}});
        let spec = json!({"machinePreserveTimeout": timeout, "nodeTemplate": template});
        world.change(Kind::Machine, "m", json!({"spec": spec}));
        break_down(&mut world);
        let writes = world.writes();
        world.advance(minutes(600));
        assert!(expiry(&world).is_some_and(is_until_released), "{timeout}");
        assert_eq!(world.writes(), writes, "{timeout}");

        world.change(Kind::Machine, "m", json!({"spec": {"nodeTemplate": null}}));
        assert_eq!((expiry(&world), marks(&world)), (None, (false, false, json!("False"))));
    }
}

#[test]
fn a_node_that_comes_from_a_backup_has_not_withdrawn_its_request() {
    let mut world = world();
    world.add_running("m", owned());
    break_down(&mut world);
    mode(&mut world, Kind::Node, "when-failed");
    let before = expiry(&world);
    let backup = json!({"metadata": {"annotations": null}, "spec": {"taints": null}});
    world.change(Kind::Node, "node-m", backup);
    assert_eq!((expiry(&world), requests(&world)), (before, [None, Some("when-failed".into())]));
}
