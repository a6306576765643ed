//! The flags of the machine controller.

use mcm_api::keys::annotation::{HEALTH_TIMEOUTS, LOAD_BALANCER_DRAIN};
use mcm_core::{MachineSettings, ReplacementLimit};

use super::syntax::DurationFlag;
use super::{ControllerFlags, FlagErrors, ProcessFlags};

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Machines")]
pub(crate) struct MachineFlags {
    /// How long a new machine may take to join before it fails; 0 or less for no limit
    #[arg(long = "machine-creation-timeout", value_name = "DURATION")]
    #[arg(default_value_t = DurationFlag(defaults().creation_timeout))]
    creation_timeout: DurationFlag,
    /// How long a machine may be unhealthy before it fails; 0 or less for no limit
    #[arg(long = "machine-health-timeout", value_name = "DURATION")]
    #[arg(default_value_t = DurationFlag(defaults().health_timeout))]
    health_timeout: DurationFlag,
    /// How long a drain honours disruption budgets, before it deletes the pods that are left
    #[arg(long = "machine-drain-timeout", value_name = "DURATION")]
    #[arg(default_value_t = DurationFlag(defaults().drain_timeout))]
    drain_timeout: DurationFlag,
    /// How long an in-place update may take
    #[arg(long = "machine-inplace-update-timeout", value_name = "DURATION")]
    #[arg(default_value_t = DurationFlag(defaults().in_place_update_timeout))]
    in_place_update_timeout: DurationFlag,
    /// How long a preservation lasts; 0 or less means until the machine is released
    #[arg(long = "machine-preserve-timeout", value_name = "DURATION")]
    #[arg(default_value_t = DurationFlag(defaults().preserve_timeout))]
    preserve_timeout: DurationFlag,
    /// How often an eviction may be refused before the pod is deleted
    #[arg(long = "machine-max-evict-retries", value_name = "N")]
    #[arg(default_value_t = defaults().max_evict_retries)]
    max_evict_retries: i32,
    /// How long a drain waits for a pod's volumes to detach, beyond the pod's grace period
    #[arg(long = "machine-pv-detach-timeout", value_name = "DURATION")]
    #[arg(default_value_t = DurationFlag(defaults().volume_detach_timeout))]
    volume_detach_timeout: DurationFlag,
    /// How long a drain waits for a pod's volumes to attach to another Node
    #[arg(long = "machine-pv-reattach-timeout", value_name = "DURATION")]
    #[arg(default_value_t = DurationFlag(defaults().volume_reattach_timeout))]
    volume_reattach_timeout: DurationFlag,
    /// How many pods with PersistentVolumeClaims a drain evicts at a time
    #[arg(long = "machine-pv-eviction-concurrency", value_name = "N")]
    #[arg(default_value_t = defaults().volume_eviction_concurrency)]
    volume_eviction_concurrency: usize,
    /// How often each class is searched for orphaned VMs
    #[arg(long = "machine-safety-orphan-vms-period", value_name = "DURATION")]
    #[arg(default_value_t = DurationFlag(defaults().orphan_period))]
    orphan_period: DurationFlag,
    /// How long a VM must have been an orphan before it is deleted
    #[arg(long = "machine-safety-orphan-vms-grace", value_name = "DURATION")]
    #[arg(default_value_t = DurationFlag(defaults().orphan_grace))]
    orphan_grace: DurationFlag,
    /// How often both API servers are probed
    #[arg(long = "machine-safety-apiserver-statuscheck-period", value_name = "DURATION")]
    #[arg(default_value_t = DurationFlag(defaults().api_probe_period))]
    api_probe_period: DurationFlag,
    /// How long an API server may be down before the controller stops creating VMs and failing
    /// machines; at most the period of the probes
    #[arg(long = "machine-safety-apiserver-statuscheck-timeout", value_name = "DURATION")]
    #[arg(default_value_t = DurationFlag(defaults().api_probe_timeout))]
    api_probe_timeout: DurationFlag,
    /// Node conditions that must be False on a healthy machine, separated by commas
    #[arg(long, value_name = "LIST", default_value_t = defaults().node_conditions)]
    node_conditions: String,
    /// Extra groups of bootstrap tokens, separated by commas; each starts with system:bootstrappers:
    #[arg(long = "bootstrap-token-auth-extra-groups", value_name = "LIST")]
    #[arg(value_parser = token_groups)]
    #[arg(default_value_t = defaults().token_extra_groups)]
    token_extra_groups: String,
    /// How long to wait before the next try, when the cloud has run out of quota or capacity
    #[arg(long, value_name = "DURATION")]
    #[arg(default_value_t = DurationFlag(defaults().resource_exhausted_retry))]
    resource_exhausted_retry: DurationFlag,
    /// How long a driver call may take; 0 for no limit
    #[arg(long, value_name = "DURATION", default_value_t = DurationFlag(defaults().driver_timeout))]
    driver_timeout: DurationFlag,
    /// How many driver calls may be under way at once; 0 for no limit
    #[arg(long, value_name = "N", default_value_t = defaults().max_concurrent_driver_calls)]
    max_concurrent_driver_calls: usize,
    /// The value of the autoscaler's own --max-node-provision-time; 0 if there is no autoscaler
    #[arg(long = "autoscaler-max-node-provision-time", value_name = "DURATION")]
    #[arg(default_value_t = DurationFlag(defaults().autoscaler_provision_time))]
    autoscaler_provision_time: DurationFlag,
    /// How long a VM may be without a Node before it gets the Event NodeNotJoined and counts as a
    /// create error; 0 for never
    #[arg(long, value_name = "DURATION")]
    #[arg(default_value_t = DurationFlag(defaults().autoscaler_join_timeout))]
    autoscaler_join_timeout: DurationFlag,
    /// Delete the Node object of a retained machine once it is drained; the VM stays
    #[arg(long)]
    delete_retained_nodes: bool,
    /// The share of unreachable machines at which the outage brake comes on, so that none of them
    /// is replaced; 0 for no brake
    #[arg(long, value_name = "PERCENT", value_parser = percentage)]
    #[arg(default_value = format!("{}%", defaults().outage_threshold_percent))]
    outage_threshold: u8,
    /// How long the outage brake is on before one stand-in tests whether the network works; 0 for
    /// never
    #[arg(long, value_name = "DURATION")]
    #[arg(default_value_t = DurationFlag(defaults().outage_probe_after))]
    outage_probe_after: DurationFlag,
    /// How many unhealthy machines of a pool are replaced at a time
    #[arg(long, value_name = "N|PERCENT")]
    #[arg(default_value_t = defaults().max_concurrent_replacements)]
    max_concurrent_replacements: ReplacementLimit,
    /// Health timeouts by Node condition, such as Ready=5m,KernelDeadlock=30s, unless a deployment
    /// has its own
    #[arg(long, value_name = "LIST", default_value_t = defaults().health_timeouts)]
    #[arg(value_parser = |text: &str| MachineSettings::check_pool_default(HEALTH_TIMEOUTS, text))]
    health_timeouts: String,
    /// How long a deleted machine's VM runs on after its Node was taken out of the load balancers,
    /// unless its pool has its own value
    #[arg(long, value_name = "DURATION", default_value_t = defaults().load_balancer_drain)]
    #[arg(value_parser = |text: &str| MachineSettings::check_pool_default(LOAD_BALANCER_DRAIN, text))]
    load_balancer_drain: String,
}

