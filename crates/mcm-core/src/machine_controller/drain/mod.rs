//! Drains a Node, for a deletion, an in-place update or a preservation.
//!
//! A drain never blocks a worker: each reconcile plans the next requests and requeues. Its deadline
//! is stored in the objects, so a restart forgets only how often a pod's eviction was refused.

mod blocker;
mod budget;
mod claims;
mod cordon;
mod force;
mod graceful;
mod last_call;
pub(crate) mod load_balancer;
mod pods;
mod record;
mod tracked_pod;
mod wait_reasons;

use jiff::Timestamp;

pub(crate) use self::blocker::Blocker;
use self::force::{ForceReason, ForcedDrain};
pub(crate) use self::force::{force_times, stored_first_try};
use self::graceful::GracefulDrain;
pub(crate) use self::record::{remaining, remove_outdated_record};
use super::context::ReconcileContext;
use super::drain_purpose::DrainPurpose;
use super::drain_times::FirstTry;
use super::metrics;
use super::retry::DriverAnswer;
use crate::object::Meta;
use crate::plan::{ApiError, CONTINUE, Cause, Completion, Flow, Reply, STOP};

pub(super) struct DrainSpec<'a> {
    pub(super) node: &'a str,
    pub(super) purpose: DrainPurpose,
}

/// Whether a stage needs its drain's state in the next reconcile.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum DrainUse {
    InUse,
    Unused,
}

pub(super) enum Progress {
    /// The drain is under way, and has nothing to report.
    Working,
    Blocked(Blocker),
    /// The pods were seen to be gone or, if forced, were deleted.
    Done {
        forced: bool,
    },
    /// Even the forced drain has failed. It is retried for as long as the caller runs it.
    ForceFailed(Blocker),
}

/// Whether a delete request has done its job. A conflict means that a new object has the name.
pub(super) fn has_removed(outcome: &Result<Reply, ApiError>) -> bool {
    outcome.as_ref().err().is_none_or(|e| matches!(e.cause, Cause::NotFound | Cause::Conflict))
}

/// Stops until the stored first try is gone, so that the drain timeout starts again.
pub(super) fn forget_first_try(ctx: &mut ReconcileContext<'_>) -> Flow {
    if stored_first_try(ctx).is_none() {
        return CONTINUE;
    }
    ctx.first_try = FirstTry::Forget;
    let write = ctx.status_step(|_| {});
    ctx.plan.stop_for(write)
}

#[derive(Default)]
pub(super) struct Drain {
    purpose: &'static str,
    started: Option<Timestamp>,
    /// When pods were first asked to leave. The drain timeout counts from here.
    first_try: Option<Timestamp>,
    reported: bool,
    is_done: bool,
    graceful: GracefulDrain,
    forced: ForcedDrain,
}

impl Drain {
    pub(super) fn run(&mut self, ctx: &mut ReconcileContext<'_>, spec: &DrainSpec<'_>) -> Progress {
        if ctx.await_suspension().is_break() {
            self.suspend(ctx);
            return Progress::Working;
        }
        if self.purpose != spec.purpose.name() {
            *self = Self { purpose: spec.purpose.name(), ..Self::default() };
        }
        let started = *self.started.get_or_insert(ctx.now);
        self.update_first_try(ctx, spec.purpose);
        let progress = match force::reason(ctx, spec.purpose, self.first_try) {
            Some(force) => self.force(ctx, spec, force),
            None => self.evict(ctx, spec, started),
        };
        // Only a blocked drain stores its first try. Otherwise a restart resets the timeout.
        ctx.first_try = match (&progress, self.first_try) {
            (Progress::Blocked(_) | Progress::ForceFailed(_), Some(at)) => {
                let awaits_last_call = self.graceful.awaits_last_call;
                FirstTry::Store { purpose: spec.purpose, at, awaits_last_call }
            }
            (Progress::Done { forced: false }, _) => FirstTry::Forget,
            _ => FirstTry::AsStored,
        };
        // No other stage writes `NodeDead` for a deleted machine. A blocked drain's caller does.
        if ctx.machine.is_deleting() && matches!(progress, Progress::Working) {
            ctx.plan.push(ctx.status_step(|_| {}));
        }
        self.is_done = matches!(progress, Progress::Done { .. });
        if self.is_done && !std::mem::replace(&mut self.reported, true) {
            ctx.report_time_since(&metrics::DRAIN_DURATION, started);
            let forced = matches!(progress, Progress::Done { forced: true });
            super::lifecycle::drained(ctx, spec.purpose, forced);
        }
        progress
    }

    /// Takes the stored first try after a restart, and keeps time for the pods that still wait.
    fn update_first_try(&mut self, ctx: &ReconcileContext<'_>, purpose: DrainPurpose) {
        if self.first_try.is_none() {
            self.first_try = ctx.drain_times().first_try(purpose);
            self.graceful.awaits_last_call = ctx.drain_times().awaits_last_call();
        }
        // A Node that is found open, or has registered again, may have pods that were never asked.
        self.graceful.awaits_last_call |= self.first_try.is_some() && cordon::is_open(ctx, purpose);
        if self.graceful.awaits_last_call {
            self.first_try = self.first_try.map(|at| last_call::keep_ahead(ctx, at));
        }
    }

    /// Starts the drain afresh when the suspension ends. Its timeout would otherwise run out while no
    /// eviction is tried, and the pods would then be deleted regardless of their budgets.
    pub(super) fn suspend(&mut self, ctx: &mut ReconcileContext<'_>) {
        *self = Self::default();
        ctx.first_try = FirstTry::Forget;
    }

    fn evict(
        &mut self,
        ctx: &mut ReconcileContext<'_>,
        spec: &DrainSpec<'_>,
        started: Timestamp,
    ) -> Progress {
        // A Node that has recovered may get new pods before the drain is forced again.
        self.forced = ForcedDrain::default();
        let urgent = ctx.has_lasted(started, ctx.limits.drain);
        let closed = cordon::close_node(ctx, spec.purpose, urgent);
        if let Ok(CONTINUE) = closed {
            return self.graceful.run(ctx, spec, &mut self.first_try);
        }
        self.graceful.forget_record();
        closed.map_or_else(Progress::Blocked, |_| Progress::Working)
    }

    fn force(
        &mut self,
        ctx: &mut ReconcileContext<'_>,
        spec: &DrainSpec<'_>,
        force: ForceReason,
    ) -> Progress {
        self.graceful.awaits_last_call = false;
        // Budgets are about to be bypassed, so confirm by a live read that the Node is dead.
        if force == ForceReason::NodeIsDead
            && !self.forced.has_begun()
            && ctx.refresh_node().is_break()
        {
            return Blocker::of_node_read(ctx).map_or(Progress::Working, Progress::Blocked);
        }
        match cordon::close_node(ctx, spec.purpose, true) {
            Ok(CONTINUE) => self.forced.run(ctx, spec, force),
            Ok(STOP) => Progress::Working,
            Err(blocker) => Progress::ForceFailed(blocker),
        }
    }

    pub(super) fn completed(&mut self, done: Completion<'_>) {
        self.forced.completed(done);
        self.graceful.completed(done);
    }

    pub(super) fn leaves_volumes_in_use(&self) -> bool {
        self.forced.leaves_volumes_in_use
    }

    pub(super) fn has_begun(&self) -> bool {
        self.started.is_some()
    }

    pub(super) fn is_under_way(&self) -> bool {
        self.has_begun() && !self.is_done
    }

    pub(super) fn handle_answer(&mut self, answer: DriverAnswer) {
        self.graceful.claims.handle_answer(answer);
    }
}
