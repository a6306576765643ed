//! The strategy's limits, the sets' sizes and the comparison of templates, without a cluster.

use serde_json::{Value, from_value, json};

use super::sizes::{self, RolloutBounds, SetCounts, Victims};
use super::step_batch::StepBatch;
use crate::object::time::seconds;
use crate::set_controller::roster::Availability;
use crate::set_controller::strategy::{RolloutLimits, UpdateMethod};
use crate::set_controller::template::{TemplateIdentity, suffix};
use crate::testing::pool::{in_place, merged, rolling};

fn limits_of(replicas: i32, strategy: Value) -> Result<RolloutLimits, String> {
    RolloutLimits::of(&from_value(json!({"replicas": replicas, "strategy": strategy})).unwrap())
}

#[test]
fn limits_are_rounded_so_that_a_rollout_can_move() {
    for (replicas, strategy, want) in [
        (10, rolling("25%", "25%"), (3, 2)),
        (3, rolling(0, "10%"), (0, 1)),
        (1, rolling("1%", 0), (1, 0)),
        (2, rolling(1, 5), (1, 2)),
        (0, rolling(0, 0), (0, 0)),
        (4, json!({"type": "Recreate"}), (0, 0)),
        (4, in_place("Manual", 5, 0), (0, 1)),
    ] {
        let limits = limits_of(replicas, strategy.clone()).unwrap();
        assert_eq!((limits.surge, limits.unavailable), want, "{replicas} with {strategy}");
    }
}

#[test]
fn the_error_of_a_bad_strategy_names_the_field_and_shows_a_valid_one() {
    let block = json!({"maxSurge": 1, "maxUnavailable": 0});
    for (strategy, want) in [
        (json!({}), "spec.strategy.type is missing"),
        (json!({"type": "rolling"}), "spec.strategy.type is \"rolling\""),
        (json!({"type": "InPlaceUpdate"}), "spec.strategy.inPlaceUpdate is missing"),
        (json!({"type": "RollingUpdate"}), "spec.strategy.rollingUpdate is missing"),
        (rolling(1, Value::Null), "maxUnavailable is missing"),
        (rolling("1", 0), "maxSurge is \"1\""),
        (rolling("1.5%", 0), "maxSurge is \"1.5%\""),
        (rolling(-1, 0), "maxSurge must not be negative"),
        (rolling(1, "-1%"), "maxUnavailable must not be negative"),
        (rolling("2000000000%", 0), "maxSurge is too large"),
        (json!({"type": "InPlaceUpdate", "inPlaceUpdate": block}), "orchestrationType"),
    ] {
        let is_in_place = strategy["type"] == "InPlaceUpdate";
        let problem = limits_of(1000, strategy).unwrap_err();
        assert!(problem.contains(want), "{problem}");
        // The example is YAML. With its words in quotes it is JSON.
        let (_, example) = problem.split_once("a valid strategy is ").unwrap();
        let quote = |part: &str| {
            let word = part.trim_end_matches(|c: char| !c.is_alphabetic());
            if word.is_empty() {
                part.to_owned()
            } else {
                part.replace(word, &json!(word).to_string())
            }
        };
        let example = String::from_iter(example.split_inclusive(['{', ' ']).map(quote));
        let limits = limits_of(1000, serde_json::from_str(&example).unwrap()).unwrap();
        assert_eq!(limits.method.is_in_place(), is_in_place, "{problem}");
    }
}

