//! `do-not-disrupt` on a Node or a Machine.

use keys::annotation::DO_NOT_DISRUPT;

use super::*;

/// Runs a pool, and names its machines in the order in which it would give them up.
async fn start(size: i32) -> Result<(World, Vec<String>)> {
    let world = World::start().await?;
    world.roll_out(POOL, size, json!({})).await?;
    let mut machines = world.list::<Machine>().await?;
    machines.sort_by_key(|it| (it.creation_timestamp(), it.name_any()));
    Ok((world, names_of(&machines)))
}

/// Exempts the first machine by its Node and the second by itself.
async fn exempt_two(world: &World, machines: &[String]) -> Result<()> {
    world.annotate::<Node>(&machines[0], DO_NOT_DISRUPT, Some("true")).await?;
    world.annotate::<Machine>(&machines[1], DO_NOT_DISRUPT, Some("true")).await?;
    // Nothing orders the watches of different kinds.
    world.let_controllers_work(MOMENT).await
}

#[tokio::test]
async fn a_rollout_replaces_all_other_machines_and_names_the_exempt_ones() -> Result<()> {
    let (world, mut old) = start(4).await?;
    old.sort();
    let (exempt, others) = old.split_at(2);
    exempt_two(&world, exempt).await?;
    world.create_class(NEXT, json!({})).await?;
    world.roll_to_class(POOL, NEXT).await?;

    for machine in others {
        world.wait_until_gone::<Machine>(machine).await?;
    }
    wait_at_gate(&world, POOL, ["rollout", "DoNotDisrupt"], 2).await?;
    // The Event names one machine at a time.
    let (named, other) = (&exempt[0], &exempt[1]);
    wait_for_message(&world, POOL, "DisruptionWaiting", named).await?;
    let are_kept = async || Ok(lost_of(&world, &old).await? == others);
    world.consistently("the exempt machines stay", are_kept).await?;

    world.annotate::<Node>(named, DO_NOT_DISRUPT, None).await?;
    world.wait_until_gone::<Machine>(named).await?;
    wait_at_gate(&world, POOL, ["rollout", "DoNotDisrupt"], 1).await?;
    wait_for_message(&world, POOL, "DisruptionWaiting", other).await?;
    assert!(world.is_untouched::<Machine>(other).await?);

    world.annotate::<Machine>(other, DO_NOT_DISRUPT, None).await?;
    world.wait_for_rollout(POOL).await?;
    wait_until_settled(&world, 4).await?;
    assert_eq!(world.cloud().created_and_deleted().await?, (8, 4));
    world.finish()
}

#[tokio::test]
async fn a_scale_down_takes_exempt_machines_last() -> Result<()> {
    let (world, machines) = start(4).await?;
    exempt_two(&world, &machines).await?;

    world.scale::<MachineDeployment>(POOL, 2).await?;
    wait_until_settled(&world, 2).await?;
    assert_eq!(lost_of(&world, &machines).await?, machines[2..]);

    world.scale::<MachineDeployment>(POOL, 0).await?;
    wait_until_settled(&world, 0).await?;
    world.finish()
}
