use proptest::prelude::*;
use proptest::sample::select;

use super::*;

/// Text made of markers, of their beginnings, and of anything else.
fn note() -> impl Strategy<Value = String> {
    let marker = (select(Vec::from_iter(DeletionStep::iter())), 0..4_usize)
        .prop_map(|(step, cut)| step.marker()[..step.marker().len() - cut].to_owned());
    prop::collection::vec(prop_oneof![4 => marker, 1 => ".{0,4}"], 0..8).prop_map(|it| it.concat())
}

proptest! {
    #[test]
    fn a_step_is_read_back_whatever_the_note(step in select(Vec::from_iter(DeletionStep::iter())), note in note()) {
        let mut operation = LastOperation::default();
        operation.description = step.describe(&note);
        let markers = DeletionStep::iter().map(|it| operation.description.matches(it.marker()).count());
        prop_assert_eq!(markers.sum::<usize>(), 1, "{}", operation.description);
        prop_assert_eq!(DeletionStep::stored_in(&operation), Some(step));
    }

    #[test]
    fn a_quotation_is_the_start_of_the_error_and_fits(error in "[aü€😀]{300,600}") {
        let quoted = quote(&error);
        prop_assert!(quoted.len() <= MAX_ERROR_BYTES);
        prop_assert_eq!(quoted == error, error.len() <= MAX_ERROR_BYTES);
        prop_assert!(error.starts_with(quoted.trim_end_matches('…')));
    }

    #[test]
    fn a_preserved_message_is_read_back(
        drained in select(&[Drained::No, Drained::Yes, Drained::Failed][..]),
        until in prop::option::of(0..=Timestamp::MAX.as_second()),
    ) {
        let until = until.map(Timestamp::from_second).transpose()?;
        let read = PreservedMessage::read(Some(&PreservedMessage::write(drained, until)));
        prop_assert_eq!((read.drained, read.retained), (drained, until.is_none()));
    }
}
