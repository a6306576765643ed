//! Properties of the resolution of `maxSurge` and `maxUnavailable`.

use proptest::prelude::*;
use serde_json::{Value, from_value, json};

use super::*;

fn limits(replicas: i32, surge: &Value, unavailable: &Value) -> Result<RolloutLimits, String> {
    let strategy = crate::testing::pool::rolling(surge.clone(), unavailable.clone());
    RolloutLimits::of(&from_value(json!({"replicas": replicas, "strategy": strategy})).unwrap())
}

fn bound() -> impl Strategy<Value = Value> {
    let number = || prop_oneof![0..4, any::<i32>()];
    prop_oneof![
        number().prop_map(Value::from),
        number().prop_map(|percent| json!(format!("{percent}%"))),
    ]
}

proptest! {
    #[test]
    fn a_surge_is_rounded_up_and_unavailability_down(replicas in 1..10_000, percent in 1..=100) {
        let share = json!(format!("{percent}%"));
        let RolloutLimits { surge, unavailable, .. } = limits(replicas, &share, &share).unwrap();
        let exact = f64::from(replicas * percent) / 100.0;
        prop_assert_eq!((surge as f64, unavailable as f64), (exact.ceil(), exact.floor()));
    }

    #[test]
    fn accepted_limits_let_a_rollout_move(
        replicas in prop_oneof![1..5, 1..=i32::MAX],
        (surge, unavailable) in (bound(), bound()),
    ) {
        let is_negative = format!("{surge}{unavailable}").contains('-');
        match limits(replicas, &surge, &unavailable) {
            Ok(it) => prop_assert!(!is_negative && (0..it.maximum()).contains(&it.minimum())),
            Err(problem) => prop_assert!(is_negative || problem.contains("is too large")),
        }
    }

    #[test]
    fn other_text_is_refused_by_its_field(
        text in "[0-9]{0,3}|[0-9]?[^0-9+-][0-9]?%|[1-9][0-9]{10,30}%",
    ) {
        let problem = limits(3, &json!(1), &json!(text)).unwrap_err();
        prop_assert!(problem.starts_with("spec.strategy.rollingUpdate.maxUnavailable is"));
    }
}
