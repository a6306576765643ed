//! The settings that the machine controller's flags fill in.

use jiff::SignedDuration;
use mcm_api::keys::annotation::{HEALTH_TIMEOUTS, LOAD_BALANCER_DRAIN};
use serde::{Deserialize, Serialize};

use crate::domain::configuration::DEFAULT_CREATION_TIMEOUT;
use crate::domain::pool_settings::{OFF, PoolTimeouts};
use crate::domain::replacement_limit::ReplacementLimit;
use crate::object::time::{minutes, seconds};

/// The settings of the machine controller. The defaults are those of its flags.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct MachineSettings {
    /// False if there is no target cluster, and so no Nodes.
    pub has_target: bool,
    /// How long a machine may take to join. Zero or less means for ever.
    pub creation_timeout: SignedDuration,
    /// How long the autoscaler waits for a Node. Zero means that there is no autoscaler.
    pub autoscaler_provision_time: SignedDuration,
    /// How long a machine may be unhealthy. Zero or less means for ever.
    pub health_timeout: SignedDuration,
    /// The value of `health-timeouts` for pools that have none of their own.
    pub health_timeouts: String,
    /// The value of `load-balancer-drain` for pools that have none of their own.
    pub load_balancer_drain: String,
    /// How long a drain honours disruption budgets.
    pub drain_timeout: SignedDuration,
    pub in_place_update_timeout: SignedDuration,
    pub preserve_timeout: SignedDuration,
    /// How often an eviction may be refused before the pod is deleted.
    pub max_evict_retries: i32,
    /// How long a pod's volumes may take to detach, beyond its grace period.
    pub volume_detach_timeout: SignedDuration,
    /// How long a drain waits for them to attach elsewhere.
    pub volume_reattach_timeout: SignedDuration,
    /// How many pods with claims a drain evicts at a time.
    pub volume_eviction_concurrency: usize,
    /// How often each class is searched for orphaned VMs.
    pub orphan_period: SignedDuration,
    /// How long a VM must have been an orphan before it is deleted.
    pub orphan_grace: SignedDuration,
    pub api_probe_period: SignedDuration,
    /// How long an API server may be down before the controller freezes.
    pub api_probe_timeout: SignedDuration,
    /// Comma-separated Node conditions that must be `False` on a healthy machine.
    pub node_conditions: String,
    /// The `auth-extra-groups` of bootstrap tokens.
    pub token_extra_groups: String,
    /// The wait after `ResourceExhausted`. Zero means ten minutes.
    pub resource_exhausted_retry: SignedDuration,
    /// Whether the Node object of a retained machine is deleted once it is drained.
    pub delete_retained_nodes: bool,
    /// After this long without a Node, a VM counts as an error for the autoscaler. Zero means
    /// never.
    pub autoscaler_join_timeout: SignedDuration,
    /// The percentage of unreachable machines that suggests an outage. Zero switches that off.
    pub outage_threshold_percent: u8,
    /// How long the outage brake holds before a stand-in probes the network. Zero means for ever.
    pub outage_probe_after: SignedDuration,
    /// How many machines of a group the health timeout may have in replacement at once.
    pub max_concurrent_replacements: ReplacementLimit,
    pub driver_timeout: SignedDuration,
    /// How many driver calls may be under way at once. Zero means no limit.
    pub max_concurrent_driver_calls: usize,
}

impl Default for MachineSettings {
    fn default() -> Self {
        Self {
            has_target: true,
            creation_timeout: DEFAULT_CREATION_TIMEOUT,
            autoscaler_provision_time: minutes(20),
            health_timeout: minutes(10),
            health_timeouts: OFF.to_owned(),
            load_balancer_drain: OFF.to_owned(),
            drain_timeout: minutes(120),
            in_place_update_timeout: minutes(20),
            preserve_timeout: minutes(96 * 60),
            max_evict_retries: 360,
            volume_detach_timeout: minutes(2),
            volume_reattach_timeout: seconds(90),
            volume_eviction_concurrency: 1,
            orphan_period: minutes(15),
            orphan_grace: minutes(5),
            api_probe_period: minutes(1),
            api_probe_timeout: seconds(30),
            node_conditions: "KernelDeadlock,ReadonlyFilesystem,DiskPressure,NetworkUnavailable"
                .to_owned(),
            token_extra_groups: String::new(),
            resource_exhausted_retry: minutes(10),
            delete_retained_nodes: false,
            autoscaler_join_timeout: minutes(10),
            outage_threshold_percent: 55,
            outage_probe_after: minutes(30),
            max_concurrent_replacements: ReplacementLimit::ONE,
            driver_timeout: minutes(20),
            max_concurrent_driver_calls: 50,
        }
    }
}

impl MachineSettings {
    /// Checks a flag's value for the pool setting with this annotation key, and returns it trimmed.
    pub fn check_pool_default(key: &str, text: &str) -> Result<String, String> {
        let find = |wanted: &str| (wanted == key).then_some(text.trim());
        let invalid = PoolTimeouts::read(&find, SignedDuration::ZERO).invalid.into_iter().next();
        invalid.map_or_else(|| Ok(text.trim().to_owned()), |it| Err(it.problem))
    }

    /// What the flags say for the pool setting with this annotation key.
    pub(crate) fn pool_default(&self, key: &str) -> Option<&str> {
        match key {
            HEALTH_TIMEOUTS => Some(&self.health_timeouts),
            LOAD_BALANCER_DRAIN => Some(&self.load_balancer_drain),
            _ => None,
        }
    }

    /// The driver timeout, or `limit` if that is shorter. Zero switches the driver timeout off.
    pub(super) fn call_timeout(&self, limit: SignedDuration) -> std::time::Duration {
        const A_YEAR: SignedDuration = minutes(365 * 24 * 60);
        let own = if self.driver_timeout.is_positive() { self.driver_timeout } else { A_YEAR };
        own.min(limit).max(SignedDuration::ZERO).unsigned_abs()
    }
}
