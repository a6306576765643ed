//! Turns an operator's order into conditional writes, and names the VMs that it would cost.

use k8s_openapi::api::core::v1::Node;
use mcm_api::keys::annotation::{KEPT_FROM_CASCADE, LAST_APPLIED_NODE_PRESERVE, PRESERVE};
use mcm_api::{Machine, MachineDeployment, Phase, RollbackTo};
use serde::Serialize;

use super::status::phase_of;
use super::{NotFound, Snapshot, failure_handling};
use crate::domain::disruption::take_out_of_service;
use crate::domain::node_identity::node_of;
use crate::domain::preservation::PreserveMode;
use crate::domain::preservation::period::is_until_released;
use crate::domain::{preservation, retention};
use crate::object::Meta;
use crate::object::time::stamp;
use crate::plan::DisruptionReason::Requested;
use crate::plan::{Request, Step};
use crate::set_controller::machine_deployment::summary::{DeploymentSummary, SetSummary};
use crate::set_controller::machine_set::failure_outcome::FinalState;
use crate::set_controller::strategy::UpdateMethod;
use crate::store::Store;

/// The annotation with which kubectl restarts a workload.
const RESTARTED_AT: &str = "kubectl.kubernetes.io/restartedAt";

const DELETES_RETAINED: &str = "This deletes a retained machine and its VM:";

/// What an operator wants of a machine or, from `Restart` on, of a deployment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum OperatorCommand {
    /// Preserve it from now on.
    Preserve,
    /// Preserve it whenever it fails.
    PreserveWhenFailed,
    /// End its preservation or retention.
    Release,
    /// Delete it, so that its set makes another.
    Replace,
    /// Roll all machines.
    Restart,
    /// Stop rolling.
    Pause,
    /// Go on rolling.
    Resume,
    /// Return to a revision, or with 0 to the previous one.
    Undo(i64),
}

/// How to carry out an [`OperatorCommand`].
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct PlannedChange {
    /// The writes. Each fails with a conflict if its object has changed since the survey.
    #[serde(skip)]
    pub requests: Vec<Request>,
    /// What has happened once they are done, in words that follow the object's name.
    pub outcome: String,
    /// What the operator must agree to first. It introduces the losses.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub warning: Option<String>,
    /// The machines whose VMs are at stake.
    pub losses: Vec<Loss>,
}

/// A machine whose VM an [`PlannedChange`] may destroy.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Loss {
    /// The name of the Machine.
    pub machine: String,
    /// Its UID.
    pub uid: String,
    /// The provider ID of its VM, which is empty while it has none.
    pub vm: String,
    /// Its phase.
    pub phase: String,
    /// `retained`, `preserved` or `preserved when it fails`, if it is.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kept: Option<&'static str>,
}

/// Why an [`OperatorCommand`] cannot be carried out.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum CommandError {
    /// Its object does not exist.
    #[error(transparent)]
    NotFound(#[from] NotFound),
    /// It does not fit the state of its object.
    #[error("{0}")]
    Unfit(String),
}

fn unfit<T>(object: &impl Meta, why: &str) -> Result<T, CommandError> {
    Err(CommandError::Unfit(format!("{} {why}", object.name())))
}

impl PlannedChange {
    /// Whether agreeing to this action is agreeing to `later`, worked out from a newer survey.
    pub fn covers(&self, later: &Self) -> bool {
        (&self.warning, &self.outcome) == (&later.warning, &later.outcome)
            && later.losses.iter().all(|loss| self.losses.contains(loss))
    }

    fn new(steps: impl IntoIterator<Item = Step>, outcome: impl Into<String>) -> Self {
        let requests = steps.into_iter().map(|step| step.request().clone()).collect();
        Self { requests, outcome: outcome.into(), ..Self::default() }
    }

    fn costing<'a>(
        self,
        warning: &str,
        machines: impl IntoIterator<Item = &'a Machine>,
        store: &Store,
    ) -> Self {
        let losses: Vec<_> = machines.into_iter().map(|it| Loss::of(it, store)).collect();
        Self { warning: (!losses.is_empty()).then(|| warning.to_owned()), losses, ..self }
    }
}

