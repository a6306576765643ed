//! A cloud's limit on how fast it may be called.

use std::num::NonZeroU32;
use std::time::{Duration, Instant};

use mcm_provider::Code;
use serde::{Deserialize, Serialize};

use super::fault::InjectedError;

/// A token bucket, like those of EC2.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CallRateLimit {
    at_once: u32,
    per_second: NonZeroU32,
    /// When every token that has been taken will have come back.
    #[serde(skip)]
    full_at: Option<Instant>,
}

impl CallRateLimit {
    /// EC2's limit on launches: 5 at once, and then 2 a second.
    pub const EC2_LAUNCHES: Self = Self::new(5, NonZeroU32::new(2).unwrap());

    pub const fn new(at_once: u32, per_second: NonZeroU32) -> Self {
        Self { at_once, per_second, full_at: None }
    }

    /// Takes a token, or returns the error. Its code is the one that Gardener's Go drivers give.
    pub(super) fn take(&mut self, now: Instant) -> Result<(), InjectedError> {
        let refill = Duration::from_secs(1) / self.per_second.get();
        let full_at = self.full_at.map_or(now, |at| at.max(now)) + refill;
        if full_at - now > refill * self.at_once {
            let message = "RequestLimitExceeded: too many calls, request {request}";
            return Err(InjectedError::new(Code::Internal, message));
        }
        self.full_at = Some(full_at);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_passes_and_then_only_what_comes_back() {
        let (mut limit, start) = (CallRateLimit::EC2_LAUNCHES, Instant::now());
        let passed = [0, 400, 1000, 60_000].map(|millis| {
            let now = start + Duration::from_millis(millis);
            (0..9).filter(|_| limit.take(now).is_ok()).count()
        });
        assert_eq!(passed, [5, 0, 2, 5]);
    }
}
