//! How long a preservation lasts, and which request its end removes.

use super::*;

#[tokio::test]
async fn a_machines_request_outlasts_one_that_came_and_went_on_its_node() -> Result<()> {
    let (world, name) = start_with_one_machine(failing_fast(), json!({})).await?;
    let history = async {
        annotate_preserve::<Machine>(&world, &name, Some("when-failed")).await?;
        annotate_preserve::<Node>(&world, &name, Some("now")).await?;
        world.wait_for_condition(&name, "Preserved", "True").await?;
        annotate_preserve::<Node>(&world, &name, None).await?;
        world.wait_for(&name, "has no expiry", |it: &Machine| expiry(it).is_none()).await?;
        break_node(&world, &name).await?;
        wait_for_drain(&world, &name, "preserved until").await
    };
    losing_nothing(&world, history).await?;
    world.finish()
}

#[tokio::test]
async fn a_new_now_begins_a_new_period_at_the_retention_cap() -> Result<()> {
    let builder = retaining(failing_fast()).flag(Binary::Set, "--max-retained-machines=0");
    let (world, name) = start_with_one_machine(builder, json!({})).await?;
    annotate_preserve::<Machine>(&world, &name, Some("when-failed")).await?;
    break_node(&world, &name).await?;
    wait_for_drain(&world, &name, "preserved until").await?;
    set_expiry(&world, &name, "2020-01-01T00:00:00Z").await?;
    world.wait_for_event(&name, "PreservationEnded").await?;
    world.wait_for_event(&name, "RetentionLimitReached").await?;

    annotate_preserve::<Machine>(&world, &name, Some("now")).await?;
    let is_preserved = |it: &Machine| expiry(it) > Some(Timestamp::now());
    let is_wanted = async || {
        Ok(annotated(&world.get::<Machine>(&name).await?, annotation::PRESERVE) == Some("now"))
    };
    let renewal = world.wait_for(&name, "has a new period", is_preserved);
    world.during(renewal, "the request stands", is_wanted).await?;
    world.finish()
}

async fn pool_without_timeout(node_annotations: Value) -> Result<(World, String)> {
    let node = json!({"metadata": {"annotations": node_annotations}});
    let machine = json!({"spec": {"machinePreserveTimeout": "0s", "nodeTemplate": node}});
    start_with_one_machine(failing_fast(), json!({"spec": {"template": machine}})).await
}

#[tokio::test]
async fn a_timeout_of_zero_preserves_a_failure_until_it_is_released() -> Result<()> {
    let (world, name) = pool_without_timeout(json!({})).await?;
    let failure = async {
        annotate_preserve::<Machine>(&world, &name, Some("when-failed")).await?;
        break_node(&world, &name).await?;
        wait_for_drain(&world, &name, "preserved until").await?;
        world.wait_until_quiet(MOMENT).await
    };
    losing_nothing(&world, failure).await?;
    annotate_preserve::<Machine>(&world, &name, Some("false")).await?;
    world.wait_until_gone::<Machine>(&name).await?;
    world.finish()
}

#[tokio::test]
async fn a_timeout_of_zero_with_now_in_the_node_template_stops_writing() -> Result<()> {
    let (world, name) = pool_without_timeout(json!({annotation::PRESERVE: "now"})).await?;
    world.wait_for_event(&name, "Preserved").await?;
    let writes_little = async || Ok(world.writes()?.len() < 100);
    world.during(world.wait_until_quiet(MOMENT), "few writes are made", writes_little).await?;
    wait_for_hold(&world, &name, Some("preservation")).await?;
    world.finish()
}

#[tokio::test]
async fn an_expiry_on_the_last_day_of_the_year_9999_works() -> Result<()> {
    let (world, name) = start_with_one_machine(failing_fast(), json!({})).await?;
    annotate_preserve::<Machine>(&world, &name, Some("now")).await?;
    wait_for_expiry(&world, &name).await?;
    set_expiry(&world, &name, "9999-12-31T23:59:59Z").await?;
    break_node(&world, &name).await?;

    let is_valid = async || Ok(!world.has_event(&name, "Invalid").await?);
    let failure = wait_for_drain(&world, &name, "preserved until 9999");
    world.during(failure, "the Machine is valid", is_valid).await?;
    world.finish()
}
