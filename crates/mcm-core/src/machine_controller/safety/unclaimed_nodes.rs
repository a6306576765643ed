//! Nodes that belong to no Machine. We remove our finalizer from them and mark them as not managed,
//! unless they are another installation's. Such a Node is deleted only if we have just deleted its
//! VM.

mod ownership;

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use mcm_api::Machine;
use mcm_api::keys::{annotation, finalizer, label};

use self::ownership::NodeOwnership;
use crate::domain::{conditions, node_identity};
use crate::engine::View;
use crate::machine_controller::MachineSettings;
use crate::machine_controller::context::is_being_created;
use crate::object::time::{after, minutes, seconds};
use crate::object::{Kind, Meta, Node, Scope, is_label, provider_id};
use crate::plan::{CONTINUE, Flow, Plan, STOP, Step};
use crate::store::{Index, Store};

/// For this long after its deletion, a VM may still be able to register a Node.
const SHUTDOWN: SignedDuration = minutes(10);
/// How long a Machine has to claim a Node if there is no creation timeout.
const DEFAULT_AGE: SignedDuration = minutes(20);

#[derive(Default)]
pub(crate) struct UnclaimedNodes {
    /// By node name.
    deleted_vms: BTreeMap<String, DeletedVm>,
    pruned: Option<Timestamp>,
    pub(crate) ownership: NodeOwnership,
}

struct DeletedVm {
    machine: String,
    provider_id: String,
    at: Timestamp,
}

impl UnclaimedNodes {
    pub(crate) fn vm_deleted(&mut self, machine: &Machine, at: Timestamp) {
        if self.pruned.is_none_or(|pruned| at > after(pruned, SHUTDOWN)) {
            self.deleted_vms.retain(|_, vm| at < after(vm.at, SHUTDOWN));
            self.pruned = Some(at);
        }
        let (name, provider_id) = (machine.name(), machine.spec.provider_id.clone());
        let vm = DeletedVm { machine: name.to_owned(), provider_id, at };
        self.deleted_vms.insert(machine.node_name().unwrap_or(name).to_owned(), vm);
    }

    pub(crate) fn plan(&mut self, view: View<'_>, settings: &MachineSettings, node: &Node) -> Plan {
        let mut plan = Plan::default();
        if machine_of(view.store, node).is_some() {
            return plan;
        }
        let timeout = Some(settings.creation_timeout).filter(SignedDuration::is_positive);
        let unclaimed_from = after(node.created(), timeout.unwrap_or(DEFAULT_AGE));
        let release = |node: &mut Node| node.remove_finalizer(finalizer::NODE);
        let has_lost_its_vm = self.has_lost_its_vm(view, node);
        let step = if node.is_deleting() {
            Step::edit(node, release)
        } else if has_lost_its_vm && await_creations(view, &mut plan).is_continue() {
            Some(Step::delete_unchanged(node))
        } else if view.now >= unclaimed_from {
            Step::edit(node, |node| {
                release(node);
                node.set_annotation(annotation::NOT_MANAGED, "1");
            })
        } else {
            plan.requeue_at(unclaimed_from);
            None
        };
        if step.is_some()
            && !has_lost_its_vm
            && let Some(time) = self.ownership.leave_until(view.store, node, view.now)
        {
            plan.requeue_at(time);
            return plan;
        }
        let namers = BTreeMap::from([(label::NODE.to_owned(), node.name().to_owned())]);
        let scope = match is_label(label::NODE, node.name()) {
            true => Scope::Labelled(Kind::Machine, namers),
            false => Scope::All(Kind::Machine),
        };
        if step.is_some() && view.refresh_all(scope, &mut plan).is_continue() {
            plan.push(step);
        }
        plan
    }

    fn has_lost_its_vm(&self, view: View<'_>, node: &Node) -> bool {
        let recent = |vm: &&DeletedVm| view.now < after(vm.at, SHUTDOWN);
        let id = provider_id::of_node(node);
        // The driver may have given no node name.
        let by_id = || self.deleted_vms.values().find(|vm| !id.is_empty() && vm.provider_id == id);
        let Some(vm) = self.deleted_vms.get(node.name()).or_else(by_id).filter(recent) else {
            return false;
        };
        let same_vm = provider_id::same_vm(id, &vm.provider_id);
        // An older Node of the machine's would have been deleted with the machine.
        let is_late = after(node.created(), seconds(5)) >= vm.at;
        // If only the name matches, a ready Node may run on a twin of the deleted VM.
        same_vm.unwrap_or(vm.machine == node.name() && is_late && !conditions::is_ready(node))
    }
}

/// A Machine of this installation that may own the Node.
fn machine_of<'a>(store: &'a Store, node: &'a Node) -> Option<&'a Machine> {
    let mut namers = store.find::<Machine>(Index::Node, node.name());
    let namer = namers.find(|machine| node_identity::may_be_own(store, node, machine));
    namer.map(AsRef::as_ref).or_else(|| node_identity::machines_on(store, node).next())
}

/// Stops while this may be the Node of a creation in flight: a pool of hosts reuses names and IDs.
fn await_creations(view: View<'_>, plan: &mut Plan) -> Flow {
    let mut machines = view.store.all::<Machine>();
    if !machines.any(|m| m.node_name().is_none() && is_being_created(m) && !m.is_deleting()) {
        return CONTINUE;
    }
    plan.requeue_at(after(view.now, seconds(5)));
    STOP
}
