//! Machine: one VM and its Node.

use std::sync::LazyLock;

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::wire::{UnknownFields, is_default};
use crate::{GoDuration, MachineStatus, NodeTemplate, Phase, keys};

/// What a Machine should be.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
#[kube(group = "machine.sapcloud.io", version = "v1alpha1", namespaced)]
#[kube(derive = "Default", derive = "PartialEq")]
#[kube(kind = "Machine", shortname = "mc", status = "MachineStatus")]
#[kube(doc = "One VM, and the Node that it becomes.")]
#[kube(
    printcolumn = r#"{"name":"Status","type":"string","jsonPath":".status.currentStatus.phase"}"#
)]
#[kube(printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#)]
#[kube(printcolumn = r#"{"name":"Node","type":"string","jsonPath":".metadata.labels.node"}"#)]
#[kube(
    printcolumn = r#"{"name":"ProviderID","type":"string","jsonPath":".spec.providerID","priority":1}"#
)]
pub struct MachineSpec {
    /// The class that describes the VM.
    pub class: ClassRef,
    /// The cloud's identifier of the VM. The controller sets it.
    #[serde(rename = "providerID")]
    pub provider_id: String,
    /// Labels, annotations and taints to keep on the Node.
    pub node_template: NodeTemplate,
    /// Settings that override the controller's flags.
    #[serde(flatten)]
    pub configuration: MachineConfiguration,
    /// Fields that this version does not know.
    #[serde(flatten)]
    #[schemars(skip)]
    pub unknown: UnknownFields,
}

/// Names a MachineClass in the same namespace.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct ClassRef {
    /// Not used for the look-up.
    pub api_group: String,
    /// `MachineClass`.
    pub kind: String,
    /// The name of the class.
    pub name: String,
    /// Fields that this version does not know.
    #[serde(flatten)]
    #[schemars(skip)]
    pub unknown: UnknownFields,
}

/// Settings of one machine that override the controller's flags.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct MachineConfiguration {
    /// How long a drain honours disruption budgets before it is forced.
    pub drain_timeout: Option<GoDuration>,
    /// How long the machine may be unhealthy before it fails.
    pub health_timeout: Option<GoDuration>,
    /// How long the machine may take to join the cluster before it fails.
    pub creation_timeout: Option<GoDuration>,
    /// How long an in-place update may take before it fails.
    pub in_place_update_timeout: Option<GoDuration>,
    /// How long the machine is kept once it is preserved.
    pub machine_preserve_timeout: Option<GoDuration>,
    /// If true, the machine never fails for being unhealthy.
    pub disable_health_timeout: Option<bool>,
    /// How often a pod's eviction may be refused before the pod is deleted.
    pub max_evict_retries: Option<i32>,
    /// Comma-separated Node conditions that must be `False` on a healthy machine.
    pub node_conditions: Option<String>,
}

impl Machine {
    /// The status, which is empty on a new or restored machine.
    pub fn status_or_empty(&self) -> &MachineStatus {
        static EMPTY: LazyLock<MachineStatus> = LazyLock::new(MachineStatus::default);
        self.status.as_ref().unwrap_or(&EMPTY)
    }

    /// Where the machine is in its life.
    pub fn phase(&self) -> &Phase {
        &self.status_or_empty().current_status.phase
    }

    /// The name of the machine's Node, once it is known. The Node need not exist.
    pub fn node_name(&self) -> Option<&str> {
        let labelled = self.metadata.labels.as_ref().and_then(|all| all.get(keys::label::NODE));
        let annotated = || self.metadata.annotations.as_ref()?.get(keys::annotation::NODE_NAME);
        let is_set = |name: &&String| !name.is_empty();
        labelled.filter(is_set).or_else(|| annotated().filter(is_set)).map(String::as_str)
    }
}
