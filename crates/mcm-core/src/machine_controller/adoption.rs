//! Chooses the VM of a Machine that has no provider ID of its own.

use std::sync::Arc;

use mcm_api::Machine;
use mcm_api::keys::label;
use mcm_provider::{Vm, VmList};

use super::context::ReconcileContext;
use crate::domain::node_identity::{self, runs_on};
use crate::object::{Meta, Node, provider_id};

/// Picks the VM to adopt from the one that the driver named and those listed under the Machine's
/// name. A VM that a Node runs on is preferred. Another Machine's VM is never picked.
pub(super) fn choose(
    ctx: &ReconcileContext<'_>,
    named: Option<&Vm>,
    listing: Option<&VmList>,
) -> Option<Vm> {
    let (store, machine) = (ctx.view.store, ctx.machine);
    let listed = listing.into_iter().flatten().filter(|(_, name)| *name == machine.name());
    let candidates = named.cloned().into_iter().chain(listed.map(|(id, _)| as_on_node(ctx, id)));
    let nodes = own_nodes(ctx, named);
    let rank = |vm: &Vm| {
        let has_own_node =
            nodes.iter().any(|node| runs_on(store, node, &vm.provider_id) == Some(true));
        (node_identity::nodes_on(store, &vm.provider_id).next().is_none(), !has_own_node)
    };
    let is_listed_for_another = |vm: &Vm| {
        let name = listing.and_then(|vms| vms.get(&vm.provider_id));
        name.is_some_and(|name| name != machine.name() && store.get::<Machine>(name).is_some())
    };
    let free = candidates.filter(|vm| is_free(ctx, &vm.provider_id));
    free.filter(|vm| !is_listed_for_another(vm)).min_by_key(rank)
}

/// The listed VM, with its ID spelt as on its Node. A listing may spell IDs in a new way, and a
/// Machine that stored that spelling would never find its Node.
fn as_on_node(ctx: &ReconcileContext<'_>, listed: &str) -> Vm {
    let store = ctx.view.store;
    let ids = store.all::<Node>().map(|node| provider_id::of_node(node));
    let mut alike = ids.filter(|id| provider_id::may_be_same_vm(id, listed));
    match (alike.next(), alike.next()) {
        (Some(only), None) if provider_id::same_vm(only, listed) == Some(false) => {
            Vm::new(only, "")
        }
        _ => Vm::new(listed, ""),
    }
}

/// The VM of a Node that is named after the Machine, for when the driver names no VM. If there is a
/// listing, a Node without our machine-name label counts only if its VM is listed.
pub(super) fn by_node(ctx: &ReconcileContext<'_>, listing: Option<&VmList>) -> Option<Vm> {
    let is_credible = |node: &Node| {
        let is_it = |id: &String| provider_id::may_be_same_vm(id, provider_id::of_node(node));
        node.label(label::MACHINE_NAME).is_some() || listing.is_none_or(|vms| vms.keys().any(is_it))
    };
    let mut nodes = node_identity::nodes_named_after(ctx.view.store, ctx.machine);
    let node = nodes.find(|node| is_free(ctx, provider_id::of_node(node)) && is_credible(node))?;
    Some(Vm::new(provider_id::of_node(node), node.name()))
}

/// Whether a Node that seems to be the machine's runs on a different VM than `vm`.
pub(super) fn is_contradicted(ctx: &ReconcileContext<'_>, vm: &Vm) -> bool {
    let is_elsewhere = |node: &&Node| runs_on(ctx.view.store, node, &vm.provider_id) == Some(false);
    own_nodes(ctx, Some(vm)).iter().any(is_elsewhere)
}

fn own_nodes<'a>(ctx: &ReconcileContext<'a>, vm: Option<&Vm>) -> Vec<&'a Node> {
    let store = ctx.view.store;
    let named = vm.and_then(|vm| store.get::<Node>(&vm.node_name)).map(Arc::as_ref);
    node_identity::nodes_named_after(store, ctx.machine).chain(ctx.node).chain(named).collect()
}

fn is_free(ctx: &ReconcileContext<'_>, id: &str) -> bool {
    !id.is_empty()
        && node_identity::other_machine_with_id(ctx.view.store, id, ctx.machine).is_none()
}
