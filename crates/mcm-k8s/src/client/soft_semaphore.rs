//! A limit on concurrency that a hanging holder cannot turn into a deadlock.

use std::time::Duration;

use tokio::sync::{Semaphore, SemaphorePermit};

/// A fair semaphore whose callers go on without a permit after `max_wait`.
pub(crate) struct SoftSemaphore {
    permits: Semaphore,
    max_wait: Duration,
}

impl SoftSemaphore {
    pub(crate) const fn new(permits: usize, max_wait: Duration) -> Self {
        Self { permits: Semaphore::const_new(permits), max_wait }
    }

    /// Returns `None` after `max_wait`. The caller goes on in either case.
    pub(crate) async fn acquire(&self) -> Option<SemaphorePermit<'_>> {
        tokio::time::timeout(self.max_wait, self.permits.acquire()).await.ok()?.ok()
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[tokio::test]
    async fn a_caller_waits_for_a_permit() {
        let semaphore = SoftSemaphore::new(1, Duration::from_secs(3600));
        let first = semaphore.acquire().await;
        let mut second = Box::pin(semaphore.acquire());
        assert!((&mut second).now_or_never().is_none());
        drop(first);
        assert!(second.await.is_some());
    }

    #[tokio::test]
    async fn a_caller_goes_on_without_a_permit_after_the_longest_wait() {
        let semaphore = SoftSemaphore::new(1, Duration::from_millis(1));
        let hanging = semaphore.acquire().await;
        assert!(hanging.is_some());
        assert!(semaphore.acquire().await.is_none());
    }
}
