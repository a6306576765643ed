//! Development tasks, run as `cargo xtask TASK`.

mod bridge;
mod ci;
mod crds;
mod docs;
mod guide;
mod simulate;
mod test;

use std::env;
use std::os::unix::process::CommandExt;
use std::process::ExitCode;

use anyhow::{Context, Result};
use xtask::cli::{self, Task};
use xtask::workspace::cargo;

fn main() -> ExitCode {
    cli::main(|task| match task {
        Task::Test { filter, all } => test::run(filter.as_deref(), all),
        Task::Simulate(options) => simulate::run(&options),
        Task::Ci => ci::run(),
        Task::Docs { check } => docs::run(check),
        Task::Crds { check, compare } => crds::run(check, compare.as_deref()),
        Task::Demo { .. }
        | Task::Interop(_)
        | Task::Chaos(_)
        | Task::InstallCheck(_)
        | Task::Bench(_) => exec_system_test(),
    })
}

/// Replaces this process by tests/system, so that signals reach the test and it can clean up.
fn exec_system_test() -> Result<()> {
    let mut test = cargo("run --quiet --package mcm-system-tests --");
    // Paths among the arguments are relative to the caller's folder.
    test.current_dir(env::current_dir()?).args(env::args_os().skip(1));
    Err(test.exec()).context("cannot run cargo")
}
