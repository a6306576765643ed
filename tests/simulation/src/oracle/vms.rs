//! When a VM may be made or deleted, and its Node and Machine go.

use std::rc::Rc;

use mcm_api::keys::{annotation, label};
use mcm_core::Kind;

use super::planned::judge_suspension;
use super::{Invariant, Judgement, OracleContext, brake, drain_rules, drains};
use crate::clock::{MINUTE, Millis, SECOND};
use crate::cloud::CloudVm;
use crate::coverage::Feature;
use crate::history::Lookup;
use crate::store::Moment;
use crate::stored::Stored;

/// A VM is deleted within this time of the oldest read that justifies the deletion.
const EVIDENCE_LASTS: Millis = 30 * SECOND;

impl<'a> OracleContext<'a> {
    /// `after_not_found`: the driver had reported no VM, which the controller cannot disprove.
    pub(crate) fn judge_vm_creation(&self, name: &str, after_not_found: bool) -> Judgement {
        let machine = self.store.at(self.decision.confirmable).get(Kind::Machine, name);
        if machine.is_some_and(|machine| !machine.provider_id().is_empty()) {
            return Err(Invariant::SingleVm.broken(format!("{name} already names a VM")));
        }
        match self.cloud.existing().find(|(_, vm)| vm.machine == name) {
            None => Ok(None),
            Some(_) if after_not_found => Ok(Some(Feature::TwinVm)),
            Some((_, vm)) => {
                Err(Invariant::SingleVm.broken(format!("{name} already has {}", vm.id)))
            }
        }
    }

