//! Development tasks, run as `cargo xtask TASK`.

mod bridge;
mod build_provider;
mod ci;
mod crds;
mod docs;
mod guide;
mod images;
mod test;

use std::env;
use std::os::unix::process::CommandExt;
use std::process::ExitCode;

use anyhow::{Context, Result};
use xtask::cli::{self, DevTask};
use xtask::workspace::{self, cargo};

fn main() -> ExitCode {
    cli::main(|task| match task {
        DevTask::Test { filter, all } => test::run(filter.as_deref(), all),
        DevTask::Simulate(options) => {
            let mut simulation = cargo("run --profile simulation --package mcm-seeded-test --");
            workspace::run(simulation.args(options.arguments))
        }
        DevTask::BuildProvider(options) => build_provider::run(&options),
        DevTask::Images(options) => images::run(&options),
        DevTask::Ci => ci::run(),
        DevTask::Docs { check } => docs::run(check, &workspace::build_binaries()?),
        DevTask::Crds { check, compare } => crds::run(check, compare.as_deref()),
        DevTask::Demo { .. }
        | DevTask::Playground { .. }
        | DevTask::Interop(_)
        | DevTask::Chaos(_)
        | DevTask::InstallCheck(_)
        | DevTask::Bench(_) => exec_system_test(),
    })
}

/// Replaces this process by tests/system, so that signals reach the test and it can clean up.
fn exec_system_test() -> Result<()> {
    let mut test = workspace::build_binaries()?.command(workspace::SYSTEM_TESTS)?;
    Err(test.args(env::args_os().skip(1)).exec()).context("cannot run the system test")
}
