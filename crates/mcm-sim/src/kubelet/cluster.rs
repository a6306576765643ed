//! What all kubelets share: one watch per kind, indexed by node, and the cloud's disks.

use std::collections::{BTreeMap, HashMap};
use std::fmt::Debug;
use std::pin::pin;
use std::sync::Arc;

use futures::StreamExt;
use k8s_openapi::api::core::v1::{Node, Pod};
use k8s_openapi::api::storage::v1::VolumeAttachment;
use kube::runtime::watcher::{self, Event};
use kube::{Api, Client, Resource, ResourceExt};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tokio::sync::{Semaphore, watch};

use super::RETRY_DELAY;

/// Thousands of kubelets must not open thousands of connections.
const CONCURRENT_SYNCS: usize = 32;

pub(crate) struct KubeletCluster {
    pub(super) client: Client,
    pub(super) sync_permits: Semaphore,
    pub(super) nodes: ByNode<Node>,
    pub(super) pods: ByNode<Pod>,
    pub(super) attachments: ByNode<VolumeAttachment>,
    /// How often the kubelets have been restarted.
    restarts: watch::Sender<usize>,
    subscribers: Mutex<HashMap<String, watch::Sender<()>>>,
    /// The provider ID of the VM that holds each PersistentVolume.
    disks: Mutex<HashMap<String, String>>,
}

/// Objects by the name of their node, then by their UID.
type NodeIndex<K> = HashMap<String, BTreeMap<String, Arc<K>>>;

#[derive(Default)]
pub(super) struct ByNode<K>(Mutex<NodeIndex<K>>);

impl<K> ByNode<K> {
    pub(super) fn on(&self, node: &str) -> Vec<Arc<K>> {
        self.0.lock().get(node).into_iter().flat_map(BTreeMap::values).cloned().collect()
    }
}

trait OnNode: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + 'static {
    fn node(&self) -> Option<String>;
    fn index(cluster: &KubeletCluster) -> &ByNode<Self>;
}

impl OnNode for Node {
    fn node(&self) -> Option<String> {
        self.metadata.name.clone()
    }

    fn index(cluster: &KubeletCluster) -> &ByNode<Self> {
        &cluster.nodes
    }
}

impl OnNode for Pod {
    fn node(&self) -> Option<String> {
        self.spec.as_ref()?.node_name.clone()
    }

    fn index(cluster: &KubeletCluster) -> &ByNode<Self> {
        &cluster.pods
    }
}

impl OnNode for VolumeAttachment {
    fn node(&self) -> Option<String> {
        Some(self.spec.node_name.clone())
    }

    fn index(cluster: &KubeletCluster) -> &ByNode<Self> {
        &cluster.attachments
    }
}

impl KubeletCluster {
    /// Starts the watches, which last as long as the runtime.
    pub(crate) fn watch(client: Client) -> Arc<Self> {
        let cluster = Arc::new(Self {
            client,
            sync_permits: Semaphore::new(CONCURRENT_SYNCS),
            nodes: ByNode::default(),
            pods: ByNode::default(),
            attachments: ByNode::default(),
            restarts: watch::Sender::default(),
            subscribers: Mutex::default(),
            disks: Mutex::default(),
        });
        tokio::spawn(cluster.clone().follow::<Node>());
        tokio::spawn(cluster.clone().follow::<Pod>());
        tokio::spawn(cluster.clone().follow::<VolumeAttachment>());
        cluster
    }

    /// Restarts every kubelet. Like a real one, it then lists afresh and registers its Node again.
    /// Without that, its watches would stay silent after a restore of etcd.
    pub(crate) fn restart_kubelets(&self) {
        self.restarts.send_modify(|count| *count = count.wrapping_add(1));
    }

    pub(super) fn restarts(&self) -> usize {
        *self.restarts.borrow()
    }

    async fn follow<K: OnNode>(self: Arc<Self>) {
        let mut restarts = self.restarts.subscribe();
        loop {
            tokio::select! {
                _ = restarts.changed() => {}
                () = self.list_and_watch::<K>() => return,
            }
        }
    }

    async fn list_and_watch<K: OnNode>(&self) {
        let api = Api::<K>::all(self.client.clone());
        let mut events = pin!(watcher::watcher(api, watcher::Config::default()));
        let mut relisted = NodeIndex::new();
        let mut failing = false;
        while let Some(event) = events.next().await {
            let index = &K::index(self).0;
            match event {
                Ok(Event::Init) => relisted.clear(),
                Ok(Event::InitApply(object)) => drop(insert(&mut relisted, object)),
                Ok(Event::InitDone) => {
                    failing = false;
                    *index.lock() = std::mem::take(&mut relisted);
                    self.subscribers.lock().retain(|_, sender| sender.send(()).is_ok());
                }
                Ok(Event::Apply(object)) => {
                    let node = insert(&mut index.lock(), object);
                    self.notify(node);
                }
                Ok(Event::Delete(object)) => {
                    let node = remove(&mut index.lock(), &object);
                    self.notify(node);
                }
                Err(error) => {
                    if !std::mem::replace(&mut failing, true) {
                        tracing::warn!("cannot watch {}, and keep trying: {error}", K::plural(&()));
                    }
                    tokio::time::sleep(RETRY_DELAY).await;
                }
            }
        }
    }

    /// The receiver is notified whenever an object on `node` changes.
    pub(super) fn subscribe(&self, node: &str) -> watch::Receiver<()> {
        self.subscribers.lock().entry(node.to_owned()).or_default().subscribe()
    }

    fn notify(&self, node: Option<String>) {
        if let Some(node) = node
            && let Some(sender) = self.subscribers.lock().get(&node)
        {
            sender.send_replace(());
        }
    }

    /// Gives the volume to the VM, unless another one holds it.
    pub(super) fn claim_disk(&self, volume: &str, provider_id: &str) -> bool {
        let mut disks = self.disks.lock();
        disks.entry(volume.to_owned()).or_insert_with(|| provider_id.to_owned()) == provider_id
    }

    pub(super) fn free_disk(&self, volume: &str) {
        self.disks.lock().remove(volume);
    }

    pub(super) fn free_disks_of(&self, provider_id: &str) {
        self.disks.lock().retain(|_, holder| holder != provider_id);
    }
}

fn insert<K: OnNode>(index: &mut NodeIndex<K>, mut object: K) -> Option<String> {
    let node = object.node()?;
    object.meta_mut().managed_fields = None;
    index.entry(node.clone()).or_default().insert(object.uid()?, Arc::new(object));
    Some(node)
}

fn remove<K: OnNode>(index: &mut NodeIndex<K>, object: &K) -> Option<String> {
    let node = object.node()?;
    let objects = index.get_mut(&node)?;
    objects.remove(&object.uid()?);
    if objects.is_empty() {
        index.remove(&node);
    }
    Some(node)
}
