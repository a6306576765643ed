//! What lifts the outage brake, and what does not.

use super::*;

/// Silences the machines, and shortens the health timeout once the brake holds them all.
async fn engage_brake(world: &World, names: &[String]) -> Result<()> {
    for name in names {
        world.cloud().silence(name).await?;
    }
    for name in names {
        world.wait_for_warning(name, "OutageSuspected", "").await?;
    }
    restart_with(world, &format!("--machine-health-timeout={HEALTH_TIMEOUT:?}")).await
}

/// Fails if the brake lifts, or a stand-in appears, within two health timeouts.
async fn expect_brake_to_hold(world: &World) -> Result<()> {
    wait_for_brake(world, POOL, true).await?;
    let have_none = async || ensure_empty(&names_of(&stand_ins(world).await?));
    world.consistently_for(HEALTH_TIMEOUT * 2, "there is no stand-in", have_none).await?;
    wait_for_brake(world, POOL, true).await
}

#[tokio::test]
async fn a_pool_whose_vms_are_stopped_for_good_repairs_itself() -> Result<()> {
    let world = World::builder().flag(Binary::Machine, "--outage-probe-after=3s").start().await?;
    let stopped = world.run_pool(POOL, 3, json!({})).await?;

    let repair = async {
        engage_brake(&world, &stopped).await?;
        wait_until_all_are_gone(&world, &stopped).await
    };
    replacing_first(&world, &stopped, repair).await?;
    wait_until_whole(&world, 3).await?;
    let totals = world.cloud().totals().await?;
    assert_eq!((totals.created, totals.deleted, totals.peak), (6, 3, 4));
    for reason in ["OutageProbe", "OutageRuledOut"] {
        wait_for_event_on_any(&world, &stopped, reason).await?;
    }
    wait_for_brake(&world, POOL, false).await?;
    world.finish()
}

#[tokio::test]
async fn a_probe_that_cannot_join_touches_nothing_and_goes_when_the_nodes_return() -> Result<()> {
    let builder = World::builder().flag(Binary::Machine, "--outage-probe-after=1h");
    let world = builder.start().await?;
    let cloud = world.cloud();
    let names = world.run_pool(POOL, 3, json!({})).await?;
    cloud.inject(Fault::new(Rpc::Create, Effect::NeverJoins)).await?;

    let outage = async {
        engage_brake(&world, &names).await?;
        restart_with(&world, "--outage-probe-after=1s").await?;
        let (probes, labels) = ("mcm_machine_outage_probes_total", [("machine_deployment", POOL)]);
        world.wait_for_metric(Binary::Machine, probes, &labels, 1.0).await?;
        world.wait_for_count_in(Phase::Pending, 1).await?;
        world.let_controllers_work(HEALTH_TIMEOUT * 2).await?;
        wait_for_brake(&world, POOL, true).await?;
        ensure!(cloud.totals().await?.created == 4, "there is more than one probe");

        cloud.restore_network(CLASS).await?;
        wait_until_whole(&world, 3).await
    };
    assert_eq!(sparing(&world, &names, outage).await?, names);
    wait_for_event_on_any(&world, &names, "StandInWithdrawn").await?;
    world.finish()
}

#[tokio::test]
async fn only_returning_nodes_lift_the_brake_and_no_deletion_scale_up_or_restart() -> Result<()> {
    let world = World::builder().flag(Binary::Machine, "--outage-probe-after=0").start().await?;
    let cloud = world.cloud();
    let names = world.run_pool(POOL, 8, json!({})).await?;
    let (deleted, silent) = (&names[0], &names[1..5]);
    engage_brake(&world, &names[..5]).await?;

    let dilution = async {
        world.delete_and_wait::<Machine>(deleted).await?;
        world.wait_for_count_in(Phase::Running, 4).await?;
        expect_brake_to_hold(&world).await?;

        // The new leader never sees a share above the threshold.
        world.kill(Binary::Machine)?;
        world.scale::<MachineDeployment>(POOL, 10).await?;
        world.restart(Binary::Set).await?;
        world.start_controller(Binary::Machine).await?;
        world.wait_for_count_in(Phase::Running, 6).await?;
        expect_brake_to_hold(&world).await
    };
    sparing(&world, &names[1..], dilution).await?;

    let (dead, returning) = (&silent[0], &silent[1..]);
    let recovery = async {
        for name in returning {
            cloud.recover(name).await?;
        }
        world.wait_until_gone::<Machine>(dead).await?;
        wait_until_whole(&world, 10).await
    };
    sparing(&world, &names[2..], recovery).await?;
    wait_for_brake(&world, POOL, false).await?;
    world.finish()
}

#[tokio::test]
async fn under_the_brake_a_rollout_takes_one_machine_for_each_that_has_joined() -> Result<()> {
    let world = World::start().await?;
    let cloud = world.cloud();
    world.create_class(LARGE, json!({})).await?;
    let old = world.run_pool(POOL, 3, rolling(1, 2)).await?;
    engage_brake(&world, &old).await?;
    cloud.inject(Fault::new(Rpc::Create, Effect::NeverJoins)).await?;

    let rollout = async {
        world.roll_to_class(POOL, LARGE).await?;
        // From the second round on, the old machines are too few to engage a brake afresh.
        for gone in 0..old.len() {
            let is_pending = |it: &Machine| *it.phase() == Phase::Pending;
            let next = world.wait_for_any("a new machine waits to join", is_pending).await?;
            let have_gone = async || Ok(cloud.totals().await?.deleted == gone);
            world.eventually(&format!("{gone} old VMs are gone"), have_gone).await?;
            world.consistently("no further VM goes", have_gone).await?;
            cloud.let_in(&next.name_any()).await?;
            world.wait_for_phase(&next.name_any(), Phase::Running).await?;
        }
        wait_until_whole(&world, 3).await
    };
    replacing_first(&world, &old, rollout).await?;
    assert_eq!(world.vm_classes().await?, [LARGE; 3]);
    world.finish()
}
