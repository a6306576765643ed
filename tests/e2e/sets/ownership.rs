//! Adoption, release, deletion, and objects that are not valid.

use super::*;

#[tokio::test]
async fn machines_and_sets_are_adopted_released_and_orphaned() -> Result<()> {
    let world = World::builder().controller_manager().start().await?;
    let labelled = json!({"metadata": {"labels": {"name": POOL}}});
    world.create_machine("loose", labelled.clone()).await?;
    // A set whose cache lacked this Machine would create one too many.
    world.wait_for_phase("loose", Phase::Running).await?;
    world.create_set(POOL, 2, labelled).await?;
    world.wait_for_running(2).await?;
    assert_eq!(world.get::<Machine>("loose").await?.owner_references()[0].name, POOL);

    world.label::<Machine>("loose", "name", Some("debugging")).await?;
    world.wait_for_running(3).await?;
    assert_eq!(world.get::<Machine>("loose").await?.owner_references(), []);
    let names = machine_names(&world).await?;

    world.roll_out(POOL, 2, json!({})).await?;
    let has_hash = |set: &MachineSet| set.labels().contains_key(keys::label::TEMPLATE_HASH);
    world.wait_for(POOL, "has a hash", has_hash).await?;

    world.api::<MachineDeployment>().delete(POOL, &DeleteParams::orphan()).await?;
    world.wait_until_gone::<MachineDeployment>(POOL).await?;
    world.api::<MachineSet>().delete(POOL, &DeleteParams::orphan()).await?;
    world.wait_until_gone::<MachineSet>(POOL).await?;
    let machines = world.wait_for_running(3).await?;
    assert!(machines.iter().all(|machine| machine.owner_references().is_empty()));
    assert_eq!(machine_names(&world).await?, names);

    world.create_set(POOL, 2, json!({})).await?;
    let has_both = |set: &MachineSet| set.status_or_empty().replicas == 2;
    world.wait_for(POOL, "has both", has_both).await?;
    world.delete_and_wait::<MachineSet>(POOL).await?;
    assert_eq!(machine_names(&world).await?, ["loose"]);
    let totals = world.cloud().totals().await?;
    assert_eq!((totals.created, totals.existing), (3, 1));
    world.finish()
}

/// No garbage collector runs here. One that lags behind would release no child either.
#[tokio::test]
async fn orphaning_does_not_rely_on_the_garbage_collector() -> Result<()> {
    let world = World::start().await?;
    world.roll_out(POOL, 2, json!({})).await?;
    let names = machine_names(&world).await?;
    let set = world.list::<MachineSet>().await?.remove(0).name_any();

    world.api::<MachineDeployment>().delete(POOL, &DeleteParams::orphan()).await?;
    let is_let_go = |pool: &MachineDeployment| pool.finalizers() == [keys::finalizer::ORPHAN];
    world.wait_for(POOL, "is left to the garbage collector", is_let_go).await?;
    assert_eq!(world.get::<MachineSet>(&set).await?.owner_references(), []);

    world.api::<MachineSet>().delete(&set, &DeleteParams::orphan()).await?;
    let is_let_go = |set: &MachineSet| set.finalizers() == [keys::finalizer::ORPHAN];
    world.wait_for(&set, "is left to the garbage collector", is_let_go).await?;
    let machines = world.wait_for_running(2).await?;
    assert!(machines.iter().all(|machine| machine.owner_references().is_empty()));
    assert_eq!(machine_names(&world).await?, names);
    assert_eq!(world.cloud().totals().await?.deleted, 0);
    world.finish()
}

#[tokio::test]
async fn invalid_objects_get_a_warning_and_stop_nothing_else() -> Result<()> {
    let world = World::start().await?;
    let template = |template| json!({"spec": {"template": template}});
    let deployments = [
        ("no-strategy", json!({"spec": {"strategy": null}}), "spec.strategy.type"),
        ("too-many", json!({"spec": {"replicas": 10_001}}), "spec.replicas"),
        ("bad-duration", template(json!({"spec": {"drainTimeout": "two hours"}})), "drainTimeout"),
        ("unreadable", template(json!({"metadata": {"labels": {"zone": 1}}})), "labels.zone"),
    ];
    for (name, overrides, _) in &deployments {
        world.create_deployment(name, 1, overrides.clone()).await.or_else(|error| {
            // The test's own client cannot read the reply either.
            if *name == "unreadable" { Ok(MachineDeployment::default()) } else { Err(error) }
        })?;
    }
    world.create_set("no-selector", 1, json!({"spec": {"selector": null}})).await?;
    world.roll_out(POOL, 1, json!({})).await?;

    let cases = deployments.iter().map(|(name, _, field)| (*name, *field));
    for (name, field) in cases.chain([("no-selector", "spec.selector")]) {
        world.wait_for_warning(name, "InvalidSpec", field).await?;
    }

    let memory = async || {
        let metrics = world.replica(Binary::Set)?.metrics().await?;
        metrics.value("process_resident_memory_bytes", &[]).context("the memory is not reported")
    };
    let before = memory().await?;
    world.create_set("vast-set", 2_000_000_000, json!({})).await?;
    world.create_deployment("vast", 2_000_000_000, json!({})).await?;
    for name in ["vast-set", "vast"] {
        world.wait_for_warning(name, "InvalidSpec", "spec.replicas").await?;
    }
    for replicas in [2, 1] {
        world.scale::<MachineDeployment>(POOL, replicas).await?;
        world.wait_for_running(replicas.try_into()?).await?;
    }
    let growth = memory().await? - before;
    assert!(growth < 16e6, "the memory has grown by {growth} bytes");

    let patch = json!({"spec": {"replicas": 0, "strategy": null}});
    world.patch::<MachineDeployment>(POOL, patch).await?;
    world.wait_for_event(POOL, "InvalidSpec").await?;
    world.wait_for_running(1).await?;
    world.delete_and_wait::<MachineDeployment>(POOL).await?;
    let totals = world.cloud().totals().await?;
    assert_eq!((totals.created, totals.existing), (2, 0));
    world.finish()
}
