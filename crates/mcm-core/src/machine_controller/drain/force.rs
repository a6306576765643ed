//! When a drain stops honouring disruption budgets, and what it does then.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::Pod;

use super::record::Residents;
use super::{Occasion, Progress, Stall, has_removed, pods};
use crate::machine_controller::context::ReconcileContext;
use crate::machine_controller::drain_purpose::Fence;
use crate::object::time::{after, minutes};
use crate::object::{Kind, Meta};
use crate::plan::{ApiError, CONTINUE, Event, Reply, Request, STOP, Step, Verb};

/// No kubelet will end the pods of a Node that has been dead for this long.
const DEAD_AFTER: SignedDuration = minutes(5);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Force {
    Label,
    Timeout,
    NodeIsDead,
}

pub(super) fn judge(
    ctx: &mut ReconcileContext<'_>,
    occasion: &Occasion<'_>,
    first_try: Option<Timestamp>,
) -> Option<Force> {
    let timeout = ctx.limits.drain;
    if occasion.forced_by_label {
        Some(Force::Label)
    } else if !timeout.is_positive() || first_try.is_some_and(|at| ctx.has_lasted(at, timeout)) {
        Some(Force::Timeout)
    } else {
        ctx.is_due(dead_from(ctx)?).then_some(Force::NodeIsDead)
    }
}

/// When the drain times out, if its first try is stored, and when its Node counts as dead, if it
/// is down.
pub(crate) fn force_times(ctx: &ReconcileContext<'_>) -> (Option<Timestamp>, Option<Timestamp>) {
    let first_try = Fence::ALL.into_iter().find_map(|fence| ctx.drain_times().first_try(fence));
    (first_try.map(|at| after(at, ctx.limits.drain)), dead_from(ctx))
}

fn dead_from(ctx: &ReconcileContext<'_>) -> Option<Timestamp> {
    ctx.drain_times().dead_since().map(|since| after(since, DEAD_AFTER))
}

/// Deletes every pod once, and waits for none.
#[derive(Default)]
pub(super) struct Sweep {
    remaining: Option<Vec<Arc<Pod>>>,
    /// Until the Node has this record, no pod is deleted.
    unstored: Option<Residents>,
}

impl Sweep {
    pub(super) fn has_begun(&self) -> bool {
        self.remaining.is_some()
    }

    pub(super) fn advance(
        &mut self,
        ctx: &mut ReconcileContext<'_>,
        occasion: &Occasion<'_>,
        force: Force,
    ) -> Progress {
        let remaining = match &mut self.remaining {
            Some(remaining) => remaining,
            None => match pods::list(ctx, occasion.node) {
                Ok(Some(listed)) => {
                    let mut residents = Residents::find(ctx.node, occasion.fence, listed);
                    let pods = pods::deletable(listed);
                    pods.iter().for_each(|pod| residents.remove_for_the_last_time(pod));
                    self.unstored = Some(residents);
                    announce(ctx, force, pods.len());
                    self.remaining.insert(pods.into_iter().cloned().collect())
                }
                Ok(None) => return Progress::Working,
                Err(stall) => return Progress::ForceFailed(stall),
            },
        };
        // The label outranks any pod that comes back, and must not wait for a write.
        if let Some(residents) = self.unstored.as_ref().filter(|_| force != Force::Label) {
            match residents.store(ctx, occasion.fence, &Vec::from_iter(remaining.iter())) {
                Ok(CONTINUE) => self.unstored = None,
                Ok(STOP) => return Progress::Working,
                Err(stall) => return Progress::ForceFailed(stall),
            }
        }
        let deletions = remaining.iter().map(|pod| Step::delete_at_once(pod.as_ref()));
        if ctx.plan.stop_for(deletions).is_continue() {
            return Progress::Done { forced: true };
        }
        let failure = ctx.view.failure(Verb::Delete, Kind::Pod);
        failure.map_or(Progress::Working, |e| Progress::ForceFailed(Stall::request_failed(e)))
    }

    pub(super) fn completed(&mut self, request: &Request, outcome: &Result<Reply, ApiError>) {
        if let Some(remaining) = &mut self.remaining
            && request.verb() == Verb::Delete
            && has_removed(outcome)
        {
            remaining.retain(|pod| Some(pod.id()) != request.victim());
        }
    }
}

fn announce(ctx: &mut ReconcileContext<'_>, force: Force, pods: usize) {
    let why = match force {
        Force::Label => "the machine's label asks for it",
        Force::Timeout => "the drain timeout has passed",
        Force::NodeIsDead => "the Node has been dead for over 5 minutes",
    };
    if pods > 0 {
        let message = format!("Deleting {pods} pod(s) regardless of disruption budgets: {why}");
        ctx.plan.report(Event::warning(ctx.machine, "DrainForced", message));
    }
}
