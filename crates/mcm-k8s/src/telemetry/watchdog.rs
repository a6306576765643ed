//! Detects stuck work, for the liveness probe.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// Added to every deadline, so that a process that is short of CPU does not count as stuck.
const GRACE: Duration = Duration::from_secs(60);

pub(crate) struct Watchdog {
    grace: Duration,
    next_id: AtomicU64,
    running: Mutex<BTreeMap<u64, (&'static str, Instant, Duration)>>,
}

/// Dropping this says that the work has ended.
pub(crate) struct TrackedWork<'a> {
    watchdog: &'a Watchdog,
    id: u64,
}

impl Default for Watchdog {
    fn default() -> Self {
        Self::new(GRACE)
    }
}

impl Watchdog {
    pub(crate) fn new(grace: Duration) -> Self {
        Self { grace, next_id: AtomicU64::default(), running: Mutex::default() }
    }

    pub(crate) fn track(&self, what: &'static str, within: Duration) -> TrackedWork<'_> {
        let id = self.next_id.fetch_add(1, Ordering::Relaxed);
        self.running.lock().insert(id, (what, Instant::now(), within.saturating_add(self.grace)));
        TrackedWork { watchdog: self, id }
    }

    /// What is stuck, if anything is.
    pub(crate) fn overdue(&self, now: Instant) -> Option<&'static str> {
        let running = self.running.lock();
        let late = running.values().find(|(_, since, limit)| now.duration_since(*since) > *limit);
        late.map(|(what, ..)| *what)
    }
}

impl Drop for TrackedWork<'_> {
    fn drop(&mut self) {
        self.watchdog.running.lock().remove(&self.id);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_unfinished_work_past_its_deadline_and_grace_is_stuck() {
        let watchdog = Watchdog::default();
        let after = |seconds| Instant::now() + Duration::from_secs(seconds);
        let tracked = watchdog.track("a request", Duration::from_secs(600));
        assert_eq!(watchdog.overdue(after(601)), None);
        assert_eq!(watchdog.overdue(after(661)), Some("a request"));
        drop(tracked);
        assert_eq!(watchdog.overdue(after(661)), None);
    }
}
