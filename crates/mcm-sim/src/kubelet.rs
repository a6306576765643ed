//! A hollow kubelet: it tells the API server what a real one would, and runs nothing.
//!
//! Each is a task that compares the shared watches with its [`Host`] whenever either changes.

mod agent;
mod cluster;
mod node;
mod pods;
mod volumes;

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tokio::sync::{Mutex, watch};

use crate::cloud::{Host, VmRecord};
use crate::control_plane::tolerate;
pub(crate) use cluster::KubeletCluster;

const RETRY_DELAY: Duration = Duration::from_millis(500);
const SYNC_TIMEOUT: Duration = Duration::from_secs(60);

/// The VM's handle on its kubelet task. Dropping it powers the VM off.
pub(crate) struct HollowKubelet {
    host: watch::Sender<Host>,
    registering: Arc<Mutex<()>>,
}

impl HollowKubelet {
    pub(crate) fn new(host: Host) -> Self {
        Self { host: watch::Sender::new(host), registering: Arc::default() }
    }

    pub(crate) fn start(&self, cluster: &Arc<KubeletCluster>, vm: &VmRecord) {
        let worker = KubeletTask {
            cluster: cluster.clone(),
            vm: vm.clone(),
            host: self.host.subscribe(),
            registering: self.registering.clone(),
            booted: Instant::now(),
            registered: false,
            joined: None,
            restarts: cluster.restarts(),
            silent_since: None,
            lease_renewed: None,
            pods: pods::Pods::default(),
            volumes: volumes::Volumes::default(),
        };
        tokio::spawn(worker.run());
    }

    pub(crate) fn host(&self) -> Host {
        self.host.borrow().clone()
    }

    pub(crate) fn set_host(&self, host: Host) {
        self.host.send_replace(host);
    }

    /// Powers the VM off at once. The future awaits a registration in flight, so that no Node
    /// appears after the deletion of its VM was confirmed.
    pub(crate) fn power_off(self) -> impl Future<Output = ()> {
        let Self { registering, host: _ } = self;
        async move { drop(registering.lock().await) }
    }
}

struct KubeletTask {
    cluster: Arc<KubeletCluster>,
    vm: VmRecord,
    host: watch::Receiver<Host>,
    registering: Arc<Mutex<()>>,
    booted: Instant,
    registered: bool,
    /// The first registration, which a restart of the kubelet does not repeat.
    joined: Option<Instant>,
    /// The cluster's count of kubelet restarts at the last sync.
    restarts: usize,
    silent_since: Option<Instant>,
    lease_renewed: Option<Instant>,
    pods: pods::Pods,
    volumes: volumes::Volumes,
}

/// When to sync again: the earliest time that any step of a sync has asked for.
#[derive(Default)]
struct Requeue(Option<Duration>);

impl Requeue {
    fn after(&mut self, time: Duration) {
        self.0 = Some(self.0.map_or(time, |earlier| earlier.min(time)));
    }

    /// Whether `delay` has elapsed from `since`. If not, requeues for that time.
    fn is_due(&mut self, since: Instant, delay: Duration) -> bool {
        let left = delay.saturating_sub(since.elapsed());
        if !left.is_zero() {
            self.after(left);
        }
        left.is_zero()
    }
}

impl KubeletTask {
    async fn run(mut self) {
        let mut changes = self.cluster.subscribe(&self.vm.node_name);
        loop {
            let powered = self.is_powered();
            if !powered {
                self.cluster.free_disks_of(&self.vm.provider_id);
            }
            let mut requeue = Requeue::default();
            if let Err(error) = self.sync_with_permit(&mut requeue).await {
                tracing::debug!("kubelet {}: {error:#}", self.vm.node_name);
                requeue.after(RETRY_DELAY);
            }
            if !powered && requeue.0.is_none() {
                return;
            }
            tokio::select! {
                _ = changes.changed() => {}
                _ = self.host.changed(), if powered => {}
                () = tokio::time::sleep(requeue.0.unwrap_or(Duration::MAX)) => {}
            }
        }
    }

    fn is_powered(&self) -> bool {
        self.host.has_changed().is_ok()
    }

    async fn sync_with_permit(&mut self, requeue: &mut Requeue) -> Result<()> {
        let cluster = self.cluster.clone();
        let _permit = cluster.sync_permits.acquire().await?;
        let host = self.host.borrow_and_update().clone();
        let sync = tokio::time::timeout(SYNC_TIMEOUT, self.sync(&host, requeue));
        sync.await.context("the API server does not answer")?
    }

    async fn sync(&mut self, host: &Host, requeue: &mut Requeue) -> Result<()> {
        if host.silent || !self.is_powered() {
            return self.sync_silent_node(host, requeue).await;
        }
        self.silent_since = None;
        let restarts = self.cluster.restarts();
        if std::mem::replace(&mut self.restarts, restarts) != restarts {
            (self.registered, self.lease_renewed) = (false, None);
            self.pods = pods::Pods::default();
        }
        if !self.registered {
            if host.joins && requeue.is_due(self.booted, host.join_delay) {
                self.register(host).await?;
                // No event follows if the Node was there already.
                requeue.after(Duration::ZERO);
            }
            return Ok(());
        }
        // One step that keeps failing must not starve the others.
        let outcomes = [
            self.renew_lease(host, requeue).await,
            self.report_conditions(host, requeue).await,
            self.answer_update_request(host).await,
            self.sync_volumes(host, requeue).await,
            self.sync_pods(host, requeue).await,
        ];
        outcomes.into_iter().collect()
    }

    /// What Kubernetes' own controllers would do about a node that has stopped answering.
    async fn sync_silent_node(&mut self, host: &Host, requeue: &mut Requeue) -> Result<()> {
        let since = *self.silent_since.get_or_insert_with(Instant::now);
        if self.registered && host.unknown_after.is_some_and(|delay| requeue.is_due(since, delay)) {
            self.mark_conditions_unknown(host).await?;
        }
        if self.is_powered() {
            self.notice_forced_detaches().await?;
            self.publish_volumes().await?;
        }
        Ok(())
    }
}
