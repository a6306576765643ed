//! The bounds of sets and rollouts: surge and availability.
//!
//! They bind what the controllers decide. Machines that fail, or that people delete, can take a
//! deployment out of them at any time.

use std::rc::Rc;

use mcm_api::keys::{annotation, label};
use mcm_core::{Kind, Side};
use serde_json::Value;

use super::preservation::{self, AUTOMATIC};
use super::{Invariant, Judgement, OracleContext, amount, planned, stand_ins};
use crate::clock::Millis;
use crate::coverage::Feature;
use crate::store::Moment;
use crate::stored::Stored;

pub(super) struct Bounds {
    recreates: bool,
    pub(super) replicas: i64,
    pub(super) most: i64,
    pub(super) fewest_available: i64,
}

impl Bounds {
    pub(super) fn of(deployment: &Stored) -> Self {
        let (replicas, strategy) = (deployment.replicas(), &deployment.json["spec"]["strategy"]);
        let block =
            if strategy["type"] == "InPlaceUpdate" { "inPlaceUpdate" } else { "rollingUpdate" };
        let resolve = |key: &str, round_up| match &strategy[block][key] {
            Value::String(text) => amount(text, replicas, round_up),
            number => number.as_i64().unwrap_or(0),
        };
        let (surge, unavailable) = (resolve("maxSurge", true), resolve("maxUnavailable", false));
        let unavailable = if (surge, unavailable) == (0, 0) { 1 } else { unavailable };
        let recreates = strategy["type"] == "Recreate";
        let (most, fewest_available) = (replicas + surge, replicas - unavailable);
        Self { recreates, replicas, most, fewest_available }
    }
}

/// Until its watches have listed again, a controller may build on what a restore has undone.
pub(super) fn is_unaware_of_restore(ctx: &OracleContext<'_>) -> bool {
    ctx.store.was_restored_since(Side::Control, ctx.decision.watched)
}

/// A controller may fill in absent `replicas`. It changes the number only to give back the replicas
/// that the autoscaler has removed for stand-ins.
pub(super) fn judge_count(ctx: &OracleContext<'_>, old: &Stored, new: &Stored) -> Judgement {
    let (before, after) = (old.replicas(), new.replicas());
    // An absent count is not filled in below the size of a set that has yet to shrink.
    let has_set_of_that_size =
        |at: Moment<'_>| at.children(Kind::MachineSet, old).any(|set| set.replicas() == after);
    let is_filled_in = old.json["spec"]["replicas"].is_null() && after > before;
    if before == after || (is_filled_in && ctx.watched().any(has_set_of_that_size)) {
        return Ok(None);
    }
    let was_stand_in = |entry: &&str| {
        let name = entry.split('~').next().unwrap_or_default();
        ctx.watched()
            .any(|at| at.get(Kind::Machine, name).is_some_and(|it| at.original_of(it).is_some()))
    };
    let listed = old.annotation(annotation::TRIGGER_DELETION).unwrap_or_default().split(',');
    if (before..=before + listed.filter(was_stand_in).count() as i64).contains(&after) {
        return Ok(Some(Feature::ReplicaReturned));
    }
    Err(Invariant::Availability.broken(format!("{} went from {before} to {after}", old.name())))
}

/// The deployment is paused, and has had the same count and sets since it was last complete.
fn is_held_by_pause(ctx: &OracleContext<'_>, set: &Stored) -> bool {
    let is_paused = |at: Moment<'_>| {
        at.owner_of(Kind::MachineDeployment, set).is_some_and(|d| d.is_paused() && !d.is_deleting())
    };
    let deployment = ctx.before.owner_of(Kind::MachineDeployment, set);
    let Some(deployment) = deployment.filter(|_| ctx.watched().all(is_paused)) else {
        return false;
    };
    let count = deployment.replicas();
    for moment in ctx.since(0) {
        let sets: Vec<_> = moment.children(Kind::MachineSet, deployment).collect();
        let then = moment.owner_of(Kind::MachineDeployment, set);
        if then.is_none_or(|d| d.replicas() != count) || sets.iter().any(|set| set.is_deleting()) {
            return false;
        }
        // A count that went up and down again may have left a write of its own on the way.
        let size_at = |at: Moment<'_>| at.get(Kind::MachineSet, set.name()).map(|s| s.replicas());
        if size_at(moment) != size_at(ctx.before) {
            return false;
        }
        let mut sizes = sets.iter().map(|set| set.replicas()).filter(|size| *size > 0);
        if moment.revision <= ctx.decision.watched
            && (sizes.next(), sizes.next()) == (Some(count), None)
        {
            return true;
        }
    }
    false
}

