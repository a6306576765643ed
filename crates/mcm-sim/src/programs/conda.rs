//! Installs the programs from conda-forge.

use std::path::Path;
use std::process::Command;

use anyhow::Result;

use super::{KUBERNETES_VERSION, installer};

/// The fastest first. All take the same arguments.
pub(super) const INSTALLERS: [&str; 3] = ["micromamba", "mamba", "conda"];

/// conda-forge has no later one.
const ETCD_VERSION: &str = "3.4.16";

pub(super) fn install(conda: &Path, prefix: &Path) -> Result<()> {
    let name = conda.display();
    eprintln!("Installing etcd and Kubernetes {KUBERNETES_VERSION} with {name}, once");
    let mut command = Command::new(conda);
    command
        .args(["create", "--yes", "--quiet", "--override-channels", "--channel", "conda-forge"])
        .arg("--prefix")
        .arg(prefix)
        .arg(format!("kubernetes-server={KUBERNETES_VERSION}"))
        .arg(format!("kubernetes-client={KUBERNETES_VERSION}"))
        .arg(format!("etcd={ETCD_VERSION}"));
    installer::run(&mut command)
}
