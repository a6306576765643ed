//! Rate-limits status writes, so that a burst of changes costs one write and none waits for long.

use jiff::{SignedDuration, Timestamp};

use crate::object::time::{after, seconds};
use crate::plan::{Plan, Step};

const MIN_INTERVAL: SignedDuration = seconds(1);
const MAX_DELAY: SignedDuration = seconds(5);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Urgency {
    /// Other writes are under way and will change the status again, so wait up to `MAX_DELAY`.
    Deferred,
    /// Only counts have changed, so leave `MIN_INTERVAL` since the last write.
    Throttled,
    Immediate,
}

#[derive(Default)]
pub(super) struct StatusThrottle {
    written: Option<Timestamp>,
    pending_since: Option<Timestamp>,
}

impl StatusThrottle {
    /// Plans the status write, if there is one, or requeues for when it is due. Only then is it
    /// worked out: most reconciles of a busy pool change the status.
    pub(super) fn schedule(
        &mut self,
        write: Option<impl FnOnce() -> Option<Step>>,
        urgency: Urgency,
        now: Timestamp,
        plan: &mut Plan,
    ) {
        let Some(write) = write else {
            self.pending_since = None;
            return;
        };
        let pending_since = *self.pending_since.get_or_insert(now);
        let due = match urgency {
            Urgency::Deferred => Some(after(pending_since, MAX_DELAY)),
            Urgency::Throttled => self.written.map(|written| after(written, MIN_INTERVAL)),
            Urgency::Immediate => None,
        };
        // A time beyond `MAX_DELAY` means that the clock has stepped back, so write now.
        match due.filter(|due| now < *due && *due <= after(now, MAX_DELAY)) {
            Some(due) => plan.requeue_at(due),
            None if plan.stop_for(write()).is_continue() => self.pending_since = None,
            None => {}
        }
    }

    pub(super) fn note_write(&mut self, now: Timestamp) {
        *self = Self { written: Some(now), pending_since: None };
    }
}
