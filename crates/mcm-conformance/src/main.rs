//! The conformance check for a provider that runs as a separate program.

mod manifest;

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Parser;
use humantime::Duration;
use mcm_conformance::{Check, Report};
use mcm_provider_remote::{Endpoint, RemoteDriver};
use tokio::signal::unix::{SignalKind, signal};

/// Checks a provider for what the machine controller relies on.
///
/// Makes a few real VMs and deletes them again. Ends with 0 if the provider passes, 1 if it
/// fails, and 2 if the check could not begin.
#[derive(Parser)]
#[command(version)]
struct Flags {
    /// Where the provider listens: unix:///PATH, or http:// with a loopback address
    #[arg(long, value_name = "URL", env = "MCM_PROVIDER_ENDPOINT")]
    provider_endpoint: Endpoint,
    /// A YAML or JSON file with one MachineClass
    #[arg(long, value_name = "FILE")]
    class: PathBuf,
    /// A YAML or JSON file with one Secret. Repeat it for the class's credentialsSecretRef
    #[arg(long, value_name = "FILE", required = true)]
    secret: Vec<PathBuf>,
    /// How long the cloud may take to show or forget a VM, and the provider to start
    #[arg(long, value_name = "DURATION", default_value = "1m")]
    patience: Duration,
    /// How long one call may take
    #[arg(long, value_name = "DURATION", default_value = "20m")]
    call_timeout: Duration,
    /// Give no warning for VMs that have no node name
    #[arg(long)]
    without_nodes: bool,
    /// Make no call with wrong credentials, for an account that a refusal would lock
    #[arg(long)]
    without_wrong_credentials: bool,
}

#[tokio::main]
async fn main() -> ExitCode {
    match run(Flags::parse()).await {
        Ok(report) => {
            // A closed pipe leaves nobody to tell.
            let _ = writeln!(std::io::stdout(), "{report}");
            ExitCode::from(u8::from(!report.passed()))
        }
        Err(error) => {
            // The error may quote a provider, or show the lines of a manifest.
            let text = format!("error: {error:#}");
            text.lines().for_each(|line| eprintln!("{}", mcm_api::text::escape(line)));
            ExitCode::from(2)
        }
    }
}

async fn run(flags: Flags) -> Result<Report> {
    let (class, secret) = (manifest::class(&flags.class)?, manifest::secret(&flags.secret)?);
    let driver = RemoteDriver::new(flags.provider_endpoint.clone());
    let reached = tokio::time::timeout(*flags.patience, driver.wait_until_reachable()).await.ok();
    reached.with_context(|| format!("no provider listens at {}", flags.provider_endpoint))?;

    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    // With a handler, the loss of the terminal does not end the check before its clean-up.
    let _hangup = signal(SignalKind::hangup())?;
    let stop = async {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
        show_progress("Deleting the VMs made so far; Ctrl-C now leaves them behind");
        tokio::spawn(async move {
            interrupt.recv().await;
            std::process::exit(1);
        });
    };
    let check = Check::new().patience(*flags.patience).call_timeout(*flags.call_timeout);
    let check = if flags.without_nodes { check.without_nodes() } else { check };
    let check =
        if flags.without_wrong_credentials { check.without_wrong_credentials() } else { check };
    Ok(check.on_progress(show_progress).run_until(stop, &driver, class, secret).await)
}

/// A closed pipe must not end the check before its clean-up, and Ctrl-C also ends a pipe's reader.
fn show_progress(step: &str) {
    let _ = writeln!(std::io::stderr(), "{step}");
}
