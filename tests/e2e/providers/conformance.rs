//! The conformance check's program against the simulated cloud.

use std::path::Path;
use std::process::Command;

use mcm_e2e::prelude::*;
use mcm_sim::cloud::CloudClient;

const MANIFESTS: &str = "kind: MachineClass\nmetadata: {name: small}\n---\n\
                         apiVersion: v1\nkind: Secret\nstringData: {userData: hello}\n";

async fn check(cloud: &CloudClient, manifests: &Path) -> Result<(Option<i32>, String)> {
    let mut command = tokio::process::Command::new(own_program("mcm-conformance")?);
    command.arg(format!("--provider-endpoint={}", cloud.endpoint())).arg("--patience=10s");
    let output =
        command.arg("--class").arg(manifests).arg("--secret").arg(manifests).output().await?;
    Ok((output.status.code(), String::from_utf8([output.stdout, output.stderr].concat())?))
}

#[tokio::test]
async fn the_simulated_cloud_conforms_unless_it_is_told_not_to() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let mut mcm_sim = Command::new(own_program("mcm-sim")?);
    let (_process, cloud) = CloudClient::spawn(&mut mcm_sim, folder.path()).await?;
    let stranger = cloud.plant_orphan("stranger").await?.provider_id;
    let manifests = folder.path().join("manifests.yaml");

    let (status, text) = check(&cloud, &manifests).await?;
    assert!(status == Some(2) && text.contains("manifests.yaml: No such file"), "{text}");

    std::fs::write(&manifests, MANIFESTS)?;
    cloud.configure(|settings| settings.needs_initialization = true).await?;
    cloud.inject(Fault::new(Rpc::Create, Effect::ListedLate(Duration::from_millis(300)))).await?;
    cloud.inject(Fault::new(Rpc::Create, Effect::LostReply).times(1)).await?;
    cloud.inject(Fault::error(Rpc::Delete, Code::Unavailable, "later").times(1)).await?;
    let (status, text) = check(&cloud, &manifests).await?;
    assert_eq!(status, Some(0), "{text}");
    assert!(text.starts_with("ok") && text.ends_with("The driver passes.\n"), "{text}");
    assert!(text.lines().all(|it| it.starts_with("ok") || it == "The driver passes."), "{text}");

    cloud.clear_faults().await?;
    cloud.configure(|settings| settings.repeated_create = RepeatedCreate::MakesTwin).await?;
    let (status, text) = check(&cloud, &manifests).await?;
    assert!(status == Some(1) && text.contains("BROKEN       A repeated creation"), "{text}");

    let left: Vec<_> = cloud.vms().await?.into_iter().map(|vm| vm.provider_id).collect();
    assert_eq!(left, [stranger]);
    Ok(())
}
