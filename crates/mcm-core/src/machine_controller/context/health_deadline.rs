//! When an unhealthy machine's health timeout ends.
//!
//! Under `health-timeouts`, each Node condition has a deadline of its own. It runs from when this
//! controller first saw the condition, which the Machine's status stores: a kubelet's date may be
//! wrong, and the phase may have begun with another condition.

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::NodeCondition;
use mcm_api::Phase;
use mcm_api::keys::machine_condition::HEALTH_TIMEOUT_PREFIX;

use super::{ReconcileContext, is_being_created};
use crate::domain::conditions::{self, READY};
use crate::machine_controller::drain_times::condition_at;
use crate::machine_controller::watch_gaps;
use crate::object::Meta;
use crate::object::time::{after, whole_second_from};

#[derive(Clone, Copy)]
pub(crate) struct HealthDeadline<'a> {
    /// The condition whose timeout this is. `None` if all conditions share one.
    pub(crate) condition: Option<&'a str>,
    pub(crate) timeout: SignedDuration,
    pub(crate) at: Timestamp,
}

impl<'a> ReconcileContext<'a> {
    /// The earliest deadline. `None` if nothing that is wrong with the machine has a timeout.
    pub(crate) fn health_deadline(&self) -> Option<HealthDeadline<'a>> {
        let (named, general) = (&self.limits.health_by_condition, self.limits.general_health);
        let deadline = |condition: Option<&'a str>, since: Timestamp| {
            let timeout = condition.and_then(|kind| named.get(kind)).unwrap_or(general);
            // The phase begins anew whenever the timeouts restart, as after an outage.
            let due = after(since.max(self.phase_since()), timeout);
            let at = watch_gaps::postpone(due, timeout, self.watching_since);
            (timeout.is_positive() && !self.limits.health_timeout_disabled)
                .then_some(HealthDeadline { condition, timeout, at })
        };
        // What has failed in an update is the update, whatever the Node's conditions are.
        if named.is_empty() || *self.phase() == Phase::InPlaceUpdateFailed {
            return deadline(None, Timestamp::MIN);
        }
        let troubles = self.troubles().into_iter();
        troubles
            .filter_map(|kind| deadline(Some(kind), self.seen_since(kind)))
            .min_by_key(|it| it.at)
    }

    /// The conditions that store since when each trouble has been seen.
    pub(super) fn health_timeout_starts(&self) -> Vec<NodeCondition> {
        let has_joined = !is_being_created(self.machine) && *self.phase() != Phase::Pending;
        let is_checked = self.settings.has_target && has_joined && !self.machine.is_deleting();
        if self.limits.health_by_condition.is_empty() || !is_checked {
            return Vec::new();
        }
        let start = |kind: &str| {
            let message = format!("The health timeout of {kind} runs");
            condition_at(&format!("{HEALTH_TIMEOUT_PREFIX}{kind}"), message, self.seen_since(kind))
        };
        self.troubles().into_iter().map(start).collect()
    }

    /// The types of the conditions that make the machine unhealthy. A missing Node counts as `Ready`.
    fn troubles(&self) -> Vec<&'a str> {
        let all = self.node.map(conditions::of).unwrap_or_default();
        if all.is_empty() {
            return vec![READY];
        }
        // Kubernetes sets all of a silent kubelet's conditions to `Unknown`. That is one trouble.
        let is_silent = all.iter().any(|it| it.type_ == READY && it.status == "Unknown");
        let offending = conditions::offending(all, self.limits.bad_conditions);
        let own =
            offending.filter(|it| it.type_ == READY || !(is_silent && it.status == "Unknown"));
        own.map(|it| it.type_.as_str()).collect()
    }

    fn seen_since(&self, kind: &str) -> Timestamp {
        let mut stored = self.status.conditions.iter();
        let start = stored.find(|it| it.type_.strip_prefix(HEALTH_TIMEOUT_PREFIX) == Some(kind));
        let since = start.and_then(|it| it.last_transition_time.as_ref());
        since.map_or(whole_second_from(self.now), |time| time.0)
    }
}
