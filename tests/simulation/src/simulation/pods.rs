//! Pods, their volumes, and the disruption budget.

use mcm_api::keys::{annotation, label};
use mcm_core::Kind;
use serde_json::{Value, json};

use super::{Checked, Simulation, Task};
use crate::clock::{MINUTE, Millis, SECOND};
use crate::coverage::Feature;
use crate::history::PodKind;
use crate::stored::{RETURNS, Stored, items, text};

const BUDGET: &str = "budget";

impl Simulation<'_> {
    /// Gives a new Node its first pod.
    pub(super) fn bind_any_pod(&mut self, node: &str) -> Checked<bool> {
        let kinds = if self.setup.has_odd_pods { &PodKind::ALL[..] } else { &[PodKind::Plain] };
        let kind = self.random.one_of(kinds);
        self.bind_pod(node, kind, 0)
    }

    pub(super) fn bind_ruled_pods(&mut self, node: &str) -> Checked {
        for _ in 0..self.random.within(1..=4) {
            let kind = self.random.one_of(&PodKind::RULED);
            self.bind_pod(node, kind, 0)?;
        }
        Ok(())
    }

    pub(super) fn complete_job(&mut self, name: &str) -> Checked {
        let node = self.store.now().get(Kind::Pod, name).map(|pod| pod.node_name().to_owned());
        let node = node.and_then(|node| self.store.now().get(Kind::Node, &node));
        self.count_if(node.is_some_and(|node| node.is_cordoned()), Feature::JobCompleted);
        self.patch(Kind::Pod, name, &json!({"status": {"phase": "Succeeded"}})).map(drop)
    }

    /// `returns`: how many predecessors of the pod were evicted from this Node.
    pub(super) fn bind_pod(&mut self, node: &str, kind: PodKind, returns: u32) -> Checked<bool> {
        let host = self.store.now().get(Kind::Node, node);
        if !host.is_some_and(|host| {
            host.past.unschedulable_since.is_none() || kind == PodKind::Tolerating
        }) {
            return Ok(false);
        }
        let name = format!("pod-{}", self.store.revision);
        let owner = |kind| json!([{"apiVersion": "apps/v1", "kind": kind, "name": "app", "uid": "app", "controller": true}]);
        let mut pod = json!({
            "metadata": {"name": name, "namespace": "default"},
            "spec": {"nodeName": node, "containers": []},
            "status": {"phase": "Running"},
        });
        if matches!(kind, PodKind::Critical | PodKind::CriticalWithVolume) {
            pod["spec"]["priorityClassName"] = "system-cluster-critical".into();
            pod["spec"]["priority"] = 2_000_000_000.into();
        }
        match kind {
            PodKind::Plain | PodKind::Critical => {}
            PodKind::OfDaemonSet => pod["metadata"]["ownerReferences"] = owner("DaemonSet"),
            PodKind::Protected => {
                pod["metadata"]["annotations"] = json!({annotation::DO_NOT_DISRUPT: "true"});
            }
            PodKind::Skipped | PodKind::Job => {
                let rule = if kind == PodKind::Job { "wait-completed" } else { "skip" };
                match self.random.percent(50) {
                    true => pod["metadata"]["annotations"] = json!({annotation::DRAIN: rule}),
                    false => pod["metadata"]["labels"] = json!({label::CLUSTER_API_DRAIN: rule}),
                }
                if kind == PodKind::Job && self.random.percent(70) {
                    let runs_for = self.random.within(MINUTE..=8 * MINUTE);
                    self.after(runs_for, Task::CompleteJob(name.clone()));
                }
            }
            PodKind::Ordered(order) => {
                pod["metadata"]["annotations"] =
                    json!({annotation::DRAIN_ORDER: order.to_string()});
            }
            PodKind::InvalidRule => {
                pod["metadata"]["annotations"] = json!({annotation::DRAIN: "true"});
            }
            PodKind::Tolerating => {
                pod["metadata"]["ownerReferences"] = owner("ReplicaSet");
                pod["metadata"]["labels"] = json!({RETURNS: returns.to_string()});
                pod["spec"]["tolerations"] = json!([{"operator": "Exists"}]);
                self.count_if(returns > 0, Feature::PodCameBack);
            }
            PodKind::Finished => {
                pod["metadata"]["finalizers"] = json!(["batch.kubernetes.io/job-tracking"]);
                pod["status"]["phase"] = "Succeeded".into();
                self.count(Feature::FinishedPod);
            }
            PodKind::WithVolume | PodKind::CriticalWithVolume => {
                let claim = json!({"name": "data", "persistentVolumeClaim": {"claimName": name}});
                pod["spec"]["volumes"] = json!([claim]);
                self.provision_volume(&name)?;
                self.attach_volume(&name, node)?;
            }
        }
        self.create(Kind::Pod, pod)
    }

    /// The claim, the volume and the disk are all named like their pod.
    fn provision_volume(&mut self, name: &str) -> Checked<bool> {
        let metadata = json!({"name": name, "namespace": "default"});
        let claim = json!({"metadata": metadata, "spec": {"volumeName": name}});
        self.create(Kind::PersistentVolumeClaim, claim)?;
        let spec = json!({"csi": {"driver": "cloud", "volumeHandle": format!("{name}-disk")}});
        self.create(Kind::PersistentVolume, json!({"metadata": {"name": name}, "spec": spec}))
    }

    fn attach_volume(&mut self, volume: &str, node: &str) -> Checked {
        let attachment = json!({
            "metadata": {"name": format!("{volume}.{node}")},
            "spec": {"attacher": "cloud", "nodeName": node, "source": {"persistentVolumeName": volume}},
            "status": {"attached": true},
        });
        self.create(Kind::VolumeAttachment, attachment)?;
        self.report_volumes(node)
    }

    fn report_volumes(&mut self, node: &str) -> Checked {
        let here = self.store.now().all(Kind::VolumeAttachment).filter(|a| a.node_name() == node);
        let entry = |volume| json!({"name": format!("csi/cloud^{volume}-disk"), "devicePath": ""});
        let attached: Vec<Value> = here.map(|attachment| entry(attachment.volume())).collect();
        self.patch(Kind::Node, node, &json!({"status": {"volumesAttached": attached}})).map(drop)
    }

    /// Detaches the volume of a pod that has gone. Mostly it then moves to another Node.
    pub(super) fn move_volume(&mut self, volume: &str, from: &str) -> Checked {
        if self.store.now().get(Kind::Pod, volume).is_some() {
            return Ok(());
        }
        self.delete(Kind::VolumeAttachment, &format!("{volume}.{from}"))?;
        self.report_volumes(from)?;
        let next =
            self.store.now().all(Kind::Node).find(|node| node.past.unschedulable_since.is_none());
        if let Some(next) = next.cloned().filter(|_| self.random.percent(80)) {
            self.count(Feature::VolumeMoved);
            self.attach_volume(volume, next.name())?;
        }
        Ok(())
    }

    /// What follows when a controller has evicted or deleted a pod.
    pub(super) fn follow_pod_removal(&mut self, pod: &Stored) {
        let grace = self.random.within(0..=15 * SECOND);
        self.after(grace, Task::EndPod(pod.name().to_owned()));
        if pod.tolerates_everything() && !pod.is_deleting() {
            let delay = self.random.within(SECOND..=3 * SECOND);
            self.after(delay, Task::ReturnPod(pod.node_name().to_owned(), pod.returns() + 1));
        }
    }

    pub(super) fn end_pod(&mut self, name: &str) -> Checked {
        let pod = self.store.now().get(Kind::Pod, name).filter(|pod| pod.is_deleting());
        let Some(pod) = pod.cloned() else { return Ok(()) };
        let hosts = self.cloud.indexes_where(|vm| vm.node == pod.node_name());
        if hosts.into_iter().any(|vm| self.is_reporting(vm)) {
            self.delete(Kind::Pod, name)?;
            for volume in items(&pod.json["spec"]["volumes"]) {
                let claim = text(&volume["persistentVolumeClaim"]["claimName"]).to_owned();
                let delay = self.random.one_of(&[SECOND, 10 * SECOND, 200 * SECOND]);
                self.after(delay, Task::MoveVolume(claim, pod.node_name().to_owned()));
            }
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
        if self.clock.elapsed >= self.faults.budget_closed_until {
            self.delete(Kind::PodDisruptionBudget, BUDGET)?;
        }
        Ok(())
    }

    pub(super) fn budget_refuses(&self, pod: &str) -> bool {
        let now = self.store.now();
        now.get(Kind::PodDisruptionBudget, BUDGET).is_some()
            && now.get(Kind::Pod, pod).is_some_and(|pod| !pod.is_deleting() && !pod.is_finished())
    }
}
