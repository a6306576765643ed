//! Instance IDs, and finding the Machine of a Node that the autoscaler names.

use std::collections::BTreeMap;
use std::sync::Arc;

use mcm_api::keys::label;
use mcm_api::{Machine, MachineDeployment, MachineSet};

use crate::domain::node_identity::node_of;
use crate::object::{Meta, Node, provider_id};
use crate::store::{Index, Store, owner_of};

/// Until its Node has a provider ID, a machine's instance ID is this prefix and its name.
const REQUESTED_PREFIX: &str = "requested://";
/// No Machine has this in its name.
const VACANCY_INFIX: &str = "/vacancy-";
const FAKE_NODE_REASON: &str = "k8s.io/cluster-autoscaler/fake-node-reason";

/// A Node that the autoscaler names, or a fake one that stands for an instance without a Node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NodeRef {
    pub(super) name: String,
    provider_id: String,
    pub(super) origin: NodeOrigin,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum NodeOrigin {
    Real,
    /// A fake Node for an instance that was reported with an error.
    CreateError,
    /// A fake Node for any other instance without a Node.
    Unregistered,
}

impl NodeRef {
    /// Builds the reference from the fields that the autoscaler sends.
    pub fn new(name: String, provider_id: String, annotations: &BTreeMap<String, String>) -> Self {
        let origin = match annotations.get(FAKE_NODE_REASON).map(String::as_str) {
            None => NodeOrigin::Real,
            Some("create-error") => NodeOrigin::CreateError,
            Some(_) => NodeOrigin::Unregistered,
        };
        Self { name, provider_id, origin }
    }

    /// The name of the group, if this stands for one of its replicas that has no machine.
    pub(super) fn vacant_in(&self) -> Option<&str> {
        Some(self.provider_id.strip_prefix(REQUESTED_PREFIX)?.split_once(VACANCY_INFIX)?.0)
    }

    /// The candidate machines for this Node, with those being deleted last. There are several only
    /// while a Node name or provider ID is being reused.
    pub(super) fn machines<'a>(&self, store: &'a Store) -> Vec<&'a Machine> {
        if let Some(name) = self.provider_id.strip_prefix(REQUESTED_PREFIX) {
            return Vec::from_iter(store.get::<Machine>(name).map(Arc::as_ref));
        }
        let find = |index, value: &str| store.find::<Machine>(index, value).map(Arc::as_ref);
        let mut machines: Vec<_> = find(Index::ProviderId, &self.provider_id).collect();
        if machines.is_empty()
            && let Some(node) = self.node(store)
        {
            let name = node.label(label::MACHINE_NAME).unwrap_or(node.name());
            let unnamed = store.get::<Machine>(name).filter(|it| it.node_name().is_none());
            let claimants = find(Index::Node, node.name()).chain(unnamed.map(Arc::as_ref));
            let owns = |machine: &&Machine| {
                joined_node(machine, store).is_some_and(|own| own.name() == node.name())
            };
            machines.extend(claimants.filter(owns));
        }
        machines.sort_by_key(|machine| machine.is_deleting());
        machines
    }

    /// Finds the Node itself, since a kubelet may format the provider ID differently from the
    /// driver. Clouds reuse names, so a match by name needs the same provider ID too.
    fn node<'a>(&self, store: &'a Store) -> Option<&'a Node> {
        let id = Some(self.provider_id.as_str()).filter(|id| !id.is_empty());
        let matches = |node: &&Arc<Node>| id.is_none_or(|id| id == provider_id::of_node(node));
        let found = match store.get::<Node>(&self.name) {
            Some(node) => Some(node).filter(matches),
            None => id.and_then(|_| store.all::<Node>().find(matches)),
        };
        found.map(Arc::as_ref)
    }
}

/// The machine's Node, even before the Machine has the node label: a creation that the driver
/// reported as failed may have left a VM that joins anyway.
pub(super) fn joined_node<'a>(machine: &Machine, store: &'a Store) -> Option<&'a Node> {
    if machine.node_name().is_some() {
        return node_of(store, machine);
    }
    let labelled = store.find::<Node>(Index::Machine, machine.name()).next();
    labelled.or_else(|| store.get(machine.name())).map(Arc::as_ref)
}

/// The autoscaler considers an instance registered when a Node has exactly this provider ID.
pub(super) fn instance_id(machine: &Machine, node: Option<&Node>) -> String {
    let requested = || format!("{REQUESTED_PREFIX}{}", machine.name());
    node.map(provider_id::of_node).filter(|id| !id.is_empty()).map_or_else(requested, Into::into)
}

/// The instance ID for one of the group's replicas that has no machine.
pub(super) fn vacancy_id(group: &str, number: usize) -> String {
    format!("{REQUESTED_PREFIX}{group}{VACANCY_INFIX}{number}")
}

pub(super) fn deployment_of<'a>(
    machine: &Machine,
    store: &'a Store,
) -> Option<&'a MachineDeployment> {
    owner_of(owner_of::<MachineSet, _>(machine, store)?, store)
}
