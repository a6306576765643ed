//! Runs a provider as a child of the controller.

use std::ffi::OsString;
use std::fs::Permissions;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use rustix::process::{Pid, Signal, getpgrp, getpid, kill_process, kill_process_group};
use tempfile::TempDir;

use crate::Endpoint;

const SOCKET_NAME: &str = "provider.sock";
/// A container runtime mounts this writable, also under a read-only root. An abstract socket would
/// need no folder, but any process in the pod could take its name and receive the credentials.
const SHARED_MEMORY: &str = "/dev/shm";
const GUARD_ARGUMENT: &str = "guard-provider";
const POLL_PERIOD: Duration = Duration::from_millis(50);
/// What is left of the 5 s that a stop may take, after the controller's own part and a margin.
const TIME_TO_END: Duration = Duration::from_secs(1);
/// A provider that has run for this long resets the back-off.
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
const BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(250))
    .with_max_delay(LONGEST_PAUSE)
    .without_max_times();

/// Keeps a provider's program running, with `MCM_PROVIDER_ENDPOINT` set to a socket in a private
/// folder under `TMPDIR`, or else under `/dev/shm`. A program that ends is started again, after a
/// pause that doubles up to 30 s.
///
/// Dropping this sends the provider SIGTERM, and within a second SIGKILL to its process group.
/// If this process is killed instead, a second child does the latter. That guard is the current
/// program, whose `main` must therefore begin with [`Supervisor::guard_if_asked`].
#[derive(Debug)]
pub struct Supervisor {
    endpoint: Endpoint,
    stop: Sender<()>,
    thread: Option<JoinHandle<()>>,
}

/// [`Supervisor::start`] has failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StartError {
    /// There is no place for the socket.
    #[error("cannot make a folder for the provider's socket; set TMPDIR to a writable one: {0}")]
    Folder(String),
    /// The provider's program cannot be run.
    #[error("cannot start the provider {path}: {1}", path = .0.display())]
    Program(PathBuf, io::Error),
    /// The guard or the supervising thread cannot be run.
    #[error("cannot watch over the provider: {0}")]
    Watch(io::Error),
}

impl Supervisor {
    /// If this process was started as a provider's guard, does that job and never returns.
    pub fn guard_if_asked() {
        let arguments: Vec<_> = std::env::args_os().skip(1).collect();
        let [argument, folder] = arguments.as_slice() else { return };
        if argument != GUARD_ARGUMENT || getpgrp() != getpid() {
            return;
        }
        // Nothing is ever written. The pipe closes when the controller ends, in whatever way.
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        let _ = std::fs::remove_file(Path::new(folder).join(SOCKET_NAME));
        let _ = std::fs::remove_dir(folder);
        let _ = kill_process_group(getpid(), Signal::KILL);
        std::process::exit(1);
    }

    /// Starts `program`. A name without a slash is looked up in `PATH`.
    pub fn start(
        program: impl Into<PathBuf>,
        arguments: Vec<OsString>,
    ) -> Result<Self, StartError> {
        let launcher = ProviderLauncher::new(program.into(), arguments)?;
        let (endpoint, first) = (launcher.endpoint.clone(), launcher.launch()?);
        let (stop, stopped) = mpsc::channel();
        let thread = thread::Builder::new().spawn(move || launcher.supervise(first, &stopped));
        Ok(Self { endpoint, stop, thread: Some(thread.map_err(StartError::Watch)?) })
    }

    /// Where the provider was told to listen.
    pub fn endpoint(&self) -> &Endpoint {
        &self.endpoint
    }
}

