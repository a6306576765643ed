use mcm_provider::Driver;

use super::*;

async fn join(world: &World, name: &str) -> Result<Node> {
    driver(world).create_machine(&request(name)).await?;
    world.wait_for_condition(name, "Ready", "True").await
}

async fn set_update_stage(world: &World, node: &str, reason: &str) -> Result<Node> {
    let condition = json!({"type": "InPlaceUpdate", "status": "True", "reason": reason});
    let patch = Patch::Strategic(json!({"status": {"conditions": [condition]}}));
    Ok(world.api::<Node>().patch_status(node, &PatchParams::default(), &patch).await?)
}

async fn attached_to(world: &World, node: &str) -> Result<Vec<String>> {
    let attached = world.get::<Node>(node).await?.status.unwrap().volumes_attached;
    Ok(attached.into_iter().flatten().map(|volume| volume.name).collect())
}

#[tokio::test]
async fn a_node_joins_once_reports_its_health_and_leaves_the_rest_alone() -> Result<()> {
    let taint = serde_json::from_value(json!({"key": "starting", "effect": "NoSchedule"}))?;
    let builder = World::builder().cloud(|it| (it.host.taints, it.host.images) = (vec![taint], 3));
    let world = builder.without_controllers().start().await?;
    let (cloud, absent) = (world.cloud(), async || Ok(world.find::<Node>("a").await?.is_none()));

    cloud.inject(Fault::new(Rpc::Create, Effect::NeverJoins).times(1)).await?;
    let vm = driver(&world).create_machine(&request("a")).await?;
    world.throughout(BRIEFLY, "the Node is kept out", absent).await?;
    cloud.let_in("a").await?;
    let node = world.wait_for_condition("a", "Ready", "True").await?;
    let (spec, status) = (node.spec.unwrap(), node.status.unwrap());
    assert_eq!(spec.provider_id, Some(vm.provider_id));
    assert_eq!((spec.taints.unwrap().len(), status.images.unwrap().len()), (1, 3));

    cloud.change_host("a", |host| host.lease_interval = Duration::from_millis(100)).await?;
    let leases = Api::<Lease>::namespaced(world.target().client(), "kube-node-lease");
    let first = world.eventually("a lease", async || Ok(leases.get_opt("a").await?)).await?;
    world.eventually("a renewal", async || Ok(leases.get("a").await?.spec != first.spec)).await?;

    set_update_stage(&world, "a", "CandidateForUpdate").await?;
    world.remove_taint("a", "starting").await?;
    cloud.report("a", "KernelDeadlock", "True").await?;
    world.wait_for_condition("a", "KernelDeadlock", "True").await?;
    cloud.silence("a").await?;
    world.wait_for_condition("a", "Ready", "Unknown").await?;
    cloud.recover("a").await?;
    let node = world.wait_for_condition("a", "Ready", "True").await?;
    assert_eq!(condition(&node, "KernelDeadlock").unwrap().status, "False");
    assert_eq!(condition(&node, "InPlaceUpdate").unwrap().status, "True");
    assert_eq!(node.spec.unwrap().taints, None);

    world.delete::<Node>("a").await?;
    world.throughout(BRIEFLY, "the Node does not come back", absent).await?;
    join(&world, "b").await?;
    cloud.vanish("b").await?;
    world.wait_for_condition("b", "Ready", "Unknown").await?;
    world.finish()
}

#[tokio::test]
async fn the_agent_answers_only_when_the_node_is_ready_for_its_update() -> Result<()> {
    let world = World::builder().without_controllers().start().await?;
    let result = |node: &Node| node.labels().get(keys::label::UPDATE_RESULT).cloned();
    let unanswered = async || Ok(result(&world.get("a").await?).is_none());
    let set_agent =
        async |agent| world.cloud().change_host("a", |it| it.update_agent = agent).await;
    join(&world, "a").await?;

    set_update_stage(&world, "a", "SelectedForUpdate").await?;
    world.throughout(BRIEFLY, "the agent waits for the drain", unanswered).await?;
    set_agent(UpdateAgent::Hold).await?;
    set_update_stage(&world, "a", "ReadyForUpdate").await?;
    world.throughout(BRIEFLY, "the agent holds", unanswered).await?;

    set_agent(UpdateAgent::Fail("disk full".into())).await?;
    let node = world.wait_for("a", "has failed", |it| result(it) == Some("failed".into())).await?;
    assert_eq!(node.annotations()[keys::annotation::UPDATE_FAILED_REASON], "disk full");
    set_agent(UpdateAgent::Succeed).await?;
    world.wait_for("a", "is updated", |it| result(it) == Some("successful".into())).await?;
    world.finish()
}

