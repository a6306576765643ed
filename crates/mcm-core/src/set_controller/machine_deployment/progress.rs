//! The `Progressing` condition. The autoscaler and Gardener both match its exact reasons.

use jiff::Timestamp;
use mcm_api::{MachineDeployment, MachineDeploymentStatus};

use super::status::{DeploymentStatusInput, DesiredCondition, condition};
use super::tree::DeploymentTree;
use crate::object::Meta;
use crate::object::time::{after, seconds};
use crate::plan::Plan;
use crate::set_controller::gate::GateWait;

const PROGRESSING: &str = "Progressing";
pub(super) const COMPLETE: &str = "NewMachineSetAvailable";
pub(super) const TIMED_OUT: &str = "ProgressDeadlineExceeded";
pub(super) const WAITING: &str = "RolloutWaiting";
const PAUSED: &str = "DeploymentPaused";
const CREATE_ERROR: &str = "MachineSetCreateError";

/// The progress since the status was last written.
#[derive(Default)]
pub(super) struct UnreportedProgress {
    pub(super) created_set: bool,
    /// Remembered because, by the time of the write, an old machine may have left and hidden it.
    advanced: bool,
}

pub(super) fn stored_reason(deployment: &MachineDeployment) -> Option<&str> {
    condition(deployment.status_or_empty(), PROGRESSING).map(|condition| condition.reason.as_str())
}

fn progressing(
    status: &'static str,
    reason: &'static str,
    message: impl Into<String>,
) -> DesiredCondition<'static> {
    DesiredCondition { type_: PROGRESSING, status, reason, message: message.into() }
}

/// Updates the condition in `status`, which has the current counts and the stored conditions.
pub(super) fn update(
    tree: &DeploymentTree<'_>,
    input: &DeploymentStatusInput,
    unreported: &mut UnreportedProgress,
    status: &mut MachineDeploymentStatus,
    now: Timestamp,
    plan: &mut Plan,
) {
    let deployment = tree.deployment;
    let reason = stored_reason(deployment);
    let new = tree.new_set().map(|new| new.set.name());
    unreported.advanced |= has_advanced(deployment.status_or_empty(), status);
    if tree.is_paused() {
        if reason != Some(TIMED_OUT) {
            progressing("Unknown", PAUSED, "Deployment is paused").set(status, now);
        }
        return;
    }
    if let Some(create_error) = &input.create_error {
        return progressing("False", CREATE_ERROR, create_error).set(status, now);
    }
    // A canary that does not come up is no wait at the gate, and may miss the deadline.
    if let Some(wait) = input.wait.as_ref().filter(|wait| **wait != GateWait::Soak(None)) {
        // Until the rollout begins, the autoscaler must be free to shrink the pool.
        if !(input.is_idle && reason == Some(COMPLETE)) {
            let message = format!("The rollout waits, because {wait}");
            let stored = condition(status, PROGRESSING).map(|stored| &stored.message);
            if stored != Some(&message) {
                progressing("True", WAITING, message).overwrite(status, now);
            }
        }
        return;
    }
    match (new, reason) {
        // A new, empty deployment needs no write for a state that it has already left.
        (Some(_), None) if unreported.created_set && tree.is_complete() => {}
        (Some(set), _) if unreported.created_set => {
            let message = format!("Created new machine set \"{set}\"");
            return progressing("True", "NewMachineSetCreated", message).overwrite(status, now);
        }
        (Some(set), None | Some(CREATE_ERROR)) => {
            let message = format!("Found new machine set \"{set}\"");
            return progressing("True", "FoundNewMachineSet", message).set(status, now);
        }
        (_, Some(PAUSED)) => {
            return progressing("Unknown", "DeploymentResumed", "Deployment is resumed")
                .set(status, now);
        }
        // Scaling and repairs must not look like a rollout, or the autoscaler stops.
        (_, Some(COMPLETE)) if status.replicas == status.updated_replicas => return,
        _ if deployment.spec.rollback_to.is_some() => return,
        _ => {}
    }

    let subject = match new {
        Some(set) => format!("MachineSet \"{set}\""),
        None => format!("Machine Deployment \"{}\"", deployment.name()),
    };
    if tree.is_complete() {
        let message = format!("{subject} has successfully progressed.");
        return progressing("True", COMPLETE, message).set(status, now);
    }
    if matches!(reason, Some(COMPLETE | WAITING)) || unreported.advanced {
        let message = format!("{subject} is progressing.");
        return progressing("True", "MachineSetUpdated", message).overwrite(status, now);
    }
    if let Some(deadline) = deadline(deployment, status)
        && reason != Some(TIMED_OUT)
    {
        if now > deadline {
            let message = format!("{subject} has timed out progressing.");
            progressing("False", TIMED_OUT, message).set(status, now);
        } else {
            plan.requeue_at(after(deadline, seconds(1)));
        }
    }
}

pub(super) fn deadline(
    deployment: &MachineDeployment,
    status: &MachineDeploymentStatus,
) -> Option<Timestamp> {
    let updated = condition(status, PROGRESSING)?.last_update_time.as_ref()?;
    Some(after(updated.0, seconds(deployment.spec.progress_deadline_seconds?.into())))
}

fn has_advanced(before: &MachineDeploymentStatus, now: &MachineDeploymentStatus) -> bool {
    let outdated =
        |status: &MachineDeploymentStatus| status.replicas.saturating_sub(status.updated_replicas);
    now.updated_replicas > before.updated_replicas
        || now.ready_replicas > before.ready_replicas
        || now.available_replicas > before.available_replicas
        || outdated(now) < outdated(before)
}
