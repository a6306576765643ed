//! The command line of each component, and how to tell that it is ready.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::audit;
use super::credentials::{PlaneCredentials, User};
use crate::process::{ChildProcess, Port};
use crate::programs::{Executable, Programs};

/// Every API that is served costs time at start-up. No test uses these.
const UNUSED_APIS: &str =
    "autoscaling/v1=false,autoscaling/v2=false,flowcontrol.apiserver.k8s.io/v1=false";

/// Volumes are left out, because the simulated kubelets attach and detach their own.
const CONTROLLERS: &str = "daemonset,deployment,disruption,garbagecollector,job,namespace,\
    nodelifecycle,podgc,replicaset,replicationcontroller,statefulset,taint-eviction-controller";

/// Those that turn bootstrap tokens into certificates, and fill the Secrets of service accounts.
const ISSUING_CONTROLLERS: &str =
    "bootstrapsigner,csrapproving,csrsigning,root-ca-cert-publisher,serviceaccount-token";

pub(super) struct Components {
    programs: Programs,
    dir: PathBuf,
    credentials: PlaneCredentials,
    has_controller_manager: bool,
    issues_credentials: bool,
    etcd_port: Port,
    etcd_peer_port: Port,
    api_server_port: Port,
    controller_manager_port: Port,
    scheduler_port: Port,
}

impl Components {
    pub(super) fn prepare(
        programs: Programs,
        dir: &Path,
        has_controller_manager: bool,
        issues_credentials: bool,
    ) -> Result<Self> {
        Ok(Self {
            programs,
            dir: dir.to_owned(),
            credentials: PlaneCredentials::generate(dir)?,
            has_controller_manager,
            issues_credentials,
            etcd_port: Port::reserve()?,
            etcd_peer_port: Port::reserve()?,
            api_server_port: Port::reserve()?,
            controller_manager_port: Port::reserve()?,
            scheduler_port: Port::reserve()?,
        })
    }

    pub(super) fn credentials(&self) -> &PlaneCredentials {
        &self.credentials
    }

    pub(super) fn api_server_url(&self) -> String {
        https_url(&self.api_server_port)
    }

    fn etcd_url(&self) -> String {
        format!("http://127.0.0.1:{}", self.etcd_port)
    }

    fn etcd_peer_url(&self) -> String {
        format!("http://127.0.0.1:{}", self.etcd_peer_port)
    }

    pub(super) async fn save_snapshot(&self, file: &Path) -> Result<()> {
        let mut command = self.command(Executable::Etcdctl);
        command
            .arg(format!("--endpoints={}", self.etcd_url()))
            .args(["snapshot", "save"])
            .arg(file);
        self.run_etcdctl(&mut command).await
    }

    /// Replaces the data of etcd, which must not be running.
    pub(super) async fn restore_snapshot(&self, file: &Path) -> Result<()> {
        std::fs::remove_dir_all(self.dir.join("etcd")).context("cannot remove the data of etcd")?;
        let mut command = self.command(Executable::Etcdctl);
        // From etcd 3.6 on, only etcdutl can restore.
        let etcdutl = self.programs.path(Executable::Etcdctl).with_file_name("etcdutl");
        if etcdutl.is_file() {
            command = Command::new(etcdutl);
            command.current_dir(&self.dir).env_clear();
        }
        command
            .args(["snapshot", "restore", "--data-dir=etcd"])
            .arg(format!("--initial-advertise-peer-urls={}", self.etcd_peer_url()))
            .arg(format!("--initial-cluster=default={}", self.etcd_peer_url()))
            .arg(file);
        self.run_etcdctl(&mut command).await
    }

    async fn run_etcdctl(&self, command: &mut Command) -> Result<()> {
        let mut process = ChildProcess::spawn(command, self.dir.join("etcdctl.log"))?;
        let status = process.wait().await?;
        ensure!(status.success(), "etcdctl ended with {status}:\n{}", process.log_tail());
        Ok(())
    }

    pub(super) async fn start_etcd(&self) -> Result<ChildProcess> {
        let peer_url = self.etcd_peer_url();
        let mut command = self.command(Executable::Etcd);
        command
            .args(["--data-dir=etcd", "--unsafe-no-fsync"])
            // The history of thousands of machines outgrows the default of 2 GiB.
            .arg("--quota-backend-bytes=8589934592")
            // The only member elects itself, after one election timeout.
            .args(["--heartbeat-interval=20", "--election-timeout=100"])
            .arg(format!("--listen-client-urls={}", self.etcd_url()))
            .arg(format!("--advertise-client-urls={}", self.etcd_url()))
            .arg(format!("--listen-peer-urls={peer_url}"))
            .arg(format!("--initial-advertise-peer-urls={peer_url}"))
            .arg(format!("--initial-cluster=default={peer_url}"));
        if cfg!(target_arch = "aarch64") {
            // Before 3.5, etcd refuses to run on Arm without this.
            command.env("ETCD_UNSUPPORTED_ARCH", "arm64");
        }
        self.start(Executable::Etcd, &mut command, &self.etcd_url(), "/health").await
    }

