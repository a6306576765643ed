//! Attaching and detaching CSI volumes, in place of the controllers that would do it.
//!
//! A volume is attached to one VM at a time. A VM that goes frees its volumes, but leaves their
//! VolumeAttachments: removing those is the machine controller's job.

use std::collections::{BTreeMap, HashMap};
use std::time::Instant;

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::{
    AttachedVolume, CSIPersistentVolumeSource, PersistentVolume, PersistentVolumeClaim, Pod,
};
use k8s_openapi::api::storage::v1::VolumeAttachment;
use kube::api::{DeleteParams, Patch, PatchParams, PostParams};
use kube::{Api, ResourceExt};
use serde_json::json;
use sha2::{Digest, Sha256};

use super::pods::has_finished;
use super::{KubeletTask, RETRY_DELAY, Requeue, tolerate};
use crate::cloud::Host;

#[derive(Default)]
pub(super) struct Volumes {
    /// The CSI volumes of each pod whose claims are all bound, by the pod's UID.
    of_pod: HashMap<Option<String>, Vec<CsiVolume>>,
    /// The volumes that this VM holds, by name.
    held: BTreeMap<String, Held>,
    /// The Node's list may differ from `held`.
    unpublished: bool,
}

#[derive(Clone)]
struct CsiVolume {
    name: String,
    csi: CSIPersistentVolumeSource,
    /// The name of its VolumeAttachment on this node.
    attachment: String,
}

struct Held {
    volume: CsiVolume,
    attached: bool,
    unused_since: Option<Instant>,
}

impl Volumes {
    pub(super) fn are_attached_for(&self, pod: &Pod) -> bool {
        let is_attached = |volume: &CsiVolume| self.is_attached(volume) && !self.unpublished;
        self.of_pod.get(&pod.metadata.uid).is_some_and(|volumes| volumes.iter().all(is_attached))
    }

    fn is_attached(&self, volume: &CsiVolume) -> bool {
        self.held.get(&volume.name).is_some_and(|held| held.attached)
    }
}

impl KubeletTask {
    pub(super) async fn sync_volumes(&mut self, host: &Host, requeue: &mut Requeue) -> Result<()> {
        let resolved = self.resolve_claims().await;
        self.notice_forced_detaches().await?;
        let used: Vec<_> = self.volumes.of_pod.values().flatten().cloned().collect();

        let mut due = Vec::new();
        for (name, held) in &mut self.volumes.held {
            if used.iter().any(|volume| volume.name == *name) {
                held.unused_since = None;
                continue;
            }
            let since = *held.unused_since.get_or_insert_with(Instant::now);
            if !host.hold_detach && requeue.is_due(since, host.detach_delay) {
                due.push(held.volume.clone());
            }
        }
        for volume in due {
            let params = DeleteParams::default();
            tolerate(404, self.attachments().delete(&volume.attachment, &params).await)?;
            self.release(&volume.name).await?;
        }

        for volume in used {
            if self.volumes.is_attached(&volume) {
                continue;
            }
            if self.cluster.claim_disk(&volume.name, &self.vm.provider_id) {
                self.attach(volume).await?;
            } else {
                requeue.after(RETRY_DELAY);
            }
        }
        self.publish_volumes().await.and(resolved)
    }

    async fn resolve_claims(&mut self) -> Result<()> {
        let mut pods = self.cluster.pods.on(&self.vm.node_name);
        pods.retain(|pod| !has_finished(pod));
        self.volumes.of_pod.retain(|uid, _| pods.iter().any(|pod| pod.metadata.uid == *uid));
        pods.retain(|pod| !self.volumes.of_pod.contains_key(&pod.metadata.uid));
        let mut outcome = Ok(());
        for pod in pods {
            match self.volumes_of(&pod).await {
                Ok(volumes) => drop(self.volumes.of_pod.insert(pod.uid(), volumes)),
                Err(error) => outcome = Err(error),
            }
        }
        outcome
    }

