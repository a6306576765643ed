//! `cargo xtask ci`: every check, the quick ones first.

use std::process::Command;

use anyhow::{Context, Result, ensure};
use mcm_sim::programs::{Executable, Programs};
use xtask::workspace::{self, Binaries, cargo};

use crate::crds;

/// Any of these in the core's dependencies would let it do I/O.
const IMPURE_CRATES: [&str; 3] = ["tokio", "hyper", "kube-client"];

type CiCheck = fn() -> Result<()>;

const CHECKS: &[(&str, CiCheck)] = &[
    ("formatting", || workspace::run(&mut cargo("fmt --all --check"))),
    ("workflows", check_workflows),
    ("generated CRDs", crds::check),
    ("compatibility of the CRDs", compare_with_upstream),
    ("purity of the core", check_core_is_pure),
    ("lints", || workspace::run(&mut cargo("clippy --workspace --all-targets -- -D warnings"))),
    ("lints of the bridge's tests", || {
        workspace::run(&mut cargo("clippy --workspace --test bridge -- -D warnings"))
    }),
    ("documentation", build_documentation),
    ("generated references", || crate::docs::run(true, &build_everything()?)),
    ("tests", || workspace::run(&mut cargo("xtask test --all"))),
    ("recovery from chaos", || system_test("chaos --duration 40s --seed 1")),
    ("demo", || system_test("demo")),
    // Last, since it replaces the programs in the target folder, whose dependencies it reuses.
    ("installation", || system_test("install-check --target-dir target")),
];

pub(crate) fn run() -> Result<()> {
    for (name, check) in CHECKS {
        println!("==> {name}");
        check().with_context(|| format!("the check of the {name} failed"))?;
    }
    println!("All checks passed");
    Ok(())
}

/// The build of `cargo xtask test --all`. Any other selection of packages gives the dependencies
/// other features, and compiles them again.
fn build_everything() -> Result<Binaries> {
    workspace::build("--workspace --bins --tests")
}

/// Runs the programs that the tests have used. Asking cargo for them would compile most of them
/// again, since the build outside the checkout has made k8s-openapi look stale.
fn system_test(arguments: &str) -> Result<()> {
    let mut test = Command::new(std::env::current_exe()?.with_file_name(workspace::SYSTEM_TESTS));
    workspace::run(test.args(arguments.split(' ')).current_dir(workspace::root()))
}

fn check_workflows() -> Result<()> {
    let mut actionlint = Command::new(Programs::find_tool(Executable::Actionlint)?);
    // By itself it finds the workflows only in a git checkout.
    for entry in std::fs::read_dir(workspace::root().join(".github/workflows"))? {
        actionlint.arg(entry?.path());
    }
    workspace::run(actionlint.current_dir(workspace::root()))
}

fn compare_with_upstream() -> Result<()> {
    match xtask::upstream::beside_checkout().map(|dir| dir.join("crds")).filter(|dir| dir.is_dir())
    {
        Some(dir) => crds::compare(&dir),
        None => {
            println!("Not compared: there is no copy of Gardener's CRDs beside this checkout");
            Ok(())
        }
    }
}

fn check_core_is_pure() -> Result<()> {
    let tree = workspace::output(&mut cargo("tree -e normal -p mcm-core --prefix none"))?;
    let impure = impure_crates(&tree);
    ensure!(impure.is_empty(), "mcm-core depends on {}", impure.join(", "));
    println!("mcm-core depends on none of {}", IMPURE_CRATES.join(", "));
    Ok(())
}

fn impure_crates(tree: &str) -> Vec<&'static str> {
    let is_listed = |name: &&str| tree.lines().any(|line| line.split(' ').next() == Some(name));
    IMPURE_CRATES.into_iter().filter(is_listed).collect()
}

fn build_documentation() -> Result<()> {
    let mut command = cargo("doc --workspace --no-deps --document-private-items");
    workspace::run(command.env("RUSTDOCFLAGS", "-D warnings"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn impure_crates_are_known_by_their_whole_name() {
        let pure = "mcm-core v0.1.0 (/src/tokio/core)\nkube-core v5.3.0\nhyperloglog v1.0.0\n";
        assert!(impure_crates(pure).is_empty());
        let impure = format!("{pure}kube-client v5.3.0\ntokio v1.48.0 (*)\n");
        assert_eq!(impure_crates(&impure), ["tokio", "kube-client"]);
    }
}
