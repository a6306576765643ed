use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use http::{Request, header};
use mcm_provider_remote::Endpoint;
use serde::de::DeserializeOwned;

use super::control::{self, ControlCommand};
use super::{CallRecord, Fault, FaultId, Host, Rpc, Settings, Totals, VmRecord};
use crate::process::ChildProcess;

const TIMEOUT: Duration = Duration::from_secs(60);

/// Inspects and disturbs a running cloud. VMs are addressed by the name of their machine.
#[derive(Clone, Debug)]
pub struct CloudClient {
    endpoint: Endpoint,
}

impl CloudClient {
    pub fn new(endpoint: Endpoint) -> Self {
        Self { endpoint }
    }

    /// Starts `mcm-sim` with its socket and its log in `folder`, and waits until it answers.
    pub async fn spawn(mcm_sim: &mut Command, folder: &Path) -> Result<(ChildProcess, Self)> {
        let endpoint = format!("unix://{}", folder.join("cloud.sock").display());
        let client = Self::new(endpoint.parse()?);
        mcm_sim.args(["--listen", &endpoint]);
        let mut process = ChildProcess::spawn(mcm_sim, folder.join("mcm-sim.log"))?;
        process.wait_until_ready(|| async { client.totals().await.is_ok() }).await?;
        Ok((process, client))
    }

    /// Where the cloud listens, for drivers too.
    pub fn endpoint(&self) -> &Endpoint {
        &self.endpoint
    }

    /// The VMs that exist, listed or not, by the name of their machine.
    pub async fn vms(&self) -> Result<Vec<VmRecord>> {
        self.send(ControlCommand::Vms).await
    }

    /// The machine's oldest VM.
    pub async fn vm(&self, machine: &str) -> Result<Option<VmRecord>> {
        Ok(self.vms().await?.into_iter().find(|vm| vm.machine == machine))
    }

    /// How many VMs were made and deleted.
    pub async fn totals(&self) -> Result<Totals> {
        self.send(ControlCommand::Totals).await
    }

    /// [`Totals::created`] and [`Totals::deleted`].
    pub async fn created_and_deleted(&self) -> Result<(usize, usize)> {
        self.totals().await.map(|totals| (totals.created, totals.deleted))
    }

    /// Restarts every kubelet, as is done after a restore of etcd. It registers a lost Node again.
    pub async fn restart_kubelets(&self) -> Result<()> {
        self.send(ControlCommand::RestartKubelets).await
    }

    /// Every driver call so far, oldest first.
    pub async fn calls(&self) -> Result<Vec<CallRecord>> {
        self.send(ControlCommand::Calls).await
    }

    /// The calls of one kind about `machine`, which is empty for a listing.
    pub async fn calls_about(&self, call: Rpc, machine: &str) -> Result<Vec<CallRecord>> {
        let mut calls = self.calls().await?;
        calls.retain(|it| it.call == call && it.machine == machine);
        Ok(calls)
    }

    /// Changes the settings. Of two changes at the same time, one may be lost.
    pub async fn configure(&self, change: impl FnOnce(&mut Settings)) -> Result<()> {
        let mut settings = self.send(ControlCommand::Settings).await?;
        change(&mut settings);
        self.send(ControlCommand::SetSettings(settings)).await
    }

    /// How the machine's VM behaves.
    pub async fn host(&self, machine: &str) -> Result<Host> {
        self.send(ControlCommand::Host { machine: machine.to_owned() }).await
    }

    /// Changes how the machine's VM behaves. Of two changes at the same time, one may be lost.
    pub async fn change_host(&self, machine: &str, change: impl FnOnce(&mut Host)) -> Result<()> {
        let mut host = self.host(machine).await?;
        change(&mut host);
        self.send(ControlCommand::SetHost { machine: machine.to_owned(), host }).await
    }

