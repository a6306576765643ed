//! Explains a MachineDeployment, and reports the progress of its rollout.

use std::fmt;

use jiff::Timestamp;
use mcm_api::keys::{annotation, label};
use mcm_api::{Machine, MachineDeployment, MachineSet, Phase};
use serde::Serialize;

use super::rollout_waits::{MAX_LISTED_MACHINES, names, unlisted};
use super::{Explanation, NotFound, Snapshot, class, gate, numbers};
use crate::domain::node_identity::node_of;
use crate::machine_controller::health::outage::is_unreachable;
use crate::object::Meta;
use crate::set_controller::gate::GateWait;
use crate::set_controller::machine_deployment::summary::DeploymentSummary;
use crate::set_controller::machine_set::recent_failures;
use crate::set_controller::planned::decide::PlannedStep;
use crate::set_controller::strategy::UpdateMethod;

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
    /// Why the rollout is stuck or halted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub problem: Option<String>,
    /// Why the rollout waits at the gate.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wait: Option<String>,
    /// When that wait ends by itself.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub until: Option<Timestamp>,
    /// The machines that are yet to be created, to join, or to be drained and deleted, and why.
    #[serde(rename = "waitsFor", skip_serializing_if = "Vec::is_empty")]
    pub waits_for: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum RolloutStage {
    /// Exactly the desired machines exist, all of them up to date and available.
    Complete,
    /// Machines are yet to be created or deleted.
    Progressing,
    /// The rollout is not complete, and the deployment is paused.
    Paused,
    /// The gate makes the rollout wait: for a window, a turn, a soak, a suspension or an exempt machine.
    Waiting,
    /// Machines of the new template have failed, so no further old machine goes.
    Halted,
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
        // A rollback that the controller has yet to act on ends the halt.
        let halt =
            summary.pacing.gate.halted_by.filter(|_| summary.is_observed).map(GateWait::Halted);
        let problem = if deployment.is_deleting() {
            Some("it is being deleted".to_owned())
        } else if let Some(problem) = &summary.validation_error {
            Some(format!("it is invalid: {problem}"))
        } else {
            let is_held = halt.is_some() || gate_wait(summary).is_some();
            (summary.has_timed_out && !summary.is_complete && !is_held)
                .then(|| "it has made no progress within its deadline".to_owned())
        };
        let stage = match &problem {
            Some(_) => RolloutStage::Stuck,
            None if halt.is_some() => RolloutStage::Halted,
            None if summary.is_complete => RolloutStage::Complete,
            None if deployment.spec.paused => RolloutStage::Paused,
            None if gate_wait(summary).is_some() => RolloutStage::Waiting,
            None => RolloutStage::Progressing,
        };
        let problem = problem.or(halt.map(|halt| halt.to_string()));
        let wait = gate_wait(summary).filter(|_| stage == RolloutStage::Waiting);
        let (wait, until) = (wait.map(GateWait::to_string), wait.and_then(GateWait::until));
        let number = |count: usize| i32::try_from(count).unwrap_or(i32::MAX);
        let (wanted, old) = (deployment.spec.replicas, number(summary.old_machines().count()));
        let new = summary.sets.iter().find(|set| set.is_new);
        let surplus = new.map_or(0, |set| number(set.replicas).saturating_sub(wanted).max(0));
        let available = new.map_or(0, |set| set.available);
        Self { stage, wanted, available, old, surplus, problem, wait, until, waits_for: Vec::new() }
    }
}

/// Why the rollout waits, unless it is paused or halted, which have stages of their own.
fn gate_wait<'a>(summary: &'a DeploymentSummary<'_>) -> Option<&'a GateWait> {
    let wait = summary.pacing.rollout_wait.as_ref();
    wait.filter(|wait| !matches!(wait, GateWait::Paused | GateWait::Halted(_)))
}

impl Snapshot {
    /// The progress of the named deployment's rollout.
    pub fn rollout(&self, name: &str) -> Result<Rollout, NotFound> {
        let deployment = self.get(name)?;
        let summary = &self.summary(deployment);
        let waits_for = self.rollout_waits(deployment, summary);
        Ok(Rollout { waits_for, ..Rollout::of(deployment, summary) })
    }

