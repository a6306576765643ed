//! Finds a copy of Gardener's CRDs and samples for the tests.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use crate::workspace::root;

const UPSTREAM_VARIABLE: &str = "MCM_UPSTREAM_DIR";

/// Gardener's own `crds` and `examples`, if a copy lies beside the checkout.
pub fn beside_checkout() -> Option<PathBuf> {
    root().join("../shared/upstream").canonicalize().ok()
}

/// The folder of Gardener's CRDs and samples, if there is one. Says which.
pub fn find() -> Result<Option<PathBuf>> {
    let given = std::env::var_os(UPSTREAM_VARIABLE).filter(|dir| !dir.is_empty());
    let found = given.map(std::path::absolute).transpose()?.or_else(beside_checkout);
    match &found {
        Some(dir) => {
            println!("Using Gardener's CRDs and samples: {UPSTREAM_VARIABLE}={}", dir.display());
        }
        None => println!("Using only our own CRDs and samples: {UPSTREAM_VARIABLE} is not set"),
    }
    Ok(found)
}

pub fn pass_to(tests: &mut Command, dir: Option<&Path>) {
    match dir {
        Some(dir) => tests.env(UPSTREAM_VARIABLE, dir),
        None => tests.env_remove(UPSTREAM_VARIABLE),
    };
}
