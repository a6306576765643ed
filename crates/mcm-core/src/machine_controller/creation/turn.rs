//! A creation's wait for its turn at the driver. The wait is no error of the machine: the status says
//! `Processing`, and the creation deadline moves by as much.

use jiff::{SignedDuration, Timestamp};
use mcm_api::keys::annotation;
use mcm_api::{OperationState, OperationType, duration};

use crate::domain::{description, stand_in};
use crate::machine_controller::context::ReconcileContext;
use crate::machine_controller::limits::creation_delay;
use crate::machine_controller::operation::Operation;
use crate::machine_controller::retry::QUIET_TURN_WAIT;
use crate::object::time::{after, seconds};
use crate::object::{Kind, Meta};
use crate::plan::{CONTINUE, CallLane, Flow, STOP, Verb};

#[derive(Default)]
pub(super) struct TurnWait {
    place: Option<PlaceInLine>,
    /// All the waiting that has moved the deadline, including what the Machine stores.
    delay: SignedDuration,
    /// The cloud's message, from a throttled call of this machine until its next turn.
    pub(super) throttled: Option<String>,
}

struct PlaceInLine {
    lane: CallLane,
    since: Timestamp,
    /// The wait up to this time is part of `delay`.
    counted_until: Timestamp,
    /// Whether the last reconcile has asked for the turn. If not, something else holds it up.
    was_asked_for: bool,
}

impl TurnWait {
    /// Moves the deadline in `ctx` by the wait that is not stored yet, and reports why it waits.
    pub(super) fn update(&mut self, ctx: &mut ReconcileContext<'_>) {
        self.place.take_if(|place| !std::mem::take(&mut place.was_asked_for));
        self.delay = self.delay.max(creation_delay(ctx.machine));
        if let Some(place) = &mut self.place {
            // A line that stands still because the cloud lets no call through moves no deadline,
            // or a creation that is throttled for ever would never fail.
            let moved =
                ctx.view.throttling(&place.lane).map_or(Some(ctx.now), |it| it.last_accepted);
            if let Some(moved) = moved.filter(|moved| *moved > place.counted_until) {
                self.delay = self.delay.saturating_add(moved.duration_since(place.counted_until));
                place.counted_until = moved;
            }
        }
        let unstored = self.unstored_delay(ctx);
        ctx.limits.creation = ctx.limits.creation.map(|limit| limit.postponed(unstored));
        self.report(ctx);
    }

    /// Stops until it is the machine's turn, and a long wait for it is stored.
    pub(super) fn await_turn(&mut self, ctx: &mut ReconcileContext<'_>, lane: CallLane) -> Flow {
        let timeout = ctx.limits.creation.map(|limit| limit.timeout);
        // A stand-in cannot afford to wait, since its deadline does not move.
        ctx.plan.is_turn_urgent = stand_in::is_stand_in(ctx.machine, ctx.view.store);
        if ctx.view.await_turn(lane.clone(), &mut ctx.plan).is_break() {
            let (since, counted_until) =
                self.place.take().map_or((ctx.now, ctx.now), |it| (it.since, it.counted_until));
            self.place = Some(PlaceInLine { lane, since, counted_until, was_asked_for: true });
            _ = ctx.has_lasted(since, quiet_period(ctx));
            // Stored now and then, so that a restart does not find the machine overdue.
            if let Some(period) = timeout.map(|timeout| (timeout / 8).max(seconds(1))) {
                ctx.plan.requeue_at(after(ctx.now, period));
                _ = self.store_delay(ctx, period);
            }
            return STOP;
        }
        (self.place, self.throttled) = (None, None);
        if let Some(timeout) = timeout {
            self.store_delay(ctx, (timeout / 20).max(seconds(1)))?;
        }
        if description::says_awaits_turn(ctx.operation()) {
            ctx.set_operation(&in_progress("The driver is creating the VM".to_owned()));
        }
        CONTINUE
    }

    /// A stand-in's deadline stays, because it must fail before the autoscaler gives up on it.
    fn unstored_delay(&self, ctx: &ReconcileContext<'_>) -> SignedDuration {
        if stand_in::is_stand_in(ctx.machine, ctx.view.store) {
            return SignedDuration::ZERO;
        }
        self.delay.saturating_sub(creation_delay(ctx.machine))
    }

    /// Stops for a write if at least `least` is unstored, unless such writes are failing.
    fn store_delay(&self, ctx: &mut ReconcileContext<'_>, least: SignedDuration) -> Flow {
        if self.unstored_delay(ctx) < least
            || ctx.view.failure(Verb::Patch, Kind::Machine).is_some()
        {
            return CONTINUE;
        }
        let text = duration::format(seconds(self.delay.as_secs()));
        ctx.edit(|machine| machine.set_annotation(annotation::CREATION_DELAY, text))
    }

    fn report(&self, ctx: &mut ReconcileContext<'_>) {
        let quiet = quiet_period(ctx);
        let place = self.place.as_ref().filter(|place| ctx.now >= after(place.since, quiet));
        let of_others = place.and_then(|it| ctx.view.throttling(&it.lane)).map(|it| &it.message);
        let (text, quotes_error) = match (self.throttled.as_ref().or(of_others), place) {
            (Some(message), _) => {
                ctx.warn("CreateThrottled", "The cloud throttles requests, so the creation waits");
                (description::throttled("creation", message), true)
            }
            (None, Some(_)) => (description::awaits_turn("creation"), false),
            (None, None) => return,
        };
        // A stored cloud error stays until an attempt ends, so that the autoscaler sees it.
        if ctx.operation().error_code.is_empty() {
            ctx.set_operation(&Operation { quotes_error, ..in_progress(text) });
        }
    }
}

fn quiet_period(ctx: &ReconcileContext<'_>) -> SignedDuration {
    ctx.limits.creation.map_or(QUIET_TURN_WAIT, |limit| QUIET_TURN_WAIT.min(limit.timeout / 2))
}

fn in_progress(text: String) -> Operation {
    Operation::new(OperationType::Create, OperationState::Processing, text)
}
