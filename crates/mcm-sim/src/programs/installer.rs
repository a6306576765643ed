//! Runs a package manager.

use std::process::Command;
use std::time::Duration;

use anyhow::{Result, ensure};
use tempfile::NamedTempFile;

use crate::process::ChildProcess;

pub(super) fn run(command: &mut Command) -> Result<()> {
    let name = command.get_program().display().to_string();
    let log = NamedTempFile::new()?;
    // As a `ChildProcess`, it cannot go on writing to the cache after our lock has ended with us.
    let mut process = ChildProcess::spawn(command, log.path())?;
    loop {
        if let Some(status) = process.exit_status()? {
            ensure!(status.success(), "{name} ended with {status}:\n{}", process.log_tail());
            return Ok(());
        }
        std::thread::sleep(Duration::from_millis(50));
    }
}
