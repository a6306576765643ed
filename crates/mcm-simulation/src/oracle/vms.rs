//! When a VM may be made or deleted, and its Node and Machine go.

use mcm_core::Kind;

use super::{Invariant, Scene, Verdict, drains};
use crate::cloud::Vm;
use crate::coverage::Feature;
use crate::record::{Record, time};
use crate::store::Moment;

impl Scene<'_> {
    /// `after_denial`: the driver had said that there is no VM, which nobody can disprove.
    pub(crate) fn judge_vm_creation(&self, name: &str, after_denial: bool) -> Verdict {
        let machine = self.store.at(self.decision.confirmable).get(Kind::Machine, name);
        if machine.is_some_and(|machine| !machine.provider_id().is_empty()) {
            return Err(Invariant::SingleVm.broken(format!("{name} already names a VM")));
        }
        match self.cloud.existing().find(|(_, vm)| vm.machine == name) {
            None => Ok(None),
            Some(_) if after_denial => Ok(Some(Feature::TwinVm)),
            Some((_, vm)) => {
                Err(Invariant::SingleVm.broken(format!("{name} already has {}", vm.id)))
            }
        }
    }

    /// By its timestamp the new VM's Node is one that an earlier VM left, so the VM cannot join.
    pub(super) fn seems_to_have_a_stale_node(&self, machine: &Record) -> bool {
        let created = |object: &Record| time(&object.json["metadata"]["creationTimestamp"]);
        let vms = self.cloud.vms.iter().filter(|vm| vm.machine == machine.name());
        let mut nodes = vms.flat_map(|vm| self.store.versions(Kind::Node, &vm.node));
        machine.provider_id().is_empty() && nodes.any(|(_, node)| created(node) < created(machine))
    }

    /// `as_orphan`: the call has only a stand-in for a Machine.
    pub(crate) fn judge_vm_deletion(&self, vm: &Vm, as_orphan: bool) -> Verdict {
        let broken = |why: &str| {
            Invariant::VmDeletion
                .broken(format!("{} of {} was deleted, but {why}", vm.id, vm.machine))
        };
        let is_its_own = |m: &Record| m.provider_id() == vm.id || m.provider_id().is_empty();
        // A call that hangs may take effect after the Machine has gone.
        let newest = self.confirmable().find_map(|moment| moment.get(Kind::Machine, &vm.machine));
        let newest = newest.filter(|_| !as_orphan);
        if let Some(machine) = newest.filter(|m| m.is_deleting() && is_its_own(m)) {
            return match drains::undrained_pod(self, machine) {
                Some(pod) => Err(broken(&format!("{pod} is still there"))),
                None => Ok(Some(Feature::ItsMachine)),
            };
        }

        if newest.is_some_and(|machine| self.seems_to_have_a_stale_node(machine)) {
            return Ok(None);
        }

        let is_unclaimed = |moment: Moment<'_>| {
            moment.get(Kind::Machine, &vm.machine).is_none_or(|machine| {
                let is_over = machine.is_failed() || machine.is_deleting();
                !is_its_own(machine) || (machine.provider_id().is_empty() && is_over)
            })
        };
        let is_idle = |moment: Moment<'_>| {
            moment.get(Kind::Node, &vm.node).is_none_or(|node| node.readiness() != "True")
                || moment.pods_on(&vm.node).next().is_none()
        };
        if !self.confirmable().any(is_unclaimed) {
            Err(broken("its Machine lives"))
        } else if vm.listed.is_none_or(|(first, last)| last - first < self.setup.orphan_grace) {
            Err(broken("no two listings a grace period apart showed it"))
        } else if !self.confirmable().any(is_idle) {
            Err(broken("its Node is ready and runs pods"))
        } else {
            Ok(Some(Feature::BeingOrphaned))
        }
    }
}

/// A Machine goes only after its VM, unless the driver has denied that it exists.
pub(super) fn judge_release(scene: &Scene<'_>, machine: &Record) -> Verdict {
    match scene.cloud.with_id(machine.provider_id()) {
        Some(vm) if vm.exists && !scene.cloud.said_to_be_gone.contains(machine.name()) => {
            Err(Invariant::Leak.broken(format!("{} went before {}", machine.name(), vm.id)))
        }
        _ => Ok(None),
    }
}

pub(super) fn judge_node_deletion(scene: &Scene<'_>, node: &Record) -> Verdict {
    let machine = scene.before.machine_on(node.name());
    let is_gone = |vm: &Vm| !vm.exists || scene.cloud.said_to_be_gone.contains(&vm.machine);
    if scene.setup.delete_retained_nodes && machine.is_some_and(|m| m.is_retained()) {
        Ok(Some(Feature::RetainedNodeDeleted))
    } else if scene.cloud.with_id(node.provider_id()).is_none_or(is_gone) {
        Ok(None)
    } else {
        Err(Invariant::NodeDeletion
            .broken(format!("{} was deleted while its VM runs", node.name())))
    }
}
