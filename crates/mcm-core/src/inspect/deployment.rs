//! Explains a MachineDeployment, and reports the progress of its rollout.

use std::fmt;

use mcm_api::keys::{annotation, label};
use mcm_api::{Machine, MachineDeployment, Phase};
use serde::Serialize;

use super::{Explanation, NotFound, Snapshot};
use crate::object::Meta;
use crate::set_controller::machine_deployment::summary::DeploymentSummary;
use crate::set_controller::strategy::UpdateMethod;

/// An explanation lists this many unready machines. More would mostly repeat the same causes.
const MAX_LISTED_MACHINES: usize = 5;

/// A deployment's progress towards exactly its desired machines.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Rollout {
    /// Whether the rollout is complete, and if not, whether it progresses.
    pub stage: RolloutStage,
    /// The desired replicas.
    pub wanted: i32,
    /// The machines of the current template that are available.
    pub available: i32,
    /// The machines of earlier templates, including those being deleted.
    pub old: i32,
    /// The machines of the current template beyond the replicas, such as one still being drained.
    pub surplus: i32,
    /// Why the rollout is stuck.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub problem: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum RolloutStage {
    /// Exactly the desired machines exist, all of them up to date and available.
    Complete,
    /// Machines are yet to be created or deleted.
    Progressing,
    /// The rollout is not complete, and the deployment is paused.
    Paused,
    /// The deployment is invalid, is being deleted, or has passed its progress deadline.
    Stuck,
}

impl fmt::Display for Rollout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} of {} up-to-date machines are available", self.available, self.wanted)?;
        if self.old > 0 {
            write!(f, ", and {} old {} left", self.old, if self.old == 1 { "is" } else { "are" })?;
        } else if self.surplus > 0 {
            write!(f, ", with {} more to be deleted", self.surplus)?;
        }
        Ok(())
    }
}

impl Rollout {
    fn of(deployment: &MachineDeployment, summary: &DeploymentSummary<'_>) -> Self {
        let problem = if deployment.is_deleting() {
            Some("it is being deleted".to_owned())
        } else if let Some(problem) = &summary.validation_error {
            Some(format!("it is invalid: {problem}"))
        } else {
            (summary.has_timed_out && !summary.is_complete)
                .then(|| "it has made no progress within its deadline".to_owned())
        };
        let stage = match &problem {
            Some(_) => RolloutStage::Stuck,
            None if summary.is_complete => RolloutStage::Complete,
            None if deployment.spec.paused => RolloutStage::Paused,
            None => RolloutStage::Progressing,
        };
        let number = |count: usize| i32::try_from(count).unwrap_or(i32::MAX);
        let (wanted, old) = (deployment.spec.replicas, number(summary.old_machines().count()));
        let new = summary.sets.iter().find(|set| set.is_new);
        let surplus = new.map_or(0, |set| number(set.machines.len()).saturating_sub(wanted).max(0));
        Self { stage, wanted, available: new.map_or(0, |set| set.available), old, surplus, problem }
    }
}

impl Snapshot {
    /// The progress of the named deployment's rollout.
    pub fn rollout(&self, name: &str) -> Result<Rollout, NotFound> {
        let deployment = self.get(name)?;
        Ok(Rollout::of(deployment, &self.summary(deployment)))
    }

    pub(super) fn summary<'a>(
        &'a self,
        deployment: &'a MachineDeployment,
    ) -> DeploymentSummary<'a> {
        DeploymentSummary::of(deployment, &self.set_settings, self.view())
    }

    pub(super) fn explain_deployment(&self, deployment: &MachineDeployment) -> Explanation {
        let summary = &self.summary(deployment);
        let mut out = explain_state(deployment, summary);
        self.list_unready_machines(summary, &mut out);
        if !summary.retained.is_empty() {
            let count = summary.retained.len();
            out.next(format!("Retained machines ({count}) stay until they are released."));
            let command = format!("kubectl get machines -l {}", label::RETAINED_FROM);
            out.command("List the retained machines", command);
        }
        out
    }

    fn list_unready_machines(&self, summary: &DeploymentSummary<'_>, out: &mut Explanation) {
        let machines = summary.sets.iter().flat_map(|set| &set.machines);
        let is_ready = |machine: &Machine| {
            !machine.is_deleting() && matches!(machine.phase(), Phase::Running | Phase::Available)
        };
        let explained = machines.map(|machine| (is_ready(machine), self.explain_state(machine)));
        let mut unready: Vec<_> =
            explained.filter(|(ready, it)| it.is_problem || !ready).map(|(_, it)| it).collect();
        unready.sort_by_key(|it| !it.is_problem);
        for it in unready.iter().take(MAX_LISTED_MACHINES) {
            out.waits_for(format!("{}: {}", it.name, it.state));
        }
        if let Some(more @ 1..) = unready.len().checked_sub(MAX_LISTED_MACHINES) {
            out.waits_for(format!("And {more} more."));
        }
        if let Some(first) = unready.first() {
            out.is_problem |= first.is_problem;
            out.command("Explain a machine", format!("kubectl mcm explain {}", first.name));
        }
        if summary.old_machines().next().is_some()
            && let Some(preserved) = unready.iter().find(|it| it.reason == "Preserved")
        {
            out.next("A failed, preserved machine counts as unavailable and is deleted last.");
            let command = format!("kubectl mcm release {}", preserved.name);
            out.command("If it blocks the rollout, raise maxUnavailable or release it", command);
        }
    }
}

