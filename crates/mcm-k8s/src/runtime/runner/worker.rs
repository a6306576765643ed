//! Works on keys: plans, sends the steps, starts the driver call, and plans again.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures::StreamExt;
use jiff::Timestamp;
use mcm_core::{ApiError, Call, Cause, Key, Plan, PlannedCall, Queue, Step};
use mcm_provider::{Code, DriverError};
use tokio::sync::Semaphore;
use tokio::time::Instant;
use tracing::Level;

use super::queue::Work;
use super::{Runner, call};

const STEPS_AT_ONCE: usize = 16;
/// After this many plans in a row, a key lets the others have a turn.
const PLANS_PER_TURN: usize = 64;
/// Keeps a wake-up that is always overdue from using a whole core.
const SHORTEST_TIMER: Duration = Duration::from_millis(10);

impl Runner {
    /// A worker is a task that lasts for one key, so that idle workers cost nothing.
    pub(super) async fn hand_out(self: Arc<Self>, queue: Queue, workers: usize) {
        let Some(keys) = self.queues.get(&queue) else { return };
        let free_workers = Arc::new(Semaphore::new(workers.min(Semaphore::MAX_PERMITS)));
        while let Ok(worker) = free_workers.clone().acquire_owned().await {
            let (key, runner) = (keys.take().await, self.clone());
            self.world.tasks.spawn(async move {
                let wake = runner.work_on(&key).await;
                let wake = wake.and_then(|at| timer(at, Timestamp::now(), Instant::now()));
                let has_open_watch = runner.lock().engine.has_open_watch(&key);
                if let Some(keys) = runner.queues.get(&queue) {
                    keys.done(key, wake, if has_open_watch { Work::Begun } else { Work::New });
                }
                drop(worker);
            });
        }
    }

    /// Returns when to look at the key again.
    async fn work_on(self: &Arc<Self>, key: &Key) -> Option<Timestamp> {
        let mut place = None;
        for _ in 0..PLANS_PER_TURN {
            let plan = self.plan(key);
            self.report(plan.notices);
            if let Some(call) = plan.call {
                self.start_call(key.clone(), call);
            }
            if plan.steps.is_empty() {
                return plan.requeue;
            }
            if place.is_none() && self.lock().engine.starts_drain(key, &plan.steps) {
                place = Some(self.openings.enter().await);
            }
            let steps = futures::stream::iter(plan.steps);
            steps.for_each_concurrent(STEPS_AT_ONCE, |step| self.take_step(key, step)).await;
        }
        Some(Timestamp::now())
    }

    fn plan(self: &Arc<Self>, key: &Key) -> Plan {
        // The thread's generator is cryptographic, and the operating system seeds it.
        let entropy = rand::random();
        let mut state = self.lock();
        let mut plan = state.engine.plan(key, Timestamp::now(), &entropy);
        self.adjust_watches(&mut state, &mut plan);
        drop(state);
        if let Some(dry_run) = &self.world.dry_run
            && dry_run.withhold(key, &mut plan, Timestamp::now())
        {
            self.lock().engine.withdraw_call(key);
        }
        plan
    }

    async fn take_step(&self, key: &Key, step: Step) {
        let request = step.request();
        let outcome = match self.connection(request.kind()) {
            Some(connection) => {
                let share = |object| self.lock().engine.share(object);
                connection.carry_out_sharing(request, share).await
            }
            None => Err(ApiError::new(Cause::Rejected, "there is no target cluster")),
        };
        if !request.is_read() || tracing::enabled!(Level::TRACE) {
            log_action(key, request, outcome.as_ref().err());
        }
        let mut state = self.lock();
        let step_outcome = state.engine.complete(key, step, &outcome, Timestamp::now());
        self.publish_readiness(&state);
        drop(state);
        self.wake(step_outcome.enqueue);
        self.report(step_outcome.notices);
    }

    fn start_call(self: &Arc<Self>, key: Key, planned: PlannedCall) {
        if self.stopping.load(Ordering::Relaxed) {
            return;
        }
        let (runner, in_progress) = (self.clone(), self.calls.clone());
        self.world.tasks.spawn(async move {
            let (world, call) = (&runner.world, &planned.call);
            world.mandate.wait_until_valid().await;
            let answer = match &world.driver {
                Some(driver) => call::make(&**driver, call, &world.metrics.cloud).await,
                None => Err(DriverError::new(Code::Internal, "this process has no driver")),
            };
            let redacted =
                runner.lock().engine.complete_call(&key, &planned, answer, Timestamp::now());
            match call {
                // The options of a volume may hold a password.
                Call::GetVolumeIds(_) => log_action(&key, &format_args!("{call}"), redacted),
                _ => log_action(&key, &call, redacted),
            }
            if let Some(keys) = runner.queues.get(&key.queue) {
                keys.resume(key);
            }
            drop(in_progress);
        });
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
fn timer(wake: Timestamp, wall_now: Timestamp, now: Instant) -> Option<Instant> {
    let delay = Duration::try_from(wake.duration_since(wall_now)).unwrap_or_default();
    now.checked_add(delay.max(SHORTEST_TIMER))
}

#[cfg(test)]
mod tests {
    use jiff::SignedDuration;

    use super::*;

    #[test]
    fn a_wake_up_keeps_its_distance_on_the_monotonic_clock() {
        let (wall, now) = (Timestamp::now(), Instant::now());
        let delay = |wake| timer(wake, wall, now).map(|at| at - now);
        let soon = wall + SignedDuration::from_nanos(1_500_000_001);
        assert_eq!(delay(soon), Some(Duration::from_nanos(1_500_000_001)));
        assert_eq!(delay(Timestamp::MIN), Some(SHORTEST_TIMER));
        assert!(delay(Timestamp::MAX).is_none_or(|delay| delay.as_secs() > 100_000_000_000));
    }
}
