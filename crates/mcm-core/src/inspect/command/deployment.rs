//! `rollout restart`, `pause`, `resume` and `undo`.

use mcm_api::{MachineDeployment, RollbackTo};

use super::{CommandError, CommandResult, MachineAtRisk, PlannedChange, refuse};
use crate::domain::pool_settings::PlannedCause;
use crate::inspect::Snapshot;
use crate::inspect::revisions::describe_limit;
use crate::object::Meta;
use crate::object::time::stamp;
use crate::plan::Step;
use crate::set_controller::gate::{Gate, GateWait};
use crate::set_controller::machine_deployment::summary::{DeploymentSummary, SetSummary};
use crate::set_controller::planned::decide::PlannedStep;
use crate::set_controller::rollout_record::RolloutRecord;
use crate::set_controller::strategy::UpdateMethod;

/// The annotation with which kubectl restarts a workload.
const RESTARTED_AT: &str = "kubectl.kubernetes.io/restartedAt";
const REPLACES_MACHINES: &str = "This replaces these machines, and deletes their VMs:";

pub(super) fn pause(deployment: &MachineDeployment) -> PlannedChange {
    match Step::edit(deployment, |it| it.spec.paused = true) {
        Some(step) => PlannedChange::new([step], "paused"),
        None => PlannedChange::new([], "is paused already"),
    }
}

impl Snapshot {
    pub(super) fn restart(&self, deployment: &MachineDeployment) -> CommandResult {
        let summary = &self.valid_summary(deployment)?;
        if deployment.spec.paused {
            return refuse(deployment, "is paused; resume it first");
        }
        let Some(step) = Step::edit(deployment, |it| {
            let annotations = &mut it.spec.template.metadata.annotations;
            annotations.insert(RESTARTED_AT.to_owned(), stamp(self.now).0.to_string());
        }) else {
            return refuse(deployment, "was restarted within this second");
        };
        Ok(self.risking_rollout(PlannedChange::new([step], "restarted"), summary, None))
    }

    pub(super) fn resume(&self, deployment: &MachineDeployment) -> CommandResult {
        let summary = &self.valid_summary(deployment)?;
        let (pacing, new) = (&summary.pacing, summary.sets.iter().find(|set| set.is_new));
        // The record has counted the present machines, so only a new failure halts it again.
        let mut record = pacing.record.clone().filter(|_| pacing.gate.halted_by.is_some());
        record.iter_mut().for_each(|record| record.failures = 0);
        let unpause = Step::edit(deployment, |it| it.spec.paused = false);
        let mut outcome = match (&unpause, &record) {
            (None, None) => return Ok(PlannedChange::new([], "is neither paused nor halted")),
            (_, None) => "resumed".to_owned(),
            (_, Some(_)) => "resumed, and no longer halted".to_owned(),
        };
        let unhalt = record.zip(new).and_then(|(it, new)| RolloutRecord::write(Some(&it), new.set));

        let gate = Gate { is_paused: false, halted_by: None, soak: None, ..pacing.gate.clone() };
        if let Err(wait) = gate.check(PlannedCause::Rollout, None)
            && pacing.rollout_wait.is_some()
        {
            outcome = format!("{outcome}. The rollout waits, because {wait}");
        }
        let rollback_to = deployment.spec.rollback_to.as_ref();
        let target = rollback_to.and_then(|to| summary.rollback(to.revision)).map(|(_, set)| set);
        let change = PlannedChange::new(unpause.into_iter().chain(unhalt), outcome);
        let mut change = self.risking_rollout(change, summary, target.or(new));

        // A pause and a halt also hold back the replacement of machines that are too old.
        for held in &pacing.replacements.all {
            let is_freed =
                matches!(held.step, PlannedStep::Wait(GateWait::Paused | GateWait::Halted(_)));
            let machine = MachineAtRisk::of(held.machine, &self.store);
            if is_freed && !change.at_risk.contains(&machine) {
                change.warning.get_or_insert(REPLACES_MACHINES.to_owned());
                change.at_risk.push(machine);
            }
        }
        Ok(change)
    }

    pub(super) fn undo(&self, deployment: &MachineDeployment, asked: i64) -> CommandResult {
        let summary = &self.valid_summary(deployment)?;
        let Some((revision, target)) = summary.rollback(asked) else {
            let why = match asked {
                0 => "has no earlier revision".to_owned(),
                _ => format!("has no revision {asked}, only {:?}", summary.revisions()),
            };
            let old_sets = summary.sets.iter().filter(|set| !set.is_new).count();
            let limit = describe_limit(deployment, old_sets).map(|limit| format!(". {limit}"));
            return refuse(deployment, &(why + &limit.unwrap_or_default()));
        };
        if target.is_new {
            return Ok(PlannedChange::new([], format!("is at revision {revision} already")));
        }
        // Never 0, so that the controller rolls back to the revision that was confirmed.
        let mut to = RollbackTo::default();
        to.revision = revision;
        let step = Step::edit(deployment, |it| it.spec.rollback_to = Some(to));
        let mut change = PlannedChange::new(step, format!("rolled back to revision {revision}"));
        change.preface = self.describe_rollback(summary, revision, target);
        if deployment.spec.paused {
            change.outcome += "; no machine changes until it is resumed";
            return Ok(change);
        }
        Ok(self.risking_rollout(change, summary, Some(target)))
    }

    fn valid_summary<'a>(
        &'a self,
        deployment: &'a MachineDeployment,
    ) -> Result<DeploymentSummary<'a>, CommandError> {
        let summary = self.summary(deployment);
        match &summary.validation_error {
            _ if deployment.is_deleting() => refuse(deployment, "is being deleted"),
            Some(problem) => refuse(deployment, &format!("is invalid: {problem}")),
            None => Ok(summary),
        }
    }

    /// Adds the machines that a rollout to `target` removes. `None` is a set yet to be created.
    fn risking_rollout(
        &self,
        change: PlannedChange,
        summary: &DeploymentSummary<'_>,
        target: Option<&SetSummary<'_>>,
    ) -> PlannedChange {
        let warning = match summary.limits.method {
            UpdateMethod::Rolling => REPLACES_MACHINES,
            UpdateMethod::Recreate => "This deletes these machines and their VMs, all at once:",
            UpdateMethod::InPlaceAuto | UpdateMethod::InPlaceManual => {
                "This drains these machines and updates them in place. A surge deletes as many VMs \
                 as it adds:"
            }
        };
        let old =
            summary.sets.iter().filter(|it| Some(it.set.id()) != target.map(|it| it.set.id()));
        let machines: Vec<_> = old.flat_map(|set| set.rollable(&self.store)).collect();
        change.risking(&machines, warning, &self.store)
    }
}
