//! Manual interventions once the controllers are quiet, only where they wait for one by design.

use mcm_api::keys::{annotation, label, value};
use mcm_core::Kind;
use serde_json::json;

use super::{Checked, Simulation};
use crate::coverage::Feature;
use crate::history::Lookup;
use crate::oracle::brake;
use crate::stored::Stored;

impl Simulation<'_> {
    pub(super) fn intervene_manually(&mut self) -> Checked {
        // While a pool is suspended, nothing else is a sign that a person is needed.
        let revision = self.store.revision;
        self.lift_suspensions()?;
        if self.store.revision != revision {
            return Ok(());
        }
        self.resume_rollouts()?;
        self.end_halts()?;
        self.remove_exemptions()?;
        self.release_machines_without_a_timeout()?;
        self.make_room_for_retention()?;
        self.delete_machines_that_wait()?;
        self.drain_orphans()?;
        self.delete_ambiguous_twins();
        if self.faults.clusters_disagreed || self.faults.force_was_used {
            self.remove_dead_nodes()?;
        }
        if self.faults.clusters_disagreed {
            self.uncordon_nodes()?;
            self.remove_reasons_without_a_hold()?;
            self.collect_garbage()?;
        }
        Ok(())
    }

    /// A pool with an age limit would never come to rest.
    pub(super) fn remove_age_limits(&mut self) -> Checked {
        let patch = json!({"metadata": {"annotations": {annotation::MAX_AGE: "none"}}});
        for deployment in self.all(Kind::MachineDeployment) {
            self.patch(Kind::MachineDeployment, deployment.name(), &patch)?;
        }
        Ok(())
    }

    fn lift_suspensions(&mut self) -> Checked {
        self.remove_annotation(
            &[Kind::MachineDeployment, Kind::MachineSet],
            annotation::SUSPEND_UNTIL,
        )
    }

    fn remove_exemptions(&mut self) -> Checked {
        self.remove_annotation(&[Kind::Machine, Kind::Node], annotation::DO_NOT_DISRUPT)
    }

    fn remove_annotation(&mut self, kinds: &[Kind], key: &str) -> Checked {
        let patch = json!({"metadata": {"annotations": {key: null}}});
        for &kind in kinds {
            for object in self.all(kind).iter().filter(|object| object.annotation(key).is_some()) {
                self.patch(kind, object.name(), &patch)?;
            }
        }
        Ok(())
    }

    fn resume_rollouts(&mut self) -> Checked {
        for deployment in self.all(Kind::MachineDeployment) {
            if deployment.is_paused() {
                let resume = json!({"spec": {"paused": null}});
                self.patch(Kind::MachineDeployment, deployment.name(), &resume)?;
            }
        }
        for node in self.all(Kind::Node) {
            if node.label(label::UPDATE_RESULT) == Some("failed") {
                let labels = json!({label::UPDATE_RESULT: value::RESULT_SUCCESSFUL});
                self.patch(Kind::Node, node.name(), &json!({"metadata": {"labels": labels}}))?;
            }
        }
        Ok(())
    }

    fn release_machines_without_a_timeout(&mut self) -> Checked {
        let release = json!({"metadata": {"annotations": {annotation::PRESERVE: "false"}}});
        for machine in self.all(Kind::Machine) {
            if self.setup.preserve_timeout <= 0 && machine.expiry().is_some() {
                let node = self.store.now().node_of(&machine).map(|node| node.name().to_owned());
                self.patch(Kind::Node, &node.unwrap_or_default(), &release)?;
                self.patch(Kind::Machine, machine.name(), &release)?;
            }
        }
        Ok(())
    }

    fn make_room_for_retention(&mut self) -> Checked {
        let machines = self.all(Kind::Machine);
        for waiting in machines.iter().filter(|machine| machine.awaits_retention()) {
            let retained = machines.iter().find(|m| m.is_retained() && m.pool() == waiting.pool());
            self.delete(Kind::Machine, retained.unwrap_or(waiting).name())?;
        }
        Ok(())
    }

    /// Deletes machines under an outage brake that no probe ends, and unhealthy ones that no timeout will fail.
    fn delete_machines_that_wait(&mut self) -> Checked {
        let (now, setup) = (self.store.now(), self.setup);
        // A Node that one cluster has forgotten counts with the deleted ones.
        let may_be_held = self.oracle.saw_many_nodes_deleted() || self.faults.clusters_disagreed;
        let is_lost = |node: &Stored| node.is_deleting() || node.readiness() == "Unknown";
        let mut machines = self.all(Kind::Machine);
        machines.retain(|machine| {
            let is_unhealthy = now.node_of(machine).is_none_or(|node| node.readiness() != "True");
            let has_no_timeout = setup.health_timeout <= 0 && !machine.is_retained();
            // A step back of the clock makes a new Machine look restored.
            let seems_restored = now.node_of(machine).is_some_and(|node| node.predates(machine));
            let has_served = machine.past.joined || machine.past.has_predecessor || seems_restored;
            let has_lost_its_node = machine.phase() != "Failed"
                && !machine.is_retained()
                && now.node_of(machine).is_none_or(Stored::is_deleting);
            (has_lost_its_node && setup.outage_percent > 0 && may_be_held)
                || (brake::is_in_outage(setup, machine, now, is_lost)
                    && machine.annotation(annotation::DELETED_NODE).is_some())
                || (setup.probe_after == 0
                    && machine.annotation(annotation::OUTAGE_RECORD).is_some())
                || (has_no_timeout && is_unhealthy && has_served)
        });
        for machine in machines {
            let deleted = self.delete(Kind::Machine, machine.name())?;
            self.count_if(deleted, Feature::WaitingMachineDeleted);
        }
        Ok(())
    }

    fn drain_orphans(&mut self) -> Checked {
        for pod in self.all(Kind::Pod).iter().filter(|pod| pod.is_workload()) {
            let node = self.store.now().get(Kind::Node, pod.node_name());
            if node.is_none_or(|node| self.store.now().machine_with(node.provider_id()).is_none()) {
                self.count_if(node.is_some(), Feature::BusyOrphanDrained);
                self.delete(Kind::Pod, pod.name())?;
            }
        }
        Ok(())
    }

    /// A driver that goes by names, or has respelt its IDs, cannot single out a Machine's twin.
    fn delete_ambiguous_twins(&mut self) {
        let by_name = matches!(self.setup.cloud.lookup, Lookup::OnlyByName | Lookup::StatusByName);
        if !by_name && !self.cloud.respells_ids {
            return;
        }
        let now = self.store.now();
        let twins = self.cloud.indexes_where(|vm| {
            let namesakes = self.cloud.existing().filter(|(_, other)| other.machine == vm.machine);
            namesakes.count() > 1 && now.machine_with(&vm.id).is_none()
        });
        for twin in twins {
            self.log(format_args!("a person deletes vm-{twin}"));
            self.count(Feature::AmbiguousTwinDeleted);
            // The sweep may be about to give its ID to the Machine.
            self.cloud.vms[twin].vanished = true;
            self.power_off(twin);
        }
    }

    /// Kubernetes' garbage collector. It runs only after a restore, so that other leaks show.
    fn collect_garbage(&mut self) -> Checked {
        use Kind::*;
        for (kind, owner) in [(MachineSet, MachineDeployment), (Machine, MachineSet)] {
            for child in self.all(kind) {
                if child.owner().is_some() && self.store.now().owner_of(owner, &child).is_none() {
                    self.delete(kind, child.name())?;
                }
            }
        }
        let expired = self.all(BootstrapToken);
        expired.iter().try_for_each(|token| self.delete(BootstrapToken, token.name()).map(drop))
    }

    /// The cloud-controller-manager's job. It runs only when needed, so that other leaks show.
    fn remove_dead_nodes(&mut self) -> Checked {
        for node in self.all(Kind::Node) {
            let has_vm = self.cloud.with_id(node.provider_id()).is_some_and(|vm| vm.exists);
            if !has_vm && self.store.now().machine_with(node.provider_id()).is_none() {
                self.delete_node(node.name())?;
            }
        }
        Ok(())
    }

    /// Lifts the cordons of deletions that a restore of the control cluster has undone.
    fn uncordon_nodes(&mut self) -> Checked {
        for node in self.all(Kind::Node) {
            let machine = self.store.now().machine_with(node.provider_id());
            if node.is_cordoned() && machine.is_some_and(|machine| !machine.is_deleting()) {
                self.patch(Kind::Node, node.name(), &json!({"spec": {"unschedulable": null}}))?;
            }
        }
        Ok(())
    }

    /// A restore gives resource versions out again, so a patch may meet a Node without its hold.
    fn remove_reasons_without_a_hold(&mut self) -> Checked {
        let patch = json!({"metadata": {"annotations": {annotation::HELD_FOR: null}}});
        for node in self.all(Kind::Node) {
            let has = |key| node.annotation(key).is_some();
            if has(annotation::HELD_FOR) && !has(annotation::SCALE_DOWN_DISABLED_BY_MCM) {
                self.patch(Kind::Node, node.name(), &patch)?;
            }
        }
        Ok(())
    }
}
