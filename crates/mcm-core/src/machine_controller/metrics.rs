//! The machine controller's metrics, under upstream's names.

use std::collections::{BTreeMap, BTreeSet};

use jiff::SignedDuration;
use mcm_api::keys::label;
use mcm_api::keys::machine_condition::DISRUPTED;
use mcm_api::{Machine, MachineClass, MachineSet, OperationState, Phase};

use super::class::Class;
use super::drain_times::is_stored_time;
use crate::domain::description::{self, DeletionStep};
use crate::domain::instance_error::{ErrorClass, NODE_NOT_JOINED};
use crate::domain::retention;
use crate::engine::INVALID_OBJECTS;
use crate::object::Meta;
use crate::plan::{COMMON_ERROR_CODES, Metric, Sample, catalog, condition_value};
use crate::store::{Store, deployment_name};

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
        "Failed attempts to create a VM, by the driver's code and the autoscaler's category.",
        &["machine_deployment", "code", "class"],
    );
    pub(super) static FROZEN: Metric = Metric::gauge(
        "mcm_machine_controller_frozen",
        "1 while the controller waits for an API server.",
        &[],
    );
    pub(super) static ORPHANS: Metric = Metric::gauge(
        "mcm_machine_orphan_vms",
        "VMs that no Machine accounts for, as of the class's latest listing.",
        &["machine_class"],
    );
    pub(super) static OUTAGE: Metric = Metric::gauge(
        "mcm_machine_outage_suspected",
        "1 while the outage brake is on for a deployment or, with the empty name, for the namespace.",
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
    static FAILING_DELETIONS: Metric = Metric::gauge(
        "mcm_machine_failing_deletions",
        "Deleted machines that an error or a refusal stops, as opposed to a drain, a hook or a turn.",
        &["machine_deployment"],
    );
    pub(super) static DISRUPTIONS: Metric = Metric::counter(
        "mcm_machine_disruptions_total",
        "Machines that were taken out of service, by pool and reason.",
        &["machine_deployment", "reason"],
    );
    static PRESERVED_UNTIL: Metric = Metric::gauge(
        "mcm_machine_preserve_expiry_timestamp_seconds",
        "When the preservation of a machine ends, in Unix time.",
        &["name", "namespace"],
    );
    static RETAINED: Metric = Metric::gauge(
        "mcm_machine_retained",
        "1 for each retained machine.",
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
        [CATALOG, &[&INVALID_OBJECTS]].concat()
    }
}

pub(super) fn whole_seconds(duration: SignedDuration) -> f64 {
    duration.as_secs_f64().max(0.0).round()
}

/// A zero for each counter of each pool, since a rate cannot show the event that begins a series.
pub(super) fn zeros(store: &Store) -> Vec<Sample> {
    let mut samples = Vec::new();
    let mut pools = BTreeSet::new();
    for set in store.all::<MachineSet>() {
        samples.push(OUTAGE_PROBES.sample(&[deployment_name(set).unwrap_or(set.name())], 0));
        let template = &set.spec.template;
        let pool = template.metadata.labels.get(label::GROUP);
        pools.insert(pool.map_or("", String::as_str));
        let Some(pool) = pool else { continue };
        let class = store.get::<MachineClass>(&template.spec.class.name);
        let node = class.and_then(|class| class.spec.node_template.as_ref());
        let zone = template.spec.node_template.metadata.labels.get(label::ZONE);
        let instance_type = node.map_or("", |node| &node.instance_type);
        let labels = [store.namespace(), pool, instance_type, zone.map_or("", String::as_str)];
        samples.push(FAILED_JOINS.sample(&labels, 0));
    }
    for pool in pools {
        samples.push(CREATION_TIMEOUTS.sample(&[pool], 0));
        for code in COMMON_ERROR_CODES.iter().map(|code| code.as_str()).chain([NODE_NOT_JOINED]) {
            samples.push(CREATE_ERRORS.sample(&[pool, code, ErrorClass::of(code).into()], 0));
        }
    }
    samples
}

/// `has_driver_error` tells whether the driver has failed the machine's latest attempt.
pub(super) fn failing_deletions(
    store: &Store,
    has_driver_error: impl Fn(&Machine) -> bool,
) -> Vec<Sample> {
    let mut counts = BTreeMap::<_, u32>::new();
    for machine in store.all::<Machine>() {
        let count = counts.entry(machine.label(label::GROUP).unwrap_or_default()).or_default();
        let is_failing = machine.is_deleting()
            && !waits_on_purpose(machine)
            && (has_driver_error(machine) || says_deletion_fails(machine, store));
        *count += u32::from(is_failing);
    }
    counts.into_iter().map(|(pool, count)| FAILING_DELETIONS.sample(&[pool], count)).collect()
}

fn waits_on_purpose(machine: &Machine) -> bool {
    let operation = &machine.status_or_empty().last_operation;
    description::says_hook_holds(operation)
        || description::says_suspended(operation)
        || description::says_awaits_turn(operation)
        || description::says_throttled(operation)
        || retention::is_protected_from_cascade(machine)
}

fn says_deletion_fails(machine: &Machine, store: &Store) -> bool {
    let operation = &machine.status_or_empty().last_operation;
    let waits = description::says_deletion_waits(operation);
    match DeletionStep::stored_in(operation) {
        None => false,
        // A drain has a timeout and a gauge of its own, but does not begin without the class.
        Some(DeletionStep::Drain) => {
            waits && Class::resolve(store, &machine.spec.class.name).is_err()
        }
        Some(_) => waits || operation.state == OperationState::Failed,
    }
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
        for condition in conditions.filter(|it| !is_stored_time(it) && it.type_ != DISRUPTED) {
            let value = condition_value(&condition.status);
            samples.push(CONDITION.sample(&[name, namespace, &condition.type_], value));
        }
    }
    samples.push(ITEMS.sample(&[], count));
    samples
}
