//! The parts of a world, and its end.

use std::collections::BTreeMap;
use std::ops::Range;

use mcm_sim::cloud::CloudClient;
use mcm_sim::control_plane::{ApiServer, AuditEntry, EtcdSnapshot};
use mcm_sim::proxy::Proxy;
use parking_lot::Mutex;

use crate::builder::Layout;
use crate::controllers::LaunchOptions;
use crate::prelude::*;

/// The namespace of the Machines. Pods, claims and budgets are in `default`.
pub const NAMESPACE: &str = "shoot--test";

/// One test's control plane, cloud and controllers. Dropping it ends them all.
pub struct World {
    // In the order of dropping: the control planes own the folder that the others use.
    pub(crate) replicas: Mutex<Vec<Replica>>,
    pub(crate) launches: Mutex<BTreeMap<Binary, LaunchOptions>>,
    pub(crate) proxies: BTreeMap<(Binary, User), Proxy>,
    pub(crate) cloud_process: Mutex<ChildProcess>,
    pub(crate) cloud: CloudClient,
    pub(crate) layout: Layout,
    pub(crate) has_controller_manager: bool,
    /// While an API server starts, it refuses requests whose roles it has not read yet.
    pub(crate) restarts: Vec<Range<Timestamp>>,
    pub(crate) finished: bool,
    pub(crate) separate_target: Option<ControlPlane>,
    pub(crate) control: ControlPlane,
}

impl World {
    pub fn cloud(&self) -> &CloudClient {
        &self.cloud
    }

    /// The cluster of the Machines.
    pub fn control(&self) -> &ControlPlane {
        &self.control
    }

    /// The cluster of the Nodes, which is the control cluster unless a separate one was asked for.
    pub fn target(&self) -> &ControlPlane {
        self.separate_target.as_ref().unwrap_or(&self.control)
    }

    /// The proxy between a controller and the control cluster. With one API server, it carries all
    /// of the controller's requests.
    pub fn proxy(&self, controller: Binary) -> Result<&Proxy> {
        (self.proxies.get(&(controller, User::Control)))
            .with_context(|| format!("the world was built without a proxy for {controller}"))
    }

    /// The proxy between a controller and the target cluster.
    pub fn target_proxy(&self, controller: Binary) -> Result<&Proxy> {
        self.proxies.get(&(controller, User::Target)).map_or_else(|| self.proxy(controller), Ok)
    }

    /// Kills the API server of the Nodes.
    pub fn stop_target_api_server(&mut self) {
        self.separate_target.as_mut().unwrap_or(&mut self.control).stop_api_server();
    }

    /// Starts the API server of the Nodes again, killing it first if it runs.
    pub async fn restart_target_api_server(&mut self) -> Result<()> {
        let begun = Timestamp::now();
        self.separate_target.as_mut().unwrap_or(&mut self.control).restart_api_server().await?;
        self.restarts.push(begun..Timestamp::now());
        Ok(())
    }

    /// Restarts that API server with new tokens for the controllers. Returns clients that have
    /// the old ones.
    pub async fn restart_target_api_server_with_new_tokens(&mut self) -> Result<[kube::Client; 2]> {
        self.stop_target_api_server();
        let plane = self.target();
        let retired = [plane.rotate_token(User::Control)?, plane.rotate_token(User::Target)?];
        self.restart_target_api_server().await.map(|()| retired)
    }

    /// Every request of the controllers to either API server, oldest first.
    pub fn audit_log(&self) -> Result<Vec<AuditEntry>> {
        let mut entries = self.control.audit_log()?;
        if let Some(target) = &self.separate_target {
            entries.extend(target.audit_log()?);
        }
        entries.sort_by_key(|entry| entry.received);
        Ok(entries)
    }

    /// The controllers' writes, without those of Events and Leases.
    pub fn writes(&self) -> Result<Vec<AuditEntry>> {
        let mut entries = self.audit_log()?;
        entries.retain(|it| it.is_write() && !matches!(it.resource.as_str(), "events" | "leases"));
        Ok(entries)
    }

    /// Ends the test. Fails if a controller was refused a request, if a log shows a panic or the
    /// cloud credential, or if a process has ended without being asked to.
    pub fn finish(self) -> Result<()> {
        let mut refused = self.audit_log()?;
        refused.retain(|entry| {
            entry.code == 403 && !self.restarts.iter().any(|span| span.contains(&entry.received))
        });
        let refused = refused.iter().map(|entry| format!("{} {}", entry.verb, entry.uri));
        let refused: Vec<_> = refused.take(10).collect();
        ensure!(refused.is_empty(), "Gardener's roles do not allow:\n{}", refused.join("\n"));
        self.finish_despite_refusals()
    }

    /// [`finish`](Self::finish) for a test that takes permissions away.
    pub fn finish_despite_refusals(mut self) -> Result<()> {
        self.ensure_processes_run()?;
        for plane in self.separate_target.iter_mut().chain([&mut self.control]) {
            plane.ensure_running()?;
        }
        for (path, log) in self.logs() {
            let is_panic = |line: &&str| line.contains("panicked at") || line.starts_with("panic:");
            let panics: Vec<_> = log.lines().filter(is_panic).collect();
            ensure!(panics.is_empty(), "{} shows a panic: {}", path.display(), panics.join("\n"));
            ensure!(!log.contains(CREDENTIAL), "{} shows the cloud credential", path.display());
        }
        self.finished = true;
        Ok(())
    }

    pub(crate) fn ensure_processes_run(&self) -> Result<()> {
        self.cloud_process.lock().ensure_running()?;
        self.replicas.lock().iter().try_for_each(Replica::ensure_no_unexpected_exit)
    }

    /// Takes the cluster in which `user` acts back to a snapshot of it. If the API server of the
    /// Nodes is restarted, so are the kubelets.
    pub async fn restore(
        &mut self,
        user: User,
        snapshot: &EtcdSnapshot,
        api_server: ApiServer,
    ) -> Result<()> {
        let has_nodes = user == User::Target || self.separate_target.is_none();
        let target = self.separate_target.as_mut().filter(|_| has_nodes);
        let begun = Timestamp::now();
        target.unwrap_or(&mut self.control).restore(snapshot, api_server).await?;
        self.restarts.push(begun..Timestamp::now());
        if has_nodes && api_server == ApiServer::Restarted {
            self.cloud.restart_kubelets().await?;
        }
        Ok(())
    }
}

impl Drop for World {
    fn drop(&mut self) {
        if self.finished {
            return;
        }
        eprintln!("{}", self.log_tails());
        for plane in self.separate_target.iter_mut().chain([&mut self.control]) {
            plane.keep_dir();
            eprintln!("The test did not finish. Its logs stay in {}", plane.dir().display());
        }
    }
}
