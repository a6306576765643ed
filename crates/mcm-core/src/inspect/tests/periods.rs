//! `preserve --for`, against the machine controller's own handling of the expiry.

use mcm_api::keys::annotation::{PRESERVE, PRESERVE_AFTERWARDS, PRESERVE_WHEN_FAILED_FOR};
use proptest::prelude::*;

use super::commands::{after, apply_change};
use super::machines::{harness, run, set_ready};
use super::*;
use crate::domain::preservation::{PreserveMode, effective, expiry};
use crate::inspect::command::CommandResult;
use crate::object::time::minutes;

fn plan(harness: &Harness, name: &str, length: &str, when_failed: bool) -> CommandResult {
    let (length, from) = (&length.parse().unwrap(), harness.now);
    snapshot(harness).plan(OperatorCommand::PreserveFor { length, from, when_failed }, name)
}

/// Plans and writes as the plugin does. The controller gets this many plans between two rounds.
fn preserve(harness: &mut Harness, length: &str, when_failed: bool, plans: usize) {
    for _ in 0..50 {
        let change = plan(harness, "m", length, when_failed).unwrap();
        apply_change(harness, &change);
        if !change.is_partial {
            return harness.run_until_idle();
        }
        harness.run(plans);
    }
    panic!("the command does not end");
}

fn end(harness: &Harness) -> Option<Timestamp> {
    expiry(&harness.get("m").unwrap())
}

#[test]
fn the_preservation_ends_when_asked_however_the_controller_races() {
    let requests = [
        (Kind::Machine, ""),
        (Kind::Machine, "now"),
        (Kind::Machine, "when-failed"),
        (Kind::Node, "now"),
        (Kind::Node, "when-failed"),
        (Kind::Node, "false"),
    ];
    // The controller's own period lasts 40 minutes.
    for (kind, earlier) in requests {
        for (has_failed, length, plans) in
            [(false, 10, 1), (true, 10, 2), (true, 90, 1), (false, 90, 99)]
        {
            let case = format!("{earlier:?} on the {kind:?}, failed: {has_failed}, {length}m");
            let mut harness = harness();
            run(&mut harness, "m");
            harness.apply(kind, "m", annotations(PRESERVE, earlier));
            set_ready(&mut harness, "m", if has_failed { "False" } else { "True" });
            harness.advance(minutes(4));
            preserve(&mut harness, &format!("{length}m"), false, plans);
            let until = harness.now + minutes(length) + seconds(1);
            harness.restart();
            harness.advance(minutes(length));
            assert_eq!(end(&harness), Some(until), "{case}");
            harness.advance(seconds(1));
            assert_eq!(end(&harness), None, "{case}");
        }
    }
}

#[test]
fn a_request_on_the_machine_needs_no_running_controller() {
    let mut harness = harness();
    run(&mut harness, "m");
    preserve(&mut harness, "7d", false, 0);
    assert_eq!(end(&harness), Some(harness.now + minutes(7 * 24 * 60) + seconds(1)));
}

#[test]
fn with_when_failed_the_time_counts_from_the_failure_or_else_from_now() {
    for kind in [Kind::Machine, Kind::Node] {
        let mut harness = harness();
        run(&mut harness, "m");
        harness.apply(kind, "m", annotations(PRESERVE, "false"));
        harness.advance(minutes(1));
        preserve(&mut harness, " 2h ", true, 1);
        assert_mentions(&explain(&harness, "m").next, "drained and preserved for 2h.");
        harness.advance(minutes(500));
        assert_eq!(end(&harness), None);
        set_ready(&mut harness, "m", "False");
        harness.advance(minutes(3));
        assert_eq!(end(&harness), Some(harness.now + minutes(120)), "{kind:?}");
        preserve(&mut harness, "5h", true, 1);
        assert_eq!(end(&harness), Some(harness.now + minutes(300) + seconds(1)), "{kind:?}");
    }
}