    async fn volumes_of(&self, pod: &Pod) -> Result<Vec<CsiVolume>> {
        let (client, namespace) = (&self.cluster.client, pod.namespace().unwrap_or_default());
        let claims = Api::<PersistentVolumeClaim>::namespaced(client.clone(), &namespace);
        let sources = pod.spec.as_ref().and_then(|spec| spec.volumes.as_deref());
        let mut volumes = Vec::new();
        for source in sources.unwrap_or_default() {
            let Some(source) = &source.persistent_volume_claim else { continue };
            let name = claims.get(&source.claim_name).await?.spec.and_then(|spec| spec.volume_name);
            let name = name.with_context(|| format!("claim {} is not bound", source.claim_name))?;
            let spec = Api::<PersistentVolume>::all(client.clone()).get(&name).await?.spec;
            let Some(csi) = spec.and_then(|spec| spec.csi) else { continue };
            let key = format!("{}{}{}", csi.volume_handle, csi.driver, self.vm.node_name);
            volumes.push(CsiVolume {
                name,
                csi,
                attachment: format!("csi-{:x}", Sha256::digest(key)),
            });
        }
        Ok(volumes)
    }

    async fn attach(&mut self, volume: CsiVolume) -> Result<()> {
        let (name, attachment) = (volume.name.clone(), volume.attachment.clone());
        let object = serde_json::from_value(json!({
            "metadata": {"name": attachment},
            "spec": {
                "attacher": volume.csi.driver,
                "nodeName": self.vm.node_name,
                "source": {"persistentVolumeName": name},
            },
        }))?;
        // Held before the requests, so that the disk is freed even if they fail.
        let held = Held { volume, attached: false, unused_since: None };
        self.volumes.held.insert(name.clone(), held);
        let api = self.attachments();
        tolerate(409, api.create(&PostParams::default(), &object).await)?;
        let attached = Patch::Merge(json!({"status": {"attached": true}}));
        api.patch_status(&attachment, &PatchParams::default(), &attached).await?;
        self.volumes.held.entry(name).and_modify(|held| held.attached = true);
        self.volumes.unpublished = true;
        Ok(())
    }

    /// Deleting a VolumeAttachment detaches its volume, whatever the kubelet does.
    pub(super) async fn notice_forced_detaches(&mut self) -> Result<()> {
        let watched = self.cluster.attachments.on(&self.vm.node_name);
        let held = self.volumes.held.values().map(|held| held.volume.clone());
        let mut unseen: Vec<_> = held.collect();
        unseen.retain(|volume| !watched.iter().any(|it| it.name_any() == volume.attachment));
        for volume in unseen {
            if self.attachments().get_opt(&volume.attachment).await?.is_none() {
                self.release(&volume.name).await?;
            }
        }
        Ok(())
    }

    /// The Node stops listing the volume before another VM can take it.
    async fn release(&mut self, name: &str) -> Result<()> {
        self.volumes.held.entry(name.to_owned()).and_modify(|held| held.attached = false);
        self.volumes.unpublished = true;
        self.publish_volumes().await?;
        self.volumes.held.remove(name);
        self.cluster.free_disk(name);
        Ok(())
    }

    pub(super) async fn publish_volumes(&mut self) -> Result<()> {
        if let Some(node) = self.node().filter(|_| self.volumes.unpublished) {
            let attached = self.volumes.held.values().filter(|held| held.attached);
            let entries =
                attached.map(|Held { volume: CsiVolume { csi, .. }, .. }| AttachedVolume {
                    name: format!("kubernetes.io/csi/{}^{}", csi.driver, csi.volume_handle),
                    device_path: String::new(),
                });
            let status = json!({"volumesAttached": entries.collect::<Vec<_>>()});
            self.patch_node_status(&node, status).await?;
            self.volumes.unpublished = false;
        }
        Ok(())
    }

    fn attachments(&self) -> Api<VolumeAttachment> {
        Api::all(self.cluster.client.clone())
    }
}
