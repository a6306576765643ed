//! Notices work that no controller does. A controller that is down stores no error, so its pools
//! would otherwise look well.

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use mcm_api::keys::{annotation, finalizer};
use mcm_api::{GoDuration, MachineDeployment, Phase};
use serde::Deserialize;

use super::{Explanation, Snapshot};
use crate::domain::description::counted;
use crate::domain::readiness::{is_available, is_live, phase_since};
use crate::domain::{preservation, stand_in};
use crate::machine_controller::context::ReconcileContext;
use crate::machine_controller::creation;
use crate::machine_controller::drain::force_times;
use crate::object::Meta;
use crate::object::time::{after, minutes, stamp};
use crate::set_controller::machine_deployment::summary::{DeploymentSummary, SetSummary};

/// Longer than a change of leader, and than the client's rate limit delays a large scale-up.
const PATIENCE: SignedDuration = minutes(5);
/// Stands in for a creation timeout that only an unknown flag gives.
const LONGEST_CREATION: SignedDuration = minutes(120);

/// When the `managedFields` in an object's JSON show its last write outside the status. Nothing
/// else tells how old a change of the spec is.
pub fn last_edit(json: &str) -> Option<Timestamp> {
    #[derive(Deserialize)]
    struct WithMetadata {
        metadata: ObjectMeta,
    }
    let entries = serde_json::from_str::<WithMetadata>(json).ok()?.metadata.managed_fields?;
    let edits = entries.into_iter().filter(|it| it.subresource.as_deref() != Some("status"));
    edits.filter_map(|entry| Some(entry.time?.0)).max()
}

impl Snapshot {
    fn is_long_past(&self, time: Timestamp) -> bool {
        self.now > after(time, PATIENCE)
    }

    /// `own` is what the machine's state looks like if its controller works.
    pub(super) fn stall_of_machine(
        &self,
        ctx: &ReconcileContext<'_>,
        own: &Explanation,
    ) -> Option<String> {
        let (machine, spec) = (ctx.machine, &ctx.machine.spec.configuration);
        let is_ours = machine.has_finalizer(finalizer::MANAGER);
        if let Some(deleted) = machine.deleted() {
            if is_ours && *machine.phase() != Phase::Terminating && self.is_long_past(deleted) {
                return Some("No machine controller has begun to delete it.".to_owned());
            }
        } else if !is_ours && *machine.phase() == Phase::Unset {
            let stall = "No machine controller has begun to create its VM.";
            return self.is_long_past(machine.created()).then(|| stall.to_owned());
        }
        // A deadline that rests on an assumed flag proves nothing.
        let is_known = |field: &Option<GoDuration>| self.has_machine_flags || field.is_some();
        let (name, deadline) = match own.reason {
            "Creating" | "Joining" => {
                let limit = creation::effective_limit(ctx)?;
                let annotated = machine.annotation(annotation::EFFECTIVE_CREATION_TIMEOUT);
                if !is_known(&spec.creation_timeout) && annotated.is_none() {
                    let is_long = self.now > after(limit.deadline, LONGEST_CREATION);
                    return is_long.then(|| "Its creation has lasted for hours.".to_owned());
                }
                ("creation deadline", limit.deadline)
            }
            "Draining" | "DrainBlocked" if is_known(&spec.drain_timeout) => {
                ("drain timeout", force_times(ctx).0?)
            }
            "InPlaceUpdating" if is_known(&spec.in_place_update_timeout) => {
                own.timeouts.first().map(|timeout| (timeout.name, timeout.ends))?
            }
            "Running" | "Available" => ("preservation", preservation::expiry(machine)?),
            _ => return None,
        };
        self.is_long_past(deadline).then(|| {
            let deadline = stamp(deadline).0;
            format!("Its {name} ended at {deadline}, and no machine controller has acted on that.")
        })
    }

