//! Why a machine may become `Failed`, which is the first step to losing its VM.

use mcm_api::keys::annotation;
use mcm_core::Kind;

use super::planned::judge_suspension;
use super::sizes::is_unaware_of_restore;
use super::{
    Decision, Invariant, Judgement, Oracle, OracleContext, amount, brake, health_timeouts,
};
use crate::clock::{MINUTE, Millis, SECOND};
use crate::coverage::Feature;
use crate::store::Moment;
use crate::stored::{DEADLOCK, Stored};

impl Oracle {
    pub(super) fn judge_failure(&mut self, ctx: &OracleContext<'_>, machine: &Stored) -> Judgement {
        let broken = |invariant: Invariant, why: &str| {
            Err(invariant.broken(format!("Machine {} failed, but {why}", machine.name())))
        };
        let created = machine.created();
        let creation = ctx.setup.creation_timeout;
        let is_unready = |at: Moment<'_>| {
            at.node_of(machine).is_none_or(|n| n.readiness() != "True" || n.is_deadlocked())
        };
        let unhealthy = ctx.confirmable().any(is_unready);
        let has_watched = |start: Option<Millis>, timeout: Millis| {
            let Decision { now, watching_for, .. } = ctx.decision;
            let was_overdue = start.is_some_and(|start| start + timeout < now - watching_for);
            !was_overdue || watching_for >= timeout.min(5 * MINUTE)
        };
        // A wait for the driver moves the deadline, and so the time from which a machine is overdue.
        let delay = machine.annotation(annotation::CREATION_DELAY);
        let delay = delay.and_then(|text| mcm_api::duration::parse(text).ok());
        let delay = delay.map_or(0, |delay| delay.as_secs() * SECOND);
        let has_node = ctx.confirmable().all(|moment| moment.node_of(machine).is_some());
        let own = || ctx.cloud.existing().filter(|(_, vm)| vm.machine == machine.name());
        let seems_without_vm = || {
            own().next().is_none()
                || own().any(|(_, vm)| machine.provider_id() != vm.id && ctx.was_just_unlisted(vm))
        };
        // A migration loses the status, so a preserved or retained machine is failed again.
        if matches!(machine.phase(), "" | "Pending") && was_preserved_or_retained(ctx, machine) {
            return Ok(None);
        }
        judge_suspension(ctx, Some(machine), "failed")?;
        self.failed_unanswered.remove(machine.name());
        match machine.phase() {
            "" | "CrashLoopBackOff" | "Pending" if machine.past.joined => {
                return broken(Invariant::Failing, "it has joined, so its creation is over");
            }
            "" | "CrashLoopBackOff" | "Pending" if !unhealthy && !seems_without_vm() => {
                return broken(Invariant::Failing, "its Node is healthy");
            }
            "" | "CrashLoopBackOff" if ctx.has_passed(created, creation * 3 / 4) => {
                return Ok(Some(Feature::CreationTimeout));
            }
            "Pending" if has_node && !has_watched(created.map(|at| at + delay), creation) => {
                return broken(Invariant::Failing, "the controller has only just begun to watch");
            }
            "Pending" if ctx.has_passed(created, creation) => {
                return Ok(Some(Feature::CreationTimeout));
            }
            "Unknown" if !unhealthy => return broken(Invariant::Failing, "its Node is healthy"),
            "Unknown" | "InPlaceUpdateFailed" => {}
            // A restore gives resource versions out again, so a write may meet an earlier phase.
            _ if is_unaware_of_restore(ctx) && seems_without_vm() => return Ok(None),
            _ => return broken(Invariant::Failing, "its creation has not timed out"),
        }

        let braked = ctx.confirmable().all(|moment| brake::holds(ctx.setup, machine, moment));
        let vm = ctx.cloud.with_id(machine.provider_id());
        let seems_gone = ctx.cloud.not_found.contains(machine.name())
            && vm.is_none_or(|vm| !vm.exists || (vm.was_invisible && !braked));
        let passed = health_timeouts::passed(ctx, machine);
        let start = |condition: Option<&str>| {
            machine.phase_since().max(condition.and_then(|it| machine.seen_since(it)))
        };
        if seems_gone {
            Ok(Some(Feature::MissingVm))
        } else if passed.is_empty() {
            broken(Invariant::Failing, "its health timeout has not passed")
        } else if !passed
            .iter()
            .any(|(timeout, condition)| has_watched(start(*condition), *timeout))
        {
            broken(Invariant::Failing, "the controller has only just begun to watch")
        } else if braked {
            broken(Invariant::OutageBrake, "most of its neighbours are unreachable too")
        } else if !machine.is_waiting_in_silence()
            && !ctx.confirmable().any(|moment| self.has_replacement_slot(ctx, machine, moment))
        {
            broken(Invariant::ReplacementLimit, "its group is replacing all that it may")
        } else {
            self.failed_by_timeout.insert(machine.name().to_owned(), ctx.store.revision);
            let is_deadlock = passed.iter().all(|(_, condition)| *condition == Some(DEADLOCK));
            let reason = self.judge_silence(ctx, machine)?;
            Ok(if is_deadlock { Some(Feature::DeadlockTimeout) } else { reason })
        }
    }

    /// One replacement shows as a machine that leaves and as one that arrives, and counts once.
    pub(super) fn has_replacement_slot(
        &self,
        ctx: &OracleContext<'_>,
        machine: &Stored,
        moment: Moment<'_>,
    ) -> bool {
        if machine.is_retained() || moment.original_of(machine).is_some() {
            return true;
        }
        let is_deletion = moment.node_of(machine).is_some_and(Stored::is_deleting);
        let decided = ctx.store.revision_at(ctx.decision.elapsed);
        let (mut size, mut leaving, mut arriving) = (0, 0, 0);
        let members = moment.all(Kind::Machine).filter(|m| moment.share_a_group(machine, m));
        for member in members.filter(|it| !it.is_retained() && moment.original_of(it).is_none()) {
            size += i64::from(!member.is_deleting());
            // The controller knows of its own writes, however recent.
            let is_later = |revision: Option<&u64>| revision > Some(&moment.revision);
            let failed_since = is_later(self.failed_by_timeout.get(member.name()));
            // A single deleted Node needs no slot, so it may overtake a failure in flight.
            let deleted_at = self.deleted_for_node.get(member.name());
            let deleted_since = is_later(deleted_at.filter(|at| is_deletion || **at <= decided));
            let is_held = member.expiry().is_some() || member.awaits_retention();
            match member.phase() {
                _ if member.name() == machine.name() => {}
                _ if member.is_deleting() || deleted_since || (failed_since && !is_held) => {
                    leaving += 1
                }
                _ if is_held => {}
                "Unknown" if member.is_waiting_in_silence() => leaving += 1,
                "Running" | "Unknown" => {}
                "InPlaceUpdateFailed" if machine.phase() == member.phase() => {}
                "Failed" => leaving += 1,
                _ => arriving += 1,
            }
        }
        let set = moment.owner_of(Kind::MachineSet, machine);
        let own = set.and_then(|set| set.annotation(annotation::MAX_CONCURRENT_REPLACEMENTS));
        let limit = amount(own.unwrap_or(ctx.setup.replacement_limit), size, false).max(1);
        leaving.max(arriving) < limit
    }
}

fn was_preserved_or_retained(ctx: &OracleContext<'_>, machine: &Stored) -> bool {
    let mut predecessors = ctx.store.versions(Kind::Machine, machine.name());
    machine.is_retained()
        || predecessors.any(|(_, old)| old.created_in < machine.created_in && old.is_failed())
}
