//! Explains a stand-in, and how far the stand-in of a machine that awaits one has come.

use mcm_api::Machine;

use super::{Explanation, Snapshot};
use crate::domain::readiness::{is_available, is_failed, is_live};
use crate::domain::stand_in::{self, StandInTry};
use crate::domain::suspension::Suspension;
use crate::object::Meta;

impl Snapshot {
    /// For a machine that is not being deleted.
    pub(super) fn explain_pair(&self, machine: &Machine, out: &mut Explanation) {
        if let Some(original) = stand_in::original_of(machine, &self.store) {
            let name = original.name();
            out.next(match stand_in::is_awaited(original) {
                _ if is_failed(machine) => format!("{name} stays, and its set tries again."),
                true => format!(
                    "It takes the place of {name} when that has gone. If it fails first, {name} \
                     stays, and its set tries again."
                ),
                false if is_failed(original) => {
                    format!("{name} has failed, and may leave it its place.")
                }
                false => format!("{name} no longer needs it, so its set deletes it."),
            });
            out.command(
                "Explain the machine that it is for",
                format!("kubectl mcm explain {name}"),
            );
        } else if stand_in::is_awaited(machine) && !is_failed(machine) {
            self.explain_try(machine, out);
        }
    }

    fn explain_try(&self, original: &Machine, out: &mut Explanation) {
        let stand_in = stand_in::of(original, &self.store);
        let present = StandInTry::on(original);
        if let Some(it) = stand_in.filter(|it| is_live(it) && !is_failed(it)) {
            let (name, (state, _)) = (it.name(), self.explain_own_state(it));
            if is_available(it) {
                out.next(format!("Its stand-in {name} is running."));
            } else {
                out.waits_for(format!("Its stand-in {name}: {}", state.state));
                out.command("Explain the stand-in", format!("kubectl mcm explain {name}"));
            }
            if let Some(failed @ 1..) = present.map(|it| it.number.saturating_sub(1)) {
                out.next(format!("Earlier stand-ins ({failed}) have failed."));
            }
        } else if let Some(StandInTry { name, number, next_at: Some(next_at) }) = present {
            out.is_problem = true;
            out.state = format!("{} Its stand-in {name} has failed, on try {number}.", out.state);
            if stand_in.is_some() {
                out.waits_for(format!("{name} to be gone, so that no VMs pile up."));
            }
            out.timeout("back-off", next_at, "its set may make another stand-in");
            let command = format!("kubectl events --for machine/{}", original.name());
            out.command("See why the stand-in failed", command);
        } else if Suspension::of_machine(original, self.view()).is_some() {
            out.waits_for("A stand-in, which its set makes when the suspension has ended.");
        } else {
            out.waits_for("machineset-controller to make a stand-in.");
        }
    }
}
