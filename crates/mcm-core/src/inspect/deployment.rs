//! How a deployment and its rollout stand.

use std::fmt;

use mcm_api::keys::{annotation, label};
use mcm_api::{Machine, MachineDeployment, Phase};
use serde::Serialize;

use super::{Explanation, NotFound, Snapshot};
use crate::object::Meta;
use crate::set_controller::machine_deployment::summary::DeploymentSummary;
use crate::set_controller::strategy::UpdateMethod;

/// More machines than this would tell nothing new.
const NAMED_MACHINES: usize = 5;

/// How far a deployment is from having exactly the machines that it wants.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Rollout {
    /// Whether it is under way.
    pub stage: RolloutStage,
    /// The replicas.
    pub wanted: i32,
    /// The machines of the current template that are available.
    pub available: i32,
    /// The machines of earlier templates, including those being deleted.
    pub old: i32,
    /// The machines of the current template beyond the replicas, such as one still being drained.
    pub surplus: i32,
    /// Why it is stuck.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub problem: Option<String>,
}

/// The stage of a [`Rollout`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub enum RolloutStage {
    /// Exactly the wanted machines exist, all of them new and available.
    Complete,
    /// Machines have yet to come or go.
    Progressing,
    /// It is not complete, and the deployment is paused.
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
            write!(f, ", with {} more yet to go", self.surplus)?;
        }
        Ok(())
    }
}

impl Rollout {
    fn of(deployment: &MachineDeployment, outlook: &DeploymentSummary<'_>) -> Self {
        let problem = if deployment.is_deleting() {
            Some("it is being deleted".to_owned())
        } else if let Some(problem) = &outlook.validation_error {
            Some(format!("it is invalid: {problem}"))
        } else {
            (outlook.has_timed_out && !outlook.is_complete)
                .then(|| "it has made no progress within its deadline".to_owned())
        };
        let stage = match &problem {
            Some(_) => RolloutStage::Stuck,
            None if outlook.is_complete => RolloutStage::Complete,
            None if deployment.spec.paused => RolloutStage::Paused,
            None => RolloutStage::Progressing,
        };
        let number = |count: usize| i32::try_from(count).unwrap_or(i32::MAX);
        let (wanted, old) = (deployment.spec.replicas, number(outlook.old_machines().count()));
        let new = outlook.sets.iter().find(|set| set.is_new);
        let surplus = new.map_or(0, |set| number(set.machines.len()).saturating_sub(wanted).max(0));
        Self { stage, wanted, available: new.map_or(0, |set| set.available), old, surplus, problem }
    }
}

impl Snapshot {
    /// How far the deployment of that name has come.
    pub fn rollout(&self, name: &str) -> Result<Rollout, NotFound> {
        let deployment = self.named(name)?;
        Ok(self.with_outlook(deployment, |outlook| Rollout::of(deployment, outlook)))
    }

