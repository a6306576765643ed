//! Takes either etcd back by a few rounds, and does what is then left to a person.

use std::collections::BTreeSet;

use mcm_e2e::prelude::*;
use mcm_sim::control_plane::{ApiServer, EtcdSnapshot};

use super::ledger::{Ledger, deleted_vms};
use super::pools::{provider_id, runs_on};
use super::replicas;

/// A snapshot of the cluster in which `user` acts.
pub(super) struct Backup {
    user: User,
    snapshot: EtcdSnapshot,
    /// The VMs whose deletion ended before the snapshot. The restore brings back nothing of theirs.
    finished: BTreeSet<String>,
}

impl Backup {
    pub(super) async fn take(world: &World, user: User) -> Result<Self> {
        let finished = &deleted_vms(world).await? - &provider_ids(&world.list().await?);
        let plane = if user == User::Target { world.target() } else { world.control() };
        Ok(Self { user, snapshot: plane.snapshot().await?, finished })
    }

    /// Returns the user of the cluster that was restored.
    pub(super) async fn restore(self, world: &mut World, ledger: &mut Ledger) -> Result<User> {
        for controller in Binary::BOTH {
            replicas::wait_until_watching(world, controller).await?;
        }
        ledger.check_machines(world).await?;
        ledger.check_calls(world).await?;
        world.restore(self.user, &self.snapshot, ApiServer::Restarted).await?;

        let world = &*world;
        let read = async || Ok(Some((world.list::<Node>().await?, world.list::<Machine>().await?)));
        let (nodes, machines) = world.eventually("the restored cluster answers", read).await?;
        let deleted = &deleted_vms(world).await? - &self.finished;
        for node in nodes.iter().filter(|node| deleted.contains(provider_id(node))) {
            mark_silent(world, &node.name_any()).await?;
        }
        ledger.note_restore(&machines, deleted, &world.bootstrap_tokens().await?);

        // The restore has taken these deletions back, and nothing lifts their cordons.
        for machine in &machines {
            let is_half_deleted = nodes.iter().any(|it| runs_on(machine, it) && is_cordoned(it));
            if is_half_deleted {
                world.delete_if_exists::<Machine>(&machine.name_any()).await?;
            }
        }
        Ok(self.user)
    }
}

/// Stands in for Kubernetes' node lifecycle controller. Without it, a restored Node whose VM is gone
/// would stay ready, and its Machine's deletion would never believe `NotFound`.
async fn mark_silent(world: &World, node: &str) -> Result<()> {
    let silent = json!({"conditions": [{"type": "Ready", "status": "Unknown"}]});
    if let Err(error) = world.patch_status::<Node>(node, silent).await {
        ensure!(world.find::<Node>(node).await?.is_none(), error);
    }
    Ok(())
}