pub(super) fn judge_creation(ctx: &OracleContext<'_>, machine: &Stored) -> Judgement {
    if let Some(original) = machine.annotation(annotation::REPLACES) {
        return stand_ins::judge_creation(ctx, machine, original);
    }
    let sets = || ctx.watched().filter_map(|moment| moment.owner_of(Kind::MachineSet, machine));
    let size = sets().map(|set| set.replicas()).max().unwrap_or(0);
    // After a migration, the set's machines have no owner until it adopts them.
    let hash = machine.label(label::TEMPLATE_HASH);
    let is_sibling = |m: &&Rc<Stored>| match m.owner() {
        None => m.pool() == machine.pool() && m.label(label::TEMPLATE_HASH) == hash,
        owner => owner == machine.owner(),
    };
    let siblings = ctx.store.now().all(Kind::Machine).filter(is_sibling);
    // A Machine that is restored from its manifest is absent for a moment.
    let was_away = |m: &Stored| m.past.has_predecessor && m.created_in > ctx.decision.watched;
    // One that was updated in place has just come over from another set.
    let has_moved = |m: &Stored| {
        let then = ctx.store.at(ctx.decision.watched).get(Kind::Machine, m.name());
        then.is_some_and(|then| then.owner().is_some() && then.owner() != m.owner())
    };
    // A stand-in that arrives late finds its original gone, and is surplus.
    let stood_in = |m: &Stored| {
        let is_late =
            m.annotation(annotation::REPLACES).is_some() && m.created_in > ctx.decision.watched;
        is_late || ctx.watched().any(|moment| moment.original_of(m).is_some())
    };
    let live = siblings
        .filter(|sibling| !was_away(sibling) && !has_moved(sibling) && !stood_in(sibling))
        .filter(|sibling| !sibling.is_deleting() && sibling.retained_for().is_none())
        .count() as i64;
    if live <= size || is_unaware_of_restore(ctx) {
        return Ok(None);
    }
    Err(Invariant::Surge.broken(format!("{} is machine {live} of a set of {size}", machine.name())))
}

pub(super) fn judge_set_deletion(ctx: &OracleContext<'_>, set: &Stored) -> Judgement {
    let deployment = ctx.before.owner_of(Kind::MachineDeployment, set);
    let is_empty = set.replicas() == 0
        && ctx.before.children(Kind::Machine, set).all(|machine| machine.is_deleting());
    if is_empty || deployment.is_some_and(|deployment| deployment.is_deleting()) {
        return Ok(None);
    }
    Err(Invariant::Availability.broken(format!("set {} was deleted while in use", set.name())))
}

