//! Each increase counts once, whatever the API server does.

use futures::future::join_all;

use super::*;

#[tokio::test]
async fn an_increase_counts_once_and_a_decrease_takes_only_vacant_replicas() -> Result<()> {
    let builder = World::builder().without(Binary::Machine).proxy(Binary::Set);
    let (world, client, _endpoint) = serve(builder).await?;
    let proxy = world.proxy(Binary::Set)?;
    let pool_writes = || Requests::matching("PATCH", "/machinedeployments/pool");
    // Paused from the start it gets no set, so the controller leaves it to the test.
    world.create_group(POOL, [1, 1, 9], json!({"spec": {"paused": true}})).await?;
    world.wait_for(POOL, "has a status", |it: &MachineDeployment| it.status.is_some()).await?;

    proxy.hold_watch("machinedeployments");
    let answers = join_all((0..4).map(|_| client.increase(POOL, 1))).await;
    assert_eq!(answers.into_iter().map(code).collect::<Vec<_>>(), [Grpc::Ok; 4]);
    assert_eq!((client.target_size(POOL).await?, replicas(&world, POOL).await?), (5, 5));

    world.scale::<MachineDeployment>(POOL, 2).await?;
    client.increase(POOL, 1).await?;
    assert_eq!(replicas(&world, POOL).await?, 3, "a conflict is decided again");
    world.scale::<MachineDeployment>(POOL, 9).await?;
    assert_eq!(code(client.increase(POOL, 1).await), Grpc::FailedPrecondition);
    proxy.release_watch("machinedeployments");

    client.decrease(POOL, -20).await?;
    assert_eq!(replicas(&world, POOL).await?, 1, "as far as the minimum");
    world.wait_for(POOL, "has no write pending that could conflict", is_observed).await?;
    proxy.lose_reply(pool_writes());
    assert_eq!(code(client.increase(POOL, 1).await), Grpc::Unknown);
    assert_eq!(replicas(&world, POOL).await?, 2, "a doubtful write is not repeated");
    proxy.heal();

    world.patch::<MachineDeployment>(POOL, json!({"spec": {"paused": false}})).await?;
    wait_for_states(&world, &client, POOL, &["Creating"; 2]).await?;
    assert_eq!(code(client.decrease(POOL, -1).await), Grpc::FailedPrecondition);
    world.finish()
}

#[tokio::test]
async fn no_write_starts_after_the_deadline() -> Result<()> {
    // Once the burst is used up, a request waits for longer than the short timeout.
    let builder = World::builder().without(Binary::Machine);
    let builder = builder.flag(Binary::Set, "--kube-api-qps=0.1");
    let builder = builder.flag(Binary::Set, "--kube-api-burst=8");
    let (world, client, _endpoint) = serve(builder).await?;
    world.create_group(POOL, [0, 0, 99], json!({"spec": {"paused": true}})).await?;
    world.wait_for(POOL, "has a status", |it: &MachineDeployment| it.status.is_some()).await?;

    let mut short_timeout = client.clone();
    short_timeout.timeout = Duration::from_secs(3);
    let mut granted = 0;
    let late = loop {
        match short_timeout.increase(POOL, 1).await {
            Ok(()) => granted += 1,
            late => break late,
        }
    };
    assert_eq!(code(late), Grpc::DeadlineExceeded);
    // This call queues behind the late one at the rate limiter, so that one is over by then.
    client.increase(POOL, 50).await?;
    assert_eq!(replicas(&world, POOL).await?, granted + 50);
    world.finish()
}

/// The autoscaler would otherwise end each of its loops, for all groups, with a decrease.
#[tokio::test]
async fn a_replica_that_has_no_machine_and_cannot_be_removed_is_an_instance() -> Result<()> {
    let (world, client, _endpoint) = serve(World::builder().without(Binary::Machine)).await?;
    // A deployment that is paused from the start has no set.
    world.create_group(POOL, [2, 3, 9], json!({"spec": {"paused": true}})).await?;
    world.wait_for(POOL, "has a status", |it: &MachineDeployment| it.status.is_some()).await?;
    client.decrease(POOL, -3).await?;
    assert_eq!(replicas(&world, POOL).await?, 2);

    let instances = client.instances(POOL).await?;
    assert_eq!(instances.len(), 2);
    for vacancy in instances.iter().map(|it| node(&it.id, &it.id)) {
        assert_eq!(client.group_of(vacancy.clone()).await?, POOL);
        client.delete(POOL, &[&vacancy]).await?;
    }
    assert_eq!(replicas(&world, POOL).await?, 2);
    world.finish()
}
