//! How long a start waits for credentials, permissions and CRDs that it lacks.

use std::time::{Duration, Instant};

use super::error::{REFUSALS_AT_START, RequestError};

/// Gardener creates the roles and the target's token after the pod.
const WAIT_FOR_PERMISSION: Duration = Duration::from_secs(120);

/// The refusals of a request that has never succeeded.
#[derive(Default)]
pub(crate) struct StartupRefusals {
    first_denial: Option<Instant>,
    not_found: u32,
}

impl StartupRefusals {
    /// Counts the error, and tells whether it ends the start.
    pub(crate) fn is_final(&mut self, error: &RequestError, now: Instant) -> bool {
        if error.code == Some(404) {
            self.not_found += 1;
            return self.not_found >= REFUSALS_AT_START;
        }
        error.is_refusal() && now - *self.first_denial.get_or_insert(now) >= WAIT_FOR_PERMISSION
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_denial_is_retried_for_two_minutes_and_a_missing_resource_a_few_times() {
        let (mut refusals, start) = (StartupRefusals::default(), Instant::now());
        let mut is_final = |code: u16, second| {
            let error = RequestError::answered("list", code.try_into().unwrap(), b"");
            refusals.is_final(&error, start + Duration::from_secs(second))
        };
        assert!(!is_final(503, 0));
        assert!((500..620).all(|second| !is_final(401 + 2 * u16::from(second > 550), second)));
        assert!(is_final(403, 620) && is_final(401, 620) && !is_final(503, 620));
        assert_eq!([404; 4].map(|code| is_final(code, 620)), [false, false, false, true]);
    }
}
