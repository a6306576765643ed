//! Requests to an API server, and how they can end.

use std::fmt;

use jiff::Timestamp;
use serde_json::Value;

use crate::object::{Kind, Object, ObjectRef, Scope};

/// One request to an API server. Neither its `Display` nor its `Debug` form shows a secret.
#[derive(Clone, PartialEq)]
pub enum Request {
    /// A live read of one object.
    Get(ObjectRef),
    /// A live, consistent list.
    List(Scope),
    /// Creates an object under a name that the caller has chosen, so repeating it is safe.
    Create { object: ObjectRef, body: Value },
    /// A JSON merge patch.
    Patch {
        object: ObjectRef,
        /// Whether the patch goes to the `status` subresource.
        status: bool,
        /// The changes, with the object's UID and resource version as preconditions. In a status
        /// patch, the API server checks only the version.
        body: Value,
    },
    Delete {
        object: ObjectRef,
        /// The `DeleteOptions`, with at least the object's UID as a precondition.
        body: Value,
    },
    Evict {
        object: ObjectRef,
        /// The `Eviction`, with the pod's UID as a precondition.
        body: Value,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Verb {
    Get,
    List,
    Create,
    Patch,
    PatchStatus,
    Delete,
    Evict,
}

impl Request {
    /// The kind of object that the request is about.
    pub fn kind(&self) -> Kind {
        match self {
            Self::List(scope) => scope.kind(),
            Self::Get(object)
            | Self::Create { object, .. }
            | Self::Patch { object, .. }
            | Self::Delete { object, .. }
            | Self::Evict { object, .. } => object.kind,
        }
    }

    /// The object that the request is about, unless it is a list.
    pub fn object(&self) -> Option<&ObjectRef> {
        match self {
            Self::List(_) => None,
            Self::Get(object)
            | Self::Create { object, .. }
            | Self::Patch { object, .. }
            | Self::Delete { object, .. }
            | Self::Evict { object, .. } => Some(object),
        }
    }

    pub fn is_read(&self) -> bool {
        matches!(self, Self::Get(_) | Self::List(_))
    }

    /// The same write, for the version of its object that an earlier write has returned. That one
    /// must have had this one's preconditions. A write to another object stays as it is.
    #[must_use]
    pub fn at_version_of(&self, written: &Object) -> Self {
        let mut request = self.clone();
        let preconditions = match &mut request {
            Self::Patch { body, .. } => body.get_mut("metadata"),
            Self::Delete { body, .. } => body.get_mut("preconditions"),
            _ => None,
        };
        if let Some(Value::Object(preconditions)) = preconditions
            && preconditions.get("uid").is_some_and(|uid| uid == written.uid())
            && let Some(version) = preconditions.get_mut("resourceVersion")
        {
            *version = written.metadata().resource_version.clone().into();
        }
        request
    }

    /// The UID of the object that a deletion or eviction is meant for.
    pub(crate) fn victim(&self) -> Option<&str> {
        let options = match self {
            Self::Delete { body, .. } => body,
            Self::Evict { body, .. } => body.get("deleteOptions")?,
            _ => return None,
        };
        options.pointer("/preconditions/uid")?.as_str()
    }

    pub(crate) fn verb(&self) -> Verb {
        match self {
            Self::Get(_) => Verb::Get,
            Self::List(_) => Verb::List,
            Self::Create { .. } => Verb::Create,
            Self::Patch { status: false, .. } => Verb::Patch,
            Self::Patch { status: true, .. } => Verb::PatchStatus,
            Self::Delete { .. } => Verb::Delete,
            Self::Evict { .. } => Verb::Evict,
        }
    }
}

impl fmt::Display for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Get(object) => write!(f, "get {object}"),
            Self::List(scope) => match scope.label_selector().or(scope.field_selector()) {
                Some(selector) => write!(f, "list {:?} where {selector}", scope.kind()),
                None => write!(f, "list {:?}", scope.kind()),
            },
            Self::Create { object, .. } => write!(f, "create {object}"),
            Self::Patch { object, status: false, .. } => write!(f, "patch {object}"),
            Self::Patch { object, status: true, .. } => write!(f, "patch the status of {object}"),
            Self::Delete { object, .. } => write!(f, "delete {object}"),
            Self::Evict { object, .. } => write!(f, "evict {object}"),
        }
    }
}

impl fmt::Debug for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            // Only the history's Secret is patched in more than its finalizers.
            Self::Patch { body, .. } => write!(f, "{self}: {body}"),
            _ => write!(f, "{self}"),
        }
    }
}

/// An API request of ours that has been answered.
#[derive(Clone, Copy)]
pub(crate) struct Completion<'a> {
    pub(crate) request: &'a Request,
    pub(crate) outcome: &'a Result<Reply, ApiError>,
    pub(crate) now: Timestamp,
}

#[derive(Clone, Debug)]
pub enum Reply {
    /// The object as it now stands. After a deletion, finalizers or a grace period hold it.
    Object(Object),
    /// Every object in the scope of a list.
    List(Vec<Object>),
    /// A `Status` of success: the object is deleted, or its eviction is accepted.
    Done,
}

/// Why a request failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// The API server itself says that this very object does not exist. No other 404 is this.
    NotFound,
    /// An object with the name exists.
    AlreadyExists,
    /// A precondition does not hold.
    Conflict,
    /// Status 429: a disruption budget, or an overloaded server.
    TooManyRequests,
    /// Any other rejection. The request had no effect.
    Rejected,
    /// No answer, or a server error. The request may have taken effect.
    InDoubt,
}

/// What the API server's answer says beyond its status code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Detail {
    /// A disruption budget allows no eviction at present.
    DisruptionBudget,
    /// More than one disruption budget selects the pod, which rules out its eviction.
    SeveralBudgets,
    /// The namespace is being deleted, and takes no new object, not even an eviction.
    NamespaceTerminating,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct ApiError {
    /// The class of the error, on which a reconcile acts.
    pub cause: Cause,
    /// A finer reason, if the answer gives one that we know.
    pub detail: Option<Detail>,
    /// The message for logs, statuses and Events.
    pub message: String,
}

impl ApiError {
    pub fn new(cause: Cause, message: impl Into<String>) -> Self {
        Self { cause, detail: None, message: message.into() }
    }

    #[must_use]
    pub fn with_detail(self, detail: impl Into<Option<Detail>>) -> Self {
        Self { detail: detail.into(), ..self }
    }
}