/// Sets are separated by spaces, with the new one last. Each letter is a machine, in the order of
/// deletion: `a` available, `u` unavailable, `r` restored, `_` yet to be created, `m` marked by the
/// autoscaler, `b` under the outage brake, `x` available and exempt. `t` is terminating, and is not
/// part of the size.
fn set_counts(text: &str, sized_for: i64, sized_for_max: i64) -> Vec<SetCounts> {
    let availability = |letter| match letter {
        'a' | 'x' => Some(Availability::Available),
        'b' => Some(Availability::Braked),
        'u' => Some(Availability::Unavailable),
        'r' => Some(Availability::Transitional),
        _ => None,
    };
    let counts = |set: &str| {
        let count = |letters: &str| set.chars().filter(|c| letters.contains(*c)).count() as i64;
        SetCounts {
            is_new: false,
            exempt: count("x"),
            is_latest: false,
            is_unproven: false,
            size: count("aurbx_m"),
            kept: count("aurbx"),
            victims: Victims::new(Vec::from_iter(set.chars().filter_map(availability)).into_iter()),
            available: count("ax"),
            braked: count("b"),
            footprint: count("aurbx_mt") + count("m"),
            marked: count("m"),
            sized_for: Some(sized_for),
            sized_for_max,
        }
    };
    let mut sets: Vec<_> = text.split(' ').map(counts).collect();
    let new = sets.last_mut().unwrap();
    (new.is_new, new.is_latest) = (true, true);
    sets
}