impl Loss {
    fn of(machine: &Machine, store: &Store) -> Self {
        let mode = preservation::effective(machine, node_of(store, machine));
        let preserved = match (preservation::expiry(machine), mode) {
            (Some(_), _) | (_, Some(PreserveMode::Now | PreserveMode::Automatic)) => {
                Some("preserved")
            }
            (None, Some(PreserveMode::WhenFailed)) => Some("preserved when it fails"),
            (None, Some(PreserveMode::Never) | None) => None,
        };
        Self {
            machine: machine.name().to_owned(),
            uid: machine.id().to_owned(),
            vm: machine.spec.provider_id.clone(),
            phase: phase_of(machine).to_owned(),
            kept: retention::is_retained_or_pending(machine).then_some("retained").or(preserved),
        }
    }
}

impl Snapshot {
    /// Works out how to carry out the order on the object of that name.
    pub fn action(
        &self,
        order: OperatorCommand,
        name: &str,
    ) -> Result<PlannedChange, CommandError> {
        match order {
            OperatorCommand::Preserve => self.preserve(self.named(name)?, PreserveMode::Now),
            OperatorCommand::PreserveWhenFailed => {
                self.preserve(self.named(name)?, PreserveMode::WhenFailed)
            }
            OperatorCommand::Release => self.release(self.named(name)?),
            OperatorCommand::Replace => self.replace(self.named(name)?),
            OperatorCommand::Pause => Ok(match Step::edit(self.named(name)?, pause(true)) {
                Some(step) => PlannedChange::new([step], "paused"),
                None => PlannedChange::new([], "is paused already"),
            }),
            OperatorCommand::Restart => self.roll(name, Self::restart),
            OperatorCommand::Resume => self.roll(name, Self::resume),
            OperatorCommand::Undo(revision) => {
                self.roll(name, |_, it, outlook| undo(it, outlook, revision))
            }
        }
    }

    fn preserve(
        &self,
        machine: &Machine,
        mode: PreserveMode,
    ) -> Result<PlannedChange, CommandError> {
        let current = preservation::effective(machine, node_of(&self.store, machine));
        // Writing the same value again changes nothing, so it would be removed as the expired one.
        let has_expired = preservation::expiry(machine).is_some_and(|until| until <= self.now)
            && current == Some(mode);
        if machine.is_deleting() {
            return unfit(machine, "is being deleted, which cannot be undone");
        } else if retention::is_retained(machine) {
            return unfit(machine, "is retained, and stays until it is released");
        } else if has_expired {
            return unfit(machine, "has a preservation that has just expired, and would end anew");
        }
        // The weaker wish would end the preservation that runs.
        if (mode, current) == (PreserveMode::WhenFailed, Some(PreserveMode::Now)) {
            return Ok(PlannedChange::new([], "is preserved already; release it first"));
        }
        let outcome = match (mode, preservation::expiry(machine)) {
            (PreserveMode::WhenFailed, _) if *machine.phase() != Phase::Failed => {
                "is preserved whenever it fails".to_owned()
            }
            (_, Some(until)) if is_until_released(until) => {
                "is preserved until it is released".to_owned()
            }
            (_, Some(until))
                if self.now < until && (mode != PreserveMode::Now || current == Some(mode)) =>
            {
                format!("is preserved until {until}, as before")
            }
            _ => "preserved".to_owned(),
        };
        let outcome =
            self.doom(machine).into_iter().fold(outcome, |it, doom| format!("{it}. {doom}"));
        Ok(PlannedChange::new(self.write_wish(machine, Some(mode))?, outcome))
    }

