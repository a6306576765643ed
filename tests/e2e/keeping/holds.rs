//! Nodes that the autoscaler must not remove.

use super::*;

#[tokio::test]
async fn a_node_stays_held_until_both_its_rollout_and_its_preservation_have_ended() -> Result<()> {
    let world = World::start().await?;
    world.create_class("large", json!({})).await?;
    world.cloud().inject(Fault::new(Call::Create, Effect::NeverJoins).class("large")).await?;
    let name = run_pool(&world, 1, json!({})).await?.remove(0);
    let switch = async |reason: &str, on: bool| match reason {
        "rollout" => world.roll_to_class(POOL, if on { "large" } else { CLASS }).await.map(drop),
        _ => wish::<Node>(&world, &name, on.then_some("now")).await,
    };

    for (first, last) in [("rollout", "preservation"), ("preservation", "rollout")] {
        switch(first, true).await?;
        wait_for_hold(&world, &name, Some(first)).await?;
        let overlap = async {
            switch(last, true).await?;
            wait_for_hold(&world, &name, Some("preservation,rollout")).await?;
            switch(first, false).await?;
            wait_for_hold(&world, &name, Some(last)).await?;
            world.wait_until_quiet(MOMENT).await
        };
        let is_held = async || {
            let node = world.get::<Node>(&name).await?;
            Ok(annotated(&node, annotation::SCALE_DOWN_DISABLED) == Some("true"))
        };
        world.during(overlap, "the Node is held", is_held).await?;
        switch(last, false).await?;
        wait_for_hold(&world, &name, None).await?;
    }

    switch("rollout", true).await?;
    wait_for_hold(&world, &name, Some("rollout")).await?;
    world.annotate::<MachineDeployment>(POOL, annotation::DISABLE_HOLDS, Some("true")).await?;
    wait_for_hold(&world, &name, None).await?;
    world.finish()
}

#[tokio::test]
async fn a_replacement_is_held_while_the_failed_machine_drains() -> Result<()> {
    let world = impatient().start().await?;
    let failed = run_pool(&world, 1, json!({})).await?.remove(0);
    world.create_budget("database", json!({})).await?;
    world.run_pod("database", &failed, json!({})).await?;
    break_node(&world, &failed).await?;

    let machines = world.wait_for_count::<Machine>(2).await?;
    let replacement = machines.iter().map(Machine::name_any).find(|it| *it != failed).unwrap();
    wait_for_hold(&world, &replacement, Some("replacement")).await?;
    world.allow_disruptions("database", 1).await?;
    world.wait_until_gone::<Machine>(&failed).await?;
    wait_for_hold(&world, &replacement, None).await?;
    world.finish()
}
