//! Revision numbers, `spec.rollbackTo` and `spec.revisionHistoryLimit`.

use kube::ResourceExt;
use mcm_api::keys::{annotation, label};
use mcm_api::{MachineDeployment, MachineSet};

use super::DeploymentContext;
use super::sync_sets::is_copied;
use super::tree::{ChildSet, DeploymentTree};
use crate::object::Meta;
use crate::plan::{CONTINUE, Event, Flow, Plan, Step};
use crate::set_controller::machine_set::status::has_observed_spec;
use crate::set_controller::ownership::selects;
use crate::set_controller::template::{TemplateIdentity, revision};
use crate::set_controller::{absent_replicas, policy};

const MAX_FORMER_REVISIONS: usize = 20;

/// Puts the new set's revision above those of all old sets.
pub(super) fn raise_revision(new: &mut MachineSet, tree: &DeploymentTree<'_>) {
    let highest = tree.old_sets().filter_map(|old| revision(old.set)).max();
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
        new.set_annotation(annotation::REVISION_HISTORY, latest.join(","));
    }
    new.set_annotation(annotation::REVISION, wanted.to_string());
}

/// The set to which a rollback leads, with its revision. Zero asks for the previous one.
pub(super) fn target<'f, 'a>(
    tree: &'f DeploymentTree<'a>,
    asked: i64,
) -> Option<(i64, &'f ChildSet<'a>)> {
    let sets = tree.sets.iter().filter(|child| child.is_valid());
    sets.filter_map(|child| Some((revision(child.set)?, child)))
        .filter(|(revision, child)| if asked == 0 { !child.is_new() } else { *revision == asked })
        .max_by_key(|(revision, _)| *revision)
}

/// Carries out `spec.rollbackTo` by restoring the template. An ordinary rollout does the rest,
/// unless the deployment is paused.
pub(super) fn roll_back(tree: &DeploymentTree<'_>) -> Option<Step> {
    let deployment = tree.deployment;
    let asked = deployment.spec.rollback_to.as_ref()?.revision;
    let name = deployment.name();
    let not_found =
        |message| Event::warning(deployment, "DeploymentRollbackRevisionNotFound", message);
    let (source, event) = match target(tree, asked) {
        None if asked == 0 => (None, not_found("Unable to find last revision.")),
        None => (None, not_found("Unable to find the revision to rollback to.")),
        Some((_, target)) if TemplateIdentity::of(&target.set.spec.template) == tree.identity => {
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
        source.into_iter().for_each(|set| restore_template(deployment, set));
    });
    step.map(|step| step.then(event))
}

fn restore_template(deployment: &mut MachineDeployment, set: &MachineSet) {
    deployment.spec.template.clone_from(&set.spec.template);
    deployment.spec.template.metadata.labels.remove(label::TEMPLATE_HASH);
    // If the selector has changed since, it must go back too, or the deployment would be invalid.
    if !selects(deployment.spec.selector.as_ref(), &deployment.spec.template.metadata.labels) {
        deployment.spec.selector.clone_from(&set.spec.selector);
        let selector = deployment.spec.selector.as_mut();
        if let Some(labels) = selector.and_then(|selector| selector.match_labels.as_mut()) {
            labels.remove(label::TEMPLATE_HASH);
        }
    }
    // An earlier scaler time would leave the machines that the autoscaler has marked waiting for
    // ever, and earlier bounds would let it scale the pool below the current minimum.
    let is_rolled_back = |key: &str| {
        is_copied(key)
            && key != annotation::SCALER_TIME
            && !absent_replicas::BOUNDS.contains(&key)
            && policy::keys().all(|own| own != key)
    };
    deployment.annotations_mut().retain(|key, _| !is_rolled_back(key));
    for (key, value) in set.annotations().iter().filter(|(key, _)| is_rolled_back(key)) {
        deployment.set_annotation(key, value);
    }
}

/// Deletes the oldest sets beyond the history limit, if they are empty.
pub(super) fn trim(ctx: DeploymentContext<'_>, plan: &mut Plan) -> Flow {
    let tree = ctx.tree;
    let spec = &tree.deployment.spec;
    let Some(limit) = spec.revision_history_limit.and_then(|limit| usize::try_from(limit).ok())
    else {
        return CONTINUE;
    };
    if spec.rollback_to.is_some() || !(spec.paused || tree.is_complete()) {
        return CONTINUE;
    }
    let mut old: Vec<_> = tree.old_sets().filter(|child| !child.set.is_deleting()).collect();
    old.truncate(old.len().saturating_sub(limit));
    // A paused deployment may have no new set, and then needs its latest one for scaling.
    old.retain(|child| !child.counts.is_latest);
    old.retain(|child| {
        child.counts.footprint == 0 && child.is_valid() && has_observed_spec(child.set)
    });
    if !old.is_empty() {
        ctx.refresh_deployment(plan)?;
    }
    plan.stop_for(old.into_iter().map(|child| Step::delete_unchanged(child.set)))
}
