//! The tools that come from one package each, and have no release to fall back on.

use super::Executable;

pub(super) struct ToolPackage {
    pub(super) name: &'static str,
    /// The version on conda-forge. Without one, the package is the distribution's.
    pub(super) conda_version: Option<&'static str>,
    pub(super) programs: &'static [Executable],
}

pub(super) static PACKAGES: [ToolPackage; 7] = [
    ToolPackage {
        name: "kubernetes-node",
        conda_version: Some(super::KUBERNETES_VERSION),
        programs: &[Executable::Kubeadm, Executable::Kubelet],
    },
    ToolPackage {
        name: "actionlint",
        conda_version: Some("1.7.12"),
        programs: &[Executable::Actionlint],
    },
    ToolPackage { name: "skopeo", conda_version: Some("1.22.0"), programs: &[Executable::Skopeo] },
    ToolPackage {
        name: "bubblewrap",
        conda_version: Some("0.11.1"),
        programs: &[Executable::Bwrap],
    },
    ToolPackage { name: "openssl", conda_version: Some("3.5.9"), programs: &[Executable::Openssl] },
    ToolPackage { name: "umoci", conda_version: None, programs: &[Executable::Umoci] },
    ToolPackage {
        name: "docker-registry",
        conda_version: None,
        programs: &[Executable::DockerRegistry],
    },
];
