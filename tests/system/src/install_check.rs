//! `cargo xtask install-check`: installs the last commit's programs as a user would, outside the
//! checkout, and runs them.

mod smoke_test;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use mcm_e2e::prelude::*;
use xtask::cli::InstallCheckOptions;
use xtask::workspace::{self, cargo, root};

/// Each is the name of a package and of its program.
const PROGRAMS: [&str; 4] =
    ["machine-controller", "machineset-controller", "kubectl-mcm", "mcm-conformance"];
const AWS_PROGRAM: &str = "machine-controller-aws";

pub(crate) fn run(options: &InstallCheckOptions) -> Result<()> {
    ensure!(root().join(".git").exists(), "the check needs a git checkout to install from");
    let outside = tempfile::tempdir()?;
    let outside = outside.path();
    // A clone, so that a commit made meanwhile changes nothing.
    let clone = outside.join("clone");
    workspace::run(Command::new("git").args(["clone", "--quiet"]).arg(root()).arg(&clone))?;
    let packages = package(&clone, &outside.join("packages"))?;
    let commit =
        workspace::output(Command::new("git").args(["rev-parse", "HEAD"]).current_dir(&clone))?;
    fs::remove_dir_all(&clone)?;

    // Not the clone's URL, for each of which cargo would keep a copy.
    let url = format!("file://{}", root().display());
    check("git", outside, options, |install, name| {
        install.args(["--git", &url, "--rev", commit.trim(), name]);
        Ok(())
    })?;
    check("the packaged crates", outside, options, |install, name| {
        let own = packages.iter().find(|package| package.name == name);
        let own = own.with_context(|| format!("{name} is not published"))?;
        install.arg("--path").arg(&own.folder);
        // These stand in for the registry, which does not have this version of our crates.
        let lock = fs::read_to_string(own.folder.join("Cargo.lock"))?;
        let is_needed = |it: &&Package| it.name != name && lock.contains(&format!("{:?}", it.name));
        for Package { name, folder } in packages.iter().filter(is_needed) {
            let path = Value::from(folder.to_string_lossy());
            install.arg("--config").arg(format!("patch.crates-io.{name}.path={path}"));
        }
        Ok(())
    })
}

/// An unpacked `.crate` file.
struct Package {
    name: String,
    folder: PathBuf,
}

/// Packages every crate that may be published, and unpacks it into `folder`.
fn package(clone: &Path, folder: &Path) -> Result<Vec<Package>> {
    let metadata =
        workspace::output(cargo("metadata --no-deps --format-version=1").current_dir(clone))?;
    let metadata: Value = serde_json::from_str(&metadata)?;
    let crates: Vec<_> = (metadata["packages"].as_array().into_iter().flatten())
        .filter(|package| package["publish"].is_null())
        .filter_map(|package| package["name"].as_str().zip(package["version"].as_str()))
        .collect();

    let mut packaging = cargo("package --no-verify --no-metadata --locked --target-dir");
    packaging.arg(folder).args(crates.iter().flat_map(|(name, _)| ["--package", name]));
    workspace::run(packaging.current_dir(clone))?;

    let unpack = |(name, version): (&str, &str)| {
        // -m: the archive's own dates are so old that an earlier build would pass for current.
        let mut tar = Command::new("tar");
        tar.arg("-xzmf").arg(format!("package/{name}-{version}.crate"));
        workspace::run(tar.current_dir(folder))?;
        Ok(Package { name: name.to_owned(), folder: folder.join(format!("{name}-{version}")) })
    };
    crates.into_iter().map(unpack).collect()
}

/// Installs each program from the source that `name_source` adds to the command, and tries them.
fn check(
    source: &str,
    outside: &Path,
    options: &InstallCheckOptions,
    name_source: impl Fn(&mut Command, &str) -> Result<()>,
) -> Result<()> {
    let (started, prefix) = (Instant::now(), tempfile::tempdir_in(outside)?);
    let bin = prefix.path().join("bin");
    // Apart from the usual one, whose programs the builds would replace.
    let target_dir =
        options.target_dir.clone().unwrap_or_else(|| root().join("target/install-check"));
    let target_dir = std::path::absolute(target_dir)?;
    for name in PROGRAMS.into_iter().chain(options.aws.then_some(AWS_PROGRAM)) {
        println!("==> {name} from {source}");
        let mut install = cargo("install --locked --config profile.dev.debug=false");
        install.args((!options.release).then_some("--debug"));
        install.arg("--target-dir").arg(&target_dir).arg("--root").arg(prefix.path());
        name_source(&mut install, name)?;
        workspace::run(install.env("CARGO_INCREMENTAL", "0").current_dir(outside))?;

        let version = workspace::output(Command::new(bin.join(name)).arg("--version"))?;
        let expected = env!("CARGO_PKG_VERSION");
        ensure!(version.contains(expected), "{name} --version prints {version:?}, not {expected}");
    }
    (tokio::runtime::Runtime::new()?.block_on(smoke_test::run_a_machine(&bin)))
        .with_context(|| format!("the controllers from {source} run no machine"))?;
    println!("The programs from {source} work ({} s)", started.elapsed().as_secs());
    Ok(())
}
