//! The overshoot freeze of a controller that keeps being killed.

use super::*;

/// Two replicas, a surge of one and a margin of two. Two machines may be made in one batch.
const MOST_VMS: usize = 6;

#[tokio::test]
async fn restarts_do_not_let_machines_that_never_join_pile_up() -> Result<()> {
    let world = World::builder().cloud(|cloud| cloud.host.joins = false);
    let world = world.flag(Binary::Machine, "--machine-creation-timeout=2s").start().await?;
    world.cloud().inject(Fault::error(Rpc::Delete, Code::Internal, "out of order")).await?;
    world.create_deployment(POOL, 2, json!({})).await?;

    // Each controller lives until it has replaced a failed machine, or has frozen the set.
    let mut before = 2;
    loop {
        let has_acted = async || {
            let pool = world.get::<MachineDeployment>(POOL).await?;
            let is_frozen = pool.labels().contains_key(keys::label::FREEZE);
            let count = world.list::<Machine>().await?.len();
            Ok((is_frozen || count > before).then_some((is_frozen, count)))
        };
        let (is_frozen, count) = world.eventually("the set grows or freezes", has_acted).await?;
        assert!(count <= MOST_VMS, "there are {count} machines for 2 replicas");
        before = count;
        world.restart(Binary::Set).await?;
        if is_frozen {
            break;
        }
    }
    let is_bounded = async || Ok(world.cloud().totals().await?.created <= MOST_VMS);
    world.consistently_for(Duration::from_secs(3), "the limit holds", is_bounded).await?;
    wait_for_reason(&world, "Frozen", Some("OverShootingReplicaCount")).await?;
    world.finish()
}
