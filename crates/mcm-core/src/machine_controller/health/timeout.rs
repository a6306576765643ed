//! The health timeout: decides when an unhealthy machine becomes `Failed`.

use mcm_api::keys::annotation::OUTAGE_RECORD;
use mcm_api::{OperationState, OperationType, Phase, duration};

use super::outage::is_unreachable;
use super::replacement::ReplacementCause;
use super::vm_existence::VmExistenceCheck;
use super::{HealthContext, refresh_limit_inputs, silence};
use crate::domain::outage_record::OutageRecord;
use crate::domain::{conditions, description, retention};
use crate::machine_controller::context::{HealthDeadline, ReconcileContext};
use crate::machine_controller::operation::Operation;
use crate::object::time::{after, minutes};
use crate::object::{Kind, Meta};
use crate::plan::{CONTINUE, Flow, STOP, stop_if};

/// Says that the machine holds one of its group's replacement slots.
pub(super) struct SlotHeld;

/// Fails an unhealthy machine if its VM is gone, or if its health timeout has passed and neither
/// the outage brake nor the replacement limit objects. An unreachable one also needs a stand-in.
pub(super) fn fail_when_due(
    ctx: &mut ReconcileContext<'_>,
    health: &mut HealthContext<'_>,
    vm_check: Option<Box<VmExistenceCheck>>,
) -> Option<SlotHeld> {
    let deadline = ctx.health_deadline()?;
    await_timeout(ctx, health, deadline, vm_check).continue_value()?;
    let needs_stand_in = silence::needs_stand_in(ctx);
    if needs_stand_in {
        silence::note_overdue(ctx).continue_value()?;
    }
    ctx.await_suspension().continue_value()?;
    if let Err(why) = health.replacements.acquire_slot(ctx, ReplacementCause::Unhealthy) {
        _ = silence::withdraw(ctx);
        let message = format!("The health timeout has passed, but the machine stays: {why}");
        ctx.warn("ReplacementWaiting", message);
        ctx.plan.requeue_at(after(ctx.now, minutes(1)));
        return None;
    }
    let evidence = match needs_stand_in {
        true => silence::await_stand_in(ctx).map(|evidence| format!(". {evidence}")),
        false => Some(String::new()),
    };
    if let Some(evidence) = evidence
        && refresh_inputs(ctx).is_continue()
    {
        let text = format!(
            "Machine {} has failed, because it was unhealthy for {}. Node Conditions: {}{evidence}",
            ctx.machine.name(),
            duration::format(deadline.timeout),
            problems(ctx, deadline)
        );
        _ = fail(ctx, text);
    }
    Some(SlotHeld)
}

/// What is wrong with the machine, beginning with the condition whose timeout has passed. `Ready`
/// comes next, since all conditions of a silent Node are `Unknown`.
fn problems(ctx: &ReconcileContext<'_>, deadline: HealthDeadline<'_>) -> String {
    let Some(node) = ctx.node else { return ctx.health_problems() };
    let mut all = conditions::of(node).to_vec();
    all.sort_by_key(|it| {
        (Some(it.type_.as_str()) != deadline.condition, it.type_ != conditions::READY)
    });
    conditions::complaints(&all, ctx.limits.bad_conditions)
}

/// Stops until all that the failure rests on is current.
fn refresh_inputs(ctx: &mut ReconcileContext<'_>) -> Flow {
    if is_unreachable(ctx.node) {
        // The Nodes show that a stand-in works, and the set that a machine would be preserved.
        ctx.catch_up_on_nodes()?;
        ctx.refresh_all(Kind::MachineSet)?;
    }
    refresh_limit_inputs(ctx)
}

/// Stops until the health timeout has passed. A machine whose VM is gone fails here, at once.
fn await_timeout(
    ctx: &mut ReconcileContext<'_>,
    health: &mut HealthContext<'_>,
    deadline: HealthDeadline<'_>,
    vm_check: Option<Box<VmExistenceCheck>>,
) -> Flow {
    let (name, braked) = (ctx.machine.name(), health.outage.applies_to(ctx.machine));
    // Without a provider ID, `NotFound` may only mean that the driver cannot find a VM by name.
    let has_id = !ctx.machine.spec.provider_id.is_empty();
    if has_id
        && is_unreachable(ctx.node)
        && !retention::is_retained(ctx.machine)
        && health
            .vm_check
            .insert(vm_check.unwrap_or_default())
            .await_proof(ctx, braked)
            .is_continue()
    {
        let text =
            format!("The VM of machine {name} no longer exists. Updating machine phase to Failed.");
        return fail(ctx, text);
    }
    await_brake(ctx, health, braked)?;
    stop_if(!ctx.is_due(deadline.at))
}

/// Stops while the outage brake suspends the timeout, and restarts the timeout once it lifts or a
/// silent Node reports again. The wait is stored in the status, because it may end while no
/// controller runs.
fn await_brake(
    ctx: &mut ReconcileContext<'_>,
    health: &mut HealthContext<'_>,
    braked: bool,
) -> Flow {
    let engaged_since = OutageRecord::on(ctx.machine).and_then(OutageRecord::engaged_since);
    let stored = ctx.operation();
    let operation = |text: &str| Operation::new(stored.type_.clone(), stored.state.clone(), text);
    if braked {
        ctx.warn("OutageSuspected", description::BRAKED);
        let Some(since) = engaged_since else {
            let record = health.outage.record_for(ctx.machine, ctx.now).to_string();
            _ = ctx.edit(|machine| machine.set_annotation(OUTAGE_RECORD, record));
            return STOP;
        };
        ctx.set_operation(&operation(description::BRAKED));
        if !ctx.is_writing_status() {
            silence::probe(ctx, health, since);
        }
    } else if description::says_braked(stored) {
        let text = "The suspected outage is over, and the health timeout has started again";
        ctx.set_phase(ctx.phase().clone(), &operation(text));
    } else if description::says_silent(stored) && !is_unreachable(ctx.node) {
        let text = "The Node reports again, and the health timeout has started again";
        ctx.set_phase(ctx.phase().clone(), &operation(text));
    } else if engaged_since.is_some() {
        _ = ctx.edit(|machine| machine.remove_annotation(OUTAGE_RECORD));
    } else {
        return CONTINUE;
    }
    STOP
}

fn fail(ctx: &mut ReconcileContext<'_>, text: String) -> Flow {
    ctx.await_suspension()?;
    ctx.refresh_node()?;
    let kind = match &ctx.operation().type_ {
        OperationType::Create | OperationType::Unset => OperationType::HealthCheck,
        kind => kind.clone(),
    };
    ctx.set_phase(Phase::Failed, &Operation::new(kind, OperationState::Failed, text));
    STOP
}
