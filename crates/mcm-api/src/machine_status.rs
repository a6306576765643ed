//! What is observed about a Machine.

use k8s_openapi::api::core::v1::{NodeAddress, NodeCondition};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::wire::{UnknownFields, is_default, open_enum};

/// What is observed about a Machine.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct MachineStatus {
    /// The VM's addresses. Set only when there is no target cluster.
    pub addresses: Vec<NodeAddress>,
    /// The Node's conditions, as of their last change.
    pub conditions: Vec<NodeCondition>,
    /// What the controller did last, or what it waits for.
    pub last_operation: LastOperation,
    /// The phase, and since when it holds.
    pub current_status: CurrentStatus,
    /// Text that the driver stores for its own next call.
    pub last_known_state: String,
    /// Fields that this version does not know.
    #[serde(flatten)]
    #[schemars(skip)]
    pub unknown: UnknownFields,
}

/// The phase of a Machine, and since when it holds.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct CurrentStatus {
    /// Where the machine is in its life.
    pub phase: Phase,
    /// True while a new machine waits for its Node.
    pub timeout_active: bool,
    /// When the phase was written. The health timeout counts from here.
    pub last_update_time: Option<Time>,
    /// When the machine's preservation ends.
    #[serde(deserialize_with = "crate::date_time::clamped")]
    pub preserve_expiry_time: Option<Time>,
}

/// What a controller did last, or what it waits for.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct LastOperation {
    /// The outcome in words. During deletion it also names the next step.
    pub description: String,
    /// The driver's error code, if creation failed.
    pub error_code: String,
    /// When this was written.
    pub last_update_time: Option<Time>,
    /// `Processing`, `Successful` or `Failed`.
    pub state: OperationState,
    /// The kind of operation.
    #[serde(rename = "type")]
    pub type_: OperationType,
}

/// A machine whose last operation failed.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct MachineSummary {
    /// The name of the Machine.
    pub name: String,
    /// The cloud's identifier of its VM.
    #[serde(rename = "providerID")]
    pub provider_id: String,
    /// The operation that failed.
    pub last_operation: LastOperation,
    /// The name of its MachineSet.
    pub owner_ref: String,
}

open_enum! {
    /// Where a Machine is in its life.
    Phase {
        /// The VM exists and its Node has not joined yet.
        Pending,
        /// The VM exists, and there is no target cluster to join.
        Available,
        /// The Node is healthy.
        Running,
        /// The Node is unhealthy or missing, and the health timeout runs.
        Unknown,
        /// A timeout has passed. The machine's set decides what becomes of it.
        Failed,
        /// Creation failed and will be tried again.
        CrashLoopBackOff,
        /// The machine is being deleted.
        Terminating,
        /// The Node is drained, and its agent updates it.
        InPlaceUpdating,
        /// The agent has updated the Node.
        InPlaceUpdateSuccessful,
        /// The agent has failed, or did not answer in time.
        InPlaceUpdateFailed,
    }
}

open_enum! {
    /// The kind of a [`LastOperation`].
    OperationType {
        /// Creating the VM and waiting for its Node.
        Create,
        /// Judging the Node's health.
        HealthCheck,
        /// Updating the Node in place.
        InPlaceUpdate,
        /// Draining for an in-place update.
        DrainNode,
        /// Draining, then deleting the VM and the Node.
        Delete,
    }
}

open_enum! {
    /// How a [`LastOperation`] went.
    OperationState {
        /// It is under way.
        Processing,
        /// It succeeded.
        Successful,
        /// It failed. Gardener shows the description to the cluster's owner.
        Failed,
    }
}
