//! A token bucket that serves its callers in the order in which they came.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

/// Caps a wait, so that no rate is low enough to overflow an `Instant`.
const LONGEST_WAIT: Duration = Duration::from_secs(24 * 3600);

pub(crate) struct RateLimiter {
    per_second: f64,
    burst: f64,
    /// The tokens at an instant. Callers that are waiting make the number negative.
    level: Mutex<(f64, Instant)>,
}

impl RateLimiter {
    pub(crate) fn new(per_second: f64, burst: u32) -> Self {
        let burst = f64::from(burst);
        Self { per_second, burst, level: Mutex::new((burst, Instant::now())) }
    }

    pub(super) async fn wait(&self) {
        let wait = self.reserve(Instant::now());
        if !wait.is_zero() {
            tokio::time::sleep(wait).await;
        }
    }

    /// Takes a token, and tells how long it is until that token exists.
    fn reserve(&self, now: Instant) -> Duration {
        let mut level = self.level.lock();
        let tokens = self.tokens(*level, now) - 1.0;
        *level = (tokens, now.max(level.1));
        let wait = Duration::try_from_secs_f64(tokens.min(0.0).abs() / self.per_second);
        wait.unwrap_or(LONGEST_WAIT).min(LONGEST_WAIT)
    }

    /// Takes a token only if there is one.
    pub(crate) fn try_take(&self, now: Instant) -> bool {
        let mut level = self.level.lock();
        let tokens = self.tokens(*level, now) - 1.0;
        if tokens >= 0.0 {
            *level = (tokens, now.max(level.1));
        }
        tokens >= 0.0
    }

    fn tokens(&self, (tokens, since): (f64, Instant), now: Instant) -> f64 {
        (tokens + now.duration_since(since).as_secs_f64() * self.per_second).min(self.burst)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_passes_and_the_rest_is_spaced_out() {
        let limiter = RateLimiter::new(4.0, 2);
        let start = Instant::now();
        let waits = |at| [(); 4].map(|()| limiter.reserve(at).as_millis());
        assert_eq!(waits(start), [0, 0, 250, 500]);
        assert_eq!(waits(start + Duration::from_millis(500)), [250, 500, 750, 1000]);
        assert_eq!(waits(start + Duration::from_secs(3600)), [0, 0, 250, 500]);
    }

    #[test]
    fn an_absurd_rate_overflows_nothing() {
        let limiter = RateLimiter::new(f64::MIN_POSITIVE, 1);
        let now = Instant::now();
        assert_eq!([limiter.reserve(now), limiter.reserve(now)], [Duration::ZERO, LONGEST_WAIT]);
    }
}
