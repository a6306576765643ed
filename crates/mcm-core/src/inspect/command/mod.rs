//! Plans an operator's command as conditional writes, and lists the VMs that it may delete.

mod deployment;
mod due;
mod forced;
mod keeping;
mod machine;
mod period;
mod replacement;
mod retry;
mod suspension;

use jiff::Timestamp;
use mcm_api::Machine;
use serde::Serialize;

pub use self::period::PreservationLength;
pub use self::suspension::PoolChange;
use super::status::phase_of;
use super::{NotFound, Snapshot};
use crate::domain::disruption::{Deleter, Disruption, take_out_of_service};
use crate::domain::node_identity::node_of;
use crate::domain::preservation::{PreserveMode, protection};
use crate::domain::{preservation, retention};
use crate::object::Meta;
use crate::plan::{DisruptionReason, Request, Step};
use crate::store::Store;

const WHEN_FAILED: &str = "preserved when it fails";

/// A command of the plugin that changes a Machine or a MachineDeployment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OperatorCommand<'a> {
    /// Preserve a machine, starting now.
    Preserve,
    /// Preserve a machine whenever it fails.
    PreserveWhenFailed,
    /// Preserve a machine for a given time, and move the end of a preservation that runs.
    PreserveFor {
        length: &'a PreservationLength,
        /// When the operator gave the command. Each new plan for it must lead to the same end.
        from: Timestamp,
        /// Unless the machine has failed already, count the time from its failure.
        when_failed: bool,
    },
    /// End a machine's preservation or retention.
    Release,
    /// Delete a machine, so that its set creates another.
    Replace,
    /// Ask for a machine's replacement by a stand-in, with this reason.
    ReplaceWithSurge(&'a str),
    /// Delete a machine, or finish its deletion, regardless of budgets, hooks and a suspension.
    ReplaceByForce,
    /// Roll all machines of a deployment.
    Restart,
    Pause,
    /// End a deployment's pause, and the halt of its rollout.
    Resume,
    /// Roll a deployment back to this revision, or with 0 to the previous one.
    Undo(i64),
}

/// The writes that carry out an [`OperatorCommand`], and their consequences.
#[derive(Clone, Debug, Default, Serialize)]
pub struct PlannedChange {
    /// The writes, in order. One that may cost a VM fails with a conflict if its object has changed
    /// since the snapshot.
    #[serde(skip)]
    pub requests: Vec<Request>,
    /// A write before the others, which stores the reason of a deletion. They need not wait for it
    /// if it is refused. Each later write of the same object takes the version that it returns.
    #[serde(skip)]
    pub preparation: Option<Request>,
    /// Whether these writes, if any, are only a beginning. The command is then planned again from a
    /// later snapshot, and the confirmation of this change counts for the rest.
    #[serde(skip)]
    pub is_partial: bool,
    /// The result of the writes, printed after the object's name: `paused`.
    pub outcome: String,
    /// Sentences that come before the prompt, and are shown even if there is none.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub preface: Vec<String>,
    /// The text of the confirmation prompt. It is set exactly if `at_risk` is not empty.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub warning: Option<String>,
    /// The machines whose VMs may be deleted as a result.
    #[serde(rename = "losses")]
    pub at_risk: Vec<MachineAtRisk>,
}

/// A machine whose VM a [`PlannedChange`] may delete.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct MachineAtRisk {
    pub machine: String,
    pub uid: String,
    /// The provider ID, which is empty until the VM exists.
    pub vm: String,
    pub phase: String,
    /// `retained`, `preserved` or `preserved when it fails`, if one of them applies.
    #[serde(rename = "kept", skip_serializing_if = "Option::is_none")]
    pub protection: Option<&'static str>,
}

/// Why an [`OperatorCommand`] cannot be carried out.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CommandError {
    #[error(transparent)]
    NotFound(#[from] NotFound),
    /// The object's state does not allow the command.
    #[error("{0}")]
    Refused(String),
}

pub(super) type CommandResult = Result<PlannedChange, CommandError>;

