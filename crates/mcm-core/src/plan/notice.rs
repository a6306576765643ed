//! What a controller tells people: Events, measurements and the lines of a VM's life.

use mcm_api::text::escape_within;

use super::Sample;
use crate::object::{ObjectRef, Typed};

/// A longer message of an Event is cut, so that no text of others can make the write fail.
const MAX_MESSAGE_BYTES: usize = 4096;

/// An Event, a metric sample or a line of the log. Reporting it may fail or lag, and never holds up
/// a reconcile.
#[derive(Clone, Debug, PartialEq)]
pub enum Notice {
    Event(Event),
    /// Adds to a counter, or sets a gauge.
    Sample(Sample),
    Lifecycle(Box<LifecycleLine>),
}

/// What has happened to a VM, for the log.
#[derive(Clone, Debug, PartialEq)]
pub struct LifecycleLine {
    pub stage: VmStage,
    /// The Machine, or the class of an orphan.
    pub object: ObjectRef,
    /// For an orphan, the name under which the driver lists it.
    pub machine: String,
    /// This and the provider ID are empty if they are not known.
    pub node: String,
    pub provider_id: String,
    pub reason: &'static str,
    /// The driver's error, without secrets.
    pub error: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum VmStage {
    Created,
    /// A Machine has taken a VM that this process did not create for it.
    Adopted,
    Joined,
    Drained {
        forced: bool,
    },
    Deleted,
    /// A deletion has found that the VM no longer exists.
    Gone,
    DeletionFailed,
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
        // `kubectl describe` prints most characters as they are.
        let message = escape_within(&message.into(), MAX_MESSAGE_BYTES);
        Self { object, uid, warning: false, reason, message }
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

impl From<LifecycleLine> for Notice {
    fn from(line: LifecycleLine) -> Self {
        Self::Lifecycle(Box::new(line))
    }
}

impl From<Sample> for Notice {
    fn from(sample: Sample) -> Self {
        Self::Sample(sample)
    }
}
