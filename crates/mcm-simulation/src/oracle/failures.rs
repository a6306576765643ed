//! Why a machine may become `Failed`, which is the first step to losing its VM.

use mcm_api::keys::{annotation, label};
use mcm_core::Kind;

use super::{Invariant, Oracle, Scene, Verdict, amount};
use crate::coverage::Feature;
use crate::record::{Record, time};
use crate::store::Moment;

impl Oracle {
    pub(super) fn judge_failure(&mut self, scene: &Scene<'_>, machine: &Record) -> Verdict {
        let broken = |invariant: Invariant, why: &str| {
            Err(invariant.broken(format!("Machine {} failed, but {why}", machine.name())))
        };
        let created = time(&machine.json["metadata"]["creationTimestamp"]);
        let timeout = scene.setup.creation_timeout;
        let unhealthy = scene.confirmable().any(|moment| readiness(moment, machine) != "True");
        match machine.phase() {
            "" | "CrashLoopBackOff" if scene.has_passed(created, timeout * 3 / 4) => {
                return Ok(Some(Feature::CreationTimeout));
            }
            "" | "CrashLoopBackOff" if scene.seems_to_have_a_stale_node(machine) => {
                return Ok(None);
            }
            "Pending" if unhealthy && scene.has_passed(created, timeout) => {
                return Ok(Some(Feature::CreationTimeout));
            }
            "Unknown" if unhealthy => {}
            "Unknown" | "Pending" if !unhealthy => {
                return broken(Invariant::Failing, "its Node is healthy");
            }
            _ => return broken(Invariant::Failing, "its creation has not timed out"),
        }

        let braked = scene.confirmable().all(|moment| is_braked(scene, machine, moment));
        let vm = scene.cloud.with_id(machine.provider_id());
        let seems_gone = scene.cloud.denied.contains(machine.name())
            && vm.is_none_or(|vm| !vm.exists || (vm.overlooked && !braked));
        if seems_gone {
            Ok(Some(Feature::MissingVm))
        } else if !scene.has_passed(machine.phase_since(), scene.setup.health_timeout) {
            broken(Invariant::Failing, "its health timeout has not passed")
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
    fn has_turn(&self, scene: &Scene<'_>, machine: &Record, moment: Moment<'_>) -> bool {
        if machine.is_retained() {
            return true;
        }
        let (mut size, mut leaving, mut arriving) = (0, 0, 0);
        for member in moment.all(Kind::Machine).filter(|m| in_group(machine, m) && !m.is_retained())
        {
            size += i64::from(!member.is_deleting());
            // The controller knows of its own writes, however recent.
            let failed_since = self.failed_by_timeout.get(member.name()) > Some(&moment.revision);
            let is_kept = member.expiry().is_some() || member.awaits_retention();
            match member.phase() {
                _ if member.name() == machine.name() => {}
                _ if member.is_deleting() || (failed_since && !is_kept) => leaving += 1,
                _ if is_kept => {}
                "Running" | "Unknown" => {}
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

fn in_group(machine: &Record, other: &Record) -> bool {
    machine.label(label::GROUP) == other.label(label::GROUP)
}

fn is_braked(scene: &Scene<'_>, machine: &Record, moment: Moment<'_>) -> bool {
    let percent = usize::from(scene.setup.outage_percent);
    let is_unreachable = |member: &Record| readiness(moment, member) == "Unknown";
    let is_outage = |only_group: bool| {
        let (mut joined, mut unreachable) = (0, 0);
        for member in moment.all(Kind::Machine).filter(|m| !only_group || in_group(machine, m)) {
            let is_member = member.annotation(annotation::JOIN_DURATION).is_some()
                || scene.has_joined(member, moment);
            if is_member && !member.is_deleting() && !member.is_retained() {
                joined += 1;
                unreachable += usize::from(is_unreachable(member));
            }
        }
        unreachable >= 3 && unreachable * 100 >= joined * percent
    };
    percent > 0
        && !machine.is_retained()
        && is_unreachable(machine)
        && (is_outage(true) || is_outage(false))
}
