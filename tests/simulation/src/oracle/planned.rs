//! Planned disruption: which machines may be replaced, and what the gate lets through.

use mcm_api::keys::annotation;
use mcm_core::{Kind, Side};
use serde_json::Value;

use super::preservation::is_preserved;
use super::sizes::Bounds;
use super::{Invariant, Judgement, OracleContext, Violation};
use crate::clock::Millis;
use crate::coverage::Feature;
use crate::history::{NOTICE_TAINT, PlannedSettings, WINDOW_LENGTH, WINDOW_PERIOD, pool_name};
use crate::store::Moment;
use crate::stored::{Stored, parse_time};

fn settings_of(ctx: &OracleContext<'_>, object: &Stored) -> PlannedSettings {
    let mut pools = ctx.setup.pools.iter().enumerate();
    let pool = pools.find(|(number, _)| pool_name(*number) == object.pool());
    pool.map(|(_, pool)| pool.planned).unwrap_or_default()
}

fn deployment_of<'a>(machine: &Stored, moment: Moment<'a>) -> Option<&'a Stored> {
    let set = moment.owner_of(Kind::MachineSet, machine)?;
    moment.owner_of(Kind::MachineDeployment, set).map(AsRef::as_ref)
}

fn machines_of<'a>(deployment: &'a Stored, moment: Moment<'a>) -> impl Iterator<Item = &'a Stored> {
    let sets = moment.children(Kind::MachineSet, deployment);
    sets.flat_map(move |set| moment.children(Kind::Machine, set)).map(AsRef::as_ref)
}

fn has_annotation(machine: &Stored, moment: Moment<'_>, key: &str) -> bool {
    moment.node_of(machine).into_iter().chain([machine]).any(|it| it.annotation(key).is_some())
}

pub(crate) fn is_signalled(machine: &Stored, moment: Moment<'_>) -> bool {
    has_annotation(machine, moment, annotation::REPLACE)
        || moment.node_of(machine).is_some_and(|node| node.taints().any(|key| key == NOTICE_TAINT))
}

/// A Machine that is restored without its provider ID does not know its Node yet.
fn is_exempt(machine: &Stored, moment: Moment<'_>) -> bool {
    let node = moment.node_of(machine).filter(|_| !machine.provider_id().is_empty());
    node.into_iter().chain([machine]).any(|it| it.annotation(annotation::DO_NOT_DISRUPT).is_some())
}

/// In an old set, an exempt machine is the last to go. `nodes` is the moment that gives the Nodes.
pub(super) fn is_exempt_from_rollout(
    machine: &Stored,
    moment: Moment<'_>,
    nodes: Moment<'_>,
) -> bool {
    let set = moment.owner_of(Kind::MachineSet, machine);
    let owners = set.zip(deployment_of(machine, moment));
    owners.is_some_and(|(set, deployment)| set.template_version() != deployment.template_version())
        && is_exempt(machine, nodes)
}

pub(super) fn is_too_old(ctx: &OracleContext<'_>, machine: &Stored, moment: Moment<'_>) -> bool {
    let born = moment.node_of(machine).unwrap_or(machine).created();
    settings_of(ctx, machine).max_age.is_some_and(|age| ctx.has_passed(born, age * 9 / 10))
}

fn is_suspended(ctx: &OracleContext<'_>, owner: &Stored) -> bool {
    let end =
        owner.annotation(annotation::SUSPEND_UNTIL).map(|it| parse_time(it).unwrap_or(Millis::MAX));
    end.is_some_and(|end| ctx.decision.now < end)
}

/// Nothing may be done to a machine, or without one to an orphan, under the emergency stop.
pub(super) fn judge_suspension(
    ctx: &OracleContext<'_>,
    machine: Option<&Stored>,
    deed: &str,
) -> Result<(), Violation> {
    let holds = |moment: Moment<'_>| {
        let mut sets = moment.all(Kind::MachineSet).filter(|set| is_suspended(ctx, set));
        match machine {
            None => sets.next().is_some(),
            Some(machine) if machine.is_retained() => sets.any(|set| set.pool() == machine.pool()),
            Some(machine) => sets.any(|set| machine.is_owned_by(set)),
        }
    };
    if machine.is_some_and(Stored::is_forced) || !ctx.watched().all(holds) {
        return Ok(());
    }
    let name = machine.map_or("an orphan", Stored::name);
    Err(Invariant::Suspension.broken(format!("{name} {deed} during a suspension")))
}

fn record_of(set: &Stored) -> Value {
    let record = set.annotation(annotation::ROLLOUT_RECORD).map(serde_json::from_str);
    record.and_then(Result::ok).unwrap_or_default()
}

fn is_window_closed(ctx: &OracleContext<'_>, object: &Stored, cause: &str) -> bool {
    settings_of(ctx, object).windowed.is_some_and(|causes| causes.contains(cause))
        && ctx.decision.now % WINDOW_PERIOD >= WINDOW_LENGTH
}

