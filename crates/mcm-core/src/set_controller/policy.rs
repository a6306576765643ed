//! The policy annotations, which override the controller's flags for one deployment. The deployment
//! copies them to each of its sets.

use mcm_api::keys::annotation::{
    DISABLE_HOLDS, DO_NOT_DISRUPT, EFFECTIVE_CREATION_TIMEOUT, EFFECTIVE_RECLAIM_POLICY,
    MAX_CONCURRENT_REPLACEMENTS, MAX_RETAINED_MACHINES, RECLAIM_POLICY,
};
use mcm_api::keys::finalizer;
use mcm_api::{MachineDeployment, MachineSet, duration};

use super::SetSettings;
use crate::domain::pool_settings::{
    DisruptionSettings, HasTemplate, InvalidSetting, TEMPLATE_KEYS,
};
use crate::domain::replacement_limit::ReplacementLimit;
use crate::domain::retention::ReclaimPolicy;
use crate::domain::suspension::Suspension;
use crate::engine::View;
use crate::object::{Kind, Meta, ObjectRef, Typed};
use crate::plan::{Event, Flow, Plan, Step, together};
use crate::store::{Store, children, deployment_name};

pub(crate) fn keys() -> impl Iterator<Item = &'static str> + Clone {
    [RECLAIM_POLICY, MAX_RETAINED_MACHINES].into_iter().chain(TEMPLATE_KEYS)
}

/// Reads the set and its deployment live, since a policy on either may forbid a deletion.
pub(super) fn refresh(set: &MachineSet, view: View<'_>, plan: &mut Plan) -> Flow {
    let deployment = deployment_name(set)
        .map(|name| ObjectRef::new(Kind::MachineDeployment, view.store.namespace(), name));
    together(deployment.into_iter().chain([ObjectRef::of(set)]).map(|it| view.refresh(it, plan)))
}

pub(super) fn allows_holds(deployment: &MachineDeployment) -> bool {
    !deployment.setting(DISABLE_HOLDS).is_some_and(|value| value.eq_ignore_ascii_case("true"))
}

/// Copies the settings to a set, also those of the node template: the machine controller reads an
/// old set's copy too, and a rollback to that set must not change them.
pub(super) fn copy(
    deployment: &MachineDeployment,
    set: &MachineSet,
    view: View<'_>,
    plan: &mut Plan,
) {
    // An old set that kept `do-not-disrupt` would put it back on its Nodes for good.
    let templated = TEMPLATE_KEYS.into_iter().chain([DO_NOT_DISRUPT]);
    let is_templated_alike =
        |key: &str| set.node_annotation(key) == deployment.node_annotation(key);
    if keys().all(|key| set.annotation(key) == deployment.annotation(key))
        && templated.clone().all(is_templated_alike)
    {
        return;
    }
    // The plugin suspends the sets too, and the cache may not show the deployment's write yet.
    if Suspension::on(set, view.now) > Suspension::on(deployment, view.now)
        && view.refresh(ObjectRef::of(deployment), plan).is_break()
    {
        return;
    }
    plan.push(Step::edit(set, |set| {
        for key in keys() {
            set.set_or_remove_annotation(key, deployment.annotation(key));
        }
        let annotations = &mut set.spec.template.spec.node_template.metadata.annotations;
        for key in templated {
            match deployment.node_annotation(key) {
                Some(value) => annotations.insert(key.to_owned(), value.to_owned()),
                None => annotations.remove(key),
            };
        }
    }));
}

/// Copies only the emergency stop to the sets, for a deployment that is not otherwise reconciled.
pub(super) fn copy_suspension(deployment: &MachineDeployment, view: View<'_>, plan: &mut Plan) {
    let wanted = Suspension::on(deployment, view.now);
    for set in children::<MachineSet, _>(deployment, view.store) {
        let present = Suspension::on(set, view.now);
        let is_readable = view.store.decode_error(deployment).is_none();
        if present < wanted || (present > wanted && is_readable) {
            copy(deployment, set, view, plan);
        }
    }
}

/// Annotates the set with whether it retains failed machines. The machine controller cannot work
/// that out: it knows neither our flags nor the deployment.
pub(super) fn publish(set: &MachineSet, settings: &SetSettings, store: &Store) -> Option<Step> {
    let retains = settings.retention().for_set(set, store).retains;
    let is_published = set.annotation(EFFECTIVE_RECLAIM_POLICY).is_some();
    if retains == is_published || !set.has_finalizer(finalizer::MANAGER) {
        return None;
    }
    let value = retains.then_some("Retain");
    Step::edit(set, |set| set.set_or_remove_annotation(EFFECTIVE_RECLAIM_POLICY, value))
}

/// Restores the deployment's policy from the sets that it adopts. A control plane migration drops
/// the annotations of a deployment, and keeps those of its sets.
pub(super) fn inherit(deployment: &MachineDeployment, adoptable: &[&MachineSet]) -> Option<Step> {
    if adoptable.is_empty() {
        return None;
    }
    Step::edit(deployment, |it| {
        for key in keys().filter(|key| deployment.annotation(key).is_none()) {
            let values = adoptable.iter().filter_map(|set| Some((set.annotation(key)?, set)));
            // Where the sets disagree the newest wins, but any other policy wins over `Delete`.
            let chosen = values.max_by_key(|(value, set)| (*value != "Delete", set.created()));
            chosen.into_iter().for_each(|(value, _)| it.set_annotation(key, value));
        }
    })
}

pub(super) fn warn_of_invalid_values<K: Typed + HasTemplate>(
    owner: &K,
    settings: &SetSettings,
    plan: &mut Plan,
) {
    for message in invalid_values(owner, settings) {
        plan.report(Event::warning(owner, "InvalidAnnotation", message));
    }
}

/// Says of each setting that is invalid what applies instead.
pub(crate) fn invalid_values(owner: &impl HasTemplate, settings: &SetSettings) -> Vec<String> {
    let of_policy = keys().chain([EFFECTIVE_CREATION_TIMEOUT]).filter_map(|key| {
        let value =
            if TEMPLATE_KEYS.contains(&key) { owner.setting(key) } else { owner.annotation(key) }?;
        let advice = explain_invalid(key, value)?;
        let shown: String = value.chars().take(64).collect();
        Some(format!("{key} is {shown:?}, and {advice}"))
    });
    let of_disruption = DisruptionSettings::of(owner, &settings.disruption).invalid;
    of_policy.chain(of_disruption.iter().map(InvalidSetting::message)).collect()
}

fn explain_invalid(key: &str, value: &str) -> Option<&'static str> {
    match key {
        RECLAIM_POLICY if value.parse::<ReclaimPolicy>().is_err() => {
            Some("is read as Retain. Valid values are Delete and Retain")
        }
        MAX_RETAINED_MACHINES if value.parse::<usize>().is_err() => {
            Some("--max-retained-machines applies instead. Valid values are 0, 1, 2 and so on")
        }
        MAX_CONCURRENT_REPLACEMENTS if value.parse::<ReplacementLimit>().is_err() => Some(
            "is read as at most 1. Valid values are a number such as 2, or a percentage from 0% \
             to 100%",
        ),
        EFFECTIVE_CREATION_TIMEOUT if duration::parse(value).is_err() => {
            Some("is read as no timeout. Valid values are numbers with h, m or s, such as 1h30m")
        }
        DISABLE_HOLDS if !matches!(&*value.to_lowercase(), "true" | "false") => {
            Some("is read as false. Valid values are true and false")
        }
        _ => None,
    }
}
