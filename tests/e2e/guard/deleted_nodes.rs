//! Deleting a Node asks for its machine's replacement, but many at once are an accident.

use super::*;

/// Runs a pool whose further VMs wait to be let in.
async fn start(replicas: u8) -> Result<(World, Vec<String>)> {
    let world = World::builder().proxy(Binary::Machine).start().await?;
    let names = world.run_pool(POOL, replicas, json!({})).await?;
    for name in &names {
        world.wait_for(name, "has our finalizer", is_held).await?;
    }
    world.cloud().configure(|it| it.host.joins = false).await?;
    Ok((world, names))
}

fn is_held(node: &Node) -> bool {
    has_finalizer(node, keys::finalizer::NODE)
}

/// However slowly the Nodes are deleted, the controller learns of all at once.
async fn delete_nodes(world: &World, names: &[String]) -> Result<()> {
    let proxy = world.proxy(Binary::Machine)?;
    proxy.hold_watch("nodes");
    for name in names {
        world.delete::<Node>(name).await?;
    }
    proxy.release_watch("nodes");
    Ok(())
}

#[tokio::test]
async fn deleting_all_nodes_destroys_no_vm_until_a_person_deletes_a_machine() -> Result<()> {
    let (world, names) = start(5).await?;
    delete_nodes(&world, &names).await?;
    let brake = async {
        for name in &names {
            world.wait_for_warning(name, "OutageSuspected", "").await?;
        }
        world.restart(Binary::Machine).await?;
        world.let_controllers_work(2 * MOMENT).await
    };
    destroying_at_most(&world, 0, brake).await?;

    let one_replacement = async {
        world.delete_and_wait::<Machine>(&names[0]).await?;
        let successor = world.wait_for_count_in(Phase::Pending, 1).await?[0].name_any();
        world.cloud().let_in(&successor).await?;
        world.wait_for_phase(&successor, Phase::Running).await?;
        world.let_controllers_work(MOMENT).await
    };
    destroying_at_most(&world, 1, one_replacement).await?;
    assert_eq!(world.cloud().vm(&names[0]).await?, None);
    for name in &names[1..] {
        assert!(is_held(&world.get(name).await?));
        assert!(world.is_untouched::<Machine>(name).await?);
    }
    world.finish()
}

#[tokio::test]
async fn a_second_deleted_node_waits_until_the_first_ones_successor_has_joined() -> Result<()> {
    let (world, names) = start(3).await?;
    let deleted = &names[..2];
    delete_nodes(&world, deleted).await?;
    let first_replacement = async {
        let waits = async |name| world.has_event(name, "ReplacementWaiting").await;
        let one_waits = async || Ok(waits(&deleted[0]).await? || waits(&deleted[1]).await?);
        world.eventually("one replacement waits", one_waits).await?;
        let successor = world.wait_for_count_in(Phase::Pending, 1).await?[0].name_any();
        world.let_controllers_work(MOMENT).await.map(|()| successor)
    };
    let successor = destroying_at_most(&world, 1, first_replacement).await?;

    world.cloud().configure(|it| it.host.joins = true).await?;
    world.cloud().let_in(&successor).await?;
    for name in deleted {
        world.wait_until_gone::<Machine>(name).await?;
    }
    assert!(world.wait_for_members(POOL, 3).await?.contains(&names[2]));
    assert_eq!(world.cloud().totals().await?.deleted, 2);
    world.finish()
}

#[tokio::test]
async fn one_deleted_node_is_drained_and_replaced_without_waiting() -> Result<()> {
    let (world, names) = start(3).await?;
    let name = &names[0];
    world.cloud().configure(|it| it.host.joins = true).await?;
    protect_ready_node(&world, "database", name).await?;

    // The health timeout is the default, which no wait of this test outlasts.
    world.delete::<Node>(name).await?;
    expect_drain(&world, name, name, "database").await?;
    world.wait_for_members(POOL, 3).await?;
    for reason in ["ReplacementWaiting", "OutageSuspected"] {
        assert!(!world.has_event(name, reason).await?, "{reason}");
    }
    assert_eq!(world.cloud().totals().await?.deleted, 1);
    world.finish()
}
