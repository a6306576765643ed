use proptest::prelude::*;

use super::*;

proptest! {
    #[test]
    fn a_number_is_read_back_and_ignores_the_group(number: u16, size: usize) {
        let limit: ReplacementLimit = number.to_string().parse()?;
        prop_assert_eq!((limit.to_string(), limit.of_group(size)), (number.to_string(), number.into()));
    }

    #[test]
    fn a_share_is_the_most_that_fits_and_at_least_one(percent in 0..=100_usize, size in 0..500_usize) {
        let text = format!("{percent}%");
        let limit: ReplacementLimit = text.parse()?;
        let fitting = (1..=size).filter(|count| count * 100 <= size * percent).count();
        prop_assert_eq!(limit.of_group(size), if percent == 0 { 0 } else { fitting.max(1) });
        prop_assert_eq!(limit.to_string(), text);
    }

    #[test]
    fn anything_else_is_refused(
        text in "[2-9][0-9]{2,30}%|[1-9][0-9]{5,30}|[0-9]{0,2}[^0-9%+][0-9]{0,2}%?|[0-9]?%%|%?",
    ) {
        prop_assert_eq!(text.parse::<ReplacementLimit>(), Err(InvalidLimit(text)));
    }
}
