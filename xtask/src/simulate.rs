//! `cargo xtask simulate`.

use std::ffi::OsString;

use anyhow::Result;

use crate::workspace::{self, cargo};

#[derive(clap::Args)]
pub(crate) struct Options {
    /// `--seeds N`, `--from S`, `--seed S` and others, which `--help` lists
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    arguments: Vec<OsString>,
}

pub(crate) fn run(options: &Options) -> Result<()> {
    let mut simulation = cargo("run --profile simulation --package mcm-simulation --");
    workspace::run(simulation.args(&options.arguments))
}
