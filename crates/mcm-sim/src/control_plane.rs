//! A real Kubernetes control plane on loopback, made to be started once per test.
//!
//! ```no_run
//! use mcm_sim::control_plane::{ControlPlane, User};
//!
//! # async fn example() -> anyhow::Result<()> {
//! let plane = ControlPlane::builder().start().await?;
//! plane.install_crds().await?;
//! plane.grant_control_role("shoot").await?;
//! let kubeconfig = plane.kubeconfig(User::Control);
//! // Run a controller with that kubeconfig, then:
//! assert!(plane.audit_log()?.iter().all(|request| request.code != 403));
//! # Ok(())
//! # }
//! ```

mod audit;
mod components;
mod crds;
mod credentials;
mod rbac;
mod restore;
#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use k8s_openapi::api::core::v1::Namespace;
use kube::api::{ObjectMeta, PostParams};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Api, Client, Config};
use tempfile::TempDir;

use crate::process::ChildProcess;
use crate::programs::Programs;
pub use audit::{AuditEntry, AuditReader};
use components::Components;
pub use crds::read_crds;
use credentials::PlaneCredentials;
pub use credentials::User;
pub use rbac::is_allowed;
pub use restore::{ApiServer, EtcdSnapshot};

/// Chooses what a [`ControlPlane`] consists of.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct ControlPlaneBuilder {
    controller_manager: bool,
    controller_manager_flags: Vec<String>,
    scheduler: bool,
    issues_credentials: bool,
}

impl ControlPlaneBuilder {
    /// Also runs kube-controller-manager, with the controllers for workloads, disruption budgets,
    /// node health, namespaces and garbage collection.
    pub fn controller_manager(mut self) -> Self {
        self.controller_manager = true;
        self
    }

    /// Also runs kube-controller-manager, and passes it `flag` after the usual ones.
    pub fn controller_manager_flag(mut self, flag: impl Into<String>) -> Self {
        self.controller_manager_flags.push(flag.into());
        self.controller_manager()
    }

    /// Also runs kube-controller-manager, and issues credentials as a cluster of kubeadm's does:
    /// certificates for kubelets, and the tokens in the Secrets of service accounts.
    pub fn issuing_credentials(mut self) -> Self {
        self.issues_credentials = true;
        self.controller_manager()
    }

    pub fn scheduler(mut self) -> Self {
        self.scheduler = true;
        self
    }

    /// Starts everything and waits until it is ready.
    pub async fn start(self) -> Result<ControlPlane> {
        // rustls picks no provider by itself once any dependency enables a second one.
        #[allow(deprecated, reason = "post-quantum key exchange is of no use on loopback")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let programs = tokio::task::spawn_blocking(Programs::find).await??;
        let folder = TempDir::with_prefix("mcm-").context("cannot make a temporary folder")?;
        let dir = folder.path();
        let components =
            Components::prepare(programs, dir, self.controller_manager, self.issues_credentials)?;
        let url = components.api_server_url();
        let credentials = components.credentials();
        for user in User::ALL {
            credentials.write_kubeconfig(user, &url, &kubeconfig_path(dir, user))?;
        }
        let client = credentials.client(User::Admin, &url)?;

        let etcd = Some(components.start_etcd().await?);
        let mut plane = ControlPlane {
            api_server: Some(components.start_api_server().await?),
            others: Vec::new(),
            etcd,
            controller_manager: self.controller_manager.then_some(self.controller_manager_flags),
            scheduler: self.scheduler,
            components,
            client,
            folder,
        };
        plane.start_others().await?;
        // The API server makes these too, but may report that it is ready before it has.
        plane.create_namespace("default").await?;
        plane.create_namespace("kube-system").await?;
        Ok(plane)
    }
}

/// etcd and kube-apiserver, and optionally kube-controller-manager and kube-scheduler. Dropping it
/// ends them.
pub struct ControlPlane {
    // In the order of dropping: the processes go before their ports and their folder.
    api_server: Option<ChildProcess>,
    others: Vec<ChildProcess>,
    etcd: Option<ChildProcess>,
    /// The flags of kube-controller-manager, if it runs.
    controller_manager: Option<Vec<String>>,
    scheduler: bool,
    components: Components,
    client: Client,
    folder: TempDir,
}

impl ControlPlane {
    /// Without further choices, only etcd and kube-apiserver are started.
    pub fn builder() -> ControlPlaneBuilder {
        ControlPlaneBuilder::default()
    }

    /// The folder with the logs (`*.log`) and credentials. Callers may add their own files.
    pub fn dir(&self) -> &Path {
        self.folder.path()
    }

    /// Leaves the folder in place when this is dropped, so that its logs can be read.
    pub fn keep_dir(&mut self) {
        self.folder.disable_cleanup(true);
    }

    /// The API server's address, `https://127.0.0.1:PORT`.
    pub fn url(&self) -> String {
        self.components.api_server_url()
    }

    /// The administrator's client. It does not retry refused requests.
    pub fn client(&self) -> Client {
        self.client.clone()
    }

    pub fn client_as(&self, user: User) -> Result<Client> {
        self.credentials().client(user, &self.url())
    }

    /// The kubeconfig of `user`. Like Gardener's, it embeds the CA and names a `tokenFile`.
    pub fn kubeconfig(&self, user: User) -> PathBuf {
        kubeconfig_path(self.dir(), user)
    }

