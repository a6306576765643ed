//! Finds the replacements of failed machines that are still being drained.
//!
//! Such a replacement is empty, so without a hold the autoscaler would remove it just before the
//! evicted pods need it.

use std::collections::BTreeSet;

use mcm_api::Machine;

use super::tree::DeploymentTree;
use crate::domain::preservation::is_drained_while_preserved;
use crate::domain::retention;
use crate::object::Meta;
use crate::set_controller::counts::is_terminating_after_failure;

/// The replacements' names. Each deletion or retention of a failed machine is paired with the first
/// machine that was created after it.
pub(super) fn of_draining_failures<'a>(tree: &DeploymentTree<'a>) -> BTreeSet<&'a str> {
    let unusual = tree.sets.iter().flat_map(|child| &child.unusual);
    let mut failures: Vec<_> = unusual
        .filter_map(|machine| Some((machine.deleted()?, tree.node_of(machine)?)))
        .filter_map(|(time, node)| is_terminating_after_failure(node).then_some(time))
        .collect();
    let origin = retention::origin_named(tree.deployment.name());
    failures.extend(retention::retained_from(&origin, tree.store).filter_map(|machine| {
        let failed = machine.status_or_empty().current_status.last_update_time.as_ref()?;
        (!machine.is_deleting() && !is_drained_while_preserved(tree.node_of(machine)?))
            .then_some(failed.0)
    }));
    failures.sort();
    let mut last: Option<&Machine> = None;
    let paired = failures.into_iter().map_while(|time| {
        let from = last.map_or((time, ""), |it| (it.created(), it.name()).max((time, "")));
        let next = tree.sets.iter().filter_map(|child| child.roster.created_next(from, tree.store));
        last = next.min_by_key(|machine| (machine.created(), machine.name()));
        last
    });
    paired.map(Meta::name).collect()
}
