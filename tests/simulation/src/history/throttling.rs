//! Histories in which driver calls have to wait: for a turn, or for a cloud that throttles.

use super::hazards::HazardInputs;
use super::{HistorySetup, Input, PoolAction, TimedFault};
use crate::clock::{MINUTE, SECOND};
use crate::random::Random;

/// Gives one history in six a low limit on calls, and one in six a cloud that throttles a pool's
/// growth, rollout or shrinking.
pub(super) fn draw(setup: &mut HistorySetup, random: &mut Random) -> HazardInputs {
    if random.percent(17) {
        setup.max_driver_calls = random.one_of(&[1, 3, 3, 4]);
    }
    if !random.percent(17) {
        return Vec::new();
    }
    let fault = TimedFault::Throttling {
        interval: random.one_of(&[3 * SECOND, 15 * SECOND, 10 * MINUTE]),
        only_changes: random.percent(60),
    };
    let action = random.one_of(&[PoolAction::Scale(4), PoolAction::Roll(1), PoolAction::Scale(1)]);
    let span = random.within(20 * SECOND..=5 * MINUTE);
    vec![(Input::Timed(fault, span), 0), (Input::Pool(0, action), 0)]
}
