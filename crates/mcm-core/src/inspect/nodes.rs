//! Whether the Nodes at hand are those of the Machines, and what stands in for them if not.
//!
//! A control cluster has Nodes of its own, which may even have the same names.

use k8s_openapi::api::core::v1::Node;
use mcm_api::keys::{annotation, label};
use mcm_api::{Machine, Phase};
use serde_json::json;

use crate::domain::preservation;
use crate::object::{Kind, Meta, Object, Scope};
use crate::store::Cluster;

pub(super) const UNSEEN: &str = "The machines' Nodes are not in view, so their conditions are \
    taken from the Machines, and holds are unknown. Give --target-kubeconfig a file that may list \
    them.";

pub(super) fn are_the_machines(cluster: &Cluster, target_is_named: bool) -> bool {
    let has_its_node = |machine: &Machine| {
        let node = machine.node_name().and_then(|name| cluster.get::<Node>(name));
        node.is_some_and(|node| node.label(label::MACHINE_NAME) == Some(machine.name()))
    };
    let all_may_be_gone = || cluster.all::<Machine>().all(|m| *m.phase() != Phase::Running);
    cluster.watched(&Scope::All(Kind::Node)).is_some()
        && (cluster.all::<Machine>().any(|machine| has_its_node(machine))
            || (target_is_named && all_may_be_gone()))
}

/// A Machine mirrors its Node's conditions and its wish for preservation.
pub(super) fn stand_ins(cluster: &Cluster) -> Vec<Object> {
    let stand_in = |machine: &Machine| {
        let conditions = Some(&machine.status_or_empty().conditions).filter(|c| !c.is_empty())?;
        let wish =
            preservation::last_applied(machine).map(|wish| json!({annotation::PRESERVE: wish}));
        let node = json!({
            "metadata": {
                "name": machine.node_name()?,
                "creationTimestamp": machine.metadata.creation_timestamp,
                "annotations": wish,
            },
            "status": {"conditions": conditions},
        });
        Object::decode(Kind::Node, &node.to_string()).ok()
    };
    cluster.all::<Machine>().filter_map(|machine| stand_in(machine)).collect()
}
