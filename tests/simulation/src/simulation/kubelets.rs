//! The other actors of the target cluster: kubelets, node agents and the cloud controller.

use std::rc::Rc;

use mcm_api::keys::{label, taint, value};
use mcm_core::Kind;
use serde_json::json;

use super::{Checked, Simulation, Task};
use crate::clock::{MINUTE, Millis, SECOND};
use crate::cloud::CloudVm;
use crate::coverage::Feature;
use crate::stored::{DEADLOCK, Stored, items};

impl Simulation<'_> {
    pub(super) fn launch(&mut self, machine: &str, class: &str) -> usize {
        let now = self.clock.elapsed;
        let mut hidden_until = 0;
        if self.setup.cloud.is_slow_to_list || now < self.faults.late_listings_until {
            self.count(Feature::LateListing);
            hidden_until = now + self.random.within(SECOND..=40 * SECOND);
        }
        let vm = self.cloud.launch(machine, class, hidden_until);
        // Under a wrong kubeconfig, the VM's bootstrap token is in the wrong cluster.
        if now < self.faults.no_joins_until.max(self.faults.wrong_target_until) {
            self.count(Feature::NodeNeverJoins);
        } else {
            let boot = self.random.within(0..=20 * SECOND);
            self.after(boot, Task::Boot(vm));
            if now < self.faults.bad_image_until {
                let works_for = self.random.within(SECOND..=40 * SECOND);
                self.after(boot + works_for, Task::BreakForGood(vm));
            }
        }
        let (cut_off, until) = &self.faults.network_outage;
        if now < *until && machine.starts_with(cut_off) {
            self.silence(vm, until - now);
            self.count(Feature::NetworkOutage);
        }
        vm
    }

    /// The cloud controller removes only Nodes that no Machine has, so that leaks show.
    pub(super) fn power_off(&mut self, vm: usize) {
        let gone = &mut self.cloud.vms[vm];
        (gone.exists, gone.has_leftover) =
            (false, gone.vanished && self.setup.cloud.lists_leftovers);
        let CloudVm { id, node, .. } = &self.cloud.vms[vm];
        let now = self.store.now();
        let has_node = now.get(Kind::Node, node).is_some_and(|node| node.provider_id() == id);
        if has_node && now.machine_with(id).is_none() {
            self.after(20 * SECOND, Task::RemoveNode(node.clone()));
        }
        self.after(20 * SECOND, Task::ReportHealth(vm));
    }

    pub(super) fn boot(&mut self, vm: usize) -> Checked {
        self.cloud.vms[vm].kubelet.booted = true;
        self.report_health(vm)
    }

    pub(super) fn break_for_good(&mut self, vm: usize) -> Checked {
        self.count(Feature::BadImage);
        self.cloud.vms[vm].kubelet.broken_until = Millis::MAX;
        self.report_health(vm)
    }

    pub(super) fn silence(&mut self, vm: usize, span: Millis) {
        let until = &mut self.cloud.vms[vm].kubelet.silent_until;
        *until = (self.clock.elapsed + span).max(*until);
        let noticed = self.random.within(0..=5 * SECOND);
        self.after(noticed, Task::ReportHealth(vm));
        self.after(span + noticed, Task::ReportHealth(vm));
    }

    pub(super) fn is_reporting(&self, vm: usize) -> bool {
        let vm = &self.cloud.vms[vm];
        vm.exists && vm.kubelet.booted && self.clock.elapsed >= vm.kubelet.silent_until
    }

    /// A kubelet that reports again also registers again, and removes its terminating pods.
    pub(super) fn report_health(&mut self, index: usize) -> Checked {
        let (is_reporting, vm) = (self.is_reporting(index), &self.cloud.vms[index]);
        let status = match is_reporting {
            false => "Unknown",
            true if self.clock.elapsed < vm.kubelet.broken_until => "False",
            true => "True",
        };
        // `Unknown` is written by the node controller, whose clock is right.
        let skew = if is_reporting { self.setup.kubelet_skew } else { 0 };
        let since = self.clock.stamp(skew);
        let ready = json!({"type": "Ready", "status": status, "lastTransitionTime": since});
        let name = vm.node.clone();
        match self.store.now().get(Kind::Node, &name) {
            None if is_reporting => {
                let node = json!({
                    "metadata": {"name": name},
                    "spec": {"providerID": self.cloud.id_on_node(vm)},
                    "status": {"conditions": [ready], "nodeInfo": {"machineID": vm.machine}},
                });
                let is_stray = self.store.now().get(Kind::Machine, &vm.machine).is_none();
                let busy_percent = if is_stray { 60 } else { self.setup.busy_percent };
                self.create(Kind::Node, node)?;
                if self.setup.has_ruled_pods {
                    self.bind_ruled_pods(&name)?;
                } else if self.random.percent(busy_percent) {
                    self.bind_any_pod(&name)?;
                }
            }
            Some(node) if node.provider_id() == vm.id && node.readiness() != status => {
                let old = items(&node.json["status"]["conditions"]).iter();
                let others = old.filter(|condition| condition["type"] != "Ready");
                let conditions: Vec<_> = [&ready].into_iter().chain(others).collect();
                let patch = json!({"status": {"conditions": conditions}});
                self.patch(Kind::Node, &name, &patch)?;
                self.count_if(skew != 0, Feature::SkewedKubelet);
            }
            _ => {}
        }
        if is_reporting {
            self.report_deadlock(index)?;
        }
        self.alert_node_agent(&name);
        let pods: Vec<_> = self.store.now().pods_on(&name).cloned().collect();
        pods.iter().try_for_each(|pod| self.end_pod(pod.name()))
    }

    /// The node problem detector. It dates the condition an hour back, which must count for nothing.
    fn report_deadlock(&mut self, index: usize) -> Checked {
        let vm = &self.cloud.vms[index];
        let is_deadlocked = self.clock.elapsed < vm.kubelet.deadlocked_until;
        let node = self.store.now().get(Kind::Node, &vm.node);
        let is_outdated = |node: &&Rc<Stored>| {
            node.provider_id() == vm.id && node.is_deadlocked() != is_deadlocked
        };
        let Some(node) = node.filter(is_outdated).cloned() else { return Ok(()) };
        let mut conditions = items(&node.json["status"]["conditions"]).to_vec();
        conditions.retain(|condition| condition["type"] != DEADLOCK);
        let since = self.clock.stamp(-60 * MINUTE);
        let deadlock = json!({"type": DEADLOCK, "status": "True", "lastTransitionTime": since});
        conditions.extend(is_deadlocked.then_some(deadlock));
        self.patch(Kind::Node, node.name(), &json!({"status": {"conditions": conditions}}))
            .map(drop)
    }

    pub(super) fn delete_node(&mut self, name: &str) -> Checked<bool> {
        let deleted = self.delete(Kind::Node, name)?;
        if deleted {
            self.oracle.node_deleted(name, self.store.revision);
        }
        Ok(deleted)
    }

    /// Gives the agent time to act, if the Node waits for it.
    pub(super) fn alert_node_agent(&mut self, name: &str) {
        let node = self.store.now().get(Kind::Node, name);
        if node.is_some_and(|node| awaits_update(node) || awaits_critical_pods(node)) {
            let delay = self.random.within(SECOND..=30 * SECOND);
            self.after(delay, Task::RunNodeAgent(name.to_owned()));
        }
    }

    /// Gardener's part in an update in place: it updates the Node, and later lifts its taint.
    pub(super) fn run_node_agent(&mut self, name: &str) -> Checked {
        let Some(node) = self.store.now().get(Kind::Node, name).cloned() else { return Ok(()) };
        if awaits_update(&node) {
            let fails = self.clock.elapsed < self.faults.last_input_at && self.random.percent(25);
            self.count_if(fails, Feature::UpdateFailed);
            let result = if fails { "failed" } else { value::RESULT_SUCCESSFUL };
            let patch = json!({"metadata": {"labels": {label::UPDATE_RESULT: result}}});
            self.patch(Kind::Node, name, &patch)?;
        } else if awaits_critical_pods(&node) {
            let mut taints = items(&node.json["spec"]["taints"]).to_vec();
            taints.retain(|taint| taint["key"] != taint::CRITICAL_COMPONENTS_NOT_READY);
            self.patch(Kind::Node, name, &json!({"spec": {"taints": taints}}))?;
        }
        Ok(())
    }
}

fn awaits_update(node: &Stored) -> bool {
    node.update_stage() == "ReadyForUpdate" && node.label(label::UPDATE_RESULT).is_none()
}

fn awaits_critical_pods(node: &Stored) -> bool {
    node.taints().any(|key| key == taint::CRITICAL_COMPONENTS_NOT_READY)
}