/// Explains the state of the deployment and its sets, without looking at single machines.
pub(super) fn explain_state(
    deployment: &MachineDeployment,
    summary: &DeploymentSummary<'_>,
) -> Explanation {
    let (name, rollout) = (deployment.name(), Rollout::of(deployment, summary));
    let mut out = Explanation::of(deployment);
    if deployment.is_deleting() {
        out.state("Deleting", "The deployment is being deleted.");
        out.next("It is removed once its sets and their machines are gone.");
        return out;
    }
    if let Some(problem) = &summary.validation_error {
        out.problem("Invalid", format!("It is not reconciled until this is fixed: {problem}."));
        out.command("Correct it", format!("kubectl edit machinedeployment {name}"));
        return out;
    }
    let is_rolling = rollout.old > 0;
    if deployment.spec.paused {
        out.state("Paused", format!("The deployment is paused: {rollout}."));
        out.next("Scaling and repairs continue. A new template is not rolled out.");
        out.command("Resume it", format!("kubectl mcm rollout resume {name}"));
    } else if rollout.stage == RolloutStage::Complete {
        out.state("Complete", format!("The deployment is up to date: {rollout}."));
    } else if rollout.stage == RolloutStage::Stuck {
        let state = format!("No progress within the deadline: {rollout}.");
        out.problem("ProgressDeadlineExceeded", state).next("The controller keeps trying.");
    } else if is_rolling {
        out.state("RollingOut", format!("A rollout is under way: {rollout}."));
    } else {
        out.state("Incomplete", format!("No rollout is under way, and {rollout}."));
    }
    if !summary.is_observed {
        out.waits_for("machineset-controller to act on the latest change.");
    }
    if is_rolling && !deployment.spec.paused {
        out.next(describe_strategy(summary));
        out.command("Pause the rollout", format!("kubectl mcm rollout pause {name}"));
        let command = format!("kubectl mcm rollout undo {name}");
        out.command("Roll back to the previous template", command);
    }
    if let Some(deadline) = summary.progress_deadline {
        let effect = "the status reports it, unless there is progress first; the rollout continues";
        out.timeout("progress deadline", deadline, effect);
    }
    if let Some((set, problem)) =
        summary.sets.iter().find_map(|it| Some((it, it.problem.as_ref()?)))
    {
        let reason = if set.is_frozen { "Frozen" } else { "ReplicaFailure" };
        out.problem(reason, format!("MachineSet {}: {problem}", set.set.name()));
        if set.is_frozen {
            let command =
                format!("kubectl annotate machinedeployment {name} {}=true", annotation::UNFREEZE);
            out.command("Unfreeze it", command);
        }
    }
    out
}

fn describe_strategy(summary: &DeploymentSummary<'_>) -> String {
    let (most, least) = (summary.limits.maximum(), summary.limits.minimum());
    match summary.limits.method {
        UpdateMethod::Rolling => format!(
            "Old machines are replaced while at most {most} exist and at least {least} are \
             available."
        ),
        UpdateMethod::Recreate => {
            "The new machines are created once all old ones are gone.".to_owned()
        }
        UpdateMethod::InPlaceAuto => {
            format!("Nodes are updated in place while at least {least} are available.")
        }
        UpdateMethod::InPlaceManual => {
            format!("A Node is updated when you label it {}=true.", label::SELECTED_FOR_UPDATE)
        }
    }
}
