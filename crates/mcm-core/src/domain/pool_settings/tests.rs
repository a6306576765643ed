//! Each setting's values, the reading of an invalid one, and the order of the sources.

mod properties;
mod windows;

use jiff::Timestamp;
use serde_json::{Value, from_value, json};

use super::PlannedCause::{Age, Notice, Request, Rollout};
use super::*;
use crate::domain::suspension::Suspension;
use crate::object::time::seconds;
use crate::testing::START;

const HOUR: i64 = 3600;
const DAY: i64 = 24 * HOUR;

fn deployment(own: Value, templated: Value) -> MachineDeployment {
    let template = json!({"spec": {"nodeTemplate": {"metadata": {"annotations": templated}}}});
    from_value(json!({"metadata": {"annotations": own}, "spec": {"template": template}})).unwrap()
}

fn settings(annotations: Value) -> DisruptionSettings {
    DisruptionSettings::of(&deployment(annotations, json!({})), &DisruptionDefaults::default())
}

/// Checks what each value is read as, and that exactly the invalid ones are reported.
#[track_caller]
fn assert_reads<T: PartialEq + std::fmt::Debug>(
    key: &str,
    read: impl Fn(&DisruptionSettings) -> T,
    valid: &[(&str, T)],
    (invalid, fallback): (&[&str], T),
) {
    let too_long = "1".repeat(1025);
    let invalid = invalid.iter().copied().chain(["", " ", &too_long]).map(|it| (it, &fallback, 1));
    for (text, want, problems) in valid.iter().map(|(text, want)| (*text, want, 0)).chain(invalid) {
        let found = settings(json!({MAINTENANCE_WINDOW: "0 2 * * * 1h", key: text}));
        assert_eq!((&read(&found), found.invalid.len()), (want, problems), "{key}={text:?}");
        for message in found.invalid.iter().map(InvalidSetting::message) {
            assert!(message.starts_with(key) && message.len() < 400, "{message}");
        }
    }
}

#[test]
fn max_age_is_a_duration_of_at_least_the_shortest() {
    let valid = [
        ("30d", Some(30 * DAY)),
        ("30D", Some(30 * DAY)),
        (" 1h 30m ", Some(5400)),
        ("1h30m", Some(5400)),
        ("2 weeks", Some(14 * DAY)),
        ("60m", Some(HOUR)),
        ("none", None),
        (" None ", None),
    ];
    let invalid =
        ["59m", "0", "0s", "30", "-30d", "1H 30M", "never", "30d,", "99999999999999999999d"];
    assert_reads(MAX_AGE, |it| it.max_age.map(|age| age.as_secs()), &valid, (&invalid, None));

    let flags = DisruptionDefaults { shortest_max_age: seconds(0), ..Default::default() };
    let read =
        |text| DisruptionSettings::of(&deployment(json!({MAX_AGE: text}), json!({})), &flags);
    assert_eq!(["1s", "0s"].map(|text| read(text).max_age), [Some(seconds(1)), None]);
}

#[test]
fn replace_on_lists_taints_and_conditions() {
    let taint = || NodeSignal::Taint("example.com/spot".to_owned());
    let condition = || NodeSignal::Condition("KernelDeadlock".to_owned());
    let valid = [
        ("taint:example.com/spot", vec![taint()]),
        ("taint:example.com/spot,condition:KernelDeadlock", vec![taint(), condition()]),
        (" Condition : KernelDeadlock , TAINT:example.com/spot, ", vec![condition(), taint()]),
        ("NONE", vec![]),
    ];
    let invalid = [
        "spot",
        "taint:",
        ",",
        "label:a",
        "taint:a=b",
        "taint:a:NoSchedule",
        "taint:a condition:b",
        "taint:a,oops",
        "condition:Ready",
        "condition:ready",
    ];
    assert_reads(REPLACE_ON, |it| it.replace_on.clone(), &valid, (&invalid, vec![]));
}

#[test]
fn the_window_applies_to_the_listed_causes_and_never_to_a_notice() {
    let gated = |it: &DisruptionSettings| {
        let causes = [Age, Rollout, Request, Notice].into_iter();
        causes.filter(|cause| it.windows_for(*cause).is_some()).collect::<Vec<_>>()
    };
    assert_eq!(gated(&settings(json!({MAINTENANCE_WINDOW: "0 2 * * * 1h"}))), [Age]);
    assert_eq!(gated(&settings(json!({MAINTENANCE_APPLIES_TO: "rollout"}))), []);
    assert_eq!(gated(&settings(json!({MAINTENANCE_WINDOW: "None"}))), []);
    let valid = [
        ("rollout", vec![Rollout]),
        (" Request , AGE ", vec![Age, Request]),
        ("age,age", vec![Age]),
        ("none", vec![]),
    ];
    let invalid = ["notice", "all", "age rollout", "age,rollouts", ","];
    assert_reads(MAINTENANCE_APPLIES_TO, gated, &valid, (&invalid, vec![Age, Rollout, Request]));
}

