//! How many failed machines a set preserves by itself, and which.

use mcm_api::{Machine, MachineDeployment, MachineSet};

use super::template::shares_template;
use crate::domain::preservation::automatic;
use crate::engine::View;
use crate::store::{Store, owner_of};

/// The set's cap. A higher one counts as soon as the deployment has it, so that no failed machine
/// is deleted in the moment before it is copied to the set.
pub(crate) fn cap(set: &MachineSet, store: &Store) -> usize {
    let own = set.spec.auto_preserve_failed_machine_max;
    let raising = owner_of::<MachineDeployment, _>(set, store).filter(|owner| {
        owner.spec.auto_preserve_failed_machine_max > own && shares_template(owner, set)
    });
    raising.map_or(own, |owner| owner.spec.auto_preserve_failed_machine_max).try_into().unwrap_or(0)
}

/// The failed machines that are about to be annotated. Every decision already treats them as
/// preserved, in case the write is late or fails.
pub(crate) fn chosen<'a>(
    set: &MachineSet,
    machines: &[&'a Machine],
    view: View<'_>,
) -> Vec<&'a Machine> {
    automatic::choose(cap(set, view.store), machines, view)
}
