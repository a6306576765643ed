//! What people and the autoscaler do, and the faults of single machines.

use mcm_api::keys::{annotation, label};
use mcm_core::Kind;
use serde_json::{Value, json};

use super::{Checked, Simulation, Task};
use crate::clock::{Millis, SECOND};
use crate::coverage::Feature;
use crate::history::{MachineAction, NOTICE_TAINT, PoolAction, pool_name, template};
use crate::stored::{Stored, items};

/// How many VMs may vanish in one history. It is enough to engage the outage brake.
const MAX_VANISHED: usize = 3;

fn annotate(annotations: Value) -> Value {
    json!({"metadata": {"annotations": annotations}})
}

impl Simulation<'_> {
    pub(super) fn act_on_pool(&mut self, number: usize, action: PoolAction) -> Checked {
        let (name, kind) = (pool_name(number), Kind::MachineDeployment);
        let Some(deployment) = self.store.now().get(kind, &name).cloned() else {
            let pool =
                self.setup.pools.get(number).filter(|_| matches!(action, PoolAction::Create));
            if let Some(pool) = pool {
                self.create(kind, pool.manifest(&name))?;
                self.count(Feature::CreateDeployment);
            }
            return Ok(());
        };
        let spec = |fields: Value| json!({"spec": fields});
        let (feature, patch) = match action {
            PoolAction::Scale(replicas) => (Feature::Scale, spec(json!({"replicas": replicas}))),
            PoolAction::Roll(to) => (Feature::Roll, spec(json!({"template": template(to)}))),
            PoolAction::Pause(true) => (Feature::Pause, spec(json!({"paused": true}))),
            PoolAction::Pause(false) => (Feature::Resume, spec(json!({"paused": null}))),
            PoolAction::RollBack => {
                (Feature::RollBack, spec(json!({"rollbackTo": {"revision": 0}})))
            }
            PoolAction::AutoPreserve(cap) => {
                (Feature::SetAutoPreserveCap, spec(json!({"autoPreserveFailedMachineMax": cap})))
            }
            PoolAction::Reclaim { retain, cap } => {
                let annotations = json!({
                    annotation::RECLAIM_POLICY: if retain { "Retain" } else { "Delete" },
                    annotation::MAX_RETAINED_MACHINES: cap.to_string(),
                });
                (Feature::SetReclaimPolicy, annotate(annotations))
            }
            PoolAction::Suspend(span) => {
                span.into_iter().for_each(|span| _ = self.register_fault(span));
                let end = span.map_or("forever".to_owned(), |span| self.clock.stamp(span));
                (Feature::Suspend, annotate(json!({annotation::SUSPEND_UNTIL: end})))
            }
            PoolAction::EndHalt => return self.end_halts(),
            PoolAction::Retry => return self.retry(),
            PoolAction::AutoscalerUp => (Feature::AutoscalerUp, self.rescale(&deployment, 1)),
            // A count that no set has taken over would be lost without a trace.
            PoolAction::DropReplicas => {
                let (json, count) = (&deployment.json, deployment.replicas().to_string());
                let is_sized =
                    |set: &Stored| set.annotation(annotation::DESIRED_REPLICAS) == Some(&count);
                let mut sets = self.store.now().children(Kind::MachineSet, &deployment);
                if json["status"]["observedGeneration"] != json["metadata"]["generation"]
                    || !sets.any(|set| !set.is_deleting() && is_sized(set))
                {
                    return Ok(());
                }
                (Feature::DropReplicas, spec(json!({"replicas": null})))
            }
            PoolAction::DeleteOldestSet => {
                let sets = self.store.now().children(Kind::MachineSet, &deployment);
                if let Some(set) = sets.min_by_key(|set| set.created_in).cloned() {
                    let deleted = self.delete(Kind::MachineSet, set.name())?;
                    self.count_if(deleted, Feature::DeleteSet);
                }
                return Ok(());
            }
            // Sets that a migration has left without an owner would rightly stay.
            PoolAction::Delete
                if self.store.now().all(Kind::MachineSet).any(|set| set.owner().is_none()) =>
            {
                return Ok(());
            }
            PoolAction::Delete => {
                let deleted = self.delete(kind, &name)?;
                self.count_if(deleted, Feature::DeleteDeployment);
                return Ok(());
            }
            PoolAction::Create => return Ok(()),
        };
        let changed = self.patch(kind, &name, &patch)?;
        self.count_if(changed, feature);
        Ok(())
    }

    fn rescale(&self, deployment: &Stored, by: i64) -> Value {
        // An earlier time would postpone the autoscaler's own requests until its next change.
        let last = deployment.annotation(annotation::SCALER_TIME).unwrap_or_default();
        let time = self.clock.stamp(0).max(last.to_owned());
        let mut patch = annotate(json!({annotation::SCALER_TIME: time}));
        patch["spec"] = json!({"replicas": deployment.replicas() + by});
        patch
    }

    pub(super) fn act_on_machine(&mut self, nth: usize, action: MachineAction) -> Checked {
        let mut machines = self.all(Kind::Machine);
        machines.sort_by_key(|machine| machine.created_in);
        let Some(machine) = machines.get(nth % machines.len().max(1)) else { return Ok(()) };
        let node = self.store.now().node_of(machine).map(|node| node.name().to_owned());
        let (name, node) = (machine.name(), node.as_deref().unwrap_or_default());
        let vm = self.cloud.existing().find(|(_, vm)| vm.machine == name).map(|(index, _)| index);
        let (feature, happened) = match (action, vm) {
            (MachineAction::Preserve { on_node, value }, _) => {
                let mut changes = json!({annotation::PRESERVE: value});
                let own = machine.annotation(annotation::PRESERVE);
                // As the plugin does, which keeps the request that `now` displaces.
                if !on_node && (own, value) == (Some("when-failed"), Some("now")) {
                    changes[annotation::PRESERVE_AFTERWARDS] = json!("when-failed");
                }
                let patch = annotate(changes);
                match on_node {
                    true => (Feature::PreserveNode, self.patch(Kind::Node, node, &patch)?),
                    false => (Feature::PreserveMachine, self.patch(Kind::Machine, name, &patch)?),
                }
            }
            (MachineAction::PreserveWhenFailedFor(length), _) => {
                let patch = annotate(json!({
                    annotation::PRESERVE: "when-failed",
                    annotation::PRESERVE_WHEN_FAILED_FOR: format!("{}s", length / SECOND),
                }));
                (Feature::PreserveWhenFailedFor, self.patch(Kind::Machine, name, &patch)?)
            }
            (MachineAction::Replace { on_node, is_set }, _) => {
                let patch = annotate(json!({annotation::REPLACE: is_set.then_some("a bad disk")}));
                let (kind, name) = if on_node { (Kind::Node, node) } else { (Kind::Machine, name) };
                (Feature::AskForReplacement, self.patch(kind, name, &patch)?)
            }
            (MachineAction::Exempt { on_node, is_set }, _) => {
                let patch = annotate(json!({annotation::DO_NOT_DISRUPT: is_set.then_some("true")}));
                let (kind, name) = if on_node { (Kind::Node, node) } else { (Kind::Machine, name) };
                (Feature::Exempt, self.patch(kind, name, &patch)?)
            }
            (MachineAction::Notice, _) => (Feature::Notice, self.give_notice(node)?),
            (MachineAction::LabelForced, _) => {
                self.faults.force_was_used = true;
                let labels = json!({label::FORCE_DELETION: "True", label::FORCE_DRAIN: "True"});
                let patch = json!({"metadata": {"labels": labels}});
                (Feature::LabelForced, self.patch(Kind::Machine, name, &patch)?)
            }
            (MachineAction::Delete, _) => {
                (Feature::DeleteMachine, self.delete(Kind::Machine, name)?)
            }
            (MachineAction::DeleteNode, _) => (Feature::DeleteNode, self.delete_node(node)?),
            (MachineAction::AutoscalerDown, _) => {
                (Feature::AutoscalerDown, self.scale_down_machine(machine)?)
            }
            (MachineAction::BindPod(kind), _) => (Feature::BindPod, self.bind_pod(node, kind, 0)?),
            (MachineAction::MistypeNodeLabel { as_other_node }, _) if !node.is_empty() => {
                let others = machines.iter().filter(|other| as_other_node && other.name() != name);
                let typo = others.filter_map(|other| other.label(label::NODE)).next();
                let patch = json!({"metadata": {"labels": {label::NODE: typo.unwrap_or("typo")}}});
                (Feature::MistypeNodeLabel, self.patch(Kind::Machine, name, &patch)?)
            }
            (MachineAction::Hook { before_drain, span }, _) if !machine.is_deleting() => {
                let key = match before_drain {
                    true => format!("{}backup", annotation::PRE_DRAIN_HOOK_PREFIX),
                    false => format!("{}backup", annotation::PRE_TERMINATE_HOOK_PREFIX),
                };
                let patch = annotate(json!({&key: "team"}));
                self.register_fault(span);
                self.after(span, Task::RemoveHook(name.to_owned(), key));
                (Feature::Hook, self.patch(Kind::Machine, name, &patch)?)
            }
            (MachineAction::SuspendInstanceDeletion(span), _) if !machine.is_deleting() => {
                let key = format!("{}etcd", annotation::SUSPEND_INSTANCE_DELETION_PREFIX);
                let patch = annotate(json!({&key: "gardenlet"}));
                self.register_fault(span);
                self.after(span, Task::RemoveHook(name.to_owned(), key));
                (Feature::SuspendInstanceDeletion, self.patch(Kind::Machine, name, &patch)?)
            }
            (MachineAction::Deadlock(span), Some(vm)) => {
                self.cloud.vms[vm].kubelet.deadlocked_until = self.register_fault(span);
                self.after(span, Task::ReportHealth(vm));
                self.report_health(vm)?;
                (Feature::Deadlock, true)
            }
            (MachineAction::RestoreFromManifest, _) => {
                (Feature::RestoreFromManifest, self.restore_from_manifest(machine)?)
            }
            (MachineAction::Silence(span), Some(vm)) => {
                self.register_fault(span);
                self.silence(vm, span);
                (Feature::SilentNode, true)
            }
            (MachineAction::Break(span), Some(vm)) => {
                self.cloud.vms[vm].kubelet.broken_until =
                    span.map_or(Millis::MAX, |s| self.register_fault(s));
                self.after(span.unwrap_or(0), Task::ReportHealth(vm));
                self.report_health(vm)?;
                (Feature::BrokenNode, true)
            }
            (MachineAction::VanishVm, Some(vm))
                if self.cloud.vms.iter().filter(|vm| vm.vanished).count() < MAX_VANISHED =>
            {
                self.cloud.vms[vm].vanished = true;
                self.power_off(vm);
                (Feature::VanishedVm, true)
            }
            _ => return Ok(()),
        };
        self.count_if(happened, feature);
        Ok(())
    }

    fn give_notice(&mut self, node: &str) -> Checked<bool> {
        let node = self.store.now().get(Kind::Node, node).cloned();
        let Some(node) = node.filter(|node| node.taints().all(|key| key != NOTICE_TAINT)) else {
            return Ok(false);
        };
        let mut taints = items(&node.json["spec"]["taints"]).to_vec();
        taints.push(json!({"key": NOTICE_TAINT, "effect": "PreferNoSchedule"}));
        self.patch(Kind::Node, node.name(), &json!({"spec": {"taints": taints}}))
    }

    /// As `kubectl mcm retry --all` does it, but also for the machines that it would leave out.
    fn retry(&mut self) -> Checked {
        for machine in self.all(Kind::Machine) {
            let mut annotations = json!({annotation::RETRY: self.clock.elapsed.to_string()});
            let present = machine.annotation(annotation::STAND_IN_TRY).unwrap_or_default();
            if let [name, number, _] = Vec::from_iter(present.split(','))[..] {
                let due = format!("{name},{number},{}", self.clock.stamp(0));
                annotations[annotation::STAND_IN_TRY] = due.into();
            }
            let changed = self.patch(Kind::Machine, machine.name(), &annotate(annotations))?;
            self.count_if(changed, Feature::Retry);
        }
        Ok(())
    }

    /// As `kubectl mcm rollout resume` does it: the count of failures starts again.
    pub(super) fn end_halts(&mut self) -> Checked {
        for set in self.all(Kind::MachineSet) {
            let record =
                set.annotation(annotation::ROLLOUT_RECORD).map(serde_json::from_str::<Value>);
            if let Some(Ok(mut record)) = record
                && record["failures"].as_i64() > Some(0)
            {
                record["failures"] = 0.into();
                let patch = annotate(json!({annotation::ROLLOUT_RECORD: record.to_string()}));
                self.patch(Kind::MachineSet, set.name(), &patch)?;
                self.count(Feature::EndHalt);
            }
        }
        Ok(())
    }

    pub(super) fn remove_hook(&mut self, machine: &str, key: &str) -> Checked {
        // A restore may yet bring the hook back.
        if self.clock.elapsed < self.faults.last_input_at {
            let delay = self.faults.last_input_at + 1 - self.clock.elapsed;
            self.after(delay, Task::RemoveHook(machine.to_owned(), key.to_owned()));
        }
        self.patch(Kind::Machine, machine, &annotate(json!({key: null}))).map(drop)
    }

    /// The autoscaler names a machine and lowers the replicas, in one write.
    fn scale_down_machine(&mut self, machine: &Stored) -> Checked<bool> {
        let now = self.store.now();
        let set = now.owner_of(Kind::MachineSet, machine).filter(|_| !machine.is_deleting());
        let deployment = set.and_then(|set| now.owner_of(Kind::MachineDeployment, set));
        let Some(deployment) = deployment.filter(|d| d.replicas() > 0).cloned() else {
            return Ok(false);
        };
        if !self.oracle.machine_chosen(machine.name()) {
            return Ok(false);
        }
        let entry = format!("{}~{}", machine.name(), self.clock.stamp(0));
        let earlier = deployment.annotation(annotation::TRIGGER_DELETION);
        let list: Vec<_> = earlier.into_iter().chain([entry.as_str()]).collect();
        let mut patch = self.rescale(&deployment, -1);
        patch["metadata"]["annotations"][annotation::TRIGGER_DELETION] = list.join(",").into();
        self.patch(Kind::MachineDeployment, deployment.name(), &patch)
    }
}
