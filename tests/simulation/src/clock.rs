//! Virtual time: a monotonic clock with an agenda, and a wall clock that may step.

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
    leapt: Millis,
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

    /// The wall clock as an API server stores it.
    pub(crate) fn stamp(&self) -> String {
        self.skewed_stamp(0)
    }

    /// The same, by a clock that is this far ahead.
    pub(crate) fn skewed_stamp(&self, skew: Millis) -> String {
        Timestamp::from_second((self.wall() + skew) / SECOND).unwrap_or(Timestamp::MAX).to_string()
    }

    /// The latest time that the wall clock has shown.
    pub(crate) fn highest(&self) -> Millis {
        self.wall().max(self.highest_before_step)
    }

    /// The most time that can seem to have passed: steps count only when they go forward.
    pub(crate) fn apparent(&self) -> Millis {
        self.elapsed + self.leapt
    }

    pub(crate) fn step(&mut self, by: Millis) {
        self.highest_before_step = self.highest();
        self.offset += by;
        self.leapt += by.max(0);
    }
}

/// Names an entry of an [`Agenda`].
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Ticket(Millis, u64);

/// What will happen, in order of time and then of entry.
pub(crate) struct Agenda<T> {
    entries: BTreeMap<Ticket, T>,
    issued: u64,
}

impl<T> Agenda<T> {
    pub(crate) fn new() -> Self {
        Self { entries: BTreeMap::new(), issued: 0 }
    }

    pub(crate) fn add(&mut self, at: Millis, entry: T) -> Ticket {
        self.issued += 1;
        let ticket = Ticket(at, self.issued);
        self.entries.insert(ticket, entry);
        ticket
    }

    pub(crate) fn cancel(&mut self, ticket: Option<Ticket>) {
        if let Some(ticket) = ticket {
            self.entries.remove(&ticket);
        }
    }

    pub(crate) fn next_until(&mut self, end: Millis) -> Option<(Millis, T)> {
        let entry = self.entries.first_entry().filter(|entry| entry.key().0 <= end)?;
        Some((entry.key().0, entry.remove()))
    }
}
