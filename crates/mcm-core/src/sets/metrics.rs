//! The metrics of sets and deployments, under upstream's names.

use k8s_openapi::api::core::v1::Node;
use mcm_api::{Machine, MachineDeployment, MachineSet, MachineSummary};

use super::deployment::{Limits, Method};
use super::ownership::children;
use crate::cluster::Cluster;
use crate::hold::{self, Reason};
use crate::meta::Meta;
use crate::metric::{Metric, Sample};
use crate::retention::awaits_room;

pub(super) static STALE_MACHINES: Metric = Metric::counter(
    "mcm_machine_stale_machines_total",
    "Machines that a set deleted because they failed their health check.",
    &[],
);

/// A gauge with the labels `name`, `namespace` and any more that are given.
macro_rules! gauge {
    ($name:expr, $help:literal $(, $label:literal)*) => {{
        static METRIC: Metric = Metric::gauge($name, $help, &["name", "namespace" $(, $label)*]);
        &METRIC
    }};
}

macro_rules! failures_gauge {
    ($name:literal) => {
        gauge!(
            $name,
            "1 for each machine that the status lists as failed.",
            "failed_machine_name",
            "failed_machine_provider_id",
            "failed_machine_owner_ref",
            "failed_machine_last_operation_state",
            "failed_machine_last_operation_machine_operation_type"
        )
    };
}

pub(super) fn samples(cluster: &Cluster) -> Vec<Sample> {
    static SETS: Metric = Metric::gauge("mcm_machine_set_items_total", "MachineSets.", &[]);
    static DEPLOYMENTS: Metric =
        Metric::gauge("mcm_machine_deployment_items_total", "MachineDeployments.", &[]);

    let mut samples = vec![
        STALE_MACHINES.sample(&[], 0),
        SETS.sample(&[], cluster.all::<MachineSet>().count() as f64),
        DEPLOYMENTS.sample(&[], cluster.all::<MachineDeployment>().count() as f64),
    ];
    let namespace = cluster.namespace();
    for set in cluster.all::<MachineSet>() {
        let waiting = children::<Machine, _>(set.as_ref(), cluster).filter(|m| awaits_room(m));
        let mut series = Series { name: set.name(), namespace, samples: &mut samples };
        let metric = gauge!(
            "mcm_machine_set_awaiting_retention",
            "Its failed machines that wait, unreplaced, for room to be retained."
        );
        series.add(metric, &[], waiting.filter(|m| !m.is_deleting()).count() as f64);
        describe_set(set, series);
    }
    for deployment in cluster.all::<MachineDeployment>() {
        let series = Series { name: deployment.name(), namespace, samples: &mut samples };
        describe_deployment(deployment, series);
    }
    samples.extend(held_nodes(cluster));
    samples
}

fn held_nodes(cluster: &Cluster) -> [Sample; Reason::ALL.len()] {
    static HELD: Metric = Metric::gauge(
        "mcm_machine_held_nodes",
        "Nodes that are held against the autoscaler's scale-down, by reason.",
        &["reason"],
    );
    let machines = cluster.all::<Machine>();
    let nodes: Vec<_> =
        machines.filter_map(|m| Some((cluster.get::<Node>(m.node_name()?)?, m))).collect();
    Reason::ALL.map(|reason| {
        let held = nodes.iter().filter(|(node, machine)| hold::is_held_for(node, machine, reason));
        HELD.sample(&[reason.word()], held.count() as f64)
    })
}

/// The samples of one object.
struct Series<'a> {
    name: &'a str,
    namespace: &'a str,
    samples: &'a mut Vec<Sample>,
}

impl Series<'_> {
    fn add(&mut self, metric: &'static Metric, labels: &[&str], value: impl Into<f64>) {
        self.samples.push(metric.sample(&[&[self.name, self.namespace], labels].concat(), value));
    }

    fn add_condition(&mut self, metric: &'static Metric, type_: &str, status: &str) {
        let value = match status {
            "False" => 0,
            "True" => 1,
            _ => 2,
        };
        self.add(metric, &[type_], value);
    }

    fn add_failures(&mut self, metric: &'static Metric, failures: &[MachineSummary]) {
        for machine in failures {
            let (state, type_) = (&machine.last_operation.state, &machine.last_operation.type_);
            let (name, id, owner) = (&machine.name, &machine.provider_id, &machine.owner_ref);
            self.add(metric, &[name, id, owner, state.as_str(), type_.as_str()], 1);
        }
    }
}

