//! Narrows the tree of `status` to what the operator has asked for.

use super::{NotFound, PoolSelector, Snapshot, StatusRow, same_error};
use crate::object::Kind;

/// Which part of the tree to show. The default is all of it.
#[derive(Clone, Copy, Debug, Default)]
pub struct StatusQuery<'a> {
    pub deployment: Option<&'a str>,
    pub selector: Option<&'a PoolSelector>,
    /// Show only what needs attention, and its owners.
    pub only_problems: bool,
    /// Show only the machines that are preserved or retained, and their owners.
    pub only_kept: bool,
}

/// The answer to a [`StatusQuery`].
#[derive(Clone, Debug, Default, PartialEq)]
pub struct StatusReport {
    pub rows: Vec<StatusRow>,
    /// How many top-level rows the name and the selector select, whether or not they are shown.
    pub selected: usize,
    /// How many of those need attention.
    pub amiss: usize,
    /// Whether there is work, and a controller's Lease shows that nobody does it.
    pub lacks_controller: bool,
}

impl Snapshot {
    /// The rows that the query asks for, with each repeated error linked to its first machine.
    pub fn status(&self, query: &StatusQuery<'_>) -> Result<StatusReport, NotFound> {
        let mut rows = self.status_tree(query.deployment)?;
        if let Some(selector) = query.selector {
            let kinds = [Kind::MachineDeployment, Kind::MachineSet, Kind::Machine];
            let kinds = kinds.map(|kind| (kind, kind.resource().kind));
            rows.retain(|row| {
                let kind = kinds.iter().find(|(_, name)| *name == row.kind);
                kind.is_some_and(|(kind, _)| selector.selects(self, *kind, &row.name))
            });
        }
        // The controllers of a hibernated cluster are stopped, and that is in order.
        let has_work = |row: &StatusRow| row.wanted > Some(0) || row.machines().next().is_some();
        let lacks_controller = self.has_abandoned_lease && rows.iter().any(has_work);
        let (selected, amiss) = (rows.len(), rows.iter().filter(|row| row.amiss).count());
        if query.only_problems || query.only_kept {
            prune(&mut rows, query);
        }
        same_error::link(&mut rows);
        Ok(StatusReport { rows, selected, amiss, lacks_controller })
    }
}

fn prune(rows: &mut Vec<StatusRow>, query: &StatusQuery<'_>) {
    rows.retain_mut(|row| {
        prune(&mut row.children, query);
        let is_wanted = (row.amiss || !query.only_problems) && (row.is_kept() || !query.only_kept);
        is_wanted || !row.children.is_empty()
    });
}
