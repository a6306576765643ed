//! The spans that give a log line the kind, namespace and name of its object.
//!
//! None of them has a parent, so a line has the fields of the innermost one only.

use mcm_core::{CallPurpose, DisruptionReason, Key, Side, Step};
use tracing::Span;
use tracing::field::debug;

pub(super) const NAME: &str = "object";

/// `namespace` is empty for a cluster-scoped object, whose lines then have no such field.
pub(crate) fn of_object(kind: &str, namespace: &str, name: &str) -> Span {
    new(kind, namespace, name, None, None)
}

/// For a list that `key` has planned or, with a `purpose`, for its driver call.
pub(crate) fn of_key(key: &Key, control_namespace: &str, purpose: Option<CallPurpose>) -> Span {
    let Some(kind) = key.queue.subject() else { return Span::none() };
    let namespace = if kind.side() == Side::Control { control_namespace } else { "" };
    new(&kind.resource().kind, namespace, &key.name, purpose, None)
}

/// A list has no object, and so no span.
pub(crate) fn of_step(step: &Step) -> Span {
    let Some(object) = step.request().object() else { return Span::none() };
    new(&object.kind.resource().kind, &object.namespace, &object.name, None, step.disruption())
}

fn new(
    kind: &str,
    namespace: &str,
    name: &str,
    purpose: Option<CallPurpose>,
    reason: Option<DisruptionReason>,
) -> Span {
    let namespace = Some(namespace).filter(|it| !it.is_empty());
    let (purpose, reason) = (purpose.map(debug), reason.map(debug));
    tracing::info_span!(parent: None, NAME, kind, namespace, name, purpose, reason)
}