/// A bare number other than 0 could be meant as a count or as a fraction.
fn percentage(text: &str) -> Result<u8, &'static str> {
    let number = text.strip_suffix('%').or((text == "0").then_some(text));
    let percent = number.and_then(|number| number.parse().ok()).filter(|percent| *percent <= 100);
    percent.ok_or("expected a percentage from 0% to 100%, such as 55%")
}

/// The API server rejects a whole token for one group outside this pattern, or for a space after a
/// comma. No VM could then join.
fn token_groups(list: &str) -> Result<String, String> {
    const PREFIX: &str = "system:bootstrappers:";
    let groups: Vec<_> = list.split(',').map(str::trim).filter(|it| !it.is_empty()).collect();
    for group in &groups {
        let Some(name) = group.strip_prefix(PREFIX) else {
            return Err(format!("{group:?} must start with {PREFIX}, or no VM can join"));
        };
        let is_allowed = |c| matches!(c, 'a'..='z' | '0'..='9' | ':' | '-');
        let fits = (1..=256).contains(&name.len()) && !name.ends_with([':', '-']);
        if !fits || !name.chars().all(is_allowed) {
            return Err(format!(
                "{group:?} needs 1 to 256 lower-case letters, digits, colons and hyphens after \
                 {PREFIX}, and a letter or digit at the end"
            ));
        }
    }
    Ok(groups.join(","))
}

