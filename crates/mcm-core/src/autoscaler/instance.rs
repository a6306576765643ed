//! One machine of a node group.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::Node;
use mcm_api::Machine;
use mcm_api::keys::annotation::{MARKED_FOR_DELETION_TIME, PRIORITY};

use super::{NodeGroups, lookup};
use crate::domain::instance_state::{ErrorClass, InstanceError, InstanceState, NODE_NOT_JOINED};
use crate::domain::preservation::PreserveMode;
use crate::domain::preservation::protection::protection;
use crate::domain::readiness::{is_failed, is_live};
use crate::domain::retention::{awaits_retention, has_joined};
use crate::domain::{configuration, preservation};
use crate::object::Meta;
use crate::object::time::after;
use crate::set_controller::machine_set::scale_down::MARKED_PRIORITY;

/// A machine as the autoscaler is told of it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Instance {
    /// Its Node's provider ID, or until there is one `requested://` and its name.
    pub id: String,
    /// How far it has come.
    pub progress: InstanceProgress,
}

/// The states of an instance that the autoscaler knows.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum InstanceProgress {
    /// It has no Node.
    Creating,
    /// It has no Node, for this cause and with this description. The autoscaler backs off from the
    /// group, and asks for the machine's deletion.
    Failing(InstanceError, String),
    /// It has a Node.
    Running,
    /// It is on its way out.
    Deleting,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Standing {
    /// It fills one of the replicas, and may be chosen.
    Live,
    /// It fills one, and must stay: it is preserved, or has a field that cannot be used.
    Kept,
    /// It has failed, and its set is going to replace it.
    Spent,
    /// It is named, marked or being deleted.
    Leaving,
}

pub(super) struct Member<'a> {
    pub(super) machine: &'a Machine,
    pub(super) node: Option<&'a Node>,
    pub(super) standing: Standing,
    /// Why it does not come up, once that is worth the machine.
    pub(super) error: Option<InstanceError>,
}

impl<'a> Member<'a> {
    /// `named` are the machines in the deployment's list of victims, and `picks` those that their
    /// set is about to preserve.
    pub(super) fn of(
        machine: &'a Machine,
        named: &BTreeSet<&str>,
        picks: &[&Machine],
        groups: NodeGroups<'a>,
    ) -> Self {
        let (store, now) = (groups.view.store, groups.view.now);
        let is_marked = machine.annotation(PRIORITY) == Some(MARKED_PRIORITY)
            && machine.annotation(MARKED_FOR_DELETION_TIME).is_some();
        let node = lookup::joined_node(machine, store);
        let standing = if !is_live(machine) || is_marked || named.contains(machine.name()) {
            Standing::Leaving
        } else if protection(machine, store, now).is_some()
            || awaits_retention(machine)
            || picks.iter().any(|pick| pick.name() == machine.name())
            || !configuration::is_valid(machine, store)
            || (machine.node_name().is_none()
                && preservation::effective(machine, node) == Some(PreserveMode::Now))
        {
            Standing::Kept
        } else if is_failed(machine) {
            Standing::Spent
        } else {
            Standing::Live
        };
        let mut member = Self { machine, node, standing, error: None };
        if standing == Standing::Live && !member.has_joined() {
            member.error = lasting_error(machine, groups);
        }
        member
    }

    /// Whether it has or has had a Node, and so may hold data.
    pub(super) fn has_joined(&self) -> bool {
        self.node.is_some() || has_joined(self.machine, None)
    }

    pub(super) fn instance(&self, with_error: bool) -> Instance {
        let progress = match &self.error {
            _ if matches!(self.standing, Standing::Spent | Standing::Leaving) => {
                InstanceProgress::Deleting
            }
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

fn lasting_error(machine: &Machine, groups: NodeGroups<'_>) -> Option<InstanceError> {
    let (timeouts, now) = (groups.timeouts, groups.view.now);
    let state = InstanceState::of(machine, false, timeouts.join_timeout, now);
    let InstanceState::Creating(Some(error)) = state else { return None };
    // An error is written once, however often it recurs.
    let operation = &machine.status_or_empty().last_operation;
    let since = operation.last_update_time.as_ref().map_or(machine.created(), |time| time.0);
    let has_lasted = now >= after(since, timeouts.error_grace);
    let needs_no_grace = error.class == ErrorClass::OutOfResources || error.code == NODE_NOT_JOINED;
    (has_lasted || needs_no_grace).then_some(error)
}
