use proptest::prelude::*;

use super::*;

const CAUSES: [PlannedCause; 3] = [PlannedCause::Age, PlannedCause::Request, PlannedCause::Notice];

fn annotated(key: &str, text: &str) -> Machine {
    let mut machine = Machine::new("original", Default::default());
    machine.set_annotation(key, text);
    machine
}

proptest! {
    #[test]
    fn a_try_is_read_back(
        name in "[a-z0-9]{1,9}([.-][a-z0-9]{1,9}){1,4}",
        number: u32,
        next_at in prop::option::of(0..99_999_999_999_i64),
    ) {
        let next_at = next_at.map(Timestamp::from_second).transpose()?;
        let written = StandInTry { name: &name, number, next_at };
        let machine = annotated(STAND_IN_TRY, &written.to_string());
        prop_assert_eq!(StandInTry::on(&machine), Some(written));
    }

    /// The name goes into the path of a request, and a machine that stood in for itself would not count.
    #[test]
    fn a_try_names_only_another_possible_machine(
        text in "(original|[a-zA-Z./ ?ü-]{0,4}),-?[0-9]{0,11}(,|,2030-01-01T00:00:00Z|,soon)?",
    ) {
        let machine = annotated(STAND_IN_TRY, &text);
        if let Some(StandInTry { name, .. }) = StandInTry::on(&machine) {
            prop_assert!(name != "original" && name.starts_with(|it: char| it.is_ascii_lowercase()));
            prop_assert!(!name.contains(['/', ' ', '?', 'ü']));
        }
    }

    #[test]
    fn a_mark_is_read_back(cause in prop::sample::select(&CAUSES[..]), goes_first: bool) {
        let mark = PlannedMark { cause, goes_first };
        let machine = annotated(PLANNED_REPLACEMENT, &mark.to_string());
        prop_assert_eq!(PlannedMark::on(&machine), Some(mark));
        prop_assert_eq!(is_awaited(&machine), !goes_first);
    }

    #[test]
    fn a_damaged_mark_is_none(text in "(age|request)?(,old-first)?[,x ü]{1,3}|,old-first|") {
        prop_assert_eq!(PlannedMark::on(&annotated(PLANNED_REPLACEMENT, &text)), None);
    }
}
