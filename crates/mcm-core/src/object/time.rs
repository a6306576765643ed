//! Time arithmetic that no stored timestamp or duration can overflow.

use std::hash::{DefaultHasher, Hash, Hasher};

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

pub(crate) const fn seconds(count: i64) -> SignedDuration {
    SignedDuration::from_secs(count)
}

pub(crate) const fn minutes(count: i64) -> SignedDuration {
    SignedDuration::from_mins(count)
}

pub(crate) fn after(start: Timestamp, wait: SignedDuration) -> Timestamp {
    let limit = if wait.is_negative() { Timestamp::MIN } else { Timestamp::MAX };
    start.checked_add(wait).unwrap_or(limit)
}

/// The instant as the API server will store it: in whole seconds.
pub(crate) fn stamp(instant: Timestamp) -> Time {
    Time(Timestamp::from_second(instant.as_second()).unwrap_or(instant))
}

/// Rounds up to a whole second, for a stored start from which a wait must not end early.
pub(crate) fn whole_second_from(instant: Timestamp) -> Timestamp {
    stamp(after(instant, seconds(1) - SignedDuration::from_nanos(1))).0
}

/// A wait that doubles with each failure.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Backoff {
    pub(crate) first: SignedDuration,
    pub(crate) limit: SignedDuration,
}

impl Backoff {
    pub(crate) fn after_failures(self, count: u32) -> SignedDuration {
        let factor = 1 << count.saturating_sub(1).min(24);
        self.first.saturating_mul(factor).min(self.limit)
    }
}

/// Lengthens a wait by up to a tenth, so that objects that failed together retry apart.
pub(crate) fn jitter(wait: SignedDuration, who: impl Hash) -> SignedDuration {
    let mut hasher = DefaultHasher::new();
    who.hash(&mut hasher);
    let thousandths = i32::try_from(hasher.finish() % 100).unwrap_or(0);
    wait.saturating_add((wait / 1000).saturating_mul(thousandths))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_backoff_doubles_up_to_its_limit() {
        let backoff = Backoff { first: seconds(5), limit: minutes(3) };
        let waits = [1, 2, 3, 7, u32::MAX].map(|count| backoff.after_failures(count).as_secs());
        assert_eq!(waits, [5, 10, 20, 180, 180]);
    }

    #[test]
    fn jitter_spreads_waits_and_never_shortens_one() {
        let waits: Vec<_> = (0..50).map(|who| jitter(seconds(100), who)).collect();
        assert!(waits.iter().all(|wait| (seconds(100)..seconds(110)).contains(wait)));
        assert!(waits.iter().any(|wait| *wait != waits[0]));
    }

    #[test]
    fn the_end_of_time_does_not_overflow() {
        assert_eq!(after(Timestamp::MAX, minutes(1)), Timestamp::MAX);
    }
}
