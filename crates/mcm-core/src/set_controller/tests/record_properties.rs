//! The rollout's record is an annotation, so anyone may have edited it.

use proptest::prelude::*;

use super::*;
use crate::set_controller::rollout_record::RolloutRecord;

const PHASES: [&str; 4] = ["Pending", "Running", "Unknown", "Failed"];

fn read(text: &str) -> Option<RolloutRecord> {
    let mut set = MachineSet::default();
    set.set_annotation(annotation::ROLLOUT_RECORD, text);
    RolloutRecord::on(&set)
}

fn stored(record: &RolloutRecord) -> Option<RolloutRecord> {
    let mut set = MachineSet::default();
    RolloutRecord::put_on(Some(record), &mut set);
    RolloutRecord::on(&set)
}

fn machines(phases: &[&str]) -> Vec<Machine> {
    let machine = |(index, phase)| {
        let status = json!({"currentStatus": {"phase": phase}});
        json!({"metadata": {"name": format!("m{index}")}, "spec": {}, "status": status})
    };
    serde_json::from_value(phases.iter().enumerate().map(machine).collect()).unwrap()
}

proptest! {
    #[test]
    fn whatever_is_read_is_stored_unchanged(
        text in r#"\{("(begun|soaked|ended|failures|seen|later)":(true|-?[0-9]{1,11}|\["a"\]|null),){0,3}"x":0\}|.{0,20}"#,
    ) {
        let record = read(&text);
        prop_assert_eq!(record.as_ref().and_then(stored), record);
    }

    #[test]
    fn each_machine_counts_once_however_often_it_is_unhealthy(
        history in prop::collection::vec(prop::array::uniform4(prop::sample::select(&PHASES[..])), 1..6),
    ) {
        let mut record = RolloutRecord::default();
        for phases in &history {
            record = stored(&record.counting(&Vec::from_iter(&machines(phases)), |_| true)).unwrap();
        }
        let was_unhealthy = |index: &usize| history.iter().any(|it| PHASES[2..].contains(&it[*index]));
        prop_assert_eq!(record.failures as usize, (0..4).filter(was_unhealthy).count());
    }

    #[test]
    fn trouble_from_before_the_rollout_does_not_count(
        phases in prop::array::uniform4(prop::sample::select(&PHASES[..])),
    ) {
        let machines = machines(&phases);
        let machines = Vec::from_iter(&machines);
        prop_assert_eq!(RolloutRecord::starting(false, &machines).counting(&machines, |_| true).failures, 0);
    }
}

#[test]
fn the_count_of_failures_does_not_wrap() {
    let record = read(&json!({"failures": u32::MAX}).to_string()).unwrap();
    assert_eq!(record.counting(&[&machines(&["Failed"])[0]], |_| true).failures, u32::MAX);
}
