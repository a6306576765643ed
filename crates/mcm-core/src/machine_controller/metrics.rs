//! The machine controller's metrics, under upstream's names.

use jiff::SignedDuration;
use mcm_api::keys::label;
use mcm_api::{Machine, Phase};

use super::drain_times::is_drain_time;
use crate::object::Meta;
use crate::plan::{Metric, Sample, catalog, condition_value};
use crate::store::Store;

const LIFECYCLE: &[&str] = &["namespace", "machine_deployment", "instance_type", "zone"];

catalog! {
    pub(super) static CREATE_DURATION: Metric = Metric::gauge(
        "mcm_machine_create_duration_seconds",
        "How long the latest machine took from its creation to having a VM.",
        LIFECYCLE,
    );
    pub(super) static INITIALIZE_DURATION: Metric = Metric::gauge(
        "mcm_machine_initialize_duration_seconds",
        "How long the latest initialisation of a VM took.",
        LIFECYCLE,
    );
    pub(super) static JOIN_DURATION: Metric = Metric::gauge(
        "mcm_machine_join_duration_seconds",
        "How long the latest machine took from its creation to running.",
        LIFECYCLE,
    );
    pub(super) static DRAIN_DURATION: Metric = Metric::gauge(
        "mcm_machine_drain_duration_seconds",
        "How long the latest successful drain took.",
        &["namespace", "machine_deployment"],
    );
    pub(super) static DRAINING: Metric = Metric::gauge(
        "mcm_machine_draining",
        "1 for each machine whose drain has begun and not yet succeeded.",
        &["name", "namespace"],
    );
    pub(super) static DELETE_DURATION: Metric = Metric::gauge(
        "mcm_machine_delete_duration_seconds",
        "How long the latest machine took from its deletion to the end of its VM.",
        LIFECYCLE,
    );
    pub(super) static FAILED_JOINS: Metric = Metric::counter(
        "mcm_machine_num_failed_join",
        "Machines whose Node did not join in time.",
        LIFECYCLE,
    );
    pub(super) static CREATE_ERRORS: Metric = Metric::counter(
        "mcm_machine_create_errors_total",
        "Failed attempts to create a VM, by the driver's code and the autoscaler's class.",
        &["machine_deployment", "code", "class"],
    );
    pub(super) static FROZEN: Metric = Metric::gauge(
        "mcm_machine_controller_frozen",
        "1 while an API server outage has frozen the controller.",
        &[],
    );
    pub(super) static ORPHANS: Metric = Metric::gauge(
        "mcm_machine_orphan_vms",
        "VMs that no Machine accounts for, as of the class's latest listing.",
        &["machine_class"],
    );
    pub(super) static OUTAGE: Metric = Metric::gauge(
        "mcm_machine_outage_suspected",
        "1 while the outage brake holds for a deployment or, with the empty name, for the namespace.",
        &["machine_deployment"],
    );
    pub(super) static OUTAGE_PROBES: Metric = Metric::counter(
        "mcm_machine_outage_probes_total",
        "Stand-ins that were requested under the outage brake, to find out whether the network works.",
        &["machine_deployment"],
    );
    pub(super) static CREATION_TIMEOUTS: Metric = Metric::counter(
        "mcm_machine_creation_timeouts_total",
        "Machines that failed before they had joined.",
        &["machine_deployment"],
    );
    static PRESERVED_UNTIL: Metric = Metric::gauge(
        "mcm_machine_preserve_expiry_timestamp_seconds",
        "When the preservation of a machine ends, in Unix time.",
        &["name", "namespace"],
    );
    static RETAINED: Metric = Metric::gauge(
        "mcm_machine_retained",
        "1 for each machine that is kept until a person deletes it.",
        &["name", "namespace", "retained_from"],
    );
    static ITEMS: Metric = Metric::gauge("mcm_machine_items_total", "The number of Machines.", &[]);
    static PHASE: Metric = Metric::gauge(
        "mcm_machine_current_status_phase",
        "Terminating -4, Failed -3, CrashLoopBackOff -2, Unknown -1, Running 1, any other phase 0.",
        &["name", "namespace"],
    );
    static INFO: Metric = Metric::gauge(
        "mcm_machine_info",
        "Always 1. The labels describe a Machine.",
        &[
            "name",
            "namespace",
            "createdAt",
            "spec_provider_id",
            "spec_class_api_group",
            "spec_class_kind",
            "spec_class_name",
            "node_name",
        ],
    );
    static CONDITION: Metric = Metric::gauge(
        "mcm_machine_status_condition",
        "A condition of a machine's Node: False 0, True 1, Unknown 2.",
        &["name", "namespace", "condition"],
    );
}

impl Metric {
    /// Every metric that the engine of the machine controller reports.
    pub fn of_machine_controller() -> Vec<&'static Self> {
        CATALOG.to_vec()
    }
}

pub(super) fn whole_seconds(duration: SignedDuration) -> f64 {
    duration.as_secs_f64().max(0.0).round()
}

pub(super) fn of_machines(store: &Store) -> Vec<Sample> {
    let namespace = store.namespace();
    let mut samples = Vec::new();
    let mut count = 0u32;
    for machine in store.all::<Machine>() {
        count += 1;
        let (name, class) = (machine.name(), &machine.spec.class);
        let phase = match machine.phase() {
            Phase::Terminating => -4,
            Phase::Failed => -3,
            Phase::CrashLoopBackOff => -2,
            Phase::Unknown => -1,
            Phase::Running => 1,
            _ => 0,
        };
        samples.push(PHASE.sample(&[name, namespace], phase));
        if let Some(until) = &machine.status_or_empty().current_status.preserve_expiry_time {
            let until = whole_seconds(until.0.as_duration());
            samples.push(PRESERVED_UNTIL.sample(&[name, namespace], until));
        }
        if let Some(origin) = machine.label(label::RETAINED_FROM) {
            samples.push(RETAINED.sample(&[name, namespace, origin], 1));
        }
        let created = machine.created().as_second().to_string();
        let (id, node) = (&machine.spec.provider_id, machine.node_name().unwrap_or_default());
        let labels =
            [name, namespace, &created, id, &class.api_group, &class.kind, &class.name, node];
        samples.push(INFO.sample(&labels, 1));
        let conditions = machine.status_or_empty().conditions.iter();
        for condition in conditions.filter(|it| !is_drain_time(it)) {
            let value = condition_value(&condition.status);
            samples.push(CONDITION.sample(&[name, namespace, &condition.type_], value));
        }
    }
    samples.push(ITEMS.sample(&[], count));
    samples
}
