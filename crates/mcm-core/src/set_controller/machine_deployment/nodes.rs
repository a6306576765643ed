//! What a rollout writes on Nodes: a taint, the hold against the autoscaler, and in-place labels.
//!
//! Each Node converges by itself, so one that joins late or whose write fails is not forgotten.

use k8s_openapi::api::core::v1::{Node, Taint};
use mcm_api::keys::{annotation, label, taint};
use mcm_api::{Machine, MachineDeployment, MachineSet};

use super::fleet::{Fleet, Member};
use super::limits::Method;
use super::{in_place, progress, replacements};
use crate::domain::hold;
use crate::domain::hold::Reason;
use crate::domain::readiness::is_live;
use crate::object::Meta;
use crate::plan::Step;
use crate::set_controller::machine_set::victims::is_selected;
use crate::set_controller::tally::has_expiry;
use crate::set_controller::{SetSettings, policy};
use crate::store::{Cluster, Index, owner_of};

const EFFECT: &str = "PreferNoSchedule";

#[derive(Clone, Copy, PartialEq)]
enum Wish {
    Add,
    Remove,
    Leave,
}

#[derive(Clone, Copy)]
struct Wishes {
    taint: Wish,
    hold: Wish,
    /// Whether the Node is held as the replacement of a failed machine.
    stands_in: bool,
    candidacy: Wish,
    /// Whether an updated Node may go back into service.
    release: bool,
}

pub(super) fn writes(fleet: &Fleet<'_>, settings: &SetSettings) -> Vec<Step> {
    let allowed = policy::allows_holds(fleet.deployment);
    let hold = match (allowed, settings.hold_nodes_during_rollout) {
        (true, true) => hold_wish(fleet),
        (true, false) => Wish::Leave,
        (false, _) => Wish::Remove,
    };
    let stand_ins = replacements::of_draining_failures(fleet);
    let mut writes = Vec::new();
    for member in fleet.members.iter().filter(|member| member.problem.is_none()) {
        let taint = taint_wish(fleet, member);
        let candidacy = match taint {
            Wish::Add if !fleet.limits.method.is_in_place() => Wish::Remove,
            wish => wish,
        };
        let nodes = member.machines.iter().filter_map(|m| Some((fleet.node_of(m)?, m)));
        writes.extend(nodes.filter_map(|(node, machine)| {
            let stands_in = allowed && stand_ins.contains(machine.name());
            let release = member.is_new();
            write(node, machine, Wishes { taint, hold, stands_in, candidacy, release })
        }));
    }
    writes
}

/// Clears up after a rollout whose deployment is gone, or no longer has the Node's machine.
pub(crate) fn sweep(node: &Node, settings: &SetSettings, cluster: &Cluster) -> Option<Step> {
    let has_deployment = |machine: &Machine| {
        let set = owner_of::<MachineSet, _>(machine, cluster);
        set.and_then(|set| owner_of::<MachineDeployment, _>(set, cluster))
            .is_some_and(|d| !d.is_deleting())
    };
    let machines = || cluster.find::<Machine>(Index::Node, node.name());
    let machine =
        machines().next().filter(|_| !machines().any(|machine| has_deployment(machine)))?;
    let hold = if settings.hold_nodes_during_rollout { Wish::Remove } else { Wish::Leave };
    let (taint, candidacy) = (Wish::Remove, Wish::Leave);
    write(node, machine, Wishes { taint, hold, stands_in: false, candidacy, release: false })
}

pub(crate) fn bears_rollout_traces(node: &Node, machine: &Machine) -> bool {
    is_tainted(node)
        || [Reason::Rollout, Reason::Replacement]
            .into_iter()
            .any(|reason| hold::is_held_for(node, machine, reason))
}

/// Upstream goes by this annotation instead of looking at the set's Nodes.
pub(super) fn record_taints(set: &mut MachineSet, fleet: &Fleet<'_>, member: &Member<'_>) {
    let live = member.machines.iter().filter(|machine| is_live(machine));
    let mut nodes = live.filter_map(|machine| fleet.node_of(machine));
    match taint_wish(fleet, member) {
        Wish::Add if !member.machines.is_empty() && nodes.clone().all(is_tainted) => {
            set.set_annotation(annotation::PREFER_NO_SCHEDULE, "True");
        }
        Wish::Remove if !nodes.any(is_tainted) => {
            set.remove_annotation(annotation::PREFER_NO_SCHEDULE)
        }
        _ => {}
    }
}

