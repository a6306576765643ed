//! Holds back writes and driver calls unless the Lease is known to be ours.
//!
//! A process that was suspended resumes on all threads at once. Checking the time before each
//! write keeps its workers from acting before the election has noticed the loss.

use tokio::sync::watch;
use tokio::time::Instant;

#[derive(Clone)]
pub(crate) struct WriteFence {
    /// The renew deadline of the Lease. `None` without leader election.
    closes_at: watch::Sender<Option<Instant>>,
}

impl WriteFence {
    pub(crate) fn open() -> Self {
        Self { closes_at: watch::Sender::new(None) }
    }

    pub(crate) fn close_at(&self, time: Instant) {
        self.closes_at.send_replace(Some(time));
    }

    pub(crate) async fn wait_until_open(&self) {
        let is_open = |time: &Option<Instant>| time.is_none_or(|time| Instant::now() < time);
        // Waiting fails only without a sender, and `self` is one.
        let _ = self.closes_at.subscribe().wait_for(is_open).await;
    }
}
