//! The rules of preservation: a machine stays in its set for a limited time, so that someone can
//! look at it, and is neither deleted nor scaled down meanwhile.
//!
//! This file finds the request that is in force, from the `preserve` annotations of the Machine and
//! its Node. The two controllers make the writes.

pub(crate) mod automatic;
pub(crate) mod decision;
mod node;
pub(crate) mod period;
pub(crate) mod protection;

use jiff::Timestamp;
use mcm_api::keys::annotation::{LAST_APPLIED_NODE_PRESERVE, PRESERVE, PRESERVE_AFTERWARDS};
use mcm_api::keys::finalizer;
use mcm_api::{Machine, Phase};

pub(crate) use self::node::{is_drained_while_preserved, message_on, set_taint, taint_on};
use super::retention;
use crate::object::{Meta, Node};

/// A value of the preserve annotation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum PreserveMode {
    /// Preserve the machine in any phase.
    Now,
    WhenFailed,
    /// Preserve the machine for its present failure. Its set writes this value.
    Automatic,
    /// Never preserve the machine, not even automatically.
    Never,
}

impl PreserveMode {
    const ALL: [Self; 4] = [Self::Now, Self::WhenFailed, Self::Automatic, Self::Never];

    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Now => "now",
            Self::WhenFailed => "when-failed",
            Self::Automatic => "auto-preserved",
            Self::Never => "false",
        }
    }

    fn parse(text: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|mode| mode.as_str().eq_ignore_ascii_case(text.trim()))
    }

    /// The valid value on a Machine or Node.
    pub(crate) fn on(object: &impl Meta) -> Option<Self> {
        Self::parse(object.annotation(PRESERVE)?)
    }

    /// Like [`Self::on`], but reads an unknown value as `when-failed`: its writer most likely
    /// wanted the machine kept.
    fn intended_by(object: &impl Meta) -> Option<Self> {
        Self::on(object).or(unknown_value(object).map(|_| Self::WhenFailed))
    }

    /// Whether this mode preserves a machine that has failed.
    pub(crate) fn preserves(self) -> bool {
        self != Self::Never
    }
}

/// Which object carries a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum PreserveSource {
    Machine,
    Node,
}

/// The value of the preserve annotation that counts, and where it was written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct PreserveRequest {
    pub(crate) mode: PreserveMode,
    pub(crate) source: PreserveSource,
}

impl PreserveRequest {
    /// Whether the request comes from the node template. Removing it is futile then, because the
    /// template would put it back.
    pub(crate) fn is_templated(self, machine: &Machine) -> bool {
        self.source == PreserveSource::Node && template_value(machine).is_some()
    }
}

/// The annotation's value, if it is neither valid nor empty.
pub(crate) fn unknown_value(object: &impl Meta) -> Option<&str> {
    let is_unknown = |text: &&str| !text.trim().is_empty() && PreserveMode::parse(text).is_none();
    object.annotation(PRESERVE).filter(is_unknown)
}

pub(crate) fn last_applied(machine: &Machine) -> Option<&str> {
    machine.annotation(LAST_APPLIED_NODE_PRESERVE).filter(|text| !text.is_empty())
}

/// When the machine's preservation ends, or has ended.
pub(crate) fn expiry(machine: &Machine) -> Option<Timestamp> {
    Some(machine.status_or_empty().current_status.preserve_expiry_time.as_ref()?.0)
}

/// The value that the machine's template puts on its Node, and puts back after any change.
pub(crate) fn template_value(machine: &Machine) -> Option<&str> {
    machine.spec.node_template.metadata.annotations.get(PRESERVE).map(String::as_str)
}

