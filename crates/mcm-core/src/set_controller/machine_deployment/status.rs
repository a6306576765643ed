//! A deployment's status.
//!
//! It counts the machines themselves. The statuses of the sets lag, and are empty after a
//! migration, while Gardener stops the controllers as soon as it reads zero replicas.

use jiff::Timestamp;
use mcm_api::{DeploymentCondition, MachineDeploymentStatus};

use super::progress::{self, News};
use super::tree::Fleet;
use super::{Memory, freeze};
use crate::domain::readiness;
use crate::object::Meta;
use crate::object::time::stamp;
use crate::plan::{Plan, Step};
use crate::set_controller::counts;
use crate::set_controller::counts::count;
use crate::set_controller::machine_set::overshoot::FROZEN;
use crate::set_controller::machine_set::status as set_status;
use crate::set_controller::machine_set::status::REPLICA_FAILURE;
use crate::set_controller::retention::retained;
use crate::set_controller::status_throttle::Haste;

pub(super) struct Findings {
    /// Why the new set cannot be created.
    pub(super) refusal: Option<String>,
    /// Whether sets are being changed, or have yet to follow a change.
    pub(super) busy: bool,
}

/// A condition without its times.
pub(super) struct Statement<'a> {
    pub(super) type_: &'static str,
    pub(super) status: &'a str,
    pub(super) reason: &'a str,
    pub(super) message: String,
}

impl Statement<'_> {
    /// Changes nothing, not even the message, while the status and the reason stay.
    pub(super) fn put(self, status: &mut MachineDeploymentStatus, now: Timestamp) {
        let stored = condition(status, self.type_);
        if !stored
            .is_some_and(|stored| stored.status == self.status && stored.reason == self.reason)
        {
            self.renew(status, now);
        }
    }

    pub(super) fn renew(self, status: &mut MachineDeploymentStatus, now: Timestamp) {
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

pub(super) fn plan(
    fleet: &Fleet<'_>,
    findings: &Findings,
    memory: &mut Memory,
    now: Timestamp,
    plan: &mut Plan,
) {
    let stored = fleet.deployment.status_or_empty();
    let mut status = counted(fleet);
    availability(fleet, &status).put(&mut status, now);
    if !fleet.deployment.is_deleting() {
        progress::update(fleet, findings, &mut memory.news, &mut status, now, plan);
        copy_replica_failure(fleet, &mut status, now);
        match freeze::condition(fleet) {
            Some(frozen) => frozen.put(&mut status, now),
            None => remove(&mut status, FROZEN),
        }
    }

    let is_news = |new: &DeploymentCondition| {
        condition(stored, &new.type_)
            .is_none_or(|old| (&old.status, &old.reason) != (&new.status, &new.reason))
    };
    let haste = if findings.busy {
        Haste::AfterWork
    } else if status.observed_generation != stored.observed_generation
        || status.conditions.iter().any(is_news)
    {
        Haste::AtOnce
    } else {
        Haste::Paced
    };
    let write = (status != *stored)
        .then(|| Step::edit_status(fleet.deployment, |d| d.status = Some(status)));
    if write.is_none() {
        memory.news = News::default();
    }
    memory.pace.admit(write.flatten(), haste, now, plan);
}

fn counted(fleet: &Fleet<'_>) -> MachineDeploymentStatus {
    let members = fleet.old_sets().chain(fleet.new_set());
    let machines: Vec<_> = members.flat_map(|member| member.machines.iter().copied()).collect();
    let wanted =
        fleet.members.iter().map(|member| member.set.spec.replicas).fold(0, i32::saturating_add);
    let mut status = fleet.deployment.status_or_empty().clone();
    status.observed_generation = fleet.deployment.metadata.generation.unwrap_or(0);
    let retained = retained::going_with(fleet.deployment, fleet.store);
    status.replicas = count(&machines, |_| true).saturating_add(count(&retained, |_| true));
    status.updated_replicas = fleet.new_set().map_or(0, |new| count(&new.machines, |_| true));
    status.ready_replicas = count(&machines, readiness::is_ready);
    status.available_replicas = count(&machines, readiness::is_available);
    status.unavailable_replicas = wanted.saturating_sub(status.available_replicas).max(0);
    status.preserved_failed_replicas = count(&machines, counts::is_preserved_failure);
    status.failed_machines = counts::failures(&machines);
    status
}

fn availability(fleet: &Fleet<'_>, counts: &MachineDeploymentStatus) -> Statement<'static> {
    let needed = fleet.limits.minimum() - i64::from(counts.preserved_failed_replicas);
    let (status, reason, message) = if i64::from(counts.available_replicas) >= needed {
        ("True", "MinimumReplicasAvailable", "Deployment has minimum availability.")
    } else {
        ("False", "MinimumReplicasUnavailable", "Deployment does not have minimum availability.")
    };
    Statement { type_: "Available", status, reason, message: message.to_owned() }
}

fn copy_replica_failure(fleet: &Fleet<'_>, status: &mut MachineDeploymentStatus, now: Timestamp) {
    let mut members = fleet.new_set().into_iter().chain(fleet.old_sets());
    match members.find_map(|member| set_status::condition(member.set, REPLICA_FAILURE)) {
        Some(failure) => {
            let since = failure.last_transition_time.as_ref().map_or(now, |time| time.0);
            let (reason, message) = (&failure.reason, failure.message.clone());
            Statement { type_: REPLICA_FAILURE, status: &failure.status, reason, message }
                .put(status, since);
        }
        None => remove(status, REPLICA_FAILURE),
    }
}
