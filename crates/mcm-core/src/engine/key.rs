//! The work queues, and the keys in them.

use std::fmt;

use crate::object::Kind;

/// A work queue. Each has its own workers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Queue {
    /// Machines, from creation to deletion.
    Machine,
    /// A Node that no Machine accounts for.
    Node,
    /// A MachineClass's finalizer.
    Class,
    /// A Secret's finalizer.
    Secret,
    /// The search for orphaned VMs of a class.
    Orphans,
    /// The probe of both API servers.
    ApiServer,
    /// The record of the machines that went.
    History,
    Set,
    Deployment,
}

impl Queue {
    /// The value of the `name` label on the queue's metrics.
    pub fn name(self) -> &'static str {
        match self {
            Self::Machine => "machine",
            Self::Node => "node",
            Self::Class => "machineclass",
            Self::Secret => "secret",
            Self::Orphans => "machinesafetyorphanvms",
            Self::ApiServer => "machinesafetyapiserver",
            Self::History => "machinehistory",
            Self::Set => "machineset",
            Self::Deployment => "machinedeployment",
        }
    }

    /// The kind of object that the queue's keys name.
    pub fn subject(self) -> Option<Kind> {
        match self {
            Self::Machine => Some(Kind::Machine),
            Self::Node => Some(Kind::Node),
            Self::Class | Self::Orphans => Some(Kind::MachineClass),
            Self::Secret => Some(Kind::Secret),
            Self::ApiServer | Self::History => None,
            Self::Set => Some(Kind::MachineSet),
            Self::Deployment => Some(Kind::MachineDeployment),
        }
    }

    pub(crate) fn key(self, name: &str) -> Key {
        Key { queue: self, name: name.to_owned() }
    }
}

/// What to reconcile, like a controller-runtime `Request`. A key is never reconciled twice at once.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key {
    pub queue: Queue,
    pub name: String,
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.queue.name(), self.name)
    }
}
