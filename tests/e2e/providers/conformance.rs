//! The conformance check's program against the simulated cloud.

use std::path::Path;
use std::process::{Command, Stdio};

use mcm_e2e::prelude::*;
use mcm_e2e::sandbox::output_of;
use mcm_sim::cloud::{CloudClient, Preset, VmLookup};

const MANIFESTS: &str = "kind: MachineClass\nmetadata: {name: small}\n---\n\
                         apiVersion: v1\nkind: Secret\nstringData: {userData: hi, token: right}\n";

/// The exit status, the report, and what was printed beside it.
async fn check(
    cloud: &CloudClient,
    manifests: &Path,
    patience: &str,
) -> Result<(Option<i32>, String, String)> {
    let mut command = tokio::process::Command::new(own_program("mcm-conformance")?);
    command.arg(format!("--provider-endpoint={}", cloud.endpoint())).args(["--patience", patience]);
    let output =
        command.arg("--class").arg(manifests).arg("--secret").arg(manifests).output().await?;
    Ok((output.status.code(), String::from_utf8(output.stdout)?, String::from_utf8(output.stderr)?))
}

#[tokio::test]
async fn the_simulated_cloud_conforms_unless_it_is_told_not_to() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let mut mcm_sim = Command::new(own_program("mcm-sim")?);
    let (_process, cloud) = CloudClient::spawn(&mut mcm_sim, folder.path()).await?;
    let stranger = cloud.plant_orphan("stranger").await?.provider_id;
    let manifests = folder.path().join("manifests.yaml");

    let (status, _, error) = check(&cloud, &manifests, "10s").await?;
    assert!(status == Some(2) && error.contains("manifests.yaml: No such file"), "{error}");

    std::fs::write(&manifests, MANIFESTS)?;
    cloud.configure(|settings| settings.needs_initialization = true).await?;
    cloud.inject(Fault::new(Rpc::Create, Effect::ListedLate(Duration::from_millis(300)))).await?;
    cloud.inject(Fault::new(Rpc::Create, Effect::LostReply).times(1)).await?;
    cloud.inject(Fault::error(Rpc::Delete, Code::Unavailable, "later").times(1)).await?;
    let (status, text, progress) = check(&cloud, &manifests, "10s").await?;
    assert_eq!(status, Some(0), "{text}");
    assert!(text.starts_with("ok") && text.ends_with("The driver passes.\n"), "{text}");
    assert!(text.lines().all(|it| it.starts_with("ok") || it == "The driver passes."), "{text}");
    assert!(progress.contains(" s  Creating conformance-"), "{progress}");
    assert!(progress.ends_with("Cleaning up\n"), "{progress}");

    cloud.clear_faults().await?;
    cloud.configure(|settings| settings.needs_initialization = false).await?;
    cloud.configure(|settings| settings.repeated_create = RepeatedCreate::MakesTwin).await?;
    cloud.configure(|settings| settings.lookup = VmLookup::NoStatus).await?;
    let (status, text, _) = check(&cloud, &manifests, "1s").await?;
    assert!(status == Some(1) && text.contains("BROKEN       A repeated creation"), "{text}");

    let left: Vec<_> = cloud.vms().await?.into_iter().map(|vm| vm.provider_id).collect();
    assert_eq!(left, [stranger]);
    Ok(())
}

#[tokio::test]
async fn a_check_that_loses_its_terminal_and_is_interrupted_leaves_no_vm() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let manifests = folder.path().join("manifests.yaml");
    std::fs::write(&manifests, MANIFESTS)?;
    let mut mcm_sim = Command::new(own_program("mcm-sim")?);
    let (_process, cloud) = CloudClient::spawn(&mut mcm_sim, folder.path()).await?;
    cloud.inject(Fault::new(Rpc::Create, Effect::HeldReply)).await?;

    let mut command = tokio::process::Command::new(own_program("mcm-conformance")?);
    command.arg(format!("--provider-endpoint={}", cloud.endpoint()));
    command.arg("--class").arg(&manifests).arg("--secret").arg(&manifests);
    let mut check =
        command.stdout(Stdio::null()).stderr(Stdio::piped()).kill_on_drop(true).spawn()?;
    drop(check.stderr.take());
    let until_created = async {
        while cloud.vms().await?.is_empty() {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        anyhow::Ok(())
    };
    tokio::time::timeout(DEADLINE, until_created).await??;

    let id = check.id().context("the check has ended")?.to_string();
    output_of(Command::new("sh").args(["-c", r#"kill -HUP "$0" && kill -INT "$0""#, &id]))?;
    let status = tokio::time::timeout(DEADLINE, check.wait()).await??;
    assert_eq!((status.code(), cloud.vms().await?), (Some(1), Vec::new()));
    Ok(())
}

#[tokio::test]
async fn the_ways_of_real_drivers_pass_with_warnings() -> Result<()> {
    let pass = async |preset: Preset| {
        let folder = tempfile::tempdir()?;
        let manifests = folder.path().join("manifests.yaml");
        std::fs::write(&manifests, MANIFESTS)?;
        let mut mcm_sim = Command::new(own_program("mcm-sim")?);
        let (_process, cloud) = CloudClient::spawn(&mut mcm_sim, folder.path()).await?;
        cloud.configure(|settings| preset.apply(settings)).await?;
        // Just long enough for the check to cut a creation short.
        let wait = |it: &mut Duration| *it = Duration::from_millis(300).min(*it);
        cloud.configure(|settings| wait(&mut settings.create_wait)).await?;
        cloud.configure(|settings| settings.delete_wait = Duration::ZERO).await?;
        let (status, text, _) = check(&cloud, &manifests, "2s").await?;
        assert!(status == Some(0) && !text.contains("not reached"), "{preset:?}\n{text}");
        let warning = match preset {
            Preset::Azure | Preset::Alicloud => "warning      Given a provider ID",
            Preset::Gcp => "warning      A repeated creation",
            Preset::OpenStack => "optional     The status finds",
            Preset::Stackit => "warning      The status finds a VM by its machine's name",
            Preset::Hetzner => "warning      The status finds a VM by its provider ID",
        };
        assert!(text.contains(warning), "{preset:?}\n{text}");
        assert!(cloud.vms().await?.is_empty(), "{preset:?}\n{text}");
        anyhow::Ok(())
    };
    futures::future::try_join_all(Preset::ALL.map(pass)).await.map(drop)
}
