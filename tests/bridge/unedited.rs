//! `cargo xtask build-provider`, on a provider that knows nothing of the bridge.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use mcm_e2e::prelude::*;
use tempfile::TempDir;

use crate::conform;

const PROVIDER_PACKAGES: &str = "github.com/gardener/machine-controller-manager/pkg/util/provider";
const MAIN: &str = "cmd/machine-controller";

/// A module that has the provider and its driver, and another program.
fn checkout() -> Result<TempDir> {
    let (bridge, folder) =
        (Path::new(env!("CARGO_MANIFEST_DIR")).join("../bridge"), tempfile::tempdir()?);
    for (from, to) in [
        ("go.mod", "go.mod"),
        ("go.sum", "go.sum"),
        ("internal/fake/driver.go", "internal/fake/driver.go"),
        ("testdata/unedited/main.go", &format!("{MAIN}/main.go")),
    ] {
        write(&folder.path().join(to), &fs::read_to_string(bridge.join(from))?)?;
    }
    write(&folder.path().join("hack/main.go"), "package main\n\nfunc main() {}\n")?;
    Ok(folder)
}

/// Makes a vendor folder with an empty `app`, since go.mod lacks what the real one imports.
fn vendor(checkout: &Path) -> Result<()> {
    let main = checkout.join(MAIN).join("main.go");
    let source = fs::read_to_string(&main)?;
    let promhttp = "github.com/prometheus/client_golang/prometheus/promhttp";
    write(&main, &source.replace(&format!("{PROVIDER_PACKAGES}/app"), promhttp))?;
    let vendored = Command::new("go").args(["mod", "vendor"]).current_dir(checkout).output()?;
    ensure!(vendored.status.success(), "{vendored:?}");
    write(&main, &source)?;

    write(&checkout.join(format!("vendor/{PROVIDER_PACKAGES}/app/app.go")), "package app\n")?;
    let (list, driver) =
        (checkout.join("vendor/modules.txt"), format!("{PROVIDER_PACKAGES}/driver\n"));
    let with_app = format!("{PROVIDER_PACKAGES}/app\n{driver}");
    write(&list, &fs::read_to_string(&list)?.replace(&driver, &with_app))
}

fn write(path: &Path, text: &str) -> Result<()> {
    fs::create_dir_all(path.parent().context("no folder")?)?;
    Ok(fs::write(path, text)?)
}

fn contents(folder: &Path) -> Result<BTreeMap<PathBuf, Vec<u8>>> {
    let mut files = BTreeMap::new();
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        if path.is_dir() {
            files.extend(contents(&path)?);
        } else {
            files.insert(path.clone(), fs::read(path)?);
        }
    }
    Ok(files)
}

/// Builds into `output`, and fails with what the command printed. The checkout must stay as it is.
fn build(checkout: &Path, output: &Path, flags: &[&str]) -> Result<()> {
    let before = contents(checkout)?;
    let mut command = Command::new(own_program("xtask")?);
    command.arg("build-provider").arg(checkout).arg("--output").arg(output).args(flags);
    // With this setting, Go by itself would write to go.mod.
    let outcome = command.env("GOFLAGS", "-mod=mod").output()?;
    assert!(contents(checkout)? == before, "the build has changed the checkout");
    ensure!(outcome.status.success(), "{}", String::from_utf8_lossy(&outcome.stderr));
    Ok(())
}

#[tokio::test]
async fn its_own_main_serves_its_driver_as_the_controllers_child() -> Result<()> {
    let (checkout, folder) = (checkout()?, tempfile::tempdir()?);
    let program = folder.path().join("new/provider");
    build(checkout.path(), &program, &[])?;
    let without_flag = Command::new(&program).output()?;
    assert!(String::from_utf8(without_flag.stderr)?.contains("--fake-region is missing"));

    let flags = [&format!("--provider-command={}", program.display()), "--fake-region=north"];
    let world = World::without_sets().no_target().flags(Binary::Machine, &flags).start().await?;
    let machine = world.bring_machine_to("one", Phase::Available).await?;
    assert!(machine.status_or_empty().addresses.iter().any(|it| it.address == "192.0.2.1"));
    world.delete_and_wait::<Machine>("one").await?;
    world.finish()
}

#[tokio::test]
async fn a_vendor_folder_is_used_even_with_a_library_from_before_initialisation() -> Result<()> {
    let (checkout, folder) = (checkout()?, tempfile::tempdir()?);
    vendor(checkout.path())?;
    let library = &*format!("vendor/{PROVIDER_PACKAGES}/driver");
    for package in [library, "internal/fake"] {
        for (path, source) in contents(&checkout.path().join(package))? {
            fs::write(path, String::from_utf8(source)?.replace("InitializeMachine", "Other"))?;
        }
    }
    let program = folder.path().join("provider");
    build(checkout.path(), &program, &["--package", MAIN])?;

    // This driver cannot do without the call, and breaks no other rule.
    let report = conform(Command::new(program).arg("--fake-region=north")).await?;
    assert_eq!(report.broken(), [mcm_conformance::Rule::Initialize], "{report}");
    assert!(report.to_string().contains("keeps saying Uninitialized"), "{report}");
    Ok(())
}

#[test]
fn what_cannot_be_built_is_named() -> Result<()> {
    let (checkout, folder) = (checkout()?, tempfile::tempdir()?);
    let (root, program) = (checkout.path(), folder.path().join("provider"));
    let says = |checkout: &Path, output: &Path, flags: &[&str], want: &str| {
        let error = build(checkout, output, flags).unwrap_err().to_string();
        assert!(error.contains(want), "{error}");
    };
    says(folder.path(), &program, &[], "is in no Go module");
    says(root, folder.path(), &[], "--output must name a file");
    says(root, &program, &["--package", "absent"], "absent: No such file");
    says(root, &program, &["--package", "./hack"], "hack is no main package that uses");

    let main = fs::read_to_string(root.join(MAIN).join("main.go"))?;
    write(&root.join("hack/main.go"), &main)?;
    says(root, &program, &[], &format!("choose with --package: {MAIN:?}, \"hack\""));
    write(&root.join("go.mod"), "module other\n")?;
    says(root, &program, &[], "cannot load github.com/gardener/machine-controller-manager/");
    assert!(!program.exists());
    Ok(())
}
