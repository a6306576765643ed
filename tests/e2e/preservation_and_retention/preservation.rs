//! Machines that are preserved until an expiry time.

use super::*;

async fn wait_for_stop(world: &World, name: &str) -> Result<Node> {
    world.wait_for(name, "has no expiry", |machine: &Machine| expiry(machine).is_none()).await?;
    let node = world.wait_for_condition(name, "Preserved", "False").await?;
    ensure!(!has_taint(&node, keys::taint::PRESERVED), "{name} is still tainted");
    Ok(node)
}

/// Lets the machine fail, recover and fail again.
async fn fail_twice(world: &World, name: &str) -> Result<()> {
    let mut earlier = Timestamp::MIN;
    for round in 0..2 {
        let pod = format!("{name}-{round}");
        world.run_pod(&pod, name, json!({})).await?;
        break_node(world, name).await?;
        wait_for_drain(world, name, "preserved until").await?;
        ensure!(world.find::<Pod>(&pod).await?.is_none(), "{pod} has outlived the drain");
        let until = wait_for_expiry(world, name).await?;
        ensure!(until >= earlier, "the second period ends before the first");
        earlier = until;
        if round == 0 {
            world.cloud().recover(name).await?;
            world.wait_for_phase(name, Phase::Running).await?;
            wait_for_stop(world, name).await?;
        }
    }
    Ok(())
}

async fn expire_soon(world: &World, name: &str) -> Result<()> {
    let soon = Timestamp::from_second(Timestamp::now().as_second() + 2)?;
    set_expiry(world, name, &soon.to_string()).await
}

#[tokio::test]
async fn a_machine_is_kept_through_two_failures_and_replaced_at_its_expiry() -> Result<()> {
    let (world, name) = start_with_one_machine(failing_fast(), json!({})).await?;
    annotate_preserve::<Node>(&world, &name, Some("when-failed")).await?;

    let is_alone =
        async || Ok(no_vm_is_deleted(&world).await? && world.cloud().totals().await?.created == 1);
    let failures = fail_twice(&world, &name);
    world.during(failures, "the machine is kept and not replaced", is_alone).await?;
    wait_for_hold(&world, &name, Some("preservation")).await?;
    let counts_it = |pool: &MachineDeployment| {
        let status = pool.status_or_empty();
        status.preserved_failed_replicas == 1 && status.failed_machines.is_empty()
    };
    world.wait_for(POOL, "counts a preserved failure", counts_it).await?;

    expire_soon(&world, &name).await?;
    world.wait_until_gone::<Machine>(&name).await?;
    world.wait_for_running(1).await?;
    assert_eq!(world.cloud().totals().await?.deleted, 1);
    world.finish()
}

#[tokio::test]
async fn a_person_s_cordon_and_hold_survive_everything() -> Result<()> {
    let world = retaining(failing_fast()).start().await?;
    world.create_class("large", json!({})).await?;
    let name = world.run_pool(POOL, 1, json!({})).await?.remove(0);
    let own = json!({annotation::SCALE_DOWN_DISABLED: "true"});
    let edit = json!({"metadata": {"annotations": own}, "spec": {"unschedulable": true}});
    world.patch::<Node>(&name, edit).await?;

    let everything = async {
        world.cloud().inject(Fault::new(Rpc::Create, Effect::NeverJoins).class("large")).await?;
        world.roll_to_class(POOL, "large").await?;
        world.wait_for_count::<Machine>(2).await?;
        world.roll_to_class(POOL, CLASS).await?;
        world.wait_for_rollout(POOL).await?;

        annotate_preserve::<Machine>(&world, &name, Some("now")).await?;
        world.wait_for_condition(&name, "Preserved", "True").await?;
        expire_soon(&world, &name).await?;
        wait_for_stop(&world, &name).await?;

        annotate_preserve::<Machine>(&world, &name, Some("when-failed")).await?;
        fail_twice(&world, &name).await?;
        expire_soon(&world, &name).await?;
        wait_for_drain(&world, &name, "retained").await
    };
    let are_there = async || {
        let node = world.get::<Node>(&name).await?;
        let keys = [annotation::SCALE_DOWN_DISABLED, annotation::SCALE_DOWN_DISABLED_BY_MCM];
        Ok(keys.map(|key| annotated(&node, key)) == [Some("true"), None] && is_cordoned(&node))
    };
    world.during(everything, "the cordon and the annotation are the person's", are_there).await?;
    world.finish()
}

#[tokio::test]
async fn a_machine_whose_node_never_registered_is_preserved_for_its_whole_time() -> Result<()> {
    let world = World::builder().cloud(|it| it.host.joins = false).start().await?;
    let timeouts = json!({"creationTimeout": "1h", "machinePreserveTimeout": "4s"});
    let spec = json!({"autoPreserveFailedMachineMax": 1, "template": {"spec": timeouts}});
    world.create_deployment(POOL, 1, json!({"spec": spec})).await?;
    let name = world.wait_for_count::<Machine>(1).await?[0].name_any();
    world.wait_for_phase(&name, Phase::Pending).await?;

    let earliest = Timestamp::now() + SignedDuration::from_secs(3);
    world.annotate::<Machine>(&name, annotation::EFFECTIVE_CREATION_TIMEOUT, Some("1ms")).await?;
    world.wait_for_event(&name, "AutoPreserved").await?;
    world.wait_for_event(&name, "Preserved").await?;
    world.wait_until_gone::<Machine>(&name).await?;
    let deletion = world.wait_for_call(Rpc::Delete, &name).await?;
    assert!(deletion.received >= earliest, "deleted at {}, before {earliest}", deletion.received);
    world.finish()
}

#[tokio::test]
async fn a_lower_cap_releases_exactly_the_surplus() -> Result<()> {
    let world = failing_fast().start().await?;
    let cap = |cap: i32| json!({"spec": {"autoPreserveFailedMachineMax": cap}});
    let names = world.run_pool(POOL, 3, cap(3)).await?;
    for name in &names {
        break_node(&world, name).await?;
    }
    let mut machines = Vec::new();
    for name in &names {
        wait_for_drain(&world, name, "preserved until").await?;
        machines.push(world.get::<Machine>(name).await?);
    }
    machines.sort_by_key(|it| (expiry(it), it.creation_timestamp()));
    let first_to_expire = machines.remove(0).name_any();

    let lower = async {
        world.patch::<MachineDeployment>(POOL, cap(2)).await?;
        world.wait_until_gone::<Machine>(&first_to_expire).await?;
        world.wait_until_quiet(MOMENT).await
    };
    let others_stay = async || {
        for before in &machines {
            let now = world.get::<Machine>(&before.name_any()).await?;
            ensure!(annotated(&now, annotation::PRESERVE) == Some("auto-preserved"));
            ensure!(expiry(&now) == expiry(before));
        }
        Ok(())
    };
    world.during(lower, "the other two stay preserved", others_stay).await?;
    let counts_two = async || {
        let sets = world.list::<MachineSet>().await?;
        Ok(sets[0].status_or_empty().auto_preserve_failed_machine_count == 2)
    };
    world.eventually("the set counts two", counts_two).await?;
    assert_eq!(world.cloud().totals().await?.deleted, 1);
    world.finish()
}
