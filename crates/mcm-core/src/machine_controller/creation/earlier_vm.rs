//! Looks, just before `CreateMachine`, for a VM of the machine that has a Node already.
//!
//! A status call that finds no VM proves little: some drivers need the ID, or hide their errors. A
//! repeated creation lets the driver finish a VM, but real drivers may also delete it or make a
//! second one. So a VM that has a Node, and may hold data, is adopted instead.

use std::sync::Arc;

use mcm_api::Machine;
use mcm_provider::{Vm, VmList};

use super::{Creation, CreationStep, status};
use crate::domain::conditions;
use crate::domain::description::quote;
use crate::domain::node_identity::{self, is_unclaimed_and_new, nodes_named_after, nodes_on};
use crate::machine_controller::context::ReconcileContext;
use crate::machine_controller::retry;
use crate::object::provider_id::may_be_same_vm;
use crate::object::{Meta, Node};
use crate::plan::{CONTINUE, Flow, STOP};

/// The listing that the attempt under way has asked for.
#[derive(Default)]
pub(super) enum AttemptListing {
    #[default]
    NotAsked,
    Unimplemented,
    Listed(VmList),
}

impl Creation {
    /// Stops if no VM may be created now. It may also put a listing before the creation.
    pub(super) fn rule_out_earlier_vm(&mut self, ctx: &mut ReconcileContext<'_>) -> Flow {
        if self.next != CreationStep::Create || !ctx.settings.has_target {
            return CONTINUE;
        }
        if !self.is_first_attempt {
            ctx.await_fresh_nodes()?;
        }
        let listing = match &self.listing {
            AttemptListing::NotAsked => {
                if self.may_have_node(ctx) {
                    self.next = CreationStep::CheckCloud;
                }
                return CONTINUE;
            }
            AttemptListing::Unimplemented => None,
            AttemptListing::Listed(vms) => Some(vms),
        };
        let is_listed = |vm: &Vm| {
            listing.is_none_or(|vms| vms.keys().any(|id| may_be_same_vm(id, &vm.provider_id)))
        };
        if let Some(vm) = self.choose(ctx, listing).filter(|vm| is_listed(vm) && is_used(ctx, vm)) {
            let text = format!(
                "VM {} has a Node already, so it is adopted. If its creation was interrupted, it \
                 may lack the driver's last steps",
                vm.provider_id
            );
            ctx.warn("CreateNotRepeated", quote(&text));
            self.listing = AttemptListing::NotAsked;
            self.needs_initialization = self.lacks_status;
            self.adopt(ctx, vm)?;
            ctx.plan.requeue_at(ctx.now);
            return STOP;
        }
        let Some(node) = self.node_of_unlisted_vm(ctx) else { return CONTINUE };
        let cause = format!("Node {} seems to be its own, but the driver finds no VM", node.name());
        status::wait_for(ctx, &cause);
        (self.next, self.listing) = (CreationStep::GetStatus, AttemptListing::NotAsked);
        let retry_at = self.retry.postpone(ctx, retry::TRANSIENT);
        ctx.plan.requeue_at(retry_at);
        STOP
    }

    /// Whether a listing is worth its cost. A Node may be named after its address, so after an
    /// earlier attempt any new Node counts that is no other Machine's.
    fn may_have_node(&self, ctx: &ReconcileContext<'_>) -> bool {
        let (store, machine) = (ctx.view.store, ctx.machine);
        let is_unexplained = |node: &Arc<Node>| {
            is_unclaimed_and_new(node, machine)
                && store.get::<Machine>(node.name()).is_none()
                && !node_identity::belongs_to_other_machine(store, node, machine)
        };
        store.get::<Node>(machine.name()).is_some()
            || nodes_named_after(store, machine).next().is_some()
            || (!self.is_first_attempt && store.all::<Node>().any(is_unexplained))
    }

    /// A Node that shows a VM which the cloud may only be hiding. One that is old and not ready is
    /// left from an earlier Machine of the name.
    fn node_of_unlisted_vm<'a>(&'a self, ctx: &ReconcileContext<'a>) -> Option<&'a Node> {
        let (store, machine) = (ctx.view.store, ctx.machine);
        let of_failure = nodes_on(store, self.failed_id(machine))
            .filter(|node| !node_identity::belongs_to_other_machine(store, node, machine));
        let mut nodes = nodes_named_after(store, machine).chain(of_failure);
        nodes.find(|node| conditions::is_ready(node) || is_unclaimed_and_new(node, machine))
    }
}

/// Whether a Node runs on the VM. One of the machine's name may have no provider ID yet.
fn is_used(ctx: &ReconcileContext<'_>, vm: &Vm) -> bool {
    let (store, id) = (ctx.view.store, &vm.provider_id);
    let may_run_on_it = |node: &Node| node_identity::runs_on(store, node, id) != Some(false);
    nodes_on(store, id).next().is_some() || nodes_named_after(store, ctx.machine).any(may_run_on_it)
}
