//! Spaces out the plans of a large set or deployment.
//!
//! Each such plan looks at all of its machines, and each of them keeps changing during a rollout.
//! Planning for every change would make the cost per machine grow with the fleet.

use jiff::{SignedDuration, Timestamp};

use crate::object::time::{after, seconds};

/// A plan over fewer machines costs less than the request that follows it.
const FREE_BELOW: usize = 50;
/// What a plan owes for each machine.
const PER_MACHINE: SignedDuration = SignedDuration::from_micros(400);
/// So much may be owed without a rest, so that a lone change is handled at once.
const CREDIT: SignedDuration = seconds(2);
const LONGEST_REST: SignedDuration = seconds(5);

#[derive(Default)]
pub(super) struct ReconcileThrottle {
    paid_off_at: Option<Timestamp>,
    /// That of the key's object at the last plan.
    generation: Option<i64>,
    /// The last plan had steps, so the next one goes on from their replies.
    in_turn: bool,
}

impl ReconcileThrottle {
    /// When the rest ends, if the key has to take one. A new spec never waits.
    pub(super) fn end(&self, generation: Option<i64>, now: Timestamp) -> Option<Timestamp> {
        let paid_off_at = self.paid_off_at.filter(|_| !self.in_turn)?;
        let end = after(paid_off_at, -CREDIT);
        // An end further off means that the clock has stepped back.
        (generation == self.generation && now < end && end <= after(now, LONGEST_REST))
            .then_some(end)
    }

    pub(super) fn planned(
        &mut self,
        machines: usize,
        generation: Option<i64>,
        has_steps: bool,
        now: Timestamp,
    ) {
        let cost = PER_MACHINE.saturating_mul(machines.try_into().unwrap_or(i32::MAX));
        let owed_from = self.paid_off_at.map_or(now, |earlier| earlier.max(now));
        let paid_off_at = after(owed_from, cost).min(after(now, CREDIT + LONGEST_REST));
        let paid_off_at = (machines >= FREE_BELOW).then_some(paid_off_at);
        *self = Self { paid_off_at, generation, in_turn: has_steps };
    }

    pub(super) fn owes_nothing(&self) -> bool {
        self.paid_off_at.is_none()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::START;

    #[test]
    fn only_a_large_object_that_was_planned_often_rests() {
        for (case, machines, plans, has_steps, generation, clock, want) in [
            ("a small one", 49, 9999, false, 1, 0, None),
            ("within the credit", 500, 10, false, 1, 0, None),
            ("beyond it", 500, 15, false, 1, 0, Some(1)),
            ("no longer than the limit", 5000, 99, false, 1, 0, Some(5)),
            ("not after the end", 5000, 99, false, 1, 5, None),
            ("not amid its steps", 5000, 99, true, 1, 0, None),
            ("not with a new spec", 5000, 99, false, 2, 0, None),
            ("not after a step of the clock", 5000, 99, false, 1, -3600, None),
        ] {
            let mut throttle = ReconcileThrottle::default();
            (0..plans).for_each(|_| throttle.planned(machines, Some(1), has_steps, START));
            let end = throttle.end(Some(generation), after(START, seconds(clock)));
            assert_eq!(end, want.map(|wait| after(START, seconds(wait))), "{case}");
        }
    }
}
