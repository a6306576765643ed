//! Puts into words what a dry run does not do.

use mcm_core::{Call, Event, Request};
use serde_json::Value;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Sort {
    Create,
    Patch,
    Delete,
    Evict,
    Call,
    Event,
}

impl Sort {
    pub(super) const ALL: [Self; 6] =
        [Self::Create, Self::Patch, Self::Delete, Self::Evict, Self::Call, Self::Event];

    pub(super) fn label(self) -> &'static str {
        match self {
            Self::Create => "create",
            Self::Patch => "patch",
            Self::Delete => "delete",
            Self::Evict => "evict",
            Self::Call => "call",
            Self::Event => "event",
        }
    }
}

pub(super) struct Action {
    pub(super) sort: Sort,
    /// Continues "would". It has no secret: the body of a new object is never shown.
    pub(super) text: String,
    /// The same whenever this action is planned again.
    pub(super) identity: String,
}

impl Action {
    pub(super) fn write(request: &Request) -> Self {
        match request {
            // Each plan may draw another name.
            Request::Create { object, .. } => Self {
                sort: Sort::Create,
                text: request.to_string(),
                identity: format!("{:?}", object.kind),
            },
            // A Secret is only ever patched in its finalizers.
            Request::Patch { body, .. } => {
                Self::new(Sort::Patch, format!("{request}: {}", without_preconditions(body)))
            }
            Request::Evict { .. } => Self::new(Sort::Evict, request.to_string()),
            _ => Self::new(Sort::Delete, request.to_string()),
        }
    }

    pub(super) fn call(call: &Call) -> Self {
        let text = match call {
            Call::DeleteMachine(permit) if !permit.machine().spec.provider_id.is_empty() => {
                format!("call {call} for the VM {}", permit.machine().spec.provider_id)
            }
            _ => format!("call {call}"),
        };
        Self::new(Sort::Call, text)
    }

    pub(super) fn event(event: &Event) -> Self {
        let Event { object, reason, message, .. } = event;
        let type_ = if event.warning { "Warning" } else { "Normal" };
        Self::new(Sort::Event, format!("record the {type_} Event {reason} on {object}: {message}"))
    }

    fn new(sort: Sort, text: String) -> Self {
        Self { sort, identity: without_times(&text), text }
    }
}

fn without_preconditions(patch: &Value) -> Value {
    let mut patch = patch.clone();
    if let Some(members) = patch.as_object_mut()
        && let Some(Value::Object(metadata)) = members.get_mut("metadata")
    {
        metadata.retain(|key, _| key != "uid" && key != "resourceVersion");
        if metadata.is_empty() {
            members.remove("metadata");
        }
    }
    patch
}

/// Each plan stamps its own time on what it writes.
fn without_times(text: &str) -> String {
    let pieces = text.split_inclusive(|c| !matches!(c, '0'..='9' | '-' | 'T' | ':' | '.'));
    pieces.filter(|piece| piece.matches(':').count() < 2).collect()
}
