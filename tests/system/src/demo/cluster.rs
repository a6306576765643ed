//! The processes of the demo.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Error, anyhow};
use mcm_e2e::prelude::*;
use mcm_sim::cloud::CloudClient;
use xtask::workspace;

use super::terminal::Terminal;
use super::view::ClusterView;

/// The namespace of the objects in deploy/examples.
pub(super) const NAMESPACE: &str = "default";

/// The default is ten minutes.
const HEALTH_TIMEOUT_FLAG: &str = "--machine-health-timeout=5s";

/// Those of `machine-controller` and `machineset-controller`.
const LEASES: [&str; 2] = ["machine-controller", "machine-controller-manager"];

/// One control plane that is both the control and the target cluster, and all that runs on it.
pub(super) struct DemoCluster {
    // Dropped before the control plane, whose folder holds their logs.
    processes: Vec<ChildProcess>,
    ports: Vec<Port>,
    pub(super) plane: ControlPlane,
    pub(super) cloud: CloudClient,
    pub(super) kubectl: PathBuf,
    plugin_folder: PathBuf,
}

impl DemoCluster {
    pub(super) async fn start(kubectl: PathBuf, terminal: &mut Terminal) -> Result<Self> {
        let builder = ControlPlane::builder().scheduler();
        let builder = builder.controller_manager_flag("--node-monitor-period=1s");
        // By default a silent Node takes 50 s to turn `Unknown`.
        let starting = builder.controller_manager_flag("--node-monitor-grace-period=20s").start();
        let plane = terminal.during("starting the control plane", starting).await?;
        terminal.event("etcd, kube-apiserver, kube-controller-manager and kube-scheduler are up");

        plane.install_crds().await?;
        plane.grant_control_role(NAMESPACE).await?;
        plane.grant_target_roles().await?;
        terminal.event("the CRDs and Gardener's roles are installed");

        let mut mcm_sim = Command::new(own_program("mcm-sim")?);
        mcm_sim.arg("--kubeconfig").arg(plane.kubeconfig(User::Admin));
        // Long enough to see a machine boot.
        mcm_sim.args(["--join-delay=2s", "--lease-interval=4s"]);
        let (process, cloud) = CloudClient::spawn(&mut mcm_sim, plane.dir()).await?;
        let endpoint = cloud.endpoint().clone();
        let mut plugin_folder = own_program("kubectl-mcm")?;
        plugin_folder.pop();
        let mut cluster = Self {
            processes: vec![process],
            ports: Vec::new(),
            plane,
            cloud,
            kubectl,
            plugin_folder,
        };
        terminal.event("the simulated cloud is up");

        let machine_flags = [&format!("--provider-endpoint={endpoint}"), HEALTH_TIMEOUT_FLAG];
        cluster.start_controller("machine-controller", &machine_flags)?;
        cluster.start_controller("machineset-controller", &[])?;
        terminal.during("starting the controllers", cluster.wait_for_leaders()).await?;
        terminal.event("machine-controller and machineset-controller are up");
        Ok(cluster)
    }

    fn start_controller(&mut self, name: &str, flags: &[&str]) -> Result<()> {
        let port = Port::reserve()?;
        let mut command = Command::new(own_program(name)?);
        command
            .arg(format!("--control-kubeconfig={}", self.plane.kubeconfig(User::Control).display()))
            .arg(format!("--target-kubeconfig={}", self.plane.kubeconfig(User::Target).display()))
            .arg(format!("--namespace={NAMESPACE}"))
            .args(["--address=127.0.0.1", &format!("--port={port}")])
            .args(flags);
        self.processes.push(self.spawn(name, &mut command)?);
        self.ports.push(port);
        Ok(())
    }

    /// The plugin reads the real timeouts from the leaders' Leases.
    async fn wait_for_leaders(&mut self) -> Result<()> {
        let leases = Api::<Lease>::namespaced(self.plane.client(), NAMESPACE);
        // The first process is the cloud.
        for (process, lease) in self.processes.iter_mut().skip(1).zip(LEASES) {
            process.wait_until_ready(|| async { leases.get(lease).await.is_ok() }).await?;
        }
        Ok(())
    }

    fn spawn(&self, name: &str, command: &mut Command) -> Result<ChildProcess> {
        // A proxy could not reach our loopback.
        for variable in ["HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "http_proxy"] {
            command.env_remove(variable);
        }
        ChildProcess::spawn(command, self.plane.dir().join(format!("{name}.log")))
    }

    /// Runs kubectl as the administrator, in the workspace's root, with our plugin installed.
    pub(super) async fn kubectl(&self, arguments: &[&str]) -> Result<()> {
        let mut command = Command::new(&self.kubectl);
        command
            .current_dir(workspace::root())
            .env("PATH", &self.plugin_folder)
            // kubectl takes no flag before a plugin's name.
            .env("KUBECONFIG", self.kubeconfig())
            .env("KUBECACHEDIR", self.plane.dir().join("kubectl-cache"))
            .args(arguments);
        let mut kubectl = self.spawn("kubectl", &mut command)?;
        let status = kubectl.wait().await?;
        ensure!(status.success(), "kubectl ended with {status}:\n{}", kubectl.log_tail());
        Ok(())
    }

    /// Also fails if a process has ended.
    pub(super) async fn observe(&mut self) -> Result<ClusterView> {
        self.ensure_running()?;
        let view = ClusterView::take(self.plane.client(), &self.cloud);
        (tokio::time::timeout(Duration::from_secs(30), view).await)
            .context("the cluster does not answer")?
    }

    /// Resolves when a process has ended.
    pub(super) async fn failure(&mut self) -> Error {
        loop {
            if let Err(error) = self.ensure_running() {
                return error;
            }
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }

    /// Leaves the logs in place, and adds to `error` where they are.
    pub(super) fn keep_logs(&mut self, error: Error) -> Error {
        self.plane.keep_dir();
        anyhow!("{error:#}\nThe logs are in {}", self.plane.dir().display())
    }

    pub(super) fn kubeconfig(&self) -> PathBuf {
        self.plane.kubeconfig(User::Admin)
    }

    fn ensure_running(&mut self) -> Result<()> {
        self.plane.ensure_running()?;
        self.processes.iter_mut().try_for_each(ChildProcess::ensure_running)
    }
}
