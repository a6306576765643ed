//! Listed VMs that look like orphans or like second VMs of a Machine.

use mcm_sim::cloud::VmLookup;

use super::*;

#[tokio::test]
async fn a_new_spelling_of_the_ids_makes_no_vm_an_orphan() -> Result<()> {
    let world = World::builder().quick_orphan_sweeps().start().await?;
    let cloud = world.cloud();
    // The other two are idle, so that no pod saves them.
    for name in &world.run_pool(POOL, 4, json!({})).await?[..2] {
        world.run_pod(name, name, json!({})).await?;
    }
    let vms = cloud.vms().await?;

    cloud.configure(|it| it.id_prefix = "eu1.".to_owned()).await?;
    destroying_at_most(&world, 0, wait_for_sweeps(&world)).await?;
    cloud.plant_orphan("leaked").await?;
    world.wait_until_vm_is_gone("leaked").await?;
    assert_eq!(cloud.vms().await?, vms);
    world.finish()
}

#[tokio::test]
async fn an_orphan_with_a_pod_is_kept_when_its_kubelet_goes_silent() -> Result<()> {
    let world = World::builder().without_controllers().quick_orphan_sweeps().start().await?;
    let vm = world.cloud().plant("busy").await?;
    world.run_pod("database", "busy", json!({})).await?;
    world.start_controller(Binary::Machine).await?;
    world.wait_for_warning(CLASS, "OrphanVMKept", &vm.provider_id).await?;

    world.cloud().silence("busy").await?;
    let silence = async {
        world.wait_for_condition("busy", "Ready", "Unknown").await?;
        wait_for_sweeps(&world).await
    };
    destroying_at_most(&world, 0, silence).await?;
    world.finish()
}

#[tokio::test]
async fn a_finished_pod_keeps_no_orphan() -> Result<()> {
    let world = World::builder().without_controllers().quick_orphan_sweeps().start().await?;
    world.cloud().plant("done").await?;
    world.run_pod("job", "done", json!({"spec": {"restartPolicy": "Never"}})).await?;
    world.patch_status::<Pod>("job", json!({"phase": "Succeeded"})).await?;

    world.start_controller(Binary::Machine).await?;
    let is_not_kept = async || Ok(!world.has_event(CLASS, "OrphanVMKept").await?);
    let collection =
        world.eventually("the VM is collected", async || Ok(world.cloud().vms().await?.is_empty()));
    world.during(collection, "the VM is not kept", is_not_kept).await?;
    world.finish()
}

/// Gives a running Machine an idle twin, and then a driver that goes by the name alone.
async fn twins_stay_with_a_driver_that_ignores_ids(twin_is_older: bool) -> Result<()> {
    let world = World::without_sets()
        .cloud(|it| it.repeated_create = RepeatedCreate::MakesTwin)
        .start()
        .await?;
    let cloud = world.cloud();
    let twin = if twin_is_older {
        // Neither call finds the twin, so the Machine gets a VM of its own.
        for call in [Rpc::GetStatus, Rpc::List] {
            cloud.inject(Fault::error(call, Code::Unimplemented, "no such call")).await?;
        }
        let twin = cloud.plant_orphan("a").await?;
        world.run_machine("a").await?;
        cloud.clear_faults().await?;
        twin
    } else {
        world.run_machine("a").await?;
        cloud.plant_orphan("a").await?
    };
    protect_ready_node(&world, "database", "a").await?;

    cloud.configure(|it| it.lookup = VmLookup::NameOnly).await?;
    world.set_flag(Binary::Machine, "--machine-safety-orphan-vms-period=1s");
    restart_with(&world, "--machine-safety-orphan-vms-grace=1s").await?;
    let sweeps = async {
        wait_for_sweeps(&world).await?;
        world.wait_for_warning(CLASS, "OrphanVMKept", &twin.provider_id).await
    };
    destroying_at_most(&world, 0, sweeps).await?;
    assert_eq!(cloud.totals().await?.existing, 2);
    world.finish()
}

#[tokio::test]
async fn a_twin_is_only_reported_if_the_driver_answers_for_the_machines_own_vm() -> Result<()> {
    twins_stay_with_a_driver_that_ignores_ids(false).await
}

#[tokio::test]
async fn a_twin_is_only_reported_if_the_driver_answers_for_it_by_chance() -> Result<()> {
    twins_stay_with_a_driver_that_ignores_ids(true).await
}

#[tokio::test]
async fn a_class_gets_its_last_sweep_while_machines_of_another_exist() -> Result<()> {
    let builder =
        World::without_sets().flag(Binary::Machine, "--machine-safety-orphan-vms-grace=1s");
    let world = builder.start().await?;
    let cloud = world.cloud();
    // As if the other class were of another account, its sweep cannot find the orphan.
    let blind = Fault::error(Rpc::List, Code::Unimplemented, "no such call");
    cloud.inject(blind.class(CLASS)).await?;
    world.run_machine("staying").await?;
    let staying = cloud.vms().await?;
    world.create_class("retired", json!({})).await?;
    world.create_machine("leaving", json!({"spec": {"class": {"name": "retired"}}})).await?;
    world.wait_for_phase("leaving", Phase::Running).await?;
    cloud.plant_orphan("leaked").await?;

    world.delete::<MachineClass>("retired").await?;
    world.delete::<Machine>("leaving").await?;
    world.wait_until_gone::<MachineClass>("retired").await?;
    assert_eq!(cloud.vms().await?, staying);
    world.finish()
}
