//! Stand-ins: when one may be asked for, made and withdrawn, and that silence alone fails no machine.

use std::collections::BTreeSet;

use mcm_api::keys::annotation;
use mcm_core::{Kind, Side};

use super::{Invariant, Judgement, Oracle, OracleContext, brake, planned, preservation};
use crate::coverage::Feature;
use crate::store::Moment;
use crate::stored::{Stored, text};

const RULED_OUT: &str = "ruled-out";

fn is_silent(machine: &Stored, moment: Moment<'_>) -> bool {
    moment.node_of(machine).is_none_or(|node| node.readiness() == "Unknown")
}

fn is_working(machine: &Stored, moment: Moment<'_>) -> bool {
    machine.is_running() && moment.node_of(machine).is_some_and(|node| node.readiness() == "True")
}

pub(super) fn is_outage_ruled_out(machine: &Stored) -> bool {
    machine.annotation(annotation::OUTAGE_RECORD) == Some(RULED_OUT)
}

fn is_held_by_brake(machine: &Stored) -> bool {
    machine.annotation(annotation::OUTAGE_RECORD).is_some_and(|record| record != RULED_OUT)
}

pub(super) fn judge_creation(ctx: &OracleContext<'_>, stand_in: &Stored, name: &str) -> Judgement {
    let broken = |why: &str| {
        Err(Invariant::Surge.broken(format!("{} stands in for {name}, but {why}", stand_in.name())))
    };
    let mut originals = ctx.watched().filter_map(|moment| moment.get(Kind::Machine, name));
    let has_another = |moment: Moment<'_>| {
        let mut machines = moment.all(Kind::Machine);
        machines.any(|other| moment.original_of(other).is_some_and(|it| it.name() == name))
    };
    if !originals.any(|original| original.awaits_stand_in()) {
        broken("nobody asked for that")
    } else if ctx.watched().all(has_another) {
        broken("that has a stand-in already")
    } else {
        Ok(Some(Feature::StandInCreated))
    }
}

/// Whether the machine is a stand-in whose original does not need it, or that is unfit.
pub(super) fn is_spent(ctx: &OracleContext<'_>, machine: &Stored) -> bool {
    ctx.confirmable().any(|moment| {
        moment.original_of(machine).is_some_and(|original| {
            !original.awaits_stand_in()
                || original.is_failed()
                || planned::is_signalled(machine, moment)
                || machine.annotation(annotation::MARKED_FOR_DELETION_TIME).is_some()
        })
    })
}

