//! Moves a machine between `Pending`, `Running`, `Unknown` and `Failed` by its Node's health.
//!
//! [`check`] is where a machine is judged unhealthy: it becomes `Unknown` as soon as
//! [`ReconcileContext::is_healthy`] is false. `timeout` later makes it `Failed`, subject to the
//! `outage` brake, the `replacement` limit and, for an unreachable machine, the stand-in of `silence`.
//! The set controller then replaces it.

pub(crate) mod deleted_node;
pub(crate) mod group;
pub(crate) mod outage;
pub(crate) mod replacement;
pub(crate) mod silence;
mod timeout;
pub(super) mod vm_existence;

use jiff::SignedDuration;
use mcm_api::keys::annotation;
use mcm_api::{OperationState, OperationType, Phase, duration};

use self::outage::OutageBrake;
use self::replacement::Replacements;
use self::vm_existence::VmExistenceCheck;
use super::context::ReconcileContext;
use super::operation::Operation;
use super::token::Token;
use super::{deletion_protection, in_place, metrics};
use crate::domain::hold::HoldReason;
use crate::domain::{description, hold};
use crate::object::{Kind, Meta};
use crate::plan::{CONTINUE, Flow, Verb, together};

/// What a health check needs beyond the machine itself.
pub(crate) struct HealthContext<'a> {
    pub(super) outage: &'a OutageBrake,
    pub(super) replacements: &'a mut Replacements,
    pub(super) vm_check: &'a mut Option<Box<VmExistenceCheck>>,
}

/// Plans the change of phase that the Node's health calls for. `node_is_deleted` suspends the
/// health timeout, because `deleted_node` then decides when the machine goes.
pub(super) fn check(
    ctx: &mut ReconcileContext<'_>,
    token: &Token,
    mut health: HealthContext<'_>,
    node_is_deleted: bool,
) {
    let vm_check = health.vm_check.take_if(|_| !node_is_deleted);
    let braked = health.outage.applies_to(ctx.machine);
    let healthy = ctx.is_healthy();
    let never_joined = ctx.operation().type_ == OperationType::Create
        && ctx.operation().state != OperationState::Successful;
    let mut slot = None;
    match ctx.phase() {
        Phase::Pending if ctx.can_join() => join(ctx, token, health.outage),
        Phase::Pending => await_join(ctx, token),
        // No recovery: a `Running` machine does not outlive its deleted Node, and would be deleted.
        Phase::Failed | Phase::Unknown if healthy && outlives_deleted_node(ctx) => {}
        Phase::Failed if description::says_failed_to_join(ctx.operation()) && ctx.can_join() => {
            join(ctx, token, health.outage)
        }
        Phase::Failed if !healthy && description::says_no_stand_in_made(ctx.machine) => {
            silence::resume_waiting(ctx)
        }
        // Any other failed creation may have left a VM that is not fully set up.
        Phase::Failed if never_joined => {}
        // Only the update failed, but the Node stays drained: `Running` would count it as capacity.
        Phase::Failed if in_place::is_unfinished(ctx) => {}
        Phase::Running | Phase::InPlaceUpdateSuccessful if !healthy => become_unknown(ctx),
        Phase::Unknown if !healthy && node_is_deleted => {}
        Phase::InPlaceUpdateFailed if node_is_deleted => {}
        Phase::Unknown if !healthy => slot = timeout::fail_when_due(ctx, &mut health, vm_check),
        Phase::InPlaceUpdateFailed => slot = timeout::fail_when_due(ctx, &mut health, vm_check),
        Phase::Unknown
        | Phase::Failed
        | Phase::Available
        | Phase::InPlaceUpdateSuccessful
        | Phase::Terminating
        | Phase::Other(_)
            if healthy =>
        {
            let text = format!("Machine {} successfully re-joined the cluster", ctx.machine.name());
            ctx.set_phase(Phase::Running, &health_check(OperationState::Successful, text));
        }
        _ => {}
    }
    if slot.is_none() {
        health.replacements.release_slot(ctx.machine);
    }
    silence::clear_if_reachable(ctx);
    // Hold the Node against scale-down, or the autoscaler would remove what the brake, or the wait
    // for a stand-in, protects.
    let machine = ctx.machine;
    let is_kept = braked || description::says_silent(ctx.operation());
    if is_kept || ctx.node.is_some_and(|node| hold::is_held_for(node, machine, HoldReason::Outage))
    {
        _ = ctx.edit_node(|node| hold::set_held(node, machine, HoldReason::Outage, is_kept));
    }
}

