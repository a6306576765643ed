//! Updates the replicas, settings and annotations of a deployment's sets, with one write each.
//!
//! The replicas and the autoscaler's time must arrive together: either alone makes a set delete the
//! wrong machine.

use kube::ResourceExt;
use mcm_api::keys::{annotation, label};
use mcm_api::{Machine, MachineSet};

use super::step_batch::StepBatch;
use super::tree::{ChildSet, DeploymentTree};
use super::{DeploymentContext, hash_label, history, nodes, sizes};
use crate::object::{Kind, Meta};
use crate::plan::{CONTINUE, Event, Flow, Plan, Step, together};
use crate::set_controller::absent_replicas;
use crate::set_controller::planned::carry_out::refresh_node;
use crate::set_controller::strategy::{RolloutLimits, UpdateMethod};

/// The annotations that are never copied between a deployment and its sets.
const NOT_COPIED: [&str; 13] = [
    annotation::HOLD_NEW_NODES,
    annotation::SUCCESSOR_AWAITED,
    annotation::ROLLOUT_RECORD,
    annotation::RECENT_FAILURES,
    annotation::EFFECTIVE_RECLAIM_POLICY,
    annotation::KUBECTL_LAST_APPLIED,
    annotation::REVISION,
    annotation::REVISION_HISTORY,
    annotation::DESIRED_REPLICAS,
    annotation::MAX_REPLICAS,
    annotation::PREFER_NO_SCHEDULE,
    annotation::UNFREEZE,
    annotation::TRIGGER_DELETION,
];

pub(super) fn is_copied(key: &str) -> bool {
    !NOT_COPIED.contains(&key)
}

/// Plans the writes, and stops the reconcile until none is left. An invalid set is not written.
pub(super) fn scale_and_update(
    ctx: DeploymentContext<'_>,
    batch: &mut StepBatch,
    plan: &mut Plan,
) -> Flow {
    let tree = ctx.tree;
    let set_counts = tree.set_counts();
    let mut sizes = sizes::next(&set_counts, &tree.limits, ctx.pacing.bounds, tree.is_paused());
    if let Some(end) = batch.delay(&set_counts, &sizes, &tree.limits, ctx.view.now) {
        sizes = set_counts.iter().map(|set| set.size).collect();
        plan.requeue_at(end);
    }
    let reached = sizes::replicas_reached(&set_counts, &sizes, &tree.limits, tree.is_paused());
    let targets =
        || tree.sets.iter().zip(sizes.iter().copied()).filter(|(child, _)| child.is_valid());
    if targets().any(|(child, size)| size < child.set.spec.replicas.into()) {
        let old = targets().filter(|(child, _)| !child.is_new());
        let victims = old.flat_map(|(child, size)| {
            child.choice.kept().take((child.counts.kept - size).try_into().unwrap_or(0))
        });
        together([refresh_exemptions(ctx, victims, plan), ctx.refresh_before_disruption(plan)])?;
    }
    plan.stop_for(targets().filter_map(|(child, size)| write(ctx, child, size, reached)))
}

/// Reads the Nodes that a rollout is about to take, since one may just have got `do-not-disrupt`. A
/// pool that gates no rollout trusts the watch until it is seen to be behind, and saves the requests.
fn refresh_exemptions<'a>(
    ctx: DeploymentContext<'a>,
    victims: impl Iterator<Item = &'a Machine>,
    plan: &mut Plan,
) -> Flow {
    let DeploymentContext { tree, pacing, view, .. } = ctx;
    let has_exempt = tree.sets.iter().any(|child| child.counts.exempt > 0);
    if pacing.record.is_none() && !has_exempt && !view.is_stalled(Kind::Node) {
        return CONTINUE;
    }
    together(victims.map(|machine| refresh_node(machine, view, plan)))
}

fn write(
    ctx: DeploymentContext<'_>,
    child: &ChildSet<'_>,
    size: i64,
    reached: i64,
) -> Option<Step> {
    let tree = ctx.tree;
    let before = child.set.spec.replicas;
    let mut after = before;
    let step = Step::edit(child.set, |set| {
        if child.is_new() {
            sync_from_deployment(set, tree);
        } else if child.counts.marked > 0
            && let Some(time) = tree.deployment.annotation(annotation::SCALER_TIME)
        {
            set.set_annotation(annotation::SCALER_TIME, time);
        }
        // While all sets are empty, only the latest one records what the replicas were.
        if size > 0 || before > 0 || child.counts.is_latest {
            resize(set, size, &tree.limits);
            set.set_annotation(annotation::DESIRED_REPLICAS, reached.to_string());
            after = set.spec.replicas;
        }
        let is_updated_in_place =
            tree.limits.method.is_in_place() && !tree.is_paused() && !child.is_new();
        if !is_updated_in_place {
            set.remove_label(label::SCALE_UP_DISABLED);
        } else if tree.has_old_machines() {
            set.set_label(label::SCALE_UP_DISABLED, "true");
        }
        nodes::record_taints(set, ctx, child);
        nodes::announce_hold(set, ctx, child);
        hash_label::advance(set, tree, child);
    })?;
    Some(with_scaling_event(step, tree, child.set, before, after))
}

pub(super) fn with_scaling_event(
    step: Step,
    tree: &DeploymentTree<'_>,
    set: &MachineSet,
    before: i32,
    after: i32,
) -> Step {
    if after == before {
        return step;
    }
    let direction = if after > before { "up" } else { "down" };
    let message = format!("Scaled {direction} machine set {} to {after}", set.name());
    step.then(Event::normal(tree.deployment, "ScalingMachineSet", message))
}

pub(super) fn resize(set: &mut MachineSet, size: i64, limits: &RolloutLimits) {
    let maximum =
        if limits.method == UpdateMethod::Rolling { limits.maximum() } else { limits.replicas };
    set.spec.replicas = size.try_into().unwrap_or(set.spec.replicas);
    set.set_annotation(annotation::DESIRED_REPLICAS, limits.replicas.to_string());
    set.set_annotation(annotation::MAX_REPLICAS, maximum.to_string());
}

/// Copies to the new set everything that changes without a rollout.
pub(super) fn sync_from_deployment(set: &mut MachineSet, tree: &DeploymentTree<'_>) {
    let spec = &tree.deployment.spec;
    set.spec.min_ready_seconds = spec.min_ready_seconds;
    set.spec.auto_preserve_failed_machine_max = spec.auto_preserve_failed_machine_max;
    let (own, wanted) = (&mut set.spec.template.spec, &spec.template.spec);
    own.class.kind.clone_from(&wanted.class.kind);
    own.node_template.clone_from(&wanted.node_template);
    if own.configuration != wanted.configuration {
        own.configuration.clone_from(&wanted.configuration);
    }

    set.remove_annotation(annotation::EFFECTIVE_CREATION_TIMEOUT);
    absent_replicas::BOUNDS.iter().for_each(|key| set.remove_annotation(key));
    for (key, value) in tree.deployment.annotations().iter().filter(|(key, _)| is_copied(key)) {
        set.set_annotation(key, value);
    }
    history::raise_revision(set, tree);
}
