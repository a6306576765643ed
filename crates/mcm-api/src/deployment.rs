//! MachineDeployment: rolls Machines from one template to the next.

use std::sync::LazyLock;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, Time};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::wire::{UnknownFields, is_default, open_enum};
use crate::{MachineSummary, MachineTemplate};

/// What a MachineDeployment should be.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
#[kube(group = "machine.sapcloud.io", version = "v1alpha1", namespaced)]
#[kube(derive = "Default", derive = "PartialEq")]
#[kube(kind = "MachineDeployment", shortname = "mcd", status = "MachineDeploymentStatus")]
#[kube(doc = "Keeps a number of Machines, and rolls them from one template to the next.")]
#[kube(scale(spec_replicas_path = ".spec.replicas", status_replicas_path = ".status.replicas"))]
#[kube(printcolumn = r#"{"name":"Ready","type":"integer","jsonPath":".status.readyReplicas"}"#)]
#[kube(printcolumn = r#"{"name":"Desired","type":"integer","jsonPath":".spec.replicas"}"#)]
#[kube(
    printcolumn = r#"{"name":"Up-to-date","type":"integer","jsonPath":".status.updatedReplicas"}"#
)]
#[kube(
    printcolumn = r#"{"name":"Available","type":"integer","jsonPath":".status.availableReplicas"}"#
)]
#[kube(printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#)]
#[schemars(extend("required" = ["template"]))]
pub struct MachineDeploymentSpec {
    /// The number of machines wanted.
    #[serde_with(skip_apply)]
    pub replicas: i32,
    /// Which sets belong to the deployment. It must match the template's labels.
    pub selector: Option<LabelSelector>,
    /// What new Machines are made from.
    #[serde_with(skip_apply)]
    pub template: MachineTemplate,
    /// How machines get from one template to the next. There is no default.
    pub strategy: Strategy,
    /// Has no effect: a machine is available as soon as it runs.
    pub min_ready_seconds: i32,
    /// How many empty old sets are kept. If absent, all are.
    pub revision_history_limit: Option<i32>,
    /// While true, the deployment scales but does not roll.
    pub paused: bool,
    /// Asks for a return to an earlier template. The controller clears it.
    pub rollback_to: Option<RollbackTo>,
    /// How long a rollout may make no progress before its status says so.
    pub progress_deadline_seconds: Option<i32>,
    /// How many failed machines of a set are preserved without being asked.
    pub auto_preserve_failed_machine_max: i32,
    /// Fields that this version does not know.
    #[serde(flatten)]
    #[schemars(skip)]
    pub unknown: UnknownFields,
}

/// How machines get from one template to the next.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct Strategy {
    /// `RollingUpdate`, `Recreate` or `InPlaceUpdate`.
    #[serde(rename = "type")]
    pub type_: StrategyType,
    /// Required for `RollingUpdate`.
    pub rolling_update: Option<RollingUpdate>,
    /// Required for `InPlaceUpdate`.
    pub in_place_update: Option<InPlaceUpdate>,
    /// Fields that this version does not know.
    #[serde(flatten)]
    #[schemars(skip)]
    pub unknown: UnknownFields,
}

/// The limits of a rolling update.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct RollingUpdate {
    /// How many machines may be missing: a number, or a percentage that is rounded down.
    pub max_unavailable: Option<IntOrString>,
    /// How many extra machines may exist: a number, or a percentage that is rounded up.
    pub max_surge: Option<IntOrString>,
    /// Fields that this version does not know.
    #[serde(flatten)]
    #[schemars(skip)]
    pub unknown: UnknownFields,
}

/// The limits of an in-place update.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct InPlaceUpdate {
    /// How many machines may be missing: a number, or a percentage that is rounded down.
    pub max_unavailable: Option<IntOrString>,
    /// How many extra machines may exist: a number, or a percentage that is rounded up.
    pub max_surge: Option<IntOrString>,
    /// Who selects the next Node: `Auto` or `Manual`.
    pub orchestration_type: Orchestration,
    /// Fields that this version does not know.
    #[serde(flatten)]
    #[schemars(skip)]
    pub unknown: UnknownFields,
}

/// The target of a rollback.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct RollbackTo {
    /// The revision to return to. 0 means the previous one.
    #[serde(skip_serializing_if = "is_default")]
    pub revision: i64,
}

/// What is observed about a MachineDeployment.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct MachineDeploymentStatus {
    /// The generation that the controller has acted on.
    pub observed_generation: i64,
    /// The machines of all sets, including those being deleted.
    pub replicas: i32,
    /// Those of the current template.
    pub updated_replicas: i32,
    /// Those in phase `Running`.
    pub ready_replicas: i32,
    /// Those in phase `Running` or `Available`.
    pub available_replicas: i32,
    /// How many of the machines that the sets want are not available.
    pub unavailable_replicas: i32,
    /// `Available`, `Progressing`, `ReplicaFailure` and `Frozen`.
    pub conditions: Vec<DeploymentCondition>,
    /// How often the name of a new set was taken. It feeds the next name.
    pub collision_count: Option<i32>,
    /// Machines whose last operation failed.
    pub failed_machines: Vec<MachineSummary>,
    /// Failed machines that are preserved.
    pub preserved_failed_replicas: i32,
    /// Fields that this version does not know.
    #[serde(flatten)]
    #[schemars(skip)]
    pub unknown: UnknownFields,
}

/// A condition of a MachineDeployment.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
#[schemars(extend("required" = ["status", "type"]))]
pub struct DeploymentCondition {
    /// What the condition is about.
    #[serde(rename = "type")]
    #[serde_with(skip_apply)]
    pub type_: String,
    /// `True`, `False` or `Unknown`.
    #[serde_with(skip_apply)]
    pub status: String,
    /// When the condition was last written. The progress deadline counts from here.
    pub last_update_time: Option<Time>,
    /// When the status last changed.
    pub last_transition_time: Option<Time>,
    /// The cause, as one word.
    pub reason: String,
    /// The cause, for people.
    pub message: String,
}

open_enum! {
    /// The kind of a [`Strategy`].
    StrategyType {
        /// Replace machines a few at a time.
        RollingUpdate,
        /// Delete all machines, then make new ones.
        Recreate,
        /// Keep the VMs, and let an agent on each Node update it.
        InPlaceUpdate,
    }
}

open_enum! {
    /// Who selects the next Node of an in-place update.
    Orchestration {
        /// The controller does, within the limits.
        Auto,
        /// A person does.
        Manual,
    }
}

impl MachineDeployment {
    /// The status, which is empty on a new or restored deployment.
    pub fn status_or_empty(&self) -> &MachineDeploymentStatus {
        static EMPTY: LazyLock<MachineDeploymentStatus> = LazyLock::new(Default::default);
        self.status.as_ref().unwrap_or(&EMPTY)
    }
}
