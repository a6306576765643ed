//! Reading and writing objects as the administrator, each kind in its usual place.

use std::fmt::Debug;

use k8s_openapi::api::{apps, core};
use kube::Resource;
use kube::api::EvictParams;
use mcm_sim::control_plane::tolerate;
use serde::de::DeserializeOwned;

use crate::prelude::*;

/// A kind for which the harness knows the cluster and the namespace.
pub trait KnownKind: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned {
    /// Where the world keeps objects of this kind.
    fn api(world: &World) -> Api<Self>;
}

macro_rules! kinds {
    (|$world:ident| $api:expr; $($kind:ty),+) => {
        $(impl KnownKind for $kind {
            fn api($world: &World) -> Api<Self> {
                $api
            }
        })+
    };
}

kinds!(|world| Api::namespaced(world.control().client(), NAMESPACE);
    Machine, MachineSet, MachineDeployment, MachineClass,
    Secret, Event, Lease);
kinds!(|world| Api::namespaced(world.target().client(), "default");
    Pod, core::v1::PersistentVolumeClaim, PodDisruptionBudget,
    apps::v1::Deployment);
kinds!(|world| Api::all(world.target().client());
    Node, core::v1::PersistentVolume, VolumeAttachment);

impl World {
    /// The API of a kind, for whatever has no shorter way.
    pub fn api<K: KnownKind>(&self) -> Api<K> {
        K::api(self)
    }

    /// Creates `object` as it is, adding only its `apiVersion` and `kind`.
    pub async fn create<K: KnownKind>(&self, mut object: Value) -> Result<K> {
        let kind = json!({"apiVersion": K::api_version(&()), "kind": K::kind(&())});
        json_patch::merge(&mut object, &kind);
        let api = self.api::<K>();
        let request = kube::core::Request::new(api.resource_url())
            .create(&PostParams::default(), serde_json::to_vec(&object)?)?;
        let created = api.into_client().request(request).await;
        created.with_context(|| format!("cannot create {object}"))
    }

    pub async fn get<K: KnownKind>(&self, name: &str) -> Result<K> {
        self.api().get(name).await.with_context(|| cannot::<K>("get", name))
    }

    pub async fn find<K: KnownKind>(&self, name: &str) -> Result<Option<K>> {
        self.api().get_opt(name).await.with_context(|| cannot::<K>("get", name))
    }

    /// All objects of a kind, by name.
    pub async fn list<K: KnownKind>(&self) -> Result<Vec<K>> {
        self.select("").await
    }

    /// The objects that match a label selector, such as `name=pool`.
    pub async fn select<K: KnownKind>(&self, selector: &str) -> Result<Vec<K>> {
        let list = self.api::<K>().list(&ListParams::default().labels(selector)).await;
        Ok(list.with_context(|| cannot::<K>("list", selector))?.items)
    }

    /// Applies a JSON merge patch.
    pub async fn patch<K: KnownKind>(&self, name: &str, patch: Value) -> Result<K> {
        let patched = self.api().patch(name, &PatchParams::default(), &Patch::Merge(patch)).await;
        patched.with_context(|| cannot::<K>("patch", name))
    }

    /// Merges `status` into the object's status.
    pub async fn patch_status<K: KnownKind>(&self, name: &str, status: Value) -> Result<K> {
        let patch = Patch::Merge(json!({"status": status}));
        let patched = self.api().patch_status(name, &PatchParams::default(), &patch).await;
        patched.with_context(|| cannot::<K>("patch the status of", name))
    }

    /// Sets a label, or with `None` removes it.
    pub async fn label<K: KnownKind>(
        &self,
        name: &str,
        key: &str,
        value: Option<&str>,
    ) -> Result<K> {
        self.patch(name, json!({"metadata": {"labels": {key: value}}})).await
    }