/// Whether another deployment of the group is replacing a machine, while this one is not.
fn is_out_of_turn(ctx: &OracleContext<'_>, object: &Stored) -> bool {
    let is_busy = |pool: &str, moment: Moment<'_>| {
        let deployment = moment.get(Kind::MachineDeployment, pool).filter(|it| !it.is_deleting());
        deployment.is_some_and(|deployment| {
            let is_old = |set: &Stored| set.template_version() != deployment.template_version();
            let sets = || moment.children(Kind::MachineSet, deployment);
            let has_begun = sets().any(|set| !is_old(set) && record_of(set)["begun"] == true);
            let mut old =
                sets().filter(|set| is_old(set)).flat_map(|it| moment.children(Kind::Machine, it));
            machines_of(deployment, moment).any(|machine| machine.planned_cause().is_some())
                || (has_begun && deployment.replicas() > 0 && old.any(|it| !is_exempt(it, moment)))
        })
    };
    let is_grouped = |number: usize| ctx.setup.pools[number].planned.is_grouped;
    let mut others = (0..ctx.setup.pools.len()).filter(|it| is_grouped(*it)).map(pool_name);
    let has_own_record = |moment: Moment<'_>| {
        let mut sets = moment.all(Kind::MachineSet).filter(|set| set.pool() == object.pool());
        sets.any(|set| {
            record_of(set)["begun"] == true || record_of(set)["failures"].as_i64() > Some(0)
        })
    };
    settings_of(ctx, object).is_grouped
        && !ctx.store.was_restored_since(Side::Control, ctx.decision.watched)
        && !ctx.watched().any(|moment| is_busy(object.pool(), moment) || has_own_record(moment))
        && others.any(|other| other != object.pool() && ctx.watched().all(|at| is_busy(&other, at)))
}

pub(super) fn judge_beginning(ctx: &OracleContext<'_>, machine: &Stored) -> Judgement {
    let broken = |invariant: Invariant, why: &str| {
        Err(invariant.broken(format!("the replacement of {} began, but {why}", machine.name())))
    };
    let cause = machine.planned_cause().unwrap_or_default();
    let has_room = |moment: Moment<'_>| {
        deployment_of(machine, moment).is_none_or(|deployment| {
            let machines =
                machines_of(deployment, moment).filter(|it| moment.original_of(it).is_none());
            let surges = |it: &Stored| it.is_live() && it.planned_cause().is_some();
            let count: i64 = machines.map(|it| 1 + i64::from(surges(it))).sum();
            count < Bounds::of(deployment).most
        })
    };
    judge_suspension(ctx, Some(machine), "began its replacement")?;
    if !ctx.watched().any(|at| is_signalled(machine, at) || is_too_old(ctx, machine, at)) {
        broken(Invariant::Gate, "nothing asks for it")
    } else if cause != "notice" && is_window_closed(ctx, machine, cause) {
        broken(Invariant::Gate, "the window is closed")
    } else if is_out_of_turn(ctx, machine) {
        broken(Invariant::Gate, "it is another deployment's turn")
    } else if machine.awaits_stand_in() && !ctx.watched().any(has_room) {
        broken(Invariant::Surge, "the surge is used up")
    } else {
        Ok(None)
    }
}

/// Why a machine whose replacement has begun may go now.
pub(super) fn judge_end(
    ctx: &OracleContext<'_>,
    machine: &Stored,
) -> Result<Feature, &'static str> {
    let is_covered = |moment: Moment<'_>| {
        deployment_of(machine, moment).is_none_or(|deployment| {
            let bounds = Bounds::of(deployment);
            let running =
                machines_of(deployment, moment).filter(|it| it.is_running()).count() as i64;
            let has_successor = moment.stand_in_of(machine).is_some_and(Stored::is_running);
            (has_successor || !machine.awaits_stand_in())
                && (!machine.is_running() || running > bounds.fewest_available)
        })
    };
    let is_protected = |moment: Moment<'_>| {
        let node = moment.node_of(machine).map_or("", Stored::name);
        let mut pods = moment.pods_on(node).filter(|pod| pod.is_workload() && !pod.is_deleting());
        pods.any(|pod| {
            pod.annotation(annotation::DO_NOT_DISRUPT).is_some()
                || pod.is_job()
                || pod.has_invalid_rule()
                || moment.all(Kind::PodDisruptionBudget).next().is_some()
        })
    };
    if ctx.confirmable().all(|moment| is_exempt(machine, moment)) {
        Err("it is exempt")
    } else if ctx.confirmable().all(|moment| is_preserved(ctx, machine, moment)) {
        Err("it is preserved")
    } else if !ctx.confirmable().any(is_covered) {
        Err("too few machines take its place")
    } else if ctx.confirmable().any(|moment| is_signalled(machine, moment)) {
        Ok(if machine.awaits_stand_in() { Feature::Request } else { Feature::RequestWithoutSurge })
    } else if !ctx.confirmable().any(|moment| is_too_old(ctx, machine, moment)) {
        Err("nothing asks for its replacement")
    } else if ctx.confirmable().all(is_protected) {
        Err("a pod on its Node is protected")
    } else {
        Ok(Feature::MaxAge)
    }
}

