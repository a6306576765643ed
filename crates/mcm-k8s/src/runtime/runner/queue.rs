//! A work queue with delayed requeues and two priorities.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::hash::Hash;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

use crate::telemetry::metrics::QueueMetrics;

/// Holds each key at most once, and never hands out a key that is being worked on.
pub(super) struct WorkQueue<K> {
    state: Mutex<QueueState<K>>,
    changed: Notify,
    metrics: QueueMetrics,
}

/// New work is served at least this often, however much is in progress.
const NEW_WORK_PERIOD: Duration = Duration::from_millis(500);

/// Work in progress goes first, so that few drains and their watches are open at once.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Priority {
    InProgress,
    New,
}

type QueuePosition = (Priority, u64);

struct QueueState<K> {
    /// The waiting keys that are not running, in order.
    ready: BTreeMap<QueuePosition, K>,
    sequence: u64,
    /// When new work was last served, or none was waiting.
    new_work_served: Option<Instant>,
    /// The keys whose last reconcile left work in progress.
    in_progress: BTreeSet<K>,
    /// Since when each key has waited. One that is also running joins `ready` when it is done.
    waiting: HashMap<K, (QueuePosition, Instant)>,
    running: BTreeMap<K, Instant>,
    timers: BTreeSet<(Instant, K)>,
    timer_of: HashMap<K, Instant>,
    closed: bool,
}

impl<K: Clone + Ord + Hash> WorkQueue<K> {
    pub(super) fn new(metrics: QueueMetrics) -> Self {
        let state = QueueState {
            ready: BTreeMap::new(),
            sequence: 0,
            new_work_served: None,
            in_progress: BTreeSet::new(),
            waiting: HashMap::new(),
            running: BTreeMap::new(),
            timers: BTreeSet::new(),
            timer_of: HashMap::new(),
            closed: false,
        };
        Self { state: Mutex::new(state), changed: Notify::new(), metrics }
    }

    pub(super) fn add(&self, key: K) {
        let mut state = self.state.lock();
        if !state.closed {
            self.enqueue(&mut state, key, Priority::New, Instant::now());
        }
    }

    /// Like `add`, for work in progress, which even a closed queue accepts.
    pub(super) fn resume(&self, key: K) {
        self.enqueue(&mut self.state.lock(), key, Priority::InProgress, Instant::now());
    }

    /// Waits for a key, which counts as running until `done`. Only one task may call this.
    pub(super) async fn take(&self) -> K {
        loop {
            match self.try_take(Instant::now()) {
                Ok(key) => return key,
                Err(Some(timer)) => {
                    drop(tokio::time::timeout_at(timer, self.changed.notified()).await)
                }
                Err(None) => self.changed.notified().await,
            }
        }
    }

    /// Ends a key's reconcile, and replaces its requeue timer.
    pub(super) fn done(&self, key: K, requeue: Option<Instant>, next_priority: Priority) {
        let mut state = self.state.lock();
        match next_priority {
            Priority::InProgress => state.in_progress.insert(key.clone()),
            Priority::New => state.in_progress.remove(&key),
        };
        if let Some(since) = state.running.remove(&key) {
            self.metrics.working.observe(since.elapsed().as_secs_f64());
        }
        if let Some(earlier) = state.timer_of.remove(&key) {
            state.timers.remove(&(earlier, key.clone()));
        }
        if let Some(requeue) = requeue {
            state.timers.insert((requeue, key.clone()));
            state.timer_of.insert(key.clone(), requeue);
        }
        // A key enqueued while it ran goes to the back, so that a busy key cannot starve the
        // others.
        if let Some(((priority, _), since)) = state.waiting.remove(&key) {
            state.push_back(key, priority, since);
        }
        self.changed.notify_one();
    }

    /// Drops the ready keys, and accepts no new work.
    pub(super) fn close(&self) {
        let mut state = self.state.lock();
        state.closed = true;
        while let Some((_, key)) = state.ready.pop_first() {
            state.waiting.remove(&key);
        }
    }

    pub(super) fn is_idle(&self) -> bool {
        let state = self.state.lock();
        state.waiting.is_empty() && state.running.is_empty()
    }

    /// Brings the gauges up to date.
    pub(super) fn measure(&self) {
        let state = self.state.lock();
        let ages = || state.running.values().map(|since| since.elapsed().as_secs_f64());
        self.metrics.depth.set(state.waiting.len() as f64);
        self.metrics.unfinished.set(ages().fold(0.0, |sum, age| sum + age));
        self.metrics.longest.set(ages().fold(0.0, f64::max));
    }

    /// The next key, or else when the next timer is due.
    fn try_take(&self, now: Instant) -> Result<K, Option<Instant>> {
        let mut state = self.state.lock();
        while state.timers.first().is_some_and(|(due, _)| *due <= now)
            && let Some((due, key)) = state.timers.pop_first()
        {
            state.timer_of.remove(&key);
            if !state.closed {
                self.metrics.timers.inc();
                self.enqueue(&mut state, key, Priority::New, due);
            }
        }
        let key = state.pop_next(now).ok_or_else(|| state.timers.first().map(|timer| timer.0))?;
        if let Some((_, since)) = state.waiting.remove(&key) {
            self.metrics.waiting.observe(now.duration_since(since).as_secs_f64());
        }
        state.running.insert(key.clone(), now);
        Ok(key)
    }

    fn enqueue(&self, state: &mut QueueState<K>, key: K, priority: Priority, mut since: Instant) {
        match state.waiting.get(&key).copied() {
            Some(((earlier, _), _)) if earlier <= priority => return,
            Some((position, earlier)) => {
                state.ready.remove(&position);
                since = earlier;
            }
            None => self.metrics.adds.inc(),
        }
        if state.push_back(key, priority, since) {
            self.changed.notify_one();
        }
    }
}

impl<K: Clone + Ord + Hash> QueueState<K> {
    fn pop_next(&mut self, now: Instant) -> Option<K> {
        let new = self.ready.range((Priority::New, 0)..).next().map(|(position, _)| *position);
        let served = self.new_work_served.get_or_insert(now);
        let is_overdue = now.duration_since(*served) >= NEW_WORK_PERIOD;
        let first = self.ready.first_key_value().map(|(position, _)| *position);
        let position = new.filter(|_| is_overdue).or(first);
        if new.is_none() || position == new {
            *served = now;
        }
        self.ready.remove(&position?)
    }

    /// Returns whether the key can be taken now, which it cannot while it is running.
    fn push_back(&mut self, key: K, priority: Priority, since: Instant) -> bool {
        self.sequence += 1;
        let position = (
            if self.in_progress.contains(&key) { Priority::InProgress } else { priority },
            self.sequence,
        );
        self.waiting.insert(key.clone(), (position, since));
        !self.running.contains_key(&key) && self.ready.insert(position, key).is_none()
    }
}

#[cfg(test)]
mod tests;
