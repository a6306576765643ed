//! Instance ids, and the way from a node that the autoscaler names to its machine.

use std::collections::BTreeMap;
use std::sync::Arc;

use k8s_openapi::api::core::v1::Node;
use mcm_api::keys::label;
use mcm_api::{Machine, MachineDeployment, MachineSet};

use crate::domain::node_identity::node_of;
use crate::object::Meta;
use crate::store::{Index, Store, owner_of};

/// Followed by its name, the id of a machine whose Node has none.
const REQUESTED: &str = "requested://";
const FAKE_NODE_REASON: &str = "k8s.io/cluster-autoscaler/fake-node-reason";

/// A Node that the autoscaler names, or a fake one that stands for an instance without a Node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NodeRef {
    name: String,
    provider_id: String,
    pub(super) nature: Nature,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Nature {
    Real,
    /// Fake, for an instance that was listed with an error.
    Errored,
    /// Fake, for any other reason.
    Unregistered,
}

impl NodeRef {
    /// Takes what the autoscaler sends of a node.
    pub fn new(name: String, provider_id: String, annotations: &BTreeMap<String, String>) -> Self {
        let nature = match annotations.get(FAKE_NODE_REASON).map(String::as_str) {
            None => Nature::Real,
            Some("create-error") => Nature::Errored,
            Some(_) => Nature::Unregistered,
        };
        Self { name, provider_id, nature }
    }

    pub(super) fn name(&self) -> &str {
        &self.name
    }

    /// The machines that the node may stand for, those that are being deleted last. There are
    /// several only while a name or an id is passing from one to the next.
    pub(super) fn machines<'a>(&self, store: &'a Store) -> Vec<&'a Machine> {
        if let Some(name) = self.provider_id.strip_prefix(REQUESTED) {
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

    /// A kubelet may spell the id differently from the driver. Clouds reuse names, so a name
    /// counts only together with the id.
    fn node<'a>(&self, store: &'a Store) -> Option<&'a Node> {
        let id = Some(self.provider_id.as_str()).filter(|id| !id.is_empty());
        let matches = |node: &&Arc<Node>| id.is_none() || provider_id(node) == id;
        let found = match store.get::<Node>(&self.name) {
            Some(node) => Some(node).filter(matches),
            None => id.and_then(|_| store.all::<Node>().find(matches)),
        };
        found.map(Arc::as_ref)
    }
}

/// A creation that the driver reported as failed may have left a VM, whose Node then joins before
/// the machine names it.
pub(super) fn joined_node<'a>(machine: &Machine, store: &'a Store) -> Option<&'a Node> {
    if machine.node_name().is_some() {
        return node_of(store, machine);
    }
    let labelled = store.find::<Node>(Index::Machine, machine.name()).next();
    labelled.or_else(|| store.get(machine.name())).map(Arc::as_ref)
}

/// The autoscaler takes an instance as registered when a Node has exactly this id.
pub(super) fn instance_id(machine: &Machine, node: Option<&Node>) -> String {
    node.and_then(provider_id).map_or_else(|| format!("{REQUESTED}{}", machine.name()), Into::into)
}

fn provider_id(node: &Node) -> Option<&str> {
    node.spec.as_ref()?.provider_id.as_deref().filter(|id| !id.is_empty())
}

pub(super) fn deployment_of<'a>(
    machine: &Machine,
    store: &'a Store,
) -> Option<&'a MachineDeployment> {
    owner_of(owner_of::<MachineSet, _>(machine, store)?, store)
}
