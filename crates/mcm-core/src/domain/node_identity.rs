//! Which Node is a machine's own. The provider ID decides; names and labels are hints, because
//! people mistype them and clouds reuse them.

use std::sync::Arc;

use jiff::Timestamp;
use mcm_api::keys::{annotation, label};
use mcm_api::{Machine, OperationState, OperationType, Phase, duration};
use mcm_provider::{Vm, VmList};

use super::conditions;
use crate::object::provider_id::of_node;
use crate::object::time::{after, seconds};
use crate::object::{Kind, Meta, Node, is_label, provider_id};
use crate::store::{Index, Store};

/// Whether the Node runs on the VM with this ID. `None` if the IDs do not tell.
pub(crate) fn runs_on(store: &Store, node: &Node, id: &str) -> Option<bool> {
    let on_node = of_node(node);
    match provider_id::same_vm(on_node, id)? {
        true if on_node.eq_ignore_ascii_case(id) => Some(true),
        true => (!is_segment_shared(store, on_node, id)).then_some(true),
        false => provider_id::are_distinct(on_node, id).then_some(false),
    }
}

/// Whether a further VM has the last segment of these two IDs, which then identifies none.
fn is_segment_shared(store: &Store, on_node: &str, id: &str) -> bool {
    let key = provider_id::key(id).unwrap_or_default();
    let mut nodes = store.find::<Node>(Index::Vm, &key);
    let mut machines = store.find::<Machine>(Index::Vm, &key);
    nodes.any(|other| of_node(other) != on_node)
        || machines.any(|other| other.spec.provider_id != id)
}

/// The Nodes that run on a VM. There are several only if its kubelet has changed its name.
pub(crate) fn nodes_on<'a>(store: &'a Store, id: &'a str) -> impl Iterator<Item = &'a Node> {
    let found = provider_id::key(id).map(|key| store.find::<Node>(Index::Vm, &key));
    let nodes = found.into_iter().flatten().map(Arc::as_ref);
    nodes.filter(move |node| runs_on(store, node, id) == Some(true))
}

/// The Machines whose provider ID is that of the Node's VM.
pub(crate) fn machines_on<'a>(
    store: &'a Store,
    node: &'a Node,
) -> impl Iterator<Item = &'a Machine> {
    let found = provider_id::key(of_node(node)).map(|key| store.find::<Machine>(Index::Vm, &key));
    let machines = found.into_iter().flatten().map(Arc::as_ref);
    machines.filter(|machine| runs_on(store, node, &machine.spec.provider_id) == Some(true))
}

/// Whether a listing may show the machine's VM: under its name, its ID, or another spelling of the
/// ID that is no Machine's.
pub(crate) fn may_be_listed(store: &Store, machine: &Machine, listing: &VmList) -> bool {
    listing.iter().any(|(listed, name)| {
        name == machine.name()
            || (provider_id::may_be_listed_as(&machine.spec.provider_id, listed)
                && other_machine_with_id(store, listed, machine).is_none())
    })
}

/// A Machine other than `machine` that has this provider ID.
pub(crate) fn other_machine_with_id<'a>(
    store: &'a Store,
    id: &str,
    machine: &Machine,
) -> Option<&'a Machine> {
    machines_with_id(store, id).find(|other| other.id() != machine.id())
}

fn machines_with_id<'a, 'i>(
    store: &'a Store,
    id: &'i str,
) -> impl Iterator<Item = &'a Machine> + use<'a, 'i> {
    let found = provider_id::key(id).map(|key| store.find::<Machine>(Index::Vm, &key));
    let machines = found.into_iter().flatten().map(Arc::as_ref);
    machines.filter(move |machine| machine.spec.provider_id.eq_ignore_ascii_case(id))
}

/// The other Machine that owns the VM, if several have this machine's provider ID. The owner is the
/// one that the VM's Node is labelled with, or else the oldest.
pub(crate) fn other_owner_of_vm<'a>(store: &'a Store, machine: &Machine) -> Option<&'a Machine> {
    let id = &machine.spec.provider_id;
    other_machine_with_id(store, id, machine)?;
    let labelled = nodes_on(store, id).find_map(|node| node.label(label::MACHINE_NAME));
    let first = machines_with_id(store, id)
        .min_by_key(|holder| (Some(holder.name()) != labelled, holder.created()))?;
    (first.id() != machine.id()).then_some(first)
}

