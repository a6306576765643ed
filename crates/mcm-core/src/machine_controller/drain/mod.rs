//! Empties a Node. A drain is state plus wake-ups, and never occupies a worker.
//!
//! Its deadline comes from the objects, so a restart only forgets how often a pod was refused.

mod blocker;
mod budget;
mod claims;
mod cordon;
mod force;
mod graceful;
mod pods;
mod record;
mod wait_reasons;

use jiff::Timestamp;
use mcm_api::Machine;
use mcm_api::keys::label;

pub(crate) use self::blocker::Stall;
pub(crate) use self::force::force_times;
use self::force::{Force, Sweep};
use self::graceful::Graceful;
pub(crate) use self::pods::workload;
pub(crate) use self::record::{forget_past_drain, remaining};
use super::context::ReconcileContext;
use super::drain_purpose::Fence;
use super::drain_times::FirstTry;
use super::metrics;
use super::retry::Answer;
use crate::object::Meta;
use crate::plan::{ApiError, CONTINUE, Cause, Reply, Request, STOP};

pub(super) struct Occasion<'a> {
    pub(super) node: &'a str,
    pub(super) fence: Fence,
    pub(super) forced_by_label: bool,
}

/// Whether a stage needs its drain's state in the next reconcile.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum DrainUse {
    InUse,
    Unused,
}

pub(super) enum Progress {
    /// Nothing worth telling.
    Working,
    Stalled(Stall),
    /// The pods were seen to be gone or, if forced, were deleted.
    Done {
        forced: bool,
    },
    /// Even force did not work. It is tried again if the caller keeps asking.
    ForceFailed(Stall),
}

/// Whether the machine asks for force in a drain other than that of its deletion.
pub(super) fn has_force_label(machine: &Machine) -> bool {
    machine.label(label::FORCE_DRAIN) == Some("True")
}

/// Whether a deletion need not be repeated. A conflict means that the name now is another's.
pub(super) fn has_removed(outcome: &Result<Reply, ApiError>) -> bool {
    outcome.as_ref().err().is_none_or(|e| matches!(e.cause, Cause::NotFound | Cause::Conflict))
}

#[derive(Default)]
pub(super) struct Drain {
    purpose: &'static str,
    started: Option<Timestamp>,
    /// When pods were first asked to leave. The drain timeout counts from here.
    first_try: Option<Timestamp>,
    reported: bool,
    is_done: bool,
    graceful: Graceful,
    sweep: Sweep,
}

impl Drain {
    pub(super) fn advance(
        &mut self,
        ctx: &mut ReconcileContext<'_>,
        occasion: &Occasion<'_>,
    ) -> Progress {
        if self.purpose != occasion.fence.purpose() {
            *self = Self { purpose: occasion.fence.purpose(), ..Self::default() };
        }
        let started = *self.started.get_or_insert(ctx.now);
        self.first_try = self.first_try.or_else(|| ctx.drain_times().first_try(occasion.fence));
        let progress = match force::judge(ctx, occasion, self.first_try) {
            Some(force) => self.force(ctx, occasion, force),
            None => self.evict(ctx, occasion, started),
        };
        // A drain that gets on writes no status, and a restart then merely starts its timeout anew.
        ctx.first_try = match (&progress, self.first_try) {
            (Progress::Stalled(_) | Progress::ForceFailed(_), Some(at)) => {
                FirstTry::Store(occasion.fence, at)
            }
            (Progress::Done { forced: false }, _) => FirstTry::Forget,
            _ => FirstTry::AsStored,
        };
        // Nothing else stores the death of a deleted machine's Node. The caller stores a stall.
        if ctx.machine.is_deleting() && matches!(progress, Progress::Working) {
            let step = ctx.status_step(|_| {});
            ctx.plan.push(step);
        }
        self.is_done = matches!(progress, Progress::Done { .. });
        if self.is_done && !std::mem::replace(&mut self.reported, true) {
            let took = ctx.now.duration_since(started);
            ctx.report_duration(&metrics::DRAIN_DURATION, took);
        }
        progress
    }

    fn evict(
        &mut self,
        ctx: &mut ReconcileContext<'_>,
        occasion: &Occasion<'_>,
        started: Timestamp,
    ) -> Progress {
        // A Node that has come back to life may get other pods before the drain is forced again.
        self.sweep = Sweep::default();
        let urgent = ctx.has_lasted(started, ctx.limits.drain);
        let fenced = cordon::raise(ctx, occasion.fence, urgent);
        if let Ok(CONTINUE) = fenced {
            return self.graceful.advance(ctx, occasion, &mut self.first_try);
        }
        self.graceful.forget_residents();
        fenced.map_or_else(Progress::Stalled, |_| Progress::Working)
    }

    fn force(
        &mut self,
        ctx: &mut ReconcileContext<'_>,
        occasion: &Occasion<'_>,
        force: Force,
    ) -> Progress {
        // Budgets are about to be bypassed on the word of a cache.
        if force == Force::NodeIsDead && !self.sweep.has_begun() && ctx.refresh_node().is_break() {
            return Stall::of_node_read(ctx).map_or(Progress::Working, Progress::Stalled);
        }
        match cordon::raise(ctx, occasion.fence, true) {
            Ok(CONTINUE) => self.sweep.advance(ctx, occasion, force),
            Ok(STOP) => Progress::Working,
            Err(stall) => Progress::ForceFailed(stall),
        }
    }

    pub(super) fn completed(
        &mut self,
        request: &Request,
        outcome: &Result<Reply, ApiError>,
        now: Timestamp,
    ) {
        self.sweep.completed(request, outcome);
        self.graceful.completed(request, outcome, now);
    }

    pub(super) fn has_begun(&self) -> bool {
        self.started.is_some()
    }

    pub(super) fn is_under_way(&self) -> bool {
        self.has_begun() && !self.is_done
    }

    pub(super) fn absorb(&mut self, answer: Answer) {
        self.graceful.claims.absorb(answer);
    }
}