pub(super) fn judge_resize(ctx: &OracleContext<'_>, old_size: i64, set: &Stored) -> Judgement {
    // In an update in place, sizes follow the machines that move from set to set.
    let mut owners = ctx.watched().filter_map(|at| at.owner_of(Kind::MachineDeployment, set));
    let is_in_place = owners.any(|owner| owner.json["spec"]["strategy"]["type"] == "InPlaceUpdate");
    if set.replicas() == old_size || is_in_place {
        return Ok(None);
    }
    let siblings = ctx.before.all(Kind::MachineSet).filter(|other| other.owner() == set.owner());
    let others: Vec<&Stored> =
        siblings.map(AsRef::as_ref).filter(|o| o.uid() != set.uid()).collect();
    let in_rollout = others.iter().any(|other| other.replicas() > 0);
    let bounds =
        |moment: Moment<'_>| Some(Bounds::of(moment.owner_of(Kind::MachineDeployment, set)?));
    let change = format_args!("set {} went from {old_size} to {}", set.name(), set.replicas());
    if is_held_by_pause(ctx, set) {
        return Err(Invariant::Pause.broken(format!("{change} during a pause")));
    }
    if set.replicas() > old_size {
        let fits = |bounds| ctx.watched().any(|moment| has_room(moment, set, &others, &bounds));
        if !ctx.watched().filter_map(bounds).any(fits) && !is_unaware_of_restore(ctx) {
            return Err(Invariant::Surge.broken(format!("{change}, beyond the deployment's limit")));
        }
        return Ok(in_rollout.then_some(Feature::SetGrownInRollout));
    }

    planned::judge_shrink(ctx, set)?;
    // No set may be larger than its deployment, whichever machines that costs.
    let is_capped = ctx.confirmable().filter_map(bounds).any(|b| b.replicas <= set.replicas());
    let bounds = ctx.confirmable().filter_map(bounds);
    let fewest =
        bounds.map(|b| if b.recreates { 0 } else { b.fewest_available }).min().unwrap_or(0);
    let is_safe_with = |moment: Moment<'_>, nodes: Moment<'_>| {
        let kept = |set: &Stored, size| available(ctx, moment, nodes, set, size);
        let elsewhere: i64 = others.iter().map(|other| kept(other, other.replicas())).sum();
        let left = kept(set, set.replicas());
        left == kept(set, old_size) || left + elsewhere >= fewest
    };
    // A rollout reads no Node live, so it may not know of a request that a Node has just got.
    let watched = ctx.store.at(ctx.decision.watched);
    let is_safe = |moment| is_safe_with(moment, moment) || is_safe_with(moment, watched);
    if is_capped || set.is_deleting() || ctx.confirmable().any(is_safe) {
        return Ok(in_rollout.then_some(Feature::SetShrunkInRollout));
    }
    Err(Invariant::Availability.broken(format!("{change}, leaving fewer than {fewest} available")))
}

/// Draining machines of other sets count. Those of the set itself are replaced without waiting.
fn has_room(moment: Moment<'_>, set: &Stored, others: &[&Stored], bounds: &Bounds) -> bool {
    let footprint = |other: &&Stored| {
        let machines = moment.children(Kind::Machine, other);
        let machines = machines.filter(|it| moment.original_of(it).is_none()).count() as i64;
        if other.is_deleting() { machines } else { machines.max(other.replicas()) }
    };
    let elsewhere: i64 = others.iter().map(footprint).sum();
    set.replicas() <= bounds.replicas
        && set.replicas() + elsewhere <= bounds.most
        && !(bounds.recreates && elsewhere > 0)
}

/// How many running machines the set keeps at a size. Preserved ones stay first, fit or not: those
/// of people before automatic ones, and the longest-lived first.
fn available(
    ctx: &OracleContext<'_>,
    moment: Moment<'_>,
    nodes: Moment<'_>,
    set: &Stored,
    size: i64,
) -> i64 {
    let is_chosen = |m: &Stored| m.annotation(annotation::MARKED_FOR_DELETION_TIME).is_some();
    let rank = |machine: &Stored| {
        let is_manual = machine.annotation(annotation::PRESERVE) != Some(AUTOMATIC);
        let expiry = machine.expiry().filter(|expiry| ctx.decision.now < *expiry);
        let node = nodes.node_of(machine).filter(|_| !machine.provider_id().is_empty());
        let is_asked_for = preservation::preserve_mode(machine, node) == Some("now");
        let coming = (is_asked_for && machine.expiry().is_none()).then_some((true, Millis::MAX));
        let is_exempt = planned::is_exempt_from_rollout(machine, moment, nodes);
        (
            is_exempt,
            expiry.map(|expiry| (is_manual, expiry)).or(coming),
            machine.phase() == "Running",
        )
    };
    let machines =
        moment.children(Kind::Machine, set).filter(|m| m.is_replica(moment) && !is_chosen(m));
    let mut ranks: Vec<_> = machines.map(|machine| rank(machine)).collect();
    ranks.sort_unstable();
    let kept = ranks.iter().rev().take(usize::try_from(size).unwrap_or(0));
    kept.filter(|(_, _, is_running)| *is_running).count() as i64
}
