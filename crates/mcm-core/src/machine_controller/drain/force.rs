//! Decides when a drain stops honouring disruption budgets, and then deletes the pods outright.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use mcm_api::keys::label;

use super::record::DrainRecord;
use super::{Blocker, DrainSpec, Progress, has_removed, pods};
use crate::domain::description::counted;
use crate::domain::drain_rules::is_skipped;
use crate::domain::{conditions, workload};
use crate::machine_controller::context::ReconcileContext;
use crate::machine_controller::drain_purpose::DrainPurpose;
use crate::object::time::{after, minutes};
use crate::object::{Kind, Meta, Pod};
use crate::plan::{CONTINUE, Completion, Event, STOP, Step, Verb};

/// A Node that has been dead for this long has no kubelet that could end its pods.
const DEAD_AFTER: SignedDuration = minutes(5);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum ForceReason {
    Label,
    Timeout,
    NodeIsDead,
}

pub(super) fn reason(
    ctx: &mut ReconcileContext<'_>,
    purpose: DrainPurpose,
    first_try: Option<Timestamp>,
) -> Option<ForceReason> {
    let timeout = ctx.limits.drain;
    let has_label = match purpose {
        DrainPurpose::Deletion { .. } => ctx.is_force_deleted(),
        _ => ctx.machine.label(label::FORCE_DRAIN) == Some("True"),
    };
    if has_label {
        Some(ForceReason::Label)
    } else if !timeout.is_positive() || first_try.is_some_and(|at| ctx.has_lasted(at, timeout)) {
        Some(ForceReason::Timeout)
    } else {
        ctx.is_due(dead_from(ctx)?).then_some(ForceReason::NodeIsDead)
    }
}

/// When the drain times out, if its first try is stored, and when its Node counts as dead, if that
/// is down.
pub(crate) fn force_times(ctx: &ReconcileContext<'_>) -> (Option<Timestamp>, Option<Timestamp>) {
    (stored_first_try(ctx).map(|at| after(at, ctx.limits.drain)), dead_from(ctx))
}

pub(crate) fn stored_first_try(ctx: &ReconcileContext<'_>) -> Option<Timestamp> {
    DrainPurpose::ALL.into_iter().find_map(|purpose| ctx.drain_times().first_try(purpose))
}

pub(super) fn dead_from(ctx: &ReconcileContext<'_>) -> Option<Timestamp> {
    ctx.drain_times().dead_since().map(|since| after(since, DEAD_AFTER))
}

/// Deletes every pod that is not skipped once, and waits for none.
#[derive(Default)]
pub(super) struct ForcedDrain {
    remaining: Option<Vec<Arc<Pod>>>,
    /// The record to store on the Node. No pod is deleted before that.
    unstored: Option<DrainRecord>,
    /// A skipped pod goes on using a volume, under a kubelet that works.
    pub(super) leaves_volumes_in_use: bool,
}

impl ForcedDrain {
    pub(super) fn has_begun(&self) -> bool {
        self.remaining.is_some()
    }

    pub(super) fn run(
        &mut self,
        ctx: &mut ReconcileContext<'_>,
        spec: &DrainSpec<'_>,
        force: ForceReason,
    ) -> Progress {
        let remaining = match &mut self.remaining {
            Some(remaining) => remaining,
            None => match pods::list(ctx, spec.node) {
                Ok(Some(listed)) => {
                    let mut record = DrainRecord::find(ctx.node, spec.purpose, listed);
                    let (skipped, pods): (Vec<_>, Vec<_>) =
                        workload::deletable(listed).into_iter().partition(|pod| is_skipped(pod));
                    self.leaves_volumes_in_use = force == ForceReason::Timeout
                        && ctx.node.is_some_and(conditions::is_ready)
                        && skipped.iter().any(|pod| pods::claims(pod).next().is_some());
                    pods.iter().for_each(|pod| record.add_and_ignore_successors(pod));
                    self.unstored = Some(record);
                    announce(ctx, force, pods.len());
                    self.remaining.insert(pods.into_iter().cloned().collect())
                }
                Ok(None) => return Progress::Working,
                Err(blocker) => return Progress::ForceFailed(blocker),
            },
        };
        // The force label ignores pods that come back, and must not wait for this write.
        if let Some(record) = self.unstored.as_ref().filter(|_| force != ForceReason::Label) {
            match record.store(ctx, spec.purpose, &Vec::from_iter(remaining.iter())) {
                Ok(CONTINUE) => self.unstored = None,
                Ok(STOP) => return Progress::Working,
                Err(blocker) => return Progress::ForceFailed(blocker),
            }
        }
        let deletions = remaining.iter().map(|pod| Step::delete_at_once(pod.as_ref()));
        if ctx.plan.stop_for(deletions).is_continue() {
            return Progress::Done { forced: true };
        }
        let failure = ctx.view.failure(Verb::Delete, Kind::Pod);
        failure.map_or(Progress::Working, |e| Progress::ForceFailed(Blocker::request_failed(e)))
    }

    pub(super) fn completed(&mut self, done: Completion<'_>) {
        if let Some(remaining) = &mut self.remaining
            && done.request.verb() == Verb::Delete
            && has_removed(done.outcome)
        {
            remaining.retain(|pod| Some(pod.id()) != done.request.victim());
        }
    }
}

fn announce(ctx: &mut ReconcileContext<'_>, force: ForceReason, pods: usize) {
    let why = match force {
        ForceReason::Label => "the machine's label asks for it",
        ForceReason::Timeout => "the drain timeout has passed",
        ForceReason::NodeIsDead => "the Node has been dead for over 5 minutes",
    };
    if pods > 0 {
        let pods = counted(pods, "pod");
        let message = format!("Deleting {pods} regardless of disruption budgets: {why}");
        ctx.plan.report(Event::warning(ctx.machine, "DrainForced", message));
    }
}
