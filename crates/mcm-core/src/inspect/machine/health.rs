//! Explains a machine that is unhealthy, has failed its update, or has lost its Node.

use mcm_api::Phase;
use mcm_api::keys::annotation::MAX_CONCURRENT_REPLACEMENTS;

use crate::domain::description;
use crate::inspect::Explanation;
use crate::machine_controller::context::ReconcileContext;
use crate::machine_controller::health::deleted_node;
use crate::machine_controller::health::outage::is_unreachable;
use crate::machine_controller::health::replacement::{ReplacementCause, Replacements};
use crate::object::Meta;
use crate::object::time::after;

pub(super) fn explain(ctx: &mut ReconcileContext<'_>, braked: bool, answer: &mut Explanation) {
    let note = &ctx.operation().description;
    let state = if *ctx.phase() == Phase::InPlaceUpdateFailed {
        answer.problem("InPlaceUpdateFailed", note);
        answer.waits_for("The agent on the Node to report success.");
        note.clone()
    } else {
        // A Node that is gone is rebuilt from the Machine's last conditions, and may look healthy.
        let state = match ctx.is_healthy() {
            true => note.clone(),
            false => format!("The machine is unhealthy: {}.", ctx.health_problems()),
        };
        answer.problem("Unhealthy", &state).waits_for("The Node to become healthy.");
        state
    };
    if ctx.limits.health_timeout_disabled {
        answer.next(match ctx.limits.health.is_positive() {
            true => "No timeout runs, because spec.disableHealthTimeout is set.",
            false => "No timeout runs, because the health timeout is zero or less.",
        });
        return;
    }
    let ends = after(ctx.phase_since(), ctx.limits.health);
    if braked {
        answer.problem("OutageSuspected", format!("{}.", description::BRAKED));
        answer.next("When the outage is over, a whole new health timeout starts.");
        answer.advice("Check the network between the Nodes and their API server");
    } else if description::says_braked(ctx.operation()) {
        answer.next("The suspected outage is over, so a whole new health timeout starts.");
    } else if ctx.now < ends {
        let effect = "the machine fails, subject to the replacement limit";
        answer.timeout("health timeout", ends, effect);
    } else if let Err(why) = Replacements::default().acquire_slot(ctx, ReplacementCause::Unhealthy)
    {
        let state = format!("{state} The health timeout has passed, but {why}.");
        answer.problem("ReplacementWaiting", state).waits_for("A free replacement slot.");
        answer.advice(format!("Raise {MAX_CONCURRENT_REPLACEMENTS} on its deployment"));
    } else {
        answer.timeout("health timeout", ends, "the machine fails");
        answer.next(
            "A controller that has just started, or regained an API server, first watches it for \
             up to 5 minutes.",
        );
    }
    if is_unreachable(ctx.node) {
        answer.next("It fails without waiting if the cloud confirms that its VM has vanished.");
    }
}

pub(super) fn explain_deleted_node(ctx: &mut ReconcileContext<'_>, answer: &mut Explanation) {
    if deleted_node::waits_for_person(ctx) {
        answer.problem("OutageSuspected", format!("{}.", deleted_node::HELD_TEXT));
        answer.waits_for(
            "An operator. A Node's deletion cannot be undone, but its pods keep running.",
        );
    } else {
        let why = Replacements::default().acquire_slot(ctx, ReplacementCause::DeletedNode).err();
        let why = why.map(|why| format!(", but {why}")).unwrap_or_default();
        answer.problem("ReplacementWaiting", format!("Its Node was deleted{why}."));
        answer.waits_for("A free replacement slot.");
    }
    let command = format!("kubectl delete machine {}", ctx.machine.name());
    answer.command("Drain the Node and replace the machine now", command);
}
