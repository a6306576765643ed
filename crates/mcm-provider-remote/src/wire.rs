//! The JSON bodies, shared by client and server.

use std::sync::Arc;

use mcm_api::k8s_openapi::api::core::v1::{NodeAddress, PersistentVolumeSpec, Secret};
use mcm_api::{Machine, MachineClass};
use mcm_provider::{Code, DriverError, Vm, VmList};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub(crate) const TIMEOUT_HEADER: &str = "mcm-timeout-ms";
pub(crate) const MAX_BODY_BYTES: usize = 16 * 1024 * 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::VariantArray)]
pub(crate) enum WireCall {
    #[strum(to_string = "CreateMachine")]
    Create,
    #[strum(to_string = "InitializeMachine")]
    Initialize,
    #[strum(to_string = "GetMachineStatus")]
    GetStatus,
    #[strum(to_string = "DeleteMachine")]
    Delete,
    #[strum(to_string = "ListMachines")]
    List,
    #[strum(to_string = "GetVolumeIDs")]
    GetVolumeIds,
}

impl WireCall {
    pub(crate) fn path(self) -> String {
        format!("/v1/{self}")
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct MachineBody {
    pub machine: Arc<Machine>,
    pub machine_class: Arc<MachineClass>,
    pub secret: Arc<Secret>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct ListBody {
    pub machine_class: Arc<MachineClass>,
    pub secret: Arc<Secret>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct VolumesBody {
    pub pv_specs: Option<Vec<PersistentVolumeSpec>>,
}

#[serde_with::skip_serializing_none]
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct VmReply {
    #[serde(rename = "providerID")]
    provider_id: Option<String>,
    node_name: Option<String>,
    last_known_state: Option<String>,
    addresses: Option<Vec<NodeAddress>>,
}

impl VmReply {
    pub(crate) fn new(vm: Vm) -> Self {
        Self {
            provider_id: unless_empty(vm.provider_id),
            node_name: unless_empty(vm.node_name),
            last_known_state: unless_empty(vm.last_known_state),
            addresses: unless_empty(vm.addresses),
        }
    }

    pub(crate) fn into_vm(self, call: WireCall) -> Vm {
        let mut vm =
            Vm::new(self.provider_id.unwrap_or_default(), self.node_name.unwrap_or_default());
        vm.addresses = self.addresses.unwrap_or_default();
        if call == WireCall::Create {
            vm.last_known_state = self.last_known_state.unwrap_or_default();
        }
        vm
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct DeleteReply {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_known_state: Option<String>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct ListReply {
    pub machine_list: Option<VmList>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct VolumesReply {
    #[serde(rename = "volumeIDs")]
    pub volume_ids: Option<Vec<String>>,
}

#[serde_with::skip_serializing_none]
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct ErrorReply {
    code: String,
    message: Option<String>,
    #[serde(rename = "providerID")]
    provider_id: Option<String>,
    node_name: Option<String>,
    last_known_state: Option<String>,
}

impl ErrorReply {
    pub(crate) fn new(error: DriverError) -> Self {
        Self {
            code: error.code.to_string(),
            message: Some(error.message),
            provider_id: unless_empty(error.provider_id),
            node_name: unless_empty(error.node_name),
            last_known_state: unless_empty(error.last_known_state),
        }
    }

    /// Keeps only the partial results that `call` may have.
    pub(crate) fn into_error(self, call: WireCall) -> DriverError {
        let message = self.message.unwrap_or_default();
        let error = match self.code.parse() {
            Ok(code) => DriverError::new(code, message),
            Err(unknown) => DriverError::new(Code::Unknown, format!("{message} ({unknown})")),
        };
        let [id, node, state] = [self.provider_id, self.node_name, self.last_known_state]
            .map(Option::unwrap_or_default);
        match (call, error.code) {
            (WireCall::Create, _) => error.with_vm(id, node).with_last_known_state(state),
            (WireCall::Delete, _) => error.with_last_known_state(state),
            (WireCall::GetStatus, Code::Uninitialized) => error.with_vm(id, node),
            _ => error,
        }
    }
}

pub(crate) fn unless_empty<T: Default + PartialEq>(value: T) -> Option<T> {
    (value != T::default()).then_some(value)
}

/// The error says where the body is wrong. Serde's own would quote it, and it may hold secrets.
pub(crate) fn decode<T: DeserializeOwned>(body: &[u8]) -> Result<T, String> {
    let Ok(object @ Value::Object(_)) = serde_json::from_slice(body) else {
        return Err("the body is not a JSON object".to_owned());
    };
    serde_path_to_error::deserialize(object).map_err(|error| {
        let (path, cause) = (error.path(), error.inner().to_string());
        match path.iter().next() {
            None if cause.starts_with("missing field") => cause,
            _ => format!("member {path} is malformed"),
        }
    })
}

#[cfg(test)]
mod properties;
