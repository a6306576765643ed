//! Keeps the number of costly things that happen at once low, for as long as they end promptly.

use std::time::Duration;

use tokio::sync::{Semaphore, SemaphorePermit};

/// Lets callers through in order. Holders that hang delay the others by no more than `patience`.
pub(crate) struct Gate {
    places: Semaphore,
    patience: Duration,
}

impl Gate {
    pub(crate) const fn new(places: usize, patience: Duration) -> Self {
        Self { places: Semaphore::const_new(places), patience }
    }

    /// Returns the caller's place, or none if its patience ran out. It goes on in either case.
    pub(crate) async fn enter(&self) -> Option<SemaphorePermit<'_>> {
        tokio::time::timeout(self.patience, self.places.acquire()).await.ok()?.ok()
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[tokio::test]
    async fn a_caller_waits_for_a_place() {
        let gate = Gate::new(1, Duration::from_secs(3600));
        let first = gate.enter().await;
        let mut second = Box::pin(gate.enter());
        assert!((&mut second).now_or_never().is_none());
        drop(first);
        assert!(second.await.is_some());
    }

    #[tokio::test]
    async fn a_holder_that_hangs_stops_nobody() {
        let gate = Gate::new(1, Duration::from_millis(1));
        let hanging = gate.enter().await;
        assert!(hanging.is_some());
        assert!(gate.enter().await.is_none());
    }
}
