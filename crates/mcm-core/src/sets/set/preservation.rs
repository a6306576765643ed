//! Which machines a set must treat as preserved.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Node;
use mcm_api::Machine;

use crate::cluster::Cluster;
use crate::engine::View;
use crate::machines::{node_name, node_of};
use crate::object::ObjectRef;
use crate::plan::Plan;
use crate::preserve::{self, Wish, period};
use crate::retention;

/// Ordered by which ends first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::sets) enum Protection {
    Until(Timestamp),
    /// The machine is to be kept. It has yet to fail, or the machine controller to set the expiry
    /// or to remove the request that has expired.
    Pending,
}

pub(in crate::sets) fn protection(
    machine: &Machine,
    cluster: &Cluster,
    now: Timestamp,
) -> Option<Protection> {
    if let Some(expiry) = preserve::expiry(machine).filter(|expiry| now < *expiry) {
        return Some(Protection::Until(expiry));
    }
    let node = node_of(cluster, machine);
    let request = preserve::request(machine, node)?;
    let is_unhealthy =
        retention::is_unhealthy(machine, node) || preserve::is_restored_failure(machine, node);
    let applies = request.wish == Wish::Now || (is_unhealthy && request.wish.keeps());
    (applies && period::is_open(machine, request, now)).then_some(Protection::Pending)
}

/// Whether live reads have just shown the Nodes whose wishes put machines last in line to go.
pub(in crate::sets) fn confirm_wishes(
    machines: &[&Machine],
    view: View<'_>,
    plan: &mut Plan,
) -> bool {
    let pending =
        |m: &&&Machine| protection(m, view.cluster, view.now) == Some(Protection::Pending);
    let nodes =
        machines.iter().filter(pending).filter_map(|machine| node_name(view.cluster, machine));
    let cached = nodes.filter(|name| view.cluster.get::<Node>(name).is_some());
    cached.filter(|name| !view.confirm(ObjectRef::node(name), plan)).count() == 0
}

pub(super) fn is_automatic(machine: &Machine) -> bool {
    Wish::on(machine) == Some(Wish::Automatic)
}

pub(super) fn wish(machine: &Machine, cluster: &Cluster) -> Option<Wish> {
    preserve::effective(machine, node_of(cluster, machine))
}
