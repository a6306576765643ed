//! The provider of docs/reference/providers.md.

use mcm_e2e::prelude::*;

#[tokio::test]
async fn the_documented_provider_brings_a_machine_up_and_down() -> Result<()> {
    let cloud = tempfile::tempdir()?;
    let (vm, orphan) = (cloud.path().join("one"), cloud.path().join("orphan"));
    std::fs::write(&orphan, "")?;
    let world = World::without_sets()
        .no_target()
        .built_in_provider("machine-controller-files")
        .flag(Binary::Machine, &format!("--folder={}", cloud.path().display()))
        .quick_orphan_sweeps()
        .start()
        .await?;

    let machine = world.bring_machine_to("one", Phase::Available).await?;
    assert_eq!(machine.spec.provider_id, "files:///one");
    world.eventually("the orphan is collected", async || Ok(!orphan.exists())).await?;
    assert_eq!(std::fs::read_to_string(&vm)?, CLASS);

    let metrics = world.replica(Binary::Machine)?.metrics().await?;
    assert_eq!(metrics.value("mcm_cloud_api_requests_total", &[("service", "create")]), Some(1.0));
    assert_eq!(metrics.value("files_layout_version", &[]), Some(1.0));
    assert_eq!(metrics.value("mcm_machine_items_total", &[]), Some(1.0));

    world.delete_and_wait::<Machine>("one").await?;
    assert!(!vm.exists());
    world.finish()
}
