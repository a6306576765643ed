//! The freeze during an outage, VMs without a Machine, and Nodes without one.

use super::*;

#[tokio::test]
async fn while_the_target_is_unreachable_nothing_fails_is_made_or_is_collected() -> Result<()> {
    const FROZEN: &str = "mcm_machine_controller_frozen";
    let world = World::without_sets()
        .separate_target()
        .proxy(Binary::Machine)
        .flag(Binary::Machine, "--machine-safety-apiserver-statuscheck-period=1s")
        .flag(Binary::Machine, "--machine-safety-apiserver-statuscheck-timeout=1s")
        .orphan_sweeps("500ms", "1s")
        .start()
        .await?;
    let (cloud, target) = (world.cloud(), world.target_proxy(Binary::Machine)?);
    join(&world, &["well", "sick", "healed"]).await?;
    for name in ["sick", "healed"] {
        cloud.report(name, "Ready", "False").await?;
        world.wait_for_phase(name, Phase::Unknown).await?;
    }
    world.wait_for_metric(Binary::Machine, FROZEN, &[], 0.0).await?;

    target.outage();
    world.wait_for_metric(Binary::Machine, FROZEN, &[], 1.0).await?;
    for name in ["sick", "healed"] {
        world.patch::<Machine>(name, json!({"spec": {"healthTimeout": "3s"}})).await?;
    }
    cloud.recover("healed").await?;
    world.wait_for_condition("healed", "Ready", "True").await?;
    cloud.plant_orphan("orphan").await?;
    world.create_machine("new", json!({})).await?;
    let nothing_moves = async || {
        ensure!(is_in_phase(&world, "well", Phase::Running).await?);
        ensure!(is_in_phase(&world, "sick", Phase::Unknown).await?);
        ensure!(is_in_phase(&world, "healed", Phase::Unknown).await?);
        Ok(has_vm(&world, "orphan").await? && !has_vm(&world, "new").await?)
    };
    world.consistently_for(Duration::from_secs(4), "nothing moves", nothing_moves).await?;

    let healed_at = Timestamp::now();
    target.heal();
    let unfreeze = async {
        world.wait_for_metric(Binary::Machine, FROZEN, &[], 0.0).await?;
        world.wait_for_phase("healed", Phase::Running).await?;
        world.wait_for_phase("sick", Phase::Failed).await
    };
    let is_spared = async || Ok(!is_in_phase(&world, "healed", Phase::Failed).await?);
    let sick =
        world.during(unfreeze, "a machine that has recovered does not fail", is_spared).await?;
    // Stored times are whole seconds.
    let failed_at = sick.status.unwrap().current_status.last_update_time.unwrap().0;
    assert!(failed_at >= seconds_after(healed_at, 2), "it had no new health timeout");
    world.wait_for_phase("new", Phase::Running).await?;
    world.wait_until_vm_is_gone("orphan").await?;
    world.finish()
}

#[tokio::test]
async fn an_orphan_vm_is_collected_after_its_grace_unless_it_runs_pods() -> Result<()> {
    let world = World::builder().without_controllers().orphan_sweeps("1s", "3s").start().await?;
    let cloud = world.cloud();
    let busy = cloud.plant("busy").await?;
    world.run_pod("web", "busy", json!({})).await?;
    world.start_controller(Binary::Machine).await?;
    join(&world, &["owned"]).await?;
    let own_vm = cloud.vm("owned").await?.unwrap();

    let planted_at = Timestamp::now();
    cloud.plant_orphan("lost").await?;
    let duplicate = cloud.plant_orphan("owned").await?;
    world.wait_until_vm_is_gone("lost").await?;
    let deletions = cloud.calls_about(Rpc::Delete, "lost").await?;
    assert!(deletions[0].received >= seconds_after(planted_at, 3));
    let is_gone = async || Ok(!cloud.vms().await?.contains(&duplicate));
    world.eventually("the duplicate is collected", is_gone).await?;

    world.wait_for_warning(CLASS, "OrphanVMKept", &busy.provider_id).await?;
    world.wait_for_metric(Binary::Machine, "mcm_machine_orphan_vms", &[], 1.0).await?;
    world.wait_for_more_calls(2, Rpc::List, "").await?;
    assert_eq!(cloud.vms().await?, [busy, own_vm.clone()]);

    world.delete::<Pod>("web").await?;
    world.wait_until_vm_is_gone("busy").await?;
    assert_eq!(cloud.vms().await?, [own_vm]);
    world.finish()
}

#[tokio::test]
async fn a_node_that_no_machine_names_is_marked_and_left_alone() -> Result<()> {
    let builder = World::without_sets().orphan_sweeps("500ms", "1h");
    let world = builder.flag(Binary::Machine, "--machine-creation-timeout=1s").start().await?;
    let mark = |node: &Node| node.annotations().get(keys::annotation::NOT_MANAGED).cloned();
    let without_deadline = json!({"spec": {"creationTimeout": "1h"}});

    let finalizers = [keys::finalizer::NODE, "example.com/inventory"];
    let metadata = json!({"name": "foreign", "finalizers": finalizers});
    world.create::<Node>(json!({"metadata": metadata})).await?;
    world.cloud().plant("unclaimed").await?;
    world.wait_for("unclaimed", "is marked", |it| mark(it).is_some()).await?;
    let foreign = world.wait_for("foreign", "is marked", |it| mark(it).is_some()).await?;
    assert_eq!(mark(&foreign).unwrap(), "1");
    assert_eq!(foreign.finalizers(), ["example.com/inventory"]);

    world.create_machine("unclaimed", without_deadline).await?;
    let is_managed = |it: &Node| mark(it).is_none() && has_finalizer(it, keys::finalizer::NODE);
    world.wait_for("unclaimed", "is managed", is_managed).await?;
    world.wait_for_phase("unclaimed", Phase::Running).await?;
    let stay = async || {
        Ok(world.get::<Node>("foreign").await? == foreign
            && is_managed(&world.get("unclaimed").await?))
    };
    world.consistently("both Nodes stay as they are", stay).await?;
    assert_eq!(world.cloud().totals().await?.created, 0);
    world.finish()
}
