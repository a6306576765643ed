//! Keeps requests within the token buckets that EC2 documents for an account and region.
//!
//! This is no library's rate limiter because a caller must get its place in order of arrival, and
//! learn at once that the wait would be too long.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::failure::AwsError;

/// Rather than wait longer, a request reports throttling, and the controller slows down.
const LONGEST_WAIT: Duration = Duration::from_secs(30);
/// The controller has checked just before the call that the instance may go, and that grows stale.
const LONGEST_WAIT_TO_TERMINATE: Duration = Duration::from_secs(10);

/// One bucket for each action that the driver uses.
pub(crate) struct Ec2Buckets {
    pub describe_instances: TokenBucket,
    pub describe_images: TokenBucket,
    pub run: TokenBucket,
    pub terminate: TokenBucket,
    pub modify_interface: TokenBucket,
    pub assign_addresses: TokenBucket,
}

impl Ec2Buckets {
    pub(crate) fn new() -> Self {
        let terminate = TokenBucket::new("TerminateInstances", 100, 5);
        Self {
            describe_instances: TokenBucket::new("DescribeInstances", 100, 20),
            describe_images: TokenBucket::new("DescribeImages", 100, 20),
            run: TokenBucket::new("RunInstances", 5, 2),
            terminate: TokenBucket { longest_wait: LONGEST_WAIT_TO_TERMINATE, ..terminate },
            modify_interface: TokenBucket::new("ModifyNetworkInterfaceAttribute", 100, 5),
            assign_addresses: TokenBucket::new("AssignIpv6Addresses", 100, 5),
        }
    }
}

pub(crate) struct TokenBucket {
    action: &'static str,
    capacity: u32,
    /// The time in which one token comes back.
    refill: Duration,
    longest_wait: Duration,
    /// When every token that has been taken or promised will have come back.
    full_at: Mutex<Instant>,
}

impl TokenBucket {
    fn new(action: &'static str, capacity: u32, per_second: u32) -> Self {
        let (refill, full_at) = (Duration::from_secs(1) / per_second, Mutex::new(Instant::now()));
        Self { action, capacity, refill, longest_wait: LONGEST_WAIT, full_at }
    }

    /// Waits for a token.
    pub(crate) async fn take(&self) -> Result<(), AwsError> {
        let Some(wait) = self.reserve(Instant::now()) else {
            let text = format!("{} is throttled, to keep within EC2's rate limit", self.action);
            return Err(AwsError::unavailable(text));
        };
        if !wait.is_zero() {
            tokio::time::sleep(wait).await;
        }
        Ok(())
    }

    /// How long it is until the next free token exists. `None`, and none is taken, if too long.
    fn reserve(&self, now: Instant) -> Option<Duration> {
        let mut full_at = self.full_at.lock();
        let owed = full_at.saturating_duration_since(now) + self.refill;
        let wait = owed.saturating_sub(self.refill * self.capacity);
        (wait <= self.longest_wait).then(|| {
            *full_at = now + owed;
            wait
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn five_launches_go_at_once_and_then_two_a_second_however_long_the_pause_was() {
        let (bucket, start) = (Ec2Buckets::new().run, Instant::now());
        for pause in [0, 3600] {
            let now = start + Duration::from_secs(pause);
            let waits = [(); 7].map(|()| bucket.reserve(now).unwrap().as_millis());
            assert_eq!(waits, [0, 0, 0, 0, 0, 500, 1000]);
        }
    }

    #[test]
    fn a_termination_is_refused_rather_than_delayed_for_long() {
        let (bucket, now) = (Ec2Buckets::new().terminate, Instant::now());
        let waits = Vec::from_iter((0..200).filter_map(|_| bucket.reserve(now)));
        assert_eq!((waits.len(), waits.last()), (150, Some(&LONGEST_WAIT_TO_TERMINATE)));
        assert!(bucket.reserve(now + Duration::from_millis(200)).is_some());
    }
}
