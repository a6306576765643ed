//! Classifies and counts machines, for the statuses of both sets and deployments.

use mcm_api::keys::{node_condition, value};
use mcm_api::{Machine, MachineSummary, OperationState};

use super::roster::{Concern, Roster};
use crate::domain::node_identity::node_of;
use crate::domain::readiness::{is_failed, is_ready};
use crate::domain::retention::{awaits_retention, is_failing};
use crate::domain::{conditions, preservation, stand_in};
use crate::object::{Meta, Node};
use crate::store::Store;

/// Caps `status.failedMachines`: more entries add nothing, and bloat every status write.
const MAX_FAILURES_LISTED: usize = 20;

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

/// `status.failedMachines`: the first by name, listed set by set.
pub(super) fn failures<'r>(
    rosters: impl IntoIterator<Item = &'r Roster>,
    store: &Store,
) -> Vec<MachineSummary> {
    let first = |it: &'r Roster| it.with(Concern::ReportedFailure, store).take(MAX_FAILURES_LISTED);
    let mut failed: Vec<_> = rosters.into_iter().flat_map(first).enumerate().collect();
    failed.sort_by_key(|(_, machine)| machine.name());
    failed.truncate(MAX_FAILURES_LISTED);
    failed.sort_by_key(|(position, _)| *position);
    failed.into_iter().map(|(_, machine)| summary(machine)).collect()
}

fn summary(machine: &Machine) -> MachineSummary {
    let mut summary = MachineSummary::default();
    summary.name = machine.name().to_owned();
    summary.provider_id = machine.spec.provider_id.clone();
    summary.last_operation = machine.status_or_empty().last_operation.clone();
    summary.owner_ref = machine.controller().map(|owner| owner.name.clone()).unwrap_or_default();
    summary
}
