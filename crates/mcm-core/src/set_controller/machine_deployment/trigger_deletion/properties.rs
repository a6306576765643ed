//! Properties of the parser of the autoscaler's list.

use proptest::prelude::*;

use super::*;

const SCALED_AT: &str = "2030-01-01T00:00:00Z";

/// An entry, and the name and time that it stands for if it is well-formed.
fn entry() -> impl Strategy<Value = (String, Option<(String, String)>)> {
    let name = "[a-z0-9][a-z0-9.-]{0,9}";
    let time =
        (0..4_000_000_000_i64).prop_map(|at| Timestamp::from_second(at).unwrap().to_string());
    prop_oneof![
        name.prop_map(|name| (name.clone(), Some((name, SCALED_AT.to_owned())))),
        (name, time).prop_map(|(name, time)| (format!("{name}~{time}"), Some((name, time)))),
        r"|\.\.|a[A-Z/?#% ü]b|a{254}|a~|a~[0-9]{1,9}|~2030-01-01T00:00:00Z"
            .prop_map(|bad| (bad, None)),
    ]
}

proptest! {
    #[test]
    fn a_bad_entry_costs_no_other(given in prop::collection::vec(entry(), 0..6), separator in ", ?") {
        let (texts, meanings): (Vec<_>, Vec<_>) = given.into_iter().unzip();
        let list = texts.join(&separator);
        let read: Vec<_> =
            entries(&list, SCALED_AT).map(|(name, time)| (name.to_owned(), time.to_owned())).collect();
        prop_assert_eq!(read, Vec::from_iter(meanings.into_iter().flatten()));
    }

    #[test]
    fn no_text_gives_a_name_that_needs_escaping(list in ".{0,20}|[a.,~/ %ü-]{0,20}") {
        for (name, _) in entries(&list, SCALED_AT) {
            let escaped: String = form_urlencoded::byte_serialize(name.as_bytes()).collect();
            prop_assert!(escaped == name && !name.is_empty() && !name.starts_with('.'));
        }
    }
}
