//! Installs the programs from conda-forge.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Result, ensure};
use tempfile::NamedTempFile;

use super::KUBERNETES_VERSION;
use crate::process::Process;

/// The fastest first. All take the same arguments.
pub(super) const INSTALLERS: [&str; 3] = ["micromamba", "mamba", "conda"];

/// conda-forge has no later one.
const ETCD_VERSION: &str = "3.4.16";

pub(super) fn install(installer: &Path, prefix: &Path) -> Result<()> {
    let name = installer.display();
    eprintln!("Installing etcd and Kubernetes {KUBERNETES_VERSION} with {name}, once");
    let mut command = Command::new(installer);
    command
        .args(["create", "--yes", "--quiet", "--override-channels", "--channel", "conda-forge"])
        .arg("--prefix")
        .arg(prefix)
        .arg(format!("kubernetes-server={KUBERNETES_VERSION}"))
        .arg(format!("kubernetes-client={KUBERNETES_VERSION}"))
        .arg(format!("etcd={ETCD_VERSION}"));
    let log = NamedTempFile::new()?;
    // As a `Process`, it cannot go on writing to the cache after our lock has ended with us.
    let mut process = Process::spawn(&mut command, log.path())?;
    loop {
        if let Some(status) = process.exit_status()? {
            ensure!(status.success(), "{name} ended with {status}:\n{}", process.log_tail());
            return Ok(());
        }
        std::thread::sleep(Duration::from_millis(50));
    }
}
