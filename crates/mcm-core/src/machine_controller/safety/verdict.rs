//! Judges one listed VM: whether a Machine accounts for it.

use std::sync::Arc;

use mcm_api::{Machine, Phase};
use mcm_provider::VmList;

use crate::domain::node_identity::runs_on;
use crate::domain::{configuration, node_identity, preservation, retention};
use crate::object::provider_id::may_be_same_vm;
use crate::store::{Cluster, Index};

/// `name` is that of the Machine for which the VM was made.
pub(crate) fn is_orphan(cluster: &Cluster, id: &str, name: &str, listing: &VmList) -> bool {
    // Without an ID the driver would delete by name, and so perhaps a Machine's own VM.
    if id.is_empty() || cluster.find::<Machine>(Index::ProviderId, id).next().is_some() {
        return false;
    }
    let Some(machine) = cluster.get::<Machine>(name) else {
        let has_it = |machine: &Arc<Machine>| may_be_same_vm(id, &machine.spec.provider_id);
        return !cluster.all::<Machine>().any(has_it);
    };
    // A new version of the driver may spell the ID of the Machine's own VM differently.
    let own = &machine.spec.provider_id;
    let is_twin = !may_be_same_vm(id, own) && listing.keys().any(|id| may_be_same_vm(id, own));
    is_twin && !is_kept(cluster, machine) && configuration::is_valid(machine, cluster)
}

fn is_kept(cluster: &Cluster, machine: &Machine) -> bool {
    preservation::expiry(machine).is_some()
        || retention::is_promised(machine)
        || preservation::effective(machine, node_identity::node_of(cluster, machine)).is_some_and(
            |wish| {
                wish == preservation::Wish::Now
                    || (wish.keeps() && *machine.phase() == Phase::Failed)
            },
        )
}

/// The ID of another listed VM of the same name.
pub(crate) fn twin_of<'a>(id: &str, name: &str, listing: &'a VmList) -> Option<&'a str> {
    let mut others = listing.iter().filter(|(other, _)| *other != id);
    others.find(|(_, other_name)| *other_name == name).map(|(other, _)| other.as_str())
}

/// Whether the Machine that a VM was made for has another's ID, while its Node runs on this VM.
pub(super) fn carries_the_node(cluster: &Cluster, id: &str, machine: &Machine) -> bool {
    let own = &machine.spec.provider_id;
    let node = node_identity::node_of(cluster, machine).or_else(|| {
        let named = cluster.get(machine.node_name()?)?;
        (!node_identity::is_anothers(cluster, named, machine)).then_some(named.as_ref())
    });
    node_identity::other_holder(cluster, id, machine).is_none()
        && node.is_some_and(|node| {
            (runs_on(cluster, node, own), runs_on(cluster, node, id)) == (Some(false), Some(true))
        })
}