    pub(super) fn with_outlook<T>(
        &self,
        deployment: &MachineDeployment,
        read: impl FnOnce(&DeploymentSummary<'_>) -> T,
    ) -> T {
        self.look(|view| read(&DeploymentSummary::of(deployment, &self.set_settings, view)))
    }

    pub(super) fn explain_deployment(&self, deployment: &MachineDeployment) -> Explanation {
        self.with_outlook(deployment, |outlook| {
            let mut answer = judge(deployment, outlook);
            self.name_laggards(outlook, &mut answer);
            if !outlook.retained.is_empty() {
                let count = outlook.retained.len();
                answer
                    .next(format!("Retained machines stay until they are released: {count} now."));
                let command = format!("kubectl get machines -l {}", label::RETAINED_FROM);
                answer.command("List the retained machines", command);
            }
            answer
        })
    }

    fn name_laggards(&self, outlook: &DeploymentSummary<'_>, answer: &mut Explanation) {
        let machines = outlook.sets.iter().flat_map(|set| &set.machines);
        let is_settled = |machine: &Machine| {
            !machine.is_deleting() && matches!(machine.phase(), Phase::Running | Phase::Available)
        };
        let diagnoses = machines.map(|machine| (is_settled(machine), self.diagnose(machine)));
        let mut laggards: Vec<_> =
            diagnoses.filter(|(settled, it)| it.is_problem || !settled).map(|(_, it)| it).collect();
        laggards.sort_by_key(|laggard| !laggard.is_problem);
        for laggard in laggards.iter().take(NAMED_MACHINES) {
            answer.waits_for(format!("{}: {}", laggard.name, laggard.state));
        }
        if let Some(more @ 1..) = laggards.len().checked_sub(NAMED_MACHINES) {
            answer.waits_for(format!("And {more} more."));
        }
        if let Some(first) = laggards.first() {
            answer.is_problem |= first.is_problem;
            answer.command("Ask about a machine", format!("kubectl mcm explain {}", first.name));
        }
        if outlook.old_machines().next().is_some()
            && let Some(preserved) = laggards.iter().find(|laggard| laggard.reason == "Preserved")
        {
            answer.next("A preserved failure counts as unavailable and goes last.");
            let command = format!("kubectl mcm release {}", preserved.name);
            answer
                .command("If it holds the rollout up, raise maxUnavailable or release it", command);
        }
    }
}

/// What the deployment and its sets show, without a look at single machines.
pub(super) fn judge(
    deployment: &MachineDeployment,
    outlook: &DeploymentSummary<'_>,
) -> Explanation {
    let (name, rollout) = (deployment.name(), Rollout::of(deployment, outlook));
    let mut answer = Explanation::of(deployment);
    if deployment.is_deleting() {
        answer.state("Deleting", "The deployment is being deleted.");
        answer.next("It goes when its sets and their machines have gone.");
        return answer;
    }
    if let Some(problem) = &outlook.validation_error {
        answer.problem("Invalid", format!("Nothing is done until this is fixed: {problem}."));
        answer.command("Correct it", format!("kubectl edit machinedeployment {name}"));
        return answer;
    }
    let is_rolling = rollout.old > 0;
    if deployment.spec.paused {
        answer.state("Paused", format!("The deployment is paused: {rollout}."));
        answer.next("Scaling and repairs go on. A new template waits.");
        answer.command("Go on", format!("kubectl mcm rollout resume {name}"));
    } else if rollout.stage == RolloutStage::Complete {
        answer.state("Complete", format!("Nothing is to be done: {rollout}."));
    } else if rollout.stage == RolloutStage::Stuck {
        let state = format!("No progress within the deadline: {rollout}.");
        answer.problem("ProgressDeadlineExceeded", state).next("The controller keeps trying.");
    } else if is_rolling {
        answer.state("RollingOut", format!("A rollout is under way: {rollout}."));
    } else {
        answer.state("Incomplete", format!("No rollout is under way, and {rollout}."));
    }
    if !outlook.is_observed {
        answer.waits_for("machineset-controller to act on the latest change.");
    }
    if is_rolling && !deployment.spec.paused {
        answer.next(pace(outlook));
        answer.command("Stop where it is", format!("kubectl mcm rollout pause {name}"));
        answer
            .command("Return to the previous template", format!("kubectl mcm rollout undo {name}"));
    }
    if let Some(deadline) = outlook.progress_deadline {
        let then = "the status says so unless a machine comes or goes first; nothing stops";
        answer.timeout("progress deadline", deadline, then);
    }
    if let Some(set) = outlook.sets.iter().find(|set| set.problem.is_some()) {
        let trouble = set.problem.as_deref().unwrap_or_default();
        let reason = if set.is_frozen { "Frozen" } else { "ReplicaFailure" };
        answer.problem(reason, format!("MachineSet {}: {trouble}", set.set.name()));
        if set.is_frozen {
            let command =
                format!("kubectl annotate machinedeployment {name} {}=true", annotation::UNFREEZE);
            answer.command("Let it create machines once more", command);
        }
    }
    answer
}

fn pace(outlook: &DeploymentSummary<'_>) -> String {
    let (most, least) = (outlook.max_machines, outlook.min_available);
    match outlook.method {
        UpdateMethod::Rolling => format!(
            "Old machines are replaced while at most {most} exist and at least {least} are \
             available."
        ),
        UpdateMethod::Recreate => {
            "The new machines are made when the last old one has gone.".to_owned()
        }
        UpdateMethod::InPlaceAuto => {
            format!("Nodes are updated in place while at least {least} are available.")
        }
        UpdateMethod::InPlaceManual => {
            format!("A Node is updated when you label it {}=true.", label::SELECTED_FOR_UPDATE)
        }
    }
}
