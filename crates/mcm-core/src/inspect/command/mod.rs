//! Plans an operator's command as conditional writes, and lists the VMs that it may delete.

mod deployment;
mod due;
mod machine;
mod replacement;
mod suspension;

use mcm_api::Machine;
use serde::Serialize;

pub use self::suspension::PoolChange;
use super::status::phase_of;
use super::{NotFound, Snapshot};
use crate::domain::node_identity::node_of;
use crate::domain::preservation::PreserveMode;
use crate::domain::{preservation, retention};
use crate::object::Meta;
use crate::plan::{Request, Step};
use crate::store::Store;

/// A command of the plugin that changes a Machine or a MachineDeployment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OperatorCommand<'a> {
    /// Preserve a machine, starting now.
    Preserve,
    /// Preserve a machine whenever it fails.
    PreserveWhenFailed,
    /// End a machine's preservation or retention.
    Release,
    /// Delete a machine, so that its set creates another.
    Replace,
    /// Ask for a machine's replacement by a stand-in, with this reason.
    ReplaceWithSurge(&'a str),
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
    /// The result of the writes, printed after the object's name: `paused`.
    pub outcome: String,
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
            Release => self.release(self.get(name)?),
            Replace => self.replace(self.get(name)?),
            ReplaceWithSurge(reason) => self.replace_with_surge(self.get(name)?, reason),
            Restart => self.restart(self.get(name)?),
            Pause => Ok(deployment::pause(self.get(name)?)),
            Resume => self.resume(self.get(name)?),
            Undo(revision) => self.undo(self.get(name)?, revision),
        }
    }
}

impl PlannedChange {
    /// Whether a confirmation of this change also holds for `later`, planned from a newer snapshot.
    pub fn covers(&self, later: &Self) -> bool {
        (&self.warning, &self.outcome) == (&later.warning, &later.outcome)
            && later.at_risk.iter().all(|machine| self.at_risk.contains(machine))
    }

    fn new(steps: impl IntoIterator<Item = Step>, outcome: impl Into<String>) -> Self {
        let requests = steps.into_iter().map(|step| step.request().clone()).collect();
        Self { requests, outcome: outcome.into(), ..Self::default() }
    }

    fn risking(self, machines: &[&Machine], warning: &str, store: &Store) -> Self {
        let at_risk: Vec<_> = machines.iter().map(|it| MachineAtRisk::of(it, store)).collect();
        Self { warning: (!at_risk.is_empty()).then(|| warning.to_owned()), at_risk, ..self }
    }
}

impl MachineAtRisk {
    fn of(machine: &Machine, store: &Store) -> Self {
        let protection = match preservation::effective(machine, node_of(store, machine)) {
            _ if retention::is_retained_or_pending(machine) => Some("retained"),
            _ if preservation::expiry(machine).is_some() => Some("preserved"),
            Some(PreserveMode::Now | PreserveMode::Automatic) => Some("preserved"),
            Some(PreserveMode::WhenFailed) => Some("preserved when it fails"),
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
