//! Fails a machine that has stayed unhealthy, unless something speaks for waiting.

use mcm_api::{OperationState, OperationType, Phase, duration};

use super::outage::{self, is_unreachable};
use super::replacement::Cause;
use super::vm_existence::VmExistenceCheck;
use super::{HealthContext, replacement};
use crate::domain::{description, retention};
use crate::machine_controller::context::ReconcileContext;
use crate::machine_controller::operation::Operation;
use crate::object::Meta;
use crate::object::time::{after, minutes};

/// True while the machine holds one of its group's turns to fail.
pub(super) fn await_health(
    ctx: &mut ReconcileContext<'_>,
    watch: &mut HealthContext<'_>,
    inquiry: Option<Box<VmExistenceCheck>>,
) -> bool {
    if ctx.limits.health_timeout_disabled {
        return false;
    }
    let (name, braked) = (ctx.machine.name(), watch.outage.brakes(ctx.machine));
    // Without a provider ID, the driver's `NotFound` may only mean that it cannot go by name.
    let has_id = !ctx.machine.spec.provider_id.is_empty();
    if has_id && is_unreachable(ctx.node) && !retention::is_retained(ctx.machine) {
        let inquiry = watch.inquiry.insert(inquiry.unwrap_or_default());
        if inquiry.has_vanished(ctx, braked) {
            fail(
                ctx,
                format!(
                    "The VM of machine {name} no longer exists. Updating machine phase to Failed."
                ),
            );
            return false;
        }
    }
    let timeout = ctx.limits.health;
    if follow_brake(ctx, braked)
        || !ctx.is_due_as_watched(after(ctx.phase_since(), timeout), timeout)
    {
        return false;
    }
    if let Err(why) = watch.replacements.take_turn(ctx, Cause::Unhealthy) {
        let message = format!("The health timeout has passed, but the machine is kept: {why}");
        ctx.warn("ReplacementWaiting", message);
        ctx.plan.requeue_at(after(ctx.now, minutes(1)));
        return false;
    }
    if !(outage::confirm_counts(ctx) && replacement::confirm_group(ctx)) {
        return true;
    }
    let text = format!(
        "Machine {name} health checks failing since last {} minutes. Updating machine phase to \
         Failed. Node Conditions: {}",
        duration::format(ctx.limits.health),
        ctx.complaints(),
    );
    fail(ctx, text);
    true
}

/// True while the timeout is suspended, or is being started again.
///
/// The braking is stored, because the brake may lift while no controller runs.
fn follow_brake(ctx: &mut ReconcileContext<'_>, braked: bool) -> bool {
    let stored = ctx.operation();
    let operation = |text: &str| Operation::new(stored.type_.clone(), stored.state.clone(), text);
    if braked {
        ctx.warn("OutageSuspected", description::BRAKED);
        ctx.record(&operation(description::BRAKED));
    } else if description::says_braked(stored) {
        let text = "The suspected outage is over, and the health timeout has started again";
        ctx.enter(ctx.phase().clone(), &operation(text));
    } else {
        return false;
    }
    true
}

fn fail(ctx: &mut ReconcileContext<'_>, text: String) {
    if !ctx.confirm_node() {
        return;
    }
    let kind = match &ctx.operation().type_ {
        OperationType::Create | OperationType::Unset => OperationType::HealthCheck,
        kind => kind.clone(),
    };
    ctx.enter(Phase::Failed, &Operation::new(kind, OperationState::Failed, text));
}
