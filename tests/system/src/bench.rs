//! `cargo xtask bench`: what a pool's life costs in time, CPU, memory and requests.

mod baseline;
mod fleet;
mod growth;
mod report;
mod stages;
mod targets;
mod throttled;
mod usage;

use std::fs;
use std::path::{Path, PathBuf};

use mcm_e2e::prelude::*;
use mcm_e2e::workload::Workload;
use xtask::cli::BenchOptions;
use xtask::workspace;

use crate::interop::{find_controllers, find_peer};
use baseline::Baseline;
use report::BenchReport;

const CLOUD: &str = "mcm-sim";
/// Upstream's longest pause before a retry is ten minutes.
const PEER_STALL_TIMEOUT: Duration = Duration::from_secs(11 * 60);

/// One implementation, and the work that it is given.
struct Implementation {
    controllers: PathBuf,
    cloud: PathBuf,
    stall_timeout: Duration,
    machines: usize,
    deployments: usize,
    pods_per_node: usize,
    idle_time: Duration,
    is_short: bool,
}

impl Implementation {
    async fn start(&self) -> Result<World> {
        let mut world = Workload::world().default_lease_timing().cloud_program(&self.cloud);
        for controller in Binary::BOTH {
            world = world.program_from(controller, &self.controllers);
        }
        world.start().await
    }
}

pub(crate) fn run(options: &BenchOptions) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    if let Some(namespaces) = options.fleet {
        let (plugin, json) = (fleet::find_plugin(options.bin_dir.as_deref())?, json_path(options)?);
        let (namespaces, machines) = (namespaces.get().into(), options.machines.get().into());
        return runtime.block_on(fleet::measure(&plugin, namespaces, machines, &json));
    }
    ensure!(cfg!(target_os = "linux"), "the benchmark reads /proc, so it needs Linux");
    let peer = options.peer_bin.as_deref().map(find_peer).transpose()?;
    let baselines = options.baseline.iter().map(|it| Baseline::read(it, options.short));
    let baselines = baselines.collect::<Result<_>>()?;
    let find_ours = |folder| find_controllers(folder, "--bin-dir lacks");
    let controllers = options.bin_dir.as_deref().map_or_else(build_release, find_ours)?;
    let cloud = Some(controllers.join(CLOUD)).filter(|path| path.is_file());
    let cloud = cloud.map_or_else(|| own_program(CLOUD), Ok)?;
    let (machines, pods_per_node) = (options.machines.get().into(), options.pods_per_node);
    let json = json_path(options)?;
    Programs::find()?;

    let (stall_timeout, idle_time) = (DEADLINE, options.idle);
    let deployments = options.deployments.get().into();
    let us = Implementation {
        controllers,
        cloud,
        stall_timeout,
        machines,
        deployments,
        pods_per_node,
        idle_time,
        is_short: options.short,
    };
    eprintln!("Measuring {}", us.controllers.display());
    if options.throttled {
        return runtime.block_on(throttled::measure(&us, &json));
    }
    let ours = runtime.block_on(stages::measure(&us))?;
    print!("\n{}", report::run_table("Ours", &ours, options.breakdown));
    // Saved after each part, so that a later failure loses nothing.
    let mut report = BenchReport { ours, peer: None, growth: None, baselines };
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
        let peer = Implementation { controllers, stall_timeout: PEER_STALL_TIMEOUT, ..us };
        let theirs = runtime.block_on(stages::measure(&peer))?;
        print!("\n{}", report::run_table("The peer", &theirs, options.breakdown));
        report.peer = Some(theirs);
        report.save(&json)?;
    }
    println!("\n{}\nThe results are in {}", report::target_table(report.targets()), json.display());
    Ok(())
}

/// The cloud is optimised too, because it shares the processors with what is measured.
fn build_release() -> Result<PathBuf> {
    let packages = format!("-p {} -p {} -p {CLOUD}", Binary::Machine, Binary::Set);
    let cloud = workspace::build(&format!("--release --bins {packages}"))?.command(CLOUD)?;
    let folder = Path::new(cloud.get_program()).parent();
    folder.map(Path::to_owned).context("cargo names no folder for its programs")
}

/// Fails now, rather than after the run, if the file cannot be written.
fn json_path(options: &BenchOptions) -> Result<PathBuf> {
    let name = match options.fleet {
        Some(_) => "fleet".to_owned(),
        None if options.throttled => "throttled".to_owned(),
        None => options.machines.to_string(),
    };
    let default = || workspace::root().join(format!("target/bench/{name}.json"));
    let path = options.json.clone().unwrap_or_else(default);
    (path.parent().map_or(Ok(()), fs::create_dir_all))
        .and_then(|()| fs::File::options().create(true).append(true).open(&path))
        .with_context(|| format!("cannot write to {}", path.display()))?;
    Ok(path)
}

#[cfg(test)]
mod tests {
    use clap::Parser;
    use mcm_e2e::workload::PODS_PER_NODE;
    use xtask::cli::DevTask;

    #[test]
    fn the_default_load_is_the_one_that_the_request_budgets_assume() {
        let task = DevTask::parse_from(["xtask", "bench"]);
        assert!(matches!(task, DevTask::Bench(options) if options.pods_per_node == PODS_PER_NODE));
    }
}
