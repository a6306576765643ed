//! Keys that are nearly right, which must be reported where a person will look.

use super::*;

const REASON: &str = "DoubtfulKey";

#[tokio::test]
async fn a_slip_is_reported_with_the_right_key_and_a_templates_only_on_its_deployment() -> Result<()>
{
    use keys::annotation::{MAX_AGE, PRESERVE, RECLAIM_POLICY};
    let annotations = json!({RECLAIM_POLICY: "Retain", MAX_AGE: "30d"});
    let node_template = json!({"nodeTemplate": {"metadata": {"annotations": annotations}}});
    let world = world_with_pool(1, json!({"template": {"spec": node_template}})).await?;
    world.wait_for_warning(POOL, REASON, &format!("{RECLAIM_POLICY} on a deployment?")).await?;

    let name = machine_names(&world).await?.pop().context("there is no machine")?;
    let has_template = |node: &Node| node.annotations().contains_key(RECLAIM_POLICY);
    world.wait_for(&name, "has its template", has_template).await?;
    let slip = json!({"metadata": {"annotations": {"machine.sapcloud.io/preserve": "now"}}});
    world.patch::<Node>(&name, slip).await?;
    world.wait_for_warning(&name, REASON, &format!("the annotation {PRESERVE}?")).await?;

    for object in [&name, POOL] {
        let mut events = world.events(object).await?;
        events.retain(|event| event.reason.as_deref() == Some(REASON));
        ensure!(events.len() == 1, "{object} has {events:?}");
    }
    Ok(())
}
