//! Judges one listed VM: whether a Machine accounts for it, and whether its Node does work.

use std::sync::Arc;

use k8s_openapi::api::core::v1::Node;
use mcm_api::keys::label;
use mcm_api::{Machine, OperationState, Phase};

use crate::cluster::Cluster;
use crate::engine::View;
use crate::index::Index;
use crate::machines::description::DeletionStep;
use crate::machines::health::conditions;
use crate::machines::node::identity;
use crate::machines::{MachineSettings, drain};
use crate::meta::Meta;
use crate::object::{Kind, ObjectRef};
use crate::plan::Plan;
use crate::preserve::{self, Wish};
use crate::request::Scope;
use crate::{configuration, retention};

/// `name` is that of the Machine for which the VM was made.
pub(super) fn is_orphan(cluster: &Cluster, id: &str, name: &str) -> bool {
    // Without an ID the driver would delete by name, and so perhaps a Machine's own VM.
    if id.is_empty() || cluster.find::<Machine>(Index::ProviderId, id).next().is_some() {
        return false;
    }
    let Some(machine) = cluster.get::<Machine>(name) else {
        let has_it = |m: &Arc<Machine>| identity::same_vm(id, &m.spec.provider_id) == Some(true);
        return !cluster.all::<Machine>().any(has_it);
    };
    // A deletion that finds several VMs under the name waits until at most one is left.
    if machine.spec.provider_id.is_empty() && cannot_find_its_vm(machine) {
        return true;
    }
    let is_kept = preserve::expiry(machine).is_some()
        || retention::is_promised(machine)
        || preserve::effective(machine, identity::node_of(cluster, machine)).is_some_and(|wish| {
            wish == Wish::Now || (wish.keeps() && *machine.phase() == Phase::Failed)
        });
    if is_kept || !configuration::is_valid(machine, cluster) {
        return false;
    }
    match identity::same_vm(id, &machine.spec.provider_id) {
        Some(same) => !same,
        None => *machine.phase() == Phase::Failed,
    }
}

fn cannot_find_its_vm(machine: &Machine) -> bool {
    let operation = &machine.status_or_empty().last_operation;
    machine.is_deleting()
        && machine.node_name().is_none()
        && operation.state == OperationState::Failed
        && DeletionStep::stored_in(operation) == Some(DeletionStep::FindNode)
}

/// The VM's Node, if it is ready and runs pods. `None` means that the plan asks for a read.
pub(super) fn working_node<'a>(
    view: View<'a>,
    settings: &MachineSettings,
    id: &str,
    name: &str,
    plan: &mut Plan,
) -> Option<Option<&'a str>> {
    let mut nodes = view.cluster.all::<Node>();
    let node = nodes.find(|node| {
        let by_name = || node.name() == name || node.label(label::MACHINE_NAME) == Some(name);
        identity::same_vm(identity::provider_id(node), id).unwrap_or_else(by_name)
    });
    let Some(node) = node else {
        // The cache may lack a Node that exists.
        let is_absent = !settings.has_target || view.list(Scope::All(Kind::Node), plan).is_some();
        return is_absent.then_some(None);
    };
    let confirmed = view.confirm(ObjectRef::node(node.name()), plan);
    let pods = view.list(Scope::PodsOn(node.name().to_owned()), plan).filter(|_| confirmed)?;
    let ready = conditions::find(node, conditions::READY);
    let working = ready.is_some_and(|c| c.status == "True") && !drain::workload(pods).is_empty();
    Some(working.then(|| node.name()))
}