/// A rollout begins in its window and its turn, and soaks only if its canaries have truly run. It
/// starts without a soak only if its set still has a running machine.
pub(super) fn judge_record(
    ctx: &OracleContext<'_>,
    old: Option<&Stored>,
    set: &Stored,
) -> Judgement {
    let (before, after) = (old.map(record_of).unwrap_or_default(), record_of(set));
    let broken =
        |why: &str| Err(Invariant::Gate.broken(format!("the rollout to {} {why}", set.name())));
    if after["begun"] == true && before["begun"] != true {
        if is_window_closed(ctx, set, "rollout") {
            return broken("began outside its window");
        } else if is_out_of_turn(ctx, set) {
            return broken("began in another deployment's turn");
        }
    }
    let starts_as_soaked =
        before["ended"] != false && after["ended"] == false && after["soaked"] == true;
    let still_runs = |at: Moment<'_>| at.children(Kind::Machine, set).any(|it| it.is_running());
    if starts_as_soaked && settings_of(ctx, set).canary.is_some() && !ctx.watched().any(still_runs)
    {
        return broken("skipped its canary, though none of its machines runs");
    }
    let has_soaked =
        before["soaked"] == false && after["soaked"] == true && after["ended"] == false;
    let Some((_, soak)) = settings_of(ctx, set).canary.filter(|_| has_soaked) else {
        return Ok(None);
    };
    let has_run = |moment: Moment<'_>| {
        let mut machines = moment.children(Kind::Machine, set);
        machines.any(|it| it.is_running() && ctx.has_passed(it.phase_since(), soak))
    };
    match ctx.confirmable().any(has_run) {
        true => Ok(Some(Feature::CanarySoaked)),
        false => broken("soaked without a canary"),
    }
}

/// What the gate forbids a rollout that has just shrunk an old set. A change of the replicas is no
/// rollout, so only a deployment that never had another count is judged.
pub(super) fn judge_shrink(ctx: &OracleContext<'_>, set: &Stored) -> Result<(), Violation> {
    let Some(deployment) = ctx.before.owner_of(Kind::MachineDeployment, set) else { return Ok(()) };
    let mut versions = ctx.store.versions(Kind::MachineDeployment, deployment.name());
    let is_current = |at: Moment<'_>| {
        let owner = at.owner_of(Kind::MachineDeployment, set);
        owner.is_none_or(|owner| owner.template_version() == set.template_version())
    };
    if versions.any(|(_, it)| it.replicas() != deployment.replicas())
        || ctx.watched().any(is_current)
    {
        return Ok(());
    }
    let forbids = |moment: Moment<'_>| {
        let deployment = moment.owner_of(Kind::MachineDeployment, set)?;
        let mut sets = moment.children(Kind::MachineSet, deployment);
        let new = sets.find(|it| it.template_version() == deployment.template_version());
        let record = new.map(|new| record_of(new)).unwrap_or_default();
        let bounds = Bounds::of(deployment);
        let canaries = settings_of(ctx, set).canary.map(|(count, _)| count);
        let canaries = canaries.filter(|_| record["ended"] == false);
        let sets = moment.children(Kind::MachineSet, deployment);
        let old_sets = sets.filter(|it| it.template_version() != deployment.template_version());
        let old_total: i64 = old_sets.map(|it| it.replicas()).sum();
        let old = || moment.children(Kind::Machine, set).filter(|it| it.is_replica(moment));
        let exempt = old().filter(|it| is_exempt(it, moment)).count() as i64;
        if is_suspended(ctx, deployment) {
            Some("the deployment is suspended")
        } else if canaries.is_some() && record["failures"].as_i64() > Some(0) {
            Some("the rollout is halted")
        } else if record["soaked"] == false
            && canaries.is_some_and(|it| bounds.most - it >= bounds.replicas.max(old_total))
        {
            Some("the canaries have not soaked")
        } else {
            let size = moment.get(Kind::MachineSet, set.name())?.replicas();
            (exempt.min(size) > set.replicas()).then_some("its machines are exempt")
        }
    };
    match ctx.watched().map(forbids).collect::<Option<Vec<_>>>().and_then(|mut all| all.pop()) {
        Some(why) => Err(Invariant::Gate.broken(format!("set {} shrank, but {why}", set.name()))),
        None => Ok(()),
    }
}
