//! Why a machine may become `Failed`, which is the first step to losing its VM.

use mcm_api::keys::annotation;
use mcm_core::Kind;

use super::{Decision, Invariant, Oracle, Scene, Verdict, amount, brake};
use crate::clock::{MINUTE, Millis};
use crate::coverage::Feature;
use crate::store::Moment;
use crate::stored::Record;

impl Oracle {
    pub(super) fn judge_failure(&mut self, scene: &Scene<'_>, machine: &Record) -> Verdict {
        let broken = |invariant: Invariant, why: &str| {
            Err(invariant.broken(format!("Machine {} failed, but {why}", machine.name())))
        };
        let created = machine.created();
        let (creation, health) = (scene.setup.creation_timeout, scene.setup.health_timeout);
        let unhealthy = scene.confirmable().any(|moment| readiness(moment, machine) != "True");
        let has_watched = |start: Option<Millis>, timeout: Millis| {
            let Decision { now, watching_for, .. } = scene.decision;
            let was_overdue = start.is_some_and(|start| start + timeout < now - watching_for);
            !was_overdue || watching_for >= timeout.min(5 * MINUTE)
        };
        let has_node = scene.confirmable().all(|moment| moment.node_of(machine).is_some());
        let own = || scene.cloud.existing().filter(|(_, vm)| vm.machine == machine.name());
        let seems_without_vm = || {
            own().next().is_none()
                || own()
                    .any(|(_, vm)| machine.provider_id() != vm.id && scene.was_just_unlisted(vm))
        };
        match machine.phase() {
            // A migration loses the status, and a machine that was kept is failed again.
            "" | "Pending" if was_kept(scene, machine) => return Ok(None),
            "" | "CrashLoopBackOff" | "Pending" if machine.past.joined => {
                return broken(Invariant::Failing, "it has joined, so its creation is over");
            }
            "" | "CrashLoopBackOff" | "Pending" if !unhealthy && !seems_without_vm() => {
                return broken(Invariant::Failing, "its Node is healthy");
            }
            "" | "CrashLoopBackOff" if scene.has_passed(created, creation * 3 / 4) => {
                return Ok(Some(Feature::CreationTimeout));
            }
            "Pending" if has_node && !has_watched(created, creation) => {
                return broken(Invariant::Failing, "the controller has only just begun to watch");
            }
            "Pending" if scene.has_passed(created, creation) => {
                return Ok(Some(Feature::CreationTimeout));
            }
            "Unknown" if !unhealthy => return broken(Invariant::Failing, "its Node is healthy"),
            "Unknown" | "InPlaceUpdateFailed" => {}
            _ => return broken(Invariant::Failing, "its creation has not timed out"),
        }

        let braked = scene.confirmable().all(|moment| brake::holds(scene.setup, machine, moment));
        let vm = scene.cloud.with_id(machine.provider_id());
        let seems_gone = scene.cloud.denied.contains(machine.name())
            && vm.is_none_or(|vm| !vm.exists || (vm.overlooked && !braked));
        if seems_gone {
            Ok(Some(Feature::MissingVm))
        } else if health <= 0 || !scene.has_passed(machine.phase_since(), health) {
            broken(Invariant::Failing, "its health timeout has not passed")
        } else if !has_watched(machine.phase_since(), health) {
            broken(Invariant::Failing, "the controller has only just begun to watch")
        } else if braked {
            broken(Invariant::OutageBrake, "most of its neighbours are unreachable too")
        } else if !scene.confirmable().any(|moment| self.has_turn(scene, machine, moment)) {
            broken(Invariant::ReplacementLimit, "its group is replacing all that it may")
        } else {
            self.failed_by_timeout.insert(machine.name().to_owned(), scene.store.revision);
            Ok(Some(Feature::HealthTimeout))
        }
    }

    /// One replacement shows as a machine that leaves and as one that arrives, and counts once.
    pub(super) fn has_turn(&self, scene: &Scene<'_>, machine: &Record, moment: Moment<'_>) -> bool {
        if machine.is_retained() {
            return true;
        }
        let is_deletion = moment.node_of(machine).is_some_and(Record::is_deleting);
        let decided = scene.store.revision_at(scene.decision.elapsed);
        let (mut size, mut leaving, mut arriving) = (0, 0, 0);
        for member in moment
            .all(Kind::Machine)
            .filter(|m| moment.share_a_group(machine, m) && !m.is_retained())
        {
            size += i64::from(!member.is_deleting());
            // The controller knows of its own writes, however recent.
            let is_later = |revision: Option<&u64>| revision > Some(&moment.revision);
            let failed_since = is_later(self.failed_by_timeout.get(member.name()));
            // A single deleted Node waits for no turn, so it may overtake a failure in flight.
            let deleted_at = self.deleted_for_node.get(member.name());
            let deleted_since = is_later(deleted_at.filter(|at| is_deletion || **at <= decided));
            let is_kept = member.expiry().is_some() || member.awaits_retention();
            match member.phase() {
                _ if member.name() == machine.name() => {}
                _ if member.is_deleting() || deleted_since || (failed_since && !is_kept) => {
                    leaving += 1
                }
                _ if is_kept => {}
                "Running" | "Unknown" => {}
                "InPlaceUpdateFailed" if machine.phase() == member.phase() => {}
                "Failed" => leaving += 1,
                _ => arriving += 1,
            }
        }
        let set = moment.owner_of(Kind::MachineSet, machine);
        let own = set.and_then(|set| set.annotation(annotation::MAX_CONCURRENT_REPLACEMENTS));
        let limit = amount(own.unwrap_or(scene.setup.replacement_limit), size, false).max(1);
        leaving.max(arriving) < limit
    }
}

fn readiness<'a>(moment: Moment<'a>, machine: &Record) -> &'a str {
    moment.node_of(machine).map_or("", Record::readiness)
}

fn was_kept(scene: &Scene<'_>, machine: &Record) -> bool {
    let mut forerunners = scene.store.versions(Kind::Machine, machine.name());
    machine.is_retained() || forerunners.any(|(_, old)| old.born < machine.born && old.is_failed())
}