    /// Lets a VM join that was kept out.
    pub async fn let_in(&self, machine: &str) -> Result<()> {
        self.change_host(machine, |host| host.joins = true).await
    }

    /// Lets one of a machine's several VMs join.
    pub async fn let_in_vm(&self, provider_id: &str) -> Result<()> {
        self.send(ControlCommand::LetInVm { provider_id: provider_id.to_owned() }).await
    }

    /// Ends the time for which [`Effect::ListedLate`](super::Effect::ListedLate) hides any VM.
    pub async fn reveal_all(&self) -> Result<()> {
        self.send(ControlCommand::RevealAll).await
    }

    /// Makes the machine's kubelet stop doing anything.
    pub async fn silence(&self, machine: &str) -> Result<()> {
        self.change_host(machine, |host| host.silent = true).await
    }

    /// Silences every VM of the class at once, and each new one before it can join.
    pub async fn cut_network(&self, class: &str) -> Result<()> {
        self.send(ControlCommand::SetNetwork { class: class.to_owned(), is_cut: true }).await
    }

    /// Ends the silence of every VM of the class. Those that were made meanwhile join now.
    pub async fn restore_network(&self, class: &str) -> Result<()> {
        self.send(ControlCommand::SetNetwork { class: class.to_owned(), is_cut: false }).await
    }

    /// Makes the machine's kubelet report a condition, such as `Ready` with `False`.
    pub async fn report(&self, machine: &str, condition: &str, status: &str) -> Result<()> {
        self.change_host(machine, |host| host.report(condition, status)).await
    }

    /// Undoes [`silence`](Self::silence) and [`report`](Self::report).
    pub async fn recover(&self, machine: &str) -> Result<()> {
        self.change_host(machine, Host::recover).await
    }

    /// Removes the machine's VM behind the controller's back. Its Node stays.
    pub async fn vanish(&self, machine: &str) -> Result<()> {
        self.send(ControlCommand::Vanish { machine: machine.to_owned() }).await
    }

    /// Adds a VM that no call asked for, and that does not join until it is let in.
    pub async fn plant_orphan(&self, machine: &str) -> Result<VmRecord> {
        self.send(ControlCommand::Plant { machine: machine.to_owned(), joins: false }).await
    }

    /// Adds a VM that no call asked for, and that joins.
    pub async fn plant(&self, machine: &str) -> Result<VmRecord> {
        self.send(ControlCommand::Plant { machine: machine.to_owned(), joins: true }).await
    }

    /// Adds a fault to the calls from now on.
    pub async fn inject(&self, fault: Fault) -> Result<FaultId> {
        self.send(ControlCommand::Inject(fault)).await
    }

    /// The faults that are neither cleared nor used up, oldest first.
    pub async fn faults(&self) -> Result<Vec<(FaultId, Fault)>> {
        self.send(ControlCommand::Faults).await
    }

    /// Ends a fault, and releases the calls that it holds.
    pub async fn clear(&self, fault: FaultId) -> Result<()> {
        self.send(ControlCommand::Clear(Some(fault))).await
    }

    pub async fn clear_faults(&self) -> Result<()> {
        self.send(ControlCommand::Clear(None)).await
    }

    async fn send<T: DeserializeOwned>(&self, command: ControlCommand) -> Result<T> {
        let request = Request::post(control::PATH)
            .header(header::CONTENT_TYPE, "application/json")
            .body(serde_json::to_vec(&command)?.into())?;
        let no_answer = || format!("no answer from the simulated cloud at {}", self.endpoint);
        let reply = tokio::time::timeout(TIMEOUT, self.endpoint.exchange(request, usize::MAX));
        let reply = reply.await.with_context(no_answer)?.with_context(no_answer)?;
        let (status, text) = (reply.status(), String::from_utf8_lossy(reply.body()));
        ensure!(status.is_success(), "the simulated cloud answers {status}: {text}");
        serde_json::from_str(&text).context("the simulated cloud's answer is unreadable")
    }
}
