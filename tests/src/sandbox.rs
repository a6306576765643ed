//! Runs a program with a root file system of its own, without privileges, under bubblewrap.

use std::fs;
use std::path::Path;
use std::process::{Command, ExitStatus};

use crate::prelude::*;

/// Only the network is the machine's. The root is read-only, and there is no `/sys`.
pub struct Sandbox(Command);

impl Sandbox {
    /// `id` is the user and the group inside. Mount points are made in `root`.
    pub fn new(root: &Path, id: u64) -> Result<Self> {
        let mut bwrap = Command::new(Programs::find_tool(Executable::Bwrap)?);
        bwrap.env_clear().args(["--unshare-all", "--unshare-user", "--share-net", "--as-pid-1"]);
        bwrap.args(["--cap-drop", "ALL", "--uid", &id.to_string(), "--gid", &id.to_string()]);
        bwrap.arg("--bind").arg(root).arg("/");
        // As a container runtime has them.
        bwrap.args(["--proc", "/proc", "--dev", "/dev", "--tmpfs", "/dev/shm"]);
        Ok(Self(bwrap))
    }

    pub fn mount(&mut self, outside: impl AsRef<Path>, inside: impl AsRef<Path>) -> &mut Self {
        self.0.arg("--ro-bind").args([outside.as_ref(), inside.as_ref()]);
        self
    }

    pub fn mount_writable(&mut self, outside: &Path, inside: &str) -> &mut Self {
        self.0.arg("--bind").arg(outside).arg(inside);
        self
    }

    pub fn env(&mut self, name: &str, value: &str) -> &mut Self {
        self.0.args(["--setenv", name, value]);
        self
    }

    /// Starts the program as process 1, in the working directory `folder`.
    pub fn spawn(mut self, folder: &str, words: &[String], log: &Path) -> Result<ChildProcess> {
        self.0.args(["--remount-ro", "/dev", "--remount-ro", "/", "--chdir", folder, "--"]);
        ChildProcess::spawn(self.0.args(words), log)
    }

    /// Sends SIGTERM to the program in a sandbox, since bubblewrap passes no signal on.
    pub async fn terminate(sandbox: &mut ChildProcess) -> Result<ExitStatus> {
        sandbox.ensure_running()?;
        let id = sandbox.id();
        let program = fs::read_to_string(format!("/proc/{id}/task/{id}/children"))?;
        output_of(Command::new("sh").args(["-c", r#"kill -TERM "$0""#, program.trim()]))?;
        sandbox.wait().await
    }
}

/// What the command prints. If it fails, the error has that too.
pub fn output_of(command: &mut Command) -> Result<String> {
    let output = command.output().with_context(|| format!("cannot run {command:?}"))?;
    let [out, err] = [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
    ensure!(output.status.success(), "{out}{err}");
    Ok(out.into_owned())
}
