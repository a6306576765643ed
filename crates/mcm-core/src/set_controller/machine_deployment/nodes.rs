//! The marks that a rollout puts on Nodes: the `PreferNoSchedule` taint, the hold against the
//! autoscaler's scale-down, and the labels of in-place updates.
//!
//! Every reconcile asks the roster which Nodes lack what they should have, so one that joins late
//! or whose write fails is not forgotten.

use std::sync::Arc;

use self::MarkChange::{Add, Leave, Remove};
use jiff::SignedDuration;
use k8s_openapi::api::core::v1::Taint;
use mcm_api::keys::{annotation, label, taint};
use mcm_api::{Machine, MachineDeployment, MachineSet};

use super::tree::{ChildSet, DeploymentTree};
use super::{DeploymentContext, in_place, progress, replacements};
use crate::domain::hold::{self, HoldReason};
use crate::domain::preservation::expiry;
use crate::domain::readiness::is_live;
use crate::domain::readiness::is_selected_for_update;
use crate::domain::stand_in;
use crate::object::time::{after, seconds};
use crate::object::{Kind, Meta, Node};
use crate::plan::{Plan, Step, Verb};
use crate::set_controller::rollout_taint::{EFFECT, is_rollout_taint, is_tainted};
use crate::set_controller::roster::{Concern, Counted};
use crate::set_controller::strategy::UpdateMethod;
use crate::set_controller::{SetSettings, policy};
use crate::store::{Index, Store, owner_of};

/// A planned write takes kilobytes, and a rollout marks every Node of its pool.
const MAX_BATCH: usize = 250;
/// For this long a new Node is left to the machine controller, whose write would conflict with ours.
const FIRST_WRITE_TIME: SignedDuration = seconds(5);

#[derive(Clone, Copy, PartialEq)]
enum MarkChange {
    Add,
    Remove,
    Leave,
}

impl MarkChange {
    /// The machines whose Nodes this change may have to be made on.
    fn concern(self, lacking: Concern, having: Concern) -> Option<Concern> {
        match self {
            Add => Some(lacking),
            Remove => Some(having),
            Leave => None,
        }
    }
}

#[derive(Clone, Copy)]
struct DesiredMarks {
    taint: MarkChange,
    hold: MarkChange,
    /// Whether to hold the Node as one of a pair, or as the replacement of a failed machine.
    replacement: bool,
    /// The `candidate-for-update` label.
    candidacy: MarkChange,
    /// Whether an updated Node may go back into service.
    release: bool,
}

pub(super) fn sync(ctx: DeploymentContext<'_>, plan: &mut Plan) {
    let DeploymentContext { tree, view, .. } = ctx;
    let (allowed, hold) = (policy::allows_holds(tree.deployment), desired_hold(ctx));
    let replacing = replacements::of_draining_failures(tree);
    // Writes that keep failing must not fill every batch.
    let is_failing = view.failure(Verb::Patch, Kind::Node).is_some();
    let max_steps = if is_failing { usize::MAX } else { plan.steps.len() + MAX_BATCH };
    for child in tree.sets.iter().filter(|child| child.is_valid()) {
        let taint = desired_taint(ctx, child);
        let candidacy = match taint {
            Add if !tree.limits.method.is_in_place() => Remove,
            mark => mark,
        };
        let concerns = [
            taint.concern(Concern::Untainted, Concern::Tainted),
            hold.concern(Concern::Unheld, Concern::HeldForRollout),
            candidacy.concern(Concern::NoCandidate, Concern::Candidate),
            Some(Concern::HeldForReplacement),
            Some(Concern::Unusual),
        ];
        let mut machines = child.roster.with_any(concerns.into_iter().flatten(), tree.store);
        let successors = replacing.iter().filter_map(|name| tree.store.get::<Machine>(name));
        machines.extend(
            successors.map(Arc::as_ref).filter(|it| child.roster.is_counted(it, Counted::Machine)),
        );
        machines.sort_by_key(|machine| machine.name());
        machines.dedup_by_key(|machine| machine.name());
        for (node, machine) in machines.into_iter().filter_map(|m| Some((tree.node_of(m)?, m))) {
            if plan.steps.len() >= max_steps {
                return;
            }
            let left_until = after(node.created(), FIRST_WRITE_TIME);
            if hold::comes_with_first_write(node, machine, tree.store)
                && (node.created()..left_until).contains(&view.now)
            {
                plan.requeue_at(left_until);
                continue;
            }
            let is_paired =
                stand_in::is_awaited(machine) || machine.annotation(annotation::REPLACES).is_some();
            let replacement = allowed && (is_paired || replacing.contains(machine.name()));
            let release = child.is_new();
            let marks = DesiredMarks { taint, hold, replacement, candidacy, release };
            plan.push(write(node, machine, marks));
        }
    }
}

