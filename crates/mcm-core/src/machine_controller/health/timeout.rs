//! The health timeout: decides when an unhealthy machine becomes `Failed`.

use mcm_api::{OperationState, OperationType, Phase, duration};

use super::outage::is_unreachable;
use super::replacement::ReplacementCause;
use super::vm_existence::VmExistenceCheck;
use super::{HealthContext, refresh_limit_inputs};
use crate::domain::{description, retention};
use crate::machine_controller::context::ReconcileContext;
use crate::machine_controller::operation::Operation;
use crate::object::Meta;
use crate::object::time::{after, minutes};
use crate::plan::{CONTINUE, Flow, STOP, stop_if};

/// Says that the machine holds one of its group's replacement slots.
pub(super) struct SlotHeld;

/// Fails an unhealthy machine if its VM is gone, or if its health timeout has passed and neither
/// the outage brake nor the replacement limit objects.
pub(super) fn fail_when_due(
    ctx: &mut ReconcileContext<'_>,
    health: &mut HealthContext<'_>,
    vm_check: Option<Box<VmExistenceCheck>>,
) -> Option<SlotHeld> {
    await_timeout(ctx, health, vm_check).continue_value()?;
    if let Err(why) = health.replacements.acquire_slot(ctx, ReplacementCause::Unhealthy) {
        let message = format!("The health timeout has passed, but the machine is kept: {why}");
        ctx.warn("ReplacementWaiting", message);
        ctx.plan.requeue_at(after(ctx.now, minutes(1)));
        return None;
    }
    if refresh_limit_inputs(ctx).is_continue() {
        let text = format!(
            "Machine {} health checks failing since last {} minutes. Updating machine phase to \
             Failed. Node Conditions: {}",
            ctx.machine.name(),
            duration::format(ctx.limits.health),
            ctx.health_problems()
        );
        _ = fail(ctx, text);
    }
    Some(SlotHeld)
}

/// Stops until the health timeout has passed. A machine whose VM is gone fails here, at once.
fn await_timeout(
    ctx: &mut ReconcileContext<'_>,
    health: &mut HealthContext<'_>,
    vm_check: Option<Box<VmExistenceCheck>>,
) -> Flow {
    stop_if(ctx.limits.health_timeout_disabled)?;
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
    await_brake(ctx, braked)?;
    let timeout = ctx.limits.health;
    stop_if(!ctx.is_due_after_gaps(after(ctx.phase_since(), timeout), timeout))
}

/// Stops while the outage brake suspends the timeout, and restarts the timeout once it lifts. The
/// suspension is stored in the status, because the brake may lift while no controller runs.
fn await_brake(ctx: &mut ReconcileContext<'_>, braked: bool) -> Flow {
    let stored = ctx.operation();
    let operation = |text: &str| Operation::new(stored.type_.clone(), stored.state.clone(), text);
    if braked {
        ctx.warn("OutageSuspected", description::BRAKED);
        ctx.set_operation(&operation(description::BRAKED));
    } else if description::says_braked(stored) {
        let text = "The suspected outage is over, and the health timeout has started again";
        ctx.set_phase(ctx.phase().clone(), &operation(text));
    } else {
        return CONTINUE;
    }
    STOP
}

fn fail(ctx: &mut ReconcileContext<'_>, text: String) -> Flow {
    ctx.refresh_node()?;
    let kind = match &ctx.operation().type_ {
        OperationType::Create | OperationType::Unset => OperationType::HealthCheck,
        kind => kind.clone(),
    };
    ctx.set_phase(Phase::Failed, &Operation::new(kind, OperationState::Failed, text));
    STOP
}
