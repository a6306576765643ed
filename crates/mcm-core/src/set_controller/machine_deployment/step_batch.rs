//! Gathers the small steps of a wide rollout.
//!
//! Each resize costs about eight requests, whatever its size. With a surge of a hundred, machines
//! arrive and leave all the time, and each would get a resize of its own.

use jiff::{SignedDuration, Timestamp};

use super::sizes::SetCounts;
use crate::object::time::{after, seconds};
use crate::set_controller::strategy::{RolloutLimits, UpdateMethod};

const MAX_DELAY: SignedDuration = seconds(5);

#[derive(Default)]
pub(super) struct StepBatch {
    pending_since: Option<Timestamp>,
}

impl StepBatch {
    /// Until when the sets keep their sizes in place of `sizes`, if they do. A step waits if it is
    /// less than half of what the rollout may have under way, and more is under way that can add to it.
    /// A change of the replicas never waits.
    pub(super) fn delay(
        &mut self,
        sets: &[SetCounts],
        sizes: &[i64],
        limits: &RolloutLimits,
        now: Timestamp,
    ) -> Option<Timestamp> {
        let step: i64 = sets.iter().zip(sizes).map(|(set, size)| (size - set.size).abs()).sum();
        let active = || sets.iter().filter(|set| set.size > 0);
        let is_rolling = limits.method == UpdateMethod::Rolling
            && active().count() > 1
            && active().all(|set| set.sized_for == Some(limits.replicas));
        let is_under_way = |set: &SetCounts| {
            if set.is_new { set.available < set.size } else { set.footprint > set.size }
        };
        let is_small = step > 0 && step * 2 < limits.maximum() - limits.minimum();
        let may_wait = is_rolling && is_small && sets.iter().any(is_under_way);
        self.pending_since = may_wait.then(|| self.pending_since.unwrap_or(now));
        let since = self.pending_since?;
        Some(after(since, MAX_DELAY)).filter(|end| (since..*end).contains(&now))
    }
}
