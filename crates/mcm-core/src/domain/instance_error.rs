//! The errors of a creation, as the cluster autoscaler sees them.

use jiff::{SignedDuration, Timestamp};
use mcm_api::{Machine, OperationState, OperationType, Phase};
use mcm_provider::Code;

use crate::object::Meta;
use crate::object::time::after;

/// Why an instance does not come up. It makes the autoscaler back off from the node group.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct InstanceError {
    /// How the autoscaler classifies the error.
    pub class: ErrorClass,
    /// The driver's code, or `NodeNotJoined`. Never empty: the autoscaler would drop the error.
    pub code: String,
}

/// The autoscaler's classes of error.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
pub enum ErrorClass {
    /// Quota or capacity has run out.
    OutOfResources,
    Other,
}

pub(crate) const NODE_NOT_JOINED: &str = "NodeNotJoined";

impl ErrorClass {
    pub(crate) fn of(code: &str) -> Self {
        if code == Code::ResourceExhausted.as_str() { Self::OutOfResources } else { Self::Other }
    }
}

impl InstanceError {
    /// The error of a machine that has no Node. A VM without one for `join_timeout` is an error too.
    pub(crate) fn of(
        machine: &Machine,
        join_timeout: SignedDuration,
        now: Timestamp,
    ) -> Option<Self> {
        let operation = &machine.status_or_empty().last_operation;
        let creating = matches!(operation.type_, OperationType::Create | OperationType::Unset)
            && operation.state != OperationState::Successful;
        if !creating || machine.is_deleting() || *machine.phase() == Phase::Terminating {
            return None;
        }
        let has_not_joined = operation.state == OperationState::Failed
            || join_overdue_at(machine, join_timeout).is_some_and(|due| now >= due);
        let code = match operation.error_code.as_str() {
            "" => has_not_joined.then_some(NODE_NOT_JOINED)?,
            code => code,
        };
        Some(Self { class: ErrorClass::of(code), code: code.to_owned() })
    }
}

/// When a `Pending` machine's Node is overdue. `None` in other phases, or if the timeout is zero.
pub(crate) fn join_overdue_at(machine: &Machine, timeout: SignedDuration) -> Option<Timestamp> {
    let since = machine.status_or_empty().current_status.last_update_time.as_ref()?;
    (*machine.phase() == Phase::Pending && timeout.is_positive()).then(|| after(since.0, timeout))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::object::time::minutes;

    #[test]
    fn every_create_error_reaches_the_autoscaler_with_its_class() {
        use ErrorClass::*;
        let error = |class, code: &str| Some(InstanceError { class, code: code.into() });
        let (full, broken) = ("ResourceExhausted", "Internal");
        for (phase, operation, code, age, want) in [
            ("", ["", ""], "", 99, None),
            ("Pending", ["Create", "Processing"], "", 9, None),
            ("Pending", ["Create", "Processing"], "", 10, error(Other, NODE_NOT_JOINED)),
            ("CrashLoopBackOff", ["Create", "Failed"], full, 0, error(OutOfResources, full)),
            ("CrashLoopBackOff", ["Create", "Failed"], broken, 0, error(Other, broken)),
            ("Failed", ["Create", "Failed"], "", 0, error(Other, NODE_NOT_JOINED)),
            ("Unknown", ["HealthCheck", "Processing"], "", 99, None),
            ("Available", ["Create", "Successful"], "", 99, None),
            ("Terminating", ["Delete", "Failed"], "", 0, None),
        ] {
            let machine = serde_json::from_value(json!({"metadata": {}, "spec": {}, "status": {
                "currentStatus": {"phase": phase, "lastUpdateTime": Timestamp::UNIX_EPOCH},
                "lastOperation": {"type": operation[0], "state": operation[1], "errorCode": code},
            }}))
            .unwrap();
            let now = Timestamp::UNIX_EPOCH + minutes(age);
            let found = InstanceError::of(&machine, minutes(10), now);
            assert_eq!(found, want, "{phase} {operation:?} after {age} minutes");
        }
    }
}
