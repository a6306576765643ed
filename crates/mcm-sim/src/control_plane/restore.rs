//! Snapshots of etcd, and restores from them.

use std::path::PathBuf;

use anyhow::Result;
use k8s_openapi::api::core::v1::Namespace;
use kube::Api;
use tempfile::TempDir;

use super::{ControlPlane, wait_until};

/// A file that `etcdctl snapshot save` has written. Dropping it removes the file.
#[derive(Debug)]
pub struct EtcdSnapshot(TempDir);

impl EtcdSnapshot {
    fn file(&self) -> PathBuf {
        self.0.path().join("snapshot.db")
    }
}

/// What happens to the API server in a restore.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ApiServer {
    /// It is restarted, and so are kube-controller-manager and kube-scheduler.
    Restarted,
    /// It keeps its connections, and its cache from before the restore.
    LeftRunning,
}

impl ControlPlane {
    /// Saves all that etcd holds.
    pub async fn snapshot(&self) -> Result<EtcdSnapshot> {
        let snapshot = EtcdSnapshot(TempDir::with_prefix_in("snapshot-", self.dir())?);
        self.components.save_snapshot(&snapshot.file()).await?;
        Ok(snapshot)
    }

    /// Takes etcd back to the snapshot, resource versions and all, and waits until it is served.
    pub async fn restore(&mut self, snapshot: &EtcdSnapshot, api_server: ApiServer) -> Result<()> {
        if api_server == ApiServer::Restarted {
            self.others.clear();
            self.stop_api_server();
        }
        self.etcd = None;
        self.components.restore_snapshot(&snapshot.file()).await?;
        self.etcd = Some(self.components.start_etcd().await?);
        if api_server == ApiServer::Restarted {
            self.restart_api_server().await?;
            self.start_others().await?;
        }
        let namespaces = Api::<Namespace>::all(self.client());
        wait_until("etcd is served", || async { namespaces.get("default").await.map(|_| true) })
            .await
    }
}
