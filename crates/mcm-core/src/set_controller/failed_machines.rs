//! The field `status.failedMachines` of a set or deployment.

use mcm_api::{Machine, MachineSummary};

use super::roster::{Concern, Roster};
use crate::object::Meta;
use crate::store::Store;

/// Caps `status.failedMachines`: more entries add nothing, and bloat every status write.
const MAX_FAILURES_LISTED: usize = 20;

/// The first by name, listed set by set.
pub(super) fn of<'r>(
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