/// The machine's Node: by provider ID, then by the label `node`, then by the Machine's name.
pub(crate) fn node_of<'a>(store: &'a Store, machine: &Machine) -> Option<&'a Node> {
    let id = machine.spec.provider_id.as_str();
    let named = machine.node_name().and_then(|name| store.get::<Node>(name)).map(Arc::as_ref);
    // The usual case, in which ID and labels agree, needs no index.
    if let Some(node) = named.filter(|node| agrees_with(node, machine)) {
        return Some(node);
    }
    let on_vm = |node: &&Node| runs_on(store, node, id) == Some(true);
    let by_id = named.filter(on_vm).or_else(|| {
        let key = provider_id::key(id)?;
        store.find::<Node>(Index::Vm, &key).map(Arc::as_ref).find(on_vm)
    });
    if let Some(node) = by_id.filter(|_| other_owner_of_vm(store, machine).is_none()) {
        return Some(node);
    }
    // Before a machine has a VM, a Node with its name belongs to an earlier Machine of that name.
    let may_have_node = !id.is_empty()
        || machine.is_deleting()
        || !matches!(machine.phase(), Phase::Unset | Phase::CrashLoopBackOff | Phase::Failed);
    let by_name = || {
        // A new Node with the machine's name may run on a twin: a second VM made for the same
        // Machine.
        let is_possible = |node: &&Node| {
            runs_on(store, node, id) != Some(false)
                || (machine.node_name().is_none() && is_unclaimed_and_new(node, machine))
                || (node.name() == machine.name()
                    && node.label(label::MACHINE_NAME).is_some()
                    && !predates(node, machine))
        };
        nodes_named_after(store, machine).take_while(|_| may_have_node).find(is_possible)
    };
    match named.filter(|node| may_be_own(store, node, machine)) {
        Some(node) if bears_name_of(node, machine) => Some(node),
        named => by_name().or(named).or_else(|| by_other_spelling(store, machine)),
    }
}

fn agrees_with(node: &Node, machine: &Machine) -> bool {
    node.label(label::MACHINE_NAME) == Some(machine.name())
        && provider_id::same_vm(of_node(node), &machine.spec.provider_id) == Some(true)
}

/// Whether [`node_of`] needs no search: the Node agrees with the Machine, or no other Node and no
/// other Machine comes into question. The answer then changes only with the Machine, with a Node that
/// it is [near](machines_near), or when a Machine gets that Node's ID.
pub(crate) fn has_plain_identity(store: &Store, machine: &Machine) -> bool {
    let key = provider_id::key(&machine.spec.provider_id);
    let has_other_node = || {
        let on_vm = key.iter().flat_map(|key| store.find::<Node>(Index::Vm, key));
        let labelled = store.find::<Node>(Index::Machine, machine.name());
        let mut near = on_vm.chain(labelled).chain(store.get::<Node>(machine.name()));
        near.any(|node| Some(node.name()) != machine.node_name())
    };
    let has_other_machine = |node: &Node| {
        let on_vm =
            provider_id::key(of_node(node)).map(|key| store.find::<Machine>(Index::Vm, &key));
        node.label(label::MACHINE_NAME).is_some_and(|name| name != machine.name())
            || on_vm.into_iter().flatten().any(|other| other.id() != machine.id())
    };
    match machine.node_name().map(|name| store.get::<Node>(name)) {
        Some(Some(node)) => {
            agrees_with(node, machine) || !(has_other_node() || has_other_machine(node))
        }
        // Any Node may have another spelling of the ID.
        None if key.is_some() && store.permanent_kinds().contains(&Kind::Node) => false,
        _ => !has_other_node(),
    }
}

/// The Machines that share a name, a label or a VM with the Node. One may come several times.
pub(crate) fn machines_near<'a>(
    store: &'a Store,
    node: &'a Node,
) -> impl Iterator<Item = &'a Machine> {
    let on_vm = provider_id::key(of_node(node)).map(|key| store.find::<Machine>(Index::Vm, &key));
    let names = [Some(node.name()), node.label(label::MACHINE_NAME)].into_iter().flatten();
    let named = names.filter_map(|name| store.get::<Machine>(name));
    let naming = store.find::<Machine>(Index::Node, node.name());
    naming.chain(named).chain(on_vm.into_iter().flatten()).map(Arc::as_ref)
}

