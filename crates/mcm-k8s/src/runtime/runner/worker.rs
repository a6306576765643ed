//! Reconciles keys: plans, sends the steps, starts the driver call, and plans again.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures::StreamExt;
use jiff::Timestamp;
use mcm_core::{ApiError, Call, Cause, Key, Plan, PlannedCall, Queue, Step};
use mcm_provider::{Code, DriverError};
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::time::Instant;
use tracing::{Instrument, Level};

use super::queue::Priority;
use super::{Runner, call};
use crate::client::ListEnd;
use crate::telemetry::span;

const CONCURRENT_STEPS: usize = 16;
/// After this many plans in a row a key is requeued, so that it cannot starve the others.
const PLANS_PER_RECONCILE: usize = 64;
/// Keeps a requeue time that is always in the past from causing a busy loop.
const SHORTEST_TIMER: Duration = Duration::from_millis(10);

impl Runner {
    /// Spawns one task per key, at most `workers` at once, so that idle workers cost nothing.
    pub(super) async fn dispatch_keys(self: Arc<Self>, queue: Queue, workers: usize) {
        let Some(keys) = self.queues.get(&queue) else { return };
        let free_workers = Arc::new(Semaphore::new(workers.min(Semaphore::MAX_PERMITS)));
        while let Ok(worker) = free_workers.clone().acquire_owned().await {
            let (key, runner) = (keys.take().await, self.clone());
            self.ctx.tasks.spawn(async move {
                let requeue = runner.reconcile(&key).await;
                let requeue = requeue.and_then(|at| timer(at, Timestamp::now(), Instant::now()));
                let has_open_watch = runner.lock().engine.has_open_watch(&key);
                let priority = if has_open_watch { Priority::InProgress } else { Priority::New };
                if let Some(keys) = runner.queues.get(&queue) {
                    keys.done(key, requeue, priority);
                }
                drop(worker);
            });
        }
    }

    /// Returns when to requeue the key.
    async fn reconcile(self: &Arc<Self>, key: &Key) -> Option<Timestamp> {
        let (mut permit, listed) = (None, Mutex::new(None));
        for _ in 0..PLANS_PER_RECONCILE {
            let plan = self.plan(key, listed.lock().take());
            self.report(plan.notices);
            if let Some(call) = plan.call {
                self.start_call(key.clone(), call);
            }
            if plan.steps.is_empty() {
                return plan.requeue;
            }
            if permit.is_none() && self.lock().engine.starts_drain(key, &plan.steps) {
                permit = Some(self.drain_starts.acquire().await);
            }
            // Most reconciles have no step and log nothing, so they are spared the cost of a span.
            let execute = |step: Step| {
                let span = match step.request().object() {
                    Some(_) => span::of_step(&step),
                    None => span::of_key(key, self.ctx.control.namespace(), None),
                };
                self.execute_step(key, step, &listed).instrument(span)
            };
            futures::stream::iter(plan.steps).for_each_concurrent(CONCURRENT_STEPS, execute).await;
        }
        Some(Timestamp::now())
    }

    fn plan(self: &Arc<Self>, key: &Key, listed: Option<ListEnd>) -> Plan {
        // Bootstrap tokens come from this. The generator is cryptographic, and the operating system
        // seeds it.
        let entropy = rand::random();
        let mut state = self.lock();
        let mut plan = state.engine.plan(key, Timestamp::now(), &entropy);
        self.adjust_watches(&mut state, &mut plan, listed);
        let mut woken = state.engine.take_woken();
        drop(state);
        if let Some(dry_run) = &self.ctx.dry_run {
            let (now, had_steps) = (Timestamp::now(), !plan.steps.is_empty());
            let had_call = dry_run.withhold(key, self.ctx.control.namespace(), &mut plan, now);
            let mut state = self.lock();
            if had_call {
                state.engine.withdraw_call(key, now);
            }
            if had_steps && plan.steps.is_empty() {
                state.engine.withdraw_steps(key, now);
            }
            woken.extend(state.engine.take_woken());
        }
        woken.into_iter().for_each(|key| self.resume(key));
        plan
    }

