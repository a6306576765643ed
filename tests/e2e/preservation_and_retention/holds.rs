//! Nodes that the autoscaler must not remove.

use super::*;

/// One machine runs, and a rollout to the class `large` never ends.
async fn pool_that_cannot_roll() -> Result<(World, String)> {
    let world = World::start().await?;
    world.create_class("large", json!({})).await?;
    world.cloud().inject(Fault::new(Rpc::Create, Effect::NeverJoins).class("large")).await?;
    let name = world.run_pool(POOL, 1, json!({})).await?.remove(0);
    Ok((world, name))
}

#[tokio::test]
async fn a_node_stays_held_until_both_its_rollout_and_its_preservation_have_ended() -> Result<()> {
    let (world, name) = pool_that_cannot_roll().await?;
    let switch = async |reason: &str, on: bool| match reason {
        "rollout" => world.roll_to_class(POOL, if on { "large" } else { CLASS }).await.map(drop),
        _ => annotate_preserve::<Node>(&world, &name, on.then_some("now")).await,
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
    let (world, failed) = start_with_one_machine(failing_fast(), json!({})).await?;
    world.run_protected_pod("database", &failed, json!({})).await?;
    break_node(&world, &failed).await?;

    let machines = world.wait_for_count::<Machine>(2).await?;
    let replacement = machines.iter().map(Machine::name_any).find(|it| *it != failed).unwrap();
    wait_for_hold(&world, &replacement, Some("replacement")).await?;
    world.allow_disruptions("database", 1).await?;
    world.wait_until_gone::<Machine>(&failed).await?;
    wait_for_hold(&world, &replacement, None).await?;
    world.finish()
}

#[tokio::test]
async fn a_hold_that_an_operator_applies_during_a_rollout_outlasts_it() -> Result<()> {
    let (world, name) = pool_that_cannot_roll().await?;
    world.roll_to_class(POOL, "large").await?;
    wait_for_hold(&world, &name, Some("rollout")).await?;

    let metadata = json!({"name": name, "annotations": {annotation::SCALE_DOWN_DISABLED: "true"}});
    let node = Patch::Apply(json!({"apiVersion": "v1", "kind": "Node", "metadata": metadata}));
    world.api::<Node>().patch(&name, &PatchParams::apply("operator"), &node).await?;
    world.roll_to_class(POOL, CLASS).await?;
    let is_released = |node: &Node| annotated(node, annotation::HELD_FOR).is_none();
    let node = world.wait_for(&name, "is no longer held by us", is_released).await?;
    assert_eq!(annotated(&node, annotation::SCALE_DOWN_DISABLED), Some("true"));
    assert_eq!(annotated(&node, annotation::SCALE_DOWN_DISABLED_BY_MCM), None);
    world.finish()
}

#[tokio::test]
async fn a_hold_overrides_the_node_templates_false_and_puts_it_back() -> Result<()> {
    let node = json!({"metadata": {"annotations": {annotation::SCALE_DOWN_DISABLED: "false"}}});
    let template = json!({"template": {"spec": {"nodeTemplate": node}}});
    let (world, name) = start_with_one_machine(World::builder(), json!({"spec": template})).await?;
    let is_free = |node: &Node| annotated(node, annotation::SCALE_DOWN_DISABLED) == Some("false");
    world.wait_for(&name, "has the template's value", is_free).await?;

    annotate_preserve::<Node>(&world, &name, Some("now")).await?;
    let node = world.wait_for_condition(&name, "Preserved", "True").await?;
    assert_eq!(annotated(&node, annotation::SCALE_DOWN_DISABLED), Some("true"));
    world.wait_until_quiet(MOMENT).await?;
    annotate_preserve::<Node>(&world, &name, None).await?;
    let node = world.wait_for(&name, "has the template's value again", is_free).await?;
    assert_eq!(annotated(&node, annotation::HELD_FOR), None);
    world.finish()
}