    pub(super) fn summary<'a>(
        &'a self,
        deployment: &'a MachineDeployment,
    ) -> DeploymentSummary<'a> {
        DeploymentSummary::of(deployment, &self.set_settings, self.view())
    }

    pub(super) fn explain_deployment(&self, deployment: &MachineDeployment) -> Explanation {
        let summary = &self.summary(deployment);
        let mut out = self.explain_pool_state(deployment, summary);
        self.list_unready_machines(summary, &mut out);
        self.list_replacements(deployment, summary, &mut out);
        out.next.extend(numbers::canary(summary));
        out.next.extend(numbers::skipped_canary(summary));
        let machines = || summary.sets.iter().flat_map(|set| &set.machines);
        if out.waits_for.is_empty() {
            out.waits_for = self.rollout_waits(deployment, summary);
        }
        // A machine's state has these numbers only once the brake is on.
        let silent = machines().filter(|it| is_unreachable(node_of(&self.store, it)));
        let mut unbraked = silent.filter(|it| !self.outage.applies_to(it));
        out.next.extend(unbraked.find_map(|it| numbers::unreachable(&self.outage, it)));
        if machines().any(|machine| self.backoff_of(machine).is_some()) {
            let command = format!("kubectl mcm retry machinedeployment/{}", deployment.name());
            out.command("Once the cause is fixed, try its failing machines again now", command);
        }
        class::name(&deployment.spec.template.spec.class.name, &self.store, &mut out);
        out.warn_of(self.deployment_warnings(deployment));
        out.settings = self.settings_of(deployment);
        if !summary.retained.is_empty() {
            let count = summary.retained.len();
            out.next(format!("Retained machines ({count}) stay until they are released."));
            let command = format!("kubectl get machines -l {}", label::RETAINED_FROM);
            out.command("List the retained machines", command);
        }
        out
    }

    /// Explains the state of the deployment and its sets, without explaining single machines.
    pub(super) fn explain_pool_state(
        &self,
        deployment: &MachineDeployment,
        summary: &DeploymentSummary<'_>,
    ) -> Explanation {
        let mut out = explain_state(deployment, summary);
        if let Some(stall) = self.stall_of_deployment(deployment, summary, &out) {
            out.stall(&stall, "machineset-controller");
        }
        out
    }

    fn list_replacements(
        &self,
        deployment: &MachineDeployment,
        summary: &DeploymentSummary<'_>,
        out: &mut Explanation,
    ) {
        let all = &summary.pacing.replacements.all;
        for it in all.iter().take(MAX_LISTED_MACHINES) {
            out.next(format!("{}: {}", it.machine.name(), self.describe_replacement(it)));
            if let PlannedStep::Wait(wait) = &it.step {
                gate::explain_wait(wait, Some(deployment.name()), out);
            }
        }
        if let Some(more @ 1..) = all.len().checked_sub(MAX_LISTED_MACHINES) {
            out.next(format!("And {more} more are to be replaced."));
        }
    }

    fn list_unready_machines(&self, summary: &DeploymentSummary<'_>, out: &mut Explanation) {
        let machines = summary.sets.iter().flat_map(|set| &set.machines);
        let is_ready = |machine: &Machine| {
            !machine.is_deleting() && matches!(machine.phase(), Phase::Running | Phase::Available)
        };
        let explained = machines.map(|machine| (*machine, self.explain_state(machine)));
        let unready = explained.filter(|(machine, it)| it.is_problem || !is_ready(machine));
        let unready = super::same_error::group(unready);
        for (machines, it) in unready.iter().take(MAX_LISTED_MACHINES) {
            out.waits_for(format!("{}: {}", names(machines), it.state));
        }
        if let Some(more) = unlisted(&unready) {
            out.waits_for(format!("And {more} more."));
        }
        if let Some((_, first)) = unready.first() {
            out.is_problem |= first.is_problem;
            out.command("Explain a machine", format!("kubectl mcm explain {}", first.name));
        }
        if summary.old_machines().next().is_some()
            && let Some((_, preserved)) = unready.iter().find(|(_, it)| it.reason == "Preserved")
        {
            out.next("A failed, preserved machine counts as unavailable and is deleted last.");
            let command = format!("kubectl mcm release {}", preserved.name);
            out.command("If it blocks the rollout, raise maxUnavailable or release it", command);
        }
    }
}

fn explain_state(deployment: &MachineDeployment, summary: &DeploymentSummary<'_>) -> Explanation {
    let mut out = explain_progress(deployment, summary);
    if let Some(suspension) = summary.pacing.gate.suspension {
        let state = format!("{} {}", gate::describe_suspension(suspension), out.state);
        let reason = if out.is_problem { out.reason } else { "Suspended" };
        out.problem(reason, state);
        gate::explain_suspension(suspension, Some(deployment.name()), &mut out);
    }
    out
}

