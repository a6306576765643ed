//! The way out of a bad rollout: pause, undo, resume.

use super::*;

#[tokio::test]
async fn a_pause_during_a_drain_keeps_the_last_good_machine_through_an_undo() -> Result<()> {
    let world = World::start().await?;
    let old = world.roll_out(POOL, 2, json!({})).await?;
    world.create_class("bad", json!({})).await?;
    world.cloud().inject(Fault::new(Rpc::Delete, Effect::Hang)).await?;
    world.roll_to_class(POOL, "bad").await?;
    let leaving = world.wait_for_any("an old machine is deleted", is_deleting).await?.name_any();
    let good = old.iter().find(|name| **name != leaving).context("no old machine is left")?;

    stdout_of(&world, "rollout pause pool").await?;
    world.wait_for(POOL, "has seen the pause", is_observed).await?;
    world.cloud().clear_faults().await?;
    world.wait_until_gone::<Machine>(&leaving).await?;
    let holds = async || {
        let count = world.list::<Machine>().await?.len();
        ensure!(count == 2, "there are {count} machines");
        world.is_untouched::<Machine>(good).await
    };
    world.consistently("no machine is made or deleted", holds).await?;

    assert_has(&stdout_of(&world, "rollout undo pool").await?, &["rolled back to revision 1"]);
    let is_back =
        |it: &MachineDeployment| it.spec.paused && it.spec.template.spec.class.name == CLASS;
    let undone = world.wait_for(POOL, "has the good template", is_back);
    world.during(undone, "no machine is made or deleted", holds).await?;

    stdout_of(&world, "rollout resume pool --yes").await?;
    stdout_of(&world, "rollout status pool").await?;
    let machines = world.wait_for_running(2).await?;
    assert!(machines.iter().all(|it| it.spec.class.name == CLASS));
    assert!(world.is_untouched::<Machine>(good).await?);
    assert_eq!(world.cloud().totals().await?.created, 4);
    world.finish()
}
