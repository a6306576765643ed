//! Exactly the named machines go, once, and only if nothing keeps them.

use keys::annotation::{PRESERVE, SCALER_TIME, TRIGGER_DELETION};

use super::*;

const HOOK: &str = "pre-drain.hook.machine.sapcloud.io/test";

#[tokio::test]
async fn exactly_the_named_machine_goes_and_a_repeated_call_costs_no_other() -> Result<()> {
    let (world, client, _endpoint) = serve(World::builder().proxy(Binary::Set)).await?;
    let proxy = world.proxy(Binary::Set)?;
    world.create_group(POOL, [0, 3, 5], json!({})).await?;
    world.create_group("pool-2", [0, 1, 5], json!({})).await?;
    world.wait_for_running(4).await?;
    wait_for_states(&world, &client, POOL, &["Running"; 3]).await?;
    let mut machines = machines_of(&world, POOL).await?;
    // A plain scale-down would take this one last.
    let victim = machines.remove(1);
    let (name, node) = (victim.name_any(), real(&victim));
    world.annotate::<Machine>(&name, keys::annotation::PRIORITY, Some("9")).await?;
    world.annotate::<Machine>(&name, HOOK, Some("")).await?;

    let foreign = real(&machines_of(&world, "pool-2").await?[0]);
    assert_eq!(code(client.delete(POOL, &[&node, &foreign]).await), Grpc::InvalidArgument);
    assert_eq!(replicas(&world, POOL).await?, 3);

    let delete_again = async |moment: &str| {
        client.delete(POOL, &[&node, &node]).await?;
        ensure!(replicas(&world, POOL).await? == 2, "{moment}");
        Ok(())
    };
    proxy.fail(Requests::matching("PATCH", &format!("/machines/{name}")), 500);
    delete_again("at first").await?;
    delete_again("while it is only named").await?;
    let pool = world.get::<MachineDeployment>(POOL).await?;
    let time = &pool.annotations()[SCALER_TIME];
    assert_eq!(pool.annotations()[TRIGGER_DELETION], format!("{name}~{time}"));
    assert_eq!(client.states(POOL).await?, ["Deleting", "Running", "Running"]);
    world.eventually("marking it has failed twice", async || Ok(proxy.disturbed() > 1)).await?;
    let set = world.select::<MachineSet>("name=pool").await?.remove(0);
    assert_eq!(set.spec.replicas, 3, "the set does not shrink before the mark is written");
    proxy.heal();

    let is_pruned = |it: &MachineDeployment| !it.annotations().contains_key(TRIGGER_DELETION);
    world.wait_for(POOL, "no longer names it", is_pruned).await?;
    delete_again("while it is being deleted").await?;
    world.annotate::<Machine>(&name, HOOK, None).await?;
    world.wait_until_gone::<Machine>(&name).await?;
    delete_again("when it is gone").await?;

    assert_eq!(world.members(POOL).await?, names_of(&machines));
    assert_eq!(world.cloud().totals().await?.created, 4, "nothing was replaced");
    assert!(world.wait_for_event(POOL, "Autoscaled").await?.message.unwrap().contains(&name));
    world.finish()
}

#[tokio::test]
async fn a_victim_that_fails_before_it_is_marked_costs_no_bystander() -> Result<()> {
    let builder = World::builder().health_timeout("1s").proxy(Binary::Set);
    let (world, client, _endpoint) = serve(builder).await?;
    let proxy = world.proxy(Binary::Set)?;
    world.create_group(POOL, [0, 2, 5], json!({})).await?;
    let machines = world.wait_for_running(2).await?;
    wait_for_states(&world, &client, POOL, &["Running"; 2]).await?;
    let [victim, bystander] = [0, 1].map(|place| machines[place].name_any());
    world.annotate::<Machine>(&victim, PRESERVE, Some("when-failed")).await?;

    proxy.fail(Requests::matching("PATCH", &format!("/machines/{victim}")), 500);
    client.delete(POOL, &[&real(&machines[0])]).await?;
    world.cloud().silence(&victim).await?;
    world.wait_for_phase(&victim, Phase::Failed).await?;
    proxy.heal();
    assert_eq!(world.wait_for_running(1).await?[0].name_any(), bystander);
    assert_eq!(world.cloud().totals().await?.created, 2);
    world.finish()
}

#[tokio::test]
async fn neither_a_preserved_machine_nor_one_in_a_rollout_goes() -> Result<()> {
    let (world, client, _endpoint) = serve(World::builder().proxy(Binary::Set)).await?;
    let proxy = world.proxy(Binary::Set)?;
    world.create_group(POOL, [0, 2, 5], json!({})).await?;
    let machines = world.wait_for_running(2).await?;
    wait_for_states(&world, &client, POOL, &["Running"; 2]).await?;
    let [kept, other] = [0, 1].map(|place| real(&machines[place]));

    // The controller's caches have yet to show the annotation.
    ["nodes", "machines"].into_iter().for_each(|kind| proxy.hold_watch(kind));
    world.annotate::<Node>(&kept.name, PRESERVE, Some("now")).await?;
    let refusal = client.delete(POOL, &[&other, &kept]).await.unwrap_err();
    assert_eq!(refusal.code(), Grpc::FailedPrecondition);
    assert!(refusal.message().contains("preserved"), "{refusal}");
    ["nodes", "machines"].into_iter().for_each(|kind| proxy.release_watch(kind));
    client.delete(POOL, &[&fake(&machines[0], "unregistered")]).await?;
    assert_eq!(code(client.decrease(POOL, -1).await), Grpc::FailedPrecondition);
    assert_eq!(replicas(&world, POOL).await?, 2);

    world.create_class("large", json!({})).await?;
    world.cloud().inject(Fault::new(Rpc::Create, Effect::Quota(0)).class("large")).await?;
    world.roll_to_class(POOL, "large").await?;
    let is_refused = |it: &Machine| *it.phase() == Phase::CrashLoopBackOff;
    let surge = world.wait_for_any("the new machine lacks quota", is_refused).await?;
    world.wait_for(&other.name, "is held", has_scale_down_disabled).await?;
    for answer in [
        client.delete(POOL, &[&other]).await,
        client.delete(POOL, &[&fake(&surge, "unregistered")]).await,
        client.decrease(POOL, -1).await,
    ] {
        let refusal = answer.unwrap_err();
        assert_eq!(refusal.code(), Grpc::FailedPrecondition);
        assert!(refusal.message().contains("rolls off"), "{refusal}");
    }
    assert_eq!(client.states(POOL).await?, ["Creating", "Running", "Running"]);
    client.increase(POOL, 1).await?;
    assert_eq!(replicas(&world, POOL).await?, 3);
    world.finish()
}
