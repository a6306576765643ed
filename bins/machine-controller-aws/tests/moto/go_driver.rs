//! Gardener's own AWS driver behind the bridge, alone and in turn with ours.
//!
//! That program is no part of this repository. `cargo xtask interop --aws-provider-bin PATH` names
//! it in `MCM_AWS_GO_PROVIDER`, and runs these tests.

use std::path::{Path, PathBuf};
use std::process::Command;

use mcm_conformance::{Check, Rule, Verdict};
use mcm_e2e::prelude::*;
use mcm_provider_remote::RemoteDriver;

use crate::cluster::{Cluster, DriverChoice};
use crate::conformance::class_and_secret;
use crate::life::{create_roll_collect_and_delete, instance_ids};
use crate::region::{Region, example};
use crate::relay;

#[tokio::test]
#[ignore = "left to `cargo xtask interop --aws-provider-bin`"]
async fn takes_a_class_through_a_whole_life() -> Result<()> {
    create_roll_collect_and_delete(&go_driver()?, "us-east-2", &class_file()).await
}

#[tokio::test]
#[ignore = "left to `cargo xtask interop --aws-provider-bin`"]
async fn leaves_instances_that_ours_finds_and_deletes() -> Result<()> {
    hand_over(&go_driver()?, &DriverChoice::BuiltIn, "us-west-1").await
}

#[tokio::test]
#[ignore = "left to `cargo xtask interop --aws-provider-bin`"]
async fn finds_and_deletes_the_instances_of_ours() -> Result<()> {
    hand_over(&DriverChoice::BuiltIn, &go_driver()?, "us-west-2").await
}

#[tokio::test]
#[ignore = "left to `cargo xtask interop --aws-provider-bin`"]
async fn passes_the_conformance_check() -> Result<()> {
    let (region, folder) = (Region::prepare("ca-central-1").await?, tempfile::tempdir()?);
    let endpoint = format!("unix://{}", folder.path().join("provider.sock").display());
    let mut command = Command::new(program()?);
    // The address matters only if the program is a plain build, with Gardener's controller.
    command.arg("--address=127.0.0.1").env_clear().env("HOME", folder.path());
    command.env("MCM_PROVIDER_ENDPOINT", &endpoint).env("AWS_EC2_METADATA_DISABLED", "true");
    command.env("AWS_ENDPOINT_URL", go_driver()?.endpoint(&region).await?);
    let mut provider = ChildProcess::spawn(&mut command, folder.path().join("provider.log"))?;
    let driver = RemoteDriver::new(endpoint.parse()?);
    provider.wait_until_ready(|| async { driver.metrics().await.is_ok() }).await?;

    let (class, secret) = class_and_secret(&region)?;
    let check = Check::new().patience(Duration::from_secs(20)).on_progress(|it| println!("{it}"));
    let report = check.run(&driver, class, secret).await;
    println!("{report}");
    assert!(report.passed());
    assert!(Rule::ALL.iter().all(|rule| *report.verdict(*rule) != Verdict::NotReached));
    // Whether the creation that is cut short leaves a second instance depends on moto's speed.
    let mut warnings = report.warnings();
    warnings.retain(|rule| *rule != Rule::InterruptedCreate);
    assert_eq!(warnings, [Rule::RepeatableCreate, Rule::IdBeforeName, Rule::DeletedIsGone]);
    assert_eq!(region.running().await?, [""; 0]);
    Ok(())
}

fn program() -> Result<PathBuf> {
    Ok(std::env::var_os("MCM_AWS_GO_PROVIDER").context("MCM_AWS_GO_PROVIDER is not set")?.into())
}

fn go_driver() -> Result<DriverChoice> {
    program().map(DriverChoice::Bridged)
}

/// Gardener's sample if it is given, and otherwise ours.
fn class_file() -> PathBuf {
    match std::env::var_os("MCM_UPSTREAM_DIR") {
        Some(folder) => Path::new(&folder).join("examples/aws/machine-class.yaml"),
        None => example("machine-class.yaml"),
    }
}