fn describe_set(set: &MachineSet, mut series: Series<'_>) {
    macro_rules! field {
        ($suffix:literal, $help:literal, $value:expr) => {
            series.add(gauge!(concat!("mcm_machine_set_", $suffix), $help), &[], $value)
        };
    }
    let (spec, status) = (&set.spec, set.status_or_empty());
    field!("info_spec_replicas", "Machines that the set wants.", spec.replicas);
    field!("info_spec_min_ready_seconds", "The set's minReadySeconds.", spec.min_ready_seconds);
    field!("status_replicas", "Machines that the set has.", status.replicas);
    field!("status_ready_replicas", "Its running machines.", status.ready_replicas);
    field!("status_available_replicas", "Its available machines.", status.available_replicas);
    field!(
        "status_fully_labelled_replicas",
        "Its machines that carry every label of the template.",
        status.fully_labeled_replicas
    );

    let info = gauge!(
        "mcm_machine_set_info",
        "1 for each MachineSet.",
        "createdAt",
        "spec_machine_class_api_group",
        "spec_machine_class_kind",
        "spec_machine_class_name"
    );
    let (created, class) = (set.created().as_second().to_string(), &spec.machine_class);
    series.add(info, &[&created, &class.api_group, &class.kind, &class.name], 1);
    for condition in &status.conditions {
        let metric = gauge!(
            "mcm_machine_set_status_condition",
            "A condition of the set: 0 for False, 1 for True, 2 for Unknown.",
            "condition"
        );
        series.add_condition(metric, &condition.type_, &condition.status);
    }
    series
        .add_failures(failures_gauge!("mcm_machine_set_failed_machines"), &status.failed_machines);
}

fn describe_deployment(deployment: &MachineDeployment, mut series: Series<'_>) {
    /// An absent value has no sample.
    macro_rules! field {
        ($suffix:literal, $help:literal, $value:expr) => {
            if let Some(value) = $value {
                let metric = gauge!(concat!("mcm_machine_deployment_", $suffix), $help);
                series.add(metric, &[], value as f64);
            }
        };
    }
    let (spec, status) = (&deployment.spec, deployment.status_or_empty());
    let rolling = Limits::of(spec).ok().filter(|limits| limits.method == Method::Rolling);
    field!("info_spec_replicas", "Machines that the deployment wants.", Some(spec.replicas));
    field!("info_spec_min_ready_seconds", "Its minReadySeconds.", Some(spec.min_ready_seconds));
    field!("info_spec_paused", "1 while it is paused.", Some(i32::from(spec.paused)));
    field!(
        "info_spec_rolling_update_max_surge",
        "Extra machines that its rolling update may have.",
        rolling.map(|limits| limits.surge)
    );
    field!(
        "info_spec_rolling_update_max_unavailable",
        "Machines that its rolling update may lack.",
        rolling.map(|limits| limits.unavailable)
    );
    field!("info_spec_revision_history_limit", "Old sets it keeps.", spec.revision_history_limit);
    field!(
        "info_spec_progress_deadline_seconds",
        "How long its rollout may make no progress.",
        spec.progress_deadline_seconds
    );
    field!(
        "info_spec_rollback_to_revision",
        "The revision that it is asked to return to.",
        spec.rollback_to.as_ref().map(|rollback| rollback.revision)
    );
    field!("status_collision_count", "How often a set's name was taken.", status.collision_count);
    field!("status_replicas", "Machines that the deployment has.", Some(status.replicas));
    field!("status_ready_replicas", "Its running machines.", Some(status.ready_replicas));
    field!("status_available_replicas", "Its available machines.", Some(status.available_replicas));
    field!("status_updated_replicas", "Its up-to-date machines.", Some(status.updated_replicas));
    field!(
        "status_unavailable_replicas",
        "Machines that its sets want and that are not available.",
        Some(status.unavailable_replicas)
    );

    let info = gauge!(
        "mcm_machine_deployment_info",
        "1 for each MachineDeployment.",
        "createdAt",
        "spec_strategy_type"
    );
    let created = deployment.created().as_second().to_string();
    series.add(info, &[&created, spec.strategy.type_.as_str()], 1);
    for condition in &status.conditions {
        let metric = gauge!(
            "mcm_machine_deployment_status_condition",
            "A condition of the deployment: 0 for False, 1 for True, 2 for Unknown.",
            "condition"
        );
        series.add_condition(metric, &condition.type_, &condition.status);
    }
    let failures = failures_gauge!("mcm_machine_deployment_failed_machines");
    series.add_failures(failures, &status.failed_machines);
}
