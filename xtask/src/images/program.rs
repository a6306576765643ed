//! Builds a program for an image, and finds the shared libraries that it needs there.

use std::collections::BTreeMap;
use std::env;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use goblin::elf::{Elf, header};
use lddtree::DependencyAnalyzer;
use xtask::cli::{Architecture, ImageKind};
use xtask::workspace;

/// Where an image has its libraries. Distributions differ in where their loader looks by itself.
pub(super) const LIBRARY_FOLDER: &str = "/lib";
/// Before version 2.34, glibc resolves names with these, and no program lists them as needed.
const RESOLVERS: [&str; 3] = ["libnss_files.so.2", "libnss_dns.so.2", "libresolv.so.2"];

pub(super) struct LinuxProgram {
    pub(super) path: PathBuf,
    pub(super) architecture: Architecture,
}

impl LinuxProgram {
    pub(super) fn read(path: &Path) -> Result<Self> {
        let (name, mut start) = (path.display(), Vec::new());
        (File::open(path).and_then(|file| file.take(64).read_to_end(&mut start)))
            .with_context(|| format!("cannot read {name}"))?;
        let architecture = match Elf::parse_header(&start).map(|it| it.e_machine) {
            Ok(header::EM_X86_64) => Architecture::Amd64,
            Ok(header::EM_AARCH64) => Architecture::Arm64,
            Ok(other) => {
                bail!("{name} is for {}, not amd64 or arm64", header::machine_to_str(other))
            }
            Err(_) => bail!("{name} is no compiled Linux program, and an image has no shell"),
        };
        Ok(Self { path: path.to_owned(), architecture })
    }

    /// This machine's files that the program loads, by their paths in the image. A static program
    /// has none.
    pub(super) fn libraries(&self) -> Result<BTreeMap<PathBuf, PathBuf>> {
        let name = self.path.display();
        // Debian's cross compilers keep the other architecture's libraries here.
        let cross = format!("/usr/{}-linux-gnu/lib", processor(self.architecture));
        let tree = DependencyAnalyzer::default().add_library_path(cross.into()).analyze(&self.path);
        let tree = tree.with_context(|| format!("cannot tell which libraries {name} needs"))?;
        let loader = tree.interpreter.as_deref().map(Path::new);

        let mut files = BTreeMap::new();
        for (library, found) in &tree.libraries {
            let source = found.realpath.clone().with_context(|| {
                format!(
                    "{name} needs {library}, which this machine lacks for {}",
                    self.architecture
                )
            })?;
            let path = loader.filter(|loader| loader.ends_with(library)).map(Path::to_owned);
            files.insert(path.unwrap_or_else(|| Path::new(LIBRARY_FOLDER).join(library)), source);
        }
        if let Some(glibc) = tree.libraries.get("libc.so.6") {
            let resolvers = RESOLVERS.map(|it| (it, glibc.path.with_file_name(it)));
            let present = resolvers.into_iter().filter(|(_, source)| source.is_file());
            files.extend(present.map(|(it, source)| (Path::new(LIBRARY_FOLDER).join(it), source)));
        }
        Ok(files)
    }
}

pub(super) fn native_architecture() -> Result<Architecture> {
    let all = [Architecture::Amd64, Architecture::Arm64];
    let native = all.into_iter().find(|it| processor(*it) == env::consts::ARCH);
    native.context("this machine is neither amd64 nor arm64; choose with --arch")
}

/// Builds each package alone, so that an image does not depend on which others were chosen.
pub(super) fn build(kind: ImageKind, architecture: Architecture) -> Result<LinuxProgram> {
    println!("Building {kind} for {architecture}");
    let (processor, mut hint) = (processor(architecture), String::new());
    let mut selection = format!("--release --locked --package {kind}");
    if (env::consts::OS, env::consts::ARCH) != ("linux", processor) {
        let target = format!("{processor}-unknown-linux-gnu");
        let linker = format!("{processor}-linux-gnu-gcc");
        // Cargo prefers `--config` to its variable, so that is looked at here.
        let variable = format!("CARGO_TARGET_{}_LINKER", target.to_uppercase().replace('-', "_"));
        if env::var_os(variable).is_none() {
            selection += &format!(" --config target.{target}.linker='{linker}'");
        }
        selection += &format!(" --target {target}");
        hint = format!(", which needs `rustup target add {target}` and {linker}");
    }
    let binaries = workspace::build(&selection);
    let binaries = binaries.with_context(|| format!("cannot build for {architecture}{hint}"))?;
    LinuxProgram::read(Path::new(binaries.command(&kind.to_string())?.get_program()))
}

/// The architecture as Rust and GCC name it.
fn processor(architecture: Architecture) -> &'static str {
    match architecture {
        Architecture::Amd64 => "x86_64",
        Architecture::Arm64 => "aarch64",
    }
}
