//! Which machines a set must treat as preserved.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Node;
use mcm_api::Machine;
use mcm_api::keys::annotation::{LAST_APPLIED_NODE_PRESERVE, PRESERVE};

use crate::cluster::Cluster;
use crate::meta::Meta;
use crate::sets::tally::is_failed;

const AUTO_PRESERVED: &str = "auto-preserved";

/// Ordered by which ends first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Protection {
    Until(Timestamp),
    /// The machine has failed and is to be kept. The machine controller has yet to set the expiry.
    Pending,
}

pub(super) fn protection(
    machine: &Machine,
    cluster: &Cluster,
    now: Timestamp,
) -> Option<Protection> {
    match &machine.status_or_empty().current_status.preserve_expiry_time {
        Some(expiry) => (now < expiry.0).then_some(Protection::Until(expiry.0)),
        None => (is_failed(machine) && is_wanted(machine, cluster)).then_some(Protection::Pending),
    }
}

pub(super) fn is_automatic(machine: &Machine) -> bool {
    machine.annotation(PRESERVE) == Some(AUTO_PRESERVED)
}

/// The Node's wish outranks the Machine's, and so does its withdrawal.
fn is_wanted(machine: &Machine, cluster: &Cluster) -> bool {
    let own = wish(machine.annotation(PRESERVE));
    let last_applied = machine.annotation(LAST_APPLIED_NODE_PRESERVE).filter(|v| !v.is_empty());
    let effective = match machine.node_name().and_then(|name| cluster.get::<Node>(name)) {
        Some(node) => wish(node.annotation(PRESERVE)).or(own.filter(|_| last_applied.is_none())),
        None => own.or(wish(last_applied)),
    };
    effective == Some(true)
}

fn wish(value: Option<&str>) -> Option<bool> {
    match value? {
        "now" | "when-failed" | AUTO_PRESERVED => Some(true),
        "false" => Some(false),
        _ => None,
    }
}
