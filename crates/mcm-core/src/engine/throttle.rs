//! Rate-limits the reconciles of a large set or deployment, with a token bucket of time.
//!
//! Each such reconcile reads all of its machines, and each of them keeps changing during a rollout.
//! Reconciling on every change would make the cost per machine grow with the pool.

use jiff::{SignedDuration, Timestamp};

use crate::object::time::{after, seconds};

/// Smaller pools are not throttled: their reconcile costs less than the request that follows it.
const MIN_THROTTLED_MACHINES: usize = 50;
/// What one reconcile is charged for each machine.
const COST_PER_MACHINE: SignedDuration = SignedDuration::from_micros(400);
/// Burst allowance: a single change is reconciled without delay.
const BURST: SignedDuration = seconds(2);
const MAX_DELAY: SignedDuration = seconds(5);

#[derive(Default)]
pub(super) struct ReconcileThrottle {
    refilled_at: Option<Timestamp>,
    /// The object's generation when it was last reconciled.
    generation: Option<i64>,
    /// The last plan had steps. The reconcile that handles their replies is not delayed.
    awaits_replies: bool,
}

impl ReconcileThrottle {
    /// Until when the key is throttled, if it is. A changed spec is never throttled.
    pub(super) fn throttled_until(
        &self,
        generation: Option<i64>,
        now: Timestamp,
    ) -> Option<Timestamp> {
        let refilled_at = self.refilled_at.filter(|_| !self.awaits_replies)?;
        let end = after(refilled_at, -BURST);
        // An end beyond the longest delay means that the clock has stepped back, and is ignored.
        (generation == self.generation && now < end && end <= after(now, MAX_DELAY)).then_some(end)
    }

    pub(super) fn planned(
        &mut self,
        machines: usize,
        generation: Option<i64>,
        has_steps: bool,
        now: Timestamp,
    ) {
        let cost = COST_PER_MACHINE.saturating_mul(machines.try_into().unwrap_or(i32::MAX));
        let charged_from = self.refilled_at.map_or(now, |earlier| earlier.max(now));
        let refilled_at = after(charged_from, cost).min(after(now, BURST + MAX_DELAY));
        let refilled_at = (machines >= MIN_THROTTLED_MACHINES).then_some(refilled_at);
        *self = Self { refilled_at, generation, awaits_replies: has_steps };
    }

    pub(super) fn is_empty(&self) -> bool {
        self.refilled_at.is_none()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::START;

    #[test]
    fn only_a_large_object_that_was_reconciled_often_is_throttled() {
        for (case, machines, plans, has_steps, generation, clock, want) in [
            ("a small one", 49, 9999, false, 1, 0, None),
            ("within the burst", 500, 10, false, 1, 0, None),
            ("beyond it", 500, 15, false, 1, 0, Some(1)),
            ("no longer than the limit", 5000, 99, false, 1, 0, Some(5)),
            ("not after the end", 5000, 99, false, 1, 5, None),
            ("not amid its steps", 5000, 99, true, 1, 0, None),
            ("not with a new spec", 5000, 99, false, 2, 0, None),
            ("not after a step of the clock", 5000, 99, false, 1, -3600, None),
        ] {
            let mut throttle = ReconcileThrottle::default();
            (0..plans).for_each(|_| throttle.planned(machines, Some(1), has_steps, START));
            let end = throttle.throttled_until(Some(generation), after(START, seconds(clock)));
            assert_eq!(end, want.map(|wait| after(START, seconds(wait))), "{case}");
        }
    }
}
