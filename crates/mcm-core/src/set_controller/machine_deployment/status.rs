//! Computes and writes a deployment's status.
//!
//! It counts the machines themselves. The statuses of the sets lag, and are empty after a
//! migration, while Gardener stops the controllers as soon as it reads zero replicas.

use jiff::Timestamp;
use mcm_api::{DeploymentCondition, MachineDeploymentStatus};

use super::progress::{self, UnreportedProgress};
use super::tree::DeploymentTree;
use super::{DeploymentState, freeze};
use crate::object::Meta;
use crate::object::time::stamp;
use crate::plan::{Flow, Plan, Step, stop_if};
use crate::set_controller::counts::count;
use crate::set_controller::failed_machines;
use crate::set_controller::gate::GateWait;
use crate::set_controller::machine_set::overshoot::FROZEN;
use crate::set_controller::machine_set::status::{self as set_status, REPLICA_FAILURE};
use crate::set_controller::retention::retained;
use crate::set_controller::roster::Counted;
use crate::set_controller::status_throttle::Urgency;

/// What the stages of a reconcile pass on to the status.
#[derive(Default)]
pub(super) struct DeploymentStatusInput {
    /// Why the new set cannot be created.
    pub(super) create_error: Option<String>,
    /// Whether sets are being changed, or have yet to follow a change.
    pub(super) busy: bool,
    /// Why the rollout waits at the gate.
    pub(super) wait: Option<GateWait>,
    /// Whether that rollout has yet to begin.
    pub(super) is_idle: bool,
}

impl DeploymentStatusInput {
    /// Stops the reconcile while sets have to catch up, which will change the status again.
    pub(super) fn wait_while(&mut self, sets_lag: bool) -> Flow {
        self.busy |= sets_lag;
        stop_if(sets_lag)
    }
}

/// A condition without its timestamps.
pub(super) struct DesiredCondition<'a> {
    pub(super) type_: &'static str,
    pub(super) status: &'a str,
    pub(super) reason: &'a str,
    pub(super) message: String,
}

impl DesiredCondition<'_> {
    /// Sets the condition if its status or reason has changed. A new message alone changes nothing.
    pub(super) fn set(self, status: &mut MachineDeploymentStatus, now: Timestamp) {
        let stored = condition(status, self.type_).map(|it| (&*it.status, &*it.reason));
        if stored != Some((self.status, self.reason)) {
            self.overwrite(status, now);
        }
    }

    /// Sets the condition and its `lastUpdateTime`, from which the progress deadline runs.
    pub(super) fn overwrite(self, status: &mut MachineDeploymentStatus, now: Timestamp) {
        let same_status =
            condition(status, self.type_).filter(|stored| stored.status == self.status);
        let since = same_status.and_then(|stored| stored.last_transition_time.clone());
        let mut condition = DeploymentCondition::default();
        condition.type_ = self.type_.to_owned();
        condition.status = self.status.to_owned();
        condition.reason = self.reason.to_owned();
        condition.message = self.message;
        condition.last_update_time = Some(stamp(now));
        condition.last_transition_time = since.or(Some(stamp(now)));
        remove(status, self.type_);
        status.conditions.push(condition);
    }
}

pub(super) fn condition<'a>(
    status: &'a MachineDeploymentStatus,
    type_: &str,
) -> Option<&'a DeploymentCondition> {
    status.conditions.iter().find(|condition| condition.type_ == type_)
}

fn remove(status: &mut MachineDeploymentStatus, type_: &str) {
    status.conditions.retain(|condition| condition.type_ != type_);
}

pub(super) fn update(
    tree: &DeploymentTree<'_>,
    input: &DeploymentStatusInput,
    state: &mut DeploymentState,
    now: Timestamp,
    plan: &mut Plan,
) {
    let stored = tree.deployment.status_or_empty();
    let mut status = with_counts(tree);
    availability(tree, &status).set(&mut status, now);
    if !tree.deployment.is_deleting() {
        progress::update(tree, input, &mut state.unreported, &mut status, now, plan);
        copy_replica_failure(tree, &mut status, now);
        match freeze::condition(tree) {
            Some(frozen) => frozen.set(&mut status, now),
            None => remove(&mut status, FROZEN),
        }
    }

    let has_changed = |new: &DeploymentCondition| {
        condition(stored, &new.type_)
            .is_none_or(|old| (&old.status, &old.reason) != (&new.status, &new.reason))
    };
    let urgency = if input.busy {
        Urgency::Deferred
    } else if status.observed_generation != stored.observed_generation
        || status.conditions.iter().any(has_changed)
    {
        Urgency::Immediate
    } else {
        Urgency::Throttled
    };
    let write = (status != *stored)
        .then_some(|| Step::edit_status(tree.deployment, |d| d.status = Some(status)));
    if write.is_none() {
        state.unreported = UnreportedProgress::default();
    }
    state.throttle.schedule(write, urgency, now, plan);
}

fn with_counts(tree: &DeploymentTree<'_>) -> MachineDeploymentStatus {
    let total = |counted| tree.sets.iter().map(|it| it.count(counted)).fold(0, i32::saturating_add);
    let wanted = tree.sets.iter().map(|child| child.set.spec.replicas).fold(0, i32::saturating_add);
    let mut status = tree.deployment.status_or_empty().clone();
    status.observed_generation = tree.deployment.metadata.generation.unwrap_or(0);
    let retained = retained::awaited_by(tree.deployment, tree.store);
    status.replicas = total(Counted::Machine).saturating_add(count(&retained, |_| true));
    status.updated_replicas = tree.new_set().map_or(0, |new| new.count(Counted::Machine));
    status.ready_replicas = total(Counted::Ready);
    status.available_replicas = total(Counted::Available);
    status.unavailable_replicas = wanted.saturating_sub(status.available_replicas).max(0);
    status.preserved_failed_replicas = total(Counted::PreservedFailure);
    let sets = tree.old_sets().chain(tree.new_set());
    status.failed_machines = failed_machines::of(sets.map(|child| &*child.roster), tree.store);
    status
}

fn availability(
    tree: &DeploymentTree<'_>,
    counts: &MachineDeploymentStatus,
) -> DesiredCondition<'static> {
    let needed = tree.limits.minimum() - i64::from(counts.preserved_failed_replicas);
    let (status, reason, message) = if i64::from(counts.available_replicas) >= needed {
        ("True", "MinimumReplicasAvailable", "Deployment has minimum availability.")
    } else {
        ("False", "MinimumReplicasUnavailable", "Deployment does not have minimum availability.")
    };
    DesiredCondition { type_: "Available", status, reason, message: message.to_owned() }
}

fn copy_replica_failure(
    tree: &DeploymentTree<'_>,
    status: &mut MachineDeploymentStatus,
    now: Timestamp,
) {
    let mut sets = tree.new_set().into_iter().chain(tree.old_sets());
    match sets.find_map(|child| set_status::condition(child.set, REPLICA_FAILURE)) {
        Some(failure) => {
            let since = failure.last_transition_time.as_ref().map_or(now, |time| time.0);
            let (reason, message) = (&failure.reason, failure.message.clone());
            DesiredCondition { type_: REPLICA_FAILURE, status: &failure.status, reason, message }
                .set(status, since);
        }
        None => remove(status, REPLICA_FAILURE),
    }
}
