//! A machine's group: the machines with which it shares an outage brake and a replacement limit.

use std::collections::BTreeMap;
use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use mcm_api::keys::label;
use mcm_api::{Machine, MachineSet};

use crate::object::Meta;
use crate::store::{Index, Store};

/// The machine's deployment, or else its set.
fn owner<'a>(store: &'a Store, machine: &'a Machine) -> Option<&'a OwnerReference> {
    let set = machine.controller()?;
    store.get::<MachineSet>(&set.name).and_then(|set| set.controller()).or(Some(set))
}

/// The name of the machine's owner or, without an owner, its label `name`.
pub(super) fn name<'a>(store: &'a Store, machine: &'a Machine) -> Option<&'a str> {
    owner(store, machine).map(|owner| owner.name.as_str()).or(machine.label(label::GROUP))
}

/// The machines with the same owner or the same label `name`, sorted by name.
pub(crate) fn members<'a>(store: &'a Store, machine: &'a Machine) -> Vec<&'a Machine> {
    let owner = owner(store, machine).map(|owner| owner.uid.as_str());
    let sets = owner.into_iter().flat_map(|uid| store.find::<MachineSet>(Index::Controller, uid));
    let owners = sets.map(|set| set.id()).chain(owner);
    let owned = owners.flat_map(|uid| store.find::<Machine>(Index::Controller, uid));
    let label = machine.label(label::GROUP).into_iter();
    let labelled = label.flat_map(|group| store.find::<Machine>(Index::Group, group));
    let by_name: BTreeMap<_, _> = owned.chain(labelled).map(|m| (m.name(), m)).collect();
    by_name.into_values().map(Arc::as_ref).collect()
}
