//! Finds the rate at which a throttling cloud accepts calls, much as TCP finds that of a link.

use jiff::{SignedDuration, Timestamp};

use crate::object::time::{after, minutes, seconds};

const FIRST_INTERVAL: SignedDuration = SignedDuration::from_millis(250);
const LONGEST_INTERVAL: SignedDuration = seconds(10);
/// Below this interval the cloud counts as not throttling any more.
const SHORTEST_INTERVAL: SignedDuration = SignedDuration::from_millis(20);
const THROTTLING_LASTS: SignedDuration = minutes(1);

/// The spacing of one lane's turns, from the first time that the cloud throttles one of its calls.
pub(crate) struct CallPace {
    interval: SignedDuration,
    last_start: Timestamp,
    /// Turns up to this number began at a faster pace, so their throttling is no news.
    slowed_after: u64,
    accepted_in_a_row: i32,
    last_throttled: Timestamp,
    /// When the cloud last let a call through.
    pub(crate) last_accepted: Option<Timestamp>,
    /// The driver's text for the last throttled call, with secrets redacted.
    pub(crate) message: String,
}

impl CallPace {
    /// `latest_turn` is the number of the turn that was given last.
    pub(super) fn new(latest_turn: u64, now: Timestamp) -> Self {
        Self {
            interval: FIRST_INTERVAL,
            last_start: now,
            slowed_after: latest_turn,
            accepted_in_a_row: 0,
            last_throttled: now,
            last_accepted: None,
            message: String::new(),
        }
    }

    /// When the next turn may begin, unless that is now. A clock that steps back prolongs no wait.
    pub(super) fn closed_until(&self, now: Timestamp) -> Option<Timestamp> {
        let next = after(self.last_start, self.interval);
        (self.last_start..next).contains(&now).then_some(next)
    }

    pub(super) fn started(&mut self, now: Timestamp) {
        self.last_start = now;
    }

    pub(super) fn throttled(&mut self, turn: u64, latest_turn: u64, text: &str, now: Timestamp) {
        if turn > self.slowed_after {
            self.interval = (self.interval * 3 / 2).min(LONGEST_INTERVAL);
            self.slowed_after = latest_turn;
        }
        (self.accepted_in_a_row, self.last_throttled) = (0, now);
        text.clone_into(&mut self.message);
    }

    /// Speeds up gently at first, so that few calls are refused near the cloud's limit, and then
    /// ever faster, so that the pace recovers soon once the limit is gone.
    pub(super) fn accepted(&mut self, now: Timestamp) {
        self.accepted_in_a_row = (self.accepted_in_a_row + 1).min(25);
        self.interval = self.interval * (100 - 2 * self.accepted_in_a_row) / 100;
        self.last_accepted = Some(now);
    }

    pub(super) fn is_recently_throttled(&self, now: Timestamp) -> bool {
        now.duration_since(self.last_throttled).abs() < THROTTLING_LASTS
    }

    pub(super) fn has_recovered(&self) -> bool {
        self.interval < SHORTEST_INTERVAL
    }
}
