//! Validates sets and deployments. An invalid one gets a Warning Event and is not reconciled.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use mcm_api::keys::annotation::{
    AWAITING_STAND_IN, LEAVING_FOR_RETENTION, PLANNED_REPLACEMENT, REPLACES, STAND_IN_TRY,
};
use mcm_api::keys::label::RETAINED_FROM;
use mcm_api::{MachineDeployment, MachineSet, MachineTemplate};

use super::ownership::ValidSelector;
use super::strategy::RolloutLimits;
use super::{SetSettings, absent_replicas};
use crate::domain::configuration;
use crate::object::Typed;
use crate::plan::Event;
use crate::store::Store;

pub(super) fn of_set<'a>(
    set: &'a MachineSet,
    settings: &SetSettings,
    store: &Store,
) -> Result<ValidSelector<'a>, String> {
    readable(set, store)?;
    of_spec(set.spec.replicas, set.spec.selector.as_ref(), &set.spec.template, settings)
}

pub(crate) fn of_deployment<'a>(
    deployment: &'a MachineDeployment,
    settings: &SetSettings,
    store: &Store,
) -> Result<ValidSelector<'a>, String> {
    readable(deployment, store)?;
    if let Some(size) = absent_replicas::pending(deployment, store) {
        return Err(format!(
            "spec.replicas is absent, and the controller has yet to restore {size}"
        ));
    }
    let spec = &deployment.spec;
    let selector = of_spec(spec.replicas, spec.selector.as_ref(), &spec.template, settings)?;
    not_negative("spec.revisionHistoryLimit", spec.revision_history_limit)?;
    not_negative("spec.progressDeadlineSeconds", spec.progress_deadline_seconds)?;
    RolloutLimits::of(spec).map(|_| selector)
}

pub(super) fn invalid_spec_event<K: Typed>(object: &K, problem: &str) -> Event {
    Event::warning(object, "InvalidSpec", format!("Nothing is done until this is fixed: {problem}"))
}

fn readable<K: Typed>(object: &K, store: &Store) -> Result<(), String> {
    store.decode_error(object).map_or(Ok(()), |problem| Err(problem.to_owned()))
}

fn not_negative(field: &str, value: Option<i32>) -> Result<(), String> {
    match value {
        Some(value @ ..0) => Err(format!("{field} is {value}, and must not be negative")),
        _ => Ok(()),
    }
}

fn of_spec<'a>(
    replicas: i32,
    selector: Option<&'a LabelSelector>,
    template: &MachineTemplate,
    settings: &SetSettings,
) -> Result<ValidSelector<'a>, String> {
    not_negative("spec.replicas", Some(replicas))?;
    if replicas > settings.max_replicas {
        let limit = settings.max_replicas;
        return Err(format!(
            "spec.replicas is {replicas}, which is above --max-replicas ({limit})"
        ));
    }
    let selector = ValidSelector::of(selector)?;
    let labels = &template.metadata.labels;
    if let Some((key, value)) = selector.labels().find(|(k, v)| labels.get(*k) != Some(v)) {
        return Err(format!("spec.template.metadata.labels lacks the selector's {key}={value}"));
    }
    let class = &template.spec.class;
    for (field, value) in [("kind", &class.kind), ("name", &class.name)] {
        if value.is_empty() {
            return Err(format!("spec.template.spec.class.{field} is missing"));
        }
    }
    if let Some(problem) = configuration::invalid_duration(&template.spec) {
        return Err(format!("spec.template.spec.{problem}"));
    }
    // Each new machine would leave the set at once as retained, and be replaced without end.
    if labels.contains_key(RETAINED_FROM)
        || template.metadata.annotations.contains_key(LEAVING_FOR_RETENTION)
    {
        return Err(format!(
            "spec.template.metadata must have neither {RETAINED_FROM} nor {LEAVING_FOR_RETENTION}"
        ));
    }
    // Each new machine would get a stand-in with the same annotation, without end.
    let marks = [AWAITING_STAND_IN, PLANNED_REPLACEMENT, STAND_IN_TRY, REPLACES];
    if let Some(key) = marks.iter().find(|key| template.metadata.annotations.contains_key(**key)) {
        return Err(format!("spec.template.metadata.annotations must not have {key}"));
    }
    Ok(selector)
}