/// A machine with `when-failed` for two hours, on each of these kinds.
fn guarded(kinds: &[Kind]) -> Harness {
    let mut harness = harness();
    run(&mut harness, "m");
    harness.apply(Kind::Machine, "m", annotations(PRESERVE_WHEN_FAILED_FOR, "2h"));
    kinds.iter().for_each(|kind| harness.apply(*kind, "m", annotations(PRESERVE, "when-failed")));
    harness.run_until_idle();
    harness
}

const PLACES: [&[Kind]; 3] = [&[Kind::Machine], &[Kind::Node], &[Kind::Machine, Kind::Node]];

fn fail(harness: &mut Harness) {
    set_ready(harness, "m", "False");
    harness.advance(minutes(3));
}

fn command(harness: &mut Harness, command: OperatorCommand) -> PlannedChange {
    let change = snapshot(harness).plan(command, "m").unwrap();
    apply_change(harness, &change);
    harness.run_until_idle();
    change
}

fn mode(harness: &Harness) -> Option<PreserveMode> {
    effective(&harness.get("m").unwrap(), harness.get::<Node>("m").as_ref())
}

#[test]
fn when_failed_is_in_force_again_when_now_ends() {
    for kinds in PLACES {
        for (length, fails_meanwhile) in
            [(None, false), (None, true), (Some("10m"), false), (Some("10m"), true)]
        {
            let case = format!("{kinds:?}, {length:?}, {fails_meanwhile}");
            let mut harness = guarded(kinds);
            // The second command must not lose what the first has kept.
            for _ in 0..2 {
                match length {
                    Some(length) => preserve(&mut harness, length, false, 1),
                    None => {
                        let change = command(&mut harness, OperatorCommand::Preserve);
                        assert_mentions(
                            &change.outcome,
                            "after that for 2h whenever it has failed",
                        );
                        assert_eq!(change.warning, None);
                    }
                }
            }
            assert_mentions(&explain(&harness, "m").timeouts, "when-failed applies again");
            let until = end(&harness).unwrap();
            if fails_meanwhile {
                fail(&mut harness);
            }
            harness.advance(until.duration_since(harness.now));
            assert_eq!(mode(&harness), Some(PreserveMode::WhenFailed), "{case}");
            assert_eq!(harness.get::<Machine>("m").unwrap().annotation(PRESERVE_AFTERWARDS), None);
            if !fails_meanwhile {
                assert_eq!(end(&harness), None, "{case}");
                fail(&mut harness);
            }
            assert_eq!(end(&harness), Some(harness.now + minutes(120)), "{case}");
        }
    }
}

#[test]
fn a_displaced_when_failed_outlasts_a_withdrawn_now_but_not_a_refusal() {
    for (value, want) in
        [(Value::Null, PreserveMode::WhenFailed), (json!("false"), PreserveMode::Never)]
    {
        let mut harness = guarded(&[Kind::Machine]);
        command(&mut harness, OperatorCommand::Preserve);
        harness.annotate(Kind::Machine, "m", json!({PRESERVE: value}));
        assert_eq!(mode(&harness), Some(want));
        harness.run_until_idle();
        let machine = harness.get::<Machine>("m").unwrap();
        let stored = [PRESERVE, PRESERVE_AFTERWARDS].map(|key| machine.annotation(key));
        assert_eq!(stored, [Some(want.as_str()), None]);
    }
}

#[test]
fn a_failed_machine_keeps_its_mode_and_only_its_expiry_moves() {
    for kinds in PLACES {
        let mut harness = guarded(kinds);
        fail(&mut harness);
        let annotations = |it: &Harness| {
            [Kind::Machine, Kind::Node]
                .map(|kind| it.json(kind, "m")["metadata"]["annotations"].clone())
        };
        let before = annotations(&harness);
        preserve(&mut harness, "9h", false, 1);
        assert_eq!(end(&harness), Some(harness.now + minutes(540) + seconds(1)), "{kinds:?}");
        assert_eq!(annotations(&harness), before, "{kinds:?}");
    }
}

