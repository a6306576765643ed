//! Copies the settings that change without a rollout from a set's template to its machines.

use mcm_api::MachineSet;

use crate::plan::Step;
use crate::set_controller::roster::{Concern, Roster};
use crate::set_controller::wanted_spec::WantedSpec;
use crate::store::Store;

pub(super) fn writes(set: &MachineSet, roster: &Roster, store: &Store) -> Vec<Step> {
    let write = |machine| {
        let wanted = WantedSpec::of(set, machine, store)?;
        Step::edit(machine, |machine| wanted.put_on(machine))
    };
    roster.with(Concern::Outdated, store).filter_map(write).collect()
}
