//! Unpacks promtool from the distribution's package, since conda-forge's Prometheus lacks it.
//!
//! This needs no root, and changes nothing outside the given folder.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};

use super::installer;

pub(super) const INSTALLERS: [&str; 1] = ["apt-get"];

pub(super) fn install(apt_get: &Path, prefix: &Path) -> Result<()> {
    eprintln!("Fetching promtool with {}, once", apt_get.display());
    fs::create_dir_all(prefix.join("bin"))?;
    let scratch = tempfile::tempdir_in(prefix)?;
    let scratch = scratch.path();
    fs::create_dir_all(scratch.join("lists/partial"))?;
    let apt = |arguments: &[&str]| {
        let mut command = Command::new(apt_get);
        command.arg("-o").arg(format!("Dir::State::Lists={}/lists", scratch.display()));
        command.arg("-o").arg(format!("Dir::Cache={}", scratch.display()));
        installer::run(command.args(arguments).current_dir(scratch))
    };
    // One broken source fails the update, and the others may still have the package.
    let updated = apt(&["update"]);
    // Only later distributions have a package of its own.
    apt(&["download", "promtool"])
        .or_else(|_| apt(&["download", "prometheus"]))
        .or_else(|error| updated.and(Err(error)))?;

    let mut files = fs::read_dir(scratch)?.flatten().map(|entry| entry.path());
    let package = files.find(|path| path.extension().is_some_and(|extension| extension == "deb"));
    let package = package.context("apt-get has downloaded no package")?;
    let mut unpack = Command::new(apt_get.with_file_name("dpkg-deb"));
    installer::run(unpack.arg("--extract").arg(package).arg(scratch.join("root")))?;
    fs::rename(scratch.join("root/usr/bin/promtool"), prefix.join("bin/promtool"))
        .context("the distribution's package has no promtool")
}
