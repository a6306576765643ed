//! Which machines are protected from a scale-down or from the deletion of their Node.

use jiff::Timestamp;
use mcm_api::{Machine, MachineSet, Phase};

use super::{PreserveMode, PreserveRequest, period};
use crate::domain::node_identity::{node_name, node_of};
use crate::domain::{preservation, retention};
use crate::engine::View;
use crate::object::{Node, ObjectRef};
use crate::plan::{Flow, Plan, together};
use crate::store::Store;

/// How a machine is preserved. States that end sooner sort first, and are scaled down first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum PreservationState {
    /// The expiry has passed, and the machine controller has yet to remove the request.
    Expired,
    /// The machine is to be preserved if it fails, and has not been seen healthy since a migration.
    InDoubt,
    Until(Timestamp),
    /// The machine is to be preserved, and the machine controller has not set the expiry yet.
    Pending,
}

pub(crate) fn state_of(
    machine: &Machine,
    node: Option<&Node>,
    now: Timestamp,
) -> Option<PreservationState> {
    if let Some(expiry) = preservation::expiry(machine).filter(|expiry| now < *expiry) {
        return Some(PreservationState::Until(expiry));
    }
    let (request, state) = requested(machine, node)?;
    if period::needs_expiry(machine, request, now) {
        return Some(state);
    }
    period::is_open(machine, request, now).then_some(PreservationState::Expired)
}

/// Whether [`state_of`] can give the machine a state at any time.
pub(crate) fn may_be_preserved(machine: &Machine, node: Option<&Node>) -> bool {
    preservation::expiry(machine).is_some() || requested(machine, node).is_some()
}

/// The request that applies in the machine's phase, and the state that it gives at first.
fn requested(
    machine: &Machine,
    node: Option<&Node>,
) -> Option<(PreserveRequest, PreservationState)> {
    let request = preservation::request(machine, node)?;
    let state = match machine.phase() {
        _ if !request.mode.preserves() => return None,
        _ if request.mode == PreserveMode::Now
            || preservation::is_restored_failure(machine, node) =>
        {
            PreservationState::Pending
        }
        _ if !retention::is_failing(machine, node) => return None,
        Phase::Unset | Phase::Pending | Phase::CrashLoopBackOff => PreservationState::InDoubt,
        _ => PreservationState::Pending,
    };
    Some((request, state))
}

/// Reads live the Nodes of the machines that rank as preserved by a request alone, without a
/// running expiry. A request that is withdrawn on the Node must not cost another machine.
pub(crate) fn refresh_preserve_requests(
    machines: &[&Machine],
    view: View<'_>,
    plan: &mut Plan,
) -> Flow {
    let pending = |m: &&&Machine| {
        state_of(m, node_of(view.store, m), view.now)
            .is_some_and(|it| !matches!(it, PreservationState::Until(_)))
    };
    let nodes =
        machines.iter().filter(pending).filter_map(|machine| node_name(view.store, machine));
    let cached = nodes.filter(|name| view.store.get::<Node>(name).is_some());
    together(cached.map(|name| view.refresh(ObjectRef::node(name), plan)))
}

pub(crate) fn is_automatic(machine: &Machine) -> bool {
    PreserveMode::on(machine) == Some(PreserveMode::Automatic)
}

/// Whether the machine is preserved or retained, or a request for that applies in its phase.
pub(crate) fn is_preserved_or_retained(machine: &Machine, store: &Store) -> bool {
    let node = node_of(store, machine);
    preservation::expiry(machine).is_some()
        || is_kept_in_any_phase(machine, node)
        || (*machine.phase() == Phase::Failed
            && preservation::effective(machine, node).is_some_and(PreserveMode::preserves))
}

/// Whether the machine has failed, and stays in its set nevertheless.
pub(crate) fn is_kept_failure(machine: &Machine, store: &Store) -> bool {
    *machine.phase() == Phase::Failed && is_preserved_or_retained(machine, store)
}

/// Whether the machine is kept even while it is healthy.
pub(crate) fn is_kept_in_any_phase(machine: &Machine, node: Option<&Node>) -> bool {
    retention::is_retained_or_pending(machine)
        || preservation::effective(machine, node) == Some(PreserveMode::Now)
}

/// Whether a failure of the machine would, or might, be preserved or retained. It must then
/// survive the deletion of its unhealthy Node, which a cloud-controller-manager does on its own.
pub(crate) fn is_kept_if_it_fails(
    machine: &Machine,
    node: Option<&Node>,
    set: Option<&MachineSet>,
    is_under_retain: bool,
) -> bool {
    match preservation::effective(machine, node) {
        Some(mode) if mode.preserves() => true,
        _ if retention::has_no_vm(machine, node) => false,
        None if set.is_some_and(|set| set.spec.auto_preserve_failed_machine_max > 0) => true,
        _ => is_under_retain,
    }
}
