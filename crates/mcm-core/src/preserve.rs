//! Whether someone wants a machine preserved. Both controllers must read that alike.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Node, Taint};
use mcm_api::keys::annotation::{LAST_APPLIED_NODE_PRESERVE, PRESERVE};
use mcm_api::keys::taint;
use mcm_api::{Machine, Phase};

use crate::meta::Meta;
use crate::retention;
use crate::time::stamp;

const EFFECT: &str = "NoSchedule";

/// A value of the preserve annotation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Wish {
    /// In any phase.
    Now,
    WhenFailed,
    /// For this one failure. A set writes it.
    Automatic,
    /// Not even automatically.
    Never,
}

impl Wish {
    const ALL: [Self; 4] = [Self::Now, Self::WhenFailed, Self::Automatic, Self::Never];

    pub(crate) fn word(self) -> &'static str {
        match self {
            Self::Now => "now",
            Self::WhenFailed => "when-failed",
            Self::Automatic => "auto-preserved",
            Self::Never => "false",
        }
    }

    fn parse(text: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|wish| wish.word() == text)
    }

    /// The valid value on a Machine or Node.
    pub(crate) fn on(object: &impl Meta) -> Option<Self> {
        Self::parse(object.annotation(PRESERVE)?)
    }

    /// Whether it keeps a machine that has failed.
    pub(crate) fn keeps(self) -> bool {
        self != Self::Never
    }
}

/// A value that is neither valid nor empty.
pub(crate) fn unknown_value(object: &impl Meta) -> Option<&str> {
    object.annotation(PRESERVE).filter(|text| !text.is_empty() && Wish::parse(text).is_none())
}

pub(crate) fn last_applied(machine: &Machine) -> Option<&str> {
    machine.annotation(LAST_APPLIED_NODE_PRESERVE).filter(|text| !text.is_empty())
}

/// When the machine's preservation ends, or has ended.
pub(crate) fn expiry(machine: &Machine) -> Option<Timestamp> {
    Some(machine.status_or_empty().current_status.preserve_expiry_time.as_ref()?.0)
}

/// The value that the machine's template puts on its Node, and puts back after any change.
pub(crate) fn templated(machine: &Machine) -> Option<&str> {
    machine.spec.node_template.metadata.annotations.get(PRESERVE).map(String::as_str)
}

/// The taint of a Node whose machine is kept after its failure.
pub(crate) fn taint_on(node: &Node) -> Option<&Taint> {
    let mut taints = node.spec.iter().flat_map(|spec| spec.taints.iter().flatten());
    taints.find(|taint| is_ours(taint))
}

/// A taint, not a cordon: a person's own cordon must outlast us.
pub(crate) fn set_taint(node: &mut Node, wanted: bool, now: Timestamp) {
    let taints = node.spec.get_or_insert_default().taints.get_or_insert_default();
    if !wanted {
        taints.retain(|taint| !is_ours(taint));
    } else if !taints.iter().any(is_ours) {
        let (key, effect) = (taint::PRESERVED.to_owned(), EFFECT.to_owned());
        taints.push(Taint { key, effect, value: None, time_added: Some(stamp(now)) });
    }
}

fn is_ours(taint: &Taint) -> bool {
    taint.key == taint::PRESERVED && taint.effect == EFFECT
}

/// Whether the machine was being kept after a failure when a migration took its status.
pub(crate) fn is_restored_failure(machine: &Machine, node: Option<&Node>) -> bool {
    let is_set_apart = node.and_then(taint_on).is_some();
    *machine.phase() == Phase::Unset
        && !machine.spec.provider_id.is_empty()
        && (retention::is_promised(machine)
            || effective(machine, node)
                .is_some_and(|wish| wish == Wish::Automatic || (wish.keeps() && is_set_apart)))
}

/// The wish that counts. `node` is the machine's Node, if that exists.
///
/// The Node's wish outranks the Machine's, and so does its withdrawal. Whoever wrote an unknown
/// value most likely wanted the machine kept, so that counts as at least `when-failed`.
pub(crate) fn effective(machine: &Machine, node: Option<&Node>) -> Option<Wish> {
    let own = Wish::on(machine);
    let valid = match (node.map(Wish::on), last_applied(machine)) {
        (Some(Some(on_node)), _) => return Some(on_node),
        // A set can only have written this after the withdrawal.
        (Some(None), Some(_)) => own.filter(|own| *own == Wish::Automatic),
        (Some(None), None) => own,
        (None, remembered) => own.or(remembered.and_then(Wish::parse)),
    };
    let mistyped = unknown_value(machine).or(node.and_then(unknown_value)).is_some();
    match valid {
        None | Some(Wish::Never) if mistyped => Some(Wish::WhenFailed),
        valid => valid,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_nodes_wish_outranks_the_machines() {
        use Wish::*;
        // `None` for the Node's value means that there is no Node.
        for (case, own, remembered, on_node, want) in [
            ("nobody's", "", "", Some(""), None),
            ("the machine's", "now", "", Some(""), Some(Now)),
            ("the Node's", "now", "", Some("false"), Some(Never)),
            ("withdrawn on the Node", "now", "now", Some(""), None),
            ("picked by the set after that", "auto-preserved", "now", Some(""), Some(Automatic)),
            ("no Node", "when-failed", "now", None, Some(WhenFailed)),
            ("a Node that vanished", "", "now", None, Some(Now)),
            ("mistyped on the machine", "yes", "", None, Some(WhenFailed)),
            ("mistyped on the Node", "false", "", Some("Now"), Some(WhenFailed)),
            ("mistyped beside a stronger wish", "now", "", Some("true"), Some(Now)),
            ("mistyped under the Node's refusal", "yes", "", Some("false"), Some(Never)),
        ] {
            let mut machine = Machine::default();
            machine.set_annotation(PRESERVE, own);
            machine.set_annotation(LAST_APPLIED_NODE_PRESERVE, remembered);
            let node = on_node.map(|value| {
                let mut node = Node::default();
                node.set_annotation(PRESERVE, value);
                node
            });
            assert_eq!(effective(&machine, node.as_ref()), want, "{case}");
        }
    }
}

#[cfg(test)]
mod properties;
