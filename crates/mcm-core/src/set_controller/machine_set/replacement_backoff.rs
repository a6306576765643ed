//! Backs off the replacement of machines that keep failing before they join.
//!
//! The failed machine's deletion is delayed, and not the next creation, so that the failure stays
//! visible and keeps its slot under the limit on concurrent replacements.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use mcm_api::keys::annotation::RETRY;
use mcm_api::{Machine, OperationType};

use super::SetContext;
use crate::domain::readiness::is_failed;
use crate::object::Meta;
use crate::object::time::{Backoff, after, minutes, seconds};
use crate::set_controller::roster::{Concern, Counted};

const DELAY: Backoff = Backoff { first: seconds(5), limit: minutes(3) };

#[derive(Default)]
pub(super) struct ReplacementBackoff {
    /// Rounds of failures since a machine last joined. Machines created together fail as one round.
    rounds: u32,
    /// The machines that existed, and had not joined, when the last round was counted.
    last_round: BTreeSet<String>,
    /// The machines that have not joined yet. The back-off is reset when one of them does.
    joining: BTreeSet<String>,
    /// By the failed machine's name.
    due: BTreeMap<String, DelayedDeletion>,
}

struct DelayedDeletion {
    until: Timestamp,
    /// The machine's retry annotation when it failed. Another value ends the delay.
    request: Option<String>,
}

impl ReplacementBackoff {
    pub(super) fn observe(&mut self, ctx: SetContext<'_>) {
        let SetContext { roster, unusual_replicas, view, .. } = ctx;
        let mut joining = self.joining.iter().filter_map(|name| view.store.get::<Machine>(name));
        if joining.any(|machine| roster.is_counted(machine, Counted::AvailableReplica)) {
            *self = Self::default();
        }
        // Until a creation fails, there is no back-off that a join could reset.
        if self.rounds == 0 && !unusual_replicas.iter().any(|it| failed_in_creation(it)) {
            return self.joining.clear();
        }
        let (now, unjoined) = (view.now, || roster.with(Concern::Unjoined, view.store));
        self.joining = unjoined().map(|machine| machine.name().to_owned()).collect();
        self.due.retain(|name, _| self.joining.contains(name));
        for machine in unjoined().filter(|machine| failed_in_creation(machine)) {
            if self.due.contains_key(machine.name()) {
                continue;
            }
            if !self.last_round.contains(machine.name()) {
                self.rounds = self.rounds.saturating_add(1);
                self.last_round.clone_from(&self.joining);
            }
            let until = match self.rounds.saturating_sub(1) {
                0 => Timestamp::MIN,
                repeats => after(now, DELAY.after_failures(repeats)),
            };
            let request = machine.annotation(RETRY).map(str::to_owned);
            self.due.insert(machine.name().to_owned(), DelayedDeletion { until, request });
        }
    }

    /// Until when the machine's deletion has to wait, if it still does.
    pub(super) fn pending(&self, machine: &Machine, now: Timestamp) -> Option<Timestamp> {
        let DelayedDeletion { until, request } = self.due.get(machine.name())?;
        let is_retried = machine.annotation(RETRY).is_some_and(|it| Some(it) != request.as_deref());
        // A time beyond the longest delay means that the clock has stepped back.
        (!is_retried && now < *until && *until <= after(now, DELAY.limit)).then_some(*until)
    }
}

fn failed_in_creation(machine: &Machine) -> bool {
    is_failed(machine) && machine.status_or_empty().last_operation.type_ == OperationType::Create
}
