//! The reader's two terminals.

use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;

use mcm_e2e::prelude::*;
use mcm_e2e::sandbox::output_of;
use tempfile::TempDir;

use crate::deploy::manual::docs;

/// Carries the variables from one block of commands to the next.
const VARIABLES: &str = "variables";

/// Another file than the default, so that a developer's own playground may run meanwhile.
const CARGO: &str =
    r#"cargo() { test "$1" = xtask; shift; exec "$0" "$@" --env-file=target/playground.env; }"#;

/// A shell in a folder that is both the reader's home and the checkout.
pub(super) struct ReaderShell(TempDir);

impl ReaderShell {
    pub(super) fn new() -> Result<Self> {
        let home = TempDir::with_prefix("reader's home ")?;
        symlink(docs().join("../deploy"), home.path().join("deploy"))?;
        Ok(Self(home))
    }

    pub(super) fn home(&self) -> &Path {
        self.0.path()
    }

    /// Starts commands that do not end. They keep the test's environment, which finds Kubernetes.
    pub(super) fn start(&self, commands: &str, log: &str) -> Result<ChildProcess> {
        let mut bash = Command::new("bash");
        bash.current_dir(self.home()).args(["-ec", &format!("{CARGO}\n{commands}")]);
        ChildProcess::spawn(bash.arg(own_program("mcm-system-tests")?), self.home().join(log))
    }

    /// What the commands print on both streams. The first that fails ends them.
    pub(super) fn run(&self, commands: &str) -> Result<String> {
        let script = format!(
            "exec 2>&1; touch {VARIABLES}; source ./{VARIABLES}; set -a\n{commands}\n\
             export -p >{VARIABLES}"
        );
        let mut bash = Command::new("bash");
        bash.env_clear().env("PATH", std::env::var("PATH")?).env("HOME", self.home());
        output_of(bash.current_dir(self.home()).args(["-euo", "pipefail", "-c", &script]))
    }

    pub(super) fn variable(&self, name: &str) -> Result<String> {
        self.run(&format!(r#"printf %s "${name}""#))
    }
}
