//! The tests that run the whole system for minutes. `cargo xtask` starts them.

mod bench;
mod chaos;
mod demo;
mod install_check;
mod interop;

use std::process::ExitCode;

use xtask::cli::{self, Task};

fn main() -> ExitCode {
    cli::main(|task| match task {
        Task::Demo { keep } => demo::run(keep),
        Task::Interop(options) => interop::run(&options),
        Task::Chaos(options) => chaos::run(&options),
        Task::InstallCheck(options) => install_check::run(&options),
        Task::Bench(options) => bench::run(&options),
        _ => anyhow::bail!("this task is no system test; run it with `cargo xtask`"),
    })
}
