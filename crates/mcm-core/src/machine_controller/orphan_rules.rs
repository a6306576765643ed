//! Decides whether a listed VM is an orphan, meaning that no Machine accounts for it. Twins are VMs
//! that were created for the same Machine name, as when a creation ran twice.

use std::sync::Arc;

use mcm_api::Machine;
use mcm_provider::VmList;

use crate::domain::node_identity::runs_on;
use crate::domain::preservation::protection::is_preserved_or_retained;
use crate::domain::{configuration, node_identity};
use crate::object::provider_id::{self, find_listed, may_be_listed_as, of_node};
use crate::store::{Index, Store};

/// `name` is that of the Machine for which the VM was created.
pub(super) fn is_orphan(store: &Store, id: &str, name: &str, listing: &VmList) -> bool {
    // Without an ID the driver would delete by name, and might hit a Machine's own VM.
    if id.is_empty() || store.find::<Machine>(Index::ProviderId, id).next().is_some() {
        return false;
    }
    let Some(machine) = store.get::<Machine>(name) else {
        let has_it = |machine: &Arc<Machine>| {
            let own = &machine.spec.provider_id;
            // A cloud that ignores case may list a VM and its disk in two spellings.
            let is_it = |listed: &str| listed.eq_ignore_ascii_case(id);
            may_be_listed_as(own, id) && find_listed(own, listing).is_some_and(is_it)
        };
        return !store.all::<Machine>().any(has_it);
    };
    // A new version of the driver may spell the ID of the Machine's own VM differently.
    let own = &machine.spec.provider_id;
    let is_twin = find_listed(own, listing).is_some_and(|own| !own.eq_ignore_ascii_case(id));
    is_twin && !is_preserved_or_retained(machine, store) && configuration::is_valid(machine, store)
}

/// The ID of another listed VM of the same name.
pub(super) fn twin_of<'a>(id: &str, name: &str, listing: &'a VmList) -> Option<&'a str> {
    let mut others = listing.iter().filter(|(other, _)| *other != id);
    others.find(|(_, other_name)| *other_name == name).map(|(other, _)| other.as_str())
}

/// Whether the Machine's Node runs on the VM `id`, while the Machine names a different VM.
pub(super) fn hosts_node_of(store: &Store, id: &str, machine: &Machine) -> bool {
    let own = &machine.spec.provider_id;
    let node = node_identity::node_of(store, machine).or_else(|| {
        let named = store.get(machine.node_name()?)?;
        (!node_identity::belongs_to_other_machine(store, named, machine)).then_some(named.as_ref())
    });
    node_identity::other_machine_with_id(store, id, machine).is_none()
        && node.is_some_and(|node| {
            // Where only a shared last segment ties the Node to `own`, an equal ID decides.
            let is_off_own = runs_on(store, node, own).map_or_else(
                || of_node(node) == id && provider_id::key(own) == provider_id::key(id),
                |is_on_own| !is_on_own,
            );
            is_off_own && runs_on(store, node, id) == Some(true)
        })
}

/// The Machine that stands for a listed VM in a driver request.
pub(super) fn placeholder_machine(store: &Store, id: &str, name: &str) -> Machine {
    let mut machine = Machine::default();
    machine.metadata.name = Some(name.to_owned());
    machine.metadata.namespace = Some(store.namespace().to_owned());
    id.clone_into(&mut machine.spec.provider_id);
    machine
}
