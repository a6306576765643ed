//! Keeps a machine's Node as the machine wants it, and ties the two lives together.

mod capacity;
mod quantity;
mod template;

use mcm_api::MachineClass;
use mcm_api::keys::{annotation, finalizer, label};

use super::context::Pass;
use super::preserved;
use crate::domain::{node_identity, retention};
use crate::object::{Kind, Meta};
use crate::plan::{Cause, Verb};

/// Corrects a `node` label that an edit or a restore has lost or changed. True while it does.
pub(super) fn correct_label(pass: &mut Pass<'_>) -> bool {
    let own = pass.node.map(Meta::name).filter(|own| pass.machine.node_name() != Some(own));
    let writing =
        own.is_some_and(|own| pass.edit(|machine| node_identity::set_node_name(machine, own)));
    // The Node is known without the label, so a refusal holds nothing up.
    writing && pass.view.failure(Verb::Patch, Kind::Machine).is_none()
}

pub(super) fn sync(pass: &mut Pass<'_>) {
    let Some(node) = pass.node else { return };
    let machine = pass.machine;
    if !node_identity::has_one_machine(pass.view.cluster, node) {
        let message = format!("Several Machines name Node {}, so none manages it", node.name());
        return pass.warn("NodeShared", message);
    }
    let class = pass.view.cluster.get::<MachineClass>(&machine.spec.class.name);
    let wanted = class.map(|class| capacity::Wanted::of(class));

    let (may_go, now) = (preserved::lets_node_go(pass, node), pass.now);
    let mut writing = pass.edit_node(|node| {
        crate::domain::preservation::restore_request(node, machine, now);
        template::apply(node, &machine.spec.node_template);
        node.set_label(label::MACHINE_NAME, machine.name());
        super::drain::forget_past_drain(node);
        if retention::is_retained(machine) {
            // Gardener then leaves the Node out of its counts.
            node.set_annotation(annotation::NOT_MANAGED, "1");
        } else if !node.is_deleting() {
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
        writing |= pass.edit_node_status(|node| wanted.apply(node));
    }

    let failures = [Verb::Patch, Verb::PatchStatus].map(|verb| pass.view.failure(verb, Kind::Node));
    let refusal = failures.into_iter().flatten().find(|error| error.cause == Cause::Rejected);
    if let Some(error) = refusal.filter(|_| writing) {
        pass.warn("NodeSyncFailed", format!("Node {} cannot be updated: {error}", node.name()));
    }
}
