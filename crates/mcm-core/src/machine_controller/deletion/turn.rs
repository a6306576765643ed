//! A deletion's wait for its turn at the driver, and for a cloud that throttles. Neither is a
//! failure, which would abort Gardener's reconciliation.

use super::{Deletion, Outcome};
use crate::domain::description;
use crate::machine_controller::class::Class;
use crate::machine_controller::context::ReconcileContext;
use crate::machine_controller::drain::Blocker;
use crate::machine_controller::retry::QUIET_TURN_WAIT;
use crate::plan::LaneKind;

impl Deletion {
    /// `None` once it is the machine's turn to delete its VM.
    pub(super) fn await_turn(
        &self,
        ctx: &mut ReconcileContext<'_>,
        class: &Class<'_>,
    ) -> Option<Outcome> {
        let lane = class.lane(LaneKind::Deletion);
        let throttling = ctx.view.throttling(&lane);
        ctx.view.await_turn(lane, &mut ctx.plan).break_value()?;
        // An earlier failure or refusal says more than the wait does, and stays in the status.
        let since = ctx.operation().last_update_time.as_ref().map_or(ctx.now, |time| time.0);
        if self.failure.is_some() || self.guard_refused || !ctx.has_lasted(since, QUIET_TURN_WAIT) {
            return Some(Outcome::Working);
        }
        Some(Outcome::Blocked(match throttling {
            Some(pace) => throttled(&pace.message),
            None => Blocker::waiting(description::awaits_turn("deletion")),
        }))
    }

    /// Turns the failure that a throttled call has just caused, if any, into a short wait.
    pub(super) fn excuse_throttling(&mut self, ctx: &ReconcileContext<'_>, cloud_message: &str) {
        if let Some(failure) = &mut self.failure {
            *failure = throttled(cloud_message);
            self.retry.postpone_throttled(ctx);
        }
    }
}

fn throttled(cloud_message: &str) -> Blocker {
    let cause = description::throttled("deletion", cloud_message.trim_end_matches('.'));
    Blocker { quotes_error: true, ..Blocker::waiting(cause) }
}
