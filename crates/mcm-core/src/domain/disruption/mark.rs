//! The annotation that carries the reason from whoever deletes a Machine to the machine controller.
//!
//! A mark never causes a deletion. One whose deletion does not follow is withdrawn by its writer.
//! If the writer has died, the mark lapses.

use jiff::{SignedDuration, Timestamp};
use mcm_api::Machine;
use mcm_api::keys::annotation::DISRUPTION;
use serde::{Deserialize, Serialize};

use super::Disruption;
use crate::object::Meta;
use crate::object::time::{after, minutes, seconds, stamp};
use crate::plan::{DisruptionReason, Plan, Step};

/// A mark explains a deletion that follows within this time. That allows for a rate-limited client,
/// and for a clock that is behind the API server's.
const LIFETIME: SignedDuration = minutes(5);
/// A deletion that is tried again within this time needs no new mark.
const REUSE: SignedDuration = seconds(30);

/// Who deletes a Machine, and so has to withdraw the mark if it changes its mind.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Deleter {
    Set,
    Deployment,
    /// The set controller, for a retained machine.
    Retention,
    MachineController,
    Plugin,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct DisruptionMark {
    reason: DisruptionReason,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    detail: String,
    pub(crate) by: Deleter,
    time: Timestamp,
    /// A Machine that is restored from a manifest has its annotations, but another UID.
    uid: String,
}

impl DisruptionMark {
    fn on(machine: &Machine) -> Option<Self> {
        serde_json::from_str(machine.annotation(DISRUPTION)?).ok()
    }

    /// The mark that was written for the Machine's deletion.
    pub(crate) fn behind_deletion_of(machine: &Machine) -> Option<Self> {
        let deleted = machine.deleted()?;
        Self::on(machine).filter(|it| it.uid == machine.id() && deleted <= after(it.time, LIFETIME))
    }

    pub(super) fn disruption(&self) -> Disruption {
        Disruption::new(self.reason, &self.detail)
    }
}

pub(crate) fn write(
    machine: &Machine,
    disruption: &Disruption,
    by: Deleter,
    now: Timestamp,
) -> Option<Step> {
    let is_current = DisruptionMark::on(machine).is_some_and(|it| {
        (it.uid.as_str(), it.by, &it.disruption()) == (machine.id(), by, disruption)
            && (it.time..after(it.time, REUSE)).contains(&now)
    });
    let Disruption { reason, detail } = disruption.clone();
    let mark = DisruptionMark { reason, detail, by, time: stamp(now).0, uid: machine.id().into() };
    let text = serde_json::to_string(&mark).ok().filter(|_| !is_current)?;
    Step::edit(machine, |machine| machine.set_annotation(DISRUPTION, text))
}

/// Removes the marks of `by` from those of its machines that its finished `plan` does not delete.
pub(crate) fn withdraw<'a>(
    machines: impl IntoIterator<Item = &'a Machine>,
    by: Deleter,
    plan: &mut Plan,
) {
    let is_undecided =
        plan.gathers_evidence() || plan.call.is_some() || !plan.freshness_requests.is_empty();
    if is_undecided {
        return;
    }
    for machine in machines.into_iter().filter(|it| !it.is_deleting()) {
        let is_deleted = |step: &Step| step.request().victim() == Some(machine.id());
        if DisruptionMark::on(machine).is_some_and(|it| it.by == by)
            && !plan.steps.iter().any(is_deleted)
        {
            plan.push(Step::edit(machine, |machine| machine.remove_annotation(DISRUPTION)));
        }
    }
}
