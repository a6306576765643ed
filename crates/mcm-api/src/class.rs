//! MachineClass: what kind of VM to make, and with which credentials.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::SecretReference;
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::wire::{UnknownFields, free_form_object, is_default};

/// The fields of a MachineClass. On the wire they stand at the top level, not under `spec`.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
#[kube(group = "machine.sapcloud.io", version = "v1alpha1", namespaced)]
#[kube(derive = "Default", derive = "PartialEq")]
#[kube(kind = "MachineClass", plural = "machineclasses", shortname = "mcc", no_spec)]
#[kube(doc = "What kind of VM to make, and with which credentials.")]
pub struct MachineClassSpec {
    /// What a Node of this class looks like, for scaling from zero.
    pub node_template: Option<ClassNodeTemplate>,
    /// A Secret whose keys overlay those of `secretRef`.
    pub credentials_secret_ref: Option<SecretReference>,
    #[schemars(schema_with = "provider_spec_schema")]
    /// The VM's description, in the driver's own format.
    pub provider_spec: serde_json::Value,
    /// The name of the cloud provider.
    pub provider: String,
    /// The Secret that holds `userData`, and usually the cloud's credentials.
    pub secret_ref: Option<SecretReference>,
}

/// What a Node of a class looks like.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
#[schemars(extend("required" = ["capacity", "instanceType", "region", "zone"]))]
#[schemars(extend("x-kubernetes-preserve-unknown-fields" = true))]
pub struct ClassNodeTemplate {
    /// The Node's resources: at least `cpu`, `gpu` and `memory`.
    pub capacity: BTreeMap<String, Quantity>,
    /// Resources that the controller adds to the capacity of each Node.
    #[serde(skip_serializing_if = "is_default")]
    pub virtual_capacity: BTreeMap<String, Quantity>,
    /// The cloud's name for the size of the VM.
    pub instance_type: String,
    /// The region of the VM.
    pub region: String,
    /// The zone of the VM.
    pub zone: String,
    /// The processor architecture, such as `amd64`.
    #[serde(skip_serializing_if = "is_default")]
    pub architecture: Option<String>,
    /// Fields that this version does not know.
    #[serde(flatten)]
    #[schemars(skip)]
    pub unknown: UnknownFields,
}

fn provider_spec_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
    free_form_object()
}
