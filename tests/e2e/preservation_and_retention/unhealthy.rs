//! Machines that are taken before they have failed, and failed ones that have no VM.

use super::*;

async fn make_unknown(world: &World, name: &str) -> Result<()> {
    break_node(world, name).await?;
    world.wait_for_phase(name, Phase::Unknown).await.map(drop)
}

#[tokio::test]
async fn a_scale_down_a_rollout_and_a_deletion_retain_an_unknown_machine() -> Result<()> {
    let world = retaining(World::builder()).start().await?;
    world.create_class("large", json!({})).await?;
    let names = world.run_pool(POOL, 2, json!({})).await?;
    let exits = async {
        make_unknown(&world, &names[0]).await?;
        world.scale::<MachineDeployment>(POOL, 1).await?;
        wait_for_drain(&world, &names[0], "retained").await?;

        make_unknown(&world, &names[1]).await?;
        world.roll_to_class(POOL, "large").await?;
        world.wait_for(&names[1], "is retained", is_retained).await?;

        let new = world.wait_for_count::<Machine>(3).await?;
        let new = new.iter().map(Machine::name_any).find(|name| !names.contains(name)).unwrap();
        world.wait_for_phase(&new, Phase::Running).await?;
        make_unknown(&world, &new).await?;
        world.delete_and_wait::<MachineDeployment>(POOL).await?;
        world.wait_for(&new, "is retained", is_retained).await
    };
    losing_nothing(&world, exits).await?;

    world.delete_and_wait::<Machine>(&names[0]).await?;
    assert_eq!(world.cloud().totals().await?.existing, 2);
    world.finish()
}

/// Deletes the Node as a cloud-controller-manager would: its kubelet does not register it again.
async fn lose_node(world: &World, name: &str) -> Result<()> {
    world.cloud().silence(name).await?;
    world.delete_and_wait::<Node>(name).await?;
    world.wait_until_quiet(MOMENT).await
}

#[tokio::test]
async fn a_preserved_machine_outlives_its_node() -> Result<()> {
    let (world, name) = start_with_one_machine(World::builder(), json!({})).await?;
    annotate_preserve::<Node>(&world, &name, Some("now")).await?;
    let until = wait_for_expiry(&world, &name).await?;
    losing_nothing(&world, lose_node(&world, &name)).await?;

    let spec = json!({"providerID": world.get::<Machine>(&name).await?.spec.provider_id});
    world.create::<Node>(json!({"metadata": {"name": name}, "spec": spec})).await?;
    let has_request = |node: &Node| annotated(node, annotation::PRESERVE) == Some("now");
    world.wait_for(&name, "has its request back", has_request).await?;
    assert_eq!(expiry(&world.get(&name).await?), Some(until));
    world.finish()
}

#[tokio::test]
async fn under_retain_only_an_unhealthy_machine_outlives_its_node() -> Result<()> {
    let world = retaining(World::builder()).start().await?;
    let names = world.run_pool(POOL, 2, json!({})).await?;
    make_unknown(&world, &names[0]).await?;
    losing_nothing(&world, lose_node(&world, &names[0])).await?;

    world.delete::<Node>(&names[1]).await?;
    world.wait_until_gone::<Machine>(&names[1]).await?;
    assert!(world.cloud().vm(&names[0]).await?.is_some());
    world.finish()
}

async fn a_scale_down_spares(value: &str, is_unknown: bool) -> Result<()> {
    let world = World::start().await?;
    let names = world.run_pool(POOL, 2, json!({})).await?;
    world.annotate::<Machine>(&names[0], annotation::PRIORITY, Some("2")).await?;
    annotate_preserve::<Node>(&world, &names[0], Some(value)).await?;
    if is_unknown {
        make_unknown(&world, &names[0]).await?;
    }
    world.wait_until_quiet(MOMENT).await?;
    world.scale::<MachineDeployment>(POOL, 1).await?;
    assert_eq!(world.wait_for_count::<Machine>(1).await?[0].name_any(), names[0]);
    world.finish()
}

#[tokio::test]
async fn a_scale_down_spares_a_node_annotated_in_another_case() -> Result<()> {
    a_scale_down_spares(" Now", false).await
}

#[tokio::test]
async fn a_scale_down_spares_an_unknown_machine_that_its_failure_would_preserve() -> Result<()> {
    a_scale_down_spares("when-failed", true).await
}

/// The machine controller takes over a minute to find that a VM has vanished, which a test of
/// its own covers. So this one writes that verdict itself.
#[tokio::test]
async fn a_machine_whose_vm_has_vanished_takes_no_place_under_the_cap() -> Result<()> {
    let builder = retaining(World::builder()).flag(Binary::Set, "--max-retained-machines=1");
    let world = builder.start().await?;
    let names = world.run_pool(POOL, 3, json!({})).await?;
    for name in &names[..2] {
        make_unknown(&world, name).await?;
        world.cloud().vanish(name).await?;
        let text = format!("The VM of machine {name} no longer exists.");
        let operation = json!({"type": "HealthCheck", "state": "Failed", "description": text});
        let status = json!({"currentStatus": {"phase": "Failed"}, "lastOperation": operation});
        world.patch_status::<Machine>(name, status).await?;
    }
    let none_is_retained = async || Ok(!world.list().await?.iter().any(is_retained));
    let replacement = world.wait_for_running(3);
    world.during(replacement, "no machine is retained", none_is_retained).await?;
    world.finish()
}

#[tokio::test]
async fn a_machine_that_never_got_a_vm_is_not_preserved_automatically() -> Result<()> {
    let world = World::start().await?;
    world.cloud().inject(Fault::error(Rpc::Create, Code::Internal, "broken")).await?;
    let spec =
        json!({"autoPreserveFailedMachineMax": 1, "template": {"spec": {"creationTimeout": "2s"}}});
    world.create_deployment(POOL, 1, json!({"spec": spec})).await?;
    let first = world.wait_for_count::<Machine>(1).await?[0].name_any();

    let is_reported = |pool: &MachineDeployment| !pool.status_or_empty().failed_machines.is_empty();
    let replacement = async {
        world.wait_until_gone::<Machine>(&first).await?;
        world.wait_for(POOL, "lists a failed machine", is_reported).await
    };
    let none_is_preserved = async || {
        let machines = world.list::<Machine>().await?;
        Ok(machines.iter().all(|it| annotated(it, annotation::PRESERVE).is_none()))
    };
    world.during(replacement, "no machine is preserved", none_is_preserved).await?;
    world.finish()
}
