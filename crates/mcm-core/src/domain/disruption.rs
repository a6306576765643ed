//! The one way in which a controller or the plugin takes a machine out of service, and the one
//! answer to why a machine is going.
//!
//! Whoever deletes a Machine first puts the reason on it, as a [`mark`]. The machine controller
//! then stores the reason in the Machine's condition `Disrupted`, which is final. For a Machine
//! that has no mark, such as one of a deleted set, it stores what the objects show.

pub(crate) mod mark;
#[cfg(test)]
mod tests;

use std::fmt;

use jiff::SignedDuration;
use k8s_openapi::api::core::v1::NodeCondition;
use mcm_api::keys::machine_condition::DISRUPTED;
use mcm_api::keys::{annotation, label, node_condition, value};
use mcm_api::{
    LastOperation, Machine, MachineSet, MachineStatus, OperationState, OperationType, Phase, text,
};

pub(crate) use self::mark::Deleter;
use self::mark::DisruptionMark;
use super::preservation::protection::is_preserved_or_retained;
use super::retention::{self, RetentionCause};
use super::{conditions, description};
use crate::object::Meta;
use crate::object::time::{after, seconds};
use crate::plan::{DisruptionReason, Step};
use crate::store::{Store, deployment_name, owner_of};

const MAX_DETAIL_BYTES: usize = 200;
/// The deletions of a set and of its Machines may be dated by different API servers.
const CLOCK_SKEW: SignedDuration = seconds(5);

/// Why a machine is taken out of service.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Disruption {
    pub(crate) reason: DisruptionReason,
    /// One short line that is safe to print. It may be empty.
    pub(crate) detail: String,
}

/// Deletes the Machine, unless it has changed since it was read. The machine controller then drains
/// its Node, and the guard decides when the VM may go.
pub(crate) fn take_out_of_service(
    machine: &Machine,
    disruption: &Disruption,
    by: Deleter,
    now: jiff::Timestamp,
) -> Step {
    let deletion = Step::delete_unchanged(machine).because(disruption.reason);
    deletion.prepared_by(mark::write(machine, disruption, by, now))
}

impl Disruption {
    pub(crate) fn new(reason: DisruptionReason, detail: &str) -> Self {
        Self { reason, detail: text::escape_within(detail, MAX_DETAIL_BYTES) }
    }

    /// Why the Machine is being deleted. `None` if it is not.
    pub(crate) fn of(machine: &Machine, store: &Store) -> Option<Self> {
        machine.is_deleting().then(|| {
            let marked = || DisruptionMark::behind_deletion_of(machine).map(|it| it.disruption());
            Self::stored_on(machine).or_else(marked).unwrap_or_else(|| Self::infer(machine, store))
        })
    }

    /// Why a machine in phase `Failed` has failed.
    pub(crate) fn of_failure(machine: &Machine) -> Self {
        match description::says_vm_vanished(machine) {
            true => Self::new(DisruptionReason::VmVanished, ""),
            false => Self::of_operation(&machine.status_or_empty().last_operation),
        }
    }

    /// For a kept machine that a failure has taken out of service. `end` says what ends its keeping,
    /// such as `released`. It comes first, because a long detail is cut.
    pub(crate) fn of_kept_failure(machine: &Machine, end: &str) -> Option<Self> {
        let is_failed = *machine.phase() == Phase::Failed;
        let (kept, failure) = if retention::is_retained_or_pending(machine) {
            ("retained", Self::behind_retention(machine)?)
        } else {
            ("preserved", is_failed.then(|| Self::of_failure(machine))?)
        };
        let colon = if failure.detail.is_empty() { "" } else { ": " };
        Some(Self::new(failure.reason, &format!("{kept}, then {end}{colon}{}", failure.detail)))
    }

    /// Adds what was wrong with a machine that goes for another reason than its health.
    pub(crate) fn noting_health_of(self, machine: &Machine) -> Self {
        let health = match machine.phase() {
            Phase::Failed => format!("it had failed: {}", Self::of_failure(machine)),
            Phase::Unknown => format!("it was unhealthy: {}", complaints_about(machine)),
            Phase::InPlaceUpdateFailed => "its in-place update had failed".to_owned(),
            _ => return self,
        };
        let semicolon = if self.detail.is_empty() { "" } else { "; " };
        Self::new(self.reason, &format!("{}{semicolon}{health}", self.detail))
    }

    /// The annotation has only the failure's description. The status has its type, but only until
    /// the machine recovers or is migrated.
    fn behind_retention(machine: &Machine) -> Option<Self> {
        let text = RetentionCause::of(machine)?.description;
        // A machine that was retained before its health timeout has this wording.
        let text = text.split_once("Node conditions: ").map_or(text, |it| it.1);
        let mut failure = LastOperation::default();
        (failure.type_, failure.state) = (OperationType::Create, OperationState::Failed);
        failure.description = text.to_owned();
        failure.type_ = match machine.phase() {
            _ if description::says_failed_to_join(&failure) => OperationType::Create,
            Phase::Failed | Phase::InPlaceUpdateFailed => {
                machine.status_or_empty().last_operation.type_.clone()
            }
            _ => OperationType::HealthCheck,
        };
        Some(Self::of_operation(&failure))
    }

    fn of_operation(operation: &LastOperation) -> Self {
        let cause = operation.description.as_str();
        match operation.type_ {
            OperationType::Create => Self::new(DisruptionReason::CreationFailed, cause),
            OperationType::InPlaceUpdate => {
                Self::new(DisruptionReason::Unhealthy, "its in-place update failed")
            }
            _ => Self::new(
                DisruptionReason::Unhealthy,
                description::failed_conditions(operation).unwrap_or(cause),
            ),
        }
    }