    /// A driver may delete a VM that it is asked to create again, or make a second one. So a VM whose
    /// Node the controller could see is never created again, whatever the driver has answered.
    pub(crate) fn judge_repeated_creation(&self, vm: &CloudVm) -> Judgement {
        let is_plain = |moment: Moment<'_>| {
            let (node, machine) =
                (moment.get(Kind::Node, &vm.node), moment.get(Kind::Machine, &vm.machine));
            node.zip(machine).is_some_and(|(node, machine)| {
                node.provider_id() == vm.id && !node.predates(machine)
            })
        };
        // Only a listing ties a Node of another name to the Machine.
        let is_untraceable = vm.node != vm.machine && self.was_just_unlisted(vm);
        if is_untraceable || !self.watched().all(is_plain) {
            return Ok(None);
        }
        Err(Invariant::Undrained.broken(format!("{} has a Node, and was created again", vm.id)))
    }

    /// Judges by the true state alone, whoever asked and whichever VM was meant.
    pub(crate) fn judge_vm_deletion(&self, vm: &CloudVm) -> Judgement {
        let broken = |invariant: Invariant, why: &str| {
            Err(invariant.broken(format!("{} of {} was deleted, but {why}", vm.id, vm.machine)))
        };
        let lives = |m: &Stored| !m.is_deleting() && m.provider_id() == vm.id;
        if self.recent().all(|moment| moment.all(Kind::Machine).any(|m| lives(m))) {
            return broken(Invariant::VmDeletion, "a Machine that lives has it");
        }
        // A call that hangs may take effect after the Machine has gone.
        let deleted = || {
            let machines = self.recent().filter_map(|at| at.get(Kind::Machine, &vm.machine));
            machines.filter(|machine| machine.is_deleting())
        };
        let is_its_own = |m: &Stored| m.provider_id() == vm.id || m.provider_id().is_empty();
        let by_name = self.setup.cloud.lookup == Lookup::OnlyByName;
        let machine = deleted().find(|machine| is_its_own(machine) || by_name);
        let is_unclaimed = |moment: Moment<'_>| {
            moment.get(Kind::Machine, &vm.machine).is_none_or(|machine| {
                !is_its_own(machine) || (machine.provider_id().is_empty() && machine.is_failed())
            })
        };
        let is_hooked = |at: Moment<'_>| {
            at.get(Kind::Machine, &vm.machine).is_some_and(|it| it.has_instance_hook())
        };
        if self.recent().all(is_hooked) {
            return broken(Invariant::VmDeletion, "upstream's hook keeps it");
        }
        if machine.is_some() {
            if deleted().all(|machine| machine.has_hook(annotation::PRE_TERMINATE_HOOK_PREFIX)) {
                return broken(Invariant::VmDeletion, "a hook holds it");
            }
        } else if !self.recent().any(is_unclaimed) {
            return broken(Invariant::VmDeletion, "its Machine lives");
        } else if vm.listed.is_none_or(|(first, last)| last - first < self.setup.orphan_grace) {
            return broken(Invariant::VmDeletion, "no two listings a grace period apart showed it");
        }
        let verdicts = deleted().map(|it| judge_suspension(self, Some(it), "lost its VM"));
        match machine {
            Some(_) => verdicts.reduce(Result::or).unwrap_or(Ok(()))?,
            None => judge_suspension(self, None, "was deleted")?,
        }
        if let Some(why) = self.missing_drain(vm, machine.map(Rc::as_ref)) {
            return broken(Invariant::Undrained, &why);
        }
        let Some(machine) = machine else { return Ok(Some(Feature::BeingOrphaned)) };
        let waited =
            drain_rules::judge_load_balancers(self, vm, machine, &Vec::from_iter(self.recent()))?;
        let skipped = self
            .before
            .pods_on(&vm.node)
            .any(|pod| pod.is_skipped())
            .then_some(Feature::PodSkipped);
        Ok(waited.or(skipped).or(Some(Feature::ItsMachine)))
    }

    /// The true moments that a deletion's evidence may come from.
    fn recent(&self) -> impl Iterator<Item = Moment<'a>> + use<'a> {
        let oldest = self.store.revision_at(self.decision.elapsed - EVIDENCE_LASTS);
        self.since(oldest.min(self.decision.confirmable)).map(|at| at.hiding_target(false))
    }

    /// What should have been done to the VM's Node, and was not.
    fn missing_drain(&self, vm: &CloudVm, machine: Option<&Stored>) -> Option<String> {
        let is_on_vm = |node: &Rc<Stored>| node.provider_id() == vm.id;
        let last = self.store.versions(Kind::Node, &vm.node).last();
        if last.is_none_or(|(_, node)| node.provider_id() != vm.id)
            || machine.is_some_and(|m| m.is_forced() || drains::is_dead(self, &vm.node))
            || machine.is_some_and(|machine| self.is_hidden_by_driver(vm, machine))
            || self.is_plausibly_empty()
        {
            return None;
        }
        // Nothing leads to the pods of a Node that went before anyone stored its name.
        let is_unnamed = |machine: &Stored| {
            let name = machine.label(label::NODE).or(machine.annotation(annotation::NODE_NAME));
            name != Some(&vm.node)
        };
        let is_untraceable = |at: Moment<'_>| at.get(Kind::Node, &vm.node).is_none();
        if machine.is_none_or(is_unnamed)
            && vm.node != vm.machine
            && self.recent().any(is_untraceable)
        {
            return None;
        }
        let pod = |moment| match machine {
            Some(_) => drains::pod_to_drain(moment, &vm.node),
            None => moment.pods_on(&vm.node).find(|pod| pod.is_workload()).map(|pod| pod.name()),
        };
        let is_open = |moment: Moment<'_>| {
            moment.get(Kind::Node, &vm.node).is_some_and(|n| is_on_vm(n) && !n.is_cordoned())
        };
        if self.recent().all(|moment| pod(moment).is_some()) {
            Some(format!("{} is still there", pod(self.before).unwrap_or_default()))
        } else if machine.is_some_and(|m| m.provider_id() == vm.id) && self.recent().all(is_open) {
            Some("its Node is not cordoned".to_owned())
        } else {
            None
        }
    }

    /// Nothing ties the VM's Node to the Machine, and the driver has just failed to list the VM,
    /// or deletes it although it was given another ID.
    fn is_hidden_by_driver(&self, vm: &CloudVm, machine: &Stored) -> bool {
        let is_marked = |node: &Rc<Stored>| node.label(label::MACHINE_NAME) == Some(machine.name());
        let node = self.before.get(Kind::Node, &vm.node);
        // After a step back of the clock, a Node of the Machine's name looks like a stranger's.
        let looks_older = node.is_some_and(|node| node.predates(machine));
        machine.provider_id() != vm.id
            && (vm.node != machine.name() || looks_older)
            && !node.is_some_and(is_marked)
            && (self.was_just_unlisted(vm) || !machine.provider_id().is_empty())
    }

    /// Whether the machine's VM is gone, or both a status call and a listing have missed it.
    pub(super) fn seems_to_have_no_vm(&self, machine: &Stored) -> bool {
        let is_not_found = self.cloud.not_found.contains(machine.name());
        let vm = self.cloud.with_id(machine.provider_id());
        vm.is_none_or(|vm| !vm.exists || (is_not_found && vm.was_invisible))
    }

    pub(super) fn was_just_unlisted(&self, vm: &CloudVm) -> bool {
        vm.unlisted_at.is_some_and(|at| at + MINUTE >= self.decision.elapsed)
    }

    /// A wrong target looks like the right one, unless enough Nodes for the brake are missing and
    /// several of those were ready. A cloud-controller-manager deletes the Nodes of dead VMs.
    fn is_plausibly_empty(&self) -> bool {
        let is_braked = |moment: Moment<'_>| {
            let machines = || moment.all(Kind::Machine);
            let ready = machines().filter(|m| m.readiness() == "True");
            ready.filter(|m| m.expiry().is_none() && !m.is_retained()).count() > 1
                && machines().any(|machine| brake::holds(self.setup, machine, moment))
        };
        self.decision.has_wrong_target && !self.recent().all(|at| is_braked(at.hiding_target(true)))
    }

    /// The driver has reported an existing VM as gone, and no listing or Node contradicts it.
    fn seems_gone(&self, vm: &CloudVm, machine: Option<&Rc<Stored>>) -> bool {
        let mut nodes = self.store.versions(Kind::Node, &vm.node);
        let was_down = self.decision.has_wrong_target
            || self.recent().any(|moment| moment.get(Kind::Node, &vm.node).is_none())
            || nodes.any(|(_, node)| node.readiness() != "True" || node.provider_id() != vm.id);
        // While the target has no Nodes no deletion is tried, so the listing is the only evidence.
        let was_not_found = self.decision.has_wrong_target
            || self.recent().any(|at| at.all(Kind::Machine).all(|m| at.node_of(m).is_none()))
            || self.cloud.deletion_not_found.contains(&vm.machine);
        vm.reported_deleted
            || was_not_found
                && (machine.is_some_and(|m| m.is_forced())
                    || (was_down && vm.unlisted_at.is_some()))
    }
}

