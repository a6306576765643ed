//! Controllers that are killed in the middle of a preservation and a retention.

use super::*;

async fn no_kill_does_harm(victim: Binary, fewest_writes: u32) -> Result<()> {
    let builder =
        failing_fast().proxy(victim).cloud(|it| it.repeated_create = RepeatedCreate::MakesTwin);
    let overrides = json!({
        "metadata": {"annotations": {annotation::RECLAIM_POLICY: "Retain"}},
        "spec": {"autoPreserveFailedMachineMax": 1},
    });
    let (world, name) = start_with_one_machine(builder, overrides).await?;
    world.run_pod("database", &name, json!({})).await?;
    // The replacement's creation waits, so that it does not compete for the one write.
    world.patch::<Secret>(CLASS, json!({"data": {"userData": null}})).await?;

    let life = async {
        break_node(&world, &name).await?;
        wait_for_drain(&world, &name, "preserved until").await?;
        annotate_preserve::<Machine>(&world, &name, Some("false")).await?;
        wait_for_drain(&world, &name, "retained").await?;
        wait_for_hold(&world, &name, Some("retention")).await
    };
    let mut first = None;
    let nothing_is_lost = async || {
        if let Some(until) = expiry(&world.get(&name).await?) {
            ensure!(*first.get_or_insert(until) == until, "the expiry has moved to {until}");
        }
        no_vm_is_deleted(&world).await
    };
    let life = world.during(life, "the VM and its expiry stay", nothing_is_lost);
    let kills = world.killing_after_each_write(victim, life).await?;
    assert!(kills >= fewest_writes, "there were only {kills} writes");

    world.patch::<Secret>(CLASS, json!({"stringData": {"userData": USER_DATA}})).await?;
    world.wait_for_rollout(POOL).await?;
    world.wait_until_quiet(MOMENT).await?;
    assert_eq!(world.cloud().created_and_deleted().await?, (2, 0));
    assert_eq!(world.list::<Machine>().await?.len(), 2);
    world.finish()
}

#[tokio::test]
async fn killing_the_machine_controller_after_each_write_loses_nothing() -> Result<()> {
    no_kill_does_harm(Binary::Machine, 8).await
}

#[tokio::test]
async fn killing_the_set_controller_after_each_write_loses_nothing() -> Result<()> {
    no_kill_does_harm(Binary::Set, 3).await
}
