//! What a gated rollout stores on its new set, so that its turn, its soak and its halt survive a
//! restart and a migration. A pool that gates no rollout has no record.

use std::collections::BTreeSet;

use mcm_api::keys::annotation::ROLLOUT_RECORD;
use mcm_api::keys::node_condition::IN_PLACE_UPDATE;
use mcm_api::{Machine, MachineSet, OperationType, Phase};
use serde::{Deserialize, Serialize};

use crate::object::Meta;
use crate::plan::Step;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct RolloutRecord {
    /// The gate has let the rollout through, so it has its group's turn.
    pub(crate) begun: bool,
    /// The template has passed its soak, or needs none.
    pub(crate) soaked: bool,
    /// The rollout leads back to a proven template that still has running machines, so it needs no
    /// soak.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(crate) returning: bool,
    /// The rollout is complete, or another template has superseded it.
    pub(crate) ended: bool,
    /// How many machines have failed or turned unhealthy since the start, or the last resume.
    pub(crate) failures: u32,
    /// The existing machines that have been counted, or were unhealthy before the start.
    seen: BTreeSet<String>,
}

/// Whether the machine is unhealthy or has failed, or its last operation shows that it was so.
pub(super) fn has_been_unhealthy(machine: &Machine) -> bool {
    let status = machine.status_or_empty();
    // A successful update in place ends with the same operation as a recovery.
    let is_updated = status.conditions.iter().any(|it| it.type_ == IN_PLACE_UPDATE);
    matches!(machine.phase(), Phase::Failed | Phase::Unknown | Phase::InPlaceUpdateFailed)
        || (status.last_operation.type_ == OperationType::HealthCheck && !is_updated)
}

impl RolloutRecord {
    pub(crate) fn on(set: &MachineSet) -> Option<Self> {
        serde_json::from_str(set.annotation(ROLLOUT_RECORD)?).ok()
    }

    /// Whether the rollout waits at the gate, and has not begun or has nothing left that it may do.
    pub(crate) fn is_idle(&self) -> bool {
        !self.begun && !self.ended
    }

    /// The record of a rollout to a set that has these machines already.
    pub(super) fn starting(returning: bool, machines: &[&Machine]) -> Self {
        let record = Self { soaked: returning, returning, ..Self::default() };
        Self { failures: 0, ..record.counting(machines, |_| true) }
    }

    /// Counts each machine that has been unhealthy once, and forgets those that no longer exist.
    pub(super) fn counting(mut self, machines: &[&Machine], exists: impl Fn(&str) -> bool) -> Self {
        if self.ended {
            return self;
        }
        // A proven template may wait for weeks, and what happens meanwhile says nothing against it.
        let counts = self.begun || !self.soaked;
        self.seen.retain(|name| exists(name));
        for machine in machines.iter().filter(|machine| has_been_unhealthy(machine)) {
            let is_new = self.seen.insert(machine.name().to_owned());
            self.failures = self.failures.saturating_add(u32::from(is_new && counts));
        }
        self
    }

    pub(super) fn ended(soaked: bool) -> Self {
        Self { soaked, ended: true, ..Self::default() }
    }

    pub(super) fn put_on(record: Option<&Self>, set: &mut MachineSet) {
        let text = record.and_then(|record| serde_json::to_string(record).ok());
        set.set_or_remove_annotation(ROLLOUT_RECORD, text);
    }

    pub(crate) fn write(record: Option<&Self>, set: &MachineSet) -> Option<Step> {
        let is_stored = match record {
            Some(record) => Self::on(set).as_ref() == Some(record),
            None => set.annotation(ROLLOUT_RECORD).is_none(),
        };
        if is_stored { None } else { Step::edit(set, |set| Self::put_on(record, set)) }
    }
}
