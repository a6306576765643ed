//! Keys that wait for a worker, now or at some later time.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

use crate::telemetry::metrics::QueueMetrics;

/// Holds each key at most once, and never hands out a key that is being worked on.
pub(super) struct WorkQueue<K> {
    state: Mutex<State<K>>,
    changed: Notify,
    metrics: QueueMetrics,
}

/// New work gets a turn this often, however much has begun.
const NEW_WORK_PERIOD: Duration = Duration::from_millis(500);

/// Work that has begun goes first, so that few drains and their watches are open at once.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Work {
    Begun,
    New,
}

type Ticket = (Work, u64);

struct State<K> {
    /// The waiting keys that are not running, in order.
    line: BTreeMap<Ticket, K>,
    tickets: u64,
    /// When new work last had a turn, or none was waiting.
    new_work_served: Option<Instant>,
    /// The keys whose last turn left their work begun.
    midway: BTreeSet<K>,
    /// Since when each key has waited. One that is also running gets in line when it is done.
    waiting: BTreeMap<K, (Ticket, Instant)>,
    running: BTreeMap<K, Instant>,
    timers: BTreeSet<(Instant, K)>,
    timer_of: BTreeMap<K, Instant>,
    closed: bool,
}

impl<K: Clone + Ord> WorkQueue<K> {
    pub(super) fn new(metrics: QueueMetrics) -> Self {
        let state = State {
            line: BTreeMap::new(),
            tickets: 0,
            new_work_served: None,
            midway: BTreeSet::new(),
            waiting: BTreeMap::new(),
            running: BTreeMap::new(),
            timers: BTreeSet::new(),
            timer_of: BTreeMap::new(),
            closed: false,
        };
        Self { state: Mutex::new(state), changed: Notify::new(), metrics }
    }

    pub(super) fn add(&self, key: K) {
        let mut state = self.state.lock();
        if !state.closed {
            self.enqueue(&mut state, key, Work::New, Instant::now());
        }
    }

    /// Like `add`, for the rest of work that has begun, which even a closed queue takes.
    pub(super) fn resume(&self, key: K) {
        self.enqueue(&mut self.state.lock(), key, Work::Begun, Instant::now());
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

    /// Ends a key's turn, and replaces its timer. `left` is what its next turn counts as.
    pub(super) fn done(&self, key: K, wake: Option<Instant>, left: Work) {
        let mut state = self.state.lock();
        match left {
            Work::Begun => state.midway.insert(key.clone()),
            Work::New => state.midway.remove(&key),
        };
        if let Some(since) = state.running.remove(&key) {
            self.metrics.working.observe(since.elapsed().as_secs_f64());
        }
        if let Some(earlier) = state.timer_of.remove(&key) {
            state.timers.remove(&(earlier, key.clone()));
        }
        if let Some(wake) = wake {
            state.timers.insert((wake, key.clone()));
            state.timer_of.insert(key.clone(), wake);
        }
        // It goes to the back, so that a key that is always woken cannot starve the others.
        if let Some(((work, _), since)) = state.waiting.remove(&key) {
            state.line_up(key, work, since);
        }
        self.changed.notify_one();
    }

    /// Drops the keys that are in line, and takes no new work.
    pub(super) fn close(&self) {
        let mut state = self.state.lock();
        state.closed = true;
        while let Some((_, key)) = state.line.pop_first() {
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
                self.enqueue(&mut state, key, Work::New, due);
            }
        }
        let key =
            state.next_in_line(now).ok_or_else(|| state.timers.first().map(|timer| timer.0))?;
        if let Some((_, since)) = state.waiting.remove(&key) {
            self.metrics.waiting.observe(now.duration_since(since).as_secs_f64());
        }
        state.running.insert(key.clone(), now);
        Ok(key)
    }

    fn enqueue(&self, state: &mut State<K>, key: K, work: Work, mut since: Instant) {
        match state.waiting.get(&key).copied() {
            Some(((earlier, _), _)) if earlier <= work => return,
            Some((ticket, earlier)) => {
                state.line.remove(&ticket);
                since = earlier;
            }
            None => self.metrics.adds.inc(),
        }
        if state.line_up(key, work, since) {
            self.changed.notify_one();
        }
    }
}

impl<K: Clone + Ord> State<K> {
    fn next_in_line(&mut self, now: Instant) -> Option<K> {
        let new = self.line.range((Work::New, 0)..).next().map(|(ticket, _)| *ticket);
        let served = self.new_work_served.get_or_insert(now);
        let is_overdue = now.duration_since(*served) >= NEW_WORK_PERIOD;
        let first = self.line.first_key_value().map(|(ticket, _)| *ticket);
        let ticket = new.filter(|_| is_overdue).or(first);
        if new.is_none() || ticket == new {
            *served = now;
        }
        self.line.remove(&ticket?)
    }

    /// Tells whether the key can be taken now.
    fn line_up(&mut self, key: K, work: Work, since: Instant) -> bool {
        self.tickets += 1;
        let ticket = (if self.midway.contains(&key) { Work::Begun } else { work }, self.tickets);
        self.waiting.insert(key.clone(), (ticket, since));
        !self.running.contains_key(&key) && self.line.insert(ticket, key).is_none()
    }
}

#[cfg(test)]
mod tests;
