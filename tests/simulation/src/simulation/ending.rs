//! The end of a history: the faults stop, and the cluster must converge and stay quiet.

use mcm_api::keys::label;
use mcm_core::{HISTORY_SECRET, Kind};
use serde_json::json;

use super::{Checked, Simulation};
use crate::clock::{MINUTE, Millis};
use crate::coverage::Feature;
use crate::history::ProgramId;
use crate::oracle::{Invariant, Violation, convergence};

/// How long the controllers must not write. It is longer than their resync period.
const QUIET: Millis = 11 * MINUTE;
/// Many times what the timeouts of a history add up to.
const CONVERGENCE_TIMEOUT: Millis = 240 * MINUTE;
/// A pool that waits for a person need not be quiet: its window opens and closes, or a creation that
/// keeps failing renews its token.
const PATIENCE: Millis = 60 * MINUTE;

impl Simulation<'_> {
    pub(super) fn end(&mut self) -> Checked {
        self.run_until(self.faults.all_end_at.max(self.clock.elapsed + MINUTE))?;
        self.log(format_args!("FAULTS END"));
        self.processes.iter_mut().for_each(|process| process.crash_countdown = None);
        self.faults.crash_in_creation = None;
        self.remove_age_limits()?;
        self.converge(|simulation| {
            convergence::at_spec(simulation.store.now(), &simulation.cloud, simulation.setup)
        })?;

        self.oracle.records.check_nothing_is_owed(self.store.now())?;

        // The controllers must stay quiet without their in-memory state, too.
        let converged_at = self.clock.elapsed;
        ProgramId::ALL.into_iter().for_each(|program| self.kill(program));
        self.run_until(converged_at + QUIET)?;
        if self.last_write > converged_at {
            let detail = "a restart in a converged cluster caused a write";
            return Err(Invariant::Quiescence.broken(detail));
        }

        if self.setup.teardown {
            self.tear_down()?;
            self.converge(|simulation| {
                convergence::nothing_left(simulation.store.now(), &simulation.cloud)
            })?;
        }
        Ok(())
    }

    /// Runs until the controllers have long been quiet, and the state is the wanted one.
    fn converge(&mut self, check: impl Fn(&Self) -> Result<(), Violation>) -> Checked {
        let give_up_at = self.clock.elapsed + CONVERGENCE_TIMEOUT;
        loop {
            let look_at = (self.clock.elapsed + PATIENCE).min(give_up_at);
            self.run_until(self.clock.elapsed + QUIET)?;
            while self.clock.elapsed < (self.last_write + QUIET).min(look_at) {
                self.run_until(self.last_write + QUIET)?;
            }
            let verdict = check(self).and_then(|()| match self.clock.elapsed - self.last_write {
                QUIET.. => Ok(()),
                _ => Err(Invariant::Quiescence.broken("the controllers keep writing")),
            });
            if verdict.is_ok() || self.clock.elapsed >= give_up_at {
                return verdict;
            }
            self.intervene_manually()?;
        }
    }

    /// As Gardener does it: all machines are labelled, and everything is deleted at once.
    fn tear_down(&mut self) -> Checked {
        self.log(format_args!("TEARDOWN"));
        self.count(Feature::Teardown);
        let forced = json!({"metadata": {"labels": {label::FORCE_DELETION: "True"}}});
        for machine in self.all(Kind::Machine) {
            self.patch(Kind::Machine, machine.name(), &forced)?;
        }
        for kind in [Kind::MachineDeployment, Kind::MachineClass, Kind::Secret] {
            for object in self.all(kind).iter().filter(|it| it.name() != HISTORY_SECRET) {
                self.delete(kind, object.name())?;
            }
        }
        Ok(())
    }
}
