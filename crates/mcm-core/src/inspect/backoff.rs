//! Which back-off a machine is in, for `retry` and for the explanations that suggest it.

use mcm_api::keys::finalizer;
use mcm_api::{Machine, OperationType, Phase};

use super::{Explanation, Snapshot};
use crate::domain::description;
use crate::domain::node_identity::has_joined;
use crate::domain::readiness::is_failed;
use crate::domain::stand_in::{self, StandInTry};
use crate::domain::suspension::Suspension;
use crate::machine_controller::context::is_being_created;
use crate::object::Meta;
use crate::set_controller::machine_set::failure_outcome::FinalState;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum BackoffKind {
    Creation,
    Deletion,
    /// The machine has failed its creation, and its set delays its replacement.
    Replacement,
    /// The machine's stand-in has failed, and its set delays the next one.
    StandIn,
}

impl Snapshot {
    pub(super) fn backoff_of(&self, machine: &Machine) -> Option<BackoffKind> {
        let operation = &machine.status_or_empty().last_operation;
        let is_suspended = || Suspension::of_machine(machine, self.view()).is_some();
        if machine.is_deleting() {
            let is_ours = machine.has_finalizer(finalizer::MANAGER);
            (is_ours && description::says_deletion_backs_off(operation) && !is_suspended())
                .then_some(BackoffKind::Deletion)
        } else if is_being_created(machine) {
            (*machine.phase() == Phase::CrashLoopBackOff
                || description::says_vm_is_hidden(operation))
            .then_some(BackoffKind::Creation)
        } else if is_suspended() {
            None
        } else if is_failed(machine) && operation.type_ == OperationType::Create {
            let outcome = self.failure_outcome(machine);
            let is_delayed = !has_joined(machine, None)
                && !stand_in::is_stand_in(machine, &self.store)
                && !outcome.is_preserved
                && outcome.final_state == FinalState::Deleted;
            is_delayed.then_some(BackoffKind::Replacement)
        } else {
            let next_at = StandInTry::on(machine)?.next_at?;
            (stand_in::is_awaited(machine) && self.now < next_at).then_some(BackoffKind::StandIn)
        }
    }

    pub(super) fn suggest_retry(&self, machine: &Machine, out: &mut Explanation) {
        let advice = match self.backoff_of(machine) {
            None => return,
            Some(BackoffKind::Creation | BackoffKind::Deletion) => {
                "Once the cause is fixed, try again without waiting"
            }
            Some(BackoffKind::Replacement) => {
                "After repeated failures its set waits up to 3 minutes. Have it replaced now"
            }
            Some(BackoffKind::StandIn) => "Once the cause is fixed, have another stand-in made",
        };
        out.command(advice, format!("kubectl mcm retry machine/{}", machine.name()));
    }
}
