//! Checks that the listed Nodes belong to the Machines, and builds placeholders if they do not.
//!
//! A control cluster has Nodes of its own, which may even have the same names.

use mcm_api::keys::machine_condition::DISRUPTED;
use mcm_api::keys::{annotation, label};
use mcm_api::{Machine, Phase};
use serde_json::json;

use crate::domain::node_identity::runs_on;
use crate::domain::preservation;
use crate::object::{Kind, Meta, Node, Object, Scope};
use crate::store::{Index, Store};

pub(super) const NOT_VISIBLE: &str = "The machines' Nodes are not visible, so their conditions are \
    taken from the Machines, and their holds, taints and annotations are unknown. Give \
    --target-kubeconfig a file that may list them.";

pub(super) fn belong_to_machines(store: &Store, has_explicit_target: bool) -> bool {
    let has_its_node = |machine: &Machine| {
        let node = machine.node_name().and_then(|name| store.get::<Node>(name));
        let mut naming_it = store.find::<Node>(Index::Machine, machine.name());
        node.is_some_and(|node| node.label(label::MACHINE_NAME) == Some(machine.name()))
            || naming_it.any(|node| runs_on(store, node, &machine.spec.provider_id) == Some(true))
    };
    let all_may_be_gone = || store.all::<Machine>().all(|m| *m.phase() != Phase::Running);
    store.watched(&Scope::All(Kind::Node)).is_some()
        && (store.all::<Machine>().any(|machine| has_its_node(machine))
            || (has_explicit_target && all_may_be_gone()))
}

/// Builds Nodes from the copy that each Machine has of its Node's conditions and preserve mode.
///
/// With `trusts_phase`, the Node of a running machine is simply ready. Which other conditions are
/// bad depends on a flag, and the controller has judged them by it.
pub(super) fn placeholders(store: &Store, trusts_phase: bool) -> Vec<Object> {
    let placeholder = |machine: &Machine| {
        let conditions = match &machine.status_or_empty().conditions {
            _ if trusts_phase && *machine.phase() == Phase::Running => {
                json!([{"type": "Ready", "status": "True"}])
            }
            conditions if conditions.iter().all(|it| it.type_ == DISRUPTED) => return None,
            conditions => json!(conditions),
        };
        let mode =
            preservation::last_applied(machine).map(|mode| json!({annotation::PRESERVE: mode}));
        let node = json!({
            "metadata": {
                "name": machine.node_name()?,
                "creationTimestamp": machine.metadata.creation_timestamp,
                "annotations": mode,
            },
            "status": {"conditions": conditions},
        });
        Object::decode(Kind::Node, &node.to_string()).ok()
    };
    store.all::<Machine>().filter_map(|machine| placeholder(machine)).collect()
}
