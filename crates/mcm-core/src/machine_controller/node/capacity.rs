//! Adds a class's `virtualCapacity` to the capacity in a Node's status.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use mcm_api::MachineClass;
use mcm_api::keys::annotation::LAST_APPLIED_VIRTUAL_CAPACITY as RECORD;

use super::quantity;
use crate::object::{Meta, Node};

type Resources = BTreeMap<String, Quantity>;

static NONE: Resources = Resources::new();

pub(super) struct VirtualCapacity<'a>(&'a Resources);

/// The Node's own quantities of these resources, which the API server has made canonical.
fn capacity(node: &Node, wanted: &Resources) -> Resources {
    let present = node.status.capacity.iter().filter(|(name, _)| wanted.contains_key(*name));
    present.map(|(name, quantity)| (name.to_owned(), Quantity(quantity.to_owned()))).collect()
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
        self.is_within(&capacity(node, self.0))
            && !self.dropped(node).iter().any(|name| node.status.capacity.get(name).is_some())
    }

    pub(super) fn apply(&self, node: &mut Node) {
        self.dropped(node).iter().for_each(|name| node.status.capacity.remove(name));
        self.0.iter().for_each(|(name, quantity)| node.status.capacity.insert(name, &quantity.0));
    }

    /// Updates the record only after the capacity, since the old record says what to remove.
    pub(super) fn record_if_applied(&self, node: &mut Node) {
        if !self.is_applied(node) {
            return;
        }
        if self.0.is_empty() {
            node.remove_annotation(RECORD);
        } else if !recorded(node).is_some_and(|r| r.len() == self.0.len() && self.is_within(&r)) {
            let canonical = capacity(node, self.0);
            node.set_annotation(RECORD, serde_json::to_string(&canonical).unwrap_or_default());
        }
    }
}

#[cfg(test)]
mod properties;