impl Drop for Supervisor {
    fn drop(&mut self) {
        let _ = self.stop.send(());
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

struct ProviderLauncher {
    program: PathBuf,
    arguments: Vec<OsString>,
    guard_program: PathBuf,
    folder: TempDir,
    endpoint: Endpoint,
}

impl ProviderLauncher {
    fn new(program: PathBuf, arguments: Vec<OsString>) -> Result<Self, StartError> {
        let (folder, endpoint) = private_folder(&std::env::temp_dir()).or_else(|first| {
            let second = private_folder(Path::new(SHARED_MEMORY));
            second.map_err(|second| StartError::Folder(format!("{first}; {second}")))
        })?;
        let guard_program = std::env::current_exe().map_err(StartError::Watch)?;
        Ok(Self { program, arguments, guard_program, folder, endpoint })
    }

    fn launch(&self) -> Result<RunningProvider, StartError> {
        // A provider that has crashed leaves its socket, and not every one would replace it.
        let _ = std::fs::remove_file(self.folder.path().join(SOCKET_NAME));
        let mut guard = Command::new(&self.guard_program);
        guard.arg(GUARD_ARGUMENT).arg(self.folder.path()).stdin(Stdio::piped()).process_group(0);
        let group = ProcessGroup { guard: guard.spawn().map_err(StartError::Watch)? };
        let provider = Command::new(&self.program)
            .args(&self.arguments)
            .env("MCM_PROVIDER_ENDPOINT", self.endpoint.to_string())
            .env_remove("MCM_PROVIDER_COMMAND")
            .stdin(Stdio::null())
            .process_group(group.id().as_raw_nonzero().get())
            .spawn()
            .map_err(|cause| StartError::Program(self.program.clone(), cause))?;
        let (program, id) = (self.program.display(), provider.id());
        let flags = flag_names(&self.arguments);
        tracing::info!("started the provider {program}{flags} as process {id}");
        Ok(RunningProvider { provider, _group: group })
    }

    fn supervise(self, first: RunningProvider, stopped: &Receiver<()>) {
        let sleep_unless_stopped =
            |wait| stopped.recv_timeout(wait) == Err(RecvTimeoutError::Timeout);
        let (mut launched, mut backoff) = (Ok(first), BACKOFF.build());
        loop {
            let begun = Instant::now();
            let cause = match launched {
                Ok(mut running) => loop {
                    if let Some(status) = running.status() {
                        break format!("the provider ended with {status}");
                    }
                    if !sleep_unless_stopped(POLL_PERIOD) {
                        return running.end();
                    }
                },
                Err(error) => StartError::to_string(&error),
            };
            let pause = next_pause(&mut backoff, begun.elapsed());
            tracing::warn!("{cause}; it is started again in {}", humantime::format_duration(pause));
            if !sleep_unless_stopped(pause) {
                return;
            }
            launched = self.launch();
        }
    }
}

/// A new folder that only this user can enter, and a socket in it.
fn private_folder(parent: &Path) -> Result<(TempDir, Endpoint), String> {
    let mut folder = tempfile::Builder::new();
    folder.prefix("mcm-").permissions(Permissions::from_mode(0o700));
    let folder = folder.tempdir_in(parent).map_err(|error| error.to_string())?;
    let url = format!("unix://{}", folder.path().join(SOCKET_NAME).display());
    Ok((folder, url.parse().map_err(|error| format!("{url}: {error}"))?))
}

/// The flags for the log, without their values, which may be secret.
fn flag_names(arguments: &[OsString]) -> String {
    let flags = arguments.iter().filter_map(|it| it.to_str()).filter(|it| it.starts_with("--"));
    let names = flags.filter_map(|flag| flag.split(['=', ' ']).next());
    names.flat_map(|name| [" ", name]).collect()
}

fn next_pause(backoff: &mut ExponentialBackoff, ran_for: Duration) -> Duration {
    if ran_for >= LONGEST_PAUSE {
        *backoff = BACKOFF.build();
    }
    backoff.next().unwrap_or(LONGEST_PAUSE)
}

struct RunningProvider {
    provider: Child,
    _group: ProcessGroup,
}

impl RunningProvider {
    fn status(&mut self) -> Option<ExitStatus> {
        self.provider.try_wait().ok().flatten()
    }

    /// The provider has not been reaped, so its id is still its own.
    fn end(mut self) {
        let _ = kill_process(Pid::from_child(&self.provider), Signal::TERM);
        let begun = Instant::now();
        while self.status().is_none() {
            if begun.elapsed() >= TIME_TO_END {
                return tracing::warn!("the provider has not ended after SIGTERM, and is killed");
            }
            thread::sleep(POLL_PERIOD);
        }
    }
}

impl Drop for RunningProvider {
    fn drop(&mut self) {
        // Both fail only if the provider is gone already.
        let _ = self.provider.kill();
        let _ = self.provider.wait();
    }
}

/// The provider and its descendants. The guard leads the group and is reaped last, so the group's
/// id cannot be reused by another process.
struct ProcessGroup {
    guard: Child,
}

impl ProcessGroup {
    fn id(&self) -> Pid {
        Pid::from_child(&self.guard)
    }
}

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        let _ = kill_process_group(self.id(), Signal::KILL);
        // Waiting closes the pipe, which a guard that is being killed must not act on.
        let _pipe = self.guard.stdin.take();
        let _ = self.guard.wait();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_double_up_to_a_limit_and_start_over_after_a_good_run() {
        let mut backoff = BACKOFF.build();
        let mut pause_after = |seconds| next_pause(&mut backoff, Duration::from_secs(seconds));
        let want = [250, 500, 1000, 2000, 4000, 8000, 16000, 30000, 30000];
        assert_eq!(want.map(|_| pause_after(1).as_millis()), want);
        assert_eq!(pause_after(60).as_millis(), 250);
    }
}
