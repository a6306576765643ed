//! The driver keeps the rules that the controller relies on.

use anyhow::Result;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use mcm_e2e::prelude::MachineClass;
use mcm_provider_aws::AwsDriver;

use crate::region::{Region, example, read_yaml};

pub(crate) fn class_and_secret(region: &Region) -> Result<(MachineClass, Secret)> {
    let mut class = region.class_from(&example("machine-class.yaml"))?;
    // Asked to terminate an instance a second time, moto fails to delete its interfaces again.
    class["providerSpec"]["networkInterfaces"][0]["deleteOnTermination"] = false.into();
    let class = serde_json::from_value(class)?;
    let mut secret: Secret = serde_json::from_value(read_yaml(&example("secret.yaml"))?)?;
    let texts = secret.string_data.take().into_iter().flatten();
    secret.data = Some(texts.map(|(key, text)| (key, ByteString(text.into()))).collect());
    Ok((class, secret))
}

#[tokio::test]
async fn the_driver_passes_the_conformance_kit() -> Result<()> {
    let region = Region::prepare("eu-north-1").await?;
    let (class, secret) = class_and_secret(&region)?;
    let driver = AwsDriver::builder().endpoint(&region.url).build().await;

    let report = mcm_conformance::check(&driver, class, secret).await;
    println!("{report}");
    assert!(report.passed() && report.warnings().is_empty(), "{report}");
    assert!(!region.instances().await?.is_empty());
    assert_eq!(region.running().await?, [""; 0]);
    Ok(())
}
