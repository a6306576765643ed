//! Revisions are numbers in annotations, which anyone can edit.

use proptest::prelude::*;
use proptest::strategy::Strategy;

use super::*;

fn revision() -> impl Strategy<Value = String> {
    prop_oneof!["-?[0-9]{1,2}", "[0-9]{18}", "[1-9][0-9]{19,25}", ".{0,4}"]
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(32))]

    #[test]
    fn a_set_that_is_returned_to_gets_the_highest_revision_and_a_short_history(
        (own, other) in (revision(), revision()),
        history in "([0-9x ]{0,2},){0,30}",
    ) {
        let mut harness = rolling_deployment(0);
        harness.start_rollout("b");
        let (a, b) = (harness.set_of("a"), harness.set_of("b"));
        let stored = json!({annotation::REVISION: own, annotation::REVISION_HISTORY: history});
        harness.annotate(Kind::MachineSet, a.name(), stored);
        harness.annotate(Kind::MachineSet, b.name(), json!({annotation::REVISION: other}));
        harness.run_briefly();
        let number = |set: &MachineSet| set.annotation(annotation::REVISION)?.parse::<i64>().ok();
        let replaced = number(&harness.set_of("b")).unwrap();
        prop_assert!(replaced > own.parse().unwrap_or(0).max(0));

        harness.start_rollout("a");
        let a = harness.set_of("a");
        prop_assert_eq!(number(&a), Some(replaced + 1));
        if let Ok(own) = own.parse::<i64>() {
            let history = a.annotation(annotation::REVISION_HISTORY).unwrap();
            let entries: Vec<_> = history.split(',').collect();
            prop_assert!(entries.len() <= 20 && entries.last() == Some(&own.to_string().as_str()));
        }
    }
}
