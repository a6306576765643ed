//! Deals with a selector that has changed since the deployment created its sets.

use std::collections::BTreeMap;

use mcm_api::{MachineDeployment, MachineSet};

use super::tree::DeploymentTree;
use crate::object::{Kind, Meta, Scope};
use crate::plan::Event;
use crate::set_controller::ownership::ValidSelector;

pub(super) fn release_warning(deployment: &MachineDeployment, set: &MachineSet) -> Event {
    let message = format!(
        "spec.selector does not match the labels of MachineSet {}, so the set is detached. It \
         keeps its machines until you delete it",
        set.name()
    );
    Event::warning(deployment, "MachineSetReleased", message)
}

/// The scope of a live list of all sets' machines, even those created under an earlier selector.
pub(super) fn machine_scope(tree: &DeploymentTree<'_>, selector: &ValidSelector<'_>) -> Scope {
    let mut shared: BTreeMap<_, _> =
        selector.labels().map(|(key, value)| (key.clone(), value.clone())).collect();
    for child in tree.sets.iter().filter(|child| child.is_active()) {
        let labels = &child.set.spec.template.metadata.labels;
        shared.retain(|key, value| labels.get(key) == Some(value));
    }
    if shared.is_empty() {
        Scope::All(Kind::Machine)
    } else {
        Scope::Labelled(Kind::Machine, shared)
    }
}
