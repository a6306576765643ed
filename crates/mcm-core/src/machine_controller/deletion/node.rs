//! The steps of a deletion that remove the VolumeAttachments and the Node from the target cluster.

use k8s_openapi::api::storage::v1::VolumeAttachment;
use mcm_api::OperationState;
use mcm_api::keys::finalizer;

use super::{Deletion, Outcome, next, working_unless};
use crate::domain::description::DeletionStep;
use crate::machine_controller::context::ReconcileContext;
use crate::machine_controller::drain::Blocker;
use crate::object::time::seconds;
use crate::object::{Kind, Meta, Node, Object, Scope};
use crate::plan::{Step, Verb};
use crate::store::Index;

/// The Node's name, even if the Node is gone, since pods stay bound to it. `None` if another
/// machine's Node has taken the name.
pub(super) fn name_to_drain<'a>(ctx: &ReconcileContext<'a>) -> Option<&'a str> {
    let name = ctx.node_name().filter(|_| ctx.settings.has_target)?;
    (ctx.node.is_some() || ctx.view.store.get::<Node>(name).is_none()).then_some(name)
}

/// The machine's Node, unless it is gone or waits only for the finalizers of others.
pub(super) fn left_to_delete<'a>(ctx: &ReconcileContext<'a>) -> Option<&'a Node> {
    ctx.node.filter(|node| !node.is_deleting() || node.has_finalizer(finalizer::NODE))
}

impl Deletion {
    /// After a forced drain no kubelet unmounts, so the volumes would stay attached for minutes.
    pub(super) fn delete_attachments(&mut self, ctx: &mut ReconcileContext<'_>) -> Outcome {
        let done =
            |how: String| next(DeletionStep::DeleteVm, format!("{how}. Moving to VM Deletion."));
        let Some(node) = ctx.node else {
            return done("The Node is gone, so no volume has to be detached".to_owned());
        };
        if node.status.volumes_attached.is_empty() {
            return done(format!("Node Volumes for node: {} are already detached", node.name()));
        }
        let scope = Scope::All(Kind::VolumeAttachment);
        let attachments = ctx.view.store.watched(&scope);
        ctx.plan.watch(scope);
        let Some(attachments) = attachments else {
            let cause = "The deletion waits for the list of VolumeAttachments".to_owned();
            let late =
                ctx.has_lasted(*self.attachments_awaited.get_or_insert(ctx.now), seconds(30));
            return if late { Outcome::Blocked(Blocker::waiting(cause)) } else { Outcome::Working };
        };
        let live = attachments
            .find(Index::Node, node.name())
            .filter_map(Object::get::<VolumeAttachment>)
            .filter(|a| !a.is_deleting() && !self.deleted_attachments.contains(a.id()));
        let deletions = live.map(|attachment| Step::delete(attachment.as_ref()));
        if ctx.plan.stop_for(deletions).is_continue() {
            return done(format!("No Live VolumeAttachments for node: {}", node.name()));
        }
        let failure = ctx.view.failure(Verb::Delete, Kind::VolumeAttachment);
        working_unless(failure, |cause| format!("A VolumeAttachment cannot be deleted: {cause}."))
    }

    pub(super) fn delete_node(&mut self, ctx: &mut ReconcileContext<'_>, note: &str) -> Outcome {
        let failure = [Verb::Patch, Verb::Delete].map(|verb| ctx.view.failure(verb, Kind::Node));
        // Clear an earlier driver error from the status, and store the last `lastKnownState`.
        let outdated = ctx.operation().state == OperationState::Failed
            && DeletionStep::stored_in(ctx.operation()) < Some(DeletionStep::DeleteNode);
        if (outdated || self.has_new_state(ctx))
            && self.store_progress(ctx, DeletionStep::DeleteNode, note).is_break()
        {
            return Outcome::Working;
        }
        let Some(name) = ctx.node_name() else {
            let machine = ctx.machine.name();
            let note = format!(
                "Label \"node\" not present on machine {machine:?}, continuing deletion flow."
            );
            return next(DeletionStep::Release, note);
        };
        // The cache may lack a Node that registered while its VM was being deleted.
        let unreadable = ctx.view.failure(Verb::Get, Kind::Node);
        self.node_accounted_for = self.node_accounted_for
            || ctx.node.is_some()
            || (unreadable.is_some() && ctx.is_force_deleted())
            || ctx.refresh_node().is_continue();
        if !self.node_accounted_for {
            return working_unless(unreadable, |cause| {
                format!("The read of Node {name:?} failed, and is tried again: {cause}.")
            });
        }
        let Some(node) = left_to_delete(ctx) else {
            let note = format!("Deletion of Node Object {name:?} is successful.");
            return next(DeletionStep::Release, note);
        };
        let release = ctx.edit_node(|node| node.remove_finalizer(finalizer::NODE));
        let (what, failure) = if release.is_break() {
            ("The removal of our finalizer from", failure[0])
        } else {
            ctx.plan.push([Step::delete(node)]);
            ("The deletion of", failure[1])
        };
        working_unless(failure, |cause| {
            format!("{what} Node {name:?} failed, and is tried again: {cause}.")
        })
    }
}
