//! Virtual time: a monotonic clock with a queue of tasks, and a wall clock that may step.

use std::collections::BTreeMap;

use jiff::Timestamp;

/// A point on the monotonic clock, or a span, in milliseconds.
pub(crate) type Millis = i64;

pub(crate) const SECOND: Millis = 1000;
pub(crate) const MINUTE: Millis = 60 * SECOND;
/// 2030-01-01T00:00:00Z.
const START: Millis = 1_893_456_000 * SECOND;

#[derive(Default)]
pub(crate) struct Clock {
    pub(crate) elapsed: Millis,
    offset: Millis,
    forward_steps: Millis,
    highest_before_step: Millis,
}

impl Clock {
    /// In milliseconds since 1970.
    pub(crate) fn wall(&self) -> Millis {
        START + self.elapsed + self.offset
    }

    pub(crate) fn timestamp(&self) -> Timestamp {
        Timestamp::from_millisecond(self.wall()).unwrap_or(Timestamp::MAX)
    }

    /// The wall clock as a Kubernetes timestamp, by a clock that is `skew` ahead.
    pub(crate) fn stamp(&self, skew: Millis) -> String {
        Timestamp::from_second((self.wall() + skew) / SECOND).unwrap_or(Timestamp::MAX).to_string()
    }

    /// The latest time that the wall clock has shown.
    pub(crate) fn highest(&self) -> Millis {
        self.wall().max(self.highest_before_step)
    }

    /// The *apparent* clock: the monotonic one plus all forward steps of the wall clock. No
    /// controller can believe that more time has passed.
    pub(crate) fn apparent(&self) -> Millis {
        self.elapsed + self.forward_steps
    }

    pub(crate) fn step(&mut self, by: Millis) {
        self.highest_before_step = self.highest();
        self.offset += by;
        self.forward_steps += by.max(0);
    }
}

/// Identifies an entry of a [`TaskQueue`], so that it can be cancelled.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct TaskId(Millis, u64);

/// Scheduled tasks, ordered by time and then by insertion.
pub(crate) struct TaskQueue<T> {
    entries: BTreeMap<TaskId, T>,
    issued: u64,
}

impl<T> TaskQueue<T> {
    pub(crate) fn new() -> Self {
        Self { entries: BTreeMap::new(), issued: 0 }
    }

    pub(crate) fn add(&mut self, at: Millis, entry: T) -> TaskId {
        self.issued += 1;
        let id = TaskId(at, self.issued);
        self.entries.insert(id, entry);
        id
    }

    pub(crate) fn cancel(&mut self, id: Option<TaskId>) {
        if let Some(id) = id {
            self.entries.remove(&id);
        }
    }

    pub(crate) fn next_until(&mut self, end: Millis) -> Option<(Millis, T)> {
        let entry = self.entries.first_entry().filter(|entry| entry.key().0 <= end)?;
        Some((entry.key().0, entry.remove()))
    }
}
