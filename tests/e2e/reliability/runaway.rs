//! A set whose machines are taken from it as fast as it makes them.

use super::*;

#[tokio::test]
async fn a_set_whose_new_machines_keep_leaving_its_selector_stops_and_says_why() -> Result<()> {
    let world = World::builder().no_target().without(Binary::Machine).start().await?;
    world.create_set("pool", 1, json!({})).await?;
    let member = async || {
        let first = async || Ok(world.members("pool").await?.pop());
        world.eventually("the set has a machine", first).await
    };
    let mut strays = Vec::new();
    for _ in 0..3 {
        let name = member().await?;
        world.label::<Machine>(&name, "name", Some("elsewhere")).await?;
        strays.push(name);
    }

    let says_why = |text: &str| {
        text.contains("keep leaving spec.selector") && strays.iter().all(|it| text.contains(it))
    };
    let message = world.wait_for_warning("pool", "FailedCreate", "").await?;
    assert!(says_why(&message), "{message}");
    let has_cause =
        |set: &MachineSet| set.status_or_empty().conditions.iter().any(|it| says_why(&it.message));
    world.wait_for("pool", "names the cause in its status", has_cause).await?;
    let has_stopped = async || Ok(world.list::<Machine>().await?.len() == strays.len());
    world.consistently("no machine is made", has_stopped).await?;

    world.delete::<Machine>(&strays[0]).await?;
    assert!(!strays.contains(&member().await?));
    world.wait_for("pool", "drops the cause", |set| !has_cause(set)).await?;
    world.finish()
}
