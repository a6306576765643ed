//! `cargo xtask bench`: what a pool's life costs in time, CPU, memory and requests.

mod baseline;
mod growth;
mod report;
mod stages;
mod targets;
mod usage;

use std::fs;
use std::num::NonZeroU16;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use mcm_e2e::workload::{PODS_PER_NODE, Patience, Workload};
use mcm_e2e::{Controller, World, own_program};
use mcm_sim::programs::Programs;

use crate::interop::{find_peer, require_program};
use crate::workspace;
use baseline::Baseline;
use report::Report;

const CLOUD: &str = "mcm-sim";
/// Upstream's longest pause before a retry is ten minutes.
const PEER_PATIENCE: Patience = Patience(Duration::from_secs(11 * 60));

#[derive(clap::Args)]
pub(crate) struct Options {
    /// The size of the pool
    #[arg(long, value_name = "N", default_value = "500")]
    machines: NonZeroU16,
    /// How many pods each Node runs until it is replaced
    #[arg(long, value_name = "P", default_value_t = PODS_PER_NODE)]
    pods_per_node: usize,
    /// How long the pool rests under its pods
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = humantime::parse_duration)]
    idle: Duration,
    /// Also measure Gardener's controllers in this folder, as for `interop`, and compare
    #[arg(long, value_name = "DIR")]
    peer_bin: Option<PathBuf>,
    /// Build nothing, and take our controllers from this folder, and mcm-sim if it is there
    #[arg(long, value_name = "DIR")]
    bin_dir: Option<PathBuf>,
    /// Where to write the results [default: target/bench/N.json]
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Also print each controller's CPU, memory and requests by verb and resource
    #[arg(long)]
    breakdown: bool,
    /// Also measure one more machine, ten times the pods, and 300 more deployments
    #[arg(long)]
    growth: bool,
    /// Compare the cost per machine with the results of a smaller pool, saved in this file
    #[arg(long, value_name = "FILE")]
    baseline: Option<PathBuf>,
}

/// One implementation, and the work that it is given.
struct Subject {
    controllers: PathBuf,
    cloud: PathBuf,
    patience: Patience,
    machines: usize,
    pods_per_node: usize,
    idle_time: Duration,
}

impl Subject {
    async fn start(&self) -> Result<World> {
        let mut world = Workload::world().default_lease_timing().cloud_program(&self.cloud);
        for controller in Controller::BOTH {
            world = world.program_from(controller, &self.controllers);
        }
        world.start().await
    }
}

pub(crate) fn run(options: &Options) -> Result<()> {
    ensure!(cfg!(target_os = "linux"), "the benchmark reads /proc, so it needs Linux");
    let peer = options.peer_bin.as_deref().map(find_peer).transpose()?;
    let baseline = options.baseline.as_deref().map(Baseline::read).transpose()?;
    let controllers = options.bin_dir.as_deref().map_or_else(build_release, find_ours)?;
    let cloud = Some(controllers.join(CLOUD)).filter(|path| path.is_file());
    let cloud = cloud.map_or_else(|| own_program(CLOUD), Ok)?;
    let (machines, pods_per_node) = (options.machines.get().into(), options.pods_per_node);
    let json = json_path(options)?;
    Programs::find()?;

    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let (patience, idle_time) = (Patience::default(), options.idle);
    let us = Subject { controllers, cloud, patience, machines, pods_per_node, idle_time };
    eprintln!("Measuring {}", us.controllers.display());
    let ours = runtime.block_on(stages::measure(&us))?;
    print!("\n{}", report::run_table("Ours", &ours, options.breakdown));
    // Saved after each part, so that a later failure loses nothing.
    let mut report = Report { ours, peer: None, growth: None, baseline };
    report.save(&json)?;

    if options.growth {
        eprintln!("\nMeasuring growth");
        let growth = runtime.block_on(growth::measure(&us))?;
        print!("\n{}", report::growth_lines(&growth, options.breakdown));
        report.growth = Some(growth);
        report.save(&json)?;
    }
    if let Some(controllers) = peer {
        eprintln!("\nMeasuring {}", controllers.display());
        let peer = Subject { controllers, patience: PEER_PATIENCE, ..us };
        let theirs = runtime.block_on(stages::measure(&peer))?;
        print!("\n{}", report::run_table("The peer", &theirs, options.breakdown));
        report.peer = Some(theirs);
        report.save(&json)?;
    }
    println!("\n{}\nThe results are in {}", report.target_table(), json.display());
    Ok(())
}

/// The cloud is optimised too, because it shares the processors with what is measured.
fn build_release() -> Result<PathBuf> {
    let packages = format!("-p {} -p {} -p {CLOUD}", Controller::Machine, Controller::Set);
    let cloud = workspace::build(&format!("--release --bins {packages}"))?.command(CLOUD)?;
    let folder = Path::new(cloud.get_program()).parent();
    folder.map(Path::to_owned).context("cargo names no folder for its programs")
}

fn find_ours(folder: &Path) -> Result<PathBuf> {
    for controller in Controller::BOTH {
        require_program(&folder.join(controller.to_string()), "--bin-dir lacks")?;
    }
    Ok(std::path::absolute(folder)?)
}

/// Fails now, rather than after the run, if the file cannot be written.
fn json_path(options: &Options) -> Result<PathBuf> {
    let default = || workspace::root().join(format!("target/bench/{}.json", options.machines));
    let path = options.json.clone().unwrap_or_else(default);
    (path.parent().map_or(Ok(()), fs::create_dir_all))
        .and_then(|()| fs::File::options().create(true).append(true).open(&path))
        .with_context(|| format!("cannot write to {}", path.display()))?;
    Ok(path)
}
