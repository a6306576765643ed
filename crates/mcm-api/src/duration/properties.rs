use proptest::prelude::*;
use proptest::sample::select;

use super::*;

const UNITS: [(&str, i128); 8] = [
    ("ns", 1),
    ("us", 1_000),
    ("µs", 1_000),
    ("μs", 1_000),
    ("ms", 1_000_000),
    ("s", 1_000_000_000),
    ("m", 60_000_000_000),
    ("h", 3_600_000_000_000),
];

/// Go's grammar: a sign, and then `0` or numbers that each have a unit.
fn is_well_formed(text: &str) -> bool {
    let mut rest = text.strip_prefix(['+', '-']).unwrap_or(text);
    let in_number = |c: char| c.is_ascii_digit() || c == '.';
    if rest == "0" {
        return true;
    }
    loop {
        let (number, tail) = rest.split_at(rest.find(|c| !in_number(c)).unwrap_or(rest.len()));
        let (unit, tail) = tail.split_at(tail.find(in_number).unwrap_or(tail.len()));
        let dots = number.matches('.').count();
        if dots > 1 || number.len() == dots || UNITS.iter().all(|(name, _)| *name != unit) {
            return false;
        }
        if tail.is_empty() {
            return true;
        }
        rest = tail;
    }
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(2000))]

    #[test]
    fn what_is_written_is_read_back(nanos in -i64::MAX..=i64::MAX, shift in 0..63) {
        let duration = SignedDuration::from_nanos(nanos >> shift);
        prop_assert_eq!(parse(&format(duration)), Ok(duration));
    }

    #[test]
    fn a_duration_is_the_sum_of_its_parts(
        sign in select(&["", "+", "-"][..]),
        parts in prop::collection::vec((0..1_000_000_i128, select(&UNITS[..])), 1..4),
    ) {
        let (mut text, mut sum) = (sign.to_owned(), 0);
        for (thousandths, (unit, nanos)) in &parts {
            text += &format!("{}.{:03}{unit}", thousandths / 1000, thousandths % 1000);
            sum += thousandths * nanos / 1000;
        }
        let want = if sign == "-" { -sum } else { sum };
        // Go cuts each part to whole nanoseconds, and we round it.
        prop_assert!(parse(&text)?.as_nanos().abs_diff(want) <= parts.len() as u128, "{text}");
    }

    #[test]
    fn exactly_what_go_accepts_is_accepted(
        text in r"[-+]{0,2}([0-9]{0,2}\.?[0-9]?(h|m|s|ms|µs|ns|h|m|s|d|e|inf| |-|\.)?){1,2}",
    ) {
        prop_assume!(text.matches(|c: char| c.is_ascii_digit()).count() < 7);
        prop_assert_eq!(parse(&text).is_ok(), is_well_formed(&text));
    }

    #[test]
    fn no_text_is_accepted_that_is_malformed(text in r".{0,12}|[0-9]{1,400}(\.[0-9]{1,400})?h") {
        prop_assert!(parse(&text).is_err() || is_well_formed(&text));
    }

    #[test]
    fn hours_beyond_sixty_four_bits_are_refused(hours in 2_562_048_u64.., sign in "-?") {
        let text = format!("{sign}{hours}h");
        prop_assert!(parse(&text).is_err());
    }
}
