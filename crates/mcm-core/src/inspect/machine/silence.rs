//! Explains when an unreachable machine fails: after its stand-in has joined and, under the outage
//! brake, after the probe.

use mcm_api::Machine;

use crate::domain::description;
use crate::domain::outage_record::OutageRecord;
use crate::domain::readiness::is_live;
use crate::domain::stand_in::{self, StandInTry};
use crate::inspect::Explanation;
use crate::machine_controller::context::ReconcileContext;
use crate::machine_controller::health::group;
use crate::machine_controller::health::outage::OutageBrake;
use crate::machine_controller::health::replacement::{ReplacementCause, Replacements};
use crate::machine_controller::health::silence::{
    ANSWER_TIME, HEAD_START, ProbeState, asked_at, has_no_room, working_since,
};
use crate::object::Meta;
use crate::object::time::after;

/// For a machine that is past its health timeout, and has a replacement slot.
pub(super) fn explain_wait_for_stand_in(ctx: &ReconcileContext<'_>, answer: &mut Explanation) {
    let (machine, store) = (ctx.machine, ctx.view.store);
    answer.problem("AwaitingStandIn", format!("{}.", description::SILENT));
    answer.next("If its Node reports again first, the machine stays and the stand-in goes.");
    let Some(asked) = asked_at(machine) else {
        answer.waits_for("machine-controller to ask for a stand-in.");
        return;
    };
    if StandInTry::on(machine).is_none() {
        let effect = "the machine fails without a stand-in, if no set controller has answered";
        let ends = after(asked, ctx.limits.health.max(ANSWER_TIME));
        answer.timeout("wait for the set's answer", ends, effect);
    }
    let Some(stand_in) = stand_in::of(machine, store).filter(|it| is_live(it)) else { return };
    if has_no_room(stand_in) {
        answer.next(match store.all::<Machine>().any(|it| working_since(ctx, it).is_some()) {
            true => "The cloud has no room for the stand-in, so this machine fails first.",
            false => {
                "The cloud has no room for the stand-in, but no Node reports at all. The machine \
                 stays, because the network may be down."
            }
        });
    } else if let Some(joined) = working_since(ctx, stand_in) {
        let ends = after(joined, HEAD_START.min(ctx.limits.health));
        answer.timeout("last wait for its Node", ends, "the machine fails");
    }
}

pub(super) fn explain_probe(
    ctx: &mut ReconcileContext<'_>,
    brake: &OutageBrake,
    answer: &mut Explanation,
) {
    let (store, wait) = (ctx.view.store, ctx.settings.outage_probe_after);
    let members = group::members(store, ctx.machine);
    let braked = || members.iter().copied().filter(|it| brake.applies_to(it));
    let engaged = |machine: &Machine| OutageRecord::on(machine)?.engaged_since();
    let due = after(braked().filter_map(engaged).min().unwrap_or(ctx.now), wait);
    let probe = ProbeState::of(ctx, &members);
    let proof = "If it runs for a health timeout, the brake lifts, and the machines are replaced in \
                 turn.";
    if !wait.is_positive() {
        answer.next("No stand-in probes the network, because --outage-probe-after is 0.");
    } else if braked().all(|it| it.controller().is_none()) {
        answer.next("No stand-in probes the network, because no set owns the machines.");
    } else if ctx.now < due {
        answer.timeout("wait for the outage probe", due, "one stand-in probes the network");
        answer.next(format!("The probe shows whether a new Node can join. {proof}"));
    } else if let Some((joined, stand_in)) = probe.working {
        let since = joined.max(engaged(ctx.machine).unwrap_or(joined));
        let effect = format!("the brake lifts, if the stand-in {} still runs", stand_in.name());
        answer.timeout("outage probe", after(since, ctx.limits.health), &effect);
    } else if let Some(original) = probe.original {
        let name = original.name();
        answer.next(format!("A stand-in for {name} probes the network. {proof}"));
        if name != ctx.machine.name() {
            answer.command("See how far the probe is", format!("kubectl mcm explain {name}"));
        }
    } else if ctx.suspension.is_some() {
        answer.next("The outage probe is due, and waits for the end of the suspension.");
    } else if let Err(why) = Replacements::default().acquire_slot(ctx, ReplacementCause::Probe) {
        answer.next(format!("The outage probe is due, but {why}."));
    } else {
        answer.next(format!("A stand-in is about to probe the network. {proof}"));
    }
}
