//! What Gardener's autoscaler, hibernation and users expect of machines that are kept.

use super::*;

const OTHER: &str = "other";
const AUTOSCALER_TAINTS: [&str; 2] =
    ["ToBeDeletedByClusterAutoscaler", "startup-taint.cluster-autoscaler.kubernetes.io/retained"];

/// Waits until the names in the first owner references lead to the pool, as the autoscaler needs.
async fn wait_for_pool(world: &World, name: &str, pool: &str) -> Result<MachineSet> {
    let leads_there = async || {
        let machine = world.get::<Machine>(name).await?;
        let owner = machine.owner_references().first().context("it has no owner")?;
        let set = world.get::<MachineSet>(&owner.name).await?;
        let is_of_pool = set.owner_references().first().is_some_and(|it| it.name == pool);
        Ok((is_of_pool && is_retained(&machine)).then_some(set))
    };
    world.eventually(&format!("the owners of {name} lead to {pool}"), leads_there).await
}

async fn wait_for_autoscaler_taints(world: &World, name: &str) -> Result<Node> {
    let has_both = |node: &Node| AUTOSCALER_TAINTS.iter().all(|key| has_taint(node, key));
    world.wait_for(name, "is tainted for the autoscaler", has_both).await
}

#[tokio::test]
async fn a_retained_machine_always_shows_a_pool_and_a_hibernation_waits_for_it() -> Result<()> {
    let builder = retaining(failing_fast()).controller_manager();
    let (world, name) = start_with_one_machine(builder, json!({})).await?;
    world.run_pool(OTHER, 1, json!({})).await?;
    break_node(&world, &name).await?;
    wait_for_pool(&world, &name, POOL).await?;
    wait_for_autoscaler_taints(&world, &name).await?;

    let changes = async {
        // The first release left a retained machine without the references and these taints.
        Binary::BOTH.into_iter().try_for_each(|it| world.kill(it))?;
        world.patch::<Machine>(&name, json!({"metadata": {"ownerReferences": null}})).await?;
        for key in AUTOSCALER_TAINTS {
            world.remove_taint(&name, key).await?;
        }
        for controller in Binary::BOTH {
            world.start_controller(controller).await?;
        }
        let set = wait_for_pool(&world, &name, POOL).await?.name_any();
        wait_for_autoscaler_taints(&world, &name).await?;

        // With nobody to update the references, the garbage collector deletes the set's own machine.
        world.kill(Binary::Set)?;
        let no_finalizers = json!({"metadata": {"finalizers": null}});
        world.patch::<MachineSet>(&set, no_finalizers.clone()).await?;
        world.patch::<MachineDeployment>(POOL, no_finalizers).await?;
        world.api::<MachineDeployment>().delete(POOL, &DeleteParams::foreground()).await?;
        world.wait_until_gone::<MachineDeployment>(POOL).await?;
        world.wait_for_count::<Machine>(2).await?;
        world.start_controller(Binary::Set).await?;
        wait_for_pool(&world, &name, OTHER).await
    };
    let stays = async || world.is_untouched::<Machine>(&name).await;
    world.during(changes, "the retained machine stays", stays).await?;

    let slow = world.cloud().inject(Fault::new(Rpc::Delete, Effect::Hang).machine(&name)).await?;
    for machine in names_of(&world.list::<Machine>().await?) {
        world.label::<Machine>(&machine, label::FORCE_DELETION, Some("True")).await?;
    }
    world.scale::<MachineDeployment>(OTHER, 0).await?;
    let awake = async || {
        anyhow::Ok(world.get::<MachineDeployment>(OTHER).await?.status_or_empty().replicas)
    };
    let others_go = async {
        world.wait_for_count::<Machine>(1).await?;
        world.let_controllers_work(MOMENT).await
    };
    world.during(others_go, "the hibernation waits", async || Ok(awake().await? > 0)).await?;
    world.cloud().clear(slow).await?;
    world.eventually("the hibernation ends", async || Ok(awake().await? == 0)).await?;
    assert_eq!(world.cloud().vms().await?, []);
    world.finish()
}

#[tokio::test]
async fn a_lower_cap_ends_the_automatic_preservation_that_expires_first() -> Result<()> {
    let world = failing_fast().start().await?;
    let cap = |cap: i32| json!({"spec": {"autoPreserveFailedMachineMax": cap}});
    let older = world.run_pool(POOL, 1, cap(2)).await?.remove(0);
    break_node(&world, &older).await?;
    wait_for_expiry(&world, &older).await?;
    world.let_controllers_work(Duration::from_secs(1)).await?;
    world.scale::<MachineDeployment>(POOL, 2).await?;
    let younger = world.wait_for_any("a second machine runs", is_in_service).await?.name_any();
    break_node(&world, &younger).await?;
    wait_for_expiry(&world, &younger).await?;
    set_expiry(&world, &older, "2999-01-01T00:00:00Z").await?;

    world.patch::<MachineDeployment>(POOL, cap(1)).await?;
    let stays = async || world.is_untouched::<Machine>(&older).await;
    world.during(world.wait_until_gone::<Machine>(&younger), "the older one stays", stays).await?;
    world.finish()
}
