//! Builds the provider of docs/reference/providers.md as its reader would: outside the checkout, with the
//! page's own manifest, and with our crates from git.

use std::fs;

use anyhow::{Context, Result, ensure};
use xtask::workspace::{self, cargo, root};

const REPOSITORY: &str = "https://git.example/machine-controller-manager";
const SOURCES: [&str; 3] = ["src/lib.rs", "src/main.rs", "tests/conformance.rs"];

pub(crate) fn build_outside() -> Result<()> {
    ensure!(root().join(".git").exists(), "the guide's provider needs a git checkout to depend on");
    println!("Building the provider of docs/reference/providers.md against the last commit");
    let page = fs::read_to_string(root().join("docs/reference/providers.md"))?;
    let manifest = page.split("```").find_map(|block| block.strip_prefix("toml\n"));
    let manifest = manifest.filter(|it| it.contains(REPOSITORY));
    let manifest =
        manifest.context("docs/reference/providers.md has no manifest with git dependencies")?;

    let outside = tempfile::tempdir()?;
    let (outside, url) = (outside.path(), format!("file://{}", root().display()));
    fs::write(outside.join("Cargo.toml"), manifest.replace(REPOSITORY, &url))?;
    // The same versions and the same build folder keep the dependencies from one run to the next.
    fs::copy(root().join("Cargo.lock"), outside.join("Cargo.lock"))?;
    for folder in ["src", "tests"] {
        fs::create_dir(outside.join(folder))?;
    }
    for source in SOURCES {
        fs::copy(root().join("examples/provider").join(source), outside.join(source))?;
    }
    let mut test = cargo("test --config profile.dev.debug=false --target-dir");
    workspace::run(test.arg(root().join("target")).current_dir(outside))
}
