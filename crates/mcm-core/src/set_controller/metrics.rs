//! The metrics of sets and deployments, under upstream's names.

use std::collections::BTreeMap;

use mcm_api::{Machine, MachineDeployment, MachineSet, MachineSummary};

use super::strategy::{RolloutLimits, UpdateMethod};
use crate::domain::hold::{self, HoldReason};
use crate::domain::node_identity::node_of;
use crate::domain::pool_settings::PlannedCause;
use crate::domain::readiness::is_live;
use crate::domain::retention::{awaits_retention, origin_of_set};
use crate::domain::stand_in::{PlannedMark, is_awaited};
use crate::engine::INVALID_OBJECTS;
use crate::object::Meta;
use crate::plan::{Metric, Sample, catalog, condition_value};
use crate::store::{Store, children};

const OBJECT: &[&str] = &["name", "namespace"];
const CONDITION: &[&str] = &["name", "namespace", "condition"];
const FAILURE: &[&str] = &[
    "name",
    "namespace",
    "failed_machine_name",
    "failed_machine_provider_id",
    "failed_machine_owner_ref",
    "failed_machine_last_operation_state",
    "failed_machine_last_operation_machine_operation_type",
];

catalog! {
    pub(super) static STALE_MACHINES: Metric = Metric::counter(
        "mcm_machine_stale_machines_total",
        "Machines that a set deleted because they failed their health check.",
        &[],
    );
    pub(super) static PLANNED_REPLACEMENTS: Metric = Metric::counter(
        "mcm_machine_planned_replacements_total",
        "Machines that were replaced for their age, on request, or on a notice.",
        &["machine_deployment", "cause"],
    );
    pub(super) static STAND_IN_FAILURES: Metric = Metric::counter(
        "mcm_machine_stand_in_failures_total",
        "Stand-ins that failed or were deleted while their original still needed one.",
        &["machine_deployment"],
    );
    static STAND_INS: Metric = Metric::gauge(
        "mcm_machine_set_stand_ins",
        "Machines of the set that have or await a stand-in, by cause: unreachable, age, request or notice.",
        &["name", "namespace", "cause"],
    );
    pub(super) static RECENT_FAILURES: Metric = Metric::gauge(
        "mcm_machine_set_recent_failures",
        "Machines of the set that failed soon after they had joined, in the last 6 hours; at most 10.",
        OBJECT,
    );
    pub(super) static DISRUPTION_WAITING: Metric = Metric::gauge(
        "mcm_machine_deployment_disruption_waiting",
        "Machines whose planned disruption waits at the gate, by its cause and the reason to wait.",
        &["name", "namespace", "cause", "reason"],
    );
    pub(super) static ROLLOUT_HALTED: Metric = Metric::gauge(
        "mcm_machine_deployment_rollout_halted",
        "1 while failures of new machines have halted the deployment's rollout.",
        OBJECT,
    );
    pub(super) static SUSPENDED: Metric = Metric::gauge(
        "mcm_machine_deployment_suspended",
        "1 while suspend-until stops all disruption of the deployment.",
        OBJECT,
    );
    static HELD: Metric = Metric::gauge(
        "mcm_machine_held_nodes",
        "Nodes that are held against the autoscaler's scale-down, by reason.",
        &["reason"],
    );
    static SETS: Metric =
        Metric::gauge("mcm_machine_set_items_total", "The number of MachineSets.", &[]);
    static SET_INFO: Metric = Metric::gauge(
        "mcm_machine_set_info",
        "1 for each MachineSet.",
        &[
            "name",
            "namespace",
            "createdAt",
            "spec_machine_class_api_group",
            "spec_machine_class_kind",
            "spec_machine_class_name",
        ],
    );
    static SET_CONDITION: Metric = Metric::gauge(
        "mcm_machine_set_status_condition",
        "A condition of the set: False 0, True 1, Unknown 2.",
        CONDITION,
    );
    static SET_FAILURES: Metric = Metric::gauge(
        "mcm_machine_set_failed_machines",
        "1 for each machine that the set's status lists as failed.",
        FAILURE,
    );
    static AWAITING_RETENTION: Metric = Metric::gauge(
        "mcm_machine_set_awaiting_retention",
        "Failed machines of the set that wait to be retained, because their pool is at the cap.",
        OBJECT,
    );
    static DEPLOYMENTS: Metric = Metric::gauge(
        "mcm_machine_deployment_items_total",
        "The number of MachineDeployments.",
        &[],
    );
    static DEPLOYMENT_INFO: Metric = Metric::gauge(
        "mcm_machine_deployment_info",
        "1 for each MachineDeployment.",
        &["name", "namespace", "createdAt", "spec_strategy_type"],
    );
    static DEPLOYMENT_CONDITION: Metric = Metric::gauge(
        "mcm_machine_deployment_status_condition",
        "A condition of the deployment: False 0, True 1, Unknown 2.",
        CONDITION,
    );
    static DEPLOYMENT_FAILURES: Metric = Metric::gauge(
        "mcm_machine_deployment_failed_machines",
        "1 for each machine that the deployment's status lists as failed.",
        FAILURE,
    );
}