/// Tells the machine controller whether to hold the set's new Nodes, which saves a write for each.
pub(super) fn announce_hold(
    set: &mut MachineSet,
    ctx: DeploymentContext<'_>,
    child: &ChildSet<'_>,
) {
    let creates = child.is_new() && !ctx.tree.limits.method.is_in_place();
    let value = (creates && desired_hold(ctx) == Add).then_some("true");
    set.set_or_remove_annotation(annotation::HOLD_NEW_NODES, value);
}

/// Removes the taint and the holds from a Node whose machine no longer has a deployment.
pub(crate) fn clean_up_node(node: &Node, settings: &SetSettings, store: &Store) -> Option<Step> {
    let has_deployment = |machine: &Machine| {
        let set = owner_of::<MachineSet, _>(machine, store);
        set.and_then(|set| owner_of::<MachineDeployment, _>(set, store))
            .is_some_and(|d| !d.is_deleting())
    };
    let machines = || store.find::<Machine>(Index::Node, node.name());
    let machine =
        machines().next().filter(|_| !machines().any(|machine| has_deployment(machine)))?;
    let hold = if settings.hold_nodes_during_rollout { Remove } else { Leave };
    let marks =
        DesiredMarks { taint: Remove, hold, replacement: false, candidacy: Leave, release: false };
    write(node, machine, marks)
}

pub(crate) fn has_rollout_marks(node: &Node, machine: &Machine) -> bool {
    let is_held_for = |reason| hold::is_held_for(node, machine, reason);
    is_tainted(node) || is_held_for(HoldReason::Rollout) || is_held_for(HoldReason::Replacement)
}

/// Annotates a set whose Nodes are all tainted. Upstream goes by this annotation instead of looking
/// at the Nodes, so it must be right after a switch back.
pub(super) fn record_taints(
    set: &mut MachineSet,
    ctx: DeploymentContext<'_>,
    child: &ChildSet<'_>,
) {
    let key = annotation::PREFER_NO_SCHEDULE;
    match (desired_taint(ctx, child), set.annotation(key)) {
        (Add, Some("True")) | (Remove, None) => {}
        (Add, _) if child.has_machines() && !child.roster.has(Concern::Untainted) => {
            set.set_annotation(key, "True");
        }
        (Remove, _) if !child.roster.has(Concern::Tainted) => set.remove_annotation(key),
        _ => {}
    }
}

/// Whether the old sets' machines are being replaced or updated.
fn is_rolling(tree: &DeploymentTree<'_>) -> bool {
    let spec = &tree.deployment.spec;
    let begun = tree.new_set().is_some() || tree.limits.method == UpdateMethod::Recreate;
    begun && !spec.paused && spec.rollback_to.is_none()
}

/// Whether a pause has stopped a rollout that had begun. Machines created before it still join.
fn is_paused_midway(tree: &DeploymentTree<'_>) -> bool {
    let active = tree.sets.iter().filter(|child| child.is_active());
    tree.is_paused() && (tree.new_set().is_some() || active.count() > 1)
}

