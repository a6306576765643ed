//! Starting the pods that are bound to the node, and ending those that were deleted.

use std::collections::HashMap;
use std::time::Instant;

use anyhow::Result;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::api::{DeleteParams, Patch, PatchParams, Preconditions};
use kube::{Api, ResourceExt};
use serde_json::json;

use super::{Alarm, Worker, tolerate};
use crate::cloud::Host;

#[derive(Default)]
pub(super) struct Pods {
    /// When each pod was first seen to be deleted, by UID.
    stopping: HashMap<Option<String>, Instant>,
}

impl Worker {
    pub(super) async fn sync_pods(&mut self, host: &Host, alarm: &mut Alarm) -> Result<()> {
        let pods = self.cluster.pods.on(&self.vm.node_name);
        self.pods.stopping.retain(|uid, _| pods.iter().any(|pod| pod.metadata.uid == *uid));
        let mut outcome = Ok(());
        for pod in &pods {
            match pod.metadata.deletion_grace_period_seconds {
                None if awaits_start(pod) && self.volumes.are_attached_for(pod) => {
                    outcome = outcome.and(self.start_pod(pod).await);
                }
                // With no grace period left, only finalizers keep a pod.
                None | Some(0) => {}
                Some(_) => {
                    let since = *self.pods.stopping.entry(pod.uid()).or_insert_with(Instant::now);
                    if !host.hold_pods && alarm.is_due(since, host.pod_stop_delay) {
                        outcome = outcome.and(self.end_pod(pod).await);
                    }
                }
            }
        }
        outcome
    }

    async fn start_pod(&self, pod: &Pod) -> Result<()> {
        let now = Time(Timestamp::now());
        let conditions = ["PodScheduled", "Initialized", "ContainersReady", "Ready"]
            .map(|type_| json!({"type": type_, "status": "True", "lastTransitionTime": now}));
        let containers = pod.spec.iter().flat_map(|spec| &spec.containers).map(|container| {
            json!({
                "name": container.name, "image": container.image, "imageID": "",
                "ready": true, "started": true, "restartCount": 0,
                "state": {"running": {"startedAt": now}},
            })
        });
        let patch = Patch::Strategic(json!({
            "metadata": {"uid": pod.metadata.uid},
            "status": {
                "phase": "Running",
                "hostIP": self.vm.address,
                "startTime": now,
                "conditions": conditions,
                "containerStatuses": containers.collect::<Vec<_>>(),
            },
        }));
        let (api, name) = (self.api_of(pod), pod.name_any());
        tolerate(404, api.patch_status(&name, &PatchParams::default(), &patch).await)?;
        Ok(())
    }

    async fn end_pod(&self, pod: &Pod) -> Result<()> {
        let this_pod = Preconditions { uid: pod.uid(), resource_version: None };
        let params = DeleteParams::default().grace_period(0).preconditions(this_pod);
        tolerate(404, self.api_of(pod).delete(&pod.name_any(), &params).await)?;
        Ok(())
    }

    fn api_of(&self, pod: &Pod) -> Api<Pod> {
        Api::namespaced(self.cluster.client.clone(), &pod.namespace().unwrap_or_default())
    }
}

pub(super) fn has_finished(pod: &Pod) -> bool {
    let phase = pod.status.as_ref().and_then(|status| status.phase.as_deref());
    matches!(phase, Some("Succeeded" | "Failed"))
}

fn awaits_start(pod: &Pod) -> bool {
    let mut conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
    !has_finished(pod) && !conditions.any(|it| it.type_ == "Ready" && it.status == "True")
}