/// A gauge that shows one field of an object. An absent value has no sample.
type FieldGauge<K> = (Metric, fn(&K) -> Option<i64>);

/// Each entry is a metric's name, its help text, and how to read its value.
macro_rules! field_gauges {
    ($($name:literal, $help:literal, $read:expr;)+) => {
        [$((Metric::gauge($name, $help, OBJECT), $read)),+]
    };
}

static SET_FIELDS: [FieldGauge<MachineSet>; 6] = field_gauges! {
    "mcm_machine_set_info_spec_replicas", "Machines that the set wants.",
        |it| Some(it.spec.replicas.into());
    "mcm_machine_set_info_spec_min_ready_seconds", "The set's minReadySeconds.",
        |it| Some(it.spec.min_ready_seconds.into());
    "mcm_machine_set_status_replicas", "Machines that the set has.",
        |it| Some(it.status_or_empty().replicas.into());
    "mcm_machine_set_status_ready_replicas", "Running machines of the set.",
        |it| Some(it.status_or_empty().ready_replicas.into());
    "mcm_machine_set_status_available_replicas", "Available machines of the set.",
        |it| Some(it.status_or_empty().available_replicas.into());
    "mcm_machine_set_status_fully_labelled_replicas",
        "Machines of the set that carry every label of its template.",
        |it| Some(it.status_or_empty().fully_labeled_replicas.into());
};

static DEPLOYMENT_FIELDS: [FieldGauge<MachineDeployment>; 14] = field_gauges! {
    "mcm_machine_deployment_info_spec_replicas", "Machines that the deployment wants.",
        |it| Some(it.spec.replicas.into());
    "mcm_machine_deployment_info_spec_min_ready_seconds", "The deployment's minReadySeconds.",
        |it| Some(it.spec.min_ready_seconds.into());
    "mcm_machine_deployment_info_spec_paused", "1 while the deployment is paused.",
        |it| Some(it.spec.paused.into());
    "mcm_machine_deployment_info_spec_rolling_update_max_surge",
        "Extra machines that a rolling update may have.",
        |it| Some(rolling_limits(it)?.surge);
    "mcm_machine_deployment_info_spec_rolling_update_max_unavailable",
        "Machines that a rolling update may lack.",
        |it| Some(rolling_limits(it)?.unavailable);
    "mcm_machine_deployment_info_spec_revision_history_limit",
        "Old sets that the deployment keeps.",
        |it| it.spec.revision_history_limit.map(Into::into);
    "mcm_machine_deployment_info_spec_progress_deadline_seconds",
        "How long a rollout may make no progress.",
        |it| it.spec.progress_deadline_seconds.map(Into::into);
    "mcm_machine_deployment_info_spec_rollback_to_revision",
        "The revision that the deployment is asked to return to.",
        |it| Some(it.spec.rollback_to.as_ref()?.revision);
    "mcm_machine_deployment_status_collision_count", "How often the name of a new set was taken.",
        |it| it.status_or_empty().collision_count.map(Into::into);
    "mcm_machine_deployment_status_replicas", "Machines that the deployment has.",
        |it| Some(it.status_or_empty().replicas.into());
    "mcm_machine_deployment_status_ready_replicas", "Running machines of the deployment.",
        |it| Some(it.status_or_empty().ready_replicas.into());
    "mcm_machine_deployment_status_available_replicas", "Available machines of the deployment.",
        |it| Some(it.status_or_empty().available_replicas.into());
    "mcm_machine_deployment_status_updated_replicas", "Up-to-date machines of the deployment.",
        |it| Some(it.status_or_empty().updated_replicas.into());
    "mcm_machine_deployment_status_unavailable_replicas",
        "Machines that the deployment's sets want and that are not available.",
        |it| Some(it.status_or_empty().unavailable_replicas.into());
};

impl Metric {
    /// Every metric that the machineset controller reports.
    pub fn of_machineset_controller() -> Vec<&'static Self> {
        let of_sets = SET_FIELDS.iter().map(|(metric, _)| metric);
        let of_deployments = DEPLOYMENT_FIELDS.iter().map(|(metric, _)| metric);
        CATALOG
            .iter()
            .copied()
            .chain(of_sets)
            .chain(of_deployments)
            .chain([&INVALID_OBJECTS])
            .collect()
    }
}

fn rolling_limits(deployment: &MachineDeployment) -> Option<RolloutLimits> {
    RolloutLimits::of(&deployment.spec).ok().filter(|limits| limits.method == UpdateMethod::Rolling)
}

