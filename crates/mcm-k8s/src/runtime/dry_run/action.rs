//! Describes the actions that a dry run skips.

use mcm_core::{Call, Event, Request, Step};
use serde_json::Value;
use strum::{AsRefStr, EnumIter};
use tracing::Span;

use crate::telemetry::span;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, AsRefStr, EnumIter)]
#[strum(serialize_all = "lowercase")]
pub(super) enum ActionType {
    Create,
    Patch,
    Delete,
    Evict,
    Call,
    Event,
}

pub(super) struct Action {
    pub(super) type_: ActionType,
    /// Follows "would" in the log. It has no secret: the body of a new object is never shown.
    pub(super) text: String,
    /// Equal whenever the same action is planned again.
    pub(super) identity: String,
    pub(super) span: Span,
    pub(super) is_destructive: bool,
}

impl Action {
    pub(super) fn step(step: &Step) -> Self {
        let action = Self::write(step.request()).in_span(span::of_step(step));
        Self { is_destructive: step.is_destructive(), ..action }
    }

    pub(super) fn write(request: &Request) -> Self {
        match request {
            // Each plan generates another random name, so only the kind identifies a creation.
            Request::Create { object, .. } => Self {
                identity: format!("{:?}", object.kind),
                ..Self::new(ActionType::Create, request.to_string())
            },
            // The body is safe to log, because a Secret is only ever patched in its finalizers.
            Request::Patch { body, .. } => {
                Self::new(ActionType::Patch, format!("{request}: {}", without_preconditions(body)))
            }
            Request::Evict { .. } => Self::new(ActionType::Evict, request.to_string()),
            _ => Self::new(ActionType::Delete, request.to_string()),
        }
    }

    pub(super) fn call(call: &Call) -> Self {
        let text = match call {
            Call::DeleteMachine(permit) if !permit.machine().spec.provider_id.is_empty() => {
                format!("call {call} for the VM {}", permit.machine().spec.provider_id)
            }
            _ => format!("call {call}"),
        };
        let is_destructive = matches!(call, Call::DeleteMachine(_));
        Self { is_destructive, ..Self::new(ActionType::Call, text) }
    }

    pub(super) fn event(event: &Event) -> Self {
        let Event { object, reason, message, .. } = event;
        let type_ = if event.warning { "Warning" } else { "Normal" };
        let text = format!("record the {type_} Event {reason} on {object}: {message}");
        let span = span::of_object(&object.kind.resource().kind, &object.namespace, &object.name);
        Self::new(ActionType::Event, text).in_span(span)
    }

    pub(super) fn in_span(self, span: Span) -> Self {
        Self { span, ..self }
    }

    fn new(type_: ActionType, text: String) -> Self {
        Self {
            type_,
            identity: without_times(&text),
            text,
            span: Span::none(),
            is_destructive: false,
        }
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

/// Removes timestamps, which differ between plans of the same write.
fn without_times(text: &str) -> String {
    let pieces = text.split_inclusive(|c| !matches!(c, '0'..='9' | '-' | 'T' | ':' | '.'));
    pieces.filter(|piece| piece.matches(':').count() < 2).collect()
}