fn defaults() -> MachineSettings {
    MachineSettings::default()
}

impl ControllerFlags for MachineFlags {
    const PORT: u16 = 10259;
    const CONCURRENT_SYNCS: u16 = 50;

    fn check(&self, _: &ProcessFlags, errors: &mut FlagErrors) {
        errors.not_negative("machine-drain-timeout", self.drain_timeout);
        errors.not_negative("machine-inplace-update-timeout", self.in_place_update_timeout);
        errors.not_negative("machine-max-evict-retries", self.max_evict_retries);
        errors.not_negative("machine-pv-detach-timeout", self.volume_detach_timeout);
        errors.not_negative("machine-pv-reattach-timeout", self.volume_reattach_timeout);
        errors.positive("machine-pv-eviction-concurrency", self.volume_eviction_concurrency);
        errors.not_negative("machine-safety-orphan-vms-period", self.orphan_period);
        errors.not_negative("machine-safety-orphan-vms-grace", self.orphan_grace);
        errors.not_negative("machine-safety-apiserver-statuscheck-period", self.api_probe_period);
        errors.not_negative("machine-safety-apiserver-statuscheck-timeout", self.api_probe_timeout);
        errors.not_negative("resource-exhausted-retry", self.resource_exhausted_retry);
        errors.not_negative("driver-timeout", self.driver_timeout);
        errors.not_negative("autoscaler-max-node-provision-time", self.autoscaler_provision_time);
        errors.not_negative("autoscaler-join-timeout", self.autoscaler_join_timeout);
        errors.require(
            self.api_probe_period >= self.api_probe_timeout,
            "machine-safety-apiserver-statuscheck-period",
            "must not be shorter than --machine-safety-apiserver-statuscheck-timeout",
        );
    }
}

impl MachineFlags {
    pub(crate) fn into_settings(self, has_target: bool) -> MachineSettings {
        MachineSettings {
            has_target,
            creation_timeout: self.creation_timeout.0,
            health_timeout: self.health_timeout.0,
            health_timeouts: self.health_timeouts,
            load_balancer_drain: self.load_balancer_drain,
            drain_timeout: self.drain_timeout.0,
            in_place_update_timeout: self.in_place_update_timeout.0,
            preserve_timeout: self.preserve_timeout.0,
            max_evict_retries: self.max_evict_retries,
            volume_detach_timeout: self.volume_detach_timeout.0,
            volume_reattach_timeout: self.volume_reattach_timeout.0,
            volume_eviction_concurrency: self.volume_eviction_concurrency,
            orphan_period: self.orphan_period.0,
            orphan_grace: self.orphan_grace.0,
            api_probe_period: self.api_probe_period.0,
            api_probe_timeout: self.api_probe_timeout.0,
            node_conditions: self.node_conditions,
            token_extra_groups: self.token_extra_groups,
            resource_exhausted_retry: self.resource_exhausted_retry.0,
            driver_timeout: self.driver_timeout.0,
            max_concurrent_driver_calls: self.max_concurrent_driver_calls,
            autoscaler_provision_time: self.autoscaler_provision_time.0,
            autoscaler_join_timeout: self.autoscaler_join_timeout.0,
            delete_retained_nodes: self.delete_retained_nodes,
            outage_probe_after: self.outage_probe_after.0,
            outage_threshold_percent: self.outage_threshold,
            max_concurrent_replacements: self.max_concurrent_replacements,
        }
    }
}

#[cfg(test)]
mod properties;
