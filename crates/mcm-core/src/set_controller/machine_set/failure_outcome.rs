//! Predicts, for the kubectl plugin, what a set would do with a machine if it failed. It calls the
//! same rules as the set's reconcile.

use mcm_api::{Machine, MachineSet, Phase};

use crate::domain::node_identity::node_of;
use crate::domain::preservation::{automatic, protection};
use crate::domain::retention::{Reservations, is_leaving};
use crate::domain::{configuration, retention};
use crate::engine::View;
use crate::object::Meta;
use crate::set_controller::preservation_slots;
use crate::set_controller::{SetSettings, validation};
use crate::store::{children, owner_of};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct FailureOutcome {
    /// Whether the machine is preserved for a time first.
    pub(crate) is_preserved: bool,
    /// The machine is not deleted until others that were chosen for preservation are annotated.
    pub(crate) awaits_auto_preservation: bool,
    pub(crate) final_state: FinalState,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum FinalState {
    Deleted,
    Retained,
    AwaitsRetention {
        cap: usize,
    },
    /// Nothing happens, because the machine or its set is invalid.
    Invalid,
    Unowned,
}

impl FailureOutcome {
    pub(crate) fn of(machine: &Machine, settings: &SetSettings, view: View<'_>) -> Self {
        let mut failed = machine.clone();
        failed.status.get_or_insert_default().current_status.phase = Phase::Failed;
        let is_requested =
            protection::state_of(&failed, node_of(view.store, &failed), view.now).is_some();
        let Some(set) = owner_of::<MachineSet, _>(machine, view.store) else {
            return Self {
                is_preserved: is_requested,
                awaits_auto_preservation: false,
                final_state: FinalState::Unowned,
            };
        };
        let mut to_preserve = Vec::new();
        if preservation_slots::cap(set, view.store) > 0 {
            let machines = children::<Machine, _>(set, view.store);
            let machines = machines.map(|it| if it.id() == machine.id() { &failed } else { it });
            to_preserve = preservation_slots::chosen(set, &Vec::from_iter(machines), view);
        }
        let is_preserved =
            is_requested || to_preserve.iter().any(|chosen| chosen.id() == machine.id());
        let final_state = final_state(&failed, set, settings, view);
        let awaits_auto_preservation = !is_preserved
            && !to_preserve.is_empty()
            && final_state == FinalState::Deleted
            && automatic::is_eligible(&failed, view);
        Self { is_preserved, awaits_auto_preservation, final_state }
    }
}

fn final_state(
    failed: &Machine,
    set: &MachineSet,
    settings: &SetSettings,
    view: View<'_>,
) -> FinalState {
    let store = view.store;
    if validation::of_set(set, settings, store).is_err() || !configuration::is_valid(failed, store)
    {
        return FinalState::Invalid;
    }
    let policy = settings.retention().for_set(set, store);
    if !retention::must_retain(failed, policy, store) {
        return FinalState::Deleted;
    }
    let (_, waiting) = Reservations::default().split_at_cap(set, vec![failed], policy, store);
    if waiting.is_empty() || is_leaving(failed) {
        FinalState::Retained
    } else {
        FinalState::AwaitsRetention { cap: policy.cap }
    }
}
