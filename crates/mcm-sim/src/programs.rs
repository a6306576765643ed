//! Finds etcd, the Kubernetes programs and the tools of the tests, and installs them if they are missing.

mod apt;
mod cache;
mod conda;
mod installer;
mod package;
mod release;
#[cfg(test)]
mod tests;

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::{env, fmt};

use anyhow::{Context, Result, bail, ensure};

use cache::InstallDir;
use package::{PACKAGES, ToolPackage};
use release::Releases;

const KUBERNETES_VERSION: &str = "1.34.3";
const PROMETHEUS_VERSION: &str = "2.42.0";
const HELM_VERSION: &str = "4.2.0";
const ASSETS_VARIABLE: &str = "KUBEBUILDER_ASSETS";

/// A program that a local control plane consists of, or is used with.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::AsRefStr, strum::Display)]
#[strum(serialize_all = "kebab-case")]
pub enum Executable {
    Etcd,
    Etcdctl,
    KubeApiserver,
    KubeControllerManager,
    KubeScheduler,
    Kubectl,
    Promtool,
    Prometheus,
    Helm,
    Kubeadm,
    Kubelet,
    Actionlint,
    Skopeo,
    Umoci,
    Bwrap,
    DockerRegistry,
    Openssl,
}

impl Executable {
    /// Every program that [`Programs::find`] looks for.
    pub const ALL: [Self; 6] = [
        Self::Etcd,
        Self::Etcdctl,
        Self::KubeApiserver,
        Self::KubeControllerManager,
        Self::KubeScheduler,
        Self::Kubectl,
    ];

    /// The programs in etcd's release archive.
    const OF_ETCD: [Self; 2] = [Self::Etcd, Self::Etcdctl];

    /// The programs that only tests use. [`Programs::find_tool`] looks for each.
    pub const TOOLS: [Self; 3] = [Self::Promtool, Self::Prometheus, Self::Helm];

    /// The further tools of the tests that run programs in a sandbox.
    pub const SANDBOX_TOOLS: [Self; 6] = [
        Self::Bwrap,
        Self::Skopeo,
        Self::Umoci,
        Self::DockerRegistry,
        Self::Kubelet,
        Self::Openssl,
    ];
}

/// Programs that are installed together.
#[derive(Clone, Copy)]
enum Bundle {
    Kubernetes,
    Prometheus,
    Helm,
    Package(&'static ToolPackage),
}

impl Bundle {
    fn of(program: Executable) -> Self {
        let has_it = |bundle: &Self| bundle.programs().contains(&program);
        let packages = PACKAGES.iter().map(Self::Package);
        packages.chain([Self::Prometheus, Self::Helm]).find(has_it).unwrap_or(Self::Kubernetes)
    }

    fn programs(self) -> &'static [Executable] {
        match self {
            Self::Kubernetes => &Executable::ALL,
            Self::Prometheus => &[Executable::Prometheus, Executable::Promtool],
            Self::Helm => &[Executable::Helm],
            Self::Package(package) => package.programs,
        }
    }

    fn folder(self) -> String {
        match self {
            Self::Kubernetes => format!("kubernetes-{KUBERNETES_VERSION}"),
            Self::Prometheus => "prometheus".to_owned(),
            Self::Helm => format!("helm-{HELM_VERSION}"),
            Self::Package(ToolPackage { name, conda_version, .. }) => {
                conda_version.map_or_else(|| (*name).to_owned(), |it| format!("{name}-{it}"))
            }
        }
    }

    /// The package managers that can supply it.
    fn installers(self) -> &'static [&'static str] {
        match self {
            Self::Prometheus | Self::Package(ToolPackage { conda_version: None, .. }) => {
                &apt::INSTALLERS
            }
            Self::Kubernetes | Self::Helm | Self::Package(_) => &conda::INSTALLERS,
        }
    }

    fn install(self, installer: &Path, prefix: &Path) -> Result<()> {
        match self {
            Self::Kubernetes => conda::install_kubernetes(installer, prefix),
            Self::Helm => conda::install_one(installer, prefix, "kubernetes-helm", HELM_VERSION),
            Self::Prometheus => {
                // Only later distributions have a package of its own for promtool.
                apt::install(installer, prefix, "prometheus", Some("promtool"), self.programs())
            }
            Self::Package(ToolPackage { name, conda_version, programs }) => match conda_version {
                Some(version) => conda::install_one(installer, prefix, name, version),
                None => apt::install(installer, prefix, name, None, programs),
            },
        }
    }
}

