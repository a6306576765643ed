//! The flags of the machineset controller.

use mcm_core::{ReclaimPolicy, SetSettings};

use super::autoscaler::AutoscalerFlags;
use super::disruption::DisruptionFlags;
use super::syntax::DurationFlag;
use super::{ControllerFlags, FlagErrors, ProcessFlags};

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Sets and deployments")]
pub(crate) struct SetFlags {
    /// How many machines beyond its replicas and surge a set may have before it is frozen
    #[arg(long, value_name = "N", default_value_t = defaults().safety_up)]
    safety_up: i32,
    /// How many machines below the limit of --safety-up a frozen set must be, to be unfrozen
    #[arg(long, value_name = "N", default_value_t = defaults().safety_down)]
    safety_down: i32,
    /// How long a manual unfreeze lasts for a set that still has too many machines
    #[arg(long = "machine-safety-overshooting-period", value_name = "DURATION")]
    #[arg(default_value_t = DurationFlag(defaults().overshoot_period))]
    overshoot_period: DurationFlag,
    /// Hold a deployment's Nodes during a rollout, so that the autoscaler does not remove them
    #[arg(long = "autoscaler-scaledown-annotation-during-rollout")]
    #[arg(default_value_t = defaults().hold_nodes_during_rollout)]
    hold_nodes_during_rollout: bool,
    /// The most replicas that a set or deployment may ask for; one that asks for more is invalid
    #[arg(long, value_name = "N", default_value_t = defaults().max_replicas)]
    max_replicas: i32,
    /// Whether a machine that fails after it has joined is deleted, or retained until a person
    /// deletes it [default: Delete]
    #[arg(long = "machine-reclaim-policy", value_name = "Delete|Retain")]
    reclaim_policy: Option<ReclaimPolicy>,
    /// Another spelling of --machine-reclaim-policy, in which Orphan means Retain; if both are
    /// given, they must agree
    #[arg(long = "machine-delete-policy", value_name = "Delete|Orphan")]
    delete_policy: Option<ReclaimPolicy>,
    /// How many machines a pool retains before it stops replacing failed ones
    #[arg(long, value_name = "N", default_value_t = defaults().max_retained_machines)]
    max_retained_machines: usize,
    #[command(flatten)]
    disruption: DisruptionFlags,
    #[command(flatten)]
    pub(crate) autoscaler: AutoscalerFlags,
}

fn defaults() -> SetSettings {
    SetSettings::default()
}

impl ControllerFlags for SetFlags {
    const PORT: u16 = 10258;
    const CONCURRENT_SYNCS: u16 = 10;

    fn check(&self, process: &ProcessFlags, errors: &mut FlagErrors) {
        self.autoscaler.check(process, errors);
        self.disruption.check(errors);
        errors.not_negative("safety-up", self.safety_up);
        errors.not_negative("safety-down", self.safety_down);
        errors.not_negative("machine-safety-overshooting-period", self.overshoot_period);
        errors.not_negative("max-replicas", self.max_replicas);
        errors.require(
            self.reclaim_policy.zip(self.delete_policy).is_none_or(|(one, other)| one == other),
            "machine-delete-policy",
            "contradicts --machine-reclaim-policy",
        );
    }
}

impl SetFlags {
    pub(crate) fn into_settings(self, has_target: bool) -> SetSettings {
        SetSettings {
            has_target,
            safety_up: self.safety_up,
            safety_down: self.safety_down,
            overshoot_period: self.overshoot_period.0,
            hold_nodes_during_rollout: self.hold_nodes_during_rollout,
            max_replicas: self.max_replicas,
            reclaim_policy: self.reclaim_policy.or(self.delete_policy).unwrap_or_default(),
            max_retained_machines: self.max_retained_machines,
            disruption: self.disruption.defaults(),
            autoscaler: self.autoscaler.timeouts(),
        }
    }
}
