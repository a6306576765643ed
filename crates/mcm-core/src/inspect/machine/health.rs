//! Explains a machine that is unhealthy, has failed its update, or has lost its Node.

use mcm_api::Phase;
use mcm_api::keys::annotation::{HEALTH_TIMEOUTS, MAX_CONCURRENT_REPLACEMENTS};

use super::{check_suspension, failing, silence, suggest_look_at_node};
use crate::domain::description;
use crate::inspect::{Explanation, numbers};
use crate::machine_controller::context::ReconcileContext;
use crate::machine_controller::health::deleted_node;
use crate::machine_controller::health::outage::{OutageBrake, is_unreachable};
use crate::machine_controller::health::replacement::{ReplacementCause, Replacements};
use crate::machine_controller::health::silence::needs_stand_in;
use crate::object::Meta;

pub(super) fn explain(
    ctx: &mut ReconcileContext<'_>,
    brake: &OutageBrake,
    answer: &mut Explanation,
) {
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
    suggest_look_at_node(ctx, answer);
    let Some(deadline) = ctx.health_deadline() else {
        answer.next(format!("No timeout runs, because {}.", why_no_timeout(ctx)));
        return;
    };
    let ends = deadline.at;
    if let Some(condition) = deadline.condition {
        let timeout = humantime::format_duration(deadline.timeout.unsigned_abs());
        answer.next(format!("The health timeout of {condition}, {timeout}, is the first to end."));
    }
    let mut counts = numbers::unreachable(brake, ctx.machine).filter(|_| is_unreachable(ctx.node));
    let braked = counts.take_if(|_| brake.applies_to(ctx.machine));
    answer.next.extend(counts);
    if let Some(counts) = braked {
        answer.problem("OutageSuspected", format!("{}. {counts}", description::BRAKED));
        answer.next("When the outage is over, a whole new health timeout starts.");
        answer.advice("Check the network between the Nodes and their API server");
        silence::explain_probe(ctx, brake, answer);
    } else if description::says_braked(ctx.operation()) {
        answer.next("The suspected outage is over, so a whole new health timeout starts.");
    } else if ctx.now < ends {
        let effect = match needs_stand_in(ctx) {
            true => {
                "the machine gets a stand-in, subject to the replacement limit, and fails once \
                 that has joined"
            }
            false => "the machine fails, subject to the replacement limit",
        };
        answer.timeout("health timeout", ends, &failing(ctx, effect));
    } else if check_suspension(ctx, &format!("{state} The health timeout has passed"), answer)
        .is_break()
    {
        return;
    } else if let Err(why) = Replacements::default().acquire_slot(ctx, ReplacementCause::Unhealthy)
    {
        let state = format!("{state} The health timeout has passed, but {why}.");
        answer.problem("ReplacementWaiting", state).waits_for("A free replacement slot.");
        answer.advice(format!("Raise {MAX_CONCURRENT_REPLACEMENTS} on its deployment"));
    } else if needs_stand_in(ctx) {
        silence::explain_wait_for_stand_in(ctx, answer);
    } else {
        answer.timeout("health timeout", ends, "the machine fails");
        answer.next(
            "A controller that has just started, or regained an API server, first watches it for \
             up to 5 minutes.",
        );
    }
    if is_unreachable(ctx.node) && ctx.suspension.is_none() {
        answer.next("It fails without waiting if the cloud confirms that its VM has vanished.");
    }
}

fn why_no_timeout(ctx: &ReconcileContext<'_>) -> String {
    if ctx.machine.spec.configuration.disable_health_timeout == Some(true) {
        "spec.disableHealthTimeout is set".to_owned()
    } else if ctx.limits.invalid_settings.iter().any(|it| it.key == HEALTH_TIMEOUTS) {
        format!("{HEALTH_TIMEOUTS} is invalid")
    } else if ctx.limits.health_by_condition.is_empty() {
        "the health timeout is zero or less".to_owned()
    } else {
        "the health timeout of each of these conditions is zero".to_owned()
    }
}

pub(super) fn explain_deleted_node(
    ctx: &mut ReconcileContext<'_>,
    brake: &OutageBrake,
    answer: &mut Explanation,
) {
    answer.next.extend(numbers::deleted_nodes(brake, ctx.machine));
    if deleted_node::waits_for_person(ctx) {
        answer.problem("OutageSuspected", format!("{}.", deleted_node::HELD_TEXT));
        answer.waits_for(
            "An operator. A Node's deletion cannot be undone, but its pods keep running.",
        );
    } else if check_suspension(ctx, "Its Node was deleted", answer).is_break() {
        return;
    } else {
        let why = Replacements::default().acquire_slot(ctx, ReplacementCause::DeletedNode).err();
        let why = why.map(|why| format!(", but {why}")).unwrap_or_default();
        answer.problem("ReplacementWaiting", format!("Its Node was deleted{why}."));
        answer.waits_for("A free replacement slot.");
    }
    let command = format!("kubectl delete machine {}", ctx.machine.name());
    answer.command("Drain the Node and replace the machine now", command);
}