/// Whether the machine had failed and was preserved or retained when a control plane migration
/// removed its status.
pub(crate) fn is_restored_failure(machine: &Machine, node: Option<&Node>) -> bool {
    let is_tainted = node.and_then(taint_on).is_some();
    *machine.phase() == Phase::Unset
        && !machine.spec.provider_id.is_empty()
        && (retention::is_retained_or_pending(machine)
            || effective(machine, node).is_some_and(|mode| {
                mode == PreserveMode::Automatic || (mode.preserves() && is_tainted)
            }))
}

/// The mode of [`request`]. `node` is the machine's Node, if that exists.
pub(crate) fn effective(machine: &Machine, node: Option<&Node>) -> Option<PreserveMode> {
    request(machine, node).map(|request| request.mode)
}

/// The request that is in force. The Node's outranks the Machine's, except that a Machine's `now`
/// beats a Node's `when-failed` or `auto-preserved`.
pub(crate) fn request(machine: &Machine, node: Option<&Node>) -> Option<PreserveRequest> {
    let (mode, source) = match (of_node(machine, node), of_machine(machine)) {
        (Some(PreserveMode::WhenFailed | PreserveMode::Automatic), Some(PreserveMode::Now)) => {
            (PreserveMode::Now, PreserveSource::Machine)
        }
        (Some(mode), _) => (mode, PreserveSource::Node),
        (None, own) => (own?, PreserveSource::Machine),
    };
    Some(PreserveRequest { mode, source })
}

/// The mode that the Machine itself requests.
pub(crate) fn of_machine(machine: &Machine) -> Option<PreserveMode> {
    PreserveMode::intended_by(machine).or(afterwards(machine))
}

/// The `when-failed` that a `now` on the Machine has displaced.
fn afterwards(machine: &Machine) -> Option<PreserveMode> {
    let text = machine.annotation(PRESERVE_AFTERWARDS).filter(|text| !text.trim().is_empty())?;
    let mode = PreserveMode::parse(text);
    (mode != Some(PreserveMode::Never)).then_some(PreserveMode::WhenFailed)
}

/// Whether `when-failed` would be in force without a `now`.
pub(crate) fn has_when_failed(machine: &Machine, node: Option<&Node>) -> bool {
    let own = match of_machine(machine) {
        Some(PreserveMode::Now) => afterwards(machine),
        own => own,
    };
    [own, of_node(machine, node)].contains(&Some(PreserveMode::WhenFailed))
}

/// Puts a displaced `when-failed` back once `now` is gone. Any other value has replaced both.
pub(crate) fn restore_displaced(machine: &mut Machine) {
    match (PreserveMode::intended_by(machine), afterwards(machine)) {
        (Some(PreserveMode::Now), _) | (_, None) => return,
        (None, Some(mode)) => machine.set_annotation(PRESERVE, mode.as_str()),
        (Some(_), Some(_)) => {}
    }
    machine.remove_annotation(PRESERVE_AFTERWARDS);
}

/// The mode that the Node requests. A copy on the Machine still counts after the Node object has
/// gone or lost its annotation, unless the Machine's own annotation contradicts it.
pub(crate) fn of_node(machine: &Machine, node: Option<&Node>) -> Option<PreserveMode> {
    node.and_then(PreserveMode::intended_by).or_else(|| {
        let remembered = PreserveMode::parse(last_applied(machine)?)?;
        let own = of_machine(machine);
        let stands = match node {
            Some(node) => remembered.preserves() && is_new_or_restored(node, machine),
            None => remembered.preserves() || own.is_none(),
        };
        (stands && own != Some(PreserveMode::Never)).then_some(remembered)
    })
}

/// Whether the Node lacks our finalizer or taint. It has then registered again or come from a
/// backup, so a missing annotation was lost, not withdrawn.
fn is_new_or_restored(node: &Node, machine: &Machine) -> bool {
    let should_be_tainted = *machine.phase() == Phase::Failed && expiry(machine).is_some();
    !retention::is_retained(machine)
        && (!node.has_finalizer(finalizer::NODE) || (should_be_tainted && taint_on(node).is_none()))
}

