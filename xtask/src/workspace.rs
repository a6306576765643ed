//! Where the workspace is, and how to run cargo in it.

use std::env;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

/// The program of tests/system. It finds the programs under test beside itself.
pub const SYSTEM_TESTS: &str = "mcm-system-tests";

pub fn root() -> &'static Path {
    let xtask = Path::new(env!("CARGO_MANIFEST_DIR"));
    xtask.parent().unwrap_or(xtask)
}

/// A cargo command that runs in the workspace's root. `arguments` is split at spaces.
pub fn cargo(arguments: &str) -> Command {
    let mut command = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    command.current_dir(root()).args(arguments.split(' '));
    // `cargo run` set these for xtask. Some build scripts watch them, and would run again.
    // A build outside the checkout must also do without our choice of a Kubernetes version.
    for (name, _) in env::vars_os() {
        let text = name.to_string_lossy();
        if ["CARGO_PKG_", "CARGO_MANIFEST_", "K8S_OPENAPI_"].iter().any(|it| text.starts_with(it)) {
            command.env_remove(name);
        }
    }
    command
}

/// The programs that a build has made.
pub struct Binaries(Vec<PathBuf>);

impl Binaries {
    pub fn command(&self, name: &str) -> Result<Command> {
        let path = self.0.iter().find(|path| path.ends_with(name));
        path.map(Command::new).with_context(|| format!("the build made no {name}"))
    }

    /// Cargo adds a hash to the name of a test target's program.
    pub fn test_command(&self, target: &str) -> Result<Command> {
        let is_it = |path: &&PathBuf| {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            name.rsplit_once('-').is_some_and(|(stem, _hash)| stem == target)
        };
        let path = self.0.iter().find(is_it);
        path.map(Command::new).with_context(|| format!("the build made no test {target}"))
    }
}

/// Builds the binaries of the default members.
pub fn build_binaries() -> Result<Binaries> {
    build("--bins")
}

/// Builds the programs that `selection` names, and learns from cargo where they are.
pub fn build(selection: &str) -> Result<Binaries> {
    let arguments = format!("build {selection} --message-format=json-render-diagnostics");
    let messages = output(&mut cargo(&arguments))?;
    let executable = |line| {
        let message: serde_json::Value = serde_json::from_str(line).ok()?;
        message.get("executable")?.as_str().map(PathBuf::from)
    };
    Ok(Binaries(messages.lines().filter_map(executable).collect()))
}

/// Runs a command on our terminal, and fails if it does.
pub fn run(command: &mut Command) -> Result<()> {
    output(command.stdout(Stdio::inherit())).map(drop)
}

/// Returns what a command prints, and fails if the command does.
pub fn output(command: &mut Command) -> Result<String> {
    let program = Path::new(command.get_program()).file_name().unwrap_or_default();
    let words: Vec<_> = [program].into_iter().chain(command.get_args()).collect();
    let line = words.join(" ".as_ref()).to_string_lossy().into_owned();
    let output = command
        .stderr(Stdio::inherit())
        .output()
        .with_context(|| format!("cannot run `{line}`"))?;
    ensure!(output.status.success(), "`{line}` ended with {}", output.status);
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    /// Cargo cannot exclude from the default members, so a new crate has to be listed among them.
    #[test]
    fn only_the_aws_crates_are_no_default_members() {
        let metadata = output(&mut cargo("metadata --no-deps --format-version=1")).unwrap();
        let metadata: Value = serde_json::from_str(&metadata).unwrap();
        let list = |key: &str| metadata[key].as_array().unwrap().iter();
        let is_left_out =
            |package: &&Value| !list("workspace_default_members").any(|id| *id == package["id"]);
        let left_out = list("packages").filter(is_left_out);
        let mut names: Vec<_> = left_out.filter_map(|package| package["name"].as_str()).collect();
        names.sort_unstable();
        assert_eq!(names, ["machine-controller-aws", "mcm-provider-aws"]);
    }
}
