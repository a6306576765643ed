//! Restores of etcd from a real snapshot, which take resource versions back.
//!
//! The same leaders live through each, because a successor would list afresh anyway.

use futures::{StreamExt, TryStreamExt};
use mcm_e2e::prelude::*;
use mcm_sim::control_plane::ApiServer;

/// More than the cluster makes by itself while a test waits.
const LOST_WRITES: usize = 300;
const A_MINUTE: Duration = Duration::from_secs(60);

/// Raises the revision by writing to a Node, and then has the controllers' watches see it.
async fn write_much(world: &World, machine: &str) -> Result<()> {
    let write = async |count: usize| {
        world.annotate::<Node>(machine, "count", Some(&count.to_string())).await.map(drop)
    };
    futures::stream::iter(0..LOST_WRITES).then(write).try_collect::<()>().await?;
    world.annotate::<Machine>(machine, "count", Some("all")).await?;
    world.annotate::<MachineDeployment>("pool", "count", Some("all")).await?;
    world.wait_until_quiet(Duration::from_secs(1)).await
}

async fn start_pool(builder: WorldBuilder) -> Result<(World, String)> {
    let world = builder.start().await?;
    let first = world.run_pool("pool", 2, json!({})).await?.remove(0);
    world.wait_for_rollout("pool").await?;
    Ok((world, first))
}

/// A pool of two, after the cluster of its Nodes has gone back by many versions.
async fn restored_pool(builder: WorldBuilder, api_server: ApiServer) -> Result<World> {
    let (mut world, first) = start_pool(builder).await?;
    let snapshot = world.target().snapshot().await?;
    write_much(&world, &first).await?;
    world.restore(User::Target, &snapshot, api_server).await?;
    Ok(world)
}

/// Scales the pool, which must work within a minute and cost no VM.
async fn scale_up(world: &World, replicas: usize) -> Result<()> {
    let scale = async || world.scale::<MachineDeployment>("pool", replicas.try_into()?).await;
    world.eventually("the pool is scaled", async || scale().await.map(drop)).await?;
    let all_run = world.eventually_within(A_MINUTE, "all machines run", async || {
        let machines = world.list::<Machine>().await?;
        Ok(machines.iter().filter(|it| *it.phase() == Phase::Running).count() == replicas)
    });
    let none_deleted = async || Ok(world.cloud().totals().await?.deleted == 0);
    world.during(all_run, "no VM is destroyed", none_deleted).await?;
    for controller in Binary::BOTH {
        world.wait_until_ready(&world.replica(controller)?).await?;
    }
    Ok(())
}

#[tokio::test]
async fn nodes_that_join_a_restored_target_are_seen_and_keep_their_vms() -> Result<()> {
    let builder =
        World::builder().separate_target().flag(Binary::Machine, "--machine-creation-timeout=30s");
    let world = restored_pool(builder, ApiServer::Restarted).await?;
    scale_up(&world, 4).await?;
    assert_eq!(world.cloud().totals().await?.created, 4);
    world.finish()
}

#[tokio::test]
async fn both_controllers_go_on_after_a_restore_of_their_one_cluster() -> Result<()> {
    let world = restored_pool(World::builder(), ApiServer::Restarted).await?;
    scale_up(&world, 3).await?;
    assert_eq!(world.cloud().totals().await?.created, 3);
    world.finish()
}

#[tokio::test]
async fn a_restore_is_noticed_although_no_watch_breaks() -> Result<()> {
    let mut world = restored_pool(World::builder(), ApiServer::LeftRunning).await?;
    for controller in Binary::BOTH {
        let replica = world.replica(controller)?;
        let has_noticed = async || Ok(replica.log()?.contains("resource versions have gone back"));
        world.eventually_within(A_MINUTE, &format!("{controller} notices"), has_noticed).await?;
    }
    // On a recent etcd, even a list comes from the API server's outdated cache.
    world.restart_target_api_server().await?;
    scale_up(&world, 3).await?;
    world.finish()
}

#[tokio::test]
async fn the_vm_of_a_machine_that_a_restore_has_lost_is_kept_for_its_pod() -> Result<()> {
    let builder = World::builder().separate_target().quick_orphan_sweeps();
    let (mut world, _) = start_pool(builder).await?;
    let snapshot = world.control().snapshot().await?;
    let saved = world.members("pool").await?;
    scale_up(&world, 3).await?;
    let lost = world.members("pool").await?.into_iter().find(|name| !saved.contains(name));
    let lost = lost.context("no machine is new")?;
    world.run_pod("database", &lost, json!({})).await?;
    world.restore(User::Control, &snapshot, ApiServer::Restarted).await?;

    world.wait_for_event(CLASS, "OrphanVMKept").await?;
    world.wait_for_running(2).await?;
    assert_eq!(world.cloud().totals().await?.deleted, 0);
    world.finish()
}
