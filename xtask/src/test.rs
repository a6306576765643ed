//! `cargo xtask test`.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use mcm_sim::programs::{Program, Programs};

use crate::moto::Moto;
use crate::workspace::{self, cargo};
use crate::{bridge, guide};

const UPSTREAM_VARIABLE: &str = "MCM_UPSTREAM_DIR";
const LEFT_TO_ALL: &[&str] = &[
    "the AWS provider, which needs Python, and 9 GB of memory to compile the SDK",
    "the Go bridge, which needs Go",
    "the provider of docs/providers.md as a crate outside the checkout",
];

pub(crate) fn run(filter: Option<&str>, all: bool) -> Result<()> {
    if all {
        bridge::require_go()?;
    }
    // The tests find the programs for themselves. Installing them now shows the progress.
    let programs = Programs::find()?;
    for program in Program::ALL {
        println!("Using {}", programs.path(program).display());
    }
    for tool in Program::TOOLS {
        println!("Using {}", Programs::find_tool(tool)?.display());
    }

    let members = if all { " --workspace" } else { "" };
    let mut tests = cargo(&format!("test{members} --no-fail-fast --"));
    let moto = all.then(Moto::start).transpose()?;
    if let Some(moto) = &moto {
        moto.serve(&mut tests);
    }
    tests.args(filter);
    let upstream = find_upstream()?;
    name_upstream(&mut tests, upstream.as_deref());

    // With the tests, so that dependencies get the same features as below and are compiled once.
    workspace::run(&mut cargo(&format!("build{members} --bins --tests")))?;
    let mut outcome = workspace::run(&mut tests);
    if upstream.is_some() {
        let mut samples = cargo(&format!("test{members} --test round_trip -- --ignored"));
        name_upstream(samples.args(filter), upstream.as_deref());
        outcome = outcome.and(workspace::run(&mut samples));
    }
    if !all {
        println!("Left to `cargo xtask test --all`:\n- {}", LEFT_TO_ALL.join("\n- "));
        return outcome;
    }
    outcome.and(bridge::test(filter)).and(guide::build_outside())
}

/// The folder of Gardener's CRDs and samples, if there is one. Says which.
pub(crate) fn find_upstream() -> Result<Option<PathBuf>> {
    let given = std::env::var_os(UPSTREAM_VARIABLE).filter(|dir| !dir.is_empty());
    let found = given.map(std::path::absolute).transpose()?.or_else(workspace::upstream_dir);
    match &found {
        Some(dir) => {
            println!("Using Gardener's CRDs and samples: {UPSTREAM_VARIABLE}={}", dir.display());
        }
        None => println!("Using only our own CRDs and samples: {UPSTREAM_VARIABLE} is not set"),
    }
    Ok(found)
}

pub(crate) fn name_upstream(tests: &mut Command, dir: Option<&Path>) {
    match dir {
        Some(dir) => tests.env(UPSTREAM_VARIABLE, dir),
        None => tests.env_remove(UPSTREAM_VARIABLE),
    };
}