    pub(super) async fn start_api_server(&self) -> Result<ChildProcess> {
        let credentials = &self.credentials;
        let mut command = self.serving_command(Executable::KubeApiserver, &self.api_server_port);
        command
            .arg(format!("--etcd-servers={}", self.etcd_url()))
            .args(["--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none"])
            .arg("--service-cluster-ip-range=10.96.0.0/24")
            .arg("--enable-bootstrap-token-auth")
            .arg(path_flag("token-auth-file", &credentials.token_table))
            .arg("--service-account-issuer=https://kubernetes.default.svc")
            .arg(path_flag("service-account-key-file", &credentials.verifying_key))
            .arg(path_flag("service-account-signing-key-file", &credentials.signing_key))
            .arg("--enable-priority-and-fairness=false")
            .args(["--max-requests-inflight=0", "--max-mutating-requests-inflight=0"])
            .arg("--disable-admission-plugins=ServiceAccount")
            .args(audit::prepare(&self.dir)?);
        if self.issues_credentials {
            command
                .args([
                    "--authorization-mode=Node,RBAC",
                    "--enable-admission-plugins=NodeRestriction",
                ])
                .arg(path_flag("client-ca-file", &credentials.authority_certificate))
                .arg("--allow-privileged")
                .arg(format!("--runtime-config={UNUSED_APIS}"));
        } else {
            command
                .arg("--authorization-mode=RBAC")
                .arg(format!("--runtime-config={UNUSED_APIS},certificates.k8s.io/v1=false"));
        }
        if !self.has_controller_manager {
            // Nothing would lift the taint that this puts on new Nodes.
            command.arg("--disable-admission-plugins=TaintNodesByCondition");
        }
        self.start(Executable::KubeApiserver, &mut command, &self.api_server_url(), "/readyz").await
    }

    pub(super) async fn start_controller_manager(
        &self,
        kubeconfig: &Path,
        flags: &[String],
    ) -> Result<ChildProcess> {
        let (program, port) = (Executable::KubeControllerManager, &self.controller_manager_port);
        let mut command = self.serving_command(program, port);
        command
            .args([&path_flag("kubeconfig", kubeconfig), "--leader-elect=false"])
            .args(["--kube-api-qps=200", "--kube-api-burst=400"])
            .arg(format!("--controllers={CONTROLLERS}"));
        if self.issues_credentials {
            let credentials = &self.credentials;
            command
                .arg(format!("--controllers={ISSUING_CONTROLLERS}"))
                .arg(path_flag("cluster-signing-cert-file", &credentials.authority_certificate))
                .arg(path_flag("cluster-signing-key-file", &credentials.authority_key))
                .arg(path_flag("root-ca-file", &credentials.authority_certificate))
                .arg(path_flag("service-account-private-key-file", &credentials.signing_key));
        }
        command.args(flags);
        self.start(program, &mut command, &https_url(port), "/healthz").await
    }

    pub(super) async fn start_scheduler(&self, kubeconfig: &Path) -> Result<ChildProcess> {
        let (program, port) = (Executable::KubeScheduler, &self.scheduler_port);
        let mut command = self.serving_command(program, port);
        command.args([&path_flag("kubeconfig", kubeconfig), "--leader-elect=false"]);
        self.start(program, &mut command, &https_url(port), "/readyz").await
    }

    fn command(&self, program: Executable) -> Command {
        let mut command = Command::new(self.programs.path(program));
        // Settings such as ETCD_* or KUBERNETES_SERVICE_HOST are meant for some other cluster.
        // Collecting garbage less often makes the start much cheaper.
        command.current_dir(&self.dir).env_clear().env("GOGC", "400");
        // With thousands of Nodes, that much garbage would not fit into memory.
        command.env("GOMEMLIMIT", "6GiB");
        command
    }

    fn serving_command(&self, program: Executable, port: &Port) -> Command {
        let mut command = self.command(program);
        command
            .args(["--bind-address=127.0.0.1", "--profiling=false"])
            .arg(format!("--secure-port={port}"))
            .arg(path_flag("tls-cert-file", &self.credentials.serving_certificate))
            .arg(path_flag("tls-private-key-file", &self.credentials.serving_key));
        command
    }

    async fn start(
        &self,
        program: Executable,
        command: &mut Command,
        url: &str,
        probe_path: &str,
    ) -> Result<ChildProcess> {
        let client = self.credentials.client(User::Admin, url)?;
        let probe = http::Request::get(probe_path).body(Vec::new())?;
        let mut process = ChildProcess::spawn(command, self.dir.join(format!("{program}.log")))?;
        let is_ready = || async { client.request_text(probe.clone()).await.is_ok() };
        process.wait_until_ready(is_ready).await?;
        Ok(process)
    }
}

fn https_url(port: &Port) -> String {
    format!("https://127.0.0.1:{port}")
}

fn path_flag(name: &str, path: &Path) -> String {
    format!("--{name}={}", path.display())
}
