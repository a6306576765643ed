//! Restoring the etcd of either cluster.

use anyhow::Result;
use jiff::Timestamp;
use mcm_sim::control_plane::{ApiServer, EtcdSnapshot, User};

use crate::World;

impl World {
    /// Takes the cluster in which `user` acts back to a snapshot of it. If the API server of the
    /// Nodes is restarted, so are the kubelets.
    pub async fn restore(
        &mut self,
        user: User,
        snapshot: &EtcdSnapshot,
        api_server: ApiServer,
    ) -> Result<()> {
        let has_nodes = user == User::Target || self.separate_target.is_none();
        let target = self.separate_target.as_mut().filter(|_| has_nodes);
        let begun = Timestamp::now();
        target.unwrap_or(&mut self.control).restore(snapshot, api_server).await?;
        self.restarts.push(begun..Timestamp::now());
        if has_nodes && api_server == ApiServer::Restarted {
            self.cloud.restart_kubelets().await?;
        }
        Ok(())
    }
}
