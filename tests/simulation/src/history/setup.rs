//! The flags, the cloud and the deployments with which a history begins.

use jiff::SignedDuration;
use mcm_api::keys::annotation;
use mcm_core::{DisruptionDefaults, MachineSettings, SetSettings};
use serde_json::{Value, json};

use super::{PlannedSettings, TimeoutSettings};
use crate::clock::{MINUTE, Millis, SECOND};
use crate::coverage::Feature;

pub(crate) const NAMESPACE: &str = "shoot";

#[derive(Clone, Debug)]
pub(crate) struct HistorySetup {
    pub(crate) pools: Vec<Pool>,
    pub(crate) cloud: CloudBehavior,
    pub(crate) creation_timeout: Millis,
    pub(crate) health_timeout: Millis,
    pub(crate) drain_timeout: Millis,
    pub(crate) preserve_timeout: Millis,
    pub(crate) orphan_grace: Millis,
    pub(crate) max_driver_calls: usize,
    pub(crate) max_evictions: i32,
    pub(crate) outage_percent: u8,
    pub(crate) probe_after: Millis,
    pub(crate) replacement_limit: &'static str,
    pub(crate) delete_retained_nodes: bool,
    /// The share of new Nodes that get a pod at once.
    pub(crate) busy_percent: u64,
    /// Whether a new Node's pod may be of any `PodKind`.
    pub(crate) has_odd_pods: bool,
    /// Whether each new Node gets several pods of `PodKind::RULED`.
    pub(crate) has_ruled_pods: bool,
    pub(crate) timeouts: TimeoutSettings,
    /// How far the kubelets' clocks are ahead.
    pub(crate) kubelet_skew: Millis,
    /// Whether the cluster is deleted once it has converged.
    pub(crate) teardown: bool,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct CloudBehavior {
    /// The real driver that this imitates, if any.
    pub(crate) real_driver: Option<Feature>,
    pub(crate) second_creation: SecondCreation,
    /// The longest time between the effect of a creation and its answer.
    pub(crate) create_wait: Millis,
    pub(crate) delete_wait: Millis,
    /// A failed creation that has made a VM gives its provider ID.
    pub(crate) errors_name_the_vm: bool,
    /// A deletion that finds no VM succeeds.
    pub(crate) deletes_absent_vms: bool,
    /// A failed creation and a vanished VM leave a disk, which is listed as a VM.
    pub(crate) lists_leftovers: bool,
    /// A status call without an ID answers `NotFound` in place of any error.
    pub(crate) status_hides_errors: bool,
    /// A status call with an ID answers with one that ends in `0`.
    pub(crate) status_zeroes_id: bool,
    pub(crate) id_spelling: IdSpelling,
    pub(crate) lacks_initialization: bool,
    pub(crate) needs_initialization: bool,
    /// New VMs are always found late, and not only during a fault.
    pub(crate) is_slow_to_list: bool,
    pub(crate) lists_all_classes: bool,
    pub(crate) node_names: NodeNames,
    pub(crate) reports_node_names: bool,
    pub(crate) lookup: Lookup,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum NodeNames {
    #[default]
    Machine,
    Address,
    TooLongForALabel,
}

/// How the driver finds a Machine's VM.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Lookup {
    #[default]
    ByIdOrName,
    /// Only a deletion falls back on the name.
    OnlyById,
    OnlyByName,
    /// Only a status call ignores the ID.
    StatusByName,
    /// A status call is `Unimplemented`.
    NoStatus,
}

/// What a creation does for a Machine that has a VM.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum SecondCreation {
    #[default]
    Adopts,
    /// It adopts the VM, and deletes it if the call then fails.
    AdoptsOrDestroys,
    MakesTwin,
    Fails,
    /// It deletes the VM, and fails.
    DestroysVm,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum IdSpelling {
    #[default]
    Plain,
    /// A Node's ID has one more segment than the driver's.
    LongerOnNode,
    /// Every ID has the last segment `0`.
    EndsInZero,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Pool {
    pub(crate) replicas: i64,
    pub(crate) strategy: PoolStrategy,
    /// The cap, if the policy is `Retain`.
    pub(crate) retain: Option<i64>,
    pub(crate) auto_preserve: i64,
    pub(crate) replacement_limit: Option<&'static str>,
    pub(crate) keeps_old_sets: bool,
    /// Whether the deployment has the autoscaler's bounds.
    pub(crate) is_autoscaled: bool,
    /// Whether the machines have Gardener's label `name`.
    pub(crate) has_name_label: bool,
    pub(crate) planned: PlannedSettings,
    pub(crate) timeouts: TimeoutSettings,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum PoolStrategy {
    Recreate,
    Rolling { surge: &'static str, unavailable: &'static str },
    InPlace { surge: &'static str },
}

pub(crate) fn pool_name(number: usize) -> String {
    format!("pool{number}")
}

/// The part of a deployment's template that differs between its versions.
pub(crate) fn template(version: i64) -> Value {
    json!({
        "metadata": {"annotations": {"version": version.to_string()}},
        "spec": {"class": {"kind": "MachineClass", "name": format!("class{}", version % 2)}},
    })
}

impl HistorySetup {
    pub(crate) fn general_health_timeout(&self) -> Millis {
        self.timeouts.health.map_or(self.health_timeout, |named| named.general)
    }

    pub(crate) fn machine_settings(&self) -> MachineSettings {
        let span = SignedDuration::from_millis;
        let defaults = MachineSettings::default();
        let replacement_limit = self.replacement_limit.parse();
        MachineSettings {
            creation_timeout: span(self.creation_timeout),
            health_timeout: span(self.general_health_timeout()),
            health_timeouts: self.timeouts.flag(annotation::HEALTH_TIMEOUTS),
            load_balancer_drain: self.timeouts.flag(annotation::LOAD_BALANCER_DRAIN),
            drain_timeout: span(self.drain_timeout),
            preserve_timeout: span(self.preserve_timeout),
            orphan_grace: span(self.orphan_grace),
            max_evict_retries: self.max_evictions,
            outage_threshold_percent: self.outage_percent,
            outage_probe_after: span(self.probe_after),
            delete_retained_nodes: self.delete_retained_nodes,
            max_concurrent_driver_calls: self.max_driver_calls,
            driver_timeout: span(45 * SECOND),
            max_concurrent_replacements: replacement_limit
                .unwrap_or(defaults.max_concurrent_replacements),
            ..defaults
        }
    }

    pub(crate) fn set_settings(&self) -> SetSettings {
        let overshoot_period = SignedDuration::from_millis(10 * MINUTE);
        let shortest_max_age = SignedDuration::from_millis(MINUTE);
        let disruption = DisruptionDefaults { shortest_max_age, ..DisruptionDefaults::default() };
        SetSettings { overshoot_period, disruption, ..SetSettings::default() }
    }
}

impl Pool {
    pub(crate) fn manifest(&self, name: &str) -> Value {
        let amount = |text: &str| text.parse::<i64>().map_or(json!(text), Value::from);
        let strategy = match self.strategy {
            PoolStrategy::Recreate => json!({"type": "Recreate"}),
            PoolStrategy::Rolling { surge, unavailable } => json!({
                "type": "RollingUpdate",
                "rollingUpdate": {"maxSurge": amount(surge), "maxUnavailable": amount(unavailable)},
            }),
            PoolStrategy::InPlace { surge } => json!({
                "type": "InPlaceUpdate",
                "inPlaceUpdate": {"maxSurge": amount(surge), "maxUnavailable": 1, "orchestrationType": "Auto"},
            }),
        };
        let key = if self.has_name_label { "name" } else { "app" };
        let mut manifest = json!({"metadata": {"name": name}, "spec": {"template": template(0)}});
        // A merge leaves out the members that are null.
        let fields = json!({
            "metadata": {"namespace": NAMESPACE, "annotations": {
                annotation::RECLAIM_POLICY: self.retain.map(|_| "Retain"),
                annotation::MAX_RETAINED_MACHINES: self.retain.map(|cap| cap.to_string()),
                annotation::MAX_CONCURRENT_REPLACEMENTS: self.replacement_limit,
                annotation::GROUP_MIN_SIZE: self.is_autoscaled.then_some("0"),
                annotation::GROUP_MAX_SIZE: self.is_autoscaled.then_some("9"),
            }},
            "spec": {
                "replicas": self.replicas,
                "strategy": strategy,
                "autoPreserveFailedMachineMax": self.auto_preserve,
                "revisionHistoryLimit": (!self.keeps_old_sets).then_some(0),
                "selector": {"matchLabels": {key: name}},
                "template": {"metadata": {"labels": {key: name}}},
            },
        });
        json_patch::merge(&mut manifest, &fields);
        json_patch::merge(&mut manifest, &self.planned.manifest());
        json_patch::merge(&mut manifest, &self.timeouts.manifest());
        manifest
    }
}
