//! A Go driver behind the bridge. `cargo xtask test --all` builds it and runs these tests.

#![cfg(test)]

mod unedited;

use std::path::PathBuf;
use std::process::Command;

use k8s_openapi::ByteString;
use mcm_conformance::{Check, Report, Rule, Verdict};
use mcm_e2e::prelude::*;
use mcm_provider_remote::RemoteDriver;

fn fake_provider() -> Result<PathBuf> {
    let path = std::env::var_os("MCM_FAKE_GO_PROVIDER").map(PathBuf::from);
    path.context("MCM_FAKE_GO_PROVIDER is not set; run `cargo xtask test --all`")
}

/// Checks the provider that `command` starts, which must then stop cleanly.
async fn conform(command: &mut Command) -> Result<Report> {
    let folder = tempfile::tempdir()?;
    let socket = folder.path().join("provider.sock");
    let endpoint = format!("unix://{}", socket.display());
    command.env("MCM_PROVIDER_ENDPOINT", &endpoint);
    let mut provider = ChildProcess::spawn(command, folder.path().join("provider.log"))?;
    let driver = RemoteDriver::new(endpoint.parse()?);
    provider.wait_until_ready(|| async { driver.metrics().await.is_ok() }).await?;

    let mut class = MachineClass::default();
    class.spec.provider_spec = json!({"size": "small"});
    let data = [keys::USER_DATA, "token"].map(|key| (key.to_owned(), ByteString("hello".into())));
    let secret = Secret { data: Some(data.into()), ..Secret::default() };
    let report =
        Check::new().patience(Duration::from_millis(500)).run(&driver, class, secret).await;

    assert!(provider.terminate().await?.success(), "{}", provider.log_tail());
    assert!(!socket.exists());
    Ok(report)
}

#[tokio::test]
async fn a_go_driver_conforms_and_stops_cleanly() -> Result<()> {
    let report = conform(&mut Command::new(fake_provider()?)).await?;
    let keeps_all = Rule::ALL.iter().all(|rule| *report.verdict(*rule) == Verdict::Kept);
    assert!(report.passed() && keeps_all, "{report}");
    Ok(())
}

#[tokio::test]
async fn a_go_driver_runs_machines_as_the_controllers_child() -> Result<()> {
    let flag = format!("--provider-command={}", fake_provider()?.display());
    let world = World::without_sets().no_target().flag(Binary::Machine, &flag).start().await?;
    let replica = world.replica(Binary::Machine)?;

    for (size, code, state) in
        [("cursed", "Internal", ""), ("sold-out", "ResourceExhausted", "disk made")]
    {
        world.create_class(size, json!({})).await?;
        world.create_machine(size, json!({"spec": {"class": {"name": size}}})).await?;
        let machine = world.wait_for_phase(size, Phase::CrashLoopBackOff).await?;
        let status = machine.status_or_empty();
        assert_eq!((&*status.last_operation.error_code, &*status.last_known_state), (code, state));
    }
    world.create_class("half-made", json!({})).await?;
    world.create_machine("half", json!({"spec": {"class": {"name": "half-made"}}})).await?;
    let left = async || {
        let machine = world.get::<Machine>("half").await?;
        Ok(machine.annotations().get(keys::annotation::FAILED_PROVIDER_ID).cloned())
    };
    assert_eq!(world.eventually("the failed creation's VM is stored", left).await?, "fake:///half");

    let machine = world.bring_machine_to("one", Phase::Available).await?;
    assert_eq!(machine.spec.provider_id, "fake:///one");
    assert!(machine.status_or_empty().addresses.iter().any(|it| it.address == "192.0.2.1"));
    world.delete_and_wait::<Machine>("one").await?;

    let deletion_shows = async || {
        let metrics = replica.metrics().await?;
        let deletions = metrics.value("mcm_cloud_api_requests_total", &[("service", "deletions")]);
        Ok(deletions.map(|_| metrics))
    };
    let metrics =
        world.eventually("the driver's metrics show the deletion", deletion_shows).await?;
    let cloud = |name, label| metrics.value(&format!("mcm_cloud_api_{name}"), &[label]);
    assert_eq!(cloud("api_request_duration_seconds_sum", ("provider", "fake")), Some(0.25));
    let creations = cloud("driver_request_duration_seconds_count", ("operation", "create_machine"));
    assert_eq!(creations, Some(1.0), "the driver and the controller have each measured the call");

    let scrape = world.control().dir().join("metrics.txt");
    std::fs::write(&scrape, metrics.text())?;
    let mut promtool = Command::new(Programs::find_tool(Executable::Promtool)?);
    let lint = promtool.args(["check", "metrics"]).stdin(std::fs::File::open(scrape)?).output()?;
    // Status 3 stands for remarks on a text that could be parsed.
    assert!(matches!(lint.status.code(), Some(0 | 3)), "{lint:?}");

    assert_eq!(replica.log()?.matches("started the provider").count(), 1);
    assert!(world.stop(Binary::Machine).await?.success());
    world.finish()
}
