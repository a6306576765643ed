//! `cargo xtask build-provider`: builds a Go provider with the bridge in place of Gardener's
//! controller.
//!
//! Every provider's `main` ends in `app.Run(options, driver)`. Go's `-overlay` swaps the files of
//! that package for the bridge's, so the checkout is only read.

mod overlay;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use xtask::cli::BuildProviderOptions;
use xtask::workspace;

const LIBRARY: &str = "github.com/gardener/machine-controller-manager";
const APP_PACKAGE: &str = "github.com/gardener/machine-controller-manager/pkg/util/provider/app";
/// The bridge's files would otherwise get the language version of the library's go.mod.
const LANGUAGE: &str = "go1.23";

pub(crate) fn run(options: &BuildProviderOptions) -> Result<()> {
    let checkout = folder(&options.checkout)?;
    let package = options.package.as_ref().map(|it| folder(&checkout.join(it))).transpose()?;
    let output = std::path::absolute(&options.output)?;
    ensure!(!output.is_dir(), "--output must name a file, and {} is a folder", output.display());
    workspace::output(Command::new("go").arg("version"))
        .context("building a provider needs Go on PATH, in the version that its go.mod asks for")?;

    let start = package.as_deref().unwrap_or(&checkout);
    let root = start.ancestors().find(|it| it.join("go.mod").is_file());
    let root = root.with_context(|| format!("{} is in no Go module", start.display()))?;
    let mut module = GoModule { root, arch: options.arch.as_deref(), overlay: None };
    let scratch = tempfile::tempdir()?;
    module.overlay = Some(overlay::write(&module, scratch.path())?);
    let package = match package.clone() {
        Some(package) => {
            let is_provider = module.programs(&package, ".")?.contains(&package);
            ensure!(
                is_provider,
                "{} is no main package that uses {APP_PACKAGE}",
                package.display()
            );
            package
        }
        None => only_program(&checkout, module.programs(&checkout, "./...")?)?,
    };

    println!("Building {}", package.display());
    let mut build = module.go("build", &package);
    build.args([
        "-trimpath",
        "-ldflags=-s -w",
        &format!("-gcflags={APP_PACKAGE}=-lang={LANGUAGE}"),
    ]);
    workspace::run(build.arg("-o").arg(&output).arg("."))?;
    println!("Wrote {}", output.display());
    Ok(())
}

fn folder(path: &Path) -> Result<PathBuf> {
    let found =
        fs::canonicalize(path).with_context(|| format!("cannot find {}", path.display()))?;
    ensure!(found.is_dir(), "{} is not a folder", path.display());
    Ok(found)
}

fn only_program(checkout: &Path, programs: Vec<PathBuf>) -> Result<PathBuf> {
    match programs.as_slice() {
        [only] => Ok(only.clone()),
        [] => bail!("no main package in {} uses {APP_PACKAGE}", checkout.display()),
        several => {
            let name = |it: &PathBuf| format!("{:?}", it.strip_prefix(checkout).unwrap_or(it));
            let names: Vec<_> = several.iter().map(name).collect();
            bail!("there are several providers; choose with --package: {}", names.join(", "))
        }
    }
}

/// The provider's module, and how to run Go in it without writing there.
struct GoModule<'a> {
    root: &'a Path,
    arch: Option<&'a str>,
    overlay: Option<PathBuf>,
}

impl GoModule<'_> {
    fn is_vendored(&self) -> bool {
        self.root.join("vendor/modules.txt").is_file()
    }

    fn go(&self, verb: &str, folder: &Path) -> Command {
        let mut go = Command::new("go");
        // Go writes to go.mod under `-mod=mod`, which GOFLAGS may hold, and to a workspace's sums.
        let mode = if self.is_vendored() { "-mod=vendor" } else { "-mod=readonly" };
        go.current_dir(folder).args([verb, mode, "-buildvcs=false"]);
        go.env("PWD", folder).env("GOWORK", "off").env("GOOS", "linux").env("CGO_ENABLED", "0");
        go.envs(self.arch.map(|arch| ("GOARCH", arch)));
        if let Some(overlay) = &self.overlay {
            go.arg("-overlay").arg(overlay);
        }
        go
    }

    /// The folders of the main packages under `pattern` that use Gardener's `app`.
    fn programs(&self, folder: &Path, pattern: &str) -> Result<Vec<PathBuf>> {
        // `-find` leaves imports unresolved, so that nothing is downloaded for other packages.
        let format = r#"{{if eq .Name "main"}}{{.Dir}}{{end}}"#;
        let mut list = self.go("list", folder);
        let mains = workspace::output(list.args(["-e", "-find", "-f", format, pattern]))?;
        let mut programs = Vec::new();
        for main in mains.lines().map(Path::new) {
            let imports = workspace::output(self.go("list", main).args(["-e", "-deps", "."]))?;
            if imports.lines().any(|it| it == APP_PACKAGE) {
                programs.push(main.to_owned());
            }
        }
        Ok(programs)
    }
}
