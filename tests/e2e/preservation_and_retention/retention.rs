//! Machines that are replaced, and kept until a person deletes them.

use super::*;

async fn wait_for_replacements(world: &World, created: usize, running: usize) -> Result<()> {
    let check = async || {
        let machines = world.list::<Machine>().await?;
        let found = machines.iter().filter(|it| *it.phase() == Phase::Running && !is_retained(it));
        Ok(found.count() == running && world.cloud().totals().await?.created == created)
    };
    world.eventually(&format!("{created} VMs were made and {running} members run"), check).await
}

#[tokio::test]
async fn five_failures_under_a_cap_of_two_delete_no_vm() -> Result<()> {
    let builder = failing_fast().flag(Binary::Set, "--machine-delete-policy=Orphan");
    let world = builder.flag(Binary::Set, "--max-retained-machines=2").start().await?;
    let names = world.run_pool(POOL, 5, json!({})).await?;
    world.run_pod("database", &names[0], json!({})).await?;

    let failures = async {
        for (name, created) in names.iter().zip([6, 7]) {
            break_node(&world, name).await?;
            wait_for_drain(&world, name, "retained").await?;
            wait_for_replacements(&world, created, 5).await?;
        }
        for name in &names[2..] {
            break_node(&world, name).await?;
            world.wait_for_warning(name, "RetentionLimitReached", "may have 2").await?;
            wait_for_hold(&world, name, Some("retention")).await?;
        }
        let is_unmanaged = |it: &Node| annotated(it, annotation::NOT_MANAGED) == Some("1");
        world.wait_for(&names[0], "is not managed", is_unmanaged).await?;
        ensure!(world.find::<Pod>("database").await?.is_none());
        world.wait_for_metric(Binary::Set, "mcm_machine_set_awaiting_retention", &[], 3.0).await?;
        let reason = [("reason", "retention")];
        world.wait_for_metric(Binary::Set, "mcm_machine_held_nodes", &reason, 5.0).await?;

        // Neither a recovery nor the deletion of the Node ends a retention, or the wait for one.
        world.cloud().recover(&names[0]).await?;
        world.wait_for_phase(&names[0], Phase::Running).await?;
        for name in [&names[1], &names[4]] {
            world.cloud().silence(name).await?;
            world.delete_and_wait::<Node>(name).await?;
        }
        world.wait_until_quiet(MOMENT).await?;
        wait_for_drain(&world, &names[0], "retained").await?;
        wait_for_replacements(&world, 7, 2).await
    };
    losing_nothing(&world, failures).await?;

    world.delete_and_wait::<Machine>(&names[0]).await?;
    wait_for_replacements(&world, 8, 3).await?;
    world.wait_for(&names[2], "is retained", is_retained).await?;
    world.wait_until_quiet(MOMENT).await?;
    assert_eq!(world.cloud().created_and_deleted().await?, (8, 1));
    world.finish()
}

#[tokio::test]
async fn the_node_of_a_retained_machine_is_deleted_on_request_and_whenever_it_returns() -> Result<()>
{
    let world = failing_fast().flag(Binary::Machine, "--delete-retained-nodes").start().await?;
    let policy = json!({"metadata": {"annotations": {annotation::RECLAIM_POLICY: "Retain"}}});
    let name = world.run_pool(POOL, 1, policy).await?.remove(0);
    world.run_pod("database", &name, json!({})).await?;

    let deletions = async {
        break_node(&world, &name).await?;
        world.wait_for_event(&name, "RetainedNodeDeleted").await?;
        ensure!(world.find::<Pod>("database").await?.is_none(), "the Node went before its pod");
        world.cloud().silence(&name).await?;
        world.wait_until_gone::<Node>(&name).await?;

        let spec = json!({"providerID": world.get::<Machine>(&name).await?.spec.provider_id});
        let node = json!({"metadata": {"name": name}, "spec": spec});
        let register = async || world.create::<Node>(node.clone()).await.map(drop);
        world.eventually("the Node returns", register).await?;
        world.wait_until_gone::<Node>(&name).await?;
        world.wait_until_quiet(MOMENT).await
    };
    losing_nothing(&world, deletions).await?;
    assert!(is_retained(&world.get(&name).await?));
    world.finish()
}

#[tokio::test]
async fn only_a_hibernation_or_teardown_takes_retained_machines_along() -> Result<()> {
    let builder = retaining(failing_fast()).controller_manager();
    let world = builder.flag(Binary::Set, "--max-retained-machines=0").start().await?;
    let force =
        async |name| world.label::<Machine>(name, label::FORCE_DELETION, Some("True")).await;
    let replicas_are = async |count| {
        let holds = |pool: &MachineDeployment| {
            is_observed(pool) && pool.status_or_empty().replicas == count
        };
        world.wait_for(POOL, &format!("counts {count} replicas"), holds).await
    };
    let names = world.run_pool(POOL, 2, json!({})).await?;
    for name in &names {
        break_node(&world, name).await?;
        world.wait_for_event(name, "RetentionLimitReached").await?;
    }

    world.scale::<MachineDeployment>(POOL, 1).await?;
    let first = world.wait_for_any("the scale-down retains one", is_retained).await?.name_any();
    let second = names.iter().find(|name| **name != first).unwrap();
    force(&first).await?;
    let nothing_goes = async || no_vm_is_deleted(&world).await;
    world.consistently("the label alone deletes nothing", nothing_goes).await?;

    let slow = world.cloud().inject(Fault::new(Rpc::Delete, Effect::Hang)).await?;
    world.scale::<MachineDeployment>(POOL, 0).await?;
    world.wait_for(second, "is retained", is_retained).await?;
    world.wait_for_phase(&first, Phase::Terminating).await?;
    replicas_are(1).await?;
    world.cloud().clear(slow).await?;
    replicas_are(0).await?;
    assert_eq!(world.cloud().vm(&first).await?, None);

    world.scale::<MachineDeployment>(POOL, 1).await?;
    let third = world.wait_for_any("a new machine runs", is_in_service).await?.name_any();
    break_node(&world, &third).await?;
    world.wait_for_event(&third, "RetentionLimitReached").await?;
    world.delete_and_wait::<MachineDeployment>(POOL).await?;
    let both_stay = async || {
        let machines = world.list::<Machine>().await?;
        let stays = |it: &&Machine| is_retained(it) && !is_deleting(*it);
        Ok(machines.iter().filter(stays).count() == 2)
    };
    world.consistently("retained machines outlive their deployment", both_stay).await?;

    force(second).await?;
    force(&third).await?;
    world.wait_for_count::<Machine>(0).await?;
    assert_eq!(world.cloud().totals().await?.existing, 0);
    world.finish()
}
