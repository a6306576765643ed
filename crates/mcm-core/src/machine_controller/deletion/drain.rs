//! The step of a deletion that drains the Node.

use mcm_api::keys::annotation;

use super::{Deletion, Outcome, hooks, next, node};
use crate::domain::description::DeletionStep;
use crate::machine_controller::context::ReconcileContext;
use crate::machine_controller::drain::{Blocker, Drain, DrainSpec, Progress};
use crate::machine_controller::drain_purpose::DrainPurpose;

impl Deletion {
    pub(super) fn drain(&mut self, ctx: &mut ReconcileContext<'_>, drain: &mut Drain) -> Outcome {
        let Some(node) = node::name_to_drain(ctx) else {
            let note = "Skipping drain as nodeName is not a valid one for machine.";
            return next(DeletionStep::DeleteVm, note);
        };
        if let Some(waiting) =
            hooks::await_removal(ctx, &ctx.hooks(annotation::PRE_DRAIN_HOOK_PREFIX))
        {
            return waiting;
        }
        let forced_by_label = ctx.is_force_deleted();
        // A Node that the cache lacks would stay uncordoned, and may be another machine's.
        if ctx.node.is_none() && self.absent_node.as_deref() != Some(node) {
            if ctx.refresh_node().is_break() {
                return match Blocker::of_node_read(ctx) {
                    None => Outcome::Working,
                    Some(blocker) if forced_by_label => continue_despite(&blocker),
                    Some(blocker) => Outcome::Blocked(blocker),
                };
            }
            self.absent_node = Some(node.to_owned());
        }
        let purpose = DrainPurpose::Deletion { was_failed: self.was_failed };
        match drain.run(ctx, &DrainSpec { node, purpose }) {
            Progress::Working => Outcome::Working,
            Progress::Blocked(blocker) => Outcome::Blocked(blocker),
            Progress::Done { forced: false } => next(DeletionStep::DeleteVm, "Drain successful."),
            // Deleting the VolumeAttachments would take the disk from under a skipped pod.
            Progress::Done { forced: true } if drain.leaves_volumes_in_use() => {
                next(DeletionStep::DeleteVm, "Force Drain successful.")
            }
            Progress::Done { forced: true } => {
                next(DeletionStep::DeleteAttachments, "Force Drain successful.")
            }
            Progress::ForceFailed(blocker) if !forced_by_label => Outcome::Blocked(blocker),
            Progress::ForceFailed(blocker) => continue_despite(&blocker),
        }
    }
}

fn continue_despite(Blocker { cause, .. }: &Blocker) -> Outcome {
    let note = "However, since it's a force deletion shall continue deletion of VM.";
    next(DeletionStep::DeleteAttachments, format!("Drain failed due to - {cause}. {note}"))
}
