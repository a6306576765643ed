//! `kubectl mcm`, always through the real kubectl.

mod conventions;
mod disruption;
mod explain;
mod fleet;
mod history;
mod kubeconfigs;
mod machines;
mod manifests;
mod pause;
mod repairs;
mod rollouts;

use std::process::Stdio;

use mcm_e2e::prelude::*;
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, Command};
use tokio::time::timeout;

const POOL: &str = "pool";

#[derive(Debug)]
struct Ended {
    code: Option<i32>,
    out: String,
    err: String,
}

impl Ended {
    fn succeeded(self) -> Result<Self> {
        ensure!(self.code == Some(0), "{self:?}");
        Ok(self)
    }

    #[track_caller]
    fn assert_fails_with(&self, words: &str) {
        assert!(self.code == Some(1) && self.err.contains(words), "{self:?} lacks {words:?}");
    }
}

/// kubectl with the plugin installed, and with nothing else from the test's environment.
fn kubectl(world: &World, line: &str) -> Result<Command> {
    let plugin = own_program("kubectl-mcm")?;
    let path = std::env::join_paths(plugin.parent().into_iter().chain([world.control().dir()]))?;
    let mut command = Command::new(Programs::find()?.path(Executable::Kubectl));
    command.args(line.split_whitespace()).current_dir(world.control().dir());
    command.env_clear().env("PATH", path).env("HOME", world.control().dir());
    command.env("KUBECONFIG", world.control().kubeconfig(User::Admin));
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
    Ok(command)
}

fn plugin(world: &World, line: &str) -> Result<Command> {
    kubectl(world, &format!("mcm {line} -n {NAMESPACE}"))
}

/// Types `input`, and then ends the input.
async fn finish(mut child: Child, input: &str) -> Result<Ended> {
    if let Some(mut stdin) = child.stdin.take() {
        stdin.write_all(input.as_bytes()).await?;
    }
    let output = timeout(DEADLINE, child.wait_with_output()).await??;
    let (out, err) = (String::from_utf8(output.stdout)?, String::from_utf8(output.stderr)?);
    Ok(Ended { code: output.status.code(), out, err })
}

async fn run(command: &mut Command) -> Result<Ended> {
    finish(command.spawn()?, "").await
}

async fn mcm(world: &World, line: &str) -> Result<Ended> {
    answering(world, line, "").await
}

async fn answering(world: &World, line: &str, input: &str) -> Result<Ended> {
    finish(plugin(world, line)?.spawn()?, input).await
}

/// The output of a command that must succeed.
pub(crate) async fn stdout_of(world: &World, line: &str) -> Result<String> {
    Ok(mcm(world, line).await?.succeeded()?.out)
}

async fn data(world: &World, line: &str) -> Result<Value> {
    Ok(serde_json::from_str(&stdout_of(world, &format!("{line} -o json")).await?)?)
}

/// Starts a command whose output is read while it runs.
fn start(world: &World, line: &str) -> Result<(Child, impl AsyncBufRead + Unpin + use<>)> {
    let mut child = plugin(world, line)?.spawn()?;
    let out = BufReader::new(child.stdout.take().context("no output")?);
    Ok((child, out))
}

async fn read_until(stream: &mut (impl AsyncBufRead + Unpin), words: &str) -> Result<()> {
    let mut seen = String::new();
    while !seen.contains(words) {
        let read = timeout(DEADLINE, stream.read_line(&mut seen)).await;
        ensure!(matches!(read, Ok(Ok(1..))), "{words:?} did not follow {seen:?}");
    }
    Ok(())
}

#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in:\n{text}");
    }
}

async fn vm_of(world: &World, machine: &str) -> Result<String> {
    Ok(world.cloud().vm(machine).await?.context("it has no VM")?.provider_id)
}
