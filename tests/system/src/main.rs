//! The tests that run the whole system for minutes. `cargo xtask` starts them.

mod bench;
mod chaos;
mod demo;
mod install_check;
mod interop;

use std::process::ExitCode;

use xtask::cli::{self, DevTask};

fn main() -> ExitCode {
    cli::main(|task| match task {
        DevTask::Demo { keep } => demo::run(keep),
        DevTask::Playground { env_file } => demo::playground(env_file),
        DevTask::Interop(options) => interop::run(&options),
        DevTask::Chaos(options) => chaos::run(&options),
        DevTask::InstallCheck(options) => install_check::run(&options),
        DevTask::Bench(options) => bench::run(&options),
        _ => anyhow::bail!("this task is no system test; run it with `cargo xtask`"),
    })
}