impl fmt::Display for Bundle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Kubernetes => write!(f, "etcd 3.4 or later and Kubernetes {KUBERNETES_VERSION}"),
            Self::Prometheus => write!(f, "Prometheus with promtool"),
            Self::Helm => write!(f, "helm"),
            Self::Package(package) => write!(f, "{}", package.name),
        }
    }
}

/// Where each [`Executable`] is.
#[derive(Clone, Debug)]
pub struct Programs {
    found: Vec<(Executable, PathBuf)>,
    /// The folder that holds those that were not found.
    installed: PathBuf,
}

impl Programs {
    /// Looks for each program in `KUBEBUILDER_ASSETS`, then on `PATH`.
    ///
    /// Those that are in neither come from the user's cache folder. On first use it is filled with
    /// pinned versions: from conda-forge if micromamba, mamba or conda is on `PATH`, and otherwise
    /// from the projects' own releases. That blocks, and reports its progress on standard error.
    pub fn find() -> Result<Self> {
        Sources::from_environment().find()
    }

    /// Finds or installs one program in the same way. What conda-forge lacks comes from the
    /// distribution's package if apt-get is on `PATH`.
    pub fn find_tool(program: Executable) -> Result<PathBuf> {
        Ok(Sources::from_environment().find_bundle(Bundle::of(program))?.path(program))
    }

    /// The absolute path of `program`.
    pub fn path(&self, program: Executable) -> PathBuf {
        match self.found.iter().find(|(candidate, _)| *candidate == program) {
            Some((_, path)) => path.clone(),
            None => self.installed.join(program.as_ref()),
        }
    }
}

/// Everywhere that programs can come from, in order of preference.
struct Sources {
    assets: Option<PathBuf>,
    path: Vec<PathBuf>,
    cache: Option<PathBuf>,
    releases: Releases,
}

impl Sources {
    fn from_environment() -> Self {
        let variable = |name| env::var_os(name).filter(|value| !value.is_empty());
        let cache_home = variable("XDG_CACHE_HOME").map(PathBuf::from);
        let cache_home = cache_home.or_else(|| Some(env::home_dir()?.join(".cache")));
        Self {
            assets: variable(ASSETS_VARIABLE).map(PathBuf::from),
            path: variable("PATH").iter().flat_map(env::split_paths).collect(),
            cache: cache_home.map(|home| home.join("machine-controller-manager")),
            releases: Releases::official(),
        }
    }

    fn find(&self) -> Result<Programs> {
        self.find_bundle(Bundle::Kubernetes)
    }

    fn find_bundle(&self, bundle: Bundle) -> Result<Programs> {
        if let Some(assets) = &self.assets {
            ensure!(assets.is_dir(), "{ASSETS_VARIABLE} is {}: no such folder", assets.display());
        }
        let (mut found, mut missing) = (Vec::new(), Vec::new());
        for program in bundle.programs() {
            match search(self.assets.iter().chain(&self.path), program.as_ref()) {
                Some(path) => found.push((*program, path)),
                None => missing.push(program.as_ref()),
            }
        }
        if missing.is_empty() {
            return Ok(Programs { found, installed: PathBuf::new() });
        }
        let installed = self.install(bundle).with_context(|| {
            format!(
                "cannot find or install {}. Put {bundle} on PATH or in a folder named by \
                 {ASSETS_VARIABLE}, or put one of {} on PATH to have it done for you",
                missing.join(", "),
                bundle.installers().join(", ")
            )
        })?;
        Ok(Programs { found, installed })
    }

    fn install(&self, bundle: Bundle) -> Result<PathBuf> {
        let root = self.cache.as_ref().context("neither XDG_CACHE_HOME nor HOME is set")?;
        let cache = InstallDir::lock(root, bundle)?;
        if cache.is_filled() {
            return Ok(cache.bin());
        }
        let mut failures = Vec::new();
        for installer in bundle.installers().iter().filter_map(|name| search(&self.path, name)) {
            match cache.fill(|prefix| bundle.install(&installer, prefix)) {
                Ok(()) => return Ok(cache.bin()),
                Err(error) => failures.push(format!("{error:#}")),
            }
        }
        if failures.is_empty() {
            failures.push(format!("none of {} is on PATH", bundle.installers().join(", ")));
        }
        match cache.fill(|_| self.releases.download_to(bundle, &cache.bin())) {
            Ok(()) => Ok(cache.bin()),
            Err(error) => bail!("{}\n{error:#}", failures.join("\n")),
        }
    }
}

fn search<'a>(dirs: impl IntoIterator<Item = &'a PathBuf>, name: &str) -> Option<PathBuf> {
    let path = dirs.into_iter().map(|dir| dir.join(name)).find(|path| is_executable(path))?;
    std::path::absolute(path).ok()
}

fn is_executable(path: &Path) -> bool {
    path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
}
