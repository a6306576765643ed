//! The bounds of sets and rollouts: surge and availability.
//!
//! They bind what the controllers decide. Machines that fail, or that people delete, can take a
//! deployment out of them at any time.

use mcm_api::keys::annotation;
use mcm_core::Kind;
use serde_json::Value;

use super::keeping::AUTOMATIC;
use super::{Invariant, Scene, Verdict, amount};
use crate::coverage::Feature;
use crate::record::Record;
use crate::store::Moment;

struct Bounds {
    recreates: bool,
    replicas: i64,
    most: i64,
    fewest_available: i64,
}

impl Bounds {
    fn of(deployment: &Record) -> Self {
        let (replicas, strategy) = (deployment.replicas(), &deployment.json["spec"]["strategy"]);
        let resolve = |key: &str, round_up| match &strategy["rollingUpdate"][key] {
            Value::String(text) => amount(text, replicas, round_up),
            number => number.as_i64().unwrap_or(0),
        };
        let (surge, unavailable) = (resolve("maxSurge", true), resolve("maxUnavailable", false));
        let unavailable = if (surge, unavailable) == (0, 0) { 1 } else { unavailable };
        let recreates = strategy["type"] == "Recreate";
        Self {
            recreates,
            replicas,
            most: replicas + surge,
            fewest_available: replicas - unavailable,
        }
    }
}

pub(super) fn judge_creation(scene: &Scene<'_>, machine: &Record) -> Verdict {
    let sets = || scene.watched().filter_map(|moment| moment.owner_of(Kind::MachineSet, machine));
    let size = sets().map(|set| set.replicas()).max().unwrap_or(0);
    let siblings = scene.store.now().all(Kind::Machine).filter(|m| m.owner() == machine.owner());
    let live = siblings
        .filter(|sibling| !sibling.is_deleting() && sibling.retained_for().is_none())
        .count() as i64;
    if live <= size {
        return Ok(None);
    }
    Err(Invariant::Surge.broken(format!("{} is machine {live} of a set of {size}", machine.name())))
}

pub(super) fn judge_set_deletion(scene: &Scene<'_>, set: &Record) -> Verdict {
    let deployment = scene.before.owner_of(Kind::MachineDeployment, set);
    let is_spent = set.replicas() == 0
        && scene.before.children(Kind::Machine, set).all(|machine| machine.is_deleting());
    if is_spent || deployment.is_some_and(|deployment| deployment.is_deleting()) {
        return Ok(None);
    }
    Err(Invariant::Availability.broken(format!("set {} was deleted while in use", set.name())))
}

pub(super) fn judge_resize(scene: &Scene<'_>, old_size: i64, set: &Record) -> Verdict {
    if set.replicas() == old_size {
        return Ok(None);
    }
    let siblings = scene.before.all(Kind::MachineSet).filter(|other| other.owner() == set.owner());
    let others: Vec<&Record> =
        siblings.map(AsRef::as_ref).filter(|o| o.uid() != set.uid()).collect();
    let in_rollout = others.iter().any(|other| other.replicas() > 0);
    let bounds =
        |moment: Moment<'_>| Some(Bounds::of(moment.owner_of(Kind::MachineDeployment, set)?));
    let change = format_args!("set {} went from {old_size} to {}", set.name(), set.replicas());
    if set.replicas() > old_size {
        let fits = |bounds| scene.watched().any(|moment| has_room(moment, set, &others, &bounds));
        if !scene.watched().filter_map(bounds).any(fits) {
            return Err(Invariant::Surge.broken(format!("{change}, beyond the deployment's limit")));
        }
        return Ok(in_rollout.then_some(Feature::SetGrownInRollout));
    }

    // No set may be larger than its deployment, whichever machines that costs.
    let is_capped = scene.confirmable().filter_map(bounds).any(|b| b.replicas <= set.replicas());
    let bounds = scene.confirmable().filter_map(bounds);
    let fewest =
        bounds.map(|b| if b.recreates { 0 } else { b.fewest_available }).min().unwrap_or(0);
    let is_safe = |moment: Moment<'_>| {
        let kept = |set: &Record, size| available(scene, moment, set, size);
        let elsewhere: i64 = others.iter().map(|other| kept(other, other.replicas())).sum();
        let left = kept(set, set.replicas());
        left == kept(set, old_size) || left + elsewhere >= fewest
    };
    if is_capped || set.is_deleting() || scene.confirmable().any(is_safe) {
        return Ok(in_rollout.then_some(Feature::SetShrunkInRollout));
    }
    Err(Invariant::Availability.broken(format!("{change}, leaving fewer than {fewest} available")))
}

/// Draining machines of other sets count. Those of the set itself are replaced without waiting.
fn has_room(moment: Moment<'_>, set: &Record, others: &[&Record], bounds: &Bounds) -> bool {
    let footprint = |other: &&Record| {
        let machines = moment.children(Kind::Machine, other).count() as i64;
        if other.is_deleting() { machines } else { machines.max(other.replicas()) }
    };
    let elsewhere: i64 = others.iter().map(footprint).sum();
    set.replicas() <= bounds.replicas
        && set.replicas() + elsewhere <= bounds.most
        && !(bounds.recreates && elsewhere > 0)
}

/// How many running machines the set keeps at a size. Preserved ones stay first, fit or not: those
/// of people before automatic ones, and the longest-lived first.
fn available(scene: &Scene<'_>, moment: Moment<'_>, set: &Record, size: i64) -> i64 {
    let is_chosen = |m: &Record| m.annotation(annotation::MARKED_FOR_DELETION_TIME).is_some();
    let claim_to_stay = |machine: &Record| {
        let is_manual = machine.annotation(annotation::PRESERVE) != Some(AUTOMATIC);
        let expiry = machine.expiry().filter(|expiry| scene.decision.now < *expiry);
        (expiry.map(|expiry| (is_manual, expiry)), machine.phase() == "Running")
    };
    let machines = moment.children(Kind::Machine, set).filter(|m| m.is_live() && !is_chosen(m));
    let mut claims: Vec<_> = machines.map(|machine| claim_to_stay(machine)).collect();
    claims.sort_unstable();
    let kept = claims.iter().rev().take(usize::try_from(size).unwrap_or(0));
    kept.filter(|(_, is_running)| *is_running).count() as i64
}
