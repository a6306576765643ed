//! Runs the simulated cloud.

use std::io::IsTerminal;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::Parser;
use mcm_provider_remote::{Endpoint, Server};
use mcm_sim::cloud::{self, Host, Preset, Settings};
use mcm_sim::control_plane::read_config;
use tracing::Level;

/// A simulated cloud whose VMs are hollow kubelets. They last as long as this process.
#[derive(Parser)]
#[command(name = "mcm-sim")]
struct Flags {
    /// Where to serve the remote driver protocol: unix:///PATH or http://127.0.0.1:PORT
    #[arg(long, value_name = "URL", env = "MCM_PROVIDER_ENDPOINT")]
    listen: Endpoint,
    /// An administrator's kubeconfig of the cluster to join; without it, VMs have no Nodes
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// Answer as this cloud's real driver does
    #[arg(long, value_name = "CLOUD", ignore_case = true)]
    preset: Option<Preset>,
    /// Put before a machine's name to give that of its Node
    #[arg(long, value_name = "TEXT")]
    node_name_prefix: Option<String>,
    /// How long a new VM takes to register its Node
    #[arg(long, value_name = "DURATION", default_value = "0s", value_parser = humantime::parse_duration)]
    join_delay: Duration,
    /// The time between renewals of a Node's lease
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = humantime::parse_duration)]
    lease_interval: Duration,
    /// Mark a silent Node `Unknown` after this time, for clusters without kube-controller-manager
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    unknown_after: Option<Duration>,
    /// Also log each request of a kubelet that fails and is tried again
    #[arg(long)]
    verbose: bool,
}

#[tokio::main]
async fn main() -> ExitCode {
    match run(Flags::parse()).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("mcm-sim: {error:#}");
            ExitCode::FAILURE
        }
    }
}

async fn run(flags: Flags) -> Result<()> {
    start_logging(flags.verbose);
    let Flags { join_delay, lease_interval, unknown_after, node_name_prefix, .. } = flags;
    let host = Host { join_delay, lease_interval, unknown_after, ..Host::default() };
    let mut settings = Settings { host, ..Settings::default() };
    if let Some(preset) = flags.preset {
        preset.apply(&mut settings);
    }
    settings.node_name_prefix = node_name_prefix.unwrap_or(settings.node_name_prefix);

    let target = match &flags.kubeconfig {
        None => None,
        Some(path) => {
            let unusable = || format!("cannot use the kubeconfig {}", path.display());
            // The kubelets retry by themselves, and the cluster is local.
            Some(read_config(path).await?.try_into().with_context(unusable)?)
        }
    };
    let server = Server::bind(&flags.listen).await?;
    tracing::info!("listening on {}", server.endpoint());
    Ok(cloud::serve(server, target, settings).await?)
}

fn start_logging(verbose: bool) {
    use tracing_subscriber::prelude::*;

    let levels = tracing_subscriber::filter::Targets::new()
        .with_target("mcm_sim", if verbose { Level::DEBUG } else { Level::INFO });
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(std::io::stderr)
        .with_ansi(std::io::stderr().is_terminal());
    tracing_subscriber::registry().with(lines).with(levels).init();
}
