//! Manifests without `spec.replicas`, applied with the real kubectl.

use super::*;

async fn send(world: &World, verb: &str, replicas: Option<i32>) -> Result<()> {
    let labels = json!({"name": POOL});
    let mut manifest = json!({
        "apiVersion": "machine.sapcloud.io/v1alpha1",
        "kind": "MachineDeployment",
        "metadata": {"name": POOL, "namespace": NAMESPACE},
        "spec": {
            "selector": {"matchLabels": labels},
            "strategy": {"type": "Recreate"},
            "template": {
                "metadata": {"labels": labels},
                "spec": {"class": {"kind": "MachineClass", "name": CLASS}},
            },
        },
    });
    if let Some(replicas) = replicas {
        manifest["spec"]["replicas"] = json!(replicas);
    }
    std::fs::write(world.control().dir().join("pool.json"), manifest.to_string())?;
    run(&mut kubectl(world, &format!("{verb} -f pool.json"))?).await?.succeeded().map(drop)
}

async fn set_has_bounds(world: &World) -> Result<bool> {
    let set = world.list::<MachineSet>().await?.pop().context("there is no set")?;
    Ok(set.annotations().contains_key(keys::annotation::GROUP_MIN_SIZE))
}

#[tokio::test]
async fn an_absent_count_empties_only_a_pool_without_the_autoscalers_bounds() -> Result<()> {
    let world = World::start().await?;
    send(&world, "apply", Some(3)).await?;
    world.wait_for_rollout(POOL).await?;
    let names = world.members(POOL).await?;
    for key in [keys::annotation::GROUP_MIN_SIZE, keys::annotation::GROUP_MAX_SIZE] {
        world.annotate::<MachineDeployment>(POOL, key, Some("3")).await?;
    }
    world.eventually("the set has the bounds", async || set_has_bounds(&world).await).await?;

    // The replacement removes the bounds along with the count.
    for verb in ["apply", "replace"] {
        send(&world, verb, None).await?;
        let pool = world.wait_for_rollout(POOL).await?;
        assert_eq!(world.cloud().totals().await?.deleted, 0, "VMs were deleted after {verb}");
        assert_eq!((pool.spec.replicas, &world.members(POOL).await?), (3, &names), "{verb}");
    }
    world.wait_for_event(POOL, "ReplicasRestored").await?;

    // As Gardener hibernates a cluster.
    world.eventually("the set has no bounds", async || Ok(!set_has_bounds(&world).await?)).await?;
    world.patch::<MachineDeployment>(POOL, json!({"spec": {"replicas": null}})).await?;
    world.wait_for_count::<Machine>(0).await?;
    assert_eq!(world.cloud().totals().await?.existing, 0);
    world.finish()
}
