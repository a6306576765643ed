//! Finds etcd and the Kubernetes programs.

use std::fmt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

/// A program that the local control plane needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Program {
    /// `etcd`
    Etcd,
    /// `kube-apiserver`
    ApiServer,
    /// `kube-controller-manager`
    ControllerManager,
    /// `kube-scheduler`
    Scheduler,
    /// `kubectl`
    Kubectl,
}

impl fmt::Display for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Etcd => "etcd",
            Self::ApiServer => "kube-apiserver",
            Self::ControllerManager => "kube-controller-manager",
            Self::Scheduler => "kube-scheduler",
            Self::Kubectl => "kubectl",
        })
    }
}

/// Where each [`Program`] is.
#[derive(Clone, Debug)]
pub struct Programs(PathBuf);

impl Programs {
    /// Finds the programs in `KUBEBUILDER_ASSETS`.
    pub fn find() -> Result<Self> {
        let dir =
            std::env::var_os("KUBEBUILDER_ASSETS").context("KUBEBUILDER_ASSETS is not set")?;
        Ok(Self(dir.into()))
    }

    /// The absolute path of `program`.
    pub fn path(&self, program: Program) -> PathBuf {
        Path::join(&self.0, program.to_string())
    }
}
