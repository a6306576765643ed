//! Objects that come back from a backup: a restored etcd, a migration, and a single manifest.

use mcm_api::keys::{annotation, label};
use mcm_core::{Kind, Side};
use serde_json::{Value, json};

use super::{Checked, Simulation, Task};
use crate::clock::{MINUTE, Millis, SECOND};
use crate::coverage::Feature;
use crate::history::ProgramId;
use crate::stored::Stored;

impl Simulation<'_> {
    /// The API server restarts on a snapshot of this age. Its resource versions go back.
    pub(super) fn restore(&mut self, side: Side, age: Millis) {
        let snapshot = self.store.revision_at((self.clock.elapsed - age).max(0));
        let downtime = self.random.within(4 * SECOND..=20 * SECOND);
        let back_at = self.register_fault(downtime);
        self.faults.lose_api_server(side, back_at);
        self.silence_watches(side, downtime);
        self.store.restore(side, snapshot, &self.clock);
        self.log(format_args!("{side:?} is restored to r{snapshot}"));
        self.faults.clusters_disagreed = true;
        match side {
            Side::Control => {
                self.count(Feature::ControlRestore);
                self.oracle.control_restored();
                // For the Machines that have come back, these VMs went without a reason.
                self.cloud.vms.iter_mut().for_each(|vm| vm.vanished |= !vm.exists);
            }
            Side::Target => {
                self.count(Feature::TargetRestore);
                for vm in 0..self.cloud.vms.len() {
                    let delay = downtime + self.random.within(0..=40 * SECOND);
                    self.after(delay, Task::ReportHealth(vm));
                }
                self.after(0, Task::ReviewBudget);
            }
        }
    }

    /// Gardener stops both programs before it moves the objects.
    pub(super) fn begin_migration(&mut self) {
        for program in ProgramId::ALL {
            self.stop_for(program, MINUTE + SECOND);
        }
        self.after(MINUTE, Task::Migrate);
    }

    /// The objects lose their UID, owners, finalizers and status. Machines without a VM are lost,
    /// and so is the history.
    pub(super) fn migrate(&mut self) -> Checked {
        use Kind::*;
        let kinds = [Secret, MachineClass, MachineSet, Machine, MachineDeployment];
        // Gardener waits until nothing is being deleted.
        if kinds.iter().any(|kind| self.store.now().all(*kind).any(|o| o.is_deleting())) {
            return Ok(());
        }
        self.count(Feature::Migration);
        self.faults.clusters_disagreed = true;
        for kind in kinds {
            for object in self.all(kind) {
                self.force_remove(kind, &object)?;
                let is_moved = kind != Machine || !object.provider_id().is_empty();
                if is_moved && object.name() != mcm_core::HISTORY_SECRET {
                    self.create(kind, manifest_of(&object))?;
                }
            }
        }
        Ok(())
    }

    /// The manifest is the one that the Machine began with, so it names neither VM nor Node.
    pub(super) fn restore_from_manifest(&mut self, machine: &Stored) -> Checked<bool> {
        if machine.phase() != "Running" || machine.is_deleting() || machine.is_retained() {
            return Ok(false);
        }
        self.faults.clusters_disagreed = true;
        let mut manifest = manifest_of(machine);
        let changes = json!({
            "metadata": {
                "ownerReferences": machine.json["metadata"]["ownerReferences"],
                "labels": {label::NODE: null},
                "annotations": {annotation::JOIN_DURATION: null},
            },
            "spec": {"providerID": null},
        });
        json_patch::merge(&mut manifest, &changes);
        self.force_remove(Kind::Machine, machine)?;
        self.create(Kind::Machine, manifest)
    }

    fn force_remove(&mut self, kind: Kind, object: &Stored) -> Checked<bool> {
        self.patch(kind, object.name(), &json!({"metadata": {"finalizers": null}}))?;
        self.delete(kind, object.name())
    }
}

fn manifest_of(object: &Stored) -> Value {
    let mut manifest = object.json.clone();
    let lost = json!({"metadata": {"ownerReferences": null, "finalizers": null}, "status": null});
    json_patch::merge(&mut manifest, &lost);
    if object.replicas() > 0 {
        manifest["spec"]["replicas"] = object.replicas().into();
    }
    manifest
}
