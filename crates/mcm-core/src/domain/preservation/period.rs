//! Which request a machine's preservation expiry belongs to.
//!
//! An expiry ends only the request that it was set for. Any other one gets a period of its own,
//! so the Machine records the request in an annotation: `node=now`, or `none` once it is gone.
//! The annotation and the expiry take two writes. While a period is being replaced, the annotation
//! therefore also names the old expiry: `node=now,2030-01-01T00:00:00Z`.

use jiff::{SignedDuration, Timestamp};
use mcm_api::Machine;
use mcm_api::keys::annotation::{PRESERVE_WHEN_FAILED_FOR, PRESERVED_FOR};

use super::{PreserveMode, PreserveRequest, PreserveSource, expiry};
use crate::domain::pool_settings::values;
use crate::object::Meta;
use crate::object::time::{after, seconds, stamp};

/// The expiry of a machine that is preserved until it is released: the last that can be stored.
const UNTIL_RELEASED: Timestamp = Timestamp::constant(253_402_207_200, 0);
const NO_REQUEST: &str = "none";

/// The end of a period that begins now. Zero or less means until released.
pub(crate) fn end(now: Timestamp, timeout: SignedDuration) -> Timestamp {
    // An expiry is stored in whole seconds, and must not be past when it is written.
    if timeout.is_positive() {
        stamp(after(now, timeout.max(seconds(1)))).0
    } else {
        UNTIL_RELEASED
    }
}

/// How long the Machine asks `when-failed` to preserve it, if it does.
pub(crate) fn length_when_failed(machine: &Machine) -> Option<Result<SignedDuration, String>> {
    let text = machine.annotation(PRESERVE_WHEN_FAILED_FOR)?;
    Some(values::within_limits(text.trim()).and_then(values::duration))
}

/// The length of a period that this mode begins. An invalid one is zero, and so lasts until the
/// machine is released.
pub(crate) fn length(
    machine: &Machine,
    mode: PreserveMode,
    timeout: SignedDuration,
) -> SignedDuration {
    let own = length_when_failed(machine).filter(|_| mode == PreserveMode::WhenFailed);
    own.map_or(timeout, Result::unwrap_or_default)
}

/// Whether a preservation with this expiry lasts until the machine is released.
pub fn is_until_released(expiry: Timestamp) -> bool {
    expiry >= UNTIL_RELEASED
}

fn key(request: PreserveRequest) -> String {
    let source = match request.source {
        PreserveSource::Machine => "machine",
        PreserveSource::Node => "node",
    };
    format!("{source}={}", request.mode.as_str())
}

/// Whether the request has yet to be given its expiry.
///
/// A new `now` always gets one. Other requests share a period that still runs.
pub(crate) fn needs_expiry(machine: &Machine, request: PreserveRequest, now: Timestamp) -> bool {
    let Some(until) = expiry(machine) else { return true };
    // Gardener's implementation records nothing, and has only one request at a time.
    let Some(record) = machine.annotation(PRESERVED_FOR) else { return false };
    let (recorded, replaced) = record.split_once(',').unwrap_or((record, ""));
    if recorded == key(request) {
        replaced.parse().is_ok_and(|replaced: Timestamp| replaced == until)
    } else {
        // A set whose clock is behind picks the machine again, so `auto-preserved` never renews the
        // period.
        request.mode == PreserveMode::Now
            || (request.mode == PreserveMode::WhenFailed && until <= now)
    }
}

/// Whether the request still protects the machine, although the expiry is unset or past.
///
/// It does until the machine controller removes it. So the clocks of both controllers must agree
/// that a preservation is over, and a second request behind the expired one is not missed.
pub(crate) fn is_open(machine: &Machine, request: PreserveRequest, now: Timestamp) -> bool {
    !request.is_templated(machine) || needs_expiry(machine, request, now)
}

/// Stores on the Machine which request its expiry belongs to.
pub(crate) fn record(machine: &mut Machine, request: Option<PreserveRequest>, now: Timestamp) {
    let text = match (request, expiry(machine)) {
        (None, None) => return machine.remove_annotation(PRESERVED_FOR),
        (None, Some(_)) => NO_REQUEST.to_owned(),
        (Some(request), Some(until)) if needs_expiry(machine, request, now) => {
            format!("{},{until}", key(request))
        }
        (Some(request), _) => key(request),
    };
    machine.set_annotation(PRESERVED_FOR, text);
}

/// Assigns the machine's present expiry to a new request, in place of starting a new period.
pub(crate) fn keep_expiry(machine: &mut Machine, request: PreserveRequest) {
    machine.set_annotation(PRESERVED_FOR, key(request));
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::PreserveMode::{Automatic, Now, WhenFailed};
    use super::*;
    use crate::testing::START;

    #[test]
    fn a_request_needs_an_expiry_unless_the_stored_one_is_its_own_or_can_be_shared() {
        let (live, past) = (START + seconds(1), START);
        let replacing = format!("node=now,{past}");
        for (case, record, until, mode, want) in [
            ("no expiry", Some("node=now"), None, Now, true),
            ("its own", Some("node=now"), Some(past), Now, false),
            ("unrecorded", None, Some(past), Now, false),
            ("after an expired one", Some("none"), Some(past), Now, true),
            ("during another's", Some("machine=when-failed"), Some(live), Now, true),
            ("a weaker one during another's", Some("node=now"), Some(live), WhenFailed, false),
            ("a weaker one after another's", Some("node=now"), Some(past), WhenFailed, true),
            ("picked again", Some("none"), Some(past), Automatic, false),
            ("half replaced", Some(replacing.as_str()), Some(past), Now, true),
            ("replaced", Some(replacing.as_str()), Some(live), Now, false),
        ] {
            let status = json!({"currentStatus": {"preserveExpiryTime": until}});
            let mut machine: Machine =
                from_value(json!({"metadata": {}, "spec": {}, "status": status})).unwrap();
            record.into_iter().for_each(|record| machine.set_annotation(PRESERVED_FOR, record));
            let request = PreserveRequest { mode, source: PreserveSource::Node };
            assert_eq!(needs_expiry(&machine, request, START), want, "{case}");
        }
    }

    #[test]
    fn a_period_ends_in_the_future_or_never() {
        let now = START + SignedDuration::from_millis(500);
        assert_eq!(end(now, SignedDuration::from_millis(1)), START + seconds(1));
        for timeout in [seconds(0), seconds(-1), SignedDuration::MAX] {
            assert!(is_until_released(end(now, timeout)), "{timeout}");
        }
    }
}
