use machine_controller_files::Files;
use mcm_provider::api::MachineClass;
use mcm_provider::{BoxError, CloudMetrics};

#[tokio::test]
async fn the_driver_conforms() -> Result<(), BoxError> {
    let folder = tempfile::tempdir()?;
    let driver = Files { folder: folder.path().into(), metrics: CloudMetrics::detached()? };
    let mut class = MachineClass::default();
    class.spec.provider_spec = serde_json::json!({"size": "small"});

    let report = mcm_conformance::check(&driver, class, Default::default()).await;
    assert!(report.passed(), "{report}");
    Ok(())
}
