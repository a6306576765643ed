//! What follows the last input: the faults end, and the system must come to rest.

use mcm_api::keys::label;
use mcm_core::Kind;
use serde_json::json;

use super::{Checked, World};
use crate::clock::{MINUTE, Millis};
use crate::coverage::Feature;
use crate::history::Program;
use crate::oracle::{Invariant, Violation, convergence};

/// Longer than the period at which every object is looked at again.
const QUIET: Millis = 11 * MINUTE;
/// Many times what the timeouts of a history add up to.
const PATIENCE: Millis = 240 * MINUTE;

impl World<'_> {
    pub(super) fn end(&mut self) -> Checked {
        self.run_until(self.weather.calm_from.max(self.clock.elapsed + MINUTE))?;
        self.note(format_args!("FAULTS END"));
        self.processes.iter_mut().for_each(|process| process.fuse = None);
        self.weather.crash_in_creation = None;
        self.settle(|world| convergence::at_spec(world.store.now(), &world.cloud, world.setup))?;

        // Memory must not be what keeps the controllers quiet.
        let rested = self.clock.elapsed;
        self.kill(Program::Machines);
        self.kill(Program::Sets);
        self.run_until(rested + QUIET)?;
        if self.last_write > rested {
            return Err(Invariant::Rest.broken("a restart in a settled cluster caused a write"));
        }

        if self.setup.teardown {
            self.tear_down()?;
            self.settle(|world| convergence::nothing_left(world.store.now(), &world.cloud))?;
        }
        Ok(())
    }

    /// Runs until the controllers have long been quiet, and the state is the wanted one.
    fn settle(&mut self, check: impl Fn(&Self) -> Result<(), Violation>) -> Checked {
        let give_up_at = self.clock.elapsed + PATIENCE;
        loop {
            self.run_until(self.clock.elapsed + QUIET)?;
            while self.clock.elapsed < (self.last_write + QUIET).min(give_up_at) {
                self.run_until(self.last_write + QUIET)?;
            }
            let verdict = check(self).and_then(|()| match self.clock.elapsed - self.last_write {
                QUIET.. => Ok(()),
                _ => Err(Invariant::Rest.broken("the controllers keep writing")),
            });
            if verdict.is_ok() || self.clock.elapsed >= give_up_at {
                return verdict;
            }
            self.do_what_only_people_can()?;
        }
    }

    /// As Gardener does it: all machines are labelled, and everything is deleted at once.
    fn tear_down(&mut self) -> Checked {
        self.note(format_args!("TEARDOWN"));
        self.count(Feature::Teardown);
        let forced = json!({"metadata": {"labels": {label::FORCE_DELETION: "True"}}});
        for machine in self.all(Kind::Machine) {
            self.patch(Kind::Machine, machine.name(), &forced)?;
        }
        for kind in [Kind::MachineDeployment, Kind::MachineClass, Kind::Secret] {
            for object in self.all(kind) {
                self.delete(kind, object.name())?;
            }
        }
        Ok(())
    }
}
