//! The step of a deletion that empties the Node.

use mcm_api::keys::annotation;

use super::{Deletion, Outcome, hook, next, node};
use crate::domain::description::DeletionStep;
use crate::machine_controller::context::ReconcileContext;
use crate::machine_controller::drain::{Drain, Occasion, Progress, Stall};
use crate::machine_controller::drain_purpose::Fence;

impl Deletion {
    pub(super) fn drain(&mut self, ctx: &mut ReconcileContext<'_>, drain: &mut Drain) -> Outcome {
        let Some(node) = node::name_to_drain(ctx) else {
            let note = "Skipping drain as nodeName is not a valid one for machine.";
            return next(DeletionStep::DeleteVm, note);
        };
        if let Some(hook) = hook(ctx, annotation::PRE_DRAIN_HOOK_PREFIX) {
            return hook;
        }
        let forced_by_label = ctx.is_forced();
        // The cache may lack a Node that exists. It would go unfenced, or be another machine's.
        if ctx.node.is_none() && self.absent_node.as_deref() != Some(node) {
            if ctx.refresh_node().is_break() {
                return match Stall::of_node_read(ctx) {
                    None => Outcome::Working,
                    Some(stall) if forced_by_label => go_on_despite(&stall),
                    Some(stall) => Outcome::Stalled(stall),
                };
            }
            self.absent_node = Some(node.to_owned());
        }
        let fence = Fence::Terminate { was_failed: self.was_failed };
        match drain.advance(ctx, &Occasion { node, fence, forced_by_label }) {
            Progress::Working => Outcome::Working,
            Progress::Stalled(stall) => Outcome::Stalled(stall),
            Progress::Done { forced: false } => next(DeletionStep::DeleteVm, "Drain successful."),
            Progress::Done { forced: true } => {
                next(DeletionStep::DeleteAttachments, "Force Drain successful.")
            }
            Progress::ForceFailed(stall) if !forced_by_label => Outcome::Stalled(stall),
            Progress::ForceFailed(stall) => go_on_despite(&stall),
        }
    }
}

fn go_on_despite(Stall { cause, .. }: &Stall) -> Outcome {
    next(
        DeletionStep::DeleteAttachments,
        format!(
            "Drain failed due to - {cause}. However, since it's a force deletion shall continue \
             deletion of VM."
        ),
    )
}
