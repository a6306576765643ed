//! What the machineset controller's flags decide.

use jiff::SignedDuration;
use serde::{Deserialize, Serialize};

use crate::domain::retention::ReclaimPolicy;
use crate::object::time::minutes;

/// The settings of the machineset controller. The defaults are those of its flags.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct SetSettings {
    /// False if there is no target cluster, and so no Nodes.
    pub has_target: bool,
    /// How many machines beyond its due a set may have before it is frozen.
    pub safety_up: i32,
    /// How far below that limit a frozen set thaws.
    pub safety_down: i32,
    /// How long a set that is still at that limit stays thawed after a thaw by hand.
    pub overshoot_period: SignedDuration,
    /// Whether Nodes are held against the autoscaler's scale-down during a rollout.
    pub hold_nodes_during_rollout: bool,
    /// A set or deployment that asks for more replicas is invalid.
    pub max_replicas: i32,
    /// What becomes of a failed machine that once joined.
    pub reclaim_policy: ReclaimPolicy,
    /// How many machines a deployment retains before it stops replacing failed ones.
    pub max_retained_machines: usize,
    /// `None` unless the stock autoscaler is served.
    pub autoscaler: Option<AutoscalerTimeouts>,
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
            autoscaler: None,
        }
    }
}

/// When a machine's trouble is reported to the autoscaler, which then has the machine deleted.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct AutoscalerTimeouts {
    /// How long a create error other than `ResourceExhausted` must have lasted.
    pub error_grace: SignedDuration,
    /// How long a VM must have been without a Node. Zero is for ever.
    pub join_timeout: SignedDuration,
}

impl Default for AutoscalerTimeouts {
    fn default() -> Self {
        Self { error_grace: minutes(1), join_timeout: minutes(10) }
    }
}
