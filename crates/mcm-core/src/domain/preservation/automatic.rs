//! Which failed machines a set preserves by itself, up to `autoPreserveFailedMachineMax`.

use std::cmp::Reverse;

use jiff::Timestamp;
use mcm_api::Machine;
use mcm_api::keys::annotation::AUTO_PRESERVATION_WITHDRAWN;

use super::protection::is_automatic;
use crate::domain::node_identity::node_of;
use crate::domain::readiness::{is_failed, is_live};
use crate::domain::retention::has_no_vm;
use crate::domain::{configuration, stand_in};
use crate::engine::View;
use crate::object::Meta;

pub(crate) fn holders<'a>(machines: &[&'a Machine]) -> Vec<&'a Machine> {
    machines.iter().copied().filter(|m| is_live(m) && is_automatic(m)).collect()
}

pub(crate) fn is_period_over(machine: &Machine, now: Timestamp) -> bool {
    super::expiry(machine).is_some_and(|expiry| expiry <= now)
}

pub(crate) fn is_eligible(machine: &Machine, view: View<'_>) -> bool {
    is_failed(machine)
        && is_live(machine)
        && super::effective(machine, node_of(view.store, machine)).is_none()
        && !has_no_vm(machine, node_of(view.store, machine))
        && !is_period_over(machine, view.now)
        && machine.annotation(AUTO_PRESERVATION_WITHDRAWN).is_none()
        && configuration::is_valid(machine, view.store)
        // A failed stand-in that stayed would keep its original from getting the next one.
        && !stand_in::is_stand_in(machine, view.store)
}

/// The failed machines that get the free places under the cap: the newest first.
pub(crate) fn choose<'a>(cap: usize, machines: &[&'a Machine], view: View<'_>) -> Vec<&'a Machine> {
    let spare = cap.saturating_sub(holders(machines).len());
    if spare == 0 {
        return Vec::new();
    }
    let mut eligible: Vec<_> = machines.iter().copied().filter(|m| is_eligible(m, view)).collect();
    eligible.sort_by_key(|machine| Reverse(machine.created()));
    eligible.truncate(spare);
    eligible
}

/// The machines that lose their slot: those that have recovered, and then those that expire first.
/// One without an expiry has only just been chosen, and has its whole period ahead.
pub(crate) fn over_cap<'a>(
    cap: usize,
    machines: &[&'a Machine],
    now: Timestamp,
) -> Vec<&'a Machine> {
    let mut surplus = holders(machines);
    surplus.sort_by_key(|machine| {
        let expiry = super::expiry(machine).unwrap_or(Timestamp::MAX);
        (is_failed(machine) && now < expiry, expiry, machine.created())
    });
    surplus.truncate(surplus.len().saturating_sub(cap));
    surplus
}
