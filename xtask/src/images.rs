//! `cargo xtask images`: container images as OCI archives, made without a container engine.

mod archive;
mod contents;
mod environment;
mod program;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use xtask::cli::{Architecture, ImageKind, ImagesOptions};
use xtask::workspace::root;

use archive::PlatformImage;
use program::LinuxProgram;

const PROVIDER_PATH: &str = "/provider";
const CA_BUNDLES: [&str; 3] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
];

/// Checks every option before the first build, which takes minutes.
pub(crate) fn run(options: &ImagesOptions) -> Result<()> {
    let kinds = chosen_images(options)?;
    let providers = by_architecture(options.provider.iter().cloned())?;
    let provider_name = provider_name(&options.provider)?;
    let mut names: Vec<_> = kinds.iter().map(|it| image_name(*it, provider_name)).collect();
    names.dedup();
    ensure!(
        names.len() == kinds.len(),
        "two images would have one name: rename the provider's file"
    );
    let mut environments = environment::of_images(&options.env, &kinds, !providers.is_empty())?;
    let certificates = ca_bundle(options.ca_certificates.as_deref())?;

    let mut built = BTreeMap::new();
    for kind in &kinds {
        let paths = options.bin_dir.iter().map(|folder| folder.join(kind.to_string()));
        built.insert(kind, by_architecture(paths)?);
    }
    let mut architectures = options.arch.clone();
    architectures.extend(built.values().flat_map(BTreeMap::keys));
    if architectures.is_empty() {
        architectures.push(program::native_architecture()?);
    }
    architectures.sort();
    architectures.dedup();
    if !providers.is_empty() {
        let (have, need) = (list(providers.keys()), list(&architectures));
        ensure!(have == need, "the provider is for {have}, and the images are for {need}");
    }

    let output = options.output.clone().unwrap_or_else(|| root().join("target/images"));
    fs::create_dir_all(&output).with_context(|| format!("cannot create {}", output.display()))?;
    for (kind, name) in kinds.iter().zip(names) {
        let variables = environments.remove(kind).unwrap_or_default();
        let mut images = Vec::new();
        for &architecture in &architectures {
            let program = match built.get_mut(kind).and_then(|it| it.remove(&architecture)) {
                Some(program) => program,
                None if options.bin_dir.is_empty() => program::build(*kind, architecture)?,
                None => bail!("no --bin-dir has {kind} for {architecture}"),
            };
            let mut programs = vec![(entrypoint(*kind), &program)];
            if *kind == ImageKind::MachineController {
                programs.extend(providers.get(&architecture).map(|it| (PROVIDER_PATH, it)));
            }
            images.push(PlatformImage {
                architecture,
                layers: contents::layers(&programs, &certificates)?,
                entrypoint: entrypoint(*kind),
                variables: variables.clone(),
            });
        }
        let path = output.join(format!("{name}.tar"));
        archive::write(&path, images)
            .with_context(|| format!("cannot write {}", path.display()))?;
        println!("Wrote {} for {}", path.display(), list(&architectures));
    }
    Ok(())
}

fn chosen_images(options: &ImagesOptions) -> Result<Vec<ImageKind>> {
    let mut kinds = options.images.clone();
    if kinds.is_empty() {
        kinds = vec![ImageKind::MachinesetController, ImageKind::MachineController];
        kinds.extend(options.provider.is_empty().then_some(ImageKind::MachineControllerAws));
    }
    kinds.sort();
    kinds.dedup();
    ensure!(
        options.provider.is_empty() || kinds.contains(&ImageKind::MachineController),
        "--provider goes into the image machine-controller, which is not among those chosen"
    );
    Ok(kinds)
}

/// Gardener runs `./machine-controller-manager`, and gives the machine controller no command.
fn entrypoint(kind: ImageKind) -> &'static str {
    match kind {
        ImageKind::MachinesetController => "/machine-controller-manager",
        ImageKind::MachineController | ImageKind::MachineControllerAws => "/machine-controller",
    }
}

fn image_name(kind: ImageKind, provider: Option<&str>) -> String {
    match provider {
        Some(provider) if kind == ImageKind::MachineController => format!("{kind}-{provider}"),
        _ => kind.to_string(),
    }
}

fn provider_name(files: &[PathBuf]) -> Result<Option<&str>> {
    let mut names = files.iter().map(|file| file.file_name().and_then(|name| name.to_str()));
    let Some(name) = names.next() else { return Ok(None) };
    ensure!(
        names.all(|it| it == name),
        "the provider's files must have one name: it names the image"
    );
    name.context("the name of the provider's file is not UTF-8").map(Some)
}

fn by_architecture(
    paths: impl Iterator<Item = PathBuf>,
) -> Result<BTreeMap<Architecture, LinuxProgram>> {
    let mut programs = BTreeMap::new();
    for path in paths {
        let program = LinuxProgram::read(&path)?;
        if let Some(other) = programs.insert(program.architecture, program) {
            let (first, second) = (other.path.display(), path.display());
            bail!("{first} and {second} are both for {}", other.architecture);
        }
    }
    Ok(programs)
}

fn ca_bundle(given: Option<&Path>) -> Result<PathBuf> {
    let path = given.or_else(|| CA_BUNDLES.into_iter().map(Path::new).find(|it| it.is_file()));
    let path =
        path.context("this machine has no CA certificates; name some with --ca-certificates")?;
    let text = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    let (text, name) = (String::from_utf8_lossy(&text), path.display());
    ensure!(text.contains("-----BEGIN CERTIFICATE-----"), "{name} has no certificate in PEM");
    ensure!(
        !text.contains("PRIVATE KEY-----"),
        "{name} has a private key, which no image may hold"
    );
    Ok(path.to_owned())
}

fn list<'a>(architectures: impl IntoIterator<Item = &'a Architecture>) -> String {
    Vec::from_iter(architectures.into_iter().map(Architecture::to_string)).join(" and ")
}