    /// `state` is what the deployment looks like if its controller works.
    pub(super) fn stall_of_deployment(
        &self,
        deployment: &MachineDeployment,
        summary: &DeploymentSummary<'_>,
        state: &Explanation,
    ) -> Option<String> {
        let machines = || summary.sets.iter().flat_map(|set| &set.machines);
        // The controllers of a hibernated cluster are stopped, and that is in order.
        let has_work =
            deployment.spec.replicas > 0 || deployment.is_deleting() || machines().next().is_some();
        if state.is_problem || !has_work || !self.is_at_rest(deployment, &summary.sets) {
            return None;
        }
        match state.reason {
            "Deleting" => stall_of_deletion(&summary.sets),
            _ if !summary.is_observed => {
                Some("machineset-controller has not acted on its latest change.".to_owned())
            }
            "Incomplete" => self.stall_of_size(deployment.spec.replicas, &summary.sets),
            "RollingOut" => {
                // Only the stored condition tells of a wait that a flag or a Node causes, and it
                // stays as it was until the rollout has begun.
                let may_wait = !(self.has_set_flags && self.has_nodes)
                    && deployment.status_or_empty().conditions.iter().any(|it| {
                        matches!(it.reason.as_str(), "RolloutWaiting" | "NewMachineSetAvailable")
                    });
                let could_go_on =
                    !summary.limits.method.is_in_place() && machines().all(|it| is_available(it));
                (could_go_on && !may_wait)
                    .then(|| "machineset-controller does not carry out its rollout.".to_owned())
            }
            _ => None,
        }
    }

    /// For a set without a deployment, which has no other problem.
    pub(super) fn stall_of_set(&self, summary: &SetSummary<'_>) -> Option<String> {
        let (set, sets) = (summary.set, std::slice::from_ref(summary));
        match set.is_deleting() {
            _ if !self.is_at_rest(set, sets) => None,
            true => stall_of_deletion(sets),
            false => self.stall_of_size(set.spec.replicas, sets),
        }
    }

    /// Outside a rollout, a set makes a missing machine and deletes a surplus one at once.
    fn stall_of_size(&self, wanted: i32, sets: &[SetSummary<'_>]) -> Option<String> {
        let wanted = usize::try_from(wanted).ok()?;
        let machines = Vec::from_iter(sets.iter().flat_map(|set| set.machines.iter().copied()));
        let replicas = stand_in::replicas_among(&machines, &self.store);
        let live = replicas.into_iter().filter(|machine| is_live(machine)).count();
        match (wanted.saturating_sub(machines.len()), live.saturating_sub(wanted)) {
            (0, 0) => None,
            (0, surplus) => {
                let surplus = counted(surplus, "machine");
                Some(format!("It has {surplus} too many, and is not being scaled down."))
            }
            (lacking, _) => {
                Some(format!("It lacks {lacking} of its machines, and none is being made."))
            }
        }
    }

    /// Whether the objects of a pool show no recent change that its controller could be busy with.
    fn is_at_rest(&self, pool: &impl Meta, sets: &[SetSummary<'_>]) -> bool {
        let machines = sets.iter().flat_map(|set| &set.machines);
        let of_machines = machines.flat_map(|it| [self.last_change(*it), phase_since(it)]);
        let of_sets = sets.iter().map(|it| self.last_change(it.set));
        let mut changes = [self.last_change(pool)].into_iter().chain(of_sets).chain(of_machines);
        changes.all(|time| self.is_long_past(time))
    }

    fn last_change(&self, object: &impl Meta) -> Timestamp {
        let later = object.deleted().max(self.edited.get(object.id()).copied());
        later.map_or(object.created(), |later| later.max(object.created()))
    }
}

fn stall_of_deletion(sets: &[SetSummary<'_>]) -> Option<String> {
    let mut machines = sets.iter().flat_map(|set| &set.machines);
    (!machines.any(|machine| machine.is_deleting()))
        .then(|| "No controller carries out its deletion.".to_owned())
}
