//! The machineset controller's settings, which come from its flags.

use jiff::SignedDuration;
use serde::{Deserialize, Serialize};

use crate::domain::pool_settings::DisruptionDefaults;
use crate::domain::retention::{ReclaimPolicy, RetentionPolicy};
use crate::object::time::minutes;

/// The settings of the machineset controller. The defaults are those of its flags.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SetSettings {
    /// False if there is no target cluster, and so no Nodes.
    pub has_target: bool,
    /// A set is frozen once it has this many machines more than its replicas and surge explain.
    pub safety_up: i32,
    /// A frozen set is unfrozen once it is this many machines below that limit.
    pub safety_down: i32,
    /// How long a manual unfreeze lasts for a set that is still at the limit.
    pub overshoot_period: SignedDuration,
    /// Whether Nodes are held against the autoscaler's scale-down during a rollout.
    pub hold_nodes_during_rollout: bool,
    /// The most replicas that a valid set or deployment can have.
    pub max_replicas: i32,
    /// What becomes of a failed machine that once joined.
    pub reclaim_policy: ReclaimPolicy,
    /// How many machines a deployment retains before it stops replacing failed ones.
    pub max_retained_machines: usize,
    /// The settings for planned disruption of deployments that have none of their own.
    pub disruption: DisruptionDefaults,
    /// `None` unless the controller serves the cluster autoscaler's gRPC provider.
    pub autoscaler: Option<AutoscalerTimeouts>,
}

impl SetSettings {
    pub(crate) fn retention(&self) -> RetentionPolicy {
        let retains = self.reclaim_policy == ReclaimPolicy::Retain;
        RetentionPolicy { retains, cap: self.max_retained_machines }
    }
}

impl Default for SetSettings {
    fn default() -> Self {
        Self {
            has_target: true,
            safety_up: 2,
            safety_down: 1,
            overshoot_period: minutes(1),
            hold_nodes_during_rollout: true,
            max_replicas: 10_000,
            reclaim_policy: ReclaimPolicy::Delete,
            max_retained_machines: 2,
            disruption: DisruptionDefaults::default(),
            autoscaler: None,
        }
    }
}

/// When a machine's creation is reported to the autoscaler as failed, which then has it deleted.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct AutoscalerTimeouts {
    /// How long a create error other than `ResourceExhausted` must have lasted.
    pub error_grace: SignedDuration,
    /// How long a VM must have been without a Node. Zero disables the timeout.
    pub join_timeout: SignedDuration,
}

impl Default for AutoscalerTimeouts {
    fn default() -> Self {
        Self { error_grace: minutes(1), join_timeout: minutes(10) }
    }
}
