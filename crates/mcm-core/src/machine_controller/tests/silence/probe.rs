//! The stand-in that probes the network under the outage brake.

use super::*;

/// All three machines are silent, and `a` has just asked for the probe.
fn probing() -> MachineWorld {
    let mut world = pool(3, 3, |_| {});
    world.advance(minutes(30));
    assert_eq!(world.awaiting(), ["a"]);
    world
}

#[test]
fn one_stand_in_is_asked_for_after_the_wait_which_a_restart_keeps() {
    for (wait, want) in [(30, 1), (0, 0)] {
        let mut world = pool(3, 3, |settings| {
            settings.outage_probe_after = minutes(wait);
            settings.max_concurrent_replacements = "3".parse().unwrap();
        });
        world.advance(minutes(15));
        world.restart();
        world.advance(minutes(15) - seconds(1));
        assert_eq!(world.awaiting(), NOBODY);
        world.advance(seconds(1));
        assert_eq!(world.awaiting().len(), want);
        // No set controller answers, and under the brake that fails nothing either.
        world.advance(minutes(120));
        assert_eq!((world.awaiting().len(), world.reported("OutageProbe").len()), (want, want));
        assert_eq!(world.failed(), NOBODY);
    }
}

#[test]
fn a_probe_that_runs_for_a_health_timeout_lifts_the_brake_and_the_rest_go_in_turn() {
    let mut world = probing();
    world.add_joined_stand_in("a", STAND_IN);
    world.advance(seconds(599));
    assert_eq!(world.reported("OutageRuledOut"), NOBODY);
    world.advance(seconds(1));
    assert_eq!(world.reported("OutageRuledOut").len(), 3);

    world.restart();
    world.advance(seconds(599));
    assert_eq!(world.failed(), NOBODY);
    world.advance(minutes(2));
    assert_eq!(world.failed(), ["a"]);
    let mut failed = "a".to_owned();
    for stand_in in ["t", "u"] {
        world.remove(&failed);
        world.advance(minutes(2));
        [failed] = world.awaiting().try_into().unwrap();
        assert_eq!(world.failed(), NOBODY);
        world.add_joined_stand_in(&failed, stand_in);
        world.advance(minutes(1));
        assert_eq!(world.failed(), [&*failed]);
    }
}

#[test]
fn no_old_machine_is_touched_without_that_evidence() {
    let cases: [(&str, WorldEdit); 5] = [
        ("the probe cannot join", |w| w.add_stand_in("a", STAND_IN)),
        ("the cloud has no room", |w| {
            w.fail("CreateMachine", Code::ResourceExhausted);
            w.add_stand_in("a", STAND_IN);
        }),
        ("the probe falls silent", |w| {
            w.add_joined_stand_in("a", STAND_IN);
            w.advance(minutes(9));
            w.set_ready(STAND_IN, "Unknown");
        }),
        ("it does so, unseen by the watch", |w| {
            w.add_joined_stand_in("a", STAND_IN);
            w.lagging.insert(Kind::Node);
            w.set_ready(STAND_IN, "Unknown");
        }),
        ("the others return", |w| {
            w.add_joined_stand_in("a", STAND_IN);
            w.advance(minutes(9));
            NAMES[..3].iter().for_each(|name| w.set_ready(name, "True"));
            assert_eq!(w.awaiting(), NOBODY);
        }),
    ];
    for (case, edit) in cases {
        let mut world = probing();
        edit(&mut world);
        world.advance(minutes(90));
        assert!(world.failed().iter().all(|name| name == STAND_IN), "{case}");
        assert_eq!(world.reported("OutageRuledOut"), NOBODY, "{case}");
    }
}

#[test]
fn the_brake_lifts_only_for_the_pool_of_the_probe() {
    let mut world = pool(3, 0, |_| {});
    world.apply(Kind::MachineSet, "other", json!({"metadata": {"uid": "other"}}));
    for name in ["x", "y", "z"] {
        let mut fields = owned_by("MachineSet", "other");
        json_patch::merge(&mut fields, &labelled("name", "other"));
        world.add_running(name, fields);
    }
    ["a", "b", "c", "x", "y", "z"].iter().for_each(|name| world.set_ready(name, "Unknown"));
    world.advance(minutes(30));
    assert_eq!(world.awaiting(), ["a", "x"]);
    world.add_joined_stand_in("a", STAND_IN);
    world.advance(minutes(90));
    assert_eq!(world.failed(), ["a"]);
    assert_eq!(world.node("y").annotation(annotation::HELD_FOR), Some("outage"));
}

#[test]
fn a_later_outage_engages_the_brake_again() {
    let mut world = probing();
    world.add_joined_stand_in("a", STAND_IN);
    world.advance(minutes(11));
    NAMES[..3].iter().for_each(|name| world.set_ready(name, "True"));
    world.remove(STAND_IN);
    NAMES[..3].iter().for_each(|name| world.set_ready(name, "Unknown"));
    world.advance(minutes(29));
    assert_eq!([world.failed(), world.awaiting()].concat(), NOBODY);
}
