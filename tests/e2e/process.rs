//! The two programs as processes: flags, start-up, leadership, credentials, health and metrics.

mod dependencies;
mod gardener;
mod leadership;
mod metrics;
mod startup;

use std::path::Path;
use std::process::Command;

use mcm_e2e::Replica;
use mcm_e2e::prelude::*;

/// A program with no arguments, and an environment that names no cluster and no proxy.
fn bare_command(controller: Binary, home: &Path) -> Result<Command> {
    let test = std::env::current_exe()?;
    let programs = test.ancestors().nth(2).context("the test is in no build folder")?;
    let mut command = Command::new(programs.join(controller.to_string()));
    command.env_clear().env("HOME", home);
    Ok(command)
}

async fn wait_for_readiness(world: &World, replica: &Replica, answer: &str) -> Result<()> {
    let what = format!("/readyz of {} says {answer:?}", replica.controller());
    world.eventually(&what, async || Ok(replica.http_get("/readyz").await?.1 == answer)).await
}