    fn release(&self, machine: &Machine) -> Result<PlannedChange, CommandError> {
        // The mark would hold the deletion. It goes first, and the deletion then only needs the UID.
        let unmark = Step::edit(machine, |machine| machine.remove_annotation(KEPT_FROM_CASCADE));
        if let Some(unmark) = unmark {
            let deletion = (!machine.is_deleting())
                .then(|| take_out_of_service(machine, Requested).at_any_version());
            let action = PlannedChange::new([unmark].into_iter().chain(deletion), "deleted");
            return Ok(action.costing(DELETES_RETAINED, [machine], &self.store));
        }
        if machine.is_deleting() {
            return Ok(PlannedChange::new([], "is being deleted already"));
        }
        // One that only waits to be retained may be preserved meanwhile, and that ends first.
        let fate = self.fate(machine);
        if retention::is_retained(machine)
            || (retention::is_retained_or_pending(machine) && !fate.is_preserved)
        {
            let action = PlannedChange::new([take_out_of_service(machine, Requested)], "deleted");
            return Ok(action.costing(DELETES_RETAINED, [machine], &self.store));
        }
        let mode = preservation::effective(machine, node_of(&self.store, machine));
        if !mode.is_some_and(PreserveMode::preserves) && preservation::expiry(machine).is_none() {
            return Ok(PlannedChange::new([], "is neither preserved nor retained"));
        }
        // Without `false`, the set might pick the failure again. On any other machine, `false`
        // would rule that out for good.
        let has_failed = *machine.phase() == Phase::Failed;
        let steps = self.write_wish(machine, has_failed.then_some(PreserveMode::Never))?;
        let ending = fate.final_state;
        let outcome = match has_failed {
            true => format!("released: {}", failure_handling::words(ending)),
            false => "released".to_owned(),
        };
        let warning = match (machine.phase(), ending) {
            _ if self.is_retained_when_given_up(machine) => {
                return Ok(PlannedChange::new(steps, outcome));
            }
            (Phase::Failed, FinalState::Retained | FinalState::AwaitsRetention { .. })
            | (_, FinalState::Unowned) => {
                return Ok(PlannedChange::new(steps, outcome));
            }
            (Phase::Failed, _) => "This machine has failed, so its set will delete it and its VM:",
            _ if self.doom(machine).is_some() => {
                "This machine is due to go, so its set may now delete it and its VM:"
            }
            (Phase::Running | Phase::Available, _) => {
                return Ok(PlannedChange::new(steps, outcome));
            }
            _ => "This machine is not well, so its set may delete it and its VM:",
        };
        Ok(PlannedChange::new(steps, outcome).costing(warning, [machine], &self.store))
    }

    /// Writes on the Machine, where a set's deletion cannot overtake the write, unless the Node has
    /// had a say, which outranks it.
    fn write_wish(
        &self,
        machine: &Machine,
        mode: Option<PreserveMode>,
    ) -> Result<Vec<Step>, CommandError> {
        fn put<K: Meta>(mode: Option<PreserveMode>) -> impl Fn(&mut K) {
            move |object| match mode {
                Some(mode) => object.set_annotation(PRESERVE, mode.as_str()),
                None => object.remove_annotation(PRESERVE),
            }
        }
        let has_a_say = |node: &&Node| {
            node.annotation(PRESERVE).is_some_and(|value| !value.is_empty())
                || preservation::last_applied(machine).is_some()
        };
        let node = node_of(&self.store, machine);
        let has_lost_its_node =
            self.sees_nodes && node.is_none() && *machine.phase() == Phase::Failed;
        if let Some(value) = preservation::template_value(machine).filter(|_| !has_lost_its_node)
            && Some(value) != mode.map(PreserveMode::as_str)
        {
            let why = format!(
                "has {PRESERVE}={value:?} in spec.nodeTemplate, which would undo this; change \
                 that in its deployment's template"
            );
            return unfit(machine, &why);
        }
        if !self.sees_nodes && preservation::last_applied(machine).is_some() {
            return unfit(machine, "follows an annotation on its Node; give --target-kubeconfig");
        }
        match node.filter(has_a_say) {
            None => Ok(Vec::from_iter(Step::edit(machine, |machine| {
                put(mode)(machine);
                // The wish of a Node that has gone would count again.
                machine.remove_annotation(LAST_APPLIED_NODE_PRESERVE);
            }))),
            Some(node) => {
                let forget = |machine: &mut Machine| {
                    machine.remove_annotation(PRESERVE);
                    machine.remove_annotation(LAST_APPLIED_NODE_PRESERVE);
                };
                let on_machine = Step::edit(machine, forget).filter(|_| mode.is_none());
                Ok(Step::edit(node, put(mode)).into_iter().chain(on_machine).collect())
            }
        }
    }

    fn replace(&self, machine: &Machine) -> Result<PlannedChange, CommandError> {
        if machine.is_deleting() {
            return Ok(PlannedChange::new([], "is being deleted already"));
        } else if retention::is_retained(machine) {
            return unfit(machine, "is retained and has been replaced; release it to delete it");
        }
        let Some(set) = SetSummary::of_owner(machine, &self.set_settings, &self.store) else {
            return unfit(machine, "has no set, so nothing would replace it");
        };
        let warning = match &set.problem {
            Some(trouble) => format!(
                "Its set may be unable to replace it ({trouble}). This drains the machine and \
                 deletes its VM:"
            ),
            None => "This drains the machine and deletes its VM:".to_owned(),
        };
        let outcome = format!("deleted, for {} to replace", set.set.name());
        Ok(PlannedChange::new([take_out_of_service(machine, Requested)], outcome).costing(
            &warning,
            [machine],
            &self.store,
        ))
    }

