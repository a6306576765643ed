//! How node groups are described to the autoscaler, and how bad input is answered.

use mcm_autoscaler::wire::kubernetes;
use mcm_e2e::autoscaling::{MAX_SIZE, MIN_SIZE};
use prost::Message;

use super::*;

#[tokio::test]
async fn groups_are_described_and_bad_input_changes_nothing() -> Result<()> {
    let (world, client, _endpoint) = serve(World::builder().prefixed_node_names()).await?;
    let taints = json!([{"key": "dedicated", "value": "batch", "effect": "NoSchedule"}]);
    let node = json!({"metadata": {"labels": {"team": "a"}}, "spec": {"taints": taints}});
    let spec = json!({"template": {"spec": {"nodeTemplate": node, "creationTimeout": "14m"}}});
    world.create_group(POOL, [1, 1, 3], json!({"spec": spec})).await?;
    world.create_deployment("pool-fixed", 1, json!({})).await?;
    world.create_group("upside-down", [2, 0, 1], json!({})).await?;
    let wordy = json!({"metadata": {"annotations": {MIN_SIZE: "0", MAX_SIZE: "many"}}});
    world.create_deployment("wordy", 0, wordy).await?;
    for pool in ["upside-down", "wordy"] {
        world.wait_for_warning(pool, "InvalidNodeGroup", "").await?;
    }
    world.wait_for_running(2).await?;
    wait_for_states(&world, &client, POOL, &["Running"]).await?;
    assert_eq!(client.groups().await?, [(POOL.to_owned(), 1, 3)]);

    check_membership(&world, &client).await?;
    check_template(&world, &client).await?;
    check_options(&world, &client).await?;
    check_bad_input(&world, &client).await?;
    world.finish()
}

async fn check_membership(world: &World, client: &Client) -> Result<()> {
    let member = machines_of(world, POOL).await?.remove(0);
    let outsider = machines_of(world, "pool-fixed").await?.remove(0);
    assert_eq!(client.instances(POOL).await?[0].id, member.spec.provider_id);
    for (node, want) in [
        (real(&member), POOL),
        (fake(&member, "unregistered"), POOL),
        (node(&real(&member).name, ""), POOL),
        (real(&outsider), ""),
        (node("stranger", "other:///vm"), ""),
        (node("", ""), ""),
    ] {
        assert_eq!(client.group_of(node.clone()).await?, want, "{node:?}");
    }
    Ok(())
}

async fn check_template(world: &World, client: &Client) -> Result<()> {
    let ask = async || client.about::<wire::Template>("NodeGroupTemplateNodeInfo", POOL).await;
    assert_eq!(code(ask().await), Grpc::Unimplemented);
    let shape = json!({
        "capacity": {"cpu": 4, "gpu": "1", "memory": "16Gi"},
        "instanceType": "large", "region": "north", "zone": "north-a", "architecture": "arm64",
    });
    world.patch::<MachineClass>(CLASS, json!({"nodeTemplate": shape})).await?;
    let template = world.eventually("there is a template", async || Ok(Some(ask().await?))).await?;
    assert_eq!(template.node_info, template.node_bytes);

    let node = kubernetes::TemplateNodeMessage::decode(&*template.node_bytes)?;
    let labels = json!({
        "kubernetes.io/arch": "arm64", "kubernetes.io/os": "linux", "team": "a",
        "node.kubernetes.io/instance-type": "large",
        "topology.kubernetes.io/region": "north", "topology.kubernetes.io/zone": "north-a",
    });
    assert_eq!(json!(node.metadata.unwrap().labels), labels);
    let taint = &node.spec.unwrap().taints[0];
    assert_eq!([&taint.key, &taint.value, &taint.effect], ["dedicated", "batch", "NoSchedule"]);
    let status = node.status.unwrap();
    let amounts: Vec<_> = status.capacity.iter().map(|(k, v)| format!("{k}={}", v.text)).collect();
    assert_eq!(amounts, ["cpu=4", "memory=16Gi", "nvidia.com/gpu=1", "pods=110"]);
    assert_eq!(status.allocatable, status.capacity);
    assert_eq!([&status.conditions[0].kind, &status.conditions[0].status], ["Ready", "True"]);
    Ok(())
}

