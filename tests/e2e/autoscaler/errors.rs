//! Machines that do not come up.

use super::*;

const NO_QUOTA: &str = "Creating 1 ResourceExhausted";

/// The endpoint answers from caches, which may be behind the test's own reads.
async fn wait_for_first_id(world: &World, client: &Client, pool: &str, id: &str) -> Result<()> {
    let has_id = async || Ok(client.instances(pool).await?.first().is_some_and(|it| it.id == id));
    world.eventually(&format!("the first instance of {pool} is {id}"), has_id).await
}

#[tokio::test]
async fn a_lack_of_quota_is_reported_at_once_and_other_errors_are_not() -> Result<()> {
    let builder = World::builder().flag(Binary::Set, "--autoscaler-error-grace=1h");
    let (world, client, _endpoint) = serve(builder).await?;
    world.create_class("broken", json!({})).await?;
    let cloud = world.cloud();
    cloud.inject(Fault::error(Rpc::Create, Code::Internal, "no image").class("broken")).await?;
    cloud.inject(Fault::new(Rpc::Create, Effect::Quota(0)).class(CLASS)).await?;
    let class = json!({"spec": {"template": {"spec": {"class": {"name": "broken"}}}}});
    world.create_group("broken", [0, 1, 1], class).await?;
    let broken = world.wait_for_count::<Machine>(1).await?.remove(0);
    world.wait_for_phase(&broken.name_any(), Phase::CrashLoopBackOff).await?;

    world.create_group(POOL, [1, 3, 5], json!({})).await?;
    let fails =
        |it: &Machine| it.labels()["name"] == POOL && *it.phase() == Phase::CrashLoopBackOff;
    let machines = world.wait_for_machines(3, "lack quota", fails).await?;
    let errored: Vec<_> = machines.iter().map(|it| fake(it, "create-error")).collect();
    let reported = async || {
        let instances = client.instances(POOL).await?.into_iter();
        let failing =
            instances.filter(|it| it.status.as_ref().is_some_and(|s| s.error_info.is_some()));
        Ok(failing.map(|it| it.id).eq(errored[..2].iter().map(|it| it.name.clone())))
    };
    world.eventually("all but the minimum show their error", reported).await?;
    assert_eq!(client.states(POOL).await?, ["Creating", NO_QUOTA, NO_QUOTA]);

    assert_eq!(client.states("broken").await?, ["Creating"]);
    client.delete("broken", &[&fake(&broken, "create-error")]).await?;
    assert_eq!(replicas(&world, "broken").await?, 1);

    // A driver may report a failure although the VM comes up.
    let labels = json!({keys::label::MACHINE_NAME: broken.name_any()});
    let node = json!({"metadata": {"name": "up", "labels": labels}, "spec": {"providerID": "vm"}});
    world.create::<Node>(node).await?;
    client.delete("broken", &[&fake(&broken, "unregistered")]).await?;
    assert_eq!(replicas(&world, "broken").await?, 1);
    wait_for_first_id(&world, &client, "broken", "vm").await?;

    // After a timeout the autoscaler sends both of these for the same machines.
    assert_eq!(code(client.decrease(POOL, -2).await), Grpc::FailedPrecondition);
    client.delete(POOL, &[&errored[0], &errored[1]]).await?;
    wait_for_states(&world, &client, POOL, &["Creating"]).await?;
    assert_eq!(client.instances(POOL).await?[0].id, errored[2].name);
    assert_eq!(replicas(&world, POOL).await?, 1);
    world.finish()
}

#[tokio::test]
async fn a_lasting_error_is_reported_and_a_machine_that_recovers_stays() -> Result<()> {
    let builder = World::builder().flag(Binary::Set, "--autoscaler-error-grace=1s");
    let builder = builder.flag(Binary::Set, "--autoscaler-join-timeout=1s");
    let (world, client, _endpoint) = serve(builder).await?;
    let cloud = world.cloud();
    let error = cloud.inject(Fault::error(Rpc::Create, Code::Unavailable, "no image")).await?;
    cloud.inject(Fault::new(Rpc::Create, Effect::NeverJoins)).await?;
    world.create_group(POOL, [0, 2, 2], json!({})).await?;
    wait_for_states(&world, &client, POOL, &["Creating 99 Unavailable"; 2]).await?;
    let status = client.instances(POOL).await?.remove(0).status.unwrap();
    assert!(status.error_info.unwrap().error_message.contains("no image"));

    cloud.clear(error).await?;
    wait_for_states(&world, &client, POOL, &["Creating 99 NodeNotJoined"; 2]).await?;
    let machines = machines_of(&world, POOL).await?;
    let late = machines[0].name_any();
    cloud.let_in(&late).await?;
    world.wait_for_phase(&late, Phase::Running).await?;
    let [joined, absent] = [0, 1].map(|place| fake(&machines[place], "create-error"));
    client.delete(POOL, &[&joined, &fake(&machines[0], "unregistered"), &absent]).await?;
    assert_eq!(replicas(&world, POOL).await?, 1);
    assert_eq!(world.wait_for_running(1).await?[0].name_any(), late);
    wait_for_first_id(&world, &client, POOL, &machines[0].spec.provider_id).await?;
    world.finish()
}

#[tokio::test]
async fn a_stand_in_that_lacks_quota_is_no_failed_scale_up() -> Result<()> {
    let builder = World::builder().flag(Binary::Set, "--autoscaler-error-grace=1s");
    let (world, client, _endpoint) = serve(builder).await?;
    world.create_group(POOL, [0, 1, 5], json!({})).await?;
    let old = world.wait_for_running(1).await?[0].name_any();
    wait_for_states(&world, &client, POOL, &["Running"]).await?;
    world.cloud().inject(Fault::new(Rpc::Create, Effect::Quota(1))).await?;

    world.annotate::<Machine>(&old, keys::annotation::REPLACE, Some("bad disk")).await?;
    world.wait_for_count_in(Phase::CrashLoopBackOff, 1).await?;
    let shows_no_error = async || {
        let states = client.states(POOL).await?;
        ensure!(states.iter().all(|it| it == "Running" || it == "Creating"), "they are {states:?}");
        Ok(client.target_size(POOL).await? == 1)
    };
    world.consistently("the group has its size, and no error", shows_no_error).await?;
    world.finish()
}
