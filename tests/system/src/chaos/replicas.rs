//! Two replicas of each controller, which are started again when they lose their Lease.

use mcm_e2e::Observation;
use mcm_e2e::prelude::*;

/// Short, so that a standby takes over between two kills.
pub(super) const ELECTION_FLAGS: [&str; 4] = [
    "--leader-elect=true",
    "--leader-elect-lease-duration=3s",
    "--leader-elect-renew-deadline=2800ms",
    "--leader-elect-retry-period=300ms",
];

pub(super) async fn start(world: &World) -> Result<()> {
    for controller in Binary::BOTH.into_iter().flat_map(|it| [it; 2]) {
        world.spawn_controller(controller)?.expect_exit();
    }
    for controller in Binary::BOTH {
        wait_until_watching(world, controller).await?;
    }
    Ok(())
}

/// Kills a replica, and starts another in its place.
pub(super) fn respawn(world: &World, replica: &Replica) -> Result<()> {
    world.respawn(replica).map(|successor| successor.expect_exit())
}

/// Restarts the leaders that have exited after losing their Lease. Any other exit is an error.
pub(super) fn restart_ended(world: &World) -> Result<()> {
    for replica in Binary::BOTH.into_iter().flat_map(|it| world.replicas(it)) {
        if replica.has_lost_its_lease()? {
            respawn(world, &replica)?;
        }
    }
    Ok(())
}

/// [`World::eventually`], which also restarts the replicas that lose their Lease.
pub(super) async fn eventually<O: Observation>(
    world: &World,
    what: &str,
    mut check: impl AsyncFnMut() -> Result<O>,
) -> Result<O::Value> {
    let restart_and_check = async || {
        restart_ended(world)?;
        check().await
    };
    world.eventually(what, restart_and_check).await
}

/// Only a leader has work queues. A replica that does not answer yet has none.
pub(super) async fn leads(replica: &Replica) -> bool {
    replica.http_get("/metrics").await.is_ok_and(|(_, text)| text.contains("mcm_workqueue_depth"))
}

/// Waits until one replica leads with its caches filled, and the other stands by.
pub(super) async fn wait_until_watching(world: &World, controller: Binary) -> Result<()> {
    let is_watching = async || {
        let mut leaders = 0;
        for replica in world.replicas(controller) {
            leaders += usize::from(leads(&replica).await);
            let (status, reason) = replica.http_get("/readyz").await?;
            ensure!(status == 200, "{reason}");
        }
        Ok(leaders == 1)
    };
    eventually(world, &format!("{controller} has a leader and a standby"), is_watching).await
}
