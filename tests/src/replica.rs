//! One process of a controller.

use std::path::PathBuf;
use std::process::ExitStatus;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use http::Request;
use mcm_provider_remote::Endpoint;
use mcm_sim::process::{ChildProcess, Port, Signal};

use crate::waiting::{DEADLINE, POLL_PERIOD};
use crate::world::lock;
use crate::{Binary, Scrape};

const HTTP_TIMEOUT: Duration = Duration::from_secs(30);

/// A handle on one process of a controller, which may have ended.
#[derive(Clone, Debug)]
pub struct Replica {
    controller: Binary,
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
        Self {
            controller,
            state: Arc::new(Mutex::new(ReplicaState { process, port, may_end: false })),
        }
    }

    /// Which program this is.
    pub fn controller(&self) -> Binary {
        self.controller
    }

    /// The operating system's process id.
    pub fn id(&self) -> u32 {
        lock(&self.state).process.id()
    }

    /// All that it has logged.
    pub fn log(&self) -> Result<String> {
        lock(&self.state).process.log()
    }

    pub(crate) fn log_path(&self) -> PathBuf {
        lock(&self.state).process.log_path().to_owned()
    }

    /// Sends a signal, such as `STOP` or `CONT`.
    pub fn signal(&self, signal: Signal) -> Result<()> {
        lock(&self.state).process.signal(signal)
    }

    /// Ends it with SIGKILL. Fails if it had died by itself.
    pub fn kill(&self) -> Result<()> {
        self.ensure_no_unexpected_exit()?;
        self.expect_exit();
        lock(&self.state).process.kill();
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
        lock(&self.state).may_end = true;
    }

    /// Waits until it ends by itself.
    pub async fn wait_for_exit(&self) -> Result<ExitStatus> {
        self.expect_exit();
        let started = Instant::now();
        loop {
            if let Some(status) = lock(&self.state).process.exit_status()? {
                return Ok(status);
            }
            ensure!(started.elapsed() < DEADLINE, "{} does not end", self.controller);
            tokio::time::sleep(POLL_PERIOD).await;
        }
    }

    pub(crate) fn has_ended(&self) -> bool {
        matches!(lock(&self.state).process.exit_status(), Ok(Some(_)))
    }

    pub(crate) fn ensure_no_unexpected_exit(&self) -> Result<()> {
        let mut state = lock(&self.state);
        if state.may_end { Ok(()) } else { state.process.ensure_running() }
    }

    /// The status and body of a `GET` on its HTTP port.
    pub async fn http_get(&self, path: &str) -> Result<(u16, String)> {
        let endpoint: Endpoint = format!("http://127.0.0.1:{}", lock(&self.state).port).parse()?;
        let exchange = endpoint.exchange(Request::get(path).body(Default::default())?, usize::MAX);
        let failed = || format!("{} does not answer on {path}", self.controller);
        let reply = tokio::time::timeout(HTTP_TIMEOUT, exchange).await;
        let reply = reply.with_context(failed)?.with_context(failed)?;
        Ok((reply.status().as_u16(), String::from_utf8_lossy(reply.body()).into_owned()))
    }

    /// The status of `/healthz`.
    pub async fn healthz(&self) -> Result<u16> {
        Ok(self.http_get("/healthz").await?.0)
    }

    /// Scrapes `/metrics`.
    pub async fn metrics(&self) -> Result<Scrape> {
        let (status, text) = self.http_get("/metrics").await?;
        ensure!(status == 200, "/metrics of {} answers {status}: {text}", self.controller);
        Ok(Scrape(text))
    }
}
