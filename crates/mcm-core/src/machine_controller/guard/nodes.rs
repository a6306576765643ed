//! Finds every Node that may run on a VM, and so would lose its pods with that VM.

use std::sync::Arc;

use mcm_api::Machine;
use mcm_api::keys::label;
use mcm_provider::VmList;

use crate::domain::node_identity::{machines_on, node_of};
use crate::domain::{conditions, node_identity, preservation, retention};
use crate::object::provider_id::may_be_same_vm;
use crate::object::{Meta, Node, provider_id};
use crate::store::{Index, Store};

/// The machine's Node, and any other ready Node on its VM.
pub(super) fn of_machine<'a>(store: &'a Store, machine: &'a Machine) -> Vec<&'a Node> {
    let own = node_of(store, machine);
    let others = node_identity::nodes_on(store, &machine.spec.provider_id)
        .filter(|node| Some(node.name()) != own.map(Meta::name) && conditions::is_ready(node));
    // The `node` label may be right although the IDs differ. Such a Node is not drained, but it
    // does block the deletion.
    let doubtful = || {
        let node: &Node = store.get(machine.node_name()?).map(Arc::as_ref)?;
        let is_possible = conditions::is_ready(node)
            && node_identity::is_unclaimed_and_new(node, machine)
            && !node_identity::belongs_to_other_machine(store, node, machine);
        is_possible.then_some(node)
    };
    own.or_else(doubtful).into_iter().chain(others).collect()
}

/// The ready Nodes that have been the machine's own, and run on another VM: a twin.
pub(super) fn of_twins<'a>(store: &'a Store, machine: &Machine) -> Vec<&'a Node> {
    let labelled = store.find::<Node>(Index::Machine, machine.name()).map(Arc::as_ref);
    let is_on_twin = |node: &&Node| {
        node_identity::runs_on(store, node, &machine.spec.provider_id) == Some(false)
            && conditions::is_ready(node)
            && !node_identity::belongs_to_other_machine(store, node, machine)
    };
    labelled.filter(is_on_twin).collect()
}

/// The Nodes that may run on the orphan. A driver may have changed how it spells IDs, so a name or
/// a last segment counts, unless the Node is known to run on another VM. `listing` is of `class`.
pub(super) fn of_orphan<'a>(
    store: &'a Store,
    id: &str,
    name: &str,
    class: &str,
    listing: &VmList,
) -> Vec<&'a Node> {
    // A Machine whose VM the listing should show, and does not, may have the orphan as its VM.
    let has_another_vm = |machine: &Machine| {
        let own = &machine.spec.provider_id;
        provider_id::find_listed(own, listing).is_some_and(|it| !it.eq_ignore_ascii_case(id))
            || listing.iter().any(|(other, name)| other != id && name == machine.name())
            || (machine.spec.class.name != class && !provider_id::differ_by_added_segments(own, id))
    };
    let is_candidate = |node: &&Node| {
        let on_node = provider_id::of_node(node);
        let bears =
            |name: &str| node.name() == name || node.label(label::MACHINE_NAME) == Some(name);
        if !bears(name) && !may_be_same_vm(on_node, id) {
            return false;
        }
        if let Some(listed) = provider_id::find_listed(on_node, listing) {
            return listed.eq_ignore_ascii_case(id);
        }
        // The Node's last segment singles out no VM, so only its Machine or a name can tell.
        let is_another_vms = || {
            machines_on(store, node).any(has_another_vm)
                || listing.iter().any(|(other, name)| bears(name) && may_be_same_vm(other, on_node))
        };
        bears(name) || !is_another_vms()
    };
    store.all::<Node>().map(Arc::as_ref).filter(is_candidate).collect()
}

/// The Machine that this Node belongs to, unless that has the UID `own_uid`.
pub(super) fn other_machine<'a>(
    store: &'a Store,
    node: &'a Node,
    own_uid: &str,
) -> Option<&'a Machine> {
    let namers = store.find::<Machine>(Index::Node, node.name()).map(Arc::as_ref);
    let has_it = |machine: &&Machine| {
        machine.id() != own_uid && node_of(store, machine).map(Meta::name) == Some(node.name())
    };
    machines_on(store, node).chain(namers).find(has_it)
}

/// Whether the machine may have a Node somewhere. Any VM may have joined a cluster that we do not
/// see, and even a silent Node there may run pods.
pub(super) fn may_have_node(machine: &Machine) -> bool {
    !machine.spec.provider_id.is_empty() || has_had_ready_node(machine)
}

/// A Machine copies its Node's conditions, and keeps them when the Node goes.
fn has_had_ready_node(machine: &Machine) -> bool {
    let mut mirrored = machine.status_or_empty().conditions.iter();
    mirrored.any(|it| it.type_ == conditions::READY && it.status == "True")
}

/// How many Machines have lost a ready Node, or 0 if any Machine has its Node. Our finalizer keeps
/// Nodes, so losing all of them suggests a wrong target cluster.
pub(super) fn count_if_all_lost(store: &Store) -> usize {
    if store.all::<Machine>().any(|machine| node_of(store, machine).is_some()) {
        return 0;
    }
    // The finalizer does not keep the Nodes of preserved or retained machines.
    let has_lost_one = |machine: &&Arc<Machine>| {
        has_had_ready_node(machine)
            && !retention::is_retained_or_pending(machine)
            && preservation::expiry(machine).is_none()
    };
    store.all::<Machine>().filter(has_lost_one).count()
}