/// Finds the Node by a longer or shorter spelling of the provider ID. An ID that was adopted from a
/// listing comes without a node name, and the kubelet may spell it differently. All Nodes are
/// scanned only for a deletion, because that is costly.
fn by_other_spelling<'a>(store: &'a Store, machine: &Machine) -> Option<&'a Node> {
    let id = &machine.spec.provider_id;
    let key = provider_id::key(id).filter(|_| machine.node_name().is_none())?;
    let shorter = provider_id::endings(&key).flat_map(|key| store.find::<Node>(Index::Vm, key));
    let all = machine.is_deleting().then(|| store.all::<Node>()).into_iter().flatten();
    let mut alike = shorter.chain(all).map(Arc::as_ref).filter(|node| {
        is_unclaimed_and_new(node, machine)
            && provider_id::same_vm(of_node(node), id) == Some(false)
            && provider_id::may_be_same_vm(of_node(node), id)
            && !belongs_to_other_machine(store, node, machine)
    });
    let first = alike.next()?;
    alike.all(|node| node.name() == first.name()).then_some(first)
}

/// The name of the machine's Node, which need not exist.
pub(crate) fn node_name<'a>(store: &'a Store, machine: &'a Machine) -> Option<&'a str> {
    node_of(store, machine).map(Meta::name).or(machine.node_name())
}

/// The Nodes that have the Machine's name as a label or as their own name, unless they belong to
/// another Machine.
pub(crate) fn nodes_named_after<'a, 'm>(
    store: &'a Store,
    machine: &'m Machine,
) -> impl Iterator<Item = &'a Node> + use<'a, 'm> {
    let labelled = store.find::<Node>(Index::Machine, machine.name());
    // A Node of the same name that is older than the Machine, or labelled already, is not its own.
    let named =
        store.get::<Node>(machine.name()).filter(|node| is_unclaimed_and_new(node, machine));
    let nodes = labelled.chain(named).map(Arc::as_ref);
    nodes.filter(move |node| !belongs_to_other_machine(store, node, machine))
}

/// Whether the Node is older than the Machine. The margin allows for timestamps that are cut to
/// seconds and come from the clocks of two clusters.
fn predates(node: &Node, machine: &Machine) -> bool {
    after(node.created(), seconds(5)) < machine.created()
}

/// Whether the Node looks like one that has just registered for this machine.
pub(crate) fn is_unclaimed_and_new(node: &Node, machine: &Machine) -> bool {
    node.label(label::MACHINE_NAME).is_none() && !predates(node, machine)
}

fn bears_name_of(node: &Node, machine: &Machine) -> bool {
    node.name() == machine.name() || node.label(label::MACHINE_NAME) == Some(machine.name())
}

/// Whether the Node that the machine's `node` label names can be its own.
pub(crate) fn may_be_own(store: &Store, node: &Node, machine: &Machine) -> bool {
    // Some kubelets give an ID that has nothing in common with the driver's.
    let is_awaited = || {
        !machine.is_deleting() && !has_joined(machine, None) && is_unclaimed_and_new(node, machine)
    };
    // A Node that bears the machine's name and has another ID may run on a twin of its VM.
    let is_other_vms = runs_on(store, node, &machine.spec.provider_id) == Some(false)
        && !bears_name_of(node, machine)
        && !is_awaited();
    !is_other_vms && !belongs_to_other_machine(store, node, machine)
}

/// Whether the Node belongs to another Machine: by provider ID, or else because their labels name
/// each other.
pub(crate) fn belongs_to_other_machine(store: &Store, node: &Node, machine: &Machine) -> bool {
    let mut machines_with_id =
        machines_on(store, node).filter(|m| other_owner_of_vm(store, m).is_none());
    let owner = machines_with_id.next().or_else(|| {
        let labelled = store.get::<Machine>(node.label(label::MACHINE_NAME)?)?;
        (labelled.node_name() == Some(node.name())).then_some(labelled.as_ref())
    });
    owner.is_some_and(|owner| owner.id() != machine.id())
}

