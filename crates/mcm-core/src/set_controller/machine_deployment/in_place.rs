//! In-place updates: machines keep their VMs, and move to the new set once the agent on their Node
//! has updated it.
//!
//! A move is four writes, and after each the objects show what is left to do. The Machine changes
//! owner and class, and gets a label that exempts it from scale-down; the sets are scaled to match;
//! the label is removed; and the Node is uncordoned.

use kube::ResourceExt;
use mcm_api::keys::{annotation, label, taint, value};
use mcm_api::{Machine, MachineSet, Phase};

use super::sizes::RolloutBounds;
use super::tree::{ChildSet, DeploymentTree};
use super::{DeploymentContext, nodes, sizes};
use crate::domain::conditions::update_reason;
use crate::domain::planned_request::is_exempt;
use crate::domain::readiness::is_selected_for_update;
use crate::domain::readiness::{is_available, is_live};
use crate::domain::{conditions, stand_in};
use crate::object::{Meta, Node};
use crate::plan::{CONTINUE, Flow, Plan, STOP, Step};
use crate::set_controller::ownership::{ValidSelector, set_controller_reference};
use crate::set_controller::roster::Concern;
use crate::set_controller::roster::rank::is_just_moved;
use crate::set_controller::strategy::UpdateMethod;

pub(super) const NEEDS_TARGET: &str =
    "in-place updates are not supported if running without a target cluster";

/// Moves updated machines, and selects the next Nodes. The sets must already be scaled.
pub(super) fn advance(ctx: DeploymentContext<'_>, plan: &mut Plan) -> Flow {
    let tree = ctx.tree;
    let machines = tree.sets.iter().flat_map(|child| &child.unusual);
    let moved = machines.filter(|machine| is_just_moved(machine) && is_live(machine));
    plan.stop_for(moved.filter_map(|m| Step::edit(*m, |m| m.remove_label(label::UPDATE_RESULT))))?;
    let rolling = tree.limits.method.is_in_place() && !tree.is_paused();
    let Some(new) = tree.new_set().filter(|new| rolling && !new.set.is_deleting()) else {
        return CONTINUE;
    };
    let updated = tree.old_sets().flat_map(ChildSet::kept_unusual).filter(|machine| {
        update_reason(&machine.status_or_empty().conditions) == Some(value::UPDATE_SUCCESSFUL)
            && tree.node_of(machine).is_some_and(|node| has_succeeded(node, machine))
    });
    plan.stop_for(updated.filter_map(|machine| transfer(machine, new.set)))?;
    let chosen = choose(tree, new, ctx.pacing.bounds);
    if chosen.is_empty() {
        return CONTINUE;
    }
    ctx.refresh_before_disruption(plan)?;
    let select = |node: &mut Node| node.set_label(label::SELECTED_FOR_UPDATE, "true");
    plan.push(chosen.iter().filter_map(|node| Step::edit(*node, select)));
    STOP
}

/// Whether the update has succeeded and the Machine's phase shows it. The machine controller needs
/// the Node's result label until then.
fn has_succeeded(node: &Node, machine: &Machine) -> bool {
    node.label(label::UPDATE_RESULT) == Some(value::RESULT_SUCCESSFUL)
        && !matches!(machine.phase(), Phase::InPlaceUpdating | Phase::InPlaceUpdateFailed)
}

fn transfer(machine: &Machine, new: &MachineSet) -> Option<Step> {
    let selector = ValidSelector::of(new.spec.selector.as_ref()).ok()?;
    let mut labels = machine.labels().clone();
    labels.extend(selector.labels().map(|(key, value)| (key.clone(), value.clone())));
    if !selector.matches(&labels) {
        labels.extend(new.spec.template.metadata.labels.clone());
    }
    labels.insert(label::UPDATE_RESULT.to_owned(), value::RESULT_SUCCESSFUL.to_owned());
    // The new set would release a machine that it does not select.
    selector.matches(&labels).then_some(())?;
    Step::edit(machine, |machine| {
        machine.metadata.labels = Some(labels);
        // Gardener deletes the old class after the rollout, and a VM is deleted through its class.
        machine.spec.class.clone_from(&new.spec.template.spec.class);
        set_controller_reference(machine, new);
    })
}

/// The Nodes to update next. One that is already selected counts as unavailable, and only once.
fn choose<'a>(
    tree: &DeploymentTree<'a>,
    new: &ChildSet<'a>,
    bounds: RolloutBounds,
) -> Vec<&'a Node> {
    if tree.limits.method != UpdateMethod::InPlaceAuto {
        return Vec::new();
    }
    let unusual = tree.old_sets().flat_map(ChildSet::kept_unusual);
    let updating = unusual.filter(|it| tree.node_of(it).is_some_and(is_selected_for_update));
    let updating = updating.count() as i64;
    let (set_counts, limits) = (tree.set_counts(), &tree.limits);
    let room = (limits.replicas.min(bounds.new_at_most) - new.counts.size)
        .min(sizes::scale_down_budget(&set_counts, limits))
        - updating;
    let allowed = room.min(sizes::above_minimum(&set_counts, limits));
    let candidates = || {
        tree.old_sets().flat_map(|old| {
            let machines = old.roster.with(Concern::Candidate, tree.store);
            machines.filter(|machine| old.choice.keeps(machine))
        })
    };
    let available = candidates().filter(|machine| is_available(machine));
    let machines = available.chain(candidates().filter(|machine| !is_available(machine)));
    let waiting = machines.filter_map(|machine| {
        tree.node_of(machine).filter(|node| {
            !is_selected_for_update(node)
                && !is_exempt(machine, Some(node))
                && !stand_in::is_awaited(machine)
        })
    });
    waiting.take(allowed.try_into().unwrap_or(0)).collect()
}

/// Whether a Node of the new set has been updated, and can go back into service.
pub(super) fn awaits_release(node: &Node, machine: &Machine) -> bool {
    has_succeeded(node, machine)
        && !is_just_moved(machine)
        && update_reason(conditions::of(node)) == Some(value::UPDATE_SUCCESSFUL)
}

/// Returns an updated Node to service. Gardener removes the taint once its critical pods are ready.
pub(super) fn release(node: &mut Node) {
    for key in [label::CANDIDATE_FOR_UPDATE, label::SELECTED_FOR_UPDATE, label::UPDATE_RESULT] {
        node.remove_label(key);
    }
    node.remove_annotation(annotation::UPDATE_FAILED_REASON);
    node.spec.unschedulable = None;
    nodes::add_taint(node, taint::CRITICAL_COMPONENTS_NOT_READY, None, "NoSchedule");
}
