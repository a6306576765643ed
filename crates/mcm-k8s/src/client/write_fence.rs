//! The right to change things, which lasts only as long as the Lease is known to be ours.
//!
//! A process that was suspended resumes on all threads at once. Checking the time before each
//! write keeps its workers from acting before the election has noticed the loss.

use tokio::sync::watch;
use tokio::time::Instant;

#[derive(Clone)]
pub(crate) struct Mandate {
    /// `None` without leader election.
    ends: watch::Sender<Option<Instant>>,
}

impl Mandate {
    pub(crate) fn unlimited() -> Self {
        Self { ends: watch::Sender::new(None) }
    }

    pub(crate) fn end_at(&self, end: Instant) {
        self.ends.send_replace(Some(end));
    }

    pub(crate) async fn wait_until_valid(&self) {
        let valid = |end: &Option<Instant>| end.is_none_or(|end| Instant::now() < end);
        // Waiting fails only without a sender, and `self` is one.
        let _ = self.ends.subscribe().wait_for(valid).await;
    }
}
