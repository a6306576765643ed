//! `retry`, which ends the back-off of failing creations and deletions. The controllers still check
//! all that they check before any other try.

use mcm_api::keys::annotation::{RETRY, STAND_IN_TRY};
use mcm_api::{Machine, MachineDeployment};

use super::{PlannedChange, PoolChange};
use crate::domain::stand_in::{self, StandInTry};
use crate::inspect::backoff::BackoffKind;
use crate::inspect::{NotFound, Snapshot};
use crate::object::time::stamp;
use crate::object::{Kind, Meta};
use crate::plan::Step;

const NOTHING: &str = "has nothing to retry";

impl Snapshot {
    /// Plans a retry of the named Machine and its stand-in, or of a deployment's machines. There is
    /// one change for each machine that is retried, or else one that says that none is.
    pub fn retry(&self, kind: Kind, name: &str) -> Result<Vec<PoolChange>, NotFound> {
        let (changes, outcome) = if kind == Kind::MachineDeployment {
            let summary = self.summary(self.get::<MachineDeployment>(name)?);
            let machines = summary.sets.iter().flat_map(|set| &set.machines);
            let changes = self.retry_each(machines.chain(&summary.retained).copied());
            (changes, format!("{NOTHING}: no creation or deletion is failing"))
        } else {
            let machine = self.get(name)?;
            let pair = [machine].into_iter().chain(stand_in::of(machine, &self.store));
            (self.retry_each(pair), format!("{NOTHING}. {}", self.explain_state(machine).state))
        };
        Ok(match changes.is_empty() {
            true => vec![(kind, name.to_owned(), PlannedChange::new([], outcome))],
            false => changes,
        })
    }

    /// Plans a retry of every machine of the namespace that backs off.
    pub fn retry_all(&self) -> Vec<PoolChange> {
        self.retry_each(self.store.all::<Machine>().map(AsRef::as_ref))
    }

    fn retry_each<'a>(&self, machines: impl Iterator<Item = &'a Machine>) -> Vec<PoolChange> {
        let change = |machine: &Machine| {
            Some((Kind::Machine, machine.name().to_owned(), self.retry_machine(machine)?))
        };
        machines.filter_map(change).collect()
    }

    fn retry_machine(&self, machine: &Machine) -> Option<PlannedChange> {
        let annotate = |key, value: String| Step::edit(machine, |it| it.set_annotation(key, value));
        let ask = || annotate(RETRY, self.now.to_string());
        Some(match self.backoff_of(machine)? {
            BackoffKind::Creation | BackoffKind::Deletion => {
                PlannedChange::new(ask(), "will be tried again now")
            }
            BackoffKind::Replacement => {
                let change = PlannedChange::new(ask(), "has failed, and will be replaced now");
                let has_vm = !machine.spec.provider_id.is_empty();
                let warning = "This machine never joined, so its set now deletes it and its VM:";
                change.risking(has_vm.then_some(machine).as_slice(), warning, &self.store)
            }
            // This back-off is stored, so it is ended where it is stored.
            BackoffKind::StandIn => {
                let due =
                    StandInTry { next_at: Some(stamp(self.now).0), ..StandInTry::on(machine)? };
                let outcome = "will get another stand-in as soon as the last one is gone";
                PlannedChange::new(annotate(STAND_IN_TRY, due.to_string()), outcome)
            }
        })
    }
}
