//! The back-off for failed driver calls. Watch events do not shorten it.

use jiff::{SignedDuration, Timestamp};
use mcm_api::keys::annotation::{REPLACES, RETRY};
use mcm_provider::{Code, DriverError};

use super::MachineSettings;
use super::class::Class;
use super::context::ReconcileContext;
use crate::object::Meta;
use crate::object::time::{Backoff, after, jitter, minutes, seconds};
use crate::plan::{Call, CallPurpose, CallReply, Flow, stop_if};

pub(super) const SHORT: SignedDuration = seconds(5);
pub(super) const MEDIUM: SignedDuration = minutes(3);
pub(super) const LONG: SignedDuration = minutes(10);
/// A wait for a turn at the driver is reported after this long, so a routine one writes no status.
pub(super) const QUIET_TURN_WAIT: SignedDuration = seconds(30);
pub(crate) const TRANSIENT: Backoff = Backoff { first: SHORT, limit: MEDIUM };

/// A finished driver call and its result.
pub(super) struct DriverAnswer {
    pub(super) purpose: CallPurpose,
    pub(super) call: Call,
    pub(super) result: Result<CallReply, DriverError>,
}

#[derive(Default)]
pub(super) struct Retry {
    failures: u32,
    not_before: Option<Timestamp>,
    /// The fingerprint of the class and Secrets that the last call used.
    inputs: u64,
    /// The last value seen of the annotation with which a person asks for a retry.
    request: Option<String>,
    failed_at: Option<Timestamp>,
}

impl Retry {
    /// Stops while the back-off runs. A change of the class or its Secrets ends the back-off. So does
    /// the end of a stand-in's original, whose VM may have taken up the last of a quota.
    ///
    /// A person's request shortens it once, to the shortest back-off. The cloud then still has time
    /// to show what the failed call has done, and a script cannot flood it.
    pub(super) fn await_backoff(
        &mut self,
        ctx: &mut ReconcileContext<'_>,
        class: &Class<'_>,
    ) -> Flow {
        let inputs = class.fingerprint() ^ u64::from(ctx.machine.annotation(REPLACES).is_some());
        if inputs != self.inputs {
            *self = Self { inputs, ..Self::default() };
        }
        let request = ctx.machine.annotation(RETRY);
        if request.is_some() && request != self.request.as_deref() {
            self.request = request.map(str::to_owned);
            self.not_before = self.not_before.min(self.failed_at.map(|at| after(at, SHORT)));
        }
        stop_if(self.not_before.is_some_and(|instant| !ctx.is_due(instant)))
    }

    /// Counts a failure, and returns the time of the next attempt.
    pub(super) fn postpone(&mut self, ctx: &ReconcileContext<'_>, backoff: Backoff) -> Timestamp {
        self.failures = self.failures.saturating_add(1);
        self.failed_at = Some(ctx.now);
        let wait = jitter(backoff.after_failures(self.failures), (ctx.machine.id(), self.failures));
        *self.not_before.insert(after(ctx.now, wait))
    }

    /// The wait after a throttled call does not grow, because the engine paces all calls of its kind.
    /// There is one at all so that the cloud can show what the call may have done before.
    pub(super) fn postpone_throttled(&mut self, ctx: &ReconcileContext<'_>) {
        (self.failed_at, self.not_before) = (Some(ctx.now), Some(after(ctx.now, SHORT)));
    }
}

pub(crate) fn after_failed_creation(code: Code, settings: &MachineSettings) -> Backoff {
    let configured = settings.resource_exhausted_retry;
    match code {
        code if code.is_transient() => TRANSIENT,
        Code::ResourceExhausted if configured.is_positive() => fixed(configured),
        Code::ResourceExhausted => fixed(LONG),
        _ => fixed(MEDIUM),
    }
}

pub(super) fn fixed(wait: SignedDuration) -> Backoff {
    Backoff { first: wait, limit: wait }
}
