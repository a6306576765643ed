//! `cargo xtask simulate`.

use anyhow::Result;
use xtask::cli::SimulateOptions;
use xtask::workspace::{self, cargo};

pub(crate) fn run(options: &SimulateOptions) -> Result<()> {
    let mut simulation = cargo("run --profile simulation --package mcm-seeded-test --");
    workspace::run(simulation.args(&options.arguments))
}
