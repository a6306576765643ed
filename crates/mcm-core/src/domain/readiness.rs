//! Which machines count as live, ready, available or failed.
//!
//! A deletion timestamp outranks the phase, which the machine controller writes a moment later.

use mcm_api::{Machine, Phase};

use super::retention::is_leaving;
use crate::object::Meta;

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
