//! `cargo xtask test`.

use std::{env, thread};

use anyhow::Result;
use mcm_sim::programs::{Executable, Programs};
use xtask::moto::Moto;
use xtask::upstream;
use xtask::workspace::{self, cargo};

use crate::{bridge, guide};

const THREADS_VARIABLE: &str = "RUST_TEST_THREADS";
const LEFT_TO_ALL: &[&str] = &[
    "the AWS provider, which needs Python, and 9 GB of memory to compile the SDK",
    "the Go bridge, which needs Go",
    "the images, kubeadm, the kubelet and the default addresses, whose sandbox needs user namespaces",
    "the provider of docs/reference/providers.md as a crate outside the checkout",
];

pub(crate) fn run(filter: Option<&str>, all: bool) -> Result<()> {
    if all {
        bridge::require_go()?;
    }
    // The tests find the programs for themselves. Installing them now shows the progress.
    let programs = Programs::find()?;
    for program in Executable::ALL {
        println!("Using {}", programs.path(program).display());
    }
    for tool in
        Executable::TOOLS.into_iter().chain(Executable::SANDBOX_TOOLS.into_iter().filter(|_| all))
    {
        println!("Using {}", Programs::find_tool(tool)?.display());
    }

    let members = if all { " --workspace" } else { "" };
    let mut tests = cargo(&format!("test{members} --no-fail-fast --"));
    let moto = all.then(Moto::start).transpose()?;
    if let Some(moto) = &moto {
        moto.serve(&mut tests);
    }
    tests.args(filter);
    if env::var_os(THREADS_VARIABLE).is_none() {
        // An end-to-end test waits for about half of its time.
        let threads = thread::available_parallelism()?.get().saturating_mul(2);
        tests.env(THREADS_VARIABLE, threads.to_string());
    }
    let upstream = upstream::find()?;
    upstream::pass_to(&mut tests, upstream.as_deref());

    // With the tests, so that dependencies get the same features as below and are compiled once.
    workspace::run(&mut cargo(&format!("build{members} --bins --tests")))?;
    let mut outcome = workspace::run(&mut tests);
    if upstream.is_some() {
        let mut samples = cargo(&format!("test{members} --test round_trip -- --ignored"));
        upstream::pass_to(samples.args(filter), upstream.as_deref());
        outcome = outcome.and(workspace::run(&mut samples));
    }
    if !all {
        println!("Left to `cargo xtask test --all`:\n- {}", LEFT_TO_ALL.join("\n- "));
        return outcome;
    }
    let mut sandboxed = cargo("test --workspace --test e2e -- --ignored");
    upstream::pass_to(sandboxed.args(filter), upstream.as_deref());
    outcome
        .and(workspace::run(&mut sandboxed))
        .and(bridge::test(filter))
        .and(guide::build_outside())
}