#[test]
fn a_rollout_takes_the_next_step_within_its_bounds() {
    use UpdateMethod::*;
    type Case = (&'static str, UpdateMethod, [i64; 3], &'static str, &'static [i64]);
    let cases: &[Case] = &[
        ("the surge is granted", Rolling, [3, 1, 0], "aaa -", &[3, 1]),
        ("but only once", Rolling, [3, 1, 0], "aaa _", &[3, 1]),
        ("the successor is not ready", Rolling, [3, 1, 0], "aaa u", &[3, 1]),
        ("it is", Rolling, [3, 1, 0], "aaa a", &[2, 1]),
        ("a drain holds its slot", Rolling, [3, 1, 0], "aat a", &[2, 1]),
        ("until it ends", Rolling, [3, 1, 0], "aa a", &[2, 2]),
        ("the last step", Rolling, [3, 1, 0], "a aaa", &[0, 3]),
        ("growing comes before shrinking", Rolling, [3, 1, 1], "aaa -", &[3, 1]),
        ("no surge", Rolling, [3, 0, 1], "aaa -", &[2, 0]),
        ("an unhealthy machine is free", Rolling, [3, 1, 0], "uaa a", &[2, 1]),
        ("within the budget", Rolling, [3, 1, 1], "uuu u", &[2, 1]),
        ("unless a healthy one would go in its place", Rolling, [3, 1, 0], "aau a", &[3, 1]),
        ("the unhealthy go first, then the oldest", Rolling, [4, 1, 1], "aa ua a", &[1, 1, 1]),
        ("restored machines are not unhealthy", Rolling, [3, 1, 1], "rrr r", &[3, 1]),
        ("a broken template is abandoned", Rolling, [3, 1, 0], "u aaa", &[0, 3]),
        ("the new set is capped", Rolling, [3, 1, 0], "- aaaa", &[0, 3]),
        ("a reused set waits for its own drains", Rolling, [3, 1, 0], "- att", &[0, 2]),
        ("all old machines go", Recreate, [3, 0, 0], "aaa -", &[0, 0]),
        ("and are awaited", Recreate, [3, 0, 0], "t -", &[0, 0]),
        ("before any is made", Recreate, [3, 0, 0], "- -", &[0, 3]),
        ("old machines stay for their update", InPlaceAuto, [3, 1, 1], "aaa a", &[3, 1]),
        ("a redundant one awaits its successor", InPlaceAuto, [1, 1, 0], "a u", &[1, 1]),
        ("and then goes", InPlaceAuto, [1, 1, 0], "a a", &[0, 1]),
        ("a lost old machine returns as a new one", InPlaceManual, [3, 0, 1], "aat -", &[2, 1]),
    ];
    for &(case, method, [replicas, surge, unavailable], sets, want) in cases {
        let limits = RolloutLimits { method, replicas, surge, unavailable };
        let sets = set_counts(sets, replicas, replicas + surge);
        assert_eq!(sizes::next(&sets, &limits, RolloutBounds::NONE, false), want, "{case}");
    }
}

#[test]
fn a_rollout_spares_exempt_machines_and_braked_ones_without_a_successor() {
    use UpdateMethod::*;
    type Case = (&'static str, UpdateMethod, [i64; 3], &'static str, &'static [i64]);
    let cases: &[Case] = &[
        ("the others go", Rolling, [3, 0, 3], "aax -", &[1, 0]),
        ("the exempt one stays, and no successor", Rolling, [3, 1, 1], "x aaa", &[1, 2]),
        ("unless that is exempt too", Rolling, [3, 1, 0], "xx ax", &[2, 2]),
        ("two stay although they are too many", Rolling, [1, 1, 0], "x x -", &[1, 1, 0]),
        ("a younger set goes past it", Rolling, [3, 1, 0], "x aa a", &[1, 1, 1]),
        ("it holds a recreation", Recreate, [3, 0, 0], "aax -", &[3, 0]),
        ("but not one that is done", Recreate, [3, 0, 0], "- x", &[0, 3]),
        ("the brake allows the surge", Rolling, [3, 1, 3], "bbb -", &[3, 1]),
        ("and no loss before it joins", Rolling, [3, 1, 3], "bbb u", &[3, 1]),
        ("one goes for each that has", Rolling, [3, 2, 3], "bbb ua", &[2, 2]),
        ("a successor counts once", Rolling, [3, 1, 3], "bb ua", &[2, 2]),
        ("also across old sets", Rolling, [3, 1, 3], "b bb a", &[0, 2, 1]),
        ("without surge nothing moves", Rolling, [3, 0, 3], "bbb -", &[3, 0]),
        ("nor does a recreation", Recreate, [3, 0, 0], "bba -", &[3, 0]),
    ];
    for &(case, method, [replicas, surge, unavailable], sets, want) in cases {
        let limits = RolloutLimits { method, replicas, surge, unavailable };
        let sets = set_counts(sets, replicas, replicas + surge);
        assert_eq!(sizes::next(&sets, &limits, RolloutBounds::NONE, false), want, "{case}");
    }
}

#[test]
fn the_gate_bounds_a_rollout_and_not_the_pools_capacity() {
    use UpdateMethod::*;
    let closed = RolloutBounds { new_at_most: 0, old_at_least: i64::MAX };
    let between = |new_at_most, old_at_least| RolloutBounds { new_at_most, old_at_least };
    // The numbers are the replicas before and now, the surge, and the unavailability.
    for (case, method, [before, replicas, surge, unavailable], bounds, sets, want) in [
        ("nothing begins", Rolling, [3, 3, 1, 1], closed, "aaa -", [3, 0]),
        ("nothing goes on", Rolling, [3, 3, 1, 1], closed, "uaa a", [3, 1]),
        ("nothing is recreated", Recreate, [3, 3, 0, 0], closed, "aaa -", [3, 0]),
        ("missing capacity is made", Rolling, [3, 3, 1, 1], closed, "a a", [1, 2]),
        ("also in a recreation", Recreate, [3, 3, 0, 0], closed, "- -", [0, 3]),
        (
            "a canary takes part of the surge",
            Rolling,
            [4, 4, 3, 0],
            between(1, 6),
            "aaaa -",
            [4, 1],
        ),
        ("or one old machine's place", Rolling, [4, 4, 0, 3], between(1, 3), "aaaa -", [3, 0]),
        ("what has begun ends", Rolling, [3, 3, 1, 1], between(0, 2), "aaa a", [2, 1]),
        ("a scale-up adds no surge", Rolling, [3, 5, 1, 0], closed, "aa a", [2, 3]),
        ("a scale-down goes through", Rolling, [3, 1, 1, 0], closed, "aaa -", [1, 0]),
        ("also under Recreate", Recreate, [3, 1, 0, 0], closed, "aaa -", [1, 0]),
        ("hibernation takes all", Rolling, [3, 0, 1, 0], closed, "bx a", [0, 0]),
    ] {
        let limits = RolloutLimits { method, replicas, surge, unavailable };
        let sets = set_counts(sets, before, before + surge);
        assert_eq!(sizes::next(&sets, &limits, bounds, false), want, "{case}");
    }
}

#[test]
fn scaling_in_a_rollout_keeps_the_proportions_and_the_minimum() {
    use UpdateMethod::*;
    type Case = (&'static str, UpdateMethod, [i64; 4], &'static str, &'static [i64]);
    let cases: &[Case] = &[
        ("down, in proportion", Rolling, [10, 4, 2, 0], "aaaaaaaa aaaa", &[4, 2]),
        ("down, sparing the healthy", Rolling, [4, 3, 1, 0], "aaa uu", &[3, 1]),
        ("down, by the autoscaler's choice", Rolling, [5, 4, 1, 0], "aaaa ma", &[4, 1]),
        ("down, sparing the exempt", Rolling, [4, 1, 0, 1], "x aaa", &[1, 0]),
        ("whatever their share", Rolling, [10, 3, 1, 0], "xx aaaaaaaa", &[2, 1]),
        ("with no surge left over", Rolling, [4, 3, 1, 0], "x aaa", &[1, 2]),
        ("unless they alone are too many", Rolling, [4, 1, 1, 0], "axx a", &[1, 0]),
        ("in place too", InPlaceAuto, [4, 3, 0, 1], "x aaa", &[1, 2]),
        ("to zero", Rolling, [3, 0, 1, 0], "aa ua", &[0, 0]),
        ("up goes to the new set", Rolling, [3, 6, 1, 0], "aaa u", &[3, 4]),
        ("never above the replicas", Rolling, [2, 3, 9, 0], "a uu", &[1, 3]),
        ("nor above the surge", Rolling, [3, 5, 1, 0], "aat a", &[2, 3]),
        ("the only active set, though old", Rolling, [3, 5, 0, 1], "aaa -", &[5, 0]),
        ("in place, old machines go first", InPlaceManual, [4, 3, 0, 1], "aa aa", &[1, 2]),
        ("in place, only the new set grows", InPlaceManual, [4, 6, 0, 1], "aa aa", &[2, 4]),
    ];
    for &(case, method, [before, replicas, surge, unavailable], sets, want) in cases {
        let limits = RolloutLimits { method, replicas, surge, unavailable };
        let sets = set_counts(sets, before, before + surge);
        for paused in [false, true] {
            assert_eq!(
                sizes::next(&sets, &limits, RolloutBounds::NONE, paused),
                want,
                "{case}, paused: {paused}"
            );
        }
    }
}

#[test]
fn a_pause_keeps_every_size_while_the_replicas_stay() {
    use UpdateMethod::*;
    for method in [Rolling, Recreate, InPlaceAuto, InPlaceManual] {
        let limits = RolloutLimits { method, replicas: 3, surge: 1, unavailable: 1 };
        for text in ["aaa a", "aa a", "aa -", "uaa a", "a aaa", "- a", "tt -", "- -"] {
            let sets = set_counts(text, 3, 4);
            let sizes: Vec<_> = sets.iter().map(|set| set.size).collect();
            assert_eq!(
                sizes::next(&sets, &limits, RolloutBounds::NONE, true),
                sizes,
                "{text} under {method:?}"
            );
        }
    }
}

#[test]
fn a_paused_deployment_follows_a_change_of_its_replicas_and_no_more() {
    for (case, [before, replicas], sets, want, reached) in [
        ("up from zero", [0, 3], "- -", [0, 3], 3),
        ("the last old machine stays", [2, 3], "a aa", [1, 3], 3),
        ("down adds no machine", [5, 4], "aa a", [2, 1], 4),
        ("up is not done while drains leave no room", [2, 4], "att a", [1, 2], 3),
        ("and goes on after them", [3, 4], "a aa", [1, 4], 4),
    ] {
        let limits =
            RolloutLimits { method: UpdateMethod::Rolling, replicas, surge: 1, unavailable: 0 };
        let sets = set_counts(sets, before, before + 1);
        assert_eq!(sizes::next(&sets, &limits, RolloutBounds::NONE, true), want, "{case}");
        assert_eq!(sizes::replicas_reached(&sets, &want, &limits, true), reached, "{case}");
    }
}

#[test]
fn only_some_changes_to_a_template_start_a_rollout() {
    let base = json!({"metadata": {"labels": {"name": "a"}}, "spec": {"class": {"name": "small"}}});
    let identity = |template: &Value| TemplateIdentity::of(&from_value(template.clone()).unwrap());
    for (change, rolls) in [
        (json!({"metadata": {"labels": {"more": "1"}}}), true),
        (json!({"metadata": {"annotations": {"a": "b"}}}), true),
        (json!({"metadata": {"finalizers": ["a"]}}), true),
        (json!({"metadata": {"name": "a"}}), true),
        (json!({"spec": {"class": {"name": "large"}}}), true),
        (json!({"spec": {"class": {"apiGroup": "a"}}}), true),
        (json!({"spec": {"providerID": "a"}}), true),
        (json!({"metadata": {"labels": {"machine-template-hash": "1", "blank": ""}}}), false),
        (
            json!({"metadata": {"annotations": {}, "finalizers": [], "name": "", "generation": 0}}),
            false,
        ),
        (json!({"metadata": {"unheardOf": 1}}), false),
        (json!({"spec": {"class": {"kind": "Other"}, "drainTimeout": "1m"}}), false),
        (json!({"spec": {"nodeTemplate": {"metadata": {"labels": {"a": "b"}}}}}), false),
    ] {
        let mut changed = merged(base.clone(), change.clone());
        changed["metadata"]["creationTimestamp"] = Value::Null;
        assert_eq!(identity(&changed) != identity(&base), rolls, "{change}");
        assert_eq!(identity(&changed).hash(0) != identity(&base).hash(0), rolls, "{change}");
    }
    assert_ne!(identity(&base).hash(0), identity(&base).hash(1));
}

#[test]
fn a_suffix_has_at_most_five_characters() {
    assert_eq!(["0123456789", "56789", "7"].map(suffix), ["45678", "9bcdf", "c"]);
}

#[test]
fn only_a_small_step_of_a_wide_rollout_waits_for_others_and_not_for_long() {
    let (start, end) = (crate::testing::START, crate::testing::START + seconds(5));
    for (case, surge, sets, sized_for, sizes, waits) in [
        ("one of four has arrived", 4, "aaaaaa auuu", 6, [5, 4], true),
        ("one of two has drained", 4, "aaaat aaaa", 6, [4, 5], true),
        ("half have arrived", 4, "aaaaaa aauu", 6, [4, 4], false),
        ("one by one", 1, "aaaaaa a", 6, [5, 1], false),
        ("nothing else is under way", 4, "a aaaaaa", 6, [0, 6], false),
        ("the replicas have changed", 4, "aaaaaa auuu", 7, [5, 4], false),
        ("no rollout", 4, " aaaau", 6, [0, 6], false),
        ("no step", 4, "aaaaaa uuuu", 6, [6, 4], false),
    ] {
        let (limits, sets) =
            (limits_of(6, rolling(surge, 0)).unwrap(), set_counts(sets, sized_for, 10));
        let mut batch = StepBatch::default();
        let delays =
            [start, end - seconds(1), end].map(|now| batch.delay(&sets, &sizes, &limits, now));
        assert_eq!(delays, [waits.then_some(end), waits.then_some(end), None], "{case}");
    }
}