#[test]
fn a_canary_is_a_number_or_a_share_that_is_rounded_up() {
    let valid = [
        ("1", Some(1)),
        (" 200 ", Some(200)),
        ("10%", Some(3)),
        ("1 %", Some(1)),
        ("100%", Some(25)),
        ("0", None),
        ("0%", None),
        ("none", None),
    ];
    let invalid = ["-1", "101%", "1.5", "%", "one", "99999999999"];
    assert_reads(ROLLOUT_CANARY, |it| it.canary.map(|it| it.of(25)), &valid, (&invalid, Some(1)));
}

#[test]
fn a_soak_is_ten_minutes_by_default_and_endless_if_it_is_invalid() {
    assert_eq!(settings(json!({})).soak, minutes(10));
    let valid = [("1H 30m", minutes(90)), ("0s", seconds(0)), ("none", seconds(0))];
    let invalid = ["10", "10M", "-1m", "a while"];
    assert_reads(ROLLOUT_SOAK, |it| it.soak, &valid, (&invalid, SignedDuration::MAX));
}

#[test]
fn one_failure_halts_a_rollout_by_default_only_if_it_has_a_canary() {
    let valid = [("3", Some(3)), (" 1 ", Some(1)), ("none", None)];
    let invalid = ["0", "-1", "10%", "many", "99999999999"];
    assert_reads(ROLLOUT_MAX_FAILURES, |it| it.max_failures, &valid, (&invalid, Some(1)));
    for (canary, limit, want) in [
        ("none", None, None),
        ("0", None, None),
        ("2", None, Some(1)),
        ("two", None, Some(1)),
        ("2", Some("4"), Some(4)),
        ("2", Some("none"), None),
    ] {
        let mut annotations = json!({ROLLOUT_CANARY: canary});
        limit.into_iter().for_each(|limit| annotations[ROLLOUT_MAX_FAILURES] = json!(limit));
        assert_eq!(settings(annotations).max_failures, want, "{canary} {limit:?}");
    }
}

#[test]
fn a_group_ignores_case_and_spaces() {
    let group = |name: &str| Some(name.to_owned());
    let valid = [("workers", group("workers")), (" Workers ", group("workers")), ("none", None)];
    assert_reads(DISRUPTION_GROUP, |it| it.group.clone(), &valid, (&[], group("")));
}

#[test]
fn a_suspension_lasts_until_a_time_and_for_ever_if_it_is_invalid() {
    let in_an_hour = Some(Some(START + minutes(60)));
    for (text, want, is_valid) in [
        ("2030-01-01T01:00:00Z", in_an_hour, true),
        (" 2030-01-01t01:00:00z ", in_an_hour, true),
        ("2030-01-01T03:00:00+02:00", in_an_hour, true),
        ("2030-01-01T00:00:00Z", None, true),
        ("0001-01-01T00:00:00Z", None, true),
        ("FOREVER", Some(None), true),
        ("none", None, true),
        ("2020-01-01T01:00:00", Some(None), false),
        ("2020-01-01", Some(None), false),
        ("2h", Some(None), false),
        ("false", Some(None), false),
        ("", Some(None), false),
    ] {
        let annotations = json!({SUSPEND_UNTIL: text});
        let found = Suspension::on(&deployment(annotations.clone(), json!({})), START);
        assert_eq!(found.map(Suspension::end), want, "{text:?}");
        assert_eq!(settings(annotations).invalid.is_empty(), is_valid, "{text:?}");
    }
}

#[test]
fn the_annotation_beats_the_node_template_which_beats_the_flag() {
    use SettingOrigin::{Annotation, Flag, NodeTemplate};
    let values = [(MAX_AGE.to_owned(), "3h".to_owned())].into();
    let flags = DisruptionDefaults { values, ..Default::default() };
    for (own, templated, hours, source) in [
        (Some("1h"), Some("2h"), Some(1), Annotation),
        (None, Some("2h"), Some(2), NodeTemplate),
        (None, None, Some(3), Flag),
        (Some("none"), Some("2h"), None, Annotation),
        (None, Some("none"), None, NodeTemplate),
        // A slip must not hand the decision to a source that deletes more.
        (Some("30"), Some("2h"), None, Annotation),
        (None, Some(""), None, NodeTemplate),
    ] {
        let map = |text: Option<&str>| text.map_or(json!({}), |text| json!({MAX_AGE: text}));
        let owner = deployment(map(own), map(templated));
        let age = DisruptionSettings::of(&owner, &flags).max_age.map(|age| age.as_hours());
        let found = flags.find(&owner, MAX_AGE).map(|(_, source)| source);
        assert_eq!((age, found), (hours, Some(source)), "{own:?} {templated:?}");
    }
}

#[test]
fn an_invalid_flag_is_named() {
    let values = [(MAX_AGE, "30d"), (ROLLOUT_SOAK, "long")];
    let values = values.map(|(key, value)| (key.to_owned(), value.to_owned())).into();
    let problems = DisruptionDefaults { values, ..Default::default() }.problems();
    assert_eq!(Vec::from_iter(problems.iter().map(|(key, _)| *key)), [ROLLOUT_SOAK]);
}
