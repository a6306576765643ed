//! Runs the simulated cloud, or breaks and mends one that runs.

mod by_hand;

use std::io::{ErrorKind, IsTerminal, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::parser::ValueSource;
use clap::{ArgMatches, CommandFactory, FromArgMatches, Parser};
use mcm_provider_remote::{Endpoint, Server};
use mcm_sim::cloud::{self, CloudClient, Host, Preset, Settings};
use mcm_sim::control_plane::read_config;
use tracing::Level;

use by_hand::SimCommand;

const SERVING: &str = "serving";

/// A simulated cloud whose VMs are hollow kubelets. They last as long as this process.
///
/// With --listen, it runs the cloud. With a command, it breaks or mends a cloud that runs.
#[derive(Parser)]
#[command(name = "mcm-sim", subcommand_negates_reqs = true)]
#[command(override_usage = "mcm-sim --listen <URL> [OPTIONS]\n       mcm-sim <COMMAND>")]
struct Flags {
    #[command(subcommand)]
    command: Option<SimCommand>,
    /// For a command: where the cloud listens
    #[arg(long, value_name = "URL", env = "MCM_SIM_ENDPOINT", global = true)]
    endpoint: Option<Endpoint>,
    #[command(flatten)]
    serving: ServingFlags,
}

#[derive(clap::Args)]
#[group(id = SERVING)]
#[command(next_help_heading = "Running the cloud")]
struct ServingFlags {
    /// Where to serve the remote driver protocol: unix:///PATH or http://127.0.0.1:PORT
    #[arg(long, value_name = "URL", env = "MCM_PROVIDER_ENDPOINT", required = true)]
    listen: Option<Endpoint>,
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
    match run(&Flags::command().get_matches()).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("mcm-sim: {error:#}");
            ExitCode::FAILURE
        }
    }
}

async fn run(matches: &ArgMatches) -> Result<()> {
    let Flags { command, endpoint, serving } = Flags::from_arg_matches(matches)?;
    let Some(command) = command else { return serve(serving).await };
    let is_typed =
        |id: &clap::Id| matches.value_source(id.as_str()) == Some(ValueSource::CommandLine);
    let mut serving_flags = matches.get_many::<clap::Id>(SERVING).into_iter().flatten();
    ensure!(
        !serving_flags.any(is_typed),
        "a command takes none of the flags that start a cloud; name a running one with --endpoint"
    );
    let endpoint = endpoint.context(
        "name the cloud with --endpoint or MCM_SIM_ENDPOINT, \
         or run `source target/playground.env` for that of the playground",
    )?;
    let lines = command.run(&CloudClient::new(endpoint)).await?;
    match writeln!(std::io::stdout(), "{}", lines.join("\n")) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot write to standard output"),
    }
}

async fn serve(flags: ServingFlags) -> Result<()> {
    start_logging(flags.verbose);
    let ServingFlags { join_delay, lease_interval, unknown_after, node_name_prefix, .. } = flags;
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
    let server = Server::bind(&flags.listen.context("give --listen")?).await?;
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
