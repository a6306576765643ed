//! The image of the program, as Gardener runs it.

use mcm_e2e::images::{PodAddress, UnpackedImage};
use mcm_e2e::prelude::*;
use mcm_e2e::sandbox::Sandbox;

use crate::cluster::{Cluster, DriverChoice};
use crate::life::instance_ids;
use crate::region::{Region, example};

#[tokio::test]
async fn the_image_runs_a_machine_with_gardeners_arguments() -> Result<()> {
    let region = Region::prepare("ca-central-1").await?;
    let cluster = Cluster::start(&DriverChoice::BuiltIn, &region.url).await?;
    let (world, address) = (&cluster.world, PodAddress::reserve()?);
    let image = UnpackedImage::build(world, &address, "machine-controller-aws")?;
    assert!(world.stop(Binary::Machine).await?.success());

    let mut container = image.container(world, &address)?;
    container.env("AWS_ENDPOINT_URL", &region.url).env("AWS_EC2_METADATA_DISABLED", "true");
    let mut process = image.run(container, Binary::Machine, &address).await?;
    cluster.create_class(CLASS, region.class_from(&example("machine-class.yaml"))?).await?;
    world.create_deployment("pool", 1, json!({})).await?;
    let machines = cluster.with_kubelets(&region, world.wait_for_running(1)).await?;
    assert_eq!(region.running().await?, instance_ids(&machines, &[]));
    assert!(Sandbox::terminate(&mut process).await?.success(), "{}", process.log_tail());
    cluster.world.finish()
}