    /// Enqueues a key ahead of those that have no work in progress.
    fn resume(&self, key: Key) {
        if let Some(keys) = self.queues.get(&key.queue) {
            keys.resume(key);
        }
    }

    /// A drain watches the pods that it has just listed, so the end of a list is kept in `listed`.
    async fn execute_step(&self, key: &Key, step: Step, listed: &Mutex<Option<ListEnd>>) {
        let request = step.request();
        let outcome = match self.connection(request.kind()) {
            Some(connection) => {
                let share = |object| self.lock().engine.share(object);
                connection.execute_sharing(request, share, |end| *listed.lock() = Some(end)).await
            }
            None => Err(ApiError::new(Cause::Rejected, "there is no target cluster")),
        };
        if !request.is_read() || tracing::enabled!(Level::TRACE) {
            log_action(key, request, outcome.as_ref().err());
        }
        let mut state = self.lock();
        let step_outcome = state.engine.complete(key, step, &outcome, Timestamp::now());
        self.unlock_and_enqueue(state, step_outcome.enqueue);
        self.report(step_outcome.notices);
    }

    fn start_call(self: &Arc<Self>, key: Key, planned: PlannedCall) {
        if self.stopping.load(Ordering::Relaxed) {
            return;
        }
        let (runner, in_progress) = (self.clone(), self.calls.clone());
        let span = span::of_key(&key, self.ctx.control.namespace(), Some(planned.purpose));
        let task = async move {
            let (ctx, call) = (&runner.ctx, &planned.call);
            ctx.fence.wait_until_open().await;
            let answer = match &ctx.driver {
                Some(driver) => call::make(&**driver, call, &ctx.metrics.cloud).await,
                None => Err(DriverError::new(Code::Internal, "this process has no driver")),
            };
            let redacted =
                runner.lock().engine.complete_call(&key, &planned, answer, Timestamp::now());
            let notices = runner.lock().engine.take_notices();
            runner.report(notices);
            match call {
                // The options of a volume may hold a password.
                Call::GetVolumeIds(_) => log_action(&key, &format_args!("{call}"), redacted),
                _ => log_action(&key, &call, redacted),
            }
            runner.resume(key);
            drop(in_progress);
        };
        self.ctx.tasks.spawn(task.instrument(span));
    }
}

fn log_action(
    key: &Key,
    action: &(impl fmt::Debug + fmt::Display),
    error: Option<impl fmt::Display>,
) {
    match (tracing::enabled!(Level::TRACE), error) {
        (true, None) => tracing::trace!("{key}: {action:?}"),
        (true, Some(error)) => tracing::trace!("{key}: {action:?} failed: {error}"),
        (false, None) => tracing::debug!("{key}: {action}"),
        (false, Some(error)) => tracing::debug!("{key}: {action} failed: {error}"),
    }
}

/// Puts a wall-clock time on the monotonic clock. `None` if that clock never gets there.
///
/// Reading the wall clock first can only make the timer late.
fn timer(requeue: Timestamp, wall_now: Timestamp, now: Instant) -> Option<Instant> {
    let delay = Duration::try_from(requeue.duration_since(wall_now)).unwrap_or_default();
    now.checked_add(delay.max(SHORTEST_TIMER))
}

#[cfg(test)]
mod tests {
    use jiff::SignedDuration;

    use super::*;

    #[test]
    fn a_requeue_keeps_its_delay_on_the_monotonic_clock() {
        let (wall, now) = (Timestamp::now(), Instant::now());
        let delay = |requeue| timer(requeue, wall, now).map(|at| at - now);
        let soon = wall + SignedDuration::from_nanos(1_500_000_001);
        assert_eq!(delay(soon), Some(Duration::from_nanos(1_500_000_001)));
        assert_eq!(delay(Timestamp::MIN), Some(SHORTEST_TIMER));
        assert!(delay(Timestamp::MAX).is_none_or(|delay| delay.as_secs() > 100_000_000_000));
    }
}
