//! Unreachable machines that the outage brake does not cover.

use super::*;

/// The label value under which the outage gauge reports the whole namespace.
const CLUSTER: &str = "";

/// Cuts the network of `classes` for five health timeouts at least, and until `meanwhile` is done.
/// Afterwards there must be the same VMs as before.
async fn survive_cut(
    world: &World,
    classes: &[&str],
    meanwhile: impl Future<Output = Result<()>>,
) -> Result<()> {
    let (cloud, vms) = (world.cloud(), world.cloud().vms().await?);
    let names = names_of(&world.list::<Machine>().await?);
    let outage = async {
        for class in classes {
            cloud.cut_network(class).await?;
        }
        let count = vms.iter().filter(|vm| classes.contains(&vm.class.as_str())).count();
        world.wait_for_count_in(Phase::Unknown, count).await?;
        tokio::try_join!(meanwhile, world.let_controllers_work(HEALTH_TIMEOUT * 5))?;
        // The controller learns of all returns at once, however slowly the kubelets report.
        let proxy = world.proxy(Binary::Machine)?;
        proxy.hold_watch("nodes");
        for class in classes {
            cloud.restore_network(class).await?;
        }
        for name in &names {
            world.wait_for_condition(name, "Ready", "True").await?;
        }
        proxy.release_watch("nodes");
        wait_until_whole(world, names.len()).await
    };
    sparing(world, &names, outage).await?;
    assert_eq!(cloud.vms().await?, vms);
    Ok(())
}

#[tokio::test]
async fn pools_of_one_two_and_eight_lose_no_vm_with_their_network() -> Result<()> {
    let world = with_short_health_timeout().proxy(Binary::Machine).start().await?;
    world.create_class(LARGE, json!({})).await?;
    let large = json!({"spec": {"template": {"spec": {"class": {"name": LARGE}}}}});
    let (one, two, _) = tokio::try_join!(
        world.run_pool("one", 1, json!({})),
        world.run_pool("two", 2, json!({})),
        world.run_pool("eight", 8, large),
    )?;

    survive_cut(&world, &[LARGE, CLASS], wait_for_brake(&world, CLUSTER, true)).await?;

    // Three machines of eleven engage no brake, so only their stand-ins protect them.
    let created = world.cloud().totals().await?.created;
    let unbraked = async {
        wait_for_stand_in(&world, &one[0], Phase::Pending).await?;
        world.wait_for_event(&one[0], "StandInRequested").await?;
        wait_for_holds(&world, &one[0], &["outage", "replacement"]).await?;
        wait_for_event_on_any(&world, &two, "ReplacementWaiting").await?;
        wait_for_stand_in_gauge(&world, "unreachable", 2.0).await?;
        for pool in ["one", "two", CLUSTER] {
            wait_for_brake(&world, pool, false).await?;
        }
        Ok(())
    };
    survive_cut(&world, &[CLASS], unbraked).await?;
    // The replacement limit allows each pool one stand-in.
    assert_eq!(world.cloud().totals().await?.created, created + 2);
    wait_for_stand_in_gauge(&world, "unreachable", 0.0).await?;
    world.finish()
}

#[tokio::test]
async fn a_silent_machine_outlasts_a_stand_in_that_fails_and_goes_for_one_that_joins() -> Result<()>
{
    let world = with_short_health_timeout().start().await?;
    let cloud = world.cloud();
    let names = world.run_pool(POOL, 2, json!({})).await?;
    let dead = &names[0];
    restart_with(&world, "--machine-creation-timeout=2s").await?;
    let fault = cloud.inject(Fault::new(Rpc::Create, Effect::NeverJoins)).await?;

    let failure = async {
        cloud.silence(dead).await?;
        world.wait_for_warning(dead, "StandInFailed", "").await?;
        restart_with(&world, "--machine-creation-timeout=10m").await?;
        let second = wait_for_stand_in(&world, dead, Phase::Pending).await?;
        world.let_controllers_work(HEALTH_TIMEOUT).await?;
        Ok(second)
    };
    let second = sparing(&world, &names, failure).await?;

    cloud.clear(fault).await?;
    cloud.let_in(&second).await?;
    replacing_first(&world, &names, world.wait_until_gone::<Machine>(dead)).await?;
    let left = wait_until_whole(&world, 2).await?;
    assert!(left.contains(&names[1]) && left.contains(&second), "{left:?}");
    world.finish()
}

#[tokio::test]
async fn at_its_quota_a_pool_replaces_a_dead_node_once_another_node_reports() -> Result<()> {
    let world = World::start().await?;
    let cloud = world.cloud();
    let names = world.run_pool(POOL, 2, json!({})).await?;
    cloud.inject(Fault::new(Rpc::Create, Effect::Quota(2))).await?;
    cloud.cut_network(CLASS).await?;
    world.wait_for_count_in(Phase::Unknown, 2).await?;

    let outage = async {
        restart_with(&world, &format!("--machine-health-timeout={HEALTH_TIMEOUT:?}")).await?;
        let lacks_quota = |it: &Machine| operation(it)[2] == "ResourceExhausted";
        let stand_in = world.wait_for_any("a stand-in lacks quota", lacks_quota).await?;
        world.let_controllers_work(HEALTH_TIMEOUT * 2).await?;
        Ok(annotated(&stand_in, annotation::REPLACES).context("it is no stand-in")?.to_owned())
    };
    let dead = sparing(&world, &names, outage).await?;

    // The network returns, and the machine with the stand-in turns out to be dead.
    let survivor = names.iter().find(|name| **name != dead).context("no other machine")?;
    cloud.recover(survivor).await?;
    world.wait_until_gone::<Machine>(&dead).await?;
    cloud.restore_network(CLASS).await?;
    assert!(wait_until_whole(&world, 2).await?.contains(survivor));
    assert_eq!(cloud.created_and_deleted().await?, (3, 1));
    world.finish()
}

#[tokio::test]
async fn a_node_that_reports_its_own_trouble_waits_for_no_stand_in() -> Result<()> {
    let world = with_short_health_timeout().start().await?;
    let cloud = world.cloud();
    let sick = world.run_pool(POOL, 1, json!({})).await?.remove(0);
    cloud.inject(Fault::new(Rpc::Create, Effect::NeverJoins)).await?;
    cloud.silence(&sick).await?;
    wait_for_stand_in(&world, &sick, Phase::Pending).await?;

    // No new VM joins, so only the Node's own report can fail the machine.
    cloud.report(&sick, "Ready", "False").await?;
    cloud.change_host(&sick, |host| host.silent = false).await?;
    world.wait_until_gone::<Machine>(&sick).await?;
    let successor = world.wait_for_count::<Machine>(1).await?.remove(0).name_any();
    world.wait_for_phase(&successor, Phase::Pending).await?;
    cloud.let_in(&successor).await?;
    assert_eq!(wait_until_whole(&world, 1).await?, [successor]);
    world.finish()
}
