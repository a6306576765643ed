//! Gardener's AWS driver against moto. The checks are tests of `machine-controller-aws`, so that
//! this package needs no AWS SDK.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use futures::FutureExt;
use xtask::moto::Moto;
use xtask::{upstream, workspace};

use super::InteropCheck;

pub(super) struct AwsCheck {
    pub name: &'static str,
    test: &'static str,
    seen: &'static str,
}

const HANDED_OVER: &str = "4 instances found and deleted, by ID, by name and as an orphan";

pub(super) const CHECKS: [AwsCheck; 4] = [
    AwsCheck {
        name: "upstream's AWS driver, the conformance check",
        test: "go_driver::passes_the_conformance_check",
        seen: "passes, with the warnings that the test expects",
    },
    AwsCheck {
        name: "upstream's AWS driver, a pool's life",
        test: "go_driver::takes_a_class_through_a_whole_life",
        seen: "created, initialised, rolled, collected and deleted, with the driver's metrics",
    },
    AwsCheck {
        name: "upstream's AWS driver to ours",
        test: "go_driver::leaves_instances_that_ours_finds_and_deletes",
        seen: HANDED_OVER,
    },
    AwsCheck {
        name: "our AWS driver to upstream's",
        test: "go_driver::finds_and_deletes_the_instances_of_ours",
        seen: HANDED_OVER,
    },
];

/// What the checks share. Dropping it ends moto.
pub(super) struct AwsSetup {
    provider: PathBuf,
    upstream: Option<PathBuf>,
    tests: workspace::Binaries,
    moto: Moto,
}

impl AwsSetup {
    /// Builds every program too.
    pub(super) fn prepare(provider: &Path) -> Result<Self> {
        let upstream = upstream::find()?;
        let tests = workspace::build("--workspace --bins --test moto")?;
        Ok(Self { provider: provider.to_owned(), upstream, tests, moto: Moto::start()? })
    }

    pub(super) fn check(&self, check: &AwsCheck) -> Result<InteropCheck> {
        let mut command = self.tests.test_command("moto")?;
        command.args(["--ignored", "--exact", check.test]);
        command.env("MCM_AWS_GO_PROVIDER", &self.provider);
        upstream::pass_to(&mut command, self.upstream.as_deref());
        self.moto.serve(&mut command);
        let seen = check.seen;
        let run = async move {
            tokio::task::spawn_blocking(move || pass_one_test(&mut command)).await??;
            Ok(seen.to_owned())
        };
        Ok(InteropCheck { name: check.name.to_owned(), run: run.boxed_local() })
    }
}

fn pass_one_test(command: &mut Command) -> Result<()> {
    let output = command.output().context("cannot start the test")?;
    let [report, errors] = [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
    // A name that matches no test would succeed as well.
    ensure!(output.status.success() && report.contains("ok. 1 passed"), "{report}{errors}");
    Ok(())
}
