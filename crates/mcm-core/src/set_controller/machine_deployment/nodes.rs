//! What a rollout writes on Nodes: a taint, the hold against the autoscaler, and in-place labels.
//!
//! Each Node converges by itself, so one that joins late or whose write fails is not forgotten.

use k8s_openapi::api::core::v1::{Node, Taint};
use mcm_api::keys::{annotation, label, taint};
use mcm_api::{Machine, MachineDeployment, MachineSet};

use super::tree::Fleet;
use super::tree::Member;
use super::{in_place, progress, replacements};
use crate::domain::hold;
use crate::domain::hold::HoldReason;
use crate::domain::readiness::is_live;
use crate::object::Meta;
use crate::plan::Step;
use crate::set_controller::counts::has_expiry;
use crate::set_controller::machine_set::scale_down::is_selected;
use crate::set_controller::strategy::UpdateMethod;
use crate::set_controller::{SetSettings, policy};
use crate::store::{Index, Store, owner_of};

const EFFECT: &str = "PreferNoSchedule";

#[derive(Clone, Copy, PartialEq)]
enum RolloutMark {
    Add,
    Remove,
    Leave,
}

#[derive(Clone, Copy)]
struct RolloutMarks {
    taint: RolloutMark,
    hold: RolloutMark,
    /// Whether the Node is held as the replacement of a failed machine.
    stands_in: bool,
    candidacy: RolloutMark,
    /// Whether an updated Node may go back into service.
    release: bool,
}

pub(super) fn writes(fleet: &Fleet<'_>, settings: &SetSettings) -> Vec<Step> {
    let allowed = policy::allows_holds(fleet.deployment);
    let hold = match (allowed, settings.hold_nodes_during_rollout) {
        (true, true) => hold_wish(fleet),
        (true, false) => RolloutMark::Leave,
        (false, _) => RolloutMark::Remove,
    };
    let stand_ins = replacements::of_draining_failures(fleet);
    let mut writes = Vec::new();
    for member in fleet.members.iter().filter(|member| member.problem.is_none()) {
        let taint = taint_wish(fleet, member);
        let candidacy = match taint {
            RolloutMark::Add if !fleet.limits.method.is_in_place() => RolloutMark::Remove,
            mark => mark,
        };
        let nodes = member.machines.iter().filter_map(|m| Some((fleet.node_of(m)?, m)));
        writes.extend(nodes.filter_map(|(node, machine)| {
            let stands_in = allowed && stand_ins.contains(machine.name());
            let release = member.is_new();
            write(node, machine, RolloutMarks { taint, hold, stands_in, candidacy, release })
        }));
    }
    writes
}

/// Clears up after a rollout whose deployment is gone, or no longer has the Node's machine.
pub(crate) fn sweep(node: &Node, settings: &SetSettings, store: &Store) -> Option<Step> {
    let has_deployment = |machine: &Machine| {
        let set = owner_of::<MachineSet, _>(machine, store);
        set.and_then(|set| owner_of::<MachineDeployment, _>(set, store))
            .is_some_and(|d| !d.is_deleting())
    };
    let machines = || store.find::<Machine>(Index::Node, node.name());
    let machine =
        machines().next().filter(|_| !machines().any(|machine| has_deployment(machine)))?;
    let hold =
        if settings.hold_nodes_during_rollout { RolloutMark::Remove } else { RolloutMark::Leave };
    let (taint, candidacy) = (RolloutMark::Remove, RolloutMark::Leave);
    write(node, machine, RolloutMarks { taint, hold, stands_in: false, candidacy, release: false })
}

pub(crate) fn bears_rollout_traces(node: &Node, machine: &Machine) -> bool {
    is_tainted(node)
        || [HoldReason::Rollout, HoldReason::Replacement]
            .into_iter()
            .any(|reason| hold::is_held_for(node, machine, reason))
}

/// Upstream goes by this annotation instead of looking at the set's Nodes.
pub(super) fn record_taints(set: &mut MachineSet, fleet: &Fleet<'_>, member: &Member<'_>) {
    let live = member.machines.iter().filter(|machine| is_live(machine));
    let mut nodes = live.filter_map(|machine| fleet.node_of(machine));
    match taint_wish(fleet, member) {
        RolloutMark::Add if !member.machines.is_empty() && nodes.clone().all(is_tainted) => {
            set.set_annotation(annotation::PREFER_NO_SCHEDULE, "True");
        }
        RolloutMark::Remove if !nodes.any(is_tainted) => {
            set.remove_annotation(annotation::PREFER_NO_SCHEDULE)
        }
        _ => {}
    }
}

/// Whether the old sets' machines are being replaced or updated.
fn is_rolling(fleet: &Fleet<'_>) -> bool {
    let spec = &fleet.deployment.spec;
    let begun = fleet.new_set().is_some() || fleet.limits.method == UpdateMethod::Recreate;
    begun && !spec.paused && spec.rollback_to.is_none()
}

