//! One machine of a node group, and the instance that the autoscaler sees for it.

use std::collections::BTreeSet;

use mcm_api::Machine;
use mcm_api::keys::annotation::{MARKED_FOR_DELETION_TIME, PRIORITY};

use super::{NodeGroups, lookup};
use crate::domain::instance_error::{ErrorClass, InstanceError, NODE_NOT_JOINED};
use crate::domain::node_identity::{has_joined, node_of};
use crate::domain::preservation::PreserveMode;
use crate::domain::preservation::protection;
use crate::domain::readiness::{is_failed, is_live};
use crate::domain::retention::awaits_retention;
use crate::domain::{configuration, preservation, stand_in};
use crate::object::time::after;
use crate::object::{Meta, Node};
use crate::set_controller::scale_down::MARKED_PRIORITY;

/// A machine as it is reported to the autoscaler.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Instance {
    /// The Node's provider ID, or `requested://` and the Machine's name until there is one.
    pub id: String,
    pub progress: InstanceProgress,
}

/// The states of an instance that the autoscaler knows.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum InstanceProgress {
    /// The machine has no Node yet.
    Creating,
    /// The creation fails, with this error and message. The autoscaler backs off from the group,
    /// and requests the machine's deletion.
    Failing(InstanceError, String),
    /// The machine has a Node.
    Running,
    /// The machine is being deleted, or is about to be.
    Deleting,
}

/// Whether a machine counts towards its group's replicas, and whether the autoscaler may delete it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum MemberRole {
    /// Counts as a replica, and may be deleted.
    Removable,
    /// Counts as a replica, and must stay: it is preserved, awaits retention or is invalid.
    Protected,
    /// Is no replica, but stands in for one. It is listed only once it has a Node.
    StandIn,
    /// Has failed, and its set is going to replace it.
    Failed,
    /// Is listed or marked for deletion, or is being deleted.
    Deleting,
}

pub(super) struct GroupMachine<'a> {
    pub(super) machine: &'a Machine,
    pub(super) node: Option<&'a Node>,
    pub(super) role: MemberRole,
    /// Why the creation fails, once that justifies having the autoscaler delete the machine.
    pub(super) error: Option<InstanceError>,
}

impl<'a> GroupMachine<'a> {
    /// `victims` are the machines that the deployment lists for deletion, and `auto_preserved`
    /// those that their set is about to preserve.
    pub(super) fn of(
        machine: &'a Machine,
        victims: &BTreeSet<&str>,
        auto_preserved: &[&Machine],
        groups: NodeGroups<'a>,
    ) -> Self {
        let (store, now) = (groups.view.store, groups.view.now);
        let is_marked = machine.annotation(PRIORITY) == Some(MARKED_PRIORITY)
            && machine.annotation(MARKED_FOR_DELETION_TIME).is_some();
        let node = lookup::joined_node(machine, store);
        let role = if !is_live(machine) || is_marked || victims.contains(machine.name()) {
            MemberRole::Deleting
        } else if stand_in::is_stand_in(machine, store) {
            MemberRole::StandIn
        } else if protection::state_of(machine, node_of(store, machine), now).is_some()
            || awaits_retention(machine)
            || auto_preserved.iter().any(|it| it.name() == machine.name())
            || !configuration::is_valid(machine, store)
            || (machine.node_name().is_none()
                && preservation::effective(machine, node) == Some(PreserveMode::Now))
        {
            MemberRole::Protected
        } else if is_failed(machine) {
            MemberRole::Failed
        } else {
            MemberRole::Removable
        };
        let mut member = Self { machine, node, role, error: None };
        if role == MemberRole::Removable && !member.has_joined() {
            member.error = reportable_error(machine, groups);
        }
        member
    }

    /// Whether the machine has or has had a Node, and so may hold data.
    pub(super) fn has_joined(&self) -> bool {
        self.node.is_some() || has_joined(self.machine, None)
    }

    pub(super) fn instance(&self, with_error: bool) -> Instance {
        let is_leaving = matches!(self.role, MemberRole::Failed | MemberRole::Deleting);
        let progress = match &self.error {
            _ if is_leaving => InstanceProgress::Deleting,
            _ if self.node.is_some() => InstanceProgress::Running,
            Some(error) if with_error => {
                InstanceProgress::Failing(error.clone(), self.describe(error))
            }
            _ => InstanceProgress::Creating,
        };
        Instance { id: lookup::instance_id(self.machine, self.node), progress }
    }

    fn describe(&self, error: &InstanceError) -> String {
        if error.code == NODE_NOT_JOINED {
            format!("The VM of {} runs, and no Node has joined", self.machine.name())
        } else {
            self.machine.status_or_empty().last_operation.description.clone()
        }
    }
}

fn reportable_error(machine: &Machine, groups: NodeGroups<'_>) -> Option<InstanceError> {
    let (timeouts, now) = (groups.timeouts, groups.view.now);
    let error = InstanceError::of(machine, timeouts.join_timeout, now)?;
    // A recurring error is written only once, so this is the time of its first occurrence.
    let operation = &machine.status_or_empty().last_operation;
    let since = operation.last_update_time.as_ref().map_or(machine.created(), |time| time.0);
    let is_past_grace = now >= after(since, timeouts.error_grace);
    let needs_no_grace = error.class == ErrorClass::OutOfResources || error.code == NODE_NOT_JOINED;
    (is_past_grace || needs_no_grace).then_some(error)
}