fn refuse<T>(object: &impl Meta, why: &str) -> Result<T, CommandError> {
    Err(CommandError::Refused(format!("{} {why}", object.name())))
}

impl Snapshot {
    /// Plans the command for the object of that name.
    pub fn plan(&self, command: OperatorCommand<'_>, name: &str) -> CommandResult {
        use OperatorCommand::*;
        match command {
            Preserve => self.preserve(self.get(name)?, PreserveMode::Now),
            PreserveWhenFailed => self.preserve(self.get(name)?, PreserveMode::WhenFailed),
            PreserveFor { length, from, when_failed } => {
                let mode = if when_failed { PreserveMode::WhenFailed } else { PreserveMode::Now };
                self.preserve_for(self.get(name)?, mode, length, from)
            }
            Release => self.release(self.get(name)?),
            Replace => self.replace(self.get(name)?),
            ReplaceWithSurge(reason) => self.replace_with_surge(self.get(name)?, reason),
            ReplaceByForce => self.replace_by_force(self.get(name)?),
            Restart => self.restart(self.get(name)?),
            Pause => Ok(deployment::pause(self.get(name)?)),
            Resume => self.resume(self.get(name)?),
            Undo(revision) => self.undo(self.get(name)?, revision),
        }
    }
}

impl Snapshot {
    /// Deletes the Machine for `kubectl mcm` with these arguments.
    fn delete_on_request(&self, machine: &Machine, arguments: &str) -> Step {
        let detail = format!("kubectl mcm {arguments}");
        let end = if arguments == "release" { "released" } else { &detail };
        let is_kept = protection::is_preserved_or_retained(machine, &self.store);
        let failure = Disruption::of_kept_failure(machine, end).filter(|_| is_kept);
        let disruption = failure.unwrap_or_else(|| {
            Disruption::new(DisruptionReason::Requested, &detail).noting_health_of(machine)
        });
        take_out_of_service(machine, &disruption, Deleter::Plugin, self.now)
    }
}

impl PlannedChange {
    /// Whether a confirmation of this change also holds for `later`, planned from a newer snapshot.
    pub fn covers(&self, later: &Self) -> bool {
        (&self.warning, &self.outcome) == (&later.warning, &later.outcome)
            && later.preface.iter().all(|line| self.preface.contains(line))
            && later.at_risk.iter().all(|machine| self.at_risk.contains(machine))
    }

    fn new(steps: impl IntoIterator<Item = Step>, outcome: impl Into<String>) -> Self {
        let steps = Vec::from_iter(steps);
        let preparation =
            steps.iter().find_map(|it| Some(it.preparation.as_ref()?.request().clone()));
        let requests = steps.iter().map(|step| step.request().clone()).collect();
        Self { requests, preparation, outcome: outcome.into(), ..Self::default() }
    }

    fn risking(self, machines: &[&Machine], warning: &str, store: &Store) -> Self {
        let at_risk: Vec<_> = machines.iter().map(|it| MachineAtRisk::of(it, store)).collect();
        Self { warning: (!at_risk.is_empty()).then(|| warning.to_owned()), at_risk, ..self }
    }
}

impl MachineAtRisk {
    /// Its protection for a list of losses, where a request that does not apply must not reassure.
    pub fn describe_protection(&self) -> Option<&'static str> {
        self.protection.map(|it| match it {
            WHEN_FAILED => "not kept: --when-failed does not stop this deletion",
            other => other,
        })
    }

    fn of(machine: &Machine, store: &Store) -> Self {
        let protection = match preservation::effective(machine, node_of(store, machine)) {
            _ if retention::is_retained_or_pending(machine) => Some("retained"),
            _ if preservation::expiry(machine).is_some() => Some("preserved"),
            Some(PreserveMode::Now | PreserveMode::Automatic) => Some("preserved"),
            Some(PreserveMode::WhenFailed) => Some(WHEN_FAILED),
            Some(PreserveMode::Never) | None => None,
        };
        Self {
            machine: machine.name().to_owned(),
            uid: machine.id().to_owned(),
            vm: machine.spec.provider_id.clone(),
            phase: phase_of(machine).to_owned(),
            protection,
        }
    }
}