    /// For a machine of a set that is being deleted.
    pub(crate) fn with_set(set: &MachineSet) -> Self {
        Self::new(DisruptionReason::OwnerDeleted, &format!("set {} was deleted", set.name()))
    }

    /// The reason in the condition `Disrupted`. Before the phase `Terminating`, a condition of that
    /// type can only be a copy of one that somebody has put on the Node.
    pub(crate) fn stored_on(machine: &Machine) -> Option<Self> {
        let mut conditions = machine.status_or_empty().conditions.iter();
        let stored = conditions.find(|it| it.type_ == DISRUPTED)?;
        let reason = stored.reason.as_deref()?.parse().ok()?;
        (machine.is_deleting() && *machine.phase() == Phase::Terminating)
            .then(|| Self::new(reason, stored.message.as_deref().unwrap_or_default()))
    }

    /// Sets the condition `Disrupted`.
    pub(crate) fn store_in(&self, status: &mut MachineStatus, machine: &Machine) {
        status.conditions.retain(|it| it.type_ != DISRUPTED);
        status.conditions.push(NodeCondition {
            type_: DISRUPTED.to_owned(),
            status: "True".to_owned(),
            reason: Some(self.reason.to_string()),
            message: Some(self.detail.clone()).filter(|it| !it.is_empty()),
            last_heartbeat_time: None,
            last_transition_time: machine.metadata.deletion_timestamp.clone(),
        });
    }

    /// The garbage collector, a person and Gardener's implementation delete without a mark.
    fn infer(machine: &Machine, store: &Store) -> Self {
        let deleted = |detail| Self::new(DisruptionReason::Deleted, detail);
        let kept =
            |detail| Self::of_kept_failure(machine, "deleted").unwrap_or_else(|| deleted(detail));
        if retention::has_cascade_mark(machine) {
            return Self::new(DisruptionReason::OwnerDeleted, "its set was deleted")
                .noting_health_of(machine);
        } else if retention::is_retained(machine) {
            return kept("it was retained");
        }
        let Some(owner) = machine.controller().filter(|it| it.kind == "MachineSet") else {
            return deleted("");
        };
        let Some(set) = owner_of::<MachineSet, _>(machine, store) else {
            let detail = format!("set {} no longer existed", owner.name);
            return Self::new(DisruptionReason::OwnerDeleted, &detail);
        };
        let with_machine = machine.deleted().map(|at| after(at, CLOCK_SKEW));
        if set.is_deleting() && set.deleted() <= with_machine {
            Self::with_set(set)
        } else if is_preserved_or_retained(machine, store) {
            kept("it was preserved, or was to be retained")
        } else if machine.annotation(annotation::MARKED_FOR_DELETION_TIME).is_some() {
            Self::new(DisruptionReason::Autoscaler, "")
        } else if *machine.phase() == Phase::Failed {
            // Its set deletes it in any case, whoever was faster.
            Self::of_failure(machine)
        } else if is_node_terminating_as_unhealthy(machine, store) {
            Self::new(DisruptionReason::Unhealthy, "")
        } else {
            deleted("")
        }
    }
}

/// The conditions of an `Unknown` machine, with `Ready` first. Only its description tells which
/// others count, since the set controller does not know the machine controller's flags.
fn complaints_about(machine: &Machine) -> String {
    let status = machine.status_or_empty();
    let text = &status.last_operation.description;
    let mut all = status.conditions.clone();
    all.sort_by_key(|it| it.type_ != conditions::READY);
    let named =
        all.iter().map(|it| it.type_.as_str()).filter(|it| text.contains(&format!("{it}=")));
    let bad = Vec::from_iter(named).join(",");
    let has_any = conditions::offending(&all, &bad).next().is_some();
    if has_any { conditions::complaints(&all, &bad) } else { text.clone() }
}

/// All that remains of a failure if another controller has begun the deletion.
fn is_node_terminating_as_unhealthy(machine: &Machine, store: &Store) -> bool {
    let node = super::node_identity::node_of(store, machine);
    let condition = node.and_then(|it| conditions::find(it, node_condition::TERMINATING));
    condition.is_some_and(|it| it.reason.as_deref() == Some(value::UNHEALTHY))
}

impl fmt::Display for Disruption {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.detail.as_str() {
            "" => write!(f, "{}", self.reason),
            detail => write!(f, "{}: {detail}", self.reason),
        }
    }
}

/// The deployment that the machine belongs to or was retained from, or its set if that has none.
/// It is empty for an ownerless machine.
pub(crate) fn pool_of<'a>(machine: &'a Machine, store: &'a Store) -> &'a str {
    let retained_from = || {
        let origin = machine.label(label::RETAINED_FROM)?;
        // The label holds only a digest of a long name.
        let mut pools = store.all::<MachineSet>().map(|set| pool_of_set(set));
        Some(pools.find(|pool| retention::origin_named(pool) == origin).unwrap_or(origin))
    };
    let of_lost_set = || {
        let set = machine.controller()?;
        Some(machine.label(label::GROUP).filter(|it| !it.is_empty()).unwrap_or(&set.name))
    };
    let of_set = owner_of::<MachineSet, _>(machine, store).map(pool_of_set);
    of_set.or_else(retained_from).or_else(of_lost_set).unwrap_or_default()
}

pub(crate) fn pool_of_set(set: &MachineSet) -> &str {
    deployment_name(set).unwrap_or(set.name())
}
