//! Machines from creation to deletion.

use std::path::Path;

use mcm_e2e::prelude::*;

use crate::cluster::{Cluster, DriverChoice};
use crate::region::{Region, example};
use crate::relay;

/// The sorted IDs of the machines' instances, and of `others`.
pub(crate) fn instance_ids(machines: &[Machine], others: &[String]) -> Vec<String> {
    let ids = machines.iter().filter_map(|it| it.spec.provider_id.rsplit('/').next());
    let mut ids: Vec<_> = ids.map(str::to_owned).chain(others.iter().cloned()).collect();
    ids.sort();
    ids
}

pub(crate) async fn create_roll_collect_and_delete(
    driver: &DriverChoice,
    region: &'static str,
    class_file: &Path,
) -> Result<()> {
    let region = Region::prepare(region).await?;
    let cluster = Cluster::start(driver, &driver.endpoint(&region).await?).await?;
    let (world, mut class) = (&cluster.world, region.class_from(class_file)?);
    cluster.create_class(CLASS, class.clone()).await?;
    world.create_deployment("pool", 2, json!({})).await?;
    let first = cluster.with_kubelets(&region, world.wait_for_running(2)).await?;
    assert_eq!(region.running().await?, instance_ids(&first, &[]));
    assert!(first[0].spec.provider_id.starts_with(&format!("aws:///{}/i-", region.name)));

    class["providerSpec"]["machineType"] = json!("m6i.xlarge");
    class["providerSpec"]["srcAndDstChecksEnabled"] = json!(false);
    cluster.create_class("large", class.clone()).await?;
    world.roll_to_class("pool", "large").await?;
    cluster.with_kubelets(&region, world.wait_for_rollout("pool")).await?;
    let second = world.wait_for_running(2).await?;
    let ids = instance_ids(&second, &[]);
    assert_eq!(region.running().await?, ids);
    let mut instances = region.instances().await?;
    assert_eq!(instances.len(), 4);
    instances.retain(|it| ids.iter().any(|id| it.instance_id() == Some(id)));
    for instance in instances {
        assert_eq!(instance.instance_type().map(|it| it.as_str()), Some("m6i.xlarge"));
        assert_eq!(instance.network_interfaces()[0].source_dest_check(), Some(false));
    }

    let tags = class["providerSpec"]["tags"].as_object().context("no tags")?;
    let tag = |marker| tags.keys().find(|key| key.contains(marker)).map(|key| (key.as_str(), "1"));
    let (ours, role) = tag("/cluster/").zip(tag("/role/")).context("no cluster and role tags")?;
    let mut strangers = vec![region.launch(&[("Name", "bastion"), ours]).await?];
    let nameless = region.launch(&[ours, role]).await?;
    let is_ours = matches!(driver, DriverChoice::BuiltIn);
    // Gardener's driver has the nameless one collected. It also relies on two `tag-key` filters, of
    // which moto applies only the last, so that it would be shown another cluster's instance.
    if is_ours {
        let foreign = [("Name", "db"), ("kubernetes.io/cluster/another", "1"), role];
        strangers.extend([nameless, region.launch(&foreign).await?]);
        // A twin goes only if the driver answers for each of the two by its ID.
        region.launch(&[("Name", &second[0].name_any()), ours, role]).await?;
    }
    region.launch(&[("Name", "orphan"), ours, role]).await?;
    let kept = instance_ids(&second, &strangers);
    let collected = async || Ok(region.running().await? == kept);
    world.eventually("the orphan and the duplicate are gone", collected).await?;

    if is_ours {
        // A class that could launch nothing still deletes. With Gardener's driver it does not.
        world.patch::<MachineClass>("large", json!({"providerSpec": {"blockDevices": 1}})).await?;
    }
    world.delete::<MachineDeployment>("pool").await?;
    world.wait_for_count::<Machine>(0).await?;
    world.wait_for_count::<Node>(0).await?;
    assert_eq!(region.running().await?, instance_ids(&[], &strangers));

    let metrics = world.replica(Binary::Machine)?.metrics().await?;
    let requests = |service| {
        metrics.value("mcm_cloud_api_requests_total", &[("provider", "aws"), ("service", service)])
    };
    // Gardener's driver does not count its launches.
    assert_eq!(requests("instance_create"), is_ours.then_some(4.0));
    assert!(requests("instance_disable_source_dest_check") >= Some(2.0));
    assert!(requests("instance_terminate") >= Some(6.0));
    let timed = [("service", "instance_terminate")];
    assert!(metrics.value("mcm_cloud_api_api_request_duration_seconds_count", &timed) >= Some(6.0));
    let creations = [("operation", "create_machine")];
    let creations =
        metrics.value("mcm_cloud_api_driver_request_duration_seconds_count", &creations);
    assert_eq!(creations, Some(4.0));
    cluster.world.finish()
}

/// Gardener's samples are not part of this repository. `cargo xtask test` says if it found them.
#[tokio::test]
async fn our_example_class_lives_a_whole_life_and_so_does_gardeners_if_it_is_given() -> Result<()> {
    create_roll_collect_and_delete(
        &DriverChoice::BuiltIn,
        "eu-west-1",
        &example("machine-class.yaml"),
    )
    .await?;
    let Some(folder) = std::env::var_os("MCM_UPSTREAM_DIR") else {
        // Past the test harness, which would hide it.
        let notice = b"MCM_UPSTREAM_DIR is not set: Gardener's AWS class was not checked\n";
        return Ok(std::io::Write::write_all(&mut std::io::stderr(), notice)?);
    };
    let sample = Path::new(&folder).join("examples/aws/machine-class.yaml");
    create_roll_collect_and_delete(&DriverChoice::BuiltIn, "eu-west-2", &sample).await
}

#[tokio::test]
async fn a_lost_launch_reply_and_a_restart_leave_one_instance() -> Result<()> {
    let region = Region::prepare("eu-west-3").await?;
    let relay = relay::losing_launch_replies(&region.url).await?;
    let cluster = Cluster::start(&DriverChoice::BuiltIn, &relay).await?;
    let world = &cluster.world;
    cluster.create_class(CLASS, region.class_from(&example("machine-class.yaml"))?).await?;
    world.create_machine("single", json!({})).await?;
    world.eventually("an instance runs", async || Ok(!region.running().await?.is_empty())).await?;
    assert_eq!(world.get::<Machine>("single").await?.spec.provider_id, "");

    cluster.restart_with(&DriverChoice::BuiltIn, &region.url).await?;
    let machines = cluster.with_kubelets(&region, world.wait_for_running(1)).await?;
    assert_eq!(region.running().await?, instance_ids(&machines, &[]));
    let [instance] = region.instances().await?.try_into().ok().context("several were launched")?;
    assert_eq!(instance.network_interfaces()[0].source_dest_check(), Some(false));
    cluster.world.finish()
}
