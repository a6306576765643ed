use std::collections::BTreeMap;

use mcm_api::k8s_openapi::api::core::v1::NodeAddress;

/// A VM that exists.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Vm {
    /// The cloud's identifier of the VM, as its Node will have it in `spec.providerID`.
    pub provider_id: String,
    /// The name under which its Node registers.
    pub node_name: String,
    /// Its addresses, which are stored when there is no target cluster.
    pub addresses: Vec<NodeAddress>,
    /// Text for the driver's own next call. Empty keeps the last.
    pub last_known_state: String,
}

impl Vm {
    /// A VM without addresses or state.
    pub fn new(provider_id: impl Into<String>, node_name: impl Into<String>) -> Self {
        Self { provider_id: provider_id.into(), node_name: node_name.into(), ..Self::default() }
    }
}

/// The reply to a deletion.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct VmDeleted {
    /// Text for the driver's own next call. Empty keeps the last.
    pub last_known_state: String,
}

/// The name of the Machine that each VM was made for, by provider ID.
pub type VmList = BTreeMap<String, String>;
