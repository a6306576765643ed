//! The two programs as processes: flags, start-up, leadership, credentials, health and metrics.

mod addresses;
mod credentials;
mod dependencies;
mod dry_run_pod;
mod gardener;
mod leadership;
mod log;
mod metrics;
mod shared_target;
mod startup;

use std::path::Path;
use std::process::Command;

use mcm_e2e::prelude::*;
use mcm_sim::control_plane::is_allowed;

/// A program with no arguments, and an environment that names no cluster and no proxy.
fn bare_command(controller: Binary, home: &Path) -> Result<Command> {
    let mut command = Command::new(own_program(&controller.to_string())?);
    command.env_clear().env("HOME", home);
    Ok(command)
}
