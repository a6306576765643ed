//! Controllers that are killed after each write of a replacement.

use super::*;

/// Replaces one machine on request and another for its silence. Each must cost exactly one VM.
async fn no_kill_changes_the_count(victim: Binary, fewest_writes: u32) -> Result<()> {
    let builder = World::builder().health_timeout("1s").proxy(victim);
    // Otherwise the cloud would hide a second creation.
    let world = builder.cloud(|it| it.repeated_create = RepeatedCreate::MakesTwin).start().await?;
    let old = world.roll_out(POOL, 2, json!({})).await?;

    let replacements = async {
        request_replacement::<Node>(&world, &old[0]).await?;
        world.wait_until_gone::<Machine>(&old[0]).await?;
        wait_until_whole(&world, 2).await?;
        world.cloud().silence(&old[1]).await?;
        world.wait_until_gone::<Machine>(&old[1]).await?;
        wait_until_whole(&world, 2).await.map(drop)
    };
    let replacements = replacing_first(&world, &old, replacements);
    let kills = world.killing_after_each_write(victim, replacements).await?;
    assert!(kills >= fewest_writes, "there were only {kills} writes");

    world.wait_until_quiet(MOMENT).await?;
    wait_until_whole(&world, 2).await?;
    world.wait_for_no_tokens().await?;
    let totals = world.cloud().totals().await?;
    assert_eq!((totals.created, totals.deleted, totals.peak), (4, 2, 3));
    world.finish()
}

#[tokio::test]
async fn killing_the_machine_controller_after_each_write_leaves_the_exact_count() -> Result<()> {
    no_kill_changes_the_count(Binary::Machine, 20).await
}

#[tokio::test]
async fn killing_the_set_controller_after_each_write_leaves_the_exact_count() -> Result<()> {
    no_kill_changes_the_count(Binary::Set, 10).await
}
