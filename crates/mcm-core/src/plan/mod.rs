//! All that a reconcile can ask for, as values: API requests, driver calls, Events and metrics.

mod call;
mod destructive;
mod flow;
mod lane;
mod metric;
mod notice;
pub(crate) mod permit;
pub(crate) mod redact;
mod request;
mod step;
mod throttling;

use jiff::Timestamp;

pub use self::call::{Call, CallPurpose, CallReply, PlannedCall};
pub(crate) use self::flow::{CONTINUE, Flow, STOP, stop_if, together};
pub(crate) use self::lane::{CallLane, LaneKind};
pub use self::metric::{COMMON_ERROR_CODES, Metric, MetricKind, Sample};
pub(crate) use self::metric::{catalog, condition_value};
pub use self::notice::{Event, LifecycleLine, Notice, VmStage};
pub use self::permit::DeletionPermit;
pub(crate) use self::permit::NeedsApproval;
pub use self::request::{ApiError, Cause, Detail, Reply, Request};
pub(crate) use self::request::{Completion, Verb};
pub use self::step::Step;
pub(crate) use self::throttling::is_throttling;
use crate::object::{Kind, Scope};

/// The result of one reconcile.
///
/// The steps are independent of each other and may run at the same time. Once all are completed,
/// reconcile the key again, until a plan has no steps.
#[derive(Debug, Default)]
pub struct Plan {
    /// API requests. Report each to [`Engine::complete`](crate::Engine::complete).
    pub steps: Vec<Step>,
    /// A driver call. Start it without waiting, and report to [`Engine::complete_call`](crate::Engine::complete_call).
    pub call: Option<PlannedCall>,
    /// The Events and metric samples to report now.
    pub notices: Vec<Notice>,
    /// When to reconcile again if no change comes first, like controller-runtime's `RequeueAfter`.
    pub requeue: Option<Timestamp>,
    pub start_watches: Vec<Scope>,
    /// Watches to end, before any is started. One that is in both lists begins anew, with a list.
    pub stop_watches: Vec<Scope>,
    /// The lane in which this key needs a turn for a driver call.
    pub(crate) turn: Option<CallLane>,
    /// Whether this key goes ahead of the others that wait for a turn of that kind.
    pub(crate) is_turn_urgent: bool,
    /// The watches that this key needs. The engine turns them into starts and stops.
    pub(crate) watches: Vec<Scope>,
    /// The caches that this key needs to be proven current, and since which plan.
    pub(crate) freshness_requests: Vec<(Kind, PlanNumber)>,
    /// The watches that have yet to show this key's markers.
    pub(crate) awaited_watches: Vec<Kind>,
    /// The key's live reads are too old and are discarded, even if this plan asks for more.
    pub(crate) discards_live_reads: bool,
}

impl Plan {
    /// Whether a decision waits for evidence that this plan asks for, or that a watch will bring. The
    /// evidence that the key has so far stays valid meanwhile.
    pub fn gathers_evidence(&self) -> bool {
        !self.awaited_watches.is_empty() || self.steps.iter().any(Step::gathers_evidence)
    }

    /// Whether the key is planned again as soon as a reply or a watch event arrives.
    pub(crate) fn is_under_way(&self) -> bool {
        !self.steps.is_empty() || !self.awaited_watches.is_empty()
    }

    pub(crate) fn push(&mut self, steps: impl IntoIterator<Item = Step>) {
        self.steps.extend(steps);
    }

    /// Adds steps, and stops the reconcile if there are any: later stages must see their result.
    pub(crate) fn stop_for(&mut self, steps: impl IntoIterator<Item = Step>) -> Flow {
        let before = self.steps.len();
        self.steps.extend(steps);
        stop_if(self.steps.len() > before)
    }

    pub(crate) fn call_driver(&mut self, purpose: CallPurpose, call: Call) {
        self.call = Some(PlannedCall { purpose, call });
    }

    /// Asks for another reconcile at this time. The earliest request wins.
    pub(crate) fn requeue_at(&mut self, time: Timestamp) {
        self.requeue = Some(self.requeue.map_or(time, |earlier| earlier.min(time)));
    }

    /// Reports an Event about a lasting state. The engine drops repeats, so call this in every
    /// reconcile for as long as the state lasts.
    pub(crate) fn report(&mut self, event: Event) {
        self.notices.push(event.into());
    }

    /// Keeps a watch open until a plan of this key no longer asks for it. Its events enqueue the
    /// key.
    pub(crate) fn watch(&mut self, scope: Scope) {
        self.watches.push(scope);
    }
}

/// Counts the engine's plans. Unlike the wall clock, it never goes back.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct PlanNumber(pub(crate) u64);

/// Why a machine is taken out of service.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    serde::Serialize,
    serde::Deserialize,
    strum::Display,
    strum::EnumIter,
    strum::EnumString,
    strum::IntoStaticStr,
)]
pub enum DisruptionReason {
    /// The machine's template is no longer its deployment's.
    Rollout,
    /// The machine's pool has more machines than it needs, if only by a stand-in.
    ScaleDown,
    /// The cluster autoscaler has marked the machine.
    Autoscaler,
    Unhealthy,
    /// The cloud no longer has the machine's VM.
    VmVanished,
    /// The machine never joined the cluster.
    CreationFailed,
    /// The plugin, the annotation `replace`, or a taint or condition of `replace-on` has asked.
    Requested,
    /// The machine is older than its pool's `max-age`.
    MaxAge,
    NodeDeleted,
    /// The machine's set or deployment was deleted.
    OwnerDeleted,
    /// Somebody else has deleted the Machine.
    Deleted,
}
