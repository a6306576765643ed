//! What a Machine and its class put on the Node, and take off again.

use super::*;

/// The Node's entries under `example.com/`.
fn entries(node: &Node) -> Value {
    let node = json!(node);
    let of_example = |map: &Value| -> Value {
        let entries = map.as_object().into_iter().flatten();
        let entries = entries
            .filter_map(|(key, value)| Some((key.strip_prefix("example.com/")?, value.clone())));
        entries.collect()
    };
    json!({
        "labels": of_example(&node["metadata"]["labels"]),
        "annotations": of_example(&node["metadata"]["annotations"]),
        "taints": node["spec"]["taints"],
        "capacity": of_example(&node["status"]["capacity"]),
    })
}

async fn wait_for_entries(world: &World, wanted: &Value) -> Result<()> {
    let has_them = async || {
        let found = entries(&world.get("a").await?);
        ensure!(found == *wanted, "it has {found}");
        Ok(())
    };
    world.eventually(&format!("the Node has {wanted}"), has_them).await
}

#[tokio::test]
async fn the_node_follows_its_templates_and_keeps_what_others_put_on_it() -> Result<()> {
    let foreign = json!({"key": "foreign", "effect": "NoSchedule"});
    let hard = json!({"key": "dedicated", "value": "batch", "effect": "NoSchedule"});
    let soft = json!({"key": "dedicated", "value": "batch", "effect": "PreferNoSchedule"});
    let taint = serde_json::from_value(foreign.clone())?;
    let builder = World::without_sets().without_class().cloud(|it| {
        it.host.taints = vec![taint];
        it.host.labels.insert("example.com/foreign".into(), "kept".into());
    });
    let world = builder.start().await?;
    let set_template = async |template: Value| {
        world.patch::<Machine>("a", json!({"spec": {"nodeTemplate": template}})).await
    };
    let set_class_template = async |template: Value| {
        world.patch::<MachineClass>(CLASS, json!({"nodeTemplate": template})).await
    };

    let class_template = json!({
        "capacity": {"cpu": "4", "gpu": "0", "memory": "16Gi"},
        "virtualCapacity": {"example.com/dongle": "2", "example.com/licence": "1"},
        "instanceType": "small", "region": "north", "zone": "north-1",
    });
    world.create_class(CLASS, json!({"nodeTemplate": class_template})).await?;
    let template = json!({
        "metadata": {
            "labels": {"example.com/tier": "gold", "example.com/team": "red"},
            "annotations": {"example.com/note": "<hello>"},
        },
        "spec": {"taints": [hard, soft]},
    });
    world.create_machine("a", json!({"spec": {"nodeTemplate": template}})).await?;
    let wanted = json!({
        "labels": {"foreign": "kept", "tier": "gold", "team": "red"},
        "annotations": {"note": "<hello>"},
        "taints": [foreign, hard, soft],
        "capacity": {"dongle": "2", "licence": "1"},
    });
    wait_for_entries(&world, &wanted).await?;

    // The records of what was applied are all that a new process has to go by.
    let is_recorded =
        |it: &Node| it.annotations().contains_key(keys::annotation::LAST_APPLIED_VIRTUAL_CAPACITY);
    world.wait_for("a", "has its records", is_recorded).await?;
    world.kill(Binary::Machine)?;
    let labels = json!({"example.com/tier": "silver", "example.com/team": null});
    let metadata = json!({"labels": labels, "annotations": null});
    set_template(json!({"metadata": metadata, "spec": {"taints": [soft]}})).await?;
    let capacity = json!({"example.com/dongle": "3000m", "example.com/licence": null});
    set_class_template(json!({"virtualCapacity": capacity})).await?;
    world.start_controller(Binary::Machine).await?;
    let wanted = json!({
        "labels": {"foreign": "kept", "tier": "silver"},
        "annotations": {},
        "taints": [foreign, soft],
        "capacity": {"dongle": "3"},
    });
    wait_for_entries(&world, &wanted).await?;
    world.wait_until_quiet(MOMENT).await?;

    set_template(Value::Null).await?;
    set_class_template(Value::Null).await?;
    let wanted = json!({"labels": {"foreign": "kept"}, "annotations": {}, "taints": [foreign], "capacity": {}});
    wait_for_entries(&world, &wanted).await?;
    let node = world.wait_for("a", "has no record of capacity", |it| !is_recorded(it)).await?;
    let record = &node.annotations()[keys::annotation::LAST_APPLIED_TEMPLATE];
    assert_eq!(record, r#"{"metadata":{},"spec":{}}"#);
    assert_eq!(node.status.unwrap().capacity.unwrap()["cpu"].0, "4");
    assert_eq!(world.cloud().totals().await?.created, 1);
    world.finish()
}
