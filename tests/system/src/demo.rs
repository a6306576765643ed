//! `cargo xtask demo`: the life of a MachineDeployment, on a real control plane. And
//! `cargo xtask playground`: the same cluster, empty, for a person.

mod cluster;
mod shell;
mod steps;
mod terminal;
mod view;

use std::path::PathBuf;

use mcm_e2e::prelude::*;
use tokio::signal::unix::{SignalKind, signal};
use xtask::workspace::root;

use cluster::DemoCluster;
use shell::EnvFile;
use steps::Demo;
use terminal::Terminal;

const INTERRUPTED: &str = "interrupted; everything has been stopped";
const FIRST_POOL: &str = "The cluster is empty. docs/guide/quick-start.md makes the first pool.";
const THINGS_TO_TRY: &str = "
  kubectl mcm status
  kubectl mcm history
  kubectl get pods -o wide
  kubectl scale machinedeployment workers --replicas=10
  mcm-sim vms
  mcm-sim not-ready \"$(kubectl get nodes -o name | head -n 1)\"
  kubectl get machines --watch";

pub(crate) fn run(keep: bool) -> Result<()> {
    let kubectl = Programs::find()?.path(Executable::Kubectl);
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let mut interruption = std::pin::pin!(interruption()?);
        // Whichever way this block ends, dropping the cluster ends its processes.
        let mut demo = tokio::select! {
            demo = start_and_run(kubectl, keep) => demo?,
            () = &mut interruption => anyhow::bail!(INTERRUPTED),
        };
        if keep {
            let file = EnvFile::lock(&demo.cluster.plane.dir().join("demo.env"))?;
            hand_over(&mut demo.cluster, file, THINGS_TO_TRY, interruption).await?;
        }
        Ok(())
    })
}

pub(crate) fn playground(env_file: Option<PathBuf>) -> Result<()> {
    let file = EnvFile::lock(&env_file.unwrap_or_else(|| root().join("target/playground.env")))?;
    let kubectl = Programs::find()?.path(Executable::Kubectl);
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let mut interruption = std::pin::pin!(interruption()?);
        let mut terminal = Terminal::new();
        let mut cluster = tokio::select! {
            cluster = DemoCluster::start(kubectl, &mut terminal) => cluster?,
            () = &mut interruption => anyhow::bail!(INTERRUPTED),
        };
        hand_over(&mut cluster, file, FIRST_POOL, interruption).await
    })
}

/// Tells a person how to use the cluster, and runs it until the interruption.
async fn hand_over(
    cluster: &mut DemoCluster,
    mut file: EnvFile,
    suggestions: &str,
    interruption: impl Future<Output = ()>,
) -> Result<()> {
    file.point_at(cluster)?;
    println!(
        "
The cluster runs until you press Ctrl-C. In another terminal, in bash or zsh:

  {}

That puts kubectl, its plugin and mcm-sim on PATH, and sets KUBECONFIG. The logs are in $PLAYGROUND.
{suggestions}",
        file.source_command()
    );
    tokio::select! {
        error = cluster.failure() => return Err(cluster.keep_logs(error)),
        () = interruption => println!("\nStopping the cluster"),
    }
    Ok(())
}

async fn start_and_run(kubectl: PathBuf, keep: bool) -> Result<Demo> {
    let started = Instant::now();
    let mut terminal = Terminal::new();
    terminal.heading("Start Kubernetes, a simulated cloud and both controllers");
    let cluster = DemoCluster::start(kubectl, &mut terminal).await?;
    let mut demo = Demo::new(cluster, terminal);
    if let Err(error) = run_steps(&mut demo, keep).await {
        return Err(demo.cluster.keep_logs(error));
    }
    println!("\nThe demo passed in {} s.", started.elapsed().as_secs());
    Ok(demo)
}

async fn run_steps(demo: &mut Demo, keep: bool) -> Result<()> {
    demo.step("A MachineDeployment becomes running Nodes", steps::create_machines).await?;
    demo.step("Pods land on them", steps::run_workload).await?;
    demo.step("A Node fails and is replaced", steps::replace_failed_node).await?;
    demo.step("A failed machine is preserved for inspection", steps::preserve_failed_machine)
        .await?;
    demo.step("A failed machine is replaced and retained", steps::retain_failed_machine).await?;
    demo.step("A rolling update moves to a new class", steps::roll_to_new_class).await?;
    demo.step("A bad image is halted at its canary, and undone", steps::halt_bad_image).await?;
    if !keep {
        demo.step("The teardown leaves no VM", steps::tear_down).await?;
    }
    demo.step("Gardener's permissions were enough", steps::check_permissions).await
}

/// Listens from the moment of the call, not from the first poll.
pub(crate) fn interruption() -> Result<impl Future<Output = ()>> {
    let listen = |kind| signal(kind).context("cannot listen for signals");
    let mut interrupt = listen(SignalKind::interrupt())?;
    let mut terminate = listen(SignalKind::terminate())?;
    let mut hangup = listen(SignalKind::hangup())?;
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
            _ = hangup.recv() => {}
        }
    })
}