/// Whether a pause has stopped a rollout that had begun. Machines ordered before it still join.
fn is_paused_midway(fleet: &Fleet<'_>) -> bool {
    let in_play = fleet.members.iter().filter(|member| member.is_in_play());
    fleet.is_paused() && (fleet.new_set().is_some() || in_play.count() > 1)
}

fn taint_wish(fleet: &Fleet<'_>, member: &Member<'_>) -> RolloutMark {
    if member.is_new() && fleet.deployment.spec.rollback_to.is_none() {
        RolloutMark::Remove
    } else if !is_rolling(fleet) || fleet.limits.method == UpdateMethod::Recreate {
        RolloutMark::Leave
    } else {
        RolloutMark::Add
    }
}

fn hold_wish(fleet: &Fleet<'_>) -> RolloutMark {
    let reason = progress::stored_reason(fleet.deployment);
    if reason == Some(progress::TIMED_OUT) {
        RolloutMark::Remove
    } else if fleet.has_old_machines() {
        if is_rolling(fleet) || is_paused_midway(fleet) {
            RolloutMark::Add
        } else {
            RolloutMark::Leave
        }
    } else if fleet.is_complete() || fleet.is_paused() || reason == Some(progress::COMPLETE) {
        RolloutMark::Remove
    } else {
        RolloutMark::Leave
    }
}

fn write(node: &Node, machine: &Machine, marks_of_nodes: RolloutMarks) -> Option<Step> {
    let live = is_live(machine);
    let is_candidate = node.label(label::CANDIDATE_FOR_UPDATE).is_some();
    // Nothing is added to a Node that is on its way out.
    let due = |mark, can_add: bool, can_remove: bool| match mark {
        RolloutMark::Add if can_add && live => RolloutMark::Add,
        RolloutMark::Remove if can_remove => RolloutMark::Remove,
        _ => RolloutMark::Leave,
    };
    let taint = due(marks_of_nodes.taint, !is_tainted(node), live && is_tainted(node));
    // Upstream's machine controller relies on the hold of a preserved machine without listing it.
    let unlisted =
        has_expiry(machine) && !hold::is_held_for(node, machine, HoldReason::Preservation);
    let stands_in = if marks_of_nodes.stands_in { RolloutMark::Add } else { RolloutMark::Remove };
    let holds = [(HoldReason::Rollout, marks_of_nodes.hold), (HoldReason::Replacement, stands_in)];
    let holds = holds.map(|(reason, mark)| {
        let releasable = hold::is_held_for(node, machine, reason) && !unlisted;
        (reason, due(mark, hold::needs_hold(node, machine, reason), releasable))
    });
    // An update that has begun needs the label to finish.
    let candidacy =
        due(marks_of_nodes.candidacy, !is_candidate, live && is_candidate && !is_selected(node));
    let release = marks_of_nodes.release && live && in_place::awaits_release(node, machine);
    if [taint, holds[0].1, holds[1].1, candidacy] == [RolloutMark::Leave; 4] && !release {
        return None;
    }

    Step::edit(node, |node| {
        match taint {
            RolloutMark::Add => add_taint(node, taint::PREFER_NO_SCHEDULE, Some("True"), EFFECT),
            RolloutMark::Remove => taints_mut(node).retain(|taint| !is_rollout_taint(taint)),
            RolloutMark::Leave => {}
        }
        for (reason, mark) in holds.into_iter().filter(|(_, mark)| *mark != RolloutMark::Leave) {
            hold::set_held(node, machine, reason, mark == RolloutMark::Add);
        }
        match candidacy {
            RolloutMark::Add => node.set_label(label::CANDIDATE_FOR_UPDATE, "true"),
            RolloutMark::Remove => node.remove_label(label::CANDIDATE_FOR_UPDATE),
            RolloutMark::Leave => {}
        }
        if release {
            in_place::release(node);
        }
    })
}

pub(crate) fn is_tainted(node: &Node) -> bool {
    node.spec.iter().flat_map(|spec| spec.taints.iter().flatten()).any(is_rollout_taint)
}

fn is_rollout_taint(taint: &Taint) -> bool {
    taint.key == taint::PREFER_NO_SCHEDULE && taint.effect == EFFECT
}

fn taints_mut(node: &mut Node) -> &mut Vec<Taint> {
    node.spec.get_or_insert_default().taints.get_or_insert_default()
}

/// The API server refuses two taints with the same key and effect.
pub(super) fn add_taint(node: &mut Node, key: &str, value: Option<&str>, effect: &str) {
    let taints = taints_mut(node);
    if !taints.iter().any(|taint| taint.key == key && taint.effect == effect) {
        let (key, value, effect) = (key.to_owned(), value.map(str::to_owned), effect.to_owned());
        taints.push(Taint { key, value, effect, time_added: None });
    }
}
