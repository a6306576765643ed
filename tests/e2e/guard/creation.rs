//! Creations that are interrupted, or that get an odd answer.

use mcm_sim::cloud::{VmLookup, VmRecord};

use super::*;

async fn wait_for_vms(world: &World, count: usize) -> Result<Vec<VmRecord>> {
    let exist = async || Ok(Some(world.cloud().vms().await?).filter(|vms| vms.len() == count));
    world.eventually(&format!("there are {count} VMs"), exist).await
}

/// Starts the machine controller anew, with every Machine past its creation deadline.
async fn restart_past_the_deadline(world: &World) -> Result<()> {
    world.kill(Binary::Machine)?;
    tokio::time::sleep(Duration::from_secs(1)).await;
    restart_with(world, "--machine-creation-timeout=1s").await
}

#[tokio::test]
async fn a_vm_whose_id_was_never_stored_is_adopted_after_the_deadline() -> Result<()> {
    let world = World::builder().cloud(|it| it.lookup = VmLookup::StatusNeedsId).start().await?;
    let cloud = world.cloud();
    cloud.inject(Fault::new(Rpc::Create, Effect::HeldReply).times(2)).await?;
    world.create_set("named", 1, json!({})).await?;
    wait_for_vms(&world, 1).await?;
    // Only the listing ties this one's Node to its Machine.
    cloud.configure(|it| it.node_name_prefix = "ip-".to_owned()).await?;
    world.create_set("prefixed", 1, json!({})).await?;
    let vms = wait_for_vms(&world, 2).await?;
    world.kill(Binary::Machine)?;
    for vm in &vms {
        assert_eq!(world.get::<Machine>(&vm.machine).await?.spec.provider_id, "");
        protect_ready_node(&world, &vm.machine, &vm.node_name).await?;
    }

    restart_past_the_deadline(&world).await?;
    let machines = destroying_at_most(&world, 0, world.wait_for_running(2)).await?;
    for (machine, vm) in machines.iter().zip(&vms) {
        assert_eq!(machine.spec.provider_id, vm.provider_id);
        ensure_pod_is_untouched(&world, &vm.machine).await?;
    }
    assert_eq!(cloud.vms().await?, vms);
    world.finish()
}

#[tokio::test]
async fn the_id_of_another_machine_is_neither_stored_nor_deleted() -> Result<()> {
    let world = World::without_sets().start().await?;
    let id = world.run_machine("first").await?.spec.provider_id;
    protect_ready_node(&world, "database", "first").await?;
    world.cloud().inject(Fault::new(Rpc::Create, Effect::WrongId(id.clone()))).await?;

    let life = async {
        world.create_machine("second", json!({})).await?;
        let is_answered = |it: &Machine| *it.phase() != Phase::Unset;
        let answered = world.wait_for("second", "shows the driver's answer", is_answered).await?;
        world.patch::<Machine>("second", json!({"spec": {"creationTimeout": "1s"}})).await?;
        let failed = world.wait_for_phase("second", Phase::Failed).await?;
        world.delete_and_wait::<Machine>("second").await?;
        Ok([answered, failed])
    };
    for machine in destroying_at_most(&world, 0, life).await? {
        assert_eq!(machine.spec.provider_id, "");
        assert!(description(&machine).contains(&id), "{}", description(&machine));
    }
    world.wait_for_warning("second", "DuplicateProviderID", "first").await?;
    ensure_pod_is_untouched(&world, "database").await?;
    assert_eq!(world.get::<Machine>("first").await?.phase(), &Phase::Running);
    world.finish()
}

#[tokio::test]
async fn without_a_node_name_the_node_is_found_by_the_id() -> Result<()> {
    let builder = World::builder().cloud(|it| it.omits_node_name = true);
    let world = builder.prefixed_node_names().start().await?;
    world.create_set(POOL, 1, json!({})).await?;
    let vm = wait_for_vms(&world, 1).await?.remove(0);
    protect_ready_node(&world, "database", &vm.node_name).await?;

    restart_past_the_deadline(&world).await?;
    let runs = world.wait_for_phase(&vm.machine, Phase::Running);
    let machine = destroying_at_most(&world, 0, runs).await?;
    assert_eq!(machine.spec.provider_id, vm.provider_id);
    assert_eq!(machine.node_name(), Some(&*vm.node_name));

    world.scale::<MachineSet>(POOL, 0).await?;
    expect_drain(&world, &vm.machine, &vm.node_name, "database").await?;
    world.finish()
}

#[tokio::test]
async fn a_restored_machine_keeps_the_old_vm_that_its_creation_returns() -> Result<()> {
    /// Older than the clock skew between two clusters that the controller tolerates.
    const AGE: Duration = Duration::from_secs(7);
    let world = World::without_sets().prefixed_node_names().start().await?;
    let cloud = world.cloud();
    for call in [Rpc::GetStatus, Rpc::List] {
        cloud.inject(Fault::error(call, Code::Unimplemented, "no such call")).await?;
    }
    let vm = cloud.plant("restored").await?;
    protect_ready_node(&world, "database", &vm.node_name).await?;
    tokio::time::sleep(AGE).await;

    let machine = destroying_at_most(&world, 0, world.run_machine("restored")).await?;
    assert_eq!(machine.spec.provider_id, vm.provider_id);
    assert_eq!(cloud.vms().await?, [vm]);
    ensure_pod_is_untouched(&world, "database").await?;
    world.finish()
}

#[tokio::test]
async fn of_two_vms_a_machine_keeps_the_one_that_its_node_runs_on() -> Result<()> {
    let builder = World::without_sets().quick_orphan_sweeps().cloud(|it| it.host.joins = false);
    let world = builder.cloud(|it| it.repeated_create = RepeatedCreate::MakesTwin).start().await?;
    let cloud = world.cloud();
    cloud.inject(Fault::new(Rpc::Create, Effect::ListedLate(HOUR))).await?;
    cloud.inject(Fault::new(Rpc::Create, Effect::HeldReply).times(1)).await?;
    world.create_machine("a", json!({})).await?;
    let first = wait_for_vms(&world, 1).await?.remove(0);
    world.restart(Binary::Machine).await?;
    let second = wait_for_vms(&world, 2).await?.remove(1);
    let pending = world.wait_for_phase("a", Phase::Pending).await?;
    assert_eq!(pending.spec.provider_id, second.provider_id);

    cloud.let_in_vm(&first.provider_id).await?;
    protect_ready_node(&world, "database", "a").await?;
    world.wait_for_phase("a", Phase::Running).await?;
    cloud.reveal_all().await?;
    wait_for_sweeps(&world).await?;
    assert_eq!(world.get::<Machine>("a").await?.spec.provider_id, first.provider_id);
    assert_eq!(wait_for_vms(&world, 1).await?, [first]);
    ensure_pod_is_untouched(&world, "database").await?;
    world.finish()
}
