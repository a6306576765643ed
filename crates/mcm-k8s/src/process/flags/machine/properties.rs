use proptest::prelude::*;

use super::percentage;

proptest! {
    #[test]
    fn a_percentage_needs_its_sign_and_is_at_most_a_hundred(number in -300..300_i32) {
        let in_range = u8::try_from(number).ok().filter(|number| *number <= 100);
        prop_assert_eq!(percentage(&format!("{number}%")).ok(), in_range);
        prop_assert_eq!(percentage(&number.to_string()).ok(), (number == 0).then_some(0));
    }

    #[test]
    fn nothing_else_is_a_percentage(text in "[0-9]{0,2}[^0-9+][0-9]{0,2}%") {
        prop_assert!(percentage(&text).is_err());
    }
}