/// Whether exactly one of the Machines whose `node` label names this Node can own it.
pub(crate) fn has_one_machine(store: &Store, node: &Node) -> bool {
    let machines = store.find::<Machine>(Index::Node, node.name());
    machines.filter(|machine| may_be_own(store, node, machine)).take(2).count() == 1
}

/// Stores the Node's name: in the label `node`, or in an annotation if no label can hold it.
pub(crate) fn set_node_name(machine: &mut Machine, name: &str) {
    if is_label(label::NODE, name) {
        machine.set_label(label::NODE, name);
        machine.remove_annotation(annotation::NODE_NAME);
    } else {
        machine.set_annotation(annotation::NODE_NAME, name);
        machine.remove_label(label::NODE);
    }
}

/// Whether the Node that has a new VM's name was left by another VM.
pub(crate) fn is_stale(node: &Node, machine: &Machine, vm: &Vm, just_made: bool) -> bool {
    if node.name() == machine.name() || machine.node_name() == Some(node.name()) {
        return false;
    }
    match provider_id::same_vm(of_node(node), &vm.provider_id) {
        Some(true) => false,
        Some(false) if provider_id::are_distinct(of_node(node), &vm.provider_id) => true,
        _ => {
            // A repeated CreateMachine returns the VM of the first call, whose Node may be running
            // pods.
            let is_foreign = match node.label(label::MACHINE_NAME) {
                Some(owner) => owner != machine.name(),
                None => !conditions::is_ready(node),
            };
            just_made && predates(node, machine) && is_foreign
        }
    }
}

/// Whether the machine has been a member of the cluster, and so may hold data.
pub(crate) fn has_joined(machine: &Machine, node: Option<&Node>) -> bool {
    let operation = &machine.status_or_empty().last_operation;
    let past_creation = match operation.type_ {
        OperationType::Unset => false,
        OperationType::Create => operation.state == OperationState::Successful,
        _ => true,
    };
    past_creation
        || machine.annotation(annotation::JOIN_DURATION).is_some()
        || node.is_some_and(|node| is_migrated(machine, node))
}

/// Whether the Machine is younger than its own Node, as when a migration has restored it.
pub(crate) fn is_migrated(machine: &Machine, node: &Node) -> bool {
    node.created() < machine.created()
}

/// When the machine joined, by the controller's clock. The Node's age stands in for a machine that
/// joined under another controller, or before a migration.
pub(crate) fn joined_at(machine: &Machine, node: &Node) -> Timestamp {
    let took = machine.annotation(annotation::JOIN_DURATION).map(duration::parse);
    match took {
        Some(Ok(took)) if !is_migrated(machine, node) => after(machine.created(), took),
        _ => node.created(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_node_is_stale_only_if_it_cannot_be_the_new_vms() {
        let at = |second: i64| Timestamp::UNIX_EPOCH + seconds(second);
        let machine = json!({"metadata": {"name": "m", "creationTimestamp": at(100)}, "spec": {}});
        let machine: Machine = serde_json::from_value(machine).unwrap();
        for (case, name, id, created, just_made, want) in [
            ("another VM's", "ip-1", "aws:///z/i-0", 120, true, true),
            ("another VM's, seen after a restart", "ip-1", "aws:///z/i-0", 120, false, true),
            ("joined before the call returned", "ip-1", "aws:///z/i-1", 120, true, false),
            ("the same, with no ID yet", "ip-1", "", 120, true, false),
            ("the same, with an ID of another sort", "ip-1", "k3s://ip-1", 120, true, false),
            ("older than the machine", "ip-1", "", 10, true, true),
            ("of an adopted VM", "ip-1", "aws:///z/i-1", 10, false, false),
            ("of the VM that a repeated creation returns", "ip-1", "aws:///z/i-1", 10, true, false),
            ("named like the machine", "m", "aws:///z/i-0", 10, true, false),
        ] {
            let node: Node = serde_json::from_value(json!({
                "metadata": {"name": name, "creationTimestamp": at(created)},
                "spec": {"providerID": id},
            }))
            .unwrap();
            let vm = Vm::new("aws:///region/i-1", name);
            assert_eq!(is_stale(&node, &machine, &vm, just_made), want, "{case}");
        }
    }
}