impl Oracle {
    /// What must hold, besides the health timeout, before a machine that is only silent fails.
    pub(super) fn judge_silence(&mut self, ctx: &OracleContext<'_>, machine: &Stored) -> Judgement {
        let keeps_its_vm = |moment: Moment<'_>| {
            let set = moment.owner_of(Kind::MachineSet, machine);
            let mode = preservation::preserve_mode(machine, moment.node_of(machine));
            let cap = |set: &Stored| set.json["spec"]["autoPreserveFailedMachineMax"].as_i64();
            preservation::preserves(mode)
                || (mode.is_none() && set.and_then(|it| cap(it)) > Some(0))
        };
        let has_no_room = |moment: Moment<'_>| {
            let code = |it: &Stored| {
                it.json["status"]["lastOperation"]["errorCode"] == "ResourceExhausted"
            };
            moment.stand_in_of(machine).is_some_and(code)
                && moment.all(Kind::Machine).any(|other| is_working(other, moment))
        };
        // A Machine and its Node are read one after the other.
        let has_joined = |moment: Moment<'_>| {
            moment
                .stand_in_of(machine)
                .is_some_and(|it| ctx.confirmable().any(|at| is_working(it, at)))
        };
        if !ctx.confirmable().all(|moment| is_silent(machine, moment))
            || machine.owner().is_none()
            || machine.is_retained()
            || machine.retained_for().is_some()
            || ctx.confirmable().any(|at| at.original_of(machine).is_some() || keeps_its_vm(at))
        {
            Ok(Some(Feature::HealthTimeout))
        } else if ctx.confirmable().any(has_joined) {
            Ok(Some(Feature::SilenceAfterStandIn))
        } else if ctx.confirmable().any(has_no_room) {
            Ok(Some(Feature::SilenceWithoutRoom))
        } else if machine.awaits_stand_in()
            && machine.annotation(annotation::STAND_IN_TRY).is_none()
        {
            self.failed_unanswered.insert(machine.name().to_owned());
            Ok(None)
        } else {
            let detail = format!("Machine {} failed, but it is only silent", machine.name());
            Err(Invariant::Silence.broken(detail))
        }
    }

    /// A request for a stand-in takes a replacement slot, unless it is the probe of an outage.
    pub(super) fn judge_request(&self, ctx: &OracleContext<'_>, machine: &Stored) -> Judgement {
        if is_held_by_brake(machine) {
            return Ok(Some(Feature::OutageProbed));
        }
        if ctx.watched().any(|moment| self.has_replacement_slot(ctx, machine, moment)) {
            return Ok(None);
        }
        let detail = format!("{} asked for a stand-in beyond its group's limit", machine.name());
        Err(Invariant::ReplacementLimit.broken(detail))
    }

    /// The brake lets go of a silent machine only if a Node has returned, or a stand-in has shown
    /// that the network works.
    pub(super) fn judge_brake_record(
        &mut self,
        ctx: &OracleContext<'_>,
        old: &Stored,
        new: &Stored,
    ) -> Judgement {
        let reporting = |moment: Moment<'_>| -> BTreeSet<String> {
            let machines = moment.all(Kind::Machine).filter(|it| brake::counts(it, moment));
            machines.filter(|it| !is_silent(it, moment)).map(|it| it.name().to_owned()).collect()
        };
        let broken = |why: &str| {
            Err(Invariant::OutageBrake
                .broken(format!("the brake let go of {}, but {why}", old.name())))
        };
        if is_held_by_brake(new) {
            let throughout =
                ctx.watched().map(reporting).reduce(|a, b| &a & &b).unwrap_or_default();
            let joined = ctx.before.all(Kind::Machine).filter(|it| it.past.joined);
            let lost = joined.map(|it| it.name().to_owned()).filter(|it| !throughout.contains(it));
            self.braked.insert(new.uid().to_owned(), (ctx.before.revision, lost.collect()));
            return Ok(None);
        }
        if is_outage_ruled_out(new) {
            let has_proof = |moment: Moment<'_>| {
                moment.all(Kind::Machine).any(|other| {
                    moment.original_of(other).is_some()
                        && other.is_running()
                        && ctx.has_passed(other.phase_since(), ctx.setup.health_timeout)
                })
            };
            return match ctx.watched().any(has_proof) {
                true => Ok(Some(Feature::OutageRuledOut)),
                false => broken("no stand-in has run for a health timeout"),
            };
        }
        let was_held = is_held_by_brake(old) && !old.is_retained();
        let Some((revision, lost)) = self.braked.get(old.uid()).filter(|_| was_held) else {
            return Ok(None);
        };
        let has_returned = |moment: Moment<'_>| {
            // After a step of the clock, a new Node may be older than its Machine, like a migrated one.
            let seems_migrated =
                |it: &Stored| moment.node_of(it).is_some_and(|node| node.created() < it.created());
            let mut reporting = moment.all(Kind::Machine).filter(|it| !is_silent(it, moment));
            reporting.any(|it| lost.contains(it.name()) || seems_migrated(it))
        };
        let oldest = ctx.decision.watched.min(*revision);
        let is_undone =
            [Side::Control, Side::Target].map(|it| ctx.store.was_restored_since(it, oldest));
        let description = text(&old.json["status"]["lastOperation"]["description"]);
        if ctx.since(*revision).any(|at| has_returned(at) || !is_silent(old, at))
            || is_undone.contains(&true)
            || description.is_empty()
        {
            return Ok(None);
        }
        broken("no Node has returned")
    }
}
