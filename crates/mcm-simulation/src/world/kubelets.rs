//! The target cluster's own life: kubelets, pods, the disruption budget and the cloud controller.

use mcm_api::keys::taint;
use mcm_core::Kind;
use serde_json::json;

use super::{Checked, Task, World};
use crate::clock::{Millis, SECOND};
use crate::coverage::Feature;
use crate::record::items;

const BUDGET: &str = "budget";

impl World<'_> {
    pub(super) fn launch(&mut self, machine: &str, class: &str) -> usize {
        let now = self.clock.elapsed;
        let mut hidden_until = 0;
        if self.setup.cloud.is_slow_to_list || now < self.weather.late_listings_until {
            self.count(Feature::LateListing);
            hidden_until = now + self.random.within(SECOND..=40 * SECOND);
        }
        let vm = self.cloud.launch(machine, class, hidden_until);
        if now < self.weather.no_joins_until {
            self.count(Feature::NodeNeverJoins);
        } else {
            let boot = self.random.within(0..=20 * SECOND);
            self.after(boot, Task::Boot(vm));
        }
        vm
    }

    /// The cloud controller removes only Nodes that no Machine names, so that leaks show.
    pub(super) fn power_off(&mut self, vm: usize) {
        self.cloud.vms[vm].exists = false;
        let node = &self.cloud.vms[vm].node;
        let task = match self.store.now().machine_on(node) {
            Some(_) => Task::ReportHealth(vm),
            None => Task::RemoveNode(node.clone()),
        };
        self.after(20 * SECOND, task);
    }

    pub(super) fn boot(&mut self, vm: usize) -> Checked {
        self.cloud.vms[vm].kubelet.booted = true;
        self.report_health(vm)
    }

    pub(super) fn silence(&mut self, vm: usize, span: Millis) {
        let until = &mut self.cloud.vms[vm].kubelet.silent_until;
        *until = (self.clock.elapsed + span).max(*until);
        let noticed = self.random.within(0..=5 * SECOND);
        self.after(noticed, Task::ReportHealth(vm));
        self.after(span + noticed, Task::ReportHealth(vm));
    }

    fn is_heard(&self, vm: usize) -> bool {
        let vm = &self.cloud.vms[vm];
        vm.exists && vm.kubelet.booted && self.clock.elapsed >= vm.kubelet.silent_until
    }

    /// A kubelet that is heard again also registers again, and ends the pods that it owes.
    pub(super) fn report_health(&mut self, index: usize) -> Checked {
        let (heard, vm) = (self.is_heard(index), &self.cloud.vms[index]);
        let status = match heard {
            false => "Unknown",
            true if self.clock.elapsed < vm.kubelet.broken_until => "False",
            true => "True",
        };
        let ready =
            json!({"type": "Ready", "status": status, "lastTransitionTime": self.clock.stamp()});
        let name = vm.node.clone();
        match self.store.now().get(Kind::Node, &name) {
            None if heard => {
                let node = json!({
                    "metadata": {"name": name},
                    "spec": {"providerID": vm.id},
                    "status": {"conditions": [ready]},
                });
                let is_stray = self.store.now().get(Kind::Machine, &vm.machine).is_none();
                let busy_percent = if is_stray { 60 } else { self.setup.busy_percent };
                self.create(Kind::Node, node)?;
                if self.random.percent(busy_percent) {
                    self.bind_pod(&name)?;
                }
            }
            Some(node) if node.provider_id() == vm.id && node.readiness() != status => {
                let old = items(&node.json["status"]["conditions"]).iter();
                let others = old.filter(|condition| condition["type"] != "Ready");
                let conditions: Vec<_> = [&ready].into_iter().chain(others).collect();
                let patch = json!({"status": {"conditions": conditions}});
                self.patch(Kind::Node, &name, &patch)?;
            }
            _ => {}
        }
        let pods: Vec<_> = self.store.now().pods_on(&name).cloned().collect();
        pods.iter().try_for_each(|pod| self.end_pod(pod.name()))
    }

    pub(super) fn bind_pod(&mut self, node: &str) -> Checked<bool> {
        let open = self.store.now().get(Kind::Node, node).is_some_and(|node| {
            !node.is_cordoned() && !node.taints().any(|key| key == taint::PRESERVED)
        });
        let name = format!("pod-{}", self.store.revision);
        let pod = json!({
            "metadata": {"name": name, "namespace": "default"},
            "spec": {"nodeName": node, "containers": []},
        });
        Ok(open && self.create(Kind::Pod, pod)?)
    }

    pub(super) fn end_pod(&mut self, name: &str) -> Checked {
        let pod = self.store.now().get(Kind::Pod, name).filter(|pod| pod.is_deleting());
        let host = pod.and_then(|pod| self.cloud.existing().find(|(_, vm)| vm.node == pod.host()));
        if host.is_some_and(|(vm, _)| self.is_heard(vm)) {
            self.delete(Kind::Pod, name)?;
        }
        Ok(())
    }

    pub(super) fn delete_node(&mut self, name: &str) -> Checked {
        if self.delete(Kind::Node, name)? {
            self.oracle.node_deleted(name);
        }
        Ok(())
    }

    /// One budget covers all pods. It exists only while it allows no eviction.
    pub(super) fn close_budget(&mut self, misconfigured: bool, span: Millis) -> Checked {
        self.delete(Kind::PodDisruptionBudget, BUDGET)?;
        let budget = json!({
            "metadata": {"name": BUDGET, "namespace": "default"},
            "spec": {"selector": {}},
            "status": {
                "observedGeneration": 1, "expectedPods": 2, "desiredHealthy": 2,
                "currentHealthy": if misconfigured { 2 } else { 1 }, "disruptionsAllowed": 0,
            },
        });
        self.create(Kind::PodDisruptionBudget, budget)?;
        self.count(Feature::CloseBudget);
        self.after(span, Task::ReviewBudget);
        Ok(())
    }

    pub(super) fn review_budget(&mut self) -> Checked {
        if self.clock.elapsed >= self.weather.budget_closed_until {
            self.delete(Kind::PodDisruptionBudget, BUDGET)?;
        }
        Ok(())
    }

    pub(super) fn budget_refuses(&self, pod: &str) -> bool {
        let now = self.store.now();
        now.get(Kind::PodDisruptionBudget, BUDGET).is_some()
            && now.get(Kind::Pod, pod).is_some_and(|pod| !pod.is_deleting())
    }
}
