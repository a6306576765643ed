//! Which machines count as live, ready, available or failed.
//!
//! A deletion timestamp outranks the phase, which the machine controller writes a moment later.

use jiff::Timestamp;
use mcm_api::keys::label;
use mcm_api::{Machine, Phase};

use super::retention::is_leaving;
use crate::object::{Meta, Node};

pub(crate) fn is_live(machine: &Machine) -> bool {
    !machine.is_deleting() && *machine.phase() != Phase::Terminating && !is_leaving(machine)
}

pub(crate) fn is_ready(machine: &Machine) -> bool {
    !machine.is_deleting() && *machine.phase() == Phase::Running
}

pub(crate) fn is_available(machine: &Machine) -> bool {
    !machine.is_deleting() && matches!(machine.phase(), Phase::Running | Phase::Available)
}

pub(crate) fn is_failed(machine: &Machine) -> bool {
    !machine.is_deleting() && *machine.phase() == Phase::Failed
}

/// When the phase was written or, if the status has no time, when the Machine was created.
pub(crate) fn phase_since(machine: &Machine) -> Timestamp {
    let written = machine.status_or_empty().current_status.last_update_time.as_ref();
    written.map_or(machine.created(), |time| time.0)
}

pub(crate) fn is_cordoned(node: &Node) -> bool {
    node.spec.unschedulable == Some(true)
}

/// Whether the Node has been selected for an in-place update.
pub(crate) fn is_selected_for_update(node: &Node) -> bool {
    node.label(label::SELECTED_FOR_UPDATE).is_some()
}
