//! The parsers, on generated values.

use proptest::prelude::*;

use super::*;

const NEARLY_VALID: &str =
    "( |,|;|:|%|-|/|#|L|W|\\*|[0-9]{1,20}|[smhdyMµ]|taint|age|mon|UTC){0,14}";
const CRON_LIKE: &str = "((\\*|[0-9]{1,2}|[0-9]-[0-9]{1,2}|\\*/[0-9]|L|[0-9][LW]|[0-9]#[0-9]) ){5}\
    [0-9]{1,12}[smhy]( Pacific/Apia)?";

fn any_time() -> impl Strategy<Value = Timestamp> {
    let range = Timestamp::MIN.as_second()..=Timestamp::MAX.as_second();
    prop_oneof![range, 0..4_000_000_000_i64].prop_map(|it| Timestamp::from_second(it).unwrap())
}

proptest! {
    #[test]
    fn an_invalid_value_is_reported_once_and_asks_for_no_replacement(
        key in prop::sample::select(&TEMPLATE_KEYS[..]),
        text in prop_oneof![NEARLY_VALID, ".{0,20}"],
    ) {
        let found = settings(json!({key: text}));
        prop_assert!(found.invalid.len() <= 1 && found.invalid.iter().all(|it| it.key == key));
        if !found.invalid.is_empty() {
            prop_assert!(found.max_age.is_none() && found.replace_on.is_empty());
        }
        prop_assert!(found.max_age.is_none_or(|age| age >= minutes(60)));
    }

    #[test]
    fn a_duration_is_the_sum_of_its_parts(days in 1..9999_i64, hours in 0..99_i64, gap in " {0,2}") {
        let found = settings(json!({MAX_AGE: format!("{gap}{days}d{gap}{hours}H{gap}")}));
        prop_assert_eq!(found.max_age, Some(seconds(days * DAY + hours * HOUR)));
    }

    #[test]
    fn a_share_is_the_fewest_machines_that_reach_it(percent in 1..=100_i64, replicas in 1..999_i64) {
        let found = settings(json!({ROLLOUT_CANARY: format!("{percent}%")})).canary;
        let fewest = (1..).find(|count| count * 100 >= replicas * percent);
        prop_assert_eq!(found.map(|canary| canary.of(replicas)), fewest);
    }

    #[test]
    fn a_daily_window_agrees_with_arithmetic(
        start in 0..24 * 60_i64,
        length in 1..2 * DAY,
        now in 2 * DAY..4_000_000_000,
    ) {
        let text = format!("{} {} * * * {length}s", start % 60, start / 60);
        let since_start = (now - start * 60).rem_euclid(DAY);
        let next = Timestamp::from_second(now - since_start + DAY)?;
        let found = text.parse::<MaintenanceWindows>().unwrap().check(Timestamp::from_second(now)?);
        prop_assert_eq!(found, if since_start < length { Ok(()) } else { Err(Some(next)) });
    }

    #[test]
    fn any_window_is_open_at_the_later_time_that_it_announces(text in CRON_LIKE, now in any_time()) {
        let windows: MaintenanceWindows = text.parse().unwrap_or_default();
        if let Err(Some(next)) = windows.check(now) {
            prop_assert!(now < next);
            prop_assert_eq!(windows.check(next), Ok(()));
        }
    }
}
