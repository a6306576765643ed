//! Fails a machine that has stayed unhealthy, unless something speaks for waiting.

use mcm_api::{OperationState, OperationType, Phase, duration};

use super::outage::{self, is_unreachable};
use super::replacement::Cause;
use super::vanish::Inquiry;
use super::{Watch, complaints, replacement};
use crate::domain::{description, retention};
use crate::machine_controller::context::Pass;
use crate::machine_controller::operation::Operation;
use crate::object::Meta;
use crate::object::time::{after, minutes};

/// True while the machine holds one of its group's turns to fail.
pub(super) fn await_health(
    pass: &mut Pass<'_>,
    watch: &mut Watch<'_>,
    inquiry: Option<Box<Inquiry>>,
) -> bool {
    if pass.limits.health_timeout_disabled {
        return false;
    }
    let (name, braked) = (pass.machine.name(), watch.outage.brakes(pass.machine));
    // Without a provider ID, the driver's `NotFound` may only mean that it cannot go by name.
    let has_id = !pass.machine.spec.provider_id.is_empty();
    if has_id && is_unreachable(pass.node) && !retention::is_retained(pass.machine) {
        let inquiry = watch.inquiry.insert(inquiry.unwrap_or_default());
        if inquiry.has_vanished(pass, braked) {
            fail(
                pass,
                format!(
                    "The VM of machine {name} no longer exists. Updating machine phase to Failed."
                ),
            );
            return false;
        }
    }
    let timeout = pass.limits.health;
    if follow_brake(pass, braked)
        || !pass.is_due_as_watched(after(pass.phase_since(), timeout), timeout)
    {
        return false;
    }
    if let Err(why) = watch.replacements.take_turn(pass, Cause::Unhealthy) {
        let message = format!("The health timeout has passed, but the machine is kept: {why}");
        pass.warn("ReplacementWaiting", message);
        pass.plan.wake_at(after(pass.now, minutes(1)));
        return false;
    }
    if !(outage::confirm_counts(pass) && replacement::confirm_group(pass)) {
        return true;
    }
    let text = format!(
        "Machine {name} health checks failing since last {} minutes. Updating machine phase to \
         Failed. Node Conditions: {}",
        duration::format(pass.limits.health),
        complaints(pass),
    );
    fail(pass, text);
    true
}

/// True while the timeout is suspended, or is being started again.
///
/// The braking is stored, because the brake may lift while no controller runs.
fn follow_brake(pass: &mut Pass<'_>, braked: bool) -> bool {
    let stored = pass.operation();
    let operation = |text: &str| Operation::new(stored.type_.clone(), stored.state.clone(), text);
    if braked {
        pass.warn("OutageSuspected", description::BRAKED);
        pass.record(&operation(description::BRAKED));
    } else if description::says_braked(stored) {
        let text = "The suspected outage is over, and the health timeout has started again";
        pass.enter(pass.phase().clone(), &operation(text));
    } else {
        return false;
    }
    true
}

fn fail(pass: &mut Pass<'_>, text: String) {
    if !pass.confirm_node() {
        return;
    }
    let kind = match &pass.operation().type_ {
        OperationType::Create | OperationType::Unset => OperationType::HealthCheck,
        kind => kind.clone(),
    };
    pass.enter(Phase::Failed, &Operation::new(kind, OperationState::Failed, text));
}
