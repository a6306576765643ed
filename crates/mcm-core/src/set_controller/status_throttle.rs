//! When to write a status, so that a burst of changes costs one write and none is starved.

use jiff::{SignedDuration, Timestamp};

use crate::object::time::{after, seconds};
use crate::plan::{Plan, Step};

const BETWEEN_COUNTS: SignedDuration = seconds(1);
const LONGEST_DELAY: SignedDuration = seconds(5);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Haste {
    /// Other work is under way, and will change the status again.
    AfterWork,
    /// Only counts have changed.
    Paced,
    AtOnce,
}

#[derive(Default)]
pub(super) struct StatusThrottle {
    written: Option<Timestamp>,
    owed_since: Option<Timestamp>,
}

impl StatusThrottle {
    /// Plans the status write, if there is one, or a wake-up for when it is due.
    pub(super) fn admit(
        &mut self,
        write: Option<Step>,
        haste: Haste,
        now: Timestamp,
        plan: &mut Plan,
    ) {
        if write.is_none() {
            self.owed_since = None;
            return;
        }
        let owed_since = *self.owed_since.get_or_insert(now);
        let due = match haste {
            Haste::AfterWork => Some(after(owed_since, LONGEST_DELAY)),
            Haste::Paced => self.written.map(|written| after(written, BETWEEN_COUNTS)),
            Haste::AtOnce => None,
        };
        // A time further off means that the clock has stepped back.
        match due.filter(|due| now < *due && *due <= after(now, LONGEST_DELAY)) {
            Some(due) => plan.requeue_at(due),
            None => plan.steps.extend(write),
        }
    }

    pub(super) fn note_write(&mut self, now: Timestamp) {
        *self = Self { written: Some(now), owed_since: None };
    }
}
