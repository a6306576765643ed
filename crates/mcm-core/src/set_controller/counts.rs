//! Classifies and counts machines, for the statuses of both sets and deployments.

use mcm_api::keys::{node_condition, value};
use mcm_api::{Machine, OperationState};

use crate::domain::node_identity::node_of;
use crate::domain::readiness::{is_failed, is_ready};
use crate::domain::retention::{awaits_retention, is_failing};
use crate::domain::{conditions, preservation, stand_in};
use crate::object::{Meta, Node};
use crate::store::Store;

pub(super) fn is_unhealthy_machine(machine: &Machine, store: &Store) -> bool {
    !is_ready(machine) && !machine.is_deleting() && is_failing(machine, node_of(store, machine))
}

pub(super) fn is_preserved_failure(machine: &Machine) -> bool {
    is_failed(machine) && (preservation::expiry(machine).is_some() || awaits_retention(machine))
}

/// Whether the Node's machine had failed before its deletion, which overwrites the Machine's phase.
pub(super) fn is_terminating_after_failure(node: &Node) -> bool {
    conditions::of(node).iter().any(|condition| {
        condition.type_ == node_condition::TERMINATING
            && condition.reason.as_deref() == Some(value::UNHEALTHY)
    })
}

pub(super) fn count(machines: &[&Machine], test: impl Fn(&Machine) -> bool) -> i32 {
    i32::try_from(machines.iter().filter(|machine| test(machine)).count()).unwrap_or(i32::MAX)
}

/// Whether the machine belongs in `status.failedMachines`. Any entry there aborts Gardener's
/// reconciliation, which a stand-in must not.
pub(super) fn is_reported_failure(machine: &Machine, store: &Store) -> bool {
    machine.status_or_empty().last_operation.state == OperationState::Failed
        && !is_preserved_failure(machine)
        && !stand_in::is_stand_in(machine, store)
}