/// Stops until all that the outage brake and the replacement limit count is current.
fn refresh_limit_inputs(ctx: &mut ReconcileContext<'_>) -> Flow {
    outage::refresh_counts(ctx)?;
    replacement::refresh_group(ctx)
}

fn outlives_deleted_node(ctx: &ReconcileContext<'_>) -> bool {
    ctx.node.is_some_and(Meta::is_deleting) && deletion_protection::outlives_its_node(ctx)
}

/// Restarts the health timeout: time in which an API server was down must not count.
pub(super) fn restart_timeout(ctx: &mut ReconcileContext<'_>) {
    let text = "The health timeout has started again, because an API server was unreachable";
    if ctx.is_healthy() && !outlives_deleted_node(ctx) {
        ctx.set_phase(Phase::Running, &health_check(OperationState::Successful, text));
    } else {
        ctx.set_phase(Phase::Unknown, &health_check(OperationState::Processing, text));
    }
}

fn health_check(state: OperationState, text: impl Into<String>) -> Operation {
    Operation::new(OperationType::HealthCheck, state, text)
}

/// Revokes the token and records the join time, unless those requests fail. `Running` is written
/// last, so that a restart repeats them.
fn join(ctx: &mut ReconcileContext<'_>, token: &Token, outage: &OutageBrake) {
    let joined = outage.time_of_join(ctx.now);
    let took = joined.duration_since(ctx.machine.created()).max(SignedDuration::ZERO);
    let took_text = duration::format(SignedDuration::from_secs(took.as_secs()));
    let revoke = token.revoke(ctx);
    let mut annotate = CONTINUE;
    if ctx.machine.annotation(annotation::JOIN_DURATION).is_none()
        && ctx.view.failure(Verb::Patch, Kind::Machine).is_none()
    {
        annotate =
            ctx.edit(|machine| machine.set_annotation(annotation::JOIN_DURATION, &took_text));
    }
    if together([revoke, annotate]).is_break() {
        return;
    }
    let name = ctx.machine.name();
    let text = format!("Machine {name} successfully joined the cluster in {took_text}");
    let operation = Operation::new(OperationType::Create, OperationState::Successful, text);
    let sample = ctx.lifecycle_sample(&metrics::JOIN_DURATION, metrics::whole_seconds(took));
    let step = ctx.phase_step(Phase::Running, &operation, |_| {});
    ctx.plan.push(step.map(|step| step.then_all(sample)));
}

fn await_join(ctx: &mut ReconcileContext<'_>, token: &Token) {
    let Some(limit) = ctx.limits.creation.filter(|limit| ctx.is_due(limit.deadline)) else {
        return;
    };
    // A restored machine may hold data, so it fails only through the health timeout and its limits.
    if ctx.has_joined_before() {
        if token.revoke(ctx).is_continue() {
            become_unknown(ctx);
        }
        return;
    }
    // If the Node exists, an outage that has just ended may have kept it from becoming ready.
    if (ctx.node.is_some() && !ctx.is_due_after_gaps(limit.deadline, limit.timeout))
        || ctx.await_suspension().is_break()
        || ctx.refresh_any_node().is_break()
    {
        return;
    }
    let text = description::failed_to_join(ctx.machine.name(), limit.timeout);
    let operation = Operation::new(OperationType::Create, OperationState::Failed, text);
    let sample = ctx.lifecycle_sample(&metrics::FAILED_JOINS, 1.0);
    let step = ctx.phase_step(Phase::Failed, &operation, |_| {});
    ctx.plan.push(step.map(|step| step.then_all(sample)));
}

fn become_unknown(ctx: &mut ReconcileContext<'_>) {
    let change =
        format!("Machine {} is unhealthy - changing MachinePhase to Unknown", ctx.machine.name());
    let text = match ctx.node {
        Some(_) => format!("{change}. Node conditions: {}", ctx.health_problems()),
        None => format!("Node object went missing. {change}"),
    };
    ctx.set_phase(Phase::Unknown, &health_check(OperationState::Processing, text));
}
