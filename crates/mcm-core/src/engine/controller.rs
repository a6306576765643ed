//! What the engine needs from a controller.

use std::any::Any;

use jiff::Timestamp;
use mcm_provider::DriverError;

use super::{Key, Queue, View};
use crate::object::Kind;
use crate::plan::{ApiError, CallReply, Notice, Plan, PlannedCall, Reply, Request, Sample};
use crate::store::{Change, Store, Transform};

/// The reconcilers and event handlers of one process.
pub(crate) trait Controller: Any + Send {
    /// The kinds to watch permanently.
    fn kinds(&self) -> Vec<Kind>;

    fn queues(&self) -> Vec<Queue>;

    fn transform(&self) -> Option<Transform> {
        None
    }

    /// How many driver calls may be under way at once. Zero means no limit.
    fn max_concurrent_calls(&self) -> usize {
        0
    }

    /// The event handler: enqueues the keys that a change concerns. The store already shows the
    /// change, whether a watch or one of our own requests brought it.
    fn changed(&mut self, store: &Store, change: &Change, enqueue: &mut Vec<Key>);

    /// Reconciles a key. It may be called twice in a row, and the engine may hold back steps, so it
    /// must not assume that a planned step is sent.
    fn plan(&mut self, key: &Key, view: View<'_>) -> Plan;

    /// Records how a step ended. The store already shows the outcome.
    fn completed(
        &mut self,
        key: &Key,
        request: &Request,
        outcome: &Result<Reply, ApiError>,
        now: Timestamp,
        enqueue: &mut Vec<Key>,
    );

    /// Records how a driver call ended.
    fn answered(
        &mut self,
        _: &Store,
        _: &Key,
        _: &PlannedCall,
        _: Result<CallReply, DriverError>,
        _: Timestamp,
    ) {
    }

    /// A key for which the last reconcile waits, and that no change has enqueued.
    fn take_woken(&mut self) -> Option<Key> {
        None
    }

    /// What changes and driver answers have left to report.
    fn take_notices(&mut self) -> Vec<Notice> {
        Vec::new()
    }

    /// Drops all in-memory state after a restore of etcd. Every key is reconciled afterwards.
    fn restored(&mut self, _: Timestamp) {}

    /// The metrics that describe the current state.
    fn samples(&self, store: &Store) -> Vec<Sample>;
}
