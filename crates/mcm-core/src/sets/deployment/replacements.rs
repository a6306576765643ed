//! Finds the machines that stand in for failed ones whose pods have yet to move.
//!
//! Such a machine is empty, so the autoscaler would remove it just before it is needed.

use std::collections::BTreeSet;

use super::fleet::Fleet;
use crate::meta::Meta;
use crate::sets::tally::{is_live, is_terminating_after_failure};

/// Their names. Each deletion is paired with the first machine that was made after it.
pub(super) fn of_draining_failures<'a>(fleet: &Fleet<'a>) -> BTreeSet<&'a str> {
    let machines = || fleet.members.iter().flat_map(|member| member.machines.iter().copied());
    let mut deletions: Vec<_> = machines()
        .filter_map(|machine| Some((machine.deleted()?, fleet.node_of(machine)?)))
        .filter_map(|(time, node)| is_terminating_after_failure(node).then_some(time))
        .collect();
    deletions.sort();
    let Some(&first) = deletions.first() else { return BTreeSet::new() };
    let mut younger: Vec<_> = machines().filter(|m| is_live(m) && m.created() >= first).collect();
    younger.sort_by_key(|machine| machine.created());
    let mut younger = younger.into_iter();
    let paired = deletions.into_iter().filter_map(|time| younger.find(|m| m.created() >= time));
    paired.map(Meta::name).collect()
}
