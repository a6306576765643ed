use proptest::prelude::*;

use super::*;

fn read(text: &str) -> Option<OutageRecord> {
    let mut machine = Machine::default();
    machine.set_annotation(OUTAGE_RECORD, text);
    OutageRecord::on(&machine)
}

proptest! {
    #[test]
    fn a_record_is_read_back(since in 0..99_999_999_999_i64, counts: [u32; 2]) {
        let (since, [in_group, in_namespace]) = (Timestamp::from_second(since)?, counts.map(u64::from));
        for record in [OutageRecord::Engaged { since, in_group, in_namespace }, OutageRecord::RuledOut] {
            prop_assert_eq!(read(&record.to_string()), Some(record));
        }
    }

    /// The brake multiplies the counts by a percentage.
    #[test]
    fn damage_neither_rules_an_outage_out_nor_gives_a_count_that_overflows(
        text in "(2030-01-01T00:00:00Z|ruled-out.|.{0,4})(,-?[0-9]{0,20}){0,3}",
    ) {
        match read(&text) {
            Some(OutageRecord::Engaged { in_group, in_namespace, .. }) => {
                prop_assert!(in_group.max(in_namespace).checked_mul(255).is_some());
            }
            other => prop_assert_eq!(other, None),
        }
    }
}
