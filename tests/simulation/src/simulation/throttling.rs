//! A cloud that throttles, and the limit on a process's concurrent driver calls.

use mcm_core::Call;
use mcm_provider::{Code, DriverError};

use super::process::Pid;
use super::{Checked, Simulation};
use crate::clock::Millis;
use crate::coverage::Feature;
use crate::oracle::{Invariant, THROTTLED};

#[derive(Default)]
pub(super) struct CloudThrottle {
    pub(super) until: Millis,
    /// The cloud lets one call through in this time.
    pub(super) interval: Millis,
    pub(super) only_changes: bool,
    pub(super) closed_until: Millis,
}

impl Simulation<'_> {
    /// The error for a call that comes too soon. It has no effect in the cloud.
    pub(super) fn throttle(&mut self, call: &Call) -> Option<DriverError> {
        let (now, throttle) = (self.clock.elapsed, &mut self.faults.throttle);
        let is_exempt =
            matches!(call, Call::GetVolumeIds(_)) || (throttle.only_changes && call.is_read());
        if now >= throttle.until || is_exempt {
            return None;
        }
        if now >= throttle.closed_until {
            throttle.closed_until = now + throttle.interval;
            return None;
        }
        self.count(Feature::Throttled);
        Some(DriverError::new(Code::Internal, format!("{THROTTLED}: request {}", self.tasks)))
    }

    pub(super) fn check_call_limit(&mut self, pid: Pid) -> Checked {
        let limit = self.setup.max_driver_calls;
        match self.running(pid).map(|process| process.calls_under_way) {
            Some(calls) if calls > limit => Err(Invariant::CallLimit
                .broken(format!("{calls} driver calls are under way, and {limit} are allowed"))),
            _ => Ok(()),
        }
    }
}
