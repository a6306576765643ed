//! Why a pod may be evicted, and why it may be deleted regardless of its budget.

use mcm_api::keys::label;
use mcm_core::Kind;

use super::{Invariant, Oracle, Scene, Verdict};
use crate::clock::MINUTE;
use crate::coverage::Feature;
use crate::record::{Record, time};
use crate::store::Moment;

impl Oracle {
    pub(super) fn judge_pod_removal(
        &self,
        scene: &Scene<'_>,
        pod: &Record,
        bypass: bool,
    ) -> Verdict {
        let broken = |why: &str| {
            let detail = format!("{} was removed from {}, but {why}", pod.name(), pod.host());
            Err(Invariant::DisruptionBudget.broken(detail))
        };
        let machines = || scene.watched().filter_map(|moment| moment.machine_on(pod.host()));
        let is_drained = |m: &Record| m.is_deleting() || m.is_failed() || m.is_retained();
        if !machines().any(|machine| is_drained(machine)) {
            return broken("its machine is in service");
        }
        if !bypass {
            return Ok(Some(Feature::Eviction));
        }
        let refusals = self.refused_evictions.get(pod.name()).copied().unwrap_or(0);
        let forced =
            machines().find_map(|machine| force(scene, machine, scene.decision.confirmable));
        match forced.or((refusals >= scene.setup.max_evictions).then_some(Feature::EvictionLimit)) {
            None => broken("nothing forces the drain"),
            reason => Ok(reason),
        }
    }
}

/// What forces the machine's drain, with its Node as at any moment since a revision.
pub(super) fn force(scene: &Scene<'_>, machine: &Record, since: u64) -> Option<Feature> {
    let (key, began) = match time(&machine.json["metadata"]["deletionTimestamp"]) {
        Some(deleted) => (label::FORCE_DELETION, Some(deleted)),
        None => (label::FORCE_DRAIN, machine.phase_since()),
    };
    let is_dead = |moment: Moment<'_>| {
        let witness = moment.node_of(machine).unwrap_or(machine);
        witness.readiness() != "True"
            && scene.has_passed(time(&witness.ready()["lastTransitionTime"]), 5 * MINUTE)
    };
    if machine.label(key) == Some("True") {
        Some(Feature::ForceLabel)
    } else if scene.has_passed(began, scene.setup.drain_timeout) {
        Some(Feature::DrainTimeout)
    } else {
        scene.since(since).any(is_dead).then_some(Feature::DeadNode)
    }
}

/// A pod that should have left before the deleted Machine's VM goes.
///
/// Nothing can fence a Node that registers during the deletion, so its pods do not count.
pub(super) fn undrained_pod<'a>(scene: &Scene<'a>, machine: &'a Record) -> Option<&'a str> {
    let mut versions = scene.store.versions(Kind::Machine, machine.name());
    let (began, _) = versions.find(|(_, version)| version.is_deleting())?;
    let node = scene.before.node_of(machine).filter(|node| node.born < began)?;
    let pod = scene.before.pods_on(node.name()).next()?;
    force(scene, machine, began).is_none().then(|| pod.name())
}