#[test]
fn a_release_leaves_nothing_that_looks_like_a_request() {
    for kinds in PLACES {
        for (has_now, has_failed) in [(false, false), (false, true), (true, false), (true, true)] {
            let mut harness = guarded(kinds);
            if has_now {
                command(&mut harness, OperatorCommand::Preserve);
            }
            if has_failed {
                fail(&mut harness);
            }
            command(&mut harness, OperatorCommand::Release);
            assert_eq!(end(&harness), None);
            for kind in [Kind::Machine, Kind::Node] {
                let left = &harness.json(kind, "m")["metadata"]["annotations"];
                let asks = |key| left[key].as_str().is_some_and(|value| value != "false");
                let keys = [PRESERVE, PRESERVE_AFTERWARDS, PRESERVE_WHEN_FAILED_FOR];
                assert!(!keys.into_iter().any(asks), "{kinds:?}, {has_now}, {has_failed}: {left}");
            }
        }
    }
}

#[test]
fn a_release_takes_the_length_away() {
    let (mut harness, name) = after("");
    let change = plan(&harness, &name, "1m", true).unwrap();
    apply_change(&mut harness, &change);
    let length = |it: &Harness| {
        it.json(Kind::Machine, &name)["metadata"]["annotations"][PRESERVE_WHEN_FAILED_FOR].clone()
    };
    assert_eq!(length(&harness), "1m");
    let change = snapshot(&harness).plan(OperatorCommand::Release, &name).unwrap();
    apply_change(&mut harness, &change);
    assert_eq!(length(&harness), Value::Null);
}

#[test]
fn only_a_change_that_brings_a_deletion_nearer_asks() {
    for (steps, length, asks) in [
        ("preserve fail", "1h", true),
        ("when-failed fail", "1h", true),
        ("preserve unhealthy", "1h", true),
        ("preserve fail", "3h", false),
        ("preserve", "1h", false),
        ("when-failed unhealthy", "1h", false),
        ("retain preserve fail", "1h", false),
    ] {
        let (mut harness, name) = after(steps);
        let current = json!({"preserveExpiryTime": harness.now + minutes(120)});
        harness.apply(Kind::Machine, &name, json!({"status": {"currentStatus": current}}));
        let change = plan(&harness, &name, length, false).unwrap();
        assert_eq!(change.at_risk.len(), usize::from(asks), "{steps}, {length}");
    }
    for (steps, when_failed, want) in [
        ("preserve", true, "leave out --when-failed"),
        ("delete", false, "is being deleted"),
        ("retain fail", false, "is retained"),
    ] {
        let (harness, name) = after(steps);
        assert_mentions(&plan(&harness, &name, "1h", when_failed).unwrap_err().to_string(), want);
    }
}

#[test]
fn a_bad_length_is_refused_with_its_cause() {
    for (text, want) in [
        ("0s", "`release` ends a preservation"),
        ("500ms", "from 1s to 3650d"),
        ("-1h", "from 1s to 3650d"),
        ("", "from 1s to 3650d"),
        ("3651d", "from 1s to 3650d"),
        ("99999999999999999999y", "from 1s to 3650d"),
        ("7", "a valid duration is 10m"),
        ("a week", "a valid duration is 10m"),
        ("30M", "M is ambiguous"),
    ] {
        assert_mentions(&text.parse::<PreservationLength>().unwrap_err(), want);
    }
}

proptest! {
    #[test]
    fn a_length_is_valid_exactly_within_its_range(days in 0..5000_u32, space in "[ \r\n]?", unit in "d|D|days") {
        let parsed = format!("{space}{days}{unit}{space}").parse::<PreservationLength>();
        prop_assert_eq!(parsed.is_ok(), (1..=3650).contains(&days));
    }
}