/// Whether the old sets' machines are being replaced or updated.
fn is_rolling(fleet: &Fleet<'_>) -> bool {
    let spec = &fleet.deployment.spec;
    let begun = fleet.new_set().is_some() || fleet.limits.method == Method::Recreate;
    begun && !spec.paused && spec.rollback_to.is_none()
}

/// Whether a pause has stopped a rollout that had begun. Machines ordered before it still join.
fn is_paused_midway(fleet: &Fleet<'_>) -> bool {
    let in_play = fleet.members.iter().filter(|member| member.is_in_play());
    fleet.is_paused() && (fleet.new_set().is_some() || in_play.count() > 1)
}

fn taint_wish(fleet: &Fleet<'_>, member: &Member<'_>) -> Wish {
    if member.is_new() && fleet.deployment.spec.rollback_to.is_none() {
        Wish::Remove
    } else if !is_rolling(fleet) || fleet.limits.method == Method::Recreate {
        Wish::Leave
    } else {
        Wish::Add
    }
}

fn hold_wish(fleet: &Fleet<'_>) -> Wish {
    let reason = progress::stored_reason(fleet.deployment);
    if reason == Some(progress::TIMED_OUT) {
        Wish::Remove
    } else if fleet.has_old_machines() {
        if is_rolling(fleet) || is_paused_midway(fleet) { Wish::Add } else { Wish::Leave }
    } else if fleet.is_complete() || fleet.is_paused() || reason == Some(progress::COMPLETE) {
        Wish::Remove
    } else {
        Wish::Leave
    }
}

fn write(node: &Node, machine: &Machine, wishes: Wishes) -> Option<Step> {
    let live = is_live(machine);
    let is_candidate = node.label(label::CANDIDATE_FOR_UPDATE).is_some();
    // Nothing is added to a Node that is on its way out.
    let due = |wish, can_add: bool, can_remove: bool| match wish {
        Wish::Add if can_add && live => Wish::Add,
        Wish::Remove if can_remove => Wish::Remove,
        _ => Wish::Leave,
    };
    let taint = due(wishes.taint, !is_tainted(node), live && is_tainted(node));
    // Upstream's machine controller relies on the hold of a preserved machine without listing it.
    let unlisted = has_expiry(machine) && !hold::is_held_for(node, machine, Reason::Preservation);
    let stands_in = if wishes.stands_in { Wish::Add } else { Wish::Remove };
    let holds = [(Reason::Rollout, wishes.hold), (Reason::Replacement, stands_in)];
    let holds = holds.map(|(reason, wish)| {
        let releasable = hold::is_held_for(node, machine, reason) && !unlisted;
        (reason, due(wish, hold::needs_hold(node, machine, reason), releasable))
    });
    // An update that has begun needs the label to finish.
    let candidacy =
        due(wishes.candidacy, !is_candidate, live && is_candidate && !is_selected(node));
    let release = wishes.release && live && in_place::awaits_release(node, machine);
    if [taint, holds[0].1, holds[1].1, candidacy] == [Wish::Leave; 4] && !release {
        return None;
    }

    Step::edit(node, |node| {
        match taint {
            Wish::Add => add_taint(node, taint::PREFER_NO_SCHEDULE, Some("True"), EFFECT),
            Wish::Remove => taints_mut(node).retain(|taint| !is_rollout_taint(taint)),
            Wish::Leave => {}
        }
        for (reason, wish) in holds.into_iter().filter(|(_, wish)| *wish != Wish::Leave) {
            hold::keep(node, machine, reason, wish == Wish::Add);
        }
        match candidacy {
            Wish::Add => node.set_label(label::CANDIDATE_FOR_UPDATE, "true"),
            Wish::Remove => node.remove_label(label::CANDIDATE_FOR_UPDATE),
            Wish::Leave => {}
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
