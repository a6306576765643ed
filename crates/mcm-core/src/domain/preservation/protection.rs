//! Which machines a set must treat as preserved.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Node;
use mcm_api::{Machine, Phase};

use super::{PreserveMode, period};
use crate::domain::node_identity::{node_name, node_of};
use crate::domain::{preservation, retention};
use crate::engine::View;
use crate::object::ObjectRef;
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

pub(crate) fn protection(
    machine: &Machine,
    store: &Store,
    now: Timestamp,
) -> Option<PreservationState> {
    if let Some(expiry) = preservation::expiry(machine).filter(|expiry| now < *expiry) {
        return Some(PreservationState::Until(expiry));
    }
    let node = node_of(store, machine);
    let request = preservation::request(machine, node)?;
    let protection = match machine.phase() {
        _ if !request.mode.preserves() => return None,
        _ if request.mode == PreserveMode::Now
            || preservation::is_restored_failure(machine, node) =>
        {
            PreservationState::Pending
        }
        _ if !retention::is_unhealthy(machine, node) => return None,
        Phase::Unset | Phase::Pending | Phase::CrashLoopBackOff => PreservationState::InDoubt,
        _ => PreservationState::Pending,
    };
    if period::needs_expiry(machine, request, now) {
        return Some(protection);
    }
    period::is_open(machine, request, now).then_some(PreservationState::Expired)
}

/// Reads live the Nodes of the machines that rank as preserved by a request alone, without a
/// running expiry. A request that is withdrawn on the Node must not cost another machine.
pub(crate) fn refresh_preserve_requests(
    machines: &[&Machine],
    view: View<'_>,
    plan: &mut Plan,
) -> Flow {
    let pending = |m: &&&Machine| {
        protection(m, view.store, view.now)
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

pub(crate) fn mode(machine: &Machine, store: &Store) -> Option<PreserveMode> {
    preservation::effective(machine, node_of(store, machine))
}