async fn hand_over(maker: &DriverChoice, heir: &DriverChoice, region: &'static str) -> Result<()> {
    let region = Region::prepare(region).await?;
    let cluster = Cluster::start(maker, &maker.endpoint(&region).await?).await?;
    let world = &cluster.world;
    leave_four_instances(&cluster, maker, &region).await?;

    cluster.restart_with(heir, &heir.endpoint(&region).await?).await?;
    cluster.with_kubelets(&region, world.wait_for_phase("unrecorded", Phase::Running)).await?;
    world.wait_until_gone::<Machine>("abandoned").await?;
    let kept = instance_ids(&world.wait_for_running(2).await?, &[]);
    let only_those_run = async || Ok(region.running().await? == kept);
    world.eventually("the orphan is gone", only_those_run).await?;

    // Three more listings outlast the grace of any instance that was taken for an orphan.
    let enough = calls(world, "list_machine").await? + 3.0;
    let has_listed = async || Ok(calls(world, "list_machine").await? >= enough);
    let listings = world.eventually("three more listings are made", has_listed);
    world.during(listings, "the machines keep their instances", only_those_run).await?;

    let mut instances = region.instances().await?;
    assert_eq!(instances.len(), 4);
    instances.retain(|it| kept.iter().any(|id| it.instance_id() == Some(id)));
    for instance in instances {
        assert_eq!(instance.network_interfaces()[0].source_dest_check(), Some(false));
    }
    assert_eq!(calls(world, "create_machine").await?, 0.0);
    assert_eq!(calls(world, "initialize_machine").await?, 1.0);

    // Only the status can bring a lost provider ID back.
    let recorded = world.get::<Machine>("recorded").await?.spec.provider_id;
    let asked = calls(world, "get_machine_status").await?;
    world.patch::<Machine>("recorded", json!({"spec": {"providerID": null}})).await?;
    let is_back = async || Ok(world.get::<Machine>("recorded").await?.spec.provider_id == recorded);
    world.eventually("the same provider ID is back", is_back).await?;
    assert!(calls(world, "get_machine_status").await? > asked);

    world.delete::<Machine>("recorded").await?;
    world.delete::<Machine>("unrecorded").await?;
    world.wait_for_count::<Machine>(0).await?;
    world.wait_for_count::<Node>(0).await?;
    assert_eq!(region.running().await?, [""; 0]);
    assert_eq!(region.instances().await?.len(), 4);
    cluster.world.finish()
}

/// Ends the controller, and leaves one instance for each way in which a driver comes upon one.
///
/// | Machine | Has a provider ID | Is |
/// |-|-|-|
/// | `recorded` | yes | running |
/// | `unrecorded` | no | being created |
/// | `abandoned` | no | being deleted |
/// | `orphan` | | gone |
async fn leave_four_instances(
    cluster: &Cluster,
    maker: &DriverChoice,
    region: &Region,
) -> Result<()> {
    let (world, mut class) = (&cluster.world, region.class_from(&class_file())?);
    class["providerSpec"]["srcAndDstChecksEnabled"] = json!(false);
    cluster.create_class(CLASS, class).await?;
    world.create_machine("recorded", json!({})).await?;
    world.create_machine("orphan", json!({})).await?;
    cluster.with_kubelets(region, world.wait_for_running(2)).await?;

    cluster.restart_with(maker, &relay::losing_launch_replies(&region.url).await?).await?;
    world.create_machine("unrecorded", json!({})).await?;
    world.create_machine("abandoned", json!({})).await?;
    world.eventually("four instances run", async || Ok(region.running().await?.len() == 4)).await?;
    world.kill(Binary::Machine)?;
    for name in ["unrecorded", "abandoned"] {
        assert_eq!(world.get::<Machine>(name).await?.spec.provider_id, "");
    }

    world.delete::<Machine>("abandoned").await?;
    let unprotected = json!({"metadata": {"finalizers": null}});
    let orphan = world.patch::<Machine>("orphan", unprotected.clone()).await?;
    let node = orphan.node_name().context("a running machine has no Node")?;
    world.patch::<Node>(node, unprotected).await?;
    world.delete::<Node>(node).await?;
    world.delete::<Machine>("orphan").await
}

/// How many calls of `operation` have succeeded since the controller started.
async fn calls(world: &World, operation: &str) -> Result<f64> {
    let metrics = world.replica(Binary::Machine)?.metrics().await?;
    let name = "mcm_cloud_api_driver_request_duration_seconds_count";
    Ok(metrics.value(name, &[("operation", operation)]).unwrap_or_default())
}
