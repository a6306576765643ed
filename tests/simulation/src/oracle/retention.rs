//! Which machines must be retained under the reclaim policy `Retain`, and which may be.

use mcm_api::keys::annotation;
use mcm_core::Kind;

use super::{Invariant, Judgement, OracleContext, stand_ins};
use crate::coverage::Feature;
use crate::store::Moment;
use crate::stored::Stored;

const DEFAULT_CAP: usize = 2;

fn retains(owner: &Stored) -> bool {
    owner.annotation(annotation::RECLAIM_POLICY) == Some("Retain")
}

pub(super) fn must_be_retained(ctx: &OracleContext<'_>, machine: &Stored) -> bool {
    machine.is_unhealthy()
        && !machine.is_forced()
        && machine.past.joined
        && !ctx.seems_to_have_no_vm(machine)
        && ctx.confirmable().all(|moment| {
            moment.owner_of(Kind::MachineSet, machine).is_some_and(|set| retains(set))
        })
}

pub(super) fn judge_retention(ctx: &OracleContext<'_>, old: &Stored, new: &Stored) -> Judgement {
    let broken = |why: &str| Err(Invariant::Retention.broken(format!("{} {why}", old.name())));
    // Until a change of the deployment's settings has reached the set, either copy may count.
    let owners = || {
        ctx.watched().flat_map(|moment| {
            let set = moment.owner_of(Kind::MachineSet, old);
            set.into_iter().chain(set.and_then(|set| moment.owner_of(Kind::MachineDeployment, set)))
        })
    };
    // A step back of the clock, or a Node that is not yet seen, makes a new Machine look restored.
    let seems_restored =
        |at: Moment<'_>| at.node_of(old).map_or(old.past.joined, |node| node.predates(old));
    let may_be_restored =
        old.is_in_creation() && (old.past.has_predecessor || ctx.watched().any(seems_restored));
    if !(old.is_unhealthy() || may_be_restored)
        || old.is_forced()
        || !owners().any(|owner| retains(owner))
    {
        return broken("was retained without cause");
    }
    let sets = || ctx.watched().filter_map(|moment| moment.owner_of(Kind::MachineSet, old));
    let Some(set) = sets().next() else { return broken("was retained by no set") };
    let size = sets().map(|set| if set.is_deleting() { 0 } else { set.replicas() }).min();
    let had_to_go = old.annotation(annotation::MARKED_FOR_DELETION_TIME).is_some()
        || old.planned_cause().is_some()
        || stand_ins::is_spent(ctx, old)
        || ctx.watched().any(|moment| {
            let live = moment.children(Kind::Machine, set).filter(|m| m.is_replica(moment));
            Some(live.count() as i64) > size
        });
    let cap = |owner: &Stored| owner.annotation(annotation::MAX_RETAINED_MACHINES)?.parse().ok();
    let cap = owners().map(|owner| cap(owner).unwrap_or(DEFAULT_CAP)).max();
    let origin = new.retained_for();
    let had_room = ctx.watched().any(|moment| {
        let others = moment.all(Kind::Machine).filter(|m| m.retained_for() == origin);
        Some(others.filter(|machine| !machine.is_deleting()).count()) < cap
    });
    match old.is_failed() {
        true if had_to_go || had_room => Ok(Some(Feature::Retained)),
        true => broken("exceeds the cap"),
        false if had_to_go => Ok(Some(Feature::RetainedWhileUnknown)),
        false => broken("was retained before its time"),
    }
}
