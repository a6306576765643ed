//! The Node object: its registration, its conditions and its lease.

use std::sync::Arc;
use std::time::Instant;

use anyhow::{Result, ensure};
use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{Node, NodeCondition};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{MicroTime, Time};
use kube::Api;
use kube::api::{Patch, PatchParams, PostParams};
use serde_json::{Value, json};

use super::{KubeletTask, Requeue, tolerate};
use crate::cloud::Host;

impl KubeletTask {
    pub(super) fn nodes(&self) -> Api<Node> {
        Api::all(self.cluster.client.clone())
    }

    /// The watched Node of our name, unless it is another VM's.
    pub(super) fn node(&self) -> Option<Arc<Node>> {
        self.cluster.nodes.on(&self.vm.node_name).into_iter().find(|node| self.owns(node))
    }

    fn owns(&self, node: &Node) -> bool {
        node.spec.as_ref().and_then(|spec| spec.provider_id.as_ref()) == Some(&self.vm.id_on_node)
    }

    /// Fails while another VM's Node has the same name.
    pub(super) async fn register(&mut self, host: &Host) -> Result<()> {
        let _registering = self.registering.lock().await;
        if !self.is_powered() {
            return Ok(());
        }
        let node = serde_json::from_value(self.new_node(host))?;
        if tolerate(409, self.nodes().create(&PostParams::default(), &node).await)?.is_none() {
            let existing = self.nodes().get(&self.vm.node_name).await?;
            ensure!(self.owns(&existing), "a Node of this name belongs to another VM");
        }
        self.registered = true;
        self.joined.get_or_insert_with(Instant::now);
        Ok(())
    }

    fn new_node(&self, host: &Host) -> Value {
        let name = &self.vm.node_name;
        let mut labels = host.labels.clone();
        labels.entry("kubernetes.io/os".into()).or_insert_with(|| "linux".into());
        // A label's value may have 63 characters, a name many more.
        let hostname: String = name.chars().take(63).collect();
        let hostname = hostname.trim_end_matches(['-', '.']).to_owned();
        labels.entry("kubernetes.io/hostname".into()).or_insert(hostname);

        let capacity = json!({"cpu": "4", "memory": "16Gi", "pods": "110"});
        let image = |number| {
            let repository = format!("images.example/team/application-{number}");
            let names = [format!("{repository}@sha256:{number:064x}"), format!("{repository}:v1")];
            json!({"names": names, "sizeBytes": 100_000_000})
        };
        let conditions =
            host.conditions.iter().map(|(type_, status)| condition(type_, status, host));
        json!({
            "metadata": {"name": name, "labels": labels},
            "spec": {"providerID": self.vm.id_on_node, "taints": host.taints},
            "status": {
                "capacity": capacity,
                "allocatable": capacity,
                "conditions": conditions.collect::<Vec<_>>(),
                "images": (0..host.images).map(image).collect::<Vec<_>>(),
                "addresses": [
                    {"type": "InternalIP", "address": self.vm.address},
                    {"type": "Hostname", "address": name},
                ],
            },
        })
    }

    pub(super) async fn report_conditions(&self, host: &Host, requeue: &mut Requeue) -> Result<()> {
        let Some(node) = self.node() else { return Ok(()) };
        let has_broken = (self.joined.zip(host.not_ready_after))
            .is_some_and(|(joined, delay)| requeue.is_due(joined, delay));
        let wanted = host.conditions.iter().map(|(type_, status)| {
            condition(type_, if has_broken && type_ == "Ready" { "False" } else { status }, host)
        });
        self.ensure_conditions(&node, wanted.collect()).await
    }

    pub(super) async fn mark_conditions_unknown(&self, host: &Host) -> Result<()> {
        // Read live: after a power-off this is the last sync, and the watch may be behind.
        let node = self.nodes().get_opt(&self.vm.node_name).await?;
        let Some(node) = node.filter(|node| self.owns(node)) else { return Ok(()) };
        let unknown = |type_: &String| NodeCondition {
            reason: Some("NodeStatusUnknown".to_owned()),
            message: Some("The kubelet has stopped reporting.".to_owned()),
            ..condition(type_, "Unknown", host)
        };
        self.ensure_conditions(&node, host.conditions.keys().map(unknown).collect()).await
    }

    async fn ensure_conditions(&self, node: &Node, mut wanted: Vec<NodeCondition>) -> Result<()> {
        wanted.retain(|new| {
            find_condition(node, &new.type_).is_none_or(|it| it.status != new.status)
        });
        if wanted.is_empty() {
            return Ok(());
        }
        self.patch_node_status(node, json!({"conditions": wanted})).await
    }

    /// A strategic merge, which goes by a condition's type and so leaves the others alone.
    pub(super) async fn patch_node_status(&self, node: &Node, status: Value) -> Result<()> {
        let patch = json!({"metadata": {"uid": node.metadata.uid}, "status": status});
        let (params, patch) = (PatchParams::default(), Patch::Strategic(patch));
        tolerate(404, self.nodes().patch_status(&self.vm.node_name, &params, &patch).await)?;
        Ok(())
    }

    pub(super) async fn renew_lease(&mut self, host: &Host, requeue: &mut Requeue) -> Result<()> {
        let Some(node) = self.node() else { return Ok(()) };
        if self.lease_renewed.is_some_and(|last| !requeue.is_due(last, host.lease_interval)) {
            return Ok(());
        }
        let name = &self.vm.node_name;
        let owner =
            json!({"apiVersion": "v1", "kind": "Node", "name": name, "uid": node.metadata.uid});
        let lease = Patch::Apply(json!({
            "apiVersion": "coordination.k8s.io/v1",
            "kind": "Lease",
            "metadata": {"name": name, "ownerReferences": [owner]},
            "spec": {
                "holderIdentity": name,
                "leaseDurationSeconds": 40,
                "renewTime": MicroTime(Timestamp::now()),
            },
        }));
        let leases = Api::<Lease>::namespaced(self.cluster.client.clone(), "kube-node-lease");
        leases.patch(name, &PatchParams::apply("hollow-kubelet").force(), &lease).await?;
        self.lease_renewed = Some(Instant::now());
        requeue.after(host.lease_interval);
        Ok(())
    }
}

pub(super) fn find_condition<'a>(node: &'a Node, type_: &str) -> Option<&'a NodeCondition> {
    node.status.as_ref()?.conditions.as_ref()?.iter().find(|condition| condition.type_ == type_)
}

fn condition(type_: &str, status: &str, host: &Host) -> NodeCondition {
    let now = Timestamp::now();
    NodeCondition {
        type_: type_.to_owned(),
        status: status.to_owned(),
        reason: Some("HollowKubelet".to_owned()),
        message: Some(format!("{type_} is {status}.")),
        last_heartbeat_time: Some(Time(now)),
        last_transition_time: Some(Time(now.checked_sub(host.backdate_conditions).unwrap_or(now))),
    }
}
