use proptest::prelude::*;
use proptest::sample::select;

use super::*;

/// Each suffix, and how many billionths it stands for.
const SUFFIXES: [(&str, u128); 14] = [
    ("n", 1),
    ("u", 10u128.pow(3)),
    ("m", 10u128.pow(6)),
    ("", 10u128.pow(9)),
    ("k", 10u128.pow(12)),
    ("M", 10u128.pow(15)),
    ("G", 10u128.pow(18)),
    ("E", 10u128.pow(27)),
    ("e-2", 10u128.pow(7)),
    ("E+4", 10u128.pow(13)),
    ("Ki", 10u128.pow(9) << 10),
    ("Mi", 10u128.pow(9) << 20),
    ("Gi", 10u128.pow(9) << 30),
    ("Ei", 10u128.pow(9) << 60),
];

proptest! {
    #[test]
    fn a_quantity_equals_its_thousandths_rounded_up_and_no_others(
        hundredths in 0..1_000_000_u128,
        (suffix, billionths) in select(&SUFFIXES[..]),
    ) {
        let given = Quantity(format!("{}.{:02}{suffix}", hundredths / 100, hundredths % 100));
        let want = (hundredths * billionths).div_ceil(100_000_000);
        let [same, more] = [want, want + 1].map(|it| Quantity(format!("{it}m")));
        prop_assert!(equal(&given, &same) && !equal(&given, &more));
    }

    #[test]
    fn any_text_equals_itself_and_not_what_is_no_quantity(
        text in r".{0,8}|[-+]?[0-9]{0,45}\.?[0-9]{0,45}([eE]-?[0-9]{1,11}|Ei|n)?",
    ) {
        let (given, other) = (Quantity(text.clone()), Quantity(text + "?"));
        prop_assert!(equal(&given, &given) && !equal(&given, &other));
    }
}
