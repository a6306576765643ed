//! A deployment whose selector changes.

use super::bounds::within;
use super::*;

#[tokio::test]
async fn a_label_that_is_added_to_selector_and_template_rolls_the_machines() -> Result<()> {
    let world = world_with_pool(2, json!({})).await?;
    let labels = json!({"zone": "a"});
    let spec =
        json!({"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}}});
    within(&world, 2..=3, async {
        change_pool(&world, spec).await?;
        world.wait_for_rollout(POOL).await.map(drop)
    })
    .await?;
    let machines = world.wait_for_running(2).await?;
    assert!(machines.iter().all(|machine| machine.labels().contains_key("zone")));
    assert_eq!(world.cloud().totals().await?.existing, 2);
    world.finish()
}
