//! Reads and sets Node conditions.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::NodeCondition;
use mcm_api::keys::node_condition;

use crate::object::time::stamp;
use crate::object::{CachedCondition, Node};

pub(crate) const READY: &str = "Ready";

/// A condition of a Node, or its copy in a Machine's status.
pub(crate) trait AnyCondition {
    fn kind(&self) -> &str;
    fn status(&self) -> &str;
    fn reason(&self) -> Option<&str>;
}

macro_rules! any_condition {
    ($($type:ty),+) => {$(
        impl AnyCondition for $type {
            fn kind(&self) -> &str {
                &self.type_
            }

            fn status(&self) -> &str {
                &self.status
            }

            fn reason(&self) -> Option<&str> {
                self.reason.as_deref()
            }
        }
    )+};
}

any_condition!(CachedCondition, NodeCondition);

pub(crate) fn of(node: &Node) -> &[CachedCondition] {
    &node.status.conditions
}

pub(crate) fn find<'a>(node: &'a Node, kind: &str) -> Option<&'a CachedCondition> {
    of(node).iter().find(|condition| condition.type_ == kind)
}

pub(crate) fn is_ready(node: &Node) -> bool {
    find(node, READY).is_some_and(|ready| ready.status == "True")
}

/// The reason of the `InPlaceUpdate` condition, which says how far the update has come.
pub(crate) fn update_reason<C: AnyCondition>(conditions: &[C]) -> Option<&str> {
    conditions.iter().find(|c| c.kind() == node_condition::IN_PLACE_UPDATE)?.reason()
}

/// Whether the lists differ in more than heartbeat times, messages and reasons. Only the reason of
/// the in-place update condition counts, because it carries that update's state.
pub(crate) fn differ<C: AnyCondition>(a: &[C], b: &[C]) -> bool {
    let alike = |x: &C, y: &C| {
        (x.kind(), x.status()) == (y.kind(), y.status())
            && (x.kind() != node_condition::IN_PLACE_UPDATE || x.reason() == y.reason())
    };
    let within = |some: &[C], all: &[C]| some.iter().all(|x| all.iter().any(|y| alike(x, y)));
    !within(a, b) || !within(b, a)
}

/// Whether a Node with these conditions is healthy: `Ready` is `True` or absent, and each
/// type in the comma-separated list `bad` is `False` or absent. No conditions at all is unhealthy.
pub(crate) fn are_healthy<C: AnyCondition>(conditions: &[C], bad: &str) -> bool {
    !conditions.is_empty() && offending(conditions, bad).next().is_none()
}

pub(crate) fn offending<'a, C: AnyCondition>(
    conditions: &'a [C],
    bad: &'a str,
) -> impl Iterator<Item = &'a C> {
    conditions.iter().filter(move |condition| {
        (condition.kind() == READY && condition.status() != "True")
            || (condition.status() != "False"
                && bad.split(',').any(|kind| kind == condition.kind()))
    })
}

/// Lists the conditions that make a Node unhealthy, for a status message.
pub(crate) fn complaints<C: AnyCondition>(conditions: &[C], bad: &str) -> String {
    let each = offending(conditions, bad).map(|condition| match condition.reason() {
        None | Some("") => format!("{}={}", condition.kind(), condition.status()),
        Some(reason) => format!("{}={} ({reason})", condition.kind(), condition.status()),
    });
    let all = each.collect::<Vec<_>>().join(", ");
    if all.is_empty() { "none reported".to_owned() } else { super::description::quote(&all) }
}

/// Sets a condition of ours. Its transition time moves with its status or reason.
pub(crate) fn set(
    node: &mut Node,
    kind: &str,
    status: bool,
    reason: &str,
    message: &str,
    now: Timestamp,
) {
    let status = if status { "True" } else { "False" };
    let conditions = &mut node.status.conditions;
    let mut wanted = CachedCondition {
        type_: kind.into(),
        status: status.into(),
        reason: Some(reason.into()),
        message: (!message.is_empty()).then(|| message.into()),
        last_heartbeat_time: (kind != node_condition::IN_PLACE_UPDATE).then(|| stamp(now)),
        last_transition_time: Some(stamp(now)),
    };
    match conditions.iter_mut().find(|condition| condition.type_ == kind) {
        Some(stored) if (&stored.status, &stored.reason) != (&wanted.status, &wanted.reason) => {
            *stored = wanted;
        }
        Some(stored) if stored.message.as_deref().unwrap_or_default() != message => {
            wanted.last_transition_time = stored.last_transition_time.take();
            *stored = wanted;
        }
        Some(_) => {}
        None => conditions.push(wanted),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// From `Type=Status` or `Type=Status/Reason`.
    fn list(texts: &[&str]) -> Vec<NodeCondition> {
        let parse = |text: &&str| {
            let mut parts = text.split(['=', '/']).map(str::to_owned);
            let (type_, status) = (parts.next().unwrap(), parts.next().unwrap());
            NodeCondition { type_, status, reason: parts.next(), ..NodeCondition::default() }
        };
        texts.iter().map(parse).collect()
    }

    #[test]
    fn health_needs_readiness_and_no_bad_condition() {
        for (conditions, want) in [
            (&["Ready=True", "DiskPressure=False"][..], true),
            (&["Ready=True", "MemoryPressure=True"], true),
            (&["DiskPressure=False"], true),
            (&["Ready=True", "KernelDeadlock=True"], true),
            (&["Ready=True", "DiskPressure=True"], false),
            (&["Ready=True", "DiskPressure=Unknown"], false),
            (&["Ready=Unknown"], false),
            (&[], false),
        ] {
            let healthy = are_healthy(&list(conditions), "DiskPressure, KernelDeadlock");
            assert_eq!(healthy, want, "{conditions:?}");
        }
    }

    #[test]
    fn only_types_statuses_and_the_update_reason_count_as_a_change() {
        let stored = list(&["Ready=True/A", "InPlaceUpdate=True/A"]);
        for (current, want) in [
            (&["InPlaceUpdate=True/A", "Ready=True/B"][..], false),
            (&["Ready=False/A", "InPlaceUpdate=True/A"], true),
            (&["Ready=True/A", "InPlaceUpdate=True/B"], true),
            (&["Ready=True/A"], true),
        ] {
            assert_eq!(differ(&stored, &list(current)), want, "{current:?}");
        }
    }
}