/// Says that the set's machines keep failing, unless it is to have no more of them.
pub(super) fn describe_failures(set: &MachineSet, now: Timestamp) -> Option<String> {
    let failures = recent_failures::on(set, now);
    let ((last, at), hours) = (failures.last()?, recent_failures::RECENT.as_hours());
    (failures.len() >= recent_failures::TOO_MANY && set.spec.replicas > 0).then(|| {
        let count = failures.len();
        format!(
            "Its machines keep failing after they have joined: {count} in {hours} hours, the last \
             being {last} at {at}."
        )
    })
}

fn explain_progress(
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
    let halt = summary.pacing.gate.halted_by.filter(|_| rollout.stage == RolloutStage::Halted);
    if let Some(halt) = halt.map(GateWait::Halted) {
        out.problem("RolloutHalted", format!("No further old machine goes, because {halt}."));
        out.next(format!("Nothing rolls back by itself, and {rollout}."));
        if summary.pacing.gate.settings.group.is_some() {
            out.next("The other deployments of its disruption group wait.");
        }
        gate::explain_wait(&halt, Some(name), &mut out);
    } else if deployment.spec.paused {
        out.state("Paused", format!("The deployment is paused: {rollout}."));
        out.next("Scaling and repairs continue. A new template is not rolled out.");
        out.command("Resume it", format!("kubectl mcm rollout resume {name}"));
    } else if rollout.stage == RolloutStage::Complete {
        out.state("Complete", format!("The deployment is up to date: {rollout}."));
    } else if rollout.stage == RolloutStage::Stuck {
        let state = format!("No progress within the deadline: {rollout}.");
        out.problem("ProgressDeadlineExceeded", state).next("The controller keeps trying.");
        out.advice("Fix what it waits for, or raise spec.progressDeadlineSeconds");
    } else if let Some(wait) = gate_wait(summary) {
        let (reason, state) = match wait {
            GateWait::Suspended(_) => ("RolloutWaiting", "The rollout waits".to_owned()),
            GateWait::Soak(Some(_)) => ("Soaking", format!("The rollout waits, because {wait}")),
            _ => ("RolloutWaiting", format!("The rollout waits, because {wait}")),
        };
        out.state(reason, format!("{state}: {rollout}."));
        // These waits end only when a person acts.
        out.is_problem = matches!(wait, GateWait::DoNotDisrupt(_) | GateWait::Window(None))
            || matches!((wait, wait.until()), (GateWait::Soak(Some(_)), None));
        gate::explain_wait(wait, Some(name), &mut out);
    } else if is_rolling {
        out.state("RollingOut", format!("A rollout is under way: {rollout}."));
    } else {
        out.state("Incomplete", format!("No rollout is under way, and {rollout}."));
    }
    if !summary.is_observed {
        out.waits_for("machineset-controller to act on the latest change.");
    }
    if is_rolling && !deployment.spec.paused && halt.is_none() {
        out.next(describe_strategy(summary));
        out.command("Pause the rollout", format!("kubectl mcm rollout pause {name}"));
        let command = format!("kubectl mcm rollout undo {name}");
        out.command("Roll back to the previous template", command);
    }
    if let Some(deadline) = summary.progress_deadline {
        let effect = "the status reports it, unless there is progress first; the rollout continues";
        out.timeout("progress deadline", deadline, effect);
    }
    let now = summary.pacing.gate.now;
    let mut sets = summary.sets.iter().rev();
    if let Some((set, failures)) = sets.find_map(|it| Some((it, describe_failures(it.set, now)?))) {
        let text = format!("MachineSet {}: {failures}", set.set.name());
        match out.is_problem {
            true => out.next(text),
            false => out.problem("MachinesKeepFailing", format!("{text} {}", out.state)),
        };
        out.advice("Check the image, and the Nodes' conditions before they fail");
        if set.is_new && summary.rollback(0).is_some() {
            let command = format!("kubectl mcm rollout undo {name}");
            out.command("Roll back to the previous template", command);
        }
    }
    if let Some((set, problem)) =
        summary.sets.iter().find_map(|it| Some((it, it.problem.as_ref()?)))
    {
        let reason = if set.is_frozen { "Frozen" } else { "ReplicaFailure" };
        out.problem(reason, format!("MachineSet {}: {problem}", set.set.name()));
        if set.is_frozen {
            let command =
                format!("kubectl annotate machinedeployment {name} {}=true", annotation::UNFREEZE);
            out.command("Once its surplus machines are explained, unfreeze it", command);
        } else {
            let command = format!("kubectl events --for machineset/{}", set.set.name());
            out.command("Fix that cause; the set retries by itself. See its errors", command);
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
