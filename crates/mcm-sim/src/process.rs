//! Child processes that log to a file and never outlive their parent.

mod port;
#[cfg(test)]
mod tests;

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use rustix::process::{Pid, kill_process, kill_process_group};

pub use port::Port;
pub use rustix::process::Signal;

/// Generous, because a loaded machine is slow and a process that dies is noticed at once.
const TIMEOUT: Duration = Duration::from_secs(180);
const POLL_PERIOD: Duration = Duration::from_millis(25);
const TAIL_LINES: usize = 20;

/// A running program. Dropping it kills the program and its descendants.
#[derive(Debug)]
pub struct ChildProcess {
    name: String,
    log_path: PathBuf,
    child: Child,
    group: KillGroup,
}

impl ChildProcess {
    /// Starts `command`, appending its output and errors to the file `log_path`.
    pub fn spawn(command: &mut Command, log_path: impl Into<PathBuf>) -> Result<Self> {
        let log_path = log_path.into();
        let program = PathBuf::from(command.get_program());
        let name = program.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let log = (File::options().create(true).append(true).open(&log_path))
            .with_context(|| format!("cannot open {}", log_path.display()))?;
        let group = KillGroup::new().with_context(|| format!("cannot start sh to watch {name}"))?;
        let child = command
            .stdin(Stdio::null())
            .stdout(log.try_clone()?)
            .stderr(log)
            .process_group(group.id().as_raw_nonzero().get())
            .spawn()
            .with_context(|| format!("cannot start {}", program.display()))?;
        Ok(Self { name, log_path, child, group })
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn log_path(&self) -> &Path {
        &self.log_path
    }

    /// All that the program has written so far.
    pub fn log(&self) -> Result<String> {
        let bytes = fs::read(&self.log_path)
            .with_context(|| format!("cannot read {}", self.log_path.display()))?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }

    /// The last lines of the log, for error messages.
    pub fn log_tail(&self) -> String {
        let log = self.log().unwrap_or_else(|error| format!("{error:#}"));
        let skipped = log.lines().count().saturating_sub(TAIL_LINES);
        log.lines().skip(skipped).collect::<Vec<_>>().join("\n")
    }

    /// How the program ended, or `None` while it runs.
    pub fn exit_status(&mut self) -> Result<Option<ExitStatus>> {
        self.child.try_wait().with_context(|| format!("cannot query {}", self.name))
    }

    /// Fails, quoting the log, if the program has ended.
    pub fn ensure_running(&mut self) -> Result<()> {
        match self.exit_status()? {
            None => Ok(()),
            Some(status) => Err(self.failure(&format!("ended with {status}"))),
        }
    }

    /// Sends a signal, unless the program has ended.
    pub fn signal(&mut self, signal: Signal) -> Result<()> {
        if self.exit_status()?.is_some() {
            return Ok(());
        }
        kill_process(Pid::from_child(&self.child), signal)
            .with_context(|| format!("cannot signal {}", self.name))
    }

    /// Polls `is_ready` until it holds. Fails, quoting the log, if the program ends first or takes
    /// minutes.
    pub async fn wait_until_ready<F>(&mut self, mut is_ready: impl FnMut() -> F) -> Result<()>
    where
        F: Future<Output = bool>,
    {
        let started = Instant::now();
        while started.elapsed() < TIMEOUT {
            self.ensure_running()?;
            if tokio::time::timeout(Duration::from_secs(10), is_ready()).await == Ok(true) {
                return Ok(());
            }
            tokio::time::sleep(POLL_PERIOD.saturating_mul(2)).await;
        }
        Err(self.failure(&format!("is not ready after {TIMEOUT:?}")))
    }

    /// Waits for the program to end by itself. Fails, quoting the log, if that takes minutes.
    pub async fn wait(&mut self) -> Result<ExitStatus> {
        let started = Instant::now();
        while started.elapsed() < TIMEOUT {
            if let Some(status) = self.exit_status()? {
                return Ok(status);
            }
            tokio::time::sleep(POLL_PERIOD).await;
        }
        Err(self.failure(&format!("still runs after {TIMEOUT:?}")))
    }

    /// Sends SIGTERM and waits for the program to end.
    pub async fn terminate(&mut self) -> Result<ExitStatus> {
        self.signal(Signal::TERM)?;
        self.wait().await
    }

    /// Sends SIGKILL to the program and its descendants, and waits for the program to end.
    pub fn kill(&mut self) {
        self.group.kill();
        // Both fail only if the child is gone already.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }

    fn failure(&self, what: &str) -> anyhow::Error {
        anyhow!("{} {what}; {} ends with:\n{}", self.name, self.log_path.display(), self.log_tail())
    }
}

impl Drop for ChildProcess {
    fn drop(&mut self) {
        self.kill();
    }
}

/// A process group that ends when this process does, even if no destructor runs.
///
/// Its leader is a shell that blocks on a pipe from us, and kills the group when the pipe closes.
/// The leader is reaped last, so the group's id cannot be reused while we use it.
#[derive(Debug)]
struct KillGroup {
    leader: Child,
}

impl KillGroup {
    fn new() -> std::io::Result<Self> {
        let leader = Command::new("/bin/sh")
            .args(["-c", "trap '' HUP INT TERM; read line; kill -s KILL 0"])
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()?;
        Ok(Self { leader })
    }

    fn id(&self) -> Pid {
        Pid::from_child(&self.leader)
    }

    fn kill(&self) {
        // Fails only if no member is left.
        let _ = kill_process_group(self.id(), Signal::KILL);
    }
}

impl Drop for KillGroup {
    fn drop(&mut self) {
        self.kill();
        let _ = self.leader.wait();
    }
}
