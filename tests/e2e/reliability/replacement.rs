//! Vanished VMs, the limit on replacements, and the last search for VMs.

use super::*;

#[tokio::test]
async fn a_vanished_vm_is_replaced_long_before_the_health_timeout() -> Result<()> {
    let world = World::builder().health_timeout("24h").start().await?;
    let cloud = world.cloud();
    let names = world.run_pool("pool", 2, json!({})).await?;
    let (silent, vanished) = (&names[0], &names[1]);

    cloud.silence(silent).await?;
    world.wait_for_phase(silent, Phase::Unknown).await?;
    cloud.vanish(vanished).await?;
    // The cloud is asked twice, half a minute apart.
    let is_gone = async || Ok(world.find::<Machine>(vanished).await?.is_none());
    world.eventually_within(Duration::from_secs(300), "the Machine is gone", is_gone).await?;
    assert!(world.find::<Node>(vanished).await?.is_none());
    let says_why =
        |it: &Event| it.message.as_ref().is_some_and(|it| it.contains("no longer exists"));
    let is_reported = async || Ok(world.events(vanished).await?.iter().any(says_why));
    world.eventually("an Event names the cause", is_reported).await?;

    assert_eq!(world.get::<Machine>(silent).await?.phase(), &Phase::Unknown);
    cloud.recover(silent).await?;
    world.wait_for_running(2).await?;
    assert_eq!(cloud.created_and_deleted().await?, (3, 0));
    world.finish()
}

#[tokio::test]
async fn the_flag_limits_replacements_unless_the_deployment_says_otherwise() -> Result<()> {
    const LIMIT: &str = keys::annotation::MAX_CONCURRENT_REPLACEMENTS;
    let flags = ["--machine-health-timeout=1s", "--max-concurrent-replacements=2"];
    let world = World::builder().flags(Binary::Machine, &flags).start().await?;
    let cloud = world.cloud();
    world.run_pool("pool", 6, json!({})).await?;
    let stays_at = async |pending: usize, waiting: usize| {
        let holds = async || {
            let machines = world.list::<Machine>().await?;
            let count = |phase| machines.iter().filter(|it| *it.phase() == phase).count();
            let found = (count(Phase::Pending), count(Phase::Unknown), machines.len());
            ensure!(found == (pending, waiting, 6), "there are {found:?}");
            Ok(())
        };
        let what = format!("{pending} replacements are pending and {waiting} machines wait");
        world.eventually(&what, holds).await?;
        world.consistently(&what, holds).await
    };

    cloud.configure(|it| it.host.joins = false).await?;
    for name in world.members("pool").await? {
        cloud.report(&name, "Ready", "False").await?;
    }
    stays_at(2, 4).await?;
    world.annotate::<MachineDeployment>("pool", LIMIT, Some("84%")).await?;
    stays_at(5, 1).await?;

    world.annotate::<MachineDeployment>("pool", LIMIT, None).await?;
    let is_withdrawn = async || {
        let sets = world.list::<MachineSet>().await?;
        Ok(sets.len() == 1 && !sets[0].annotations().contains_key(LIMIT))
    };
    world.eventually("the one set loses the annotation", is_withdrawn).await?;
    // The machine controller must have seen that before there is room by the old limit.
    stays_at(5, 1).await?;
    let mut pending = world.wait_for_count_in(Phase::Pending, 5).await?;
    for machine in pending.drain(..3) {
        cloud.let_in(&machine.name_any()).await?;
    }
    stays_at(2, 1).await?;

    cloud.configure(|it| it.host.joins = true).await?;
    for machine in pending {
        cloud.let_in(&machine.name_any()).await?;
    }
    world.wait_for_running(6).await?;
    assert_eq!(cloud.totals().await?.created, 12);
    world.finish()
}

#[tokio::test]
async fn at_teardown_the_last_class_stays_until_its_orphans_are_collected() -> Result<()> {
    let builder = World::builder().flag(Binary::Machine, "--machine-safety-orphan-vms-grace=24h");
    let world = builder.start().await?;
    let cloud = world.cloud();
    world.run_pool("pool", 1, json!({})).await?;
    let orphan = cloud.plant_orphan("leaked").await?;
    let refusal = cloud.inject(Fault::error(Rpc::List, Code::Unavailable, "not now")).await?;

    world.delete::<Secret>(CLASS).await?;
    world.delete::<MachineClass>(CLASS).await?;
    world.delete_and_wait::<MachineDeployment>("pool").await?;
    world.wait_for_event(CLASS, "OrphanSweepFailed").await?;
    let stay = async || {
        world.get::<Secret>(CLASS).await?;
        world.get::<MachineClass>(CLASS).await.map(drop)
    };
    world.consistently("the class and its Secret stay", stay).await?;
    assert_eq!(cloud.vms().await?, [orphan]);

    cloud.clear(refusal).await?;
    world.wait_until_gone::<MachineClass>(CLASS).await?;
    assert_eq!(cloud.vms().await?, []);
    world.wait_until_gone::<Secret>(CLASS).await?;
    world.finish()
}