#[tokio::test]
async fn pods_run_and_end_and_a_volume_moves_only_once_detached() -> Result<()> {
    let world = World::builder().without_controllers().start().await?;
    let (cloud, with_data) = (world.cloud(), || World::using_volumes(&["data"]));
    let waits = async |pod: &str| -> Result<bool> {
        Ok(world.get::<Pod>(pod).await?.status.unwrap().phase.unwrap() == "Pending")
    };
    join(&world, "a").await?;
    join(&world, "b").await?;
    world.create_volume("data", json!({})).await?;
    world.run_pod("first", "a", with_data()).await?;
    assert_eq!(attached_to(&world, "a").await?, ["kubernetes.io/csi/disks.example^vol-data"]);

    world.create_budget("first", json!({})).await?;
    assert!(!world.evict("first").await?);
    world.allow_disruptions("first", 1).await?;
    cloud.change_host("a", |host| (host.hold_pods, host.hold_detach) = (true, true)).await?;
    assert!(world.evict("first").await?);
    let lingers = async || world.get::<Pod>("first").await.map(drop);
    world.throughout(BRIEFLY, "the pod lingers", lingers).await?;
    cloud.change_host("a", |host| (host.hold_pods, host.pod_stop_delay) = (false, BRIEFLY)).await?;
    world.wait_until_gone::<Pod>("first").await?;

    world.create_pod("second", "b", with_data()).await?;
    world.throughout(BRIEFLY, "the volume is held", async || waits("second").await).await?;
    cloud.change_host("a", |host| (host.hold_detach, host.detach_delay) = (false, BRIEFLY)).await?;
    world.wait_for_pod("second").await?;
    assert!(attached_to(&world, "a").await?.is_empty());
    let attachment = world.wait_for_count::<VolumeAttachment>(1).await?.remove(0);
    assert!(attachment.spec.node_name == "b" && attachment.status.as_ref().unwrap().attached);

    cloud.silence("b").await?;
    world.wait_for_condition("b", "Ready", "Unknown").await?;
    world.delete::<Pod>("second").await?;
    world.create_pod("third", "a", with_data()).await?;
    world
        .throughout(BRIEFLY, "a dead node keeps its volume", async || waits("third").await)
        .await?;
    world.delete::<VolumeAttachment>(&attachment.name_any()).await?;
    world.wait_for_pod("third").await?;
    assert!(attached_to(&world, "b").await?.is_empty());
    assert!(world.find::<Pod>("second").await?.is_some(), "a silent kubelet ends no pod");
    world.finish()
}

#[tokio::test]
async fn many_kubelets_carry_on_after_the_api_server_restarts() -> Result<()> {
    let mut world = World::builder().separate_target().without_controllers().start().await?;
    join(&world, "early").await?;
    world.stop_target_api_server();
    for number in 0..300 {
        driver(&world).create_machine(&request(&format!("late-{number}"))).await?;
    }
    world.restart_target_api_server().await?;
    world.wait_for_count::<Node>(301).await?;
    world.run_pod("web", "early", json!({})).await?;
    world.finish()
}

#[tokio::test]
async fn kubernetes_schedules_onto_a_hollow_node_and_counts_its_pods_as_healthy() -> Result<()> {
    let builder = World::builder().controller_manager().scheduler();
    let world = builder.without_controllers().start().await?;
    join(&world, "a").await?;
    world.create_volume("data", json!({})).await?;
    let pod = world.run_pod("web", "", World::using_volumes(&["data"])).await?;
    assert_eq!(pod.spec.unwrap().node_name.unwrap(), "a");

    world.create_budget("web", json!({})).await?;
    let counts =
        |it: &PodDisruptionBudget| it.status.as_ref().is_some_and(|it| it.current_healthy == 1);
    world.wait_for("web", "counts the pod", counts).await?;
    world.finish()
}

#[tokio::test]
async fn a_cut_network_keeps_new_vms_out_and_a_bad_image_fails_after_it_has_joined() -> Result<()> {
    let world = World::builder().without_controllers().start().await?;
    let cloud = world.cloud();
    join(&world, "old").await?;

    cloud.cut_network(CLASS).await?;
    world.wait_for_condition("old", "Ready", "Unknown").await?;
    cloud.inject(Fault::new(Rpc::Create, Effect::NotReadyAfter(MOMENT)).class(CLASS)).await?;
    driver(&world).create_machine(&request("new")).await?;
    let absent = async || Ok(world.find::<Node>("new").await?.is_none());
    world.throughout(BRIEFLY, "the new Node is kept out", absent).await?;

    let restored = Instant::now();
    cloud.restore_network(CLASS).await?;
    world.wait_for_condition("old", "Ready", "True").await?;
    world.wait_for_condition("new", "Ready", "False").await?;
    assert!(restored.elapsed() >= MOMENT);
    cloud.recover("new").await?;
    world.wait_for_condition("new", "Ready", "True").await?;
    world.finish()
}
