//! One process of a controller.

use std::path::PathBuf;
use std::process::ExitStatus;
use std::sync::Arc;

use http::Request;
use mcm_provider_remote::Endpoint;
use mcm_sim::process::Signal;
use parking_lot::Mutex;

use crate::MetricsPage;
use crate::prelude::*;
use crate::waiting::POLL_PERIOD;

const HTTP_TIMEOUT: Duration = Duration::from_secs(30);

/// A handle on one process of a controller, which may have ended.
#[derive(Clone, Debug)]
pub struct Replica {
    pub controller: Binary,
    state: Arc<Mutex<ReplicaState>>,
}

#[derive(Debug)]
struct ReplicaState {
    process: ChildProcess,
    port: Port,
    may_end: bool,
}

impl Replica {
    pub(crate) fn new(controller: Binary, process: ChildProcess, port: Port) -> Self {
        let state = ReplicaState { process, port, may_end: false };
        Self { controller, state: Arc::new(Mutex::new(state)) }
    }

    pub fn id(&self) -> u32 {
        self.state.lock().process.id()
    }

    pub fn log(&self) -> Result<String> {
        self.state.lock().process.log()
    }

    pub(crate) fn log_path(&self) -> PathBuf {
        self.state.lock().process.log_path().to_owned()
    }

    /// Sends a signal, such as `STOP` or `CONT`.
    pub fn signal(&self, signal: Signal) -> Result<()> {
        self.state.lock().process.signal(signal)
    }

    /// Ends it with SIGKILL. Fails if it had died by itself.
    pub fn kill(&self) -> Result<()> {
        self.ensure_no_unexpected_exit()?;
        self.expect_exit();
        self.state.lock().process.kill();
        Ok(())
    }

    /// Sends SIGTERM and waits for its end.
    pub async fn stop(&self) -> Result<ExitStatus> {
        self.ensure_no_unexpected_exit()?;
        self.signal(Signal::TERM)?;
        self.wait_for_exit().await
    }

    /// From now on its end is no failure of the test.
    pub fn expect_exit(&self) {
        self.state.lock().may_end = true;
    }

    /// Waits until it ends by itself.
    pub async fn wait_for_exit(&self) -> Result<ExitStatus> {
        self.expect_exit();
        let started = Instant::now();
        loop {
            if let Some(status) = self.state.lock().process.exit_status()? {
                return Ok(status);
            }
            ensure!(started.elapsed() < DEADLINE, "{} does not end", self.controller);
            tokio::time::sleep(POLL_PERIOD).await;
        }
    }

    /// Whether it has ended because it lost its Lease. Fails if it has ended for another reason.
    pub fn has_lost_its_lease(&self) -> Result<bool> {
        if !self.has_ended() {
            return Ok(false);
        }
        let log = self.log()?;
        let last_lines: Vec<_> = log.lines().rev().take(20).collect();
        let is_lost = last_lines.iter().any(|line| line.contains("lost the Lease"));
        ensure!(is_lost, "{} has ended: {last_lines:#?}", self.controller);
        Ok(true)
    }

    pub(crate) fn has_ended(&self) -> bool {
        matches!(self.state.lock().process.exit_status(), Ok(Some(_)))
    }

    pub(crate) fn ensure_no_unexpected_exit(&self) -> Result<()> {
        let mut state = self.state.lock();
        if state.may_end { Ok(()) } else { state.process.ensure_running() }
    }

    /// The status and body of a `GET` on its HTTP port.
    pub async fn http_get(&self, path: &str) -> Result<(u16, String)> {
        let port = self.state.lock().port.number();
        let answer = http_get(port, path).await;
        answer.with_context(|| format!("{} does not answer on {path}", self.controller))
    }

    pub async fn healthz(&self) -> Result<u16> {
        Ok(self.http_get("/healthz").await?.0)
    }

    pub async fn metrics(&self) -> Result<MetricsPage> {
        let (status, text) = self.http_get("/metrics").await?;
        ensure!(status == 200, "/metrics of {} answers {status}: {text}", self.controller);
        Ok(MetricsPage(text))
    }
}

/// What replicas that run with `--dry-run` have logged that they would do.
pub fn planned_actions(replicas: &[Replica]) -> Result<Vec<String>> {
    let log: String = replicas.iter().map(Replica::log).collect::<Result<_>>()?;
    // A message that could pass for fields is in quotes.
    let starts = ["] dry run: ", "] \"dry run: "];
    let actions = log.lines().filter_map(|line| starts.iter().find_map(|it| line.split_once(it)));
    Ok(actions.map(|(_, action)| action.to_owned()).collect())
}

/// The status and body of a `GET` on a loopback port.
pub async fn http_get(port: u16, path: &str) -> Result<(u16, String)> {
    let endpoint: Endpoint = format!("http://127.0.0.1:{port}").parse()?;
    let exchange = endpoint.exchange(Request::get(path).body(Default::default())?, usize::MAX);
    let reply = tokio::time::timeout(HTTP_TIMEOUT, exchange).await??;
    Ok((reply.status().as_u16(), String::from_utf8_lossy(reply.body()).into_owned()))
}
