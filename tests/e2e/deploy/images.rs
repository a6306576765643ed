//! What an image holds, and the one that has no provider. `switching` runs the other two of
//! Gardener's pod, and the tests of machine-controller-aws run its image.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use mcm_e2e::images::{PodAddress, UnpackedImage};
use mcm_e2e::prelude::*;
use mcm_e2e::sandbox::Sandbox;

/// The executable files below `folder`, other than shared libraries.
fn programs_in(folder: &Path) -> Result<Vec<String>> {
    let mut programs = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let (name, file) = (entry.file_name().to_string_lossy().into_owned(), entry.metadata()?);
        if file.is_dir() {
            programs.extend(programs_in(&entry.path())?);
        } else if file.permissions().mode() & 0o111 != 0 && !name.contains(".so.") {
            programs.push(name);
        }
    }
    Ok(programs)
}

#[tokio::test]
#[ignore = "needs user namespaces; `cargo xtask test --all` runs it"]
async fn the_image_holds_one_program_and_runs_a_machine_beside_a_provider() -> Result<()> {
    let world = World::builder().without_controllers().start().await?;
    let address = PodAddress::reserve()?;
    let image = UnpackedImage::build(&world, &address, "machine-controller")?;
    assert_eq!(programs_in(&image.root())?, ["machine-controller"]);
    let file = |path: &str| fs::read_to_string(image.root().join(path));
    assert!(file("etc/ssl/certs/ca-certificates.crt")?.contains("BEGIN CERTIFICATE"));
    assert!(file("usr/share/doc/machine-controller-manager/LICENSE")?.contains("Apache License"));

    let mut container = image.container(&world, &address)?;
    let socket = world.cloud().endpoint().to_string().replace("unix://", "");
    container.mount(socket, "/var/run/provider.sock");
    container.env("MCM_PROVIDER_ENDPOINT", "unix:///var/run/provider.sock");
    let mut process = image.run(container, Binary::Machine, &address).await?;
    world.run_machine("one").await?;
    assert!(Sandbox::terminate(&mut process).await?.success(), "{}", process.log_tail());
    world.finish()
}
