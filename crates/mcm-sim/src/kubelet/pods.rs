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

use super::{KubeletTask, Requeue, tolerate};
use crate::cloud::Host;

#[derive(Default)]
pub(super) struct Pods {
    /// When each pod was first seen to be deleted, by UID.
    stopping: HashMap<Option<String>, Instant>,
    /// The version in which each pod was last started or ended, by UID. Without this, a watch
    /// that lags would cause repeated requests, and so lag more.
    handled: HashMap<Option<String>, Option<String>>,
}

impl KubeletTask {
    pub(super) async fn sync_pods(&mut self, host: &Host, requeue: &mut Requeue) -> Result<()> {
        let pods = self.cluster.pods.on(&self.vm.node_name);
        let exists = |uid: &Option<String>| pods.iter().any(|pod| pod.metadata.uid == *uid);
        self.pods.stopping.retain(|uid, _| exists(uid));
        self.pods.handled.retain(|uid, _| exists(uid));
        let mut outcome = Ok(());
        for pod in &pods {
            if self.pods.handled.get(&pod.metadata.uid) == Some(&pod.metadata.resource_version) {
                continue;
            }
            let result = match pod.metadata.deletion_grace_period_seconds {
                None if awaits_start(pod) && self.volumes.are_attached_for(pod) => {
                    self.start_pod(pod).await
                }
                // With no grace period left, only finalizers keep a pod.
                None | Some(0) => continue,
                Some(_) => {
                    let since = *self.pods.stopping.entry(pod.uid()).or_insert_with(Instant::now);
                    if host.hold_pods || !requeue.is_due(since, host.pod_stop_delay) {
                        continue;
                    }
                    self.end_pod(pod).await
                }
            };
            if result.is_ok() {
                self.pods.handled.insert(pod.uid(), pod.resource_version());
            }
            outcome = outcome.and(result);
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
