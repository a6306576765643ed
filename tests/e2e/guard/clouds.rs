//! A pool's life under the drivers of real clouds, as the presets of `mcm-sim` imitate them.

use mcm_sim::cloud::{IdForm, Preset, Settings};

use super::*;

/// One more machine, whose creation takes effect and is never answered, because the controller is
/// killed. Its Node runs a pod by the time that the next controller starts.
async fn crash_in_a_creation(world: &World, preset: Option<Preset>, pod: &str) -> Result<String> {
    let cloud = world.cloud();
    let first = cloud.vms().await?;
    let held = cloud.inject(Fault::new(Rpc::Create, Effect::HeldReply).times(1)).await?;
    world.scale::<MachineSet>(pod, 2).await?;
    let is_made = async || Ok(cloud.vms().await?.into_iter().find(|vm| !first.contains(vm)));
    let vm = world.eventually("the second VM exists", is_made).await?;
    world.kill(Binary::Machine)?;
    cloud.clear(held).await?;
    world.wait_for_condition(&vm.node_name, "Ready", "True").await?;
    world.run_pod(pod, &vm.node_name, json!({})).await?;
    if preset == Some(Preset::Hetzner) {
        // It becomes `NotFound`, and the creation that would follow deletes the VM.
        let error = Fault::error(Rpc::GetStatus, Code::Unavailable, "try later");
        cloud.inject(error.machine(&vm.machine).times(1)).await?;
    }
    world.restart(Binary::Machine).await?;
    Ok(vm.provider_id)
}

async fn live_through(world: &World, preset: Option<Preset>, name: &str) -> Result<()> {
    let cloud = world.cloud();
    let odd_ids = |it: &mut Settings| {
        *it = Settings { id_form: IdForm::EndsInZero, host: it.host.clone(), ..Settings::default() }
    };
    cloud
        .configure(|it| if let Some(preset) = preset { preset.apply(it) } else { odd_ids(it) })
        .await?;
    let (created, deleted) = cloud.created_and_deleted().await?;

    world.create_set(name, 1, json!({})).await?;
    world.wait_for_running(1).await?;
    let id = crash_in_a_creation(world, preset, name).await?;
    let machines = destroying_at_most(world, deleted, world.wait_for_running(2)).await?;
    ensure!(provider_ids(&machines).contains(&id), "no Machine has {id}");
    ensure_pod_is_untouched(world, name).await?;

    // A creation that fails leaves a disk in some clouds.
    let full = Fault::error(Rpc::Create, Code::ResourceExhausted, "no capacity");
    let full = cloud.inject(full).await?;
    world.scale::<MachineSet>(name, 3).await?;
    world.wait_for_count_in(Phase::CrashLoopBackOff, 1).await?;
    cloud.clear(full).await?;
    ensure!(cloud.totals().await?.leftovers == usize::from(preset == Some(Preset::Azure)));

    world.scale::<MachineSet>(name, 0).await?;
    world.wait_for_count::<Machine>(0).await?;
    let is_evicted = async || Ok(evictions(world, name)?.contains(&201));
    world.eventually("the audit log has the eviction", is_evicted).await?;
    let totals = cloud.totals().await?;
    ensure!(
        (totals.created, totals.existing, totals.leftovers) == (created + 2, 0, 0),
        "{totals:?}"
    );
    ensure_empty(&names_of(&world.list::<Node>().await?))?;
    world.wait_for_no_tokens().await
}

#[tokio::test]
async fn a_pool_goes_up_through_a_crash_and_down_in_every_cloud() -> Result<()> {
    let world = World::start().await?;
    for preset in Preset::ALL.map(Some).into_iter().chain([None]) {
        let name = preset.map_or("zeros".to_owned(), |it| format!("{it:?}").to_lowercase());
        live_through(&world, preset, &name).await.with_context(|| format!("under {name}"))?;
    }
    world.finish()
}

#[tokio::test]
async fn the_vm_of_a_failed_creation_is_deleted_by_its_stored_id() -> Result<()> {
    let world = World::without_sets().cloud(|it| it.host.joins = false).start().await?;
    let cloud = world.cloud();
    cloud.inject(Fault::new(Rpc::Create, Effect::ListedLate(HOUR))).await?;
    let error = InjectedError::new(Code::Internal, "no address");
    cloud.inject(Fault::new(Rpc::Create, Effect::FailsWithVm(error))).await?;
    world.create_machine("a", json!({})).await?;
    let machine = world.wait_for_phase("a", Phase::CrashLoopBackOff).await?;
    let vm = cloud.vm("a").await?.context("there is no VM")?;
    assert_eq!(
        machine.annotations().get(keys::annotation::FAILED_PROVIDER_ID),
        Some(&vm.provider_id)
    );

    world.kill(Binary::Machine)?;
    world.delete::<Machine>("a").await?;
    world.restart(Binary::Machine).await?;
    world.wait_until_gone::<Machine>("a").await?;
    assert_eq!(cloud.created_and_deleted().await?, (1, 1));
    world.finish()
}