fn desired_taint(ctx: DeploymentContext<'_>, child: &ChildSet<'_>) -> MarkChange {
    let tree = ctx.tree;
    if child.is_new() && tree.deployment.spec.rollback_to.is_none() {
        Remove
    } else if !is_rolling(tree)
        || ctx.pacing.is_idle()
        || tree.limits.method == UpdateMethod::Recreate
    {
        Leave
    } else {
        Add
    }
}

fn desired_hold(ctx: DeploymentContext<'_>) -> MarkChange {
    let (tree, reason) = (ctx.tree, progress::stored_reason(ctx.tree.deployment));
    if !policy::allows_holds(tree.deployment) {
        Remove
    } else if !ctx.settings.hold_nodes_during_rollout {
        Leave
    } else if ctx.pacing.is_idle() || reason == Some(progress::TIMED_OUT) {
        Remove
    } else if tree.has_old_machines() {
        if is_rolling(tree) || is_paused_midway(tree) { Add } else { Leave }
    } else if tree.is_complete() || tree.is_paused() || reason == Some(progress::COMPLETE) {
        Remove
    } else {
        Leave
    }
}

fn write(node: &Node, machine: &Machine, marks: DesiredMarks) -> Option<Step> {
    let live = is_live(machine);
    let is_candidate = node.label(label::CANDIDATE_FOR_UPDATE).is_some();
    // Nothing is added to the Node of a machine that is being deleted or retained.
    let needed = |mark, can_add: bool, can_remove: bool| match mark {
        Add if can_add && live => Add,
        Remove if can_remove => Remove,
        _ => Leave,
    };
    let taint = needed(marks.taint, !is_tainted(node), live && is_tainted(node));
    // Upstream's machine controller relies on a preserved machine's hold without listing a reason
    // for it, so such a hold must stay.
    let unlisted =
        expiry(machine).is_some() && !hold::is_held_for(node, machine, HoldReason::Preservation);
    let replacement = if marks.replacement { Add } else { Remove };
    let holds = [(HoldReason::Rollout, marks.hold), (HoldReason::Replacement, replacement)];
    let holds = holds.map(|(reason, mark)| {
        let releasable = hold::is_held_for(node, machine, reason) && !unlisted;
        (reason, needed(mark, hold::needs_hold(node, machine, reason), releasable))
    });
    // An update that has begun needs the candidate label to finish.
    let can_withdraw = live && is_candidate && !is_selected_for_update(node);
    let candidacy = needed(marks.candidacy, !is_candidate, can_withdraw);
    let release = marks.release && live && in_place::awaits_release(node, machine);
    if [taint, holds[0].1, holds[1].1, candidacy] == [Leave; 4] && !release {
        return None;
    }

    Step::edit(node, |node| {
        match taint {
            Add => add_taint(node, taint::PREFER_NO_SCHEDULE, Some("True"), EFFECT),
            Remove => taints_mut(node).retain(|taint| !is_rollout_taint(taint)),
            Leave => {}
        }
        for (reason, mark) in holds.into_iter().filter(|(_, mark)| *mark != Leave) {
            hold::set_held(node, machine, reason, mark == Add);
        }
        match candidacy {
            Add => node.set_label(label::CANDIDATE_FOR_UPDATE, "true"),
            Remove => node.remove_label(label::CANDIDATE_FOR_UPDATE),
            Leave => {}
        }
        if release {
            in_place::release(node);
        }
    })
}

fn taints_mut(node: &mut Node) -> &mut Vec<Taint> {
    &mut node.spec.taints
}

/// The API server refuses two taints with the same key and effect.
pub(super) fn add_taint(node: &mut Node, key: &str, value: Option<&str>, effect: &str) {
    let taints = taints_mut(node);
    if !taints.iter().any(|taint| taint.key == key && taint.effect == effect) {
        let (key, value, effect) = (key.to_owned(), value.map(str::to_owned), effect.to_owned());
        taints.push(Taint { key, value, effect, time_added: None });
    }
}
