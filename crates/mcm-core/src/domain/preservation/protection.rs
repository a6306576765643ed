//! Which machines a set must treat as preserved.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Node;
use mcm_api::{Machine, Phase};

use super::{Wish, period};
use crate::domain::node_identity::{node_name, node_of};
use crate::domain::{preservation, retention};
use crate::engine::View;
use crate::object::ObjectRef;
use crate::plan::Plan;
use crate::store::Cluster;

/// Ordered by which ends first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Protection {
    /// The expiry has passed, and the machine controller has yet to remove the request.
    Expired,
    /// The machine is to be kept if it fails, and has yet to be seen healthy after a migration.
    InDoubt,
    Until(Timestamp),
    /// The machine is to be kept. It has yet to fail, or the machine controller to set the expiry.
    Pending,
}

pub(crate) fn protection(
    machine: &Machine,
    cluster: &Cluster,
    now: Timestamp,
) -> Option<Protection> {
    if let Some(expiry) = preservation::expiry(machine).filter(|expiry| now < *expiry) {
        return Some(Protection::Until(expiry));
    }
    let node = node_of(cluster, machine);
    let request = preservation::request(machine, node)?;
    let protection = match machine.phase() {
        _ if !request.wish.keeps() => return None,
        _ if request.wish == Wish::Now || preservation::is_restored_failure(machine, node) => {
            Protection::Pending
        }
        _ if !retention::is_unhealthy(machine, node) => return None,
        Phase::Unset | Phase::Pending | Phase::CrashLoopBackOff => Protection::InDoubt,
        _ => Protection::Pending,
    };
    if period::is_owed(machine, request, now) {
        return Some(protection);
    }
    period::is_open(machine, request, now).then_some(Protection::Expired)
}

/// Whether live reads have just shown the Nodes whose wishes put machines last in line to go.
pub(crate) fn confirm_wishes(machines: &[&Machine], view: View<'_>, plan: &mut Plan) -> bool {
    let pending = |m: &&&Machine| {
        protection(m, view.cluster, view.now).is_some_and(|it| !matches!(it, Protection::Until(_)))
    };
    let nodes =
        machines.iter().filter(pending).filter_map(|machine| node_name(view.cluster, machine));
    let cached = nodes.filter(|name| view.cluster.get::<Node>(name).is_some());
    cached.filter(|name| !view.confirm(ObjectRef::node(name), plan)).count() == 0
}

pub(crate) fn is_automatic(machine: &Machine) -> bool {
    Wish::on(machine) == Some(Wish::Automatic)
}

pub(crate) fn wish(machine: &Machine, cluster: &Cluster) -> Option<Wish> {
    preservation::effective(machine, node_of(cluster, machine))
}
