//! Keeps a machine's Node in line with the Machine: template, capacity, labels and finalizer.

mod capacity;
mod quantity;
mod template;

use mcm_api::MachineClass;
use mcm_api::keys::{annotation, finalizer, label};

use super::context::ReconcileContext;
use super::deletion_protection;
use crate::domain::hold::{self, HoldReason};
use crate::domain::{node_identity, retention};
use crate::object::{Kind, Meta};
use crate::plan::{CONTINUE, Cause, Flow, Verb, together};

/// Corrects a `node` label that an edit or a restore has lost or changed.
pub(super) fn correct_label(ctx: &mut ReconcileContext<'_>) -> Flow {
    let own = ctx.node.map(Meta::name).filter(|own| ctx.machine.node_name() != Some(own));
    let Some(own) = own else { return CONTINUE };
    let write = ctx.edit(|machine| node_identity::set_node_name(machine, own));
    // The Node is known without the label, so a failing patch does not stop the reconcile.
    if ctx.view.failure(Verb::Patch, Kind::Machine).is_some() { CONTINUE } else { write }
}

pub(super) fn sync(ctx: &mut ReconcileContext<'_>) {
    let Some(node) = ctx.node else { return };
    let machine = ctx.machine;
    if !node_identity::has_one_machine(ctx.view.store, node) {
        let message = format!("Several Machines name Node {}, so none manages it", node.name());
        return ctx.warn("NodeShared", message);
    }
    let class = ctx.view.store.get::<MachineClass>(&machine.spec.class.name);
    let wanted = class.map(|class| capacity::VirtualCapacity::of(class));

    let contested_until = ctx.node_contested_until;
    if let Some(end) = contested_until {
        let message = format!(
            "Another installation keeps marking Node {} as not managed, and removes its finalizer. \
             Upgrade that installation",
            node.name()
        );
        ctx.warn("NodeContested", message);
        ctx.plan.requeue_at(end);
    }
    let (may_go, now) = (deletion_protection::may_release_node(ctx, node), ctx.now);
    let is_held_for_rollout = hold::comes_with_first_write(node, machine, ctx.view.store);
    let mut write = ctx.edit_node(|node| {
        crate::domain::preservation::restore_request(node, machine, now);
        template::apply(node, &machine.spec.node_template);
        node.set_label(label::MACHINE_NAME, machine.name());
        if is_held_for_rollout {
            hold::hold(node, machine, HoldReason::Rollout);
        }
        super::drain::remove_outdated_record(node);
        retention::set_autoscaler_taints(node, retention::is_retained(machine));
        if retention::is_retained(machine) {
            // Gardener then leaves the Node out of its counts.
            node.set_annotation(annotation::NOT_MANAGED, "1");
        } else if !node.is_deleting() && contested_until.is_none() {
            node.remove_annotation(annotation::NOT_MANAGED);
            node.add_finalizer(finalizer::NODE);
        }
        if retention::is_retained(machine) || may_go {
            node.remove_finalizer(finalizer::NODE);
        }
        if let Some(wanted) = &wanted {
            wanted.record_if_applied(node);
        }
    });
    if let Some(wanted) = wanted.filter(|wanted| !wanted.is_applied(node)) {
        write = together([write, ctx.edit_node_status(|node| wanted.apply(node))]);
    }

    let failures = [Verb::Patch, Verb::PatchStatus].map(|verb| ctx.view.failure(verb, Kind::Node));
    let refusal = failures.into_iter().flatten().find(|error| error.cause == Cause::Rejected);
    if let Some(error) = refusal.filter(|_| write.is_break()) {
        ctx.warn("NodeSyncFailed", format!("Node {} cannot be updated: {error}", node.name()));
    }
}
