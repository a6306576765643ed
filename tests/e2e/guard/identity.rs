//! A deletion drains the Node that runs on its VM, whatever the Machine has stored.

use super::*;

/// Changes a Machine and deletes it while no controller could undo the change.
async fn delete_after_patch(world: &World, name: &str, patch: Value) -> Result<()> {
    world.kill(Binary::Machine)?;
    world.patch::<Machine>(name, patch).await?;
    world.delete::<Machine>(name).await?;
    world.start_controller(Binary::Machine).await.map(drop)
}

fn node_label(value: &str) -> Value {
    json!({"metadata": {"labels": {keys::label::NODE: value}}})
}

#[tokio::test]
async fn a_mistyped_node_label_skips_no_drain_and_is_corrected() -> Result<()> {
    let world = World::without_sets().prefixed_node_names().start().await?;
    world.run_machine("deleted").await?;
    protect_ready_node(&world, "database", "ip-deleted").await?;
    delete_after_patch(&world, "deleted", node_label("typo")).await?;
    expect_drain(&world, "deleted", "ip-deleted", "database").await?;

    world.run_machine("kept").await?;
    world.patch::<Machine>("kept", node_label("typo")).await?;
    let is_corrected =
        |it: &Machine| it.node_name() == Some("ip-kept") && *it.phase() == Phase::Running;
    world.wait_for("kept", "names its Node again", is_corrected).await?;
    world.finish()
}

#[tokio::test]
async fn a_node_label_never_makes_the_node_of_another_machine_ours() -> Result<()> {
    let world = World::without_sets().start().await?;
    for name in ["deleted", "bystander"] {
        world.run_machine(name).await?;
        protect_ready_node(&world, name, name).await?;
    }
    delete_after_patch(&world, "deleted", node_label("bystander")).await?;
    expect_drain(&world, "deleted", "deleted", "deleted").await?;

    ensure_pod_is_untouched(&world, "bystander").await?;
    let node = world.get::<Node>("bystander").await?;
    assert!(!is_deleting(&node) && !is_cordoned(&node));
    assert_eq!(world.cloud().totals().await?.deleted, 1);
    world.finish()
}

#[tokio::test]
async fn a_node_whose_name_is_no_label_value_joins_and_is_drained() -> Result<()> {
    let prefix = format!("{}.", "n".repeat(62));
    let world =
        World::without_sets().cloud(|it| it.node_name_prefix = prefix.clone()).start().await?;
    let node = format!("{prefix}a");
    assert_eq!(node.len(), 64);
    world.create_machine("a", json!({})).await?;
    protect_ready_node(&world, "database", &node).await?;
    world.delete::<Machine>("a").await?;
    expect_drain(&world, "a", &node, "database").await?;

    assert_eq!(world.run_machine("b").await?.labels().get(keys::label::NODE), None);
    world.finish()
}

#[tokio::test]
async fn a_node_that_joins_while_its_deletion_waits_at_a_hook_is_drained() -> Result<()> {
    let world = World::without_sets().cloud(|it| it.host.joins = false).start().await?;
    let hook = format!("{}snapshot", keys::annotation::PRE_TERMINATE_HOOK_PREFIX);
    world.create_machine("late", json!({"metadata": {"annotations": {&hook: ""}}})).await?;
    world.wait_for_phase("late", Phase::Pending).await?;
    world.delete::<Machine>("late").await?;
    world.wait_for("late", "waits at the hook", |it| description(it).contains("snapshot")).await?;

    // The pod must run before anything looks at its Node, since no budget protects it until then.
    world.kill(Binary::Machine)?;
    world.cloud().let_in("late").await?;
    protect_ready_node(&world, "database", "late").await?;
    world.start_controller(Binary::Machine).await?;
    world.annotate::<Machine>("late", &hook, None).await?;
    expect_drain(&world, "late", "late", "database").await?;
    world.finish()
}

#[tokio::test]
async fn a_machine_without_an_id_takes_that_of_its_node_and_is_not_deleted_by_name() -> Result<()> {
    let world = World::without_sets().start().await?;
    let id = world.run_machine("a").await?.spec.provider_id;
    let namesake = world.cloud().plant_orphan("a").await?;
    delete_after_patch(&world, "a", json!({"spec": {"providerID": null}})).await?;

    destroying_at_most(&world, 1, world.wait_until_gone::<Machine>("a")).await?;
    assert_eq!(world.cloud().vms().await?, [namesake]);
    let deletions = world.cloud().calls_about(Rpc::Delete, "a").await?;
    assert!(deletions.iter().all(|it| it.provider_id == id), "{deletions:?}");
    world.finish()
}
