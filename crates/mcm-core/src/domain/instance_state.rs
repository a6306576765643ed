//! A machine as the cluster autoscaler sees it.

use jiff::{SignedDuration, Timestamp};
use mcm_api::{Machine, OperationState, OperationType, Phase};
use mcm_provider::Code;

use crate::object::Meta;
use crate::object::time::after;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum InstanceState {
    /// The machine has no Node yet. An error makes the autoscaler back off from the node group.
    Creating(Option<InstanceError>),
    /// The machine has a Node, or has had one.
    Running,
    Deleting,
}

/// Why an instance does not come up.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct InstanceError {
    /// How the autoscaler classifies the error.
    pub class: ErrorClass,
    /// The driver's code, or `NodeNotJoined`. Never empty: the autoscaler would drop the error.
    pub code: String,
}

/// The autoscaler's classes of error.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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

    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::OutOfResources => "OutOfResources",
            Self::Other => "Other",
        }
    }
}

impl InstanceState {
    /// The state of this machine. A VM without a Node for `join_timeout` counts as an error.
    pub fn of(
        machine: &Machine,
        has_node: bool,
        join_timeout: SignedDuration,
        now: Timestamp,
    ) -> Self {
        let operation = &machine.status_or_empty().last_operation;
        let creating = matches!(operation.type_, OperationType::Create | OperationType::Unset)
            && operation.state != OperationState::Successful;
        let error =
            |code: &str| Some(InstanceError { class: ErrorClass::of(code), code: code.to_owned() });
        if machine.is_deleting() || *machine.phase() == Phase::Terminating {
            Self::Deleting
        } else if has_node || !creating {
            Self::Running
        } else if !operation.error_code.is_empty() {
            Self::Creating(error(&operation.error_code))
        } else if operation.state == OperationState::Failed
            || join_overdue_at(machine, join_timeout).is_some_and(|due| now >= due)
        {
            Self::Creating(error(NODE_NOT_JOINED))
        } else {
            Self::Creating(None)
        }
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
        use InstanceState::*;
        let error = |class, code: &str| Creating(Some(InstanceError { class, code: code.into() }));
        let (full, broken) = ("ResourceExhausted", "Internal");
        for (phase, operation, code, has_node, age, want) in [
            ("", ["", ""], "", false, 99, Creating(None)),
            ("Pending", ["Create", "Processing"], "", false, 9, Creating(None)),
            ("Pending", ["Create", "Processing"], "", false, 10, error(Other, NODE_NOT_JOINED)),
            ("Pending", ["Create", "Processing"], "", true, 10, Running),
            ("CrashLoopBackOff", ["Create", "Failed"], full, false, 0, error(OutOfResources, full)),
            ("CrashLoopBackOff", ["Create", "Failed"], broken, false, 0, error(Other, broken)),
            ("Failed", ["Create", "Failed"], "", false, 0, error(Other, NODE_NOT_JOINED)),
            ("Unknown", ["HealthCheck", "Processing"], "", false, 99, Running),
            ("Available", ["Create", "Successful"], "", false, 99, Running),
            ("Terminating", ["Delete", "Failed"], "", true, 0, Deleting),
        ] {
            let machine = serde_json::from_value(json!({"metadata": {}, "spec": {}, "status": {
                "currentStatus": {"phase": phase, "lastUpdateTime": Timestamp::UNIX_EPOCH},
                "lastOperation": {"type": operation[0], "state": operation[1], "errorCode": code},
            }}))
            .unwrap();
            let now = Timestamp::UNIX_EPOCH + minutes(age);
            let state = InstanceState::of(&machine, has_node, minutes(10), now);
            assert_eq!(state, want, "{phase} {operation:?} after {age} minutes");
        }
    }
}
