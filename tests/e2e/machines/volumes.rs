//! Draining pods that have persistent volumes.

use super::*;

#[tokio::test]
async fn a_pod_with_a_volume_moves_only_after_its_predecessor_s_volume_has() -> Result<()> {
    let flags = ["--machine-pv-detach-timeout=1h", "--machine-pv-reattach-timeout=1h"];
    let world = World::without_sets().flags(Binary::Machine, &flags).start().await?;
    let hold_detach =
        async |hold| world.cloud().change_host("old", |it| it.hold_detach = hold).await;
    join(&world, &["old", "new"]).await?;
    for volume in ["ledger", "archive"] {
        world.create_volume(volume, json!({})).await?;
    }
    let mut urgent = World::using_volumes(&["ledger"]);
    urgent["spec"]["priorityClassName"] = json!("system-cluster-critical");
    // Without a number, a critical pod would be in the last wave.
    urgent["metadata"] = json!({"annotations": {keys::annotation::DRAIN_ORDER: "0"}});
    world.run_pod("urgent", "old", urgent).await?;
    world.run_pod("patient", "old", World::using_volumes(&["archive"])).await?;
    world.run_pod("stateless", "old", json!({})).await?;

    hold_detach(true).await?;
    world.delete::<Machine>("old").await?;
    world.wait_until_gone::<Pod>("urgent").await?;
    world.wait_until_gone::<Pod>("stateless").await?;
    let waits = async || world.is_untouched::<Pod>("patient").await;
    world.consistently("the next pod waits for the detachment", waits).await?;
    hold_detach(false).await?;
    world.wait_for_count::<VolumeAttachment>(1).await?;
    world.consistently("the next pod waits for the reattachment", waits).await?;

    hold_detach(true).await?;
    world.run_pod("urgent", "new", World::using_volumes(&["ledger"])).await?;
    world.wait_until_gone::<Pod>("patient").await?;
    world.create_pod("patient", "new", World::using_volumes(&["archive"])).await?;
    world.consistently("the VM waits for its volume", async || has_vm(&world, "old").await).await?;
    hold_detach(false).await?;
    wait_for_removal(&world, "old").await?;
    for namesake in ["urgent", "patient"] {
        world.wait_for_pod(namesake).await?;
        assert!(world.is_untouched::<Pod>(namesake).await?);
    }
    world.finish()
}

#[tokio::test]
async fn a_dead_node_loses_its_pods_and_attachments_despite_budgets() -> Result<()> {
    let world = World::without_sets().start().await?;
    let names = ["dead", "dying", "alive"];
    join(&world, &names).await?;
    for name in names {
        world.create_volume(name, json!({})).await?;
        run_guarded_pod(&world, name, name, World::using_volumes(&[name])).await?;
    }

    world.cloud().silence("dead").await?;
    world.wait_for_phase("dead", Phase::Unknown).await?;
    world.age_dead_node("dead").await?;
    world.delete::<Machine>("dead").await?;
    world.delete::<Machine>("dying").await?;
    wait_for_description(&world, "dying", "dying-budget").await?;
    world.cloud().silence("dying").await?;
    world.age_dead_node("dying").await?;

    for name in ["dead", "dying"] {
        wait_for_removal(&world, name).await?;
        assert!(world.find::<Pod>(name).await?.is_none());
    }
    let attachments = world.list::<VolumeAttachment>().await?;
    assert_eq!(attachments.iter().map(|it| &it.spec.node_name).collect::<Vec<_>>(), ["alive"]);
    world.finish()
}
