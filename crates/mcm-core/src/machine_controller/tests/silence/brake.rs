//! What lifts the outage brake, and what does not.

use super::*;

/// Five of eight machines have been under the brake for a while. No probe is sent.
fn braked() -> MachineWorld {
    let mut world = pool(8, 5, |settings| settings.outage_probe_after = seconds(0));
    world.advance(minutes(15));
    world
}

/// Leaves the Machines as the first release did: with the brake's text, and without its record.
fn stored_without_records() -> MachineWorld {
    let text = "An outage is suspected, because many machines are unreachable at once. The health \
                timeout is suspended until enough of them return";
    let mut world = braked();
    world.restart();
    for name in &NAMES[..5] {
        world.apply(Kind::Machine, name, annotated(OUTAGE_RECORD, Value::Null));
        world.apply(
            Kind::Machine,
            name,
            json!({"status": {"lastOperation": {"description": text}}}),
        );
    }
    world
}

const CHANGES_OF_THE_COUNT: [(&str, WorldEdit); 4] = [
    ("a deletion", |w| w.remove("a")),
    ("all but one deleted", |w| NAMES[..4].iter().for_each(|name| w.remove(name))),
    ("a scale-up", |w| ["x", "y", "z"].iter().for_each(|name| w.add_running(name, member()))),
    ("a deletion and its successor", |w| {
        w.remove("a");
        w.add_running("x", member());
    }),
];

#[track_caller]
fn assert_holds(world: &mut MachineWorld, case: &str) {
    for _ in 0..2 {
        world.advance(minutes(45));
        assert_eq!([world.failed(), world.awaiting()].concat(), NOBODY, "{case}");
        assert_eq!(world.node("e").annotation(annotation::HELD_FOR), Some("outage"), "{case}");
        world.restart();
    }
}

#[test]
fn a_count_that_falls_by_a_deletion_or_a_scale_up_lifts_nothing() {
    for (case, change) in CHANGES_OF_THE_COUNT {
        let mut world = braked();
        change(&mut world);
        assert_holds(&mut world, case);
    }
}

#[test]
fn nor_in_the_very_second_in_which_the_brake_engages() {
    for (case, change) in CHANGES_OF_THE_COUNT {
        let mut world = pool(8, 5, |settings| settings.outage_probe_after = seconds(0));
        change(&mut world);
        assert_holds(&mut world, case);
    }
}

#[test]
fn nor_after_the_clock_has_stepped_back() {
    for (case, change) in CHANGES_OF_THE_COUNT {
        let mut world = braked();
        world.now -= minutes(20);
        change(&mut world);
        assert_holds(&mut world, case);
    }
}

#[test]
fn nor_do_machines_whose_nodes_had_registered_and_get_ready_later() {
    let mut world = pool(8, 0, |settings| settings.outage_probe_after = seconds(0));
    let joining = ["x", "y", "z"];
    for name in joining {
        world.add(name, member());
        let id = world.machine(name).spec.provider_id;
        world.apply(Kind::Node, &format!("node-{name}"), json!({"spec": {"providerID": id}}));
        world.set_ready(name, "False");
        assert_eq!(world.phase(name), Phase::Pending);
    }
    world.advance(seconds(10));
    NAMES[..5].iter().for_each(|name| world.set_ready(name, "Unknown"));
    world.advance(seconds(10));
    for name in joining {
        world.set_ready(name, "True");
        assert_eq!(world.phase(name), Phase::Running);
    }
    assert_holds(&mut world, "a scale-up that was under way");
}

#[test]
fn nor_for_a_machine_whose_record_a_kill_prevented() {
    for (case, change) in CHANGES_OF_THE_COUNT {
        let mut world = braked();
        world.restart();
        world.apply(Kind::Machine, "b", annotated(OUTAGE_RECORD, Value::Null));
        world.apply(Kind::Machine, "e", annotated(OUTAGE_RECORD, Value::Null));
        if case == "all but one deleted" {
            // Some record must be left for as long as it takes to copy it.
            world.remove("a");
            world.advance(seconds(1));
            NAMES[1..4].iter().for_each(|name| world.remove(name));
        } else {
            change(&mut world);
        }
        assert_holds(&mut world, case);
    }
}

#[test]
fn a_machine_that_goes_silent_later_is_held_only_if_the_brake_has_counted_it() {
    for (late, awaiting) in [("f", &[][..]), ("x", &["x"])] {
        let mut world = braked();
        ["x", "y", "z"].iter().for_each(|name| world.add_running(name, member()));
        world.set_ready(late, "Unknown");
        world.advance(minutes(11));
        assert_eq!(world.awaiting(), awaiting, "{late}");
    }
}

#[test]
fn nor_does_it_for_a_brake_that_the_first_release_engaged() {
    for (case, change) in CHANGES_OF_THE_COUNT {
        let mut world = stored_without_records();
        world.advance(seconds(1));
        change(&mut world);
        assert_holds(&mut world, case);
    }
}

#[test]
fn a_brake_without_a_record_lifts_with_a_new_timeout_if_nodes_returned_during_the_upgrade() {
    let mut world = stored_without_records();
    NAMES[1..5].iter().for_each(|name| world.set_condition(name, "Ready", "True", seconds(0)));
    world.advance(seconds(599));
    assert_eq!([world.failed(), world.awaiting()].concat(), NOBODY);
    world.advance(seconds(1));
    assert_eq!(world.awaiting(), ["a"]);
}

#[test]
fn returning_nodes_lift_it_also_after_a_deletion() {
    let mut world = braked();
    world.remove("a");
    world.add_running("x", member());
    world.set_ready("b", "True");
    world.advance(seconds(599));
    assert_eq!(world.awaiting(), NOBODY);
    world.advance(seconds(1));
    assert_eq!((world.awaiting().len(), world.failed().len()), (1, 0));
    assert_eq!(world.names(|it: &Machine| it.annotation(OUTAGE_RECORD).is_some()), NOBODY);
}

#[test]
fn a_brake_that_engages_late_stops_a_machine_whose_stand_in_has_no_room() {
    let mut world = pool(5, 1, |settings| settings.outage_probe_after = seconds(0));
    world.advance(minutes(10));
    world.set_ready("b", "Unknown");
    world.set_ready("c", "Unknown");
    world.fail("CreateMachine", Code::ResourceExhausted);
    world.add_stand_in("a", STAND_IN);
    world.advance(minutes(15));
    assert_eq!(world.failed(), NOBODY);
}
