use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use mcm_api::k8s_openapi::api::core::v1::{PersistentVolumeSpec, Secret};
use mcm_api::{Machine, MachineClass};

/// A call about one machine. Its `Debug` form leaves out the secret.
#[derive(Clone, PartialEq)]
#[non_exhaustive]
pub struct MachineRequest {
    /// The machine. For an orphaned VM it has only a name, a namespace and a provider ID.
    pub machine: Arc<Machine>,
    /// Its class.
    pub class: Arc<MachineClass>,
    /// The data of the class's `secretRef`, overlaid with that of its `credentialsSecretRef`.
    pub secret: Arc<Secret>,
    /// How long the caller waits for the answer.
    pub timeout: Duration,
}

impl MachineRequest {
    /// Puts a request together.
    pub fn new(
        machine: impl Into<Arc<Machine>>,
        class: impl Into<Arc<MachineClass>>,
        secret: impl Into<Arc<Secret>>,
        timeout: Duration,
    ) -> Self {
        Self { machine: machine.into(), class: class.into(), secret: secret.into(), timeout }
    }
}

impl fmt::Debug for MachineRequest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MachineRequest")
            .field("machine", &self.machine.metadata.name)
            .field("class", &self.class.metadata.name)
            .field("timeout", &self.timeout)
            .finish_non_exhaustive()
    }
}

/// A call for the VMs of a class. Its `Debug` form leaves out the secret.
#[derive(Clone, PartialEq)]
#[non_exhaustive]
pub struct ListRequest {
    /// The class.
    pub class: Arc<MachineClass>,
    /// The data of the class's `secretRef`, overlaid with that of its `credentialsSecretRef`.
    pub secret: Arc<Secret>,
    /// How long the caller waits for the answer.
    pub timeout: Duration,
}

impl ListRequest {
    /// Puts a request together.
    pub fn new(
        class: impl Into<Arc<MachineClass>>,
        secret: impl Into<Arc<Secret>>,
        timeout: Duration,
    ) -> Self {
        Self { class: class.into(), secret: secret.into(), timeout }
    }
}

impl fmt::Debug for ListRequest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ListRequest")
            .field("class", &self.class.metadata.name)
            .field("timeout", &self.timeout)
            .finish_non_exhaustive()
    }
}

/// A call for the cloud's IDs of volumes.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct VolumeRequest {
    /// The specs of the PersistentVolumes.
    pub specs: Vec<PersistentVolumeSpec>,
    /// How long the caller waits for the answer.
    pub timeout: Duration,
}

impl VolumeRequest {
    /// Puts a request together.
    pub fn new(specs: Vec<PersistentVolumeSpec>, timeout: Duration) -> Self {
        Self { specs, timeout }
    }
}
