//! `kubectl mcm status -A` on a seed, which needs an API server and no controllers.

use std::path::{Path, PathBuf};
use std::process::Command;

use mcm_e2e::prelude::*;
use mcm_e2e::seed::{self, NAMESPACES_PER_PROBLEM, POOLS_PER_NAMESPACE};
use xtask::workspace;

use super::report;
use super::targets::PerformanceTarget;

const PLUGIN: &str = "kubectl-mcm";
const RUNS: usize = 5;
const MOST_SECONDS: f64 = 2.0;
const MOST_REQUESTS: f64 = 3.0;

/// The plugin in that folder, or else a release build.
pub(super) fn find_plugin(folder: Option<&Path>) -> Result<PathBuf> {
    let Some(folder) = folder else {
        let binaries = workspace::build(&format!("--release --bins -p {PLUGIN}"))?;
        return Ok(binaries.command(PLUGIN)?.get_program().into());
    };
    let plugin = std::path::absolute(folder.join(PLUGIN))?;
    ensure!(plugin.is_file(), "--bin-dir lacks {}", plugin.display());
    Ok(plugin)
}

pub(super) async fn measure(
    plugin: &Path,
    namespaces: usize,
    machines: usize,
    json: &Path,
) -> Result<()> {
    let plane = ControlPlane::builder().start().await?;
    plane.install_crds().await?;
    eprintln!("Creating {machines} Machines in {namespaces} namespaces");
    seed::fill(&plane, namespaces, machines).await?;
    seed::grant_listing(&plane).await?;

    let mut status = Command::new(plugin);
    status.args(["status", "-A", "--kubeconfig"]).arg(plane.kubeconfig(User::Control));
    let mut seconds = Vec::new();
    for _ in 0..RUNS {
        let started = Instant::now();
        let output = status.output().with_context(|| format!("cannot run {}", plugin.display()))?;
        seconds.push(started.elapsed().as_secs_f64());
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        check_table(&String::from_utf8(output.stdout)?, namespaces)?;
    }
    let (list_seconds, list_bytes) = time_bare_list(&plane).await?;
    // The list in between has given the API server time to record the last run.
    let requests = plane.audit_log()?.len() as f64 / RUNS as f64;

    let slowest = seconds.iter().copied().fold(0.0, f64::max);
    let targets = [
        (format!("status -A, slowest of {RUNS} (s)"), slowest, MOST_SECONDS),
        ("Requests of each run".to_owned(), requests, MOST_REQUESTS),
    ]
    .map(|(name, ours, limit)| PerformanceTarget::at_most(name, ours, limit));
    let results = json!({
        "namespaces": namespaces,
        "machines": machines,
        "seconds": seconds,
        "bareListOfMachines": {"seconds": list_seconds, "bytes": list_bytes},
        "targets": targets.iter().map(report::target_json).collect::<Value>(),
    });
    report::write_json(json, &results)?;
    println!("\nThe runs took {seconds:.2?} s");
    let megabytes = list_bytes as f64 / 1e6;
    println!("The bare list of the Machines has {megabytes:.1} MB, and takes {list_seconds:.2} s");
    println!("\n{}\nThe results are in {}", report::target_table(targets), json.display());
    Ok(())
}

/// A quick answer counts only if it is the right one.
fn check_table(table: &str, namespaces: usize) -> Result<()> {
    let count = |words: &str| table.lines().filter(|line| line.contains(words)).count();
    let (pools, sick) =
        (namespaces * POOLS_PER_NAMESPACE, namespaces.div_ceil(NAMESPACES_PER_PROBLEM));
    let found = [table.lines().count(), count(" Complete "), count(" 1 Unhealthy: ")];
    ensure!(found == [pools + 1, pools - sick, sick], "the answer is wrong:\n{table}");
    Ok(())
}

/// The API server's share: the seconds and bytes of the largest list, with nothing decoded.
async fn time_bare_list(plane: &ControlPlane) -> Result<(f64, usize)> {
    let machines = Api::<Machine>::all(plane.client());
    let request = kube::core::Request::new(machines.resource_url())
        .list(&ListParams::default().match_any())?;
    let started = Instant::now();
    let body = plane.client().request_text(request).await?;
    Ok((started.elapsed().as_secs_f64(), body.len()))
}