    /// Writes another kubeconfig for `user`, which reaches the API server through `server_url`.
    pub fn kubeconfig_via(&self, user: User, server_url: &str) -> Result<PathBuf> {
        let suffix = server_url.replace(|c: char| !c.is_ascii_alphanumeric(), "-");
        let path = self.dir().join(format!("{}-via-{suffix}.kubeconfig", user.name()));
        self.credentials().write_kubeconfig(user, server_url, &path)?;
        Ok(path)
    }

    /// The certificate of the cluster's authority, in PEM.
    pub fn authority_file(&self) -> &Path {
        &self.credentials().authority_certificate
    }

    /// The file from which the kubeconfigs of `user` read their token.
    pub fn token_file(&self, user: User) -> PathBuf {
        self.credentials().token_file(user)
    }

    /// Creates a namespace, unless it exists.
    pub async fn create_namespace(&self, name: &str) -> Result<()> {
        let metadata = ObjectMeta { name: Some(name.to_owned()), ..ObjectMeta::default() };
        let namespace = Namespace { metadata, ..Namespace::default() };
        let created = Api::all(self.client()).create(&PostParams::default(), &namespace).await;
        tolerate(409, created).map(drop).with_context(|| format!("cannot create namespace {name}"))
    }

    /// Installs this project's CRDs and waits until they are served.
    pub async fn install_crds(&self) -> Result<()> {
        crds::install(&self.client, &mcm_api::crds()).await
    }

    /// Installs the CRDs in the YAML files of `dir` and waits until they are served.
    pub async fn install_crds_from(&self, dir: &Path) -> Result<()> {
        crds::install(&self.client, &read_crds(dir)?).await
    }

    /// Creates `namespace` and gives [`User::Control`] exactly what Gardener grants there.
    pub async fn grant_control_role(&self, namespace: &str) -> Result<()> {
        self.create_namespace(namespace).await?;
        rbac::grant_control(&self.client, namespace).await
    }

    /// Gives [`User::Target`] exactly what Gardener grants in the cluster of the Nodes.
    pub async fn grant_target_roles(&self) -> Result<()> {
        rbac::grant_target(&self.client).await
    }

    /// Every request that [`User::Control`] and [`User::Target`] have made so far, oldest first.
    ///
    /// The API server may record a request a moment after it has answered it.
    pub fn audit_log(&self) -> Result<Vec<AuditEntry>> {
        let mut reader = self.audit_reader()?;
        std::iter::from_fn(|| reader.next_entry().transpose()).collect()
    }

    /// Reads the same requests one by one, and those that are still to come.
    pub fn audit_reader(&self) -> Result<AuditReader> {
        AuditReader::open(self.dir())
    }

    /// Kills the API server. Its port stays reserved and etcd keeps the data.
    pub fn stop_api_server(&mut self) {
        self.api_server = None;
    }

    /// Starts the API server on its old port, killing it first if it still runs.
    pub async fn restart_api_server(&mut self) -> Result<()> {
        self.stop_api_server();
        self.api_server = Some(self.components.start_api_server().await?);
        Ok(())
    }

    /// Gives `user` a new token, and returns a client with the old one. The API server knows only
    /// the old token until it is restarted, and from then on only the new one.
    pub fn rotate_token(&self, user: User) -> Result<Client> {
        self.credentials().rotate(user, &self.url())
    }

    /// Fails, quoting its log, if a component has ended without being asked to.
    pub fn ensure_running(&mut self) -> Result<()> {
        let servers = self.api_server.iter_mut().chain(&mut self.etcd);
        servers.chain(&mut self.others).try_for_each(ChildProcess::ensure_running)
    }

    async fn start_others(&mut self) -> Result<()> {
        let admin = self.kubeconfig(User::Admin);
        if let Some(flags) = &self.controller_manager {
            self.others.push(self.components.start_controller_manager(&admin, flags).await?);
        }
        if self.scheduler {
            self.others.push(self.components.start_scheduler(&admin).await?);
        }
        Ok(())
    }

    fn credentials(&self) -> &PlaneCredentials {
        self.components.credentials()
    }
}

/// Reads a kubeconfig for a client that neither retries nor asks a proxy of the environment.
pub async fn read_config(kubeconfig: &Path) -> Result<Config> {
    let unusable = || format!("cannot use the kubeconfig {}", kubeconfig.display());
    let file = Kubeconfig::read_from(kubeconfig).with_context(unusable)?;
    let config = Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await;
    let mut config = config.with_context(unusable)?;
    (config.default_retry, config.proxy_url) = (false, None);
    Ok(config)
}

fn kubeconfig_path(dir: &Path, user: User) -> PathBuf {
    dir.join(format!("{}.kubeconfig", user.name()))
}

/// Polls until the API server has caught up with one of our writes.
async fn wait_until<F>(what: &str, mut holds: impl FnMut() -> F) -> Result<()>
where
    F: Future<Output = kube::Result<bool>>,
{
    let started = Instant::now();
    loop {
        let outcome = holds().await;
        if matches!(outcome, Ok(true)) {
            return Ok(());
        }
        if started.elapsed() > Duration::from_secs(120) {
            outcome.with_context(|| format!("gave up waiting until {what}"))?;
            bail!("gave up waiting until {what}");
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

/// Turns the HTTP status `code` into `None`, such as 404 for what is deleted already.
pub fn tolerate<T>(code: u16, result: kube::Result<T>) -> kube::Result<Option<T>> {
    match result {
        Err(kube::Error::Api(status)) if status.code == code => Ok(None),
        result => result.map(Some),
    }
}
