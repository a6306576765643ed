//! Builds and tests the Go bridge.

use std::process::Command;

use anyhow::{Context, Result, ensure};
use xtask::workspace::{self, cargo};

/// Fails early, before the other tests have taken their time.
pub(crate) fn require_go() -> Result<()> {
    let version = workspace::output(Command::new("go").arg("version")).context(
        "testing the bridge needs Go on PATH, in the version that bridge/go.mod names or later; \
         install it, or leave out --all",
    )?;
    print!("Using {version}");
    Ok(())
}

/// Needs the Rust binaries to be built.
pub(crate) fn test(filter: Option<&str>) -> Result<()> {
    let unformatted = workspace::output(&mut in_module("gofmt", "-l ."))?;
    ensure!(unformatted.is_empty(), "run `gofmt -w bridge`; it would change:\n{unformatted}");
    // `build-provider` uses `-trimpath` and no cgo. With the same here, packages are compiled once.
    for arguments in ["vet -trimpath ./...", "test -trimpath ./..."] {
        workspace::run(&mut in_module("go", arguments))?;
    }
    let folder = tempfile::tempdir()?;
    let provider = folder.path().join("fake-provider");
    workspace::run(
        in_module("go", "build -trimpath -o").arg(&provider).arg("./cmd/fake-provider"),
    )?;
    let mut tests = cargo("test --workspace --test bridge --");
    workspace::run(tests.args(filter).env("MCM_FAKE_GO_PROVIDER", provider))
}

fn in_module(program: &str, arguments: &str) -> Command {
    let mut command = Command::new(program);
    command.current_dir(workspace::root().join("bridge")).args(arguments.split(' '));
    command.env("CGO_ENABLED", "0");
    command
}
