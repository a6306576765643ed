//! Revisions, the return to an earlier one, and the removal of old sets.

use kube::ResourceExt;
use mcm_api::keys::{annotation, label};
use mcm_api::{MachineDeployment, MachineSet};

use super::DeploymentContext;
use super::sync_sets::is_copied;
use super::tree::Fleet;
use super::tree::Member;
use crate::object::Meta;
use crate::plan::{Event, Plan, Step};
use crate::set_controller::machine_set::status::is_current;
use crate::set_controller::ownership::ValidSelector;
use crate::set_controller::template::{Identity, revision};
use crate::set_controller::{absent_replicas, policy};

const MAX_FORMER_REVISIONS: usize = 20;

/// Puts the new set's revision above those of all old sets.
pub(super) fn raise_revision(new: &mut MachineSet, fleet: &Fleet<'_>) {
    let highest = fleet.old_sets().filter_map(|old| revision(old.set)).max();
    let wanted = highest.unwrap_or(0).max(0).saturating_add(1);
    let own = revision(new);
    if own.is_some_and(|own| own >= wanted) {
        return;
    }
    if let Some(own) = own.map(|own| own.to_string()) {
        let stored = new.annotation(annotation::REVISION_HISTORY).unwrap_or_default();
        let all = stored.split(',').filter(|entry| !entry.is_empty()).chain([own.as_str()]);
        let mut latest: Vec<_> = all.rev().take(MAX_FORMER_REVISIONS).collect();
        latest.reverse();
        let list = latest.join(",");
        new.set_annotation(annotation::REVISION_HISTORY, list);
    }
    new.set_annotation(annotation::REVISION, wanted.to_string());
}

/// The set to which a rollback leads, with its revision. Zero asks for the previous one.
pub(super) fn target<'f, 'a>(fleet: &'f Fleet<'a>, asked: i64) -> Option<(i64, &'f Member<'a>)> {
    let members = fleet.members.iter().filter(|member| member.problem.is_none());
    members
        .filter_map(|member| Some((revision(member.set)?, member)))
        .filter(|(revision, member)| if asked == 0 { !member.is_new() } else { *revision == asked })
        .max_by_key(|(revision, _)| *revision)
}

/// Answers `spec.rollbackTo` with one write. An ordinary rollout does the rest, unless the
/// deployment is paused.
pub(super) fn roll_back(fleet: &Fleet<'_>) -> Option<Step> {
    let deployment = fleet.deployment;
    let asked = deployment.spec.rollback_to.as_ref()?.revision;
    let name = deployment.name();
    let not_found =
        |message| Event::warning(deployment, "DeploymentRollbackRevisionNotFound", message);
    let (source, event) = match target(fleet, asked) {
        None if asked == 0 => (None, not_found("Unable to find last revision.")),
        None => (None, not_found("Unable to find the revision to rollback to.")),
        Some((_, target)) if Identity::of(&target.set.spec.template) == fleet.identity => {
            let message = format!(
                "The rollback revision contains the same template as current deployment \"{name}\""
            );
            (None, Event::warning(deployment, "DeploymentRollbackTemplateUnchanged", message))
        }
        Some((revision, target)) => {
            let message = format!("Rolled back deployment \"{name}\" to revision {revision}");
            (Some(target.set), Event::normal(deployment, "DeploymentRollback", message))
        }
    };
    let step = Step::edit(deployment, |deployment| {
        deployment.spec.rollback_to = None;
        source.into_iter().for_each(|set| take_over(deployment, set));
    });
    step.map(|step| step.then(event))
}

fn take_over(deployment: &mut MachineDeployment, set: &MachineSet) {
    deployment.spec.template.clone_from(&set.spec.template);
    deployment.spec.template.metadata.labels.remove(label::TEMPLATE_HASH);
    // A selector that has changed since would make the deployment invalid.
    let selection = ValidSelector::of(deployment.spec.selector.as_ref());
    if !selection.is_ok_and(|it| it.matches(&deployment.spec.template.metadata.labels)) {
        deployment.spec.selector.clone_from(&set.spec.selector);
        let selector = deployment.spec.selector.as_mut();
        if let Some(labels) = selector.and_then(|selector| selector.match_labels.as_mut()) {
            labels.remove(label::TEMPLATE_HASH);
        }
    }
    // An earlier time would leave the machines that the autoscaler has chosen waiting for ever,
    // and earlier bounds would let it shrink the pool below today's minimum.
    let travels = |key: &str| {
        is_copied(key)
            && key != annotation::SCALER_TIME
            && !absent_replicas::BOUNDS.contains(&key)
            && !policy::KEYS.contains(&key)
    };
    deployment.annotations_mut().retain(|key, _| !travels(key));
    for (key, value) in set.annotations().iter().filter(|(key, _)| travels(key)) {
        deployment.set_annotation(key, value);
    }
}

/// Deletes the oldest sets beyond the history limit, as far as they are empty.
pub(super) fn trim(ctx: DeploymentContext<'_>, plan: &mut Plan) {
    let fleet = ctx.fleet;
    let spec = &fleet.deployment.spec;
    let Some(limit) = spec.revision_history_limit.and_then(|limit| usize::try_from(limit).ok())
    else {
        return;
    };
    if spec.rollback_to.is_some() || !(spec.paused || fleet.is_complete()) {
        return;
    }
    let mut old: Vec<_> = fleet.old_sets().filter(|member| !member.set.is_deleting()).collect();
    old.truncate(old.len().saturating_sub(limit));
    // A paused deployment may have no new set, and then scales its latest one.
    old.retain(|m| !m.standing.is_latest);
    old.retain(|m| m.standing.footprint == 0 && m.problem.is_none() && is_current(m.set));
    if !old.is_empty() && ctx.confirm_deployment(plan) {
        plan.push(old.into_iter().map(|member| Step::delete_unchanged(member.set)));
    }
}
