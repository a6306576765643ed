//! Stores a rollout's record, and reports in Events and gauges what waits at the gate.

use std::collections::BTreeMap;

use jiff::SignedDuration;
use mcm_api::keys::annotation::SUCCESSOR_AWAITED;
use mcm_api::{MachineDeployment, MachineSet};

use super::DeploymentContext;
use super::pacing::{Pacing, awaits_successor};
use super::tree::DeploymentTree;
use crate::domain::pool_settings::PlannedCause;
use crate::domain::suspension::Suspension;
use crate::engine::View;
use crate::object::Meta;
use crate::object::time::{after, seconds};
use crate::plan::{Event, Flow, Plan, Sample, Step};
use crate::set_controller::gate::GateWait;
use crate::set_controller::metrics::{DISRUPTION_WAITING, ROLLOUT_HALTED, SUSPENDED};
use crate::set_controller::planned::decide::PlannedStep;
use crate::set_controller::rollout_record::RolloutRecord;

/// A turn that is only claimed in memory ends without a change of any object.
const TURN_RECHECK: SignedDuration = seconds(30);

/// Stops until the sets have their records. The rollout acts only on a turn and a soak that are stored.
pub(super) fn store_records(ctx: DeploymentContext<'_>, plan: &mut Plan) -> Flow {
    let DeploymentContext { tree, pacing, .. } = ctx;
    let mut writes = Vec::new();
    for child in tree.sets.iter().filter(|child| child.is_valid()) {
        let awaited = awaits_successor(child, &pacing.gate).then_some("true");
        if child.set.annotation(SUCCESSOR_AWAITED) != awaited {
            let mark =
                |set: &mut MachineSet| set.set_or_remove_annotation(SUCCESSOR_AWAITED, awaited);
            writes.extend(Step::edit(child.set, mark));
            continue;
        }
        let stored = RolloutRecord::on(child.set);
        if !child.is_new() {
            let superseded = stored.map(|it| RolloutRecord::ended(it.soaked && it.failures == 0));
            writes.extend(RolloutRecord::write(superseded.as_ref(), child.set));
            continue;
        }
        let write = RolloutRecord::write(pacing.record.as_ref(), child.set);
        let has_soaked = pacing.gate.settings.canary.is_some()
            && stored.is_some_and(|record| !record.soaked)
            && pacing.record.as_ref().is_some_and(|record| record.soaked);
        if has_soaked {
            // A canary may have turned unhealthy a moment ago.
            ctx.refresh_machines(None, plan)?;
        }
        let message = format!("The canaries of MachineSet {} have soaked", child.set.name());
        let event = has_soaked.then(|| Event::normal(tree.deployment, "CanarySoaked", message));
        writes.extend(write.map(|step| step.then_all(event)));
    }
    plan.stop_for(writes)
}

/// Reports the emergency stop, which holds an invalid or deleted deployment too, and returns its gauge.
pub(super) fn report_suspension(
    deployment: &MachineDeployment,
    view: View<'_>,
    plan: &mut Plan,
) -> Sample {
    let suspension = Suspension::on(deployment, view.now);
    if let Some(suspension) = suspension {
        let message = format!("No machine is failed, drained or deleted: {suspension}");
        plan.report(Event::normal(deployment, "Suspended", message));
        suspension.end().into_iter().for_each(|end| plan.requeue_at(end));
    }
    SUSPENDED.sample(&[deployment.name(), view.store.namespace()], suspension.is_some())
}

/// Reports the Events, requeues for the end of each wait, and returns the gauges.
pub(super) fn report(
    tree: &DeploymentTree<'_>,
    pacing: &Pacing<'_>,
    plan: &mut Plan,
) -> Vec<Sample> {
    let (deployment, gate) = (tree.deployment, &pacing.gate);
    let ends = [
        pacing.replacements.look_again,
        pacing.rollout_wait.as_ref().and_then(GateWait::until),
        gate.soak.flatten().filter(|end| gate.now < *end),
        gate.turn_of.as_ref().map(|_| after(gate.now, TURN_RECHECK)),
    ];
    ends.into_iter().flatten().for_each(|time| plan.requeue_at(time));
    if gate.halted_by.is_some() {
        let set = tree.new_set().map_or("", |new| new.set.name());
        let message = format!(
            "Machines of MachineSet {set} have failed or turned unhealthy, so no further old \
             machine goes. Roll back, change the template, or run kubectl mcm rollout resume {}",
            deployment.name()
        );
        plan.report(Event::warning(deployment, "RolloutHalted", message));
    }

    // By cause and reason: how many machines wait, and the first of them.
    let mut waits = BTreeMap::<(PlannedCause, &str), (i64, &GateWait, &str)>::new();
    if let Some(wait) = &pacing.rollout_wait {
        let old = tree.old_sets().map(|old| old.counts.size).sum();
        waits.insert((PlannedCause::Rollout, wait.into()), (old, wait, ""));
    }
    for replacement in &pacing.replacements.all {
        if let (PlannedStep::Wait(wait), Some(cause)) = (&replacement.step, replacement.cause()) {
            let first = (0, wait, replacement.machine.name());
            waits.entry((cause, wait.into())).or_insert(first).0 += 1;
        }
    }
    let object = [deployment.name(), tree.store.namespace()];
    let mut samples = vec![ROLLOUT_HALTED.sample(&object, gate.halted_by.is_some())];
    for ((cause, reason), (count, wait, machine)) in waits {
        let labels = [object[0], object[1], cause.into(), reason];
        samples.push(DISRUPTION_WAITING.sample(&labels, count as f64));
        let subject = match (cause, wait) {
            // These are routine, or have Events of their own.
            (_, GateWait::Budget | GateWait::Suspended(_) | GateWait::Halted(_)) => continue,
            (PlannedCause::Rollout, GateWait::Paused) => continue,
            (PlannedCause::Rollout, _) => "The rollout".to_owned(),
            _ => format!("The replacement of {machine}"),
        };
        let message = format!("{subject} waits, because {wait}");
        plan.report(Event::normal(deployment, "DisruptionWaiting", message));
    }
    samples
}