/// Gives a Node back the request that it has lost, unless that has expired meanwhile.
pub(crate) fn restore_request(node: &mut Node, machine: &Machine, now: Timestamp) {
    if PreserveMode::intended_by(node).is_none()
        && expiry(machine).is_none_or(|until| now < until)
        && let Some(mode) = of_node(machine, Some(node))
    {
        node.set_annotation(PRESERVE, mode.as_str());
    }
}

/// Copies the Node's value to the Machine, where it outlasts the Node.
pub(crate) fn copy_node_request(machine: &mut Machine, node: &Node) {
    let Some(on_node) = of_node(machine, Some(node)) else {
        if last_applied(machine).is_some() {
            machine.remove_annotation(LAST_APPLIED_NODE_PRESERVE);
        }
        return;
    };
    machine.set_annotation(LAST_APPLIED_NODE_PRESERVE, on_node.as_str());
    let is_superseded = match PreserveMode::on(machine) {
        // The set's automatic pick is no longer needed, and would use up a place under the cap.
        Some(PreserveMode::Automatic) => true,
        // Once the Node is gone, the Machine's `false` would be read as a release.
        Some(PreserveMode::Never) => on_node.preserves() && node.is_deleting(),
        _ => false,
    };
    if is_superseded {
        machine.remove_annotation(PRESERVE);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn machine(own: &str, remembered: &str) -> Machine {
        let mut machine = Machine::default();
        machine.set_annotation(PRESERVE, own);
        machine.set_annotation(LAST_APPLIED_NODE_PRESERVE, remembered);
        machine
    }

    #[test]
    fn the_nodes_request_outranks_the_machines() {
        use PreserveMode::*;
        // `None` for the Node's value means that there is no Node.
        for (case, own, remembered, on_node, want) in [
            ("nobody's", "", "", Some(""), None),
            ("the machine's", "now", "", Some(""), Some(Now)),
            ("the Node's", "now", "", Some("false"), Some(Never)),
            ("now beside a weaker request", "now", "", Some("when-failed"), Some(Now)),
            ("withdrawn on the Node", "", "now", Some(""), None),
            ("the machine's after that", "when-failed", "now", Some(""), Some(WhenFailed)),
            ("picked by the set after that", "auto-preserved", "now", Some(""), Some(Automatic)),
            ("a Node that vanished", "", "now", None, Some(Now)),
            ("the same, over the machine's", "when-failed", "now", None, Some(Now)),
            ("released without a Node", "false", "now", None, Some(Never)),
            ("asked for without a Node", "now", "false", None, Some(Now)),
            ("in another case", "", "", Some("Now"), Some(Now)),
            ("with spaces", " When-Failed\n", "", None, Some(WhenFailed)),
            ("only spaces", "", "", Some(" "), None),
            ("mistyped on the machine", "yes", "", None, Some(WhenFailed)),
            ("mistyped on the Node", "false", "", Some("nov"), Some(WhenFailed)),
            ("mistyped beside a stronger request", "now", "", Some("true"), Some(Now)),
            ("mistyped under the Node's refusal", "yes", "", Some("false"), Some(Never)),
        ] {
            let node = on_node.map(|value| {
                let mut node = Node::default();
                node.set_annotation(PRESERVE, value);
                node.add_finalizer(finalizer::NODE);
                node
            });
            assert_eq!(effective(&machine(own, remembered), node.as_ref()), want, "{case}");
        }
    }

    #[test]
    fn a_node_that_registers_again_gets_back_only_a_request_to_keep() {
        for (own, remembered, want) in
            [("", "now", Some("now")), ("", "false", None), ("false", "now", None), ("", "", None)]
        {
            let mut node = Node::default();
            restore_request(&mut node, &machine(own, remembered), Timestamp::UNIX_EPOCH);
            assert_eq!(node.annotation(PRESERVE), want, "{own}, {remembered}");
        }
    }
}

#[cfg(test)]
mod properties;