pub(super) fn samples(store: &Store) -> Vec<Sample> {
    let mut samples = vec![
        STALE_MACHINES.sample(&[], 0),
        SETS.sample(&[], store.all::<MachineSet>().count() as f64),
        DEPLOYMENTS.sample(&[], store.all::<MachineDeployment>().count() as f64),
    ];
    let namespace = store.namespace();
    for set in store.all::<MachineSet>() {
        let waiting = children::<Machine, _>(set.as_ref(), store).filter(|m| awaits_retention(m));
        let mut object = ObjectSamples { name: set.name(), namespace, samples: &mut samples };
        object.add(&AWAITING_RETENTION, &[], waiting.filter(|m| !m.is_deleting()).count() as f64);
        for (cause, count) in stand_ins_by_cause(set, store) {
            object.add(&STAND_INS, &[cause], count);
        }
        describe_set(set, object);
        samples.extend(zeros(&origin_of_set(set)));
    }
    for deployment in store.all::<MachineDeployment>() {
        let object = ObjectSamples { name: deployment.name(), namespace, samples: &mut samples };
        describe_deployment(deployment, object);
    }
    samples.extend(held_nodes(store));
    samples
}

/// A zero for each counter of a pool, since a rate cannot show the event that begins a series.
fn zeros(pool: &str) -> impl Iterator<Item = Sample> {
    let causes = [PlannedCause::Notice, PlannedCause::Request, PlannedCause::Age];
    let replacements = causes.map(|cause| PLANNED_REPLACEMENTS.sample(&[pool, cause.into()], 0));
    replacements.into_iter().chain([STAND_IN_FAILURES.sample(&[pool], 0)])
}

fn stand_ins_by_cause(set: &MachineSet, store: &Store) -> BTreeMap<&'static str, u32> {
    let mut counts = BTreeMap::new();
    for machine in children::<Machine, _>(set, store).filter(|it| is_live(it) && is_awaited(it)) {
        let cause = PlannedMark::on(machine).map_or("unreachable", |mark| mark.cause.into());
        *counts.entry(cause).or_default() += 1;
    }
    counts
}

fn held_nodes(store: &Store) -> [Sample; HoldReason::ALL.len()] {
    let machines = store.all::<Machine>();
    let nodes: Vec<_> = machines.filter_map(|m| Some((node_of(store, m)?, m))).collect();
    HoldReason::ALL.map(|reason| {
        let held = nodes.iter().filter(|(node, machine)| hold::is_held_for(node, machine, reason));
        HELD.sample(&[reason.as_str()], held.count() as f64)
    })
}

/// Collects the samples of one object, which all begin with its name and namespace.
struct ObjectSamples<'a> {
    name: &'a str,
    namespace: &'a str,
    samples: &'a mut Vec<Sample>,
}

impl ObjectSamples<'_> {
    fn add(&mut self, metric: &'static Metric, labels: &[&str], value: impl Into<f64>) {
        self.samples.push(metric.sample(&[&[self.name, self.namespace], labels].concat(), value));
    }

    fn add_fields<K>(&mut self, fields: &'static [FieldGauge<K>], object: &K) {
        for (metric, read) in fields {
            if let Some(value) = read(object) {
                self.add(metric, &[], value as f64);
            }
        }
    }

    fn add_failures(&mut self, metric: &'static Metric, failures: &[MachineSummary]) {
        for machine in failures {
            let (state, type_) = (&machine.last_operation.state, &machine.last_operation.type_);
            let (name, id, owner) = (&machine.name, &machine.provider_id, &machine.owner_ref);
            self.add(metric, &[name, id, owner, state.as_str(), type_.as_str()], 1);
        }
    }
}

fn describe_set(set: &MachineSet, mut object: ObjectSamples<'_>) {
    let (class, status) = (&set.spec.machine_class, set.status_or_empty());
    let created = set.created().as_second().to_string();
    object.add(&SET_INFO, &[&created, &class.api_group, &class.kind, &class.name], 1);
    object.add_fields(&SET_FIELDS, set);
    for condition in &status.conditions {
        object.add(&SET_CONDITION, &[&condition.type_], condition_value(&condition.status));
    }
    object.add_failures(&SET_FAILURES, &status.failed_machines);
}

fn describe_deployment(deployment: &MachineDeployment, mut object: ObjectSamples<'_>) {
    let status = deployment.status_or_empty();
    let created = deployment.created().as_second().to_string();
    object.add(&DEPLOYMENT_INFO, &[&created, deployment.spec.strategy.type_.as_str()], 1);
    object.add_fields(&DEPLOYMENT_FIELDS, deployment);
    for condition in &status.conditions {
        object.add(&DEPLOYMENT_CONDITION, &[&condition.type_], condition_value(&condition.status));
    }
    object.add_failures(&DEPLOYMENT_FAILURES, &status.failed_machines);
}
