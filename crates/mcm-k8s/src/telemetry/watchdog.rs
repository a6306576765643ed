//! Notices work that should long have ended.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// A starved process is not a stuck one.
const PATIENCE: Duration = Duration::from_secs(60);

pub(crate) struct Watchdog {
    patience: Duration,
    next_id: AtomicU64,
    running: Mutex<BTreeMap<u64, (&'static str, Instant, Duration)>>,
}

/// Dropping this says that the work has ended.
pub(crate) struct Watched<'a> {
    watchdog: &'a Watchdog,
    id: u64,
}

impl Default for Watchdog {
    fn default() -> Self {
        Self::new(PATIENCE)
    }
}

impl Watchdog {
    pub(crate) fn new(patience: Duration) -> Self {
        Self { patience, next_id: AtomicU64::default(), running: Mutex::default() }
    }

    pub(crate) fn expect_end(&self, what: &'static str, within: Duration) -> Watched<'_> {
        let id = self.next_id.fetch_add(1, Ordering::Relaxed);
        self.running
            .lock()
            .insert(id, (what, Instant::now(), within.saturating_add(self.patience)));
        Watched { watchdog: self, id }
    }

    /// What is stuck, if anything is.
    pub(crate) fn overdue(&self, now: Instant) -> Option<&'static str> {
        let running = self.running.lock();
        let late = running.values().find(|(_, since, limit)| now.duration_since(*since) > *limit);
        late.map(|(what, ..)| *what)
    }
}

impl Drop for Watched<'_> {
    fn drop(&mut self) {
        self.watchdog.running.lock().remove(&self.id);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_unfinished_work_well_past_its_time_is_stuck() {
        let watchdog = Watchdog::default();
        let after = |seconds| Instant::now() + Duration::from_secs(seconds);
        let watched = watchdog.expect_end("a request", Duration::from_secs(600));
        assert_eq!(watchdog.overdue(after(601)), None);
        assert_eq!(watchdog.overdue(after(661)), Some("a request"));
        drop(watched);
        assert_eq!(watchdog.overdue(after(661)), None);
    }
}