    /// Sets an annotation, or with `None` removes it.
    pub async fn annotate<K: KnownKind>(
        &self,
        name: &str,
        key: &str,
        value: Option<&str>,
    ) -> Result<K> {
        self.patch(name, json!({"metadata": {"annotations": {key: value}}})).await
    }

    pub async fn scale<K: KnownKind>(&self, name: &str, replicas: i32) -> Result<K> {
        self.patch(name, json!({"spec": {"replicas": replicas}})).await
    }

    /// Asks for the object's deletion, and does not wait.
    pub async fn delete<K: KnownKind>(&self, name: &str) -> Result<()> {
        let deleted = self.api::<K>().delete(name, &DeleteParams::default()).await;
        deleted.map(drop).with_context(|| cannot::<K>("delete", name))
    }

    pub async fn delete_and_wait<K: KnownKind>(&self, name: &str) -> Result<()> {
        self.delete::<K>(name).await?;
        self.wait_until_gone::<K>(name).await
    }

    /// [`delete`](Self::delete) for an object that may be gone already.
    pub async fn delete_if_exists<K: KnownKind>(&self, name: &str) -> Result<()> {
        if let Err(error) = self.delete::<K>(name).await {
            ensure!(self.find::<K>(name).await?.is_none(), error);
        }
        Ok(())
    }

    /// The names of the machines with the label `name=<owner>`.
    pub async fn members(&self, owner: &str) -> Result<Vec<String>> {
        Ok(names_of(&self.select::<Machine>(&format!("name={owner}")).await?))
    }

    /// The classes of the VMs that exist.
    pub async fn vm_classes(&self) -> Result<Vec<String>> {
        Ok(self.cloud.vms().await?.into_iter().map(|vm| vm.class).collect())
    }

    /// Asks for a pod's eviction. Returns false if a budget refuses it.
    pub async fn evict(&self, pod: &str) -> Result<bool> {
        let evicted = self.api::<Pod>().evict(pod, &EvictParams::default()).await;
        Ok(tolerate(429, evicted).with_context(|| format!("cannot evict {pod}"))?.is_some())
    }

    /// Removes the Node's taints with `key`, as Gardener does when a Node's components are ready.
    pub async fn remove_taint(&self, node: &str, key: &str) -> Result<()> {
        self.eventually(&format!("the taint {key} is removed from {node}"), async || {
            let current = self.get::<Node>(node).await?;
            let mut taints = current.spec.and_then(|spec| spec.taints).unwrap_or_default();
            taints.retain(|taint| taint.key != key);
            let unchanged = json!({"resourceVersion": current.metadata.resource_version});
            let patch = json!({"metadata": unchanged, "spec": {"taints": taints}});
            self.patch::<Node>(node, patch).await.map(drop)
        })
        .await
    }

    /// Whether the object exists and nobody has asked for its deletion.
    pub async fn is_untouched<K: KnownKind>(&self, name: &str) -> Result<bool> {
        Ok(!is_deleting(&self.get::<K>(name).await?))
    }

    /// The Events about the object named `name`.
    pub async fn events(&self, name: &str) -> Result<Vec<Event>> {
        let mut events = self.list::<Event>().await?;
        events.retain(|event| event.involved_object.name.as_deref() == Some(name));
        Ok(events)
    }

    pub async fn has_event(&self, name: &str, reason: &str) -> Result<bool> {
        Ok(self.events(name).await?.iter().any(|it| it.reason.as_deref() == Some(reason)))
    }

    /// The bootstrap token Secrets of the target cluster.
    pub async fn bootstrap_tokens(&self) -> Result<Vec<Secret>> {
        let secrets = Api::namespaced(self.target().client(), "kube-system");
        let tokens = ListParams::default().fields("type=bootstrap.kubernetes.io/token");
        Ok(secrets.list(&tokens).await.context("cannot list bootstrap tokens")?.items)
    }
}

fn cannot<K: KnownKind>(verb: &str, name: &str) -> String {
    format!("cannot {verb} {} {name}", K::kind(&()))
}