    fn roll(
        &self,
        name: &str,
        act: impl FnOnce(
            &Self,
            &MachineDeployment,
            &DeploymentSummary<'_>,
        ) -> Result<PlannedChange, CommandError>,
    ) -> Result<PlannedChange, CommandError> {
        let deployment: &MachineDeployment = self.named(name)?;
        self.with_outlook(deployment, |outlook| match &outlook.validation_error {
            _ if deployment.is_deleting() => unfit(deployment, "is being deleted"),
            Some(problem) => unfit(deployment, &format!("is invalid: {problem}")),
            None => act(self, deployment, outlook),
        })
    }

    fn restart(
        &self,
        it: &MachineDeployment,
        outlook: &DeploymentSummary<'_>,
    ) -> Result<PlannedChange, CommandError> {
        if it.spec.paused {
            return unfit(it, "is paused; resume it first");
        }
        let step = Step::edit(it, |deployment| {
            let annotations = &mut deployment.spec.template.metadata.annotations;
            annotations.insert(RESTARTED_AT.to_owned(), stamp(self.now).0.to_string());
        });
        let Some(step) = step else { return unfit(it, "was restarted within this second") };
        Ok(rolling(PlannedChange::new([step], "restarted"), outlook, |_| false))
    }

    fn resume(
        &self,
        it: &MachineDeployment,
        outlook: &DeploymentSummary<'_>,
    ) -> Result<PlannedChange, CommandError> {
        let Some(step) = Step::edit(it, pause(false)) else {
            return Ok(PlannedChange::new([], "is not paused"));
        };
        let rollback = it.spec.rollback_to.as_ref().and_then(|to| outlook.rollback(to.revision));
        let stays = |set: &SetSummary<'_>| match rollback {
            Some((_, target)) => target.set.id() == set.set.id(),
            None => set.is_new,
        };
        Ok(rolling(PlannedChange::new([step], "resumed"), outlook, stays))
    }
}

fn pause(paused: bool) -> impl Fn(&mut MachineDeployment) {
    move |deployment| deployment.spec.paused = paused
}

fn undo(
    it: &MachineDeployment,
    outlook: &DeploymentSummary<'_>,
    asked: i64,
) -> Result<PlannedChange, CommandError> {
    let Some((revision, target)) = outlook.rollback(asked) else {
        let known: Vec<_> = outlook.revisions().iter().map(i64::to_string).collect();
        return match asked {
            0 => unfit(it, "has no earlier revision"),
            _ => unfit(it, &format!("has no revision {asked}, only [{}]", known.join(", "))),
        };
    };
    if target.is_new {
        return Ok(PlannedChange::new([], format!("is at revision {revision} already")));
    }
    // By number, so that the controller returns to the revision that the operator has agreed to.
    let mut to = RollbackTo::default();
    to.revision = revision;
    let step = Step::edit(it, |deployment| deployment.spec.rollback_to = Some(to));
    if it.spec.paused {
        let outcome =
            format!("rolled back to revision {revision}; no machine moves until it is resumed");
        return Ok(PlannedChange::new(step, outcome));
    }
    let action = PlannedChange::new(step, format!("rolled back to revision {revision}"));
    Ok(rolling(action, outlook, |set| set.set.id() == target.set.id()))
}

fn rolling(
    action: PlannedChange,
    outlook: &DeploymentSummary<'_>,
    stays: impl Fn(&SetSummary<'_>) -> bool,
) -> PlannedChange {
    let warning = match outlook.method {
        UpdateMethod::Rolling => "This replaces these machines, and deletes their VMs:",
        UpdateMethod::Recreate => "This deletes these machines and their VMs, all at once:",
        UpdateMethod::InPlaceAuto | UpdateMethod::InPlaceManual => {
            "This drains these machines and updates them in place. A surge deletes as many VMs as \
             it adds:"
        }
    };
    let leaving = outlook.sets.iter().filter(|set| !stays(set)).flat_map(|set| &set.deletable);
    action.costing(warning, leaving.copied(), outlook.store())
}
