//! Deletions of an owner in which Kubernetes' garbage collector takes part.

use super::*;

#[tokio::test]
async fn a_foreground_deletion_leaves_the_vm_of_a_failed_machine_until_it_is_forced() -> Result<()>
{
    let builder = retaining(failing_fast()).flag(Binary::Set, "--max-retained-machines=0");
    let world = builder.controller_manager().start().await?;
    let names = world.run_pool(POOL, 2, json!({})).await?;
    let [failed, healthy] = names.as_slice() else { unreachable!() };
    break_node(&world, failed).await?;
    wait_for_hold(&world, failed, Some("retention")).await?;

    let cascade = async {
        // Without the set controller, the garbage collector is sure to be the first.
        world.kill(Binary::Set)?;
        world.api::<MachineDeployment>().delete(POOL, &DeleteParams::foreground()).await?;
        world.wait_for_warning(failed, "DeleteBlocked", "force-deletion=True").await?;
        world.wait_until_gone::<Machine>(healthy).await?;
        world.start_controller(Binary::Set).await?;
        world.wait_until_gone::<MachineDeployment>(POOL).await?;
        world.wait_until_quiet(MOMENT).await
    };
    let has_its_vm = async || Ok(world.cloud().vm(failed).await?.is_some());
    world.during(cascade, "the failed machine has its VM", has_its_vm).await?;
    assert!(is_retained(&world.get(failed).await?));

    world.label::<Machine>(failed, label::FORCE_DELETION, Some("True")).await?;
    world.wait_for_count::<Machine>(0).await?;
    assert_eq!(world.cloud().totals().await?.existing, 0);
    world.finish()
}

/// The test plays a garbage collector whose cache shows only one of the set's machines.
#[tokio::test]
async fn a_set_that_was_orphaned_unseen_releases_the_rest_of_its_machines() -> Result<()> {
    let world = World::start().await?;
    world.create_set(POOL, 3, json!({})).await?;
    let first = world.wait_for_running(3).await?[0].name_any();
    world.kill(Binary::Set)?;
    world.api::<MachineSet>().delete(POOL, &DeleteParams::orphan()).await?;
    world.patch::<Machine>(&first, json!({"metadata": {"ownerReferences": null}})).await?;
    let finalizers = json!({"finalizers": [keys::finalizer::MANAGER]});
    world.patch::<MachineSet>(POOL, json!({"metadata": finalizers})).await?;

    world.start_controller(Binary::Set).await?;
    losing_nothing(&world, world.wait_until_gone::<MachineSet>(POOL)).await?;
    let machines = world.wait_for_running(3).await?;
    assert!(machines.iter().all(|machine| machine.owner_references().is_empty()));
    world.finish()
}
