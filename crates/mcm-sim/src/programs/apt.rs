//! Unpacks programs that conda-forge lacks from the distribution's packages.
//!
//! This needs no root, and changes nothing outside the given folder.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};

use super::{Executable, installer};

pub(super) const INSTALLERS: [&str; 1] = ["apt-get"];

pub(super) fn install(
    apt_get: &Path,
    prefix: &Path,
    package: &str,
    optional_package: Option<&str>,
    programs: &[Executable],
) -> Result<()> {
    eprintln!("Fetching {package} with {}, once", apt_get.display());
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
    apt(&["download", package]).or_else(|error| updated.and(Err(error)))?;
    // If the optional package is needed, its lack shows below.
    let _ = optional_package.map(|package| apt(&["download", package]));

    let files: Vec<_> = fs::read_dir(scratch)?.flatten().map(|entry| entry.path()).collect();
    for package in files.iter().filter(|path| path.extension().is_some_and(|it| it == "deb")) {
        let mut unpack = Command::new(apt_get.with_file_name("dpkg-deb"));
        installer::run(unpack.arg("--extract").arg(package).arg(scratch.join("root")))?;
    }
    programs.iter().try_for_each(|program| {
        let unpacked = scratch.join("root/usr/bin").join(program.as_ref());
        fs::rename(unpacked, prefix.join("bin").join(program.as_ref()))
            .with_context(|| format!("the distribution's packages have no {program}"))
    })
}
