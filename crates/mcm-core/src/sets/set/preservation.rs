//! Which machines a set must treat as preserved.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Node;
use mcm_api::Machine;

use crate::cluster::Cluster;
use crate::engine::View;
use crate::object::ObjectRef;
use crate::plan::Plan;
use crate::preserve::{self, Wish};
use crate::sets::tally::is_failed;

/// Ordered by which ends first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::sets) enum Protection {
    Until(Timestamp),
    /// The machine is to be kept. The machine controller has yet to set the expiry.
    Pending,
}

pub(in crate::sets) fn protection(
    machine: &Machine,
    cluster: &Cluster,
    now: Timestamp,
) -> Option<Protection> {
    match preserve::expiry(machine) {
        Some(expiry) => (now < expiry).then_some(Protection::Until(expiry)),
        None => {
            let node = cluster.node_named_by(machine);
            let failed = is_failed(machine) || preserve::is_restored_failure(machine, node);
            let wish = preserve::effective(machine, node)?;
            (wish == Wish::Now || (failed && wish.keeps())).then_some(Protection::Pending)
        }
    }
}

/// Whether live reads have just shown the Nodes whose wishes put machines last in line to go.
pub(in crate::sets) fn confirm_wishes(
    machines: &[&Machine],
    view: View<'_>,
    plan: &mut Plan,
) -> bool {
    let pending =
        |m: &&&Machine| protection(m, view.cluster, view.now) == Some(Protection::Pending);
    let nodes = machines.iter().filter(pending).filter_map(|machine| machine.node_name());
    let cached = nodes.filter(|name| view.cluster.get::<Node>(name).is_some());
    cached.filter(|name| !view.confirm(ObjectRef::node(name), plan)).count() == 0
}

pub(super) fn is_automatic(machine: &Machine) -> bool {
    Wish::on(machine) == Some(Wish::Automatic)
}

pub(super) fn wish(machine: &Machine, cluster: &Cluster) -> Option<Wish> {
    preserve::effective(machine, cluster.node_named_by(machine))
}
