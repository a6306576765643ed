//! Development tasks, run as `cargo xtask TASK`.

mod bench;
mod bridge;
mod chaos;
mod ci;
mod crds;
mod demo;
mod docs;
mod guide;
mod install_check;
mod interop;
mod moto;
mod simulate;
mod test;
mod workspace;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;

/// Development tasks. Each one sets up what it needs.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Show machines joining, healing, rolling and going away, on a local cluster
    Demo {
        /// Skip the teardown, and keep the cluster running until Ctrl-C
        #[arg(long)]
        keep: bool,
    },
    /// Run the unit, documentation and end-to-end tests
    Test {
        /// Run only the tests whose name contains this
        filter: Option<String>,
        /// Also run the tests that need more than Rust, or a long build
        #[arg(long)]
        all: bool,
    },
    /// Check that our controllers and Gardener's can replace each other, and work as a pair
    Interop(interop::Options),
    /// Roll deployments while controllers are killed and the API server and the cloud misbehave
    Chaos(chaos::Options),
    /// Run both controllers through generated histories of faults, on a virtual clock
    #[command(disable_help_flag = true)]
    Simulate(simulate::Options),
    /// Install the programs of the last commit from git and from packaged crates, and run them
    InstallCheck(install_check::Options),
    /// Measure the time, CPU, memory and requests that a pool's life costs
    Bench(bench::Options),
    /// Run every check that a change must pass
    Ci,
    /// Generate the manual's tables of flags and metrics from the programs
    Docs {
        /// Write nothing, and fail if a table is stale
        #[arg(long)]
        check: bool,
    },
    /// Generate deploy/crds from the API types
    Crds {
        /// Write nothing, and fail if deploy/crds is stale
        #[arg(long)]
        check: bool,
        /// Write nothing, and fail if the CRDs in DIR differ from ours in more than descriptions
        #[arg(long, value_name = "DIR")]
        compare: Option<PathBuf>,
    },
}

fn main() -> ExitCode {
    let outcome = match Task::parse() {
        Task::Demo { keep } => demo::run(keep),
        Task::Test { filter, all } => test::run(filter.as_deref(), all),
        Task::Interop(options) => interop::run(&options),
        Task::Chaos(options) => chaos::run(&options),
        Task::Simulate(options) => simulate::run(&options),
        Task::InstallCheck(options) => install_check::run(&options),
        Task::Bench(options) => bench::run(&options),
        Task::Ci => ci::run(),
        Task::Docs { check } => docs::run(check),
        Task::Crds { check, compare } => crds::run(check, compare.as_deref()),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
