//! What a controller tells people: Events and measurements.

use super::Sample;
use crate::object::{Meta, ObjectRef, Typed};

/// An Event or a metric sample. Reporting it may fail or lag, and never holds up a reconcile.
#[derive(Clone, Debug, PartialEq)]
pub enum Notice {
    Event(Event),
    /// Adds to a counter, or sets a gauge.
    Sample(Sample),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Event {
    pub object: ObjectRef,
    pub uid: String,
    /// Whether its type is `Warning` rather than `Normal`.
    pub warning: bool,
    /// The cause, as one word.
    pub reason: &'static str,
    /// The cause, for people.
    pub message: String,
}

impl Event {
    pub(crate) fn normal<K: Typed>(
        object: &K,
        reason: &'static str,
        message: impl Into<String>,
    ) -> Self {
        let (object, uid) = (ObjectRef::of(object), object.id().to_owned());
        Self { object, uid, warning: false, reason, message: message.into() }
    }

    pub(crate) fn warning<K: Typed>(
        object: &K,
        reason: &'static str,
        message: impl Into<String>,
    ) -> Self {
        Self { warning: true, ..Self::normal(object, reason, message) }
    }
}

impl From<Event> for Notice {
    fn from(event: Event) -> Self {
        Self::Event(event)
    }
}

impl From<Sample> for Notice {
    fn from(sample: Sample) -> Self {
        Self::Sample(sample)
    }
}