async fn check_options(world: &World, client: &Client) -> Result<()> {
    let annotations = json!({
        "autoscaler.gardener.cloud/scale-down-utilization-threshold": "0.25",
        "autoscaler.gardener.cloud/scale-down-gpu-utilization-threshold": "half",
        "autoscaler.gardener.cloud/scale-down-unneeded-time": "3m",
    });
    let patch = json!({"metadata": {"annotations": annotations}});
    world.patch::<MachineDeployment>(POOL, patch).await?;
    world.wait_for_event(POOL, "InvalidNodeGroupOption").await?;

    let new = |minutes: i64| Some(wire::ProtobufDuration { seconds: minutes * 60, nanos: 0 });
    let old =
        |minutes: i64| Some(kubernetes::MetaDuration { nanoseconds: minutes * 60_000_000_000 });
    let defaults = wire::Options {
        utilization_threshold: 0.5,
        gpu_utilization_threshold: 0.6,
        ignore_daemon_sets_utilization: true,
        unneeded_duration: new(10),
        unready_duration: new(20),
        provision_duration: new(15),
        ..wire::Options::default()
    };
    let want = wire::Options {
        utilization_threshold: 0.25,
        unneeded_duration: new(3),
        unneeded_time: old(3),
        unready_time: old(20),
        provision_time: old(15),
        ..defaults
    };
    let question = wire::OptionsRequest { id: POOL.to_owned(), defaults: Some(defaults) };
    let wire::OptionsResponse { options } = client.call("NodeGroupGetOptions", question).await?;
    assert_eq!(options, Some(want));
    let warning = world.wait_for_event(POOL, "ShortCreationTimeout").await?.message.unwrap();
    assert!(warning.contains("14m") && warning.contains("15m"), "{warning}");

    let wire::GpuLabel { label } = client.call("GPULabel", ()).await?;
    assert_eq!(label, "gardener.cloud/accelerator");
    Ok(client.call("GetAvailableGPUTypes", ()).await?)
}

async fn check_bad_input(world: &World, client: &Client) -> Result<()> {
    let before = world.get::<MachineDeployment>(POOL).await?.metadata.generation;
    let member = real(&machines_of(world, POOL).await?[0]);
    let huge = node(&"n".repeat(5 << 20), "");
    let not_utf8 = vec![0xff_u8];
    for (case, answer, want) in [
        ("no such group", client.increase("nowhere", 1).await, Grpc::NotFound),
        ("no bounds", client.increase("pool-fixed", 1).await, Grpc::NotFound),
        ("bad bounds", client.about("NodeGroupNodes", "wordy").await, Grpc::NotFound),
        ("an increase by nothing", client.increase(POOL, 0).await, Grpc::InvalidArgument),
        ("a negative one", client.increase(POOL, -1).await, Grpc::InvalidArgument),
        ("a positive decrease", client.decrease(POOL, 1).await, Grpc::InvalidArgument),
        ("above the maximum", client.increase(POOL, 3).await, Grpc::FailedPrecondition),
        ("below the minimum", client.delete(POOL, &[&member]).await, Grpc::FailedPrecondition),
        ("oversized", client.delete(POOL, &[&huge]).await, Grpc::ResourceExhausted),
        ("undecodable", client.call("NodeGroupNodes", not_utf8).await, Grpc::Internal),
        ("a node's price", client.call("PricingNodePrice", ()).await, Grpc::Unimplemented),
        ("a pod's price", client.call("PricingPodPrice", ()).await, Grpc::Unimplemented),
        ("the end of an autoscaler", client.call("Cleanup", ()).await, Grpc::Ok),
    ] {
        assert_eq!(code(answer), want, "{case}");
    }
    assert_eq!(world.get::<MachineDeployment>(POOL).await?.metadata.generation, before);
    assert_eq!((replicas(world, "pool-fixed").await?, client.target_size(POOL).await?), (1, 1));
    Ok(())
}
