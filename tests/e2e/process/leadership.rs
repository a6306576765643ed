//! Several replicas of one controller.

use mcm_sim::process::Signal;

use super::*;

const LEASE: &str = "machine-controller-manager";

async fn start_ready(world: &World, controller: Binary) -> Result<Replica> {
    let replica = world.start_controller(controller).await?;
    world.wait_until_ready(&replica).await?;
    Ok(replica)
}

fn creations(replica: &Replica) -> Result<usize> {
    Ok(replica.log()?.matches(": create Machine ").count())
}

#[tokio::test]
async fn only_one_replica_acts_and_another_takes_over_after_a_kill_or_a_stop() -> Result<()> {
    let world = World::builder().default_lease_timing().without_controllers().start().await?;
    let first = start_ready(&world, Binary::Set).await?;
    let first_identity = world.lease_holder(Binary::Set).await?;
    // So long that only a release lets the third replica in.
    world.set_flag(Binary::Set, "--leader-elect-lease-duration=1h");
    let second = start_ready(&world, Binary::Set).await?;

    world.create_set("pool", 2, json!({})).await?;
    world.eventually("the leader creates", async || Ok(creations(&first)? == 2)).await?;
    assert_eq!((creations(&second)?, second.healthz().await?), (0, 200));
    assert_eq!(second.metrics().await?.value("mcm_machine_set_items_total", &[]), None);

    first.kill()?;
    world.scale::<MachineSet>("pool", 3).await?;
    world.eventually("the standby creates", async || Ok(creations(&second)? == 1)).await?;
    let second_identity = world.lease_holder(Binary::Set).await?;
    assert_ne!(second_identity, first_identity);

    let bystander = start_ready(&world, Binary::Set).await?;
    assert_eq!(bystander.stop().await?.code(), Some(0));
    assert_eq!(world.lease_holder(Binary::Set).await?, second_identity);

    let third = start_ready(&world, Binary::Set).await?;
    assert_eq!(second.stop().await?.code(), Some(0));
    world.scale::<MachineSet>("pool", 4).await?;
    world.eventually("the third creates", async || Ok(creations(&third)? == 1)).await?;
    third.signal(Signal::INT)?;
    assert_eq!(third.wait_for_exit().await?.code(), Some(0));
    assert_eq!(world.lease_holder(Binary::Set).await?, "");
    assert_eq!(world.list::<Machine>().await?.len(), 4);

    for transition in ["became leader", "stopped leading"] {
        let message = Some(format!("{second_identity} {transition}"));
        let is_recorded =
            async || Ok(world.events(LEASE).await?.iter().any(|it| it.message == message));
        world.eventually(&format!("an Event says {message:?}"), is_recorded).await?;
    }
    world.finish()
}

#[tokio::test]
async fn a_leader_that_was_suspended_past_its_lease_writes_nothing_more() -> Result<()> {
    let world = World::builder().default_lease_timing().without_controllers().start().await?;
    let sleeper = start_ready(&world, Binary::Machine).await?;
    let sleepers_identity = world.lease_holder(Binary::Machine).await?;
    sleeper.signal(Signal::STOP)?;
    let successor = world.start_controller(Binary::Machine).await?;
    let replaced = async || Ok(world.lease_holder(Binary::Machine).await? != sleepers_identity);
    world.eventually("the Lease changes hands", replaced).await?;
    assert_eq!(successor.stop().await?.code(), Some(0));

    let untouched = world.create_machine("tempting", json!({})).await?;
    sleeper.expect_exit();
    sleeper.signal(Signal::CONT)?;
    assert_eq!(sleeper.wait_for_exit().await?.code(), Some(1));
    assert!(sleeper.log()?.contains("lost the Lease"));
    assert_eq!(world.get::<Machine>("tempting").await?, untouched);
    assert_eq!(world.lease_holder(Binary::Machine).await?, "");
    world.finish()
}

#[tokio::test]
async fn a_controller_works_without_a_lease_if_the_election_is_off() -> Result<()> {
    let builder = World::builder().no_target().flag(Binary::Set, "--leader-elect=false");
    let world = builder.start().await?;
    world.create_set("pool", 1, json!({})).await?;
    let name = world.wait_for_count::<Machine>(1).await?[0].name_any();
    world.wait_for_phase(&name, Phase::Available).await?;

    assert!(world.find::<Lease>(LEASE).await?.is_none());
    assert_ne!(world.lease_holder(Binary::Machine).await?, "");
    world.finish()
}
