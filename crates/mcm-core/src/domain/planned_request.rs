//! Which machines ask for a planned replacement, and which are exempt from planned disruption.

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::Taint;
use mcm_api::keys::annotation::{DO_NOT_DISRUPT, REPLACE};
use mcm_api::{Machine, MachineTemplate};
use sha2::{Digest, Sha256};

use super::conditions;
use super::disruption::Disruption;
use super::pool_settings::{DisruptionSettings, NodeSignal, PlannedCause};
use crate::object::time::after;
use crate::object::{Meta, Node};
use crate::plan::DisruptionReason;

const MAX_REASON_CHARACTERS: usize = 200;

/// Why a machine is to be replaced.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct PlannedRequest {
    pub(crate) cause: PlannedCause,
    /// Continues "The machine is replaced, because ".
    pub(crate) reason: String,
    /// The same without the words that the cause implies.
    detail: String,
}

impl PlannedRequest {
    pub(crate) fn disruption(&self) -> Disruption {
        let reason = match self.cause {
            PlannedCause::Age => DisruptionReason::MaxAge,
            PlannedCause::Notice | PlannedCause::Request => DisruptionReason::Requested,
            PlannedCause::Rollout => DisruptionReason::Rollout,
        };
        Disruption::new(reason, &self.detail)
    }
}

/// Any value but `false` counts: whoever wrote the annotation most likely wanted the machine kept.
pub(crate) fn is_exempt(machine: &Machine, node: Option<&Node>) -> bool {
    let values =
        [machine.annotation(DO_NOT_DISRUPT), node.and_then(|it| it.annotation(DO_NOT_DISRUPT))];
    values.into_iter().flatten().any(|value| !is_false(value))
}

pub(crate) fn is_false(value: &str) -> bool {
    value.trim().eq_ignore_ascii_case("false")
}

/// The value of `replace` on the Machine or its Node. One that the template has put there does not
/// count, since each successor would have it too.
pub(crate) fn replace_value<'a>(
    machine: &'a Machine,
    node: Option<&'a Node>,
    template: &MachineTemplate,
) -> Option<&'a str> {
    let on_node = node.and_then(|node| node.annotation(REPLACE));
    let sources = [
        (machine.annotation(REPLACE), &template.metadata.annotations),
        (on_node, &machine.spec.node_template.metadata.annotations),
    ];
    sources.into_iter().find_map(|(value, templated)| {
        value
            .filter(|value| !is_false(value) && templated.get(REPLACE).is_none_or(|it| it != value))
    })
}

/// The request of `replace-on` or of `replace`, if there is one.
pub(crate) fn by_signal(
    machine: &Machine,
    node: Option<&Node>,
    template: &MachineTemplate,
    settings: &DisruptionSettings,
) -> Option<PlannedRequest> {
    let notice = node.and_then(|node| {
        let signal = settings.replace_on.iter().find(|signal| shows(node, machine, signal))?;
        let reason = match signal {
            NodeSignal::Taint(key) => format!("its Node has the taint {key}"),
            NodeSignal::Condition(kind) => format!("its Node has the condition {kind}"),
        };
        Some(PlannedRequest { cause: PlannedCause::Notice, detail: reason.clone(), reason })
    });
    notice.or_else(|| {
        let value = replace_value(machine, node, template)?;
        let shown: String = value.chars().take(MAX_REASON_CHARACTERS).collect();
        let reason = format!("that was requested with the reason {shown:?}");
        Some(PlannedRequest { cause: PlannedCause::Request, reason, detail: shown })
    })
}

fn shows(node: &Node, machine: &Machine, signal: &NodeSignal) -> bool {
    match signal {
        NodeSignal::Taint(key) => {
            let has_key = |taint: &Taint| taint.key.eq_ignore_ascii_case(key);
            let mut taints = node.spec.taints.iter();
            // A taint of the node template would be on each successor too.
            let mut templated = machine.spec.node_template.spec.taints.iter().flatten();
            taints.any(has_key) && !templated.any(has_key)
        }
        NodeSignal::Condition(kind) => conditions::of(node)
            .iter()
            .any(|it| it.type_.eq_ignore_ascii_case(kind) && it.status == "True"),
    }
}

/// When the machine came into service. A Node's age survives a migration of the control plane, and a
/// Machine's does not.
pub(crate) fn born(machine: &Machine, node: Option<&Node>) -> Timestamp {
    node.map_or(machine.created(), Meta::created)
}

/// When a machine that came into service at `born` reaches its age limit. The limit is shortened by
/// up to a tenth, so that machines that were born together do not expire together.
pub(crate) fn age_limit(machine: &Machine, born: Timestamp, max_age: SignedDuration) -> Timestamp {
    let digest = Sha256::digest(machine.name());
    let hash = digest.iter().take(2).fold(0, |number, byte| number << 8 | i32::from(*byte));
    after(born, max_age - max_age / 10_000 * (hash % 1000))
}

pub(crate) fn by_age(max_age: SignedDuration) -> PlannedRequest {
    let age = humantime::format_duration(max_age.unsigned_abs());
    let reason = format!("its pool's max-age is {age}");
    PlannedRequest { cause: PlannedCause::Age, detail: reason.clone(), reason }
}
