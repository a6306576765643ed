//! Installs the programs from conda-forge.

use std::path::Path;
use std::process::Command;

use anyhow::Result;

use super::{KUBERNETES_VERSION, installer};

/// The fastest first. All take the same arguments.
pub(super) const INSTALLERS: [&str; 3] = ["micromamba", "mamba", "conda"];

/// conda-forge has no later version of etcd.
const ETCD_VERSION: &str = "3.4.16";

pub(super) fn install_kubernetes(conda: &Path, prefix: &Path) -> Result<()> {
    let name = conda.display();
    eprintln!("Installing etcd and Kubernetes {KUBERNETES_VERSION} with {name}, once");
    let packages = [
        format!("kubernetes-server={KUBERNETES_VERSION}"),
        format!("kubernetes-client={KUBERNETES_VERSION}"),
        format!("etcd={ETCD_VERSION}"),
    ];
    install(conda, prefix, &packages)
}

pub(super) fn install_one(conda: &Path, prefix: &Path, name: &str, version: &str) -> Result<()> {
    eprintln!("Installing {name} {version} with {}, once", conda.display());
    install(conda, prefix, &[format!("{name}={version}")])
}

fn install(conda: &Path, prefix: &Path, packages: &[String]) -> Result<()> {
    let mut command = Command::new(conda);
    command
        .args(["create", "--yes", "--quiet", "--override-channels", "--channel", "conda-forge"])
        .arg("--prefix")
        .arg(prefix)
        .args(packages);
    installer::run(&mut command)
}
