//! Tracks since when the controller has watched without a gap, such as a restart, a clock jump or
//! an API server outage. A Node that looks dead after a gap may be a victim of the same event.

use jiff::{SignedDuration, Timestamp};

use super::MachineSettings;
use crate::object::Side;
use crate::object::time::{after, minutes};
use crate::plan::{Cause, Completion, Request};

const MAX_OBSERVATION: SignedDuration = minutes(5);

#[derive(Default)]
pub(super) struct WatchGaps {
    pub(super) watching_since: Option<Timestamp>,
    last_plan: Option<Timestamp>,
    /// For the control and the target cluster: since when no request has been answered.
    unanswered_since: [Option<Timestamp>; 2],
}

impl WatchGaps {
    /// Whether the clock has jumped, or the process was suspended, since the last call. Call this
    /// in every reconcile.
    pub(super) fn detect_jump(&mut self, settings: &MachineSettings, now: Timestamp) -> bool {
        // The probe of the API servers causes a reconcile in each of its periods.
        let longest_gap = settings.api_probe_period.saturating_add(minutes(1));
        let gap = self.last_plan.replace(now).map(|last| now.duration_since(last));
        let jumped = settings.has_target && gap.is_some_and(|gap| gap.abs() > longest_gap);
        if gap.is_none() || jumped {
            self.watching_since = Some(now);
        }
        jumped
    }

    pub(super) fn completed(&mut self, settings: &MachineSettings, done: Completion<'_>) {
        let Completion { request, outcome, now } = done;
        let [control, target] = &mut self.unanswered_since;
        let since = if request.kind().side() == Side::Control { control } else { target };
        if outcome.as_ref().is_err_and(|error| error.cause == Cause::InDoubt) {
            // Only gets count: a webhook or a budget can fail writes for hours on a live server.
            if matches!(request, Request::Get(_)) {
                since.get_or_insert(now);
            }
            return;
        }
        // A single lost reply is no gap, or it could keep postponing every replacement.
        let tolerance = settings.api_probe_timeout / 2;
        if since.take().is_some_and(|since| now.duration_since(since) > tolerance) {
            self.watching_since = Some(now);
        }
    }
}

/// When a timeout that is `due` may act, for a controller that has watched since `watching_since`.
pub(super) fn postpone(
    due: Timestamp,
    timeout: SignedDuration,
    watching_since: Option<Timestamp>,
) -> Timestamp {
    let Some(watching_since) = watching_since else { return due };
    let observation = timeout.min(MAX_OBSERVATION);
    // A machine that was nearly overdue gets just enough time for its kubelet to report again.
    if due <= watching_since {
        after(watching_since, observation)
    } else {
        due.max(after(watching_since, observation / 5))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_overdue_machine_is_watched_first() {
        let at = |minute| Timestamp::UNIX_EPOCH + minutes(minute);
        for (case, due, timeout, watching_since, want) in [
            ("watched all along", 60, 10, 0, 60),
            ("overdue at the start", 60, 10, 70, 75),
            ("with a short timeout", 60, 2, 70, 72),
            ("due a while after the start", 60, 10, 57, 60),
            ("due at the start", 60, 10, 60, 65),
        ] {
            let got = postpone(at(due), minutes(timeout), Some(at(watching_since)));
            assert_eq!(got, at(want), "{case}");
        }
    }
}
