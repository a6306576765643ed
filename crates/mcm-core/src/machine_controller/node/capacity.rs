//! Adds a class's `virtualCapacity` to the capacity in a Node's status.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Node;
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use mcm_api::MachineClass;
use mcm_api::keys::annotation::LAST_APPLIED_VIRTUAL_CAPACITY as RECORD;

use super::quantity;
use crate::object::Meta;

type Resources = BTreeMap<String, Quantity>;

static NONE: Resources = Resources::new();

pub(super) struct VirtualCapacity<'a>(&'a Resources);

fn capacity(node: &Node) -> &Resources {
    node.status.as_ref().and_then(|status| status.capacity.as_ref()).unwrap_or(&NONE)
}

fn recorded(node: &Node) -> Option<Resources> {
    serde_json::from_str(node.annotation(RECORD)?).ok()
}

impl<'a> VirtualCapacity<'a> {
    pub(super) fn of(class: &'a MachineClass) -> Self {
        Self(class.spec.node_template.as_ref().map_or(&NONE, |template| &template.virtual_capacity))
    }

    fn is_within(&self, resources: &Resources) -> bool {
        let has = |name, wanted| resources.get(name).is_some_and(|q| quantity::equal(q, wanted));
        self.0.iter().all(|(name, wanted)| has(name, wanted))
    }

    fn dropped(&self, node: &Node) -> Vec<String> {
        let names = recorded(node).unwrap_or_default().into_keys();
        names.filter(|name| !self.0.contains_key(name)).collect()
    }

    pub(super) fn is_applied(&self, node: &Node) -> bool {
        self.is_within(capacity(node))
            && !self.dropped(node).iter().any(|name| capacity(node).contains_key(name))
    }

    pub(super) fn apply(&self, node: &mut Node) {
        let dropped = self.dropped(node);
        let capacity = node.status.get_or_insert_default().capacity.get_or_insert_default();
        capacity.retain(|name, _| !dropped.contains(name));
        capacity.extend(self.0.clone());
    }

    /// Updates the record only after the capacity, since the old record says what to remove.
    pub(super) fn record_if_applied(&self, node: &mut Node) {
        if !self.is_applied(node) {
            return;
        }
        if self.0.is_empty() {
            node.remove_annotation(RECORD);
        } else if !recorded(node).is_some_and(|r| r.len() == self.0.len() && self.is_within(&r)) {
            // The API server has put the Node's quantities into their canonical form.
            let mut canonical = capacity(node).clone();
            canonical.retain(|name, _| self.0.contains_key(name));
            node.set_annotation(RECORD, serde_json::to_string(&canonical).unwrap_or_default());
        }
    }
}

#[cfg(test)]
mod properties;