/// A Machine's finalizer may be removed only after its VM is gone.
pub(super) fn judge_release(ctx: &OracleContext<'_>, machine: &Rc<Stored>) -> Judgement {
    match ctx.cloud.with_id(machine.provider_id()).filter(|vm| vm.machine == machine.name()) {
        Some(vm) if vm.exists && !ctx.seems_gone(vm, Some(machine)) => {
            Err(Invariant::Leak.broken(format!("{} went before {}", machine.name(), vm.id)))
        }
        _ => Ok(None),
    }
}

pub(super) fn judge_node_deletion(ctx: &OracleContext<'_>, node: &Stored) -> Judgement {
    let machine = ctx.watched().find_map(|moment| moment.machine_on(node.name()));
    // A twin may have taken the Machine's node name. Once it is drained, the sweep collects it.
    let mut machines = ctx.watched().filter_map(|moment| moment.machine_on(node.name()));
    let is_drained_twin = machines
        .any(|m| m.is_deleting() && m.provider_id() != node.provider_id())
        && ctx.recent().any(|moment| drains::pod_to_drain(moment, node.name()).is_none());
    let is_gone = |vm: &CloudVm| !vm.exists || is_drained_twin || ctx.seems_gone(vm, machine);
    let is_retained = |at: Moment<'_>| at.machine_on(node.name()).is_some_and(|m| m.is_retained());
    if ctx.setup.delete_retained_nodes && ctx.watched().any(is_retained) {
        Ok(Some(Feature::RetainedNodeDeleted))
    } else if ctx.cloud.with_id(node.provider_id()).is_none_or(is_gone) {
        Ok(None)
    } else {
        Err(Invariant::NodeDeletion
            .broken(format!("{} was deleted while its VM runs", node.name())))
    }
}
