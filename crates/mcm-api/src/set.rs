//! MachineSet: a number of identical Machines.

use std::sync::LazyLock;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, Time};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::wire::{UnknownFields, is_default};
use crate::{ClassRef, LastOperation, MachineSummary, MachineTemplate};

/// What a MachineSet should be.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
#[kube(group = "machine.sapcloud.io", version = "v1alpha1", namespaced)]
#[kube(derive = "Default", derive = "PartialEq")]
#[kube(kind = "MachineSet", shortname = "mcs", status = "MachineSetStatus")]
#[kube(doc = "Keeps a number of identical Machines.")]
#[kube(scale(spec_replicas_path = ".spec.replicas", status_replicas_path = ".status.replicas"))]
#[kube(printcolumn = r#"{"name":"Desired","type":"integer","jsonPath":".spec.replicas"}"#)]
#[kube(printcolumn = r#"{"name":"Current","type":"integer","jsonPath":".status.replicas"}"#)]
#[kube(printcolumn = r#"{"name":"Ready","type":"integer","jsonPath":".status.readyReplicas"}"#)]
#[kube(printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#)]
pub struct MachineSetSpec {
    /// The number of machines wanted.
    #[serde_with(skip_apply)]
    pub replicas: i32,
    /// Which Machines belong to the set. It must match the template's labels.
    pub selector: Option<LabelSelector>,
    /// Has no effect; the template names the class.
    pub machine_class: ClassRef,
    /// What new Machines are made from.
    pub template: MachineTemplate,
    /// Has no effect: a machine is available as soon as it runs.
    pub min_ready_seconds: i32,
    /// How many failed machines are preserved without being asked.
    pub auto_preserve_failed_machine_max: i32,
    /// Fields that this version does not know.
    #[serde(flatten)]
    #[schemars(skip)]
    pub unknown: UnknownFields,
}

/// What is observed about a MachineSet.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct MachineSetStatus {
    /// The set's machines, including those being deleted.
    pub replicas: i32,
    /// Those that carry every label of the template.
    pub fully_labeled_replicas: i32,
    /// Those in phase `Running`.
    pub ready_replicas: i32,
    /// Those in phase `Running` or `Available`.
    pub available_replicas: i32,
    /// The generation that the controller has acted on.
    pub observed_generation: i64,
    /// `ReplicaFailure` and `Frozen`, while they hold.
    #[serde(rename = "machineSetCondition")]
    pub conditions: Vec<SetCondition>,
    /// Only `lastUpdateTime` is set: when this status was written.
    pub last_operation: LastOperation,
    /// Machines whose last operation failed.
    pub failed_machines: Vec<MachineSummary>,
    /// Machines that are preserved without being asked.
    pub auto_preserve_failed_machine_count: i32,
    /// Failed machines that are preserved.
    pub preserved_failed_replicas: i32,
    /// Fields that this version does not know.
    #[serde(flatten)]
    #[schemars(skip)]
    pub unknown: UnknownFields,
}

/// A condition of a MachineSet.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
#[schemars(extend("required" = ["status", "type"]))]
pub struct SetCondition {
    /// What the condition is about.
    #[serde(rename = "type")]
    pub type_: String,
    /// `True`, `False` or `Unknown`.
    pub status: String,
    /// When the status last changed.
    #[serde(skip_serializing_if = "is_default")]
    pub last_transition_time: Option<Time>,
    /// The cause, as one word.
    #[serde(skip_serializing_if = "is_default")]
    pub reason: String,
    /// The cause, for people.
    #[serde(skip_serializing_if = "is_default")]
    pub message: String,
}

impl MachineSet {
    /// The status, which is empty on a new or restored set.
    pub fn status_or_empty(&self) -> &MachineSetStatus {
        static EMPTY: LazyLock<MachineSetStatus> = LazyLock::new(MachineSetStatus::default);
        self.status.as_ref().unwrap_or(&EMPTY)
    }
}
