//! The machine controller for a provider that runs as a separate program.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::mpsc;

use clap::ArgGroup;
use mcm_provider_remote::{Endpoint, RemoteDriver, Supervisor};

#[derive(clap::Parser)]
#[command(version, about, group = ArgGroup::new("provider").required(true))]
struct Flags {
    /// Where the provider listens: unix:///PATH, or http:// with a loopback address
    #[arg(long, value_name = "URL", group = "provider")]
    provider_endpoint: Option<Endpoint>,
    /// A provider to run as a child, which is told its socket in MCM_PROVIDER_ENDPOINT
    #[arg(long, value_name = "PATH", group = "provider")]
    provider_command: Option<PathBuf>,
    /// An argument for --provider-command; can be repeated. The provider also gets each flag that
    /// the controller does not know
    #[arg(long, value_name = "ARGUMENT", conflicts_with = "provider_endpoint")]
    provider_arg: Vec<OsString>,
}

fn main() -> ExitCode {
    Supervisor::guard_if_asked();
    let (keep, kept) = mpsc::channel();
    let status = mcm_k8s::run_machine_controller(|flags: Flags, metrics| async move {
        let start = |program| Supervisor::start(program, flags.provider_arg);
        let child = flags.provider_command.map(start).transpose()?;
        let endpoint = child.as_ref().map(|it| it.endpoint().clone()).or(flags.provider_endpoint);
        let driver = RemoteDriver::new(endpoint.ok_or("no provider is named")?);
        keep.send(child)?;
        driver.wait_until_reachable().await;
        let provider = driver.clone();
        metrics.merge_from(move || {
            let provider = provider.clone();
            async move { Ok(provider.metrics().await?) }
        });
        Ok(driver)
    });
    // The provider ends last, so that it can answer the calls in progress.
    kept.try_iter().for_each(drop);
    status
}
