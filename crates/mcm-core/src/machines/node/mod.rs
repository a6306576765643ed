//! Keeps a machine's Node as the machine wants it, and ties the two lives together.

mod capacity;
pub(super) mod identity;
mod quantity;
mod template;

use mcm_api::keys::{annotation, finalizer, label};
use mcm_api::{MachineClass, Phase};

use super::pass::Pass;
use super::preservation;
use crate::meta::Meta;
use crate::notice::Event;
use crate::object::Kind;
use crate::plan::Step;
use crate::request::{Cause, Verb};
use crate::retention;

/// Deleting a Node asks for its machine's deletion. True if that is under way.
///
/// `seen_to_vanish` means that the watch saw the Node go. One that is merely found absent may
/// never have been deleted by anyone, and is left to the health timeout.
pub(super) fn follow_deletion(pass: &mut Pass<'_>, seen_to_vanish: &mut bool) -> bool {
    if preservation::outlives_its_node(pass) {
        *seen_to_vanish = false;
        return false;
    }
    let Some(name) = pass.machine.node_name() else { return false };
    let deleted = match pass.node {
        Some(node) => node.is_deleting() && node.annotation(annotation::NOT_MANAGED).is_none(),
        None => *seen_to_vanish,
    };
    if !deleted || !identity::has_one_machine(pass.view.cluster, name) {
        return false;
    }
    if preservation::confirm_policy(pass) & pass.confirm_node() {
        let message = format!("Deleting the machine, because its Node {name} was deleted");
        let event = Event::normal(pass.machine, "NodeDeleted", message);
        pass.plan.push([Step::delete_unchanged(pass.machine).then(event)]);
    }
    true
}

/// Gives a machine back the `node` label that an edit or a restore has lost. True while it does.
pub(super) fn restore_label(pass: &mut Pass<'_>) -> bool {
    let machine = pass.machine;
    let should_have_one = match machine.phase() {
        Phase::Available => false,
        Phase::Unset | Phase::CrashLoopBackOff | Phase::Failed => {
            !machine.spec.provider_id.is_empty()
        }
        _ => true,
    };
    let lost = should_have_one && machine.node_name().is_none();
    let node = lost.then(|| identity::find_unnamed(pass.view.cluster, machine)).flatten();
    node.is_some_and(|node| pass.edit(|machine| machine.set_label(label::NODE, node.name())))
}

pub(super) fn sync(pass: &mut Pass<'_>) {
    let Some(node) = pass.node else { return };
    let machine = pass.machine;
    if !identity::has_one_machine(pass.view.cluster, node.name()) {
        let message = format!("Several Machines name Node {}, so none manages it", node.name());
        return pass.warn("NodeShared", message);
    }
    let class = pass.view.cluster.get::<MachineClass>(&machine.spec.class.name);
    let wanted = class.map(|class| capacity::Wanted::of(class));

    let (may_go, now) = (preservation::lets_node_go(pass, node), pass.now);
    let mut writing = pass.edit_node(|node| {
        crate::preserve::restore_request(node, machine, now);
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
