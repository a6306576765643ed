//! What a reconcile may read: the store, the time, and the results of its key's live reads.

use std::sync::LazyLock;

use jiff::Timestamp;
use sha2::{Digest, Sha256};

use super::Key;
use super::call_pace::CallPace;
use super::call_queue::CallQueue;
use super::freshness::Freshness;
use super::request_state::RequestState;
use crate::object::{Kind, Object, ObjectRef, Scope};
use crate::plan::{ApiError, CallLane, Flow, Plan, PlanNumber, Step, Verb, stop_if};
use crate::store::Store;

#[derive(Clone, Copy)]
pub(crate) struct View<'a> {
    pub(crate) store: &'a Store,
    pub(crate) now: Timestamp,
    pub(super) entropy: &'a [u8; 32],
    pub(super) requests: &'a RequestState,
    pub(super) freshness: &'a Freshness,
    /// The key that is planned, and the queue of driver calls. `None` for a reader.
    pub(super) turns: Option<(&'a Key, &'a CallQueue)>,
}

impl<'a> View<'a> {
    /// A view for a reader that makes no requests, such as the kubectl plugin.
    pub(crate) fn read_only(store: &'a Store, now: Timestamp) -> Self {
        static EMPTY: LazyLock<(RequestState, Freshness)> = LazyLock::new(Default::default);
        let (requests, freshness) = &*EMPTY;
        Self { store, now, entropy: &[0; 32], requests, freshness, turns: None }
    }

    /// Stops the reconcile for a live read of the object, unless one has just refreshed the cache.
    pub(crate) fn refresh(&self, object: ObjectRef, plan: &mut Plan) -> Flow {
        stop_if(self.live_get(object, plan).is_none())
    }

    /// Stops the reconcile for a live list, unless one has just refreshed the cache.
    pub(crate) fn refresh_all(&self, scope: Scope, plan: &mut Plan) -> Flow {
        stop_if(self.live_list(scope, plan).is_none())
    }

    /// The result of a live read, where the inner `None` means that the object does not exist. If
    /// there is no result yet, this adds the read to the plan and returns `None`.
    pub(crate) fn live_get(
        &self,
        object: ObjectRef,
        plan: &mut Plan,
    ) -> Option<Option<&'a Object>> {
        let found = self.requests.reads.objects.get(&object).map(Option::as_ref);
        if found.is_none() {
            plan.push([Step::get(object)]);
        }
        found
    }

    /// The result of a live list. If there is none yet, this adds the list to the plan and returns
    /// `None`.
    ///
    /// The cache of a permanently watched kind agrees with the list, or is newer.
    pub(crate) fn live_list(&self, scope: Scope, plan: &mut Plan) -> Option<&'a [Object]> {
        let found = self.requests.reads.lists.get(&scope).map(Vec::as_slice);
        if found.is_none() {
            plan.push([Step::list(scope)]);
        }
        found
    }

    /// When the oldest of the valid live reads was answered.
    pub(crate) fn oldest_read(&self) -> Option<Timestamp> {
        self.requests.reads.oldest
    }

    pub(crate) fn plan_number(&self) -> PlanNumber {
        self.freshness.plan_number()
    }

    /// When the cache of a kind was proven to hold every change from before plan `since`. If it has
    /// not been, this returns `None`, and the key is enqueued once it is. The cache may still hold
    /// deleted objects.
    pub(crate) fn fresh_since(
        &self,
        kind: Kind,
        since: PlanNumber,
        plan: &mut Plan,
    ) -> Option<Timestamp> {
        let proven = self.freshness.proven(kind, since);
        if proven.is_none() {
            plan.freshness_requests.push((kind, since));
        }
        proven
    }

    /// Whether the watch of a kind is known to be behind. It costs no request.
    pub(crate) fn is_stalled(&self, kind: Kind) -> bool {
        self.freshness.is_stalled(kind, self.now)
    }

    /// The error of a request of this key that has failed and not succeeded since. Conflicts do not
    /// count.
    ///
    /// Keep planning the request: the engine holds it back until its retry is due, and forgets the
    /// failure once a plan asks for nothing.
    pub(crate) fn failure(&self, verb: Verb, kind: Kind) -> Option<&'a ApiError> {
        self.failure_since(verb, kind, PlanNumber::default())
    }

    /// Like [`Self::failure`], but only for a request of plan `since` or later.
    pub(crate) fn failure_since(
        &self,
        verb: Verb,
        kind: Kind,
        since: PlanNumber,
    ) -> Option<&'a ApiError> {
        self.requests.failure(verb, kind, since)
    }

    /// Whether a driver call of this key has yet to be answered. There is one at a time.
    pub(crate) fn has_call_in_flight(&self) -> bool {
        self.requests.has_call_in_flight
    }

    /// Whether that call has not even started, because it was planned without a turn.
    pub(crate) fn has_deferred_call(&self) -> bool {
        self.turns.is_some_and(|(key, calls)| calls.has_deferred(key))
    }

    /// Stops until it is this key's turn to call the driver. Ask in every reconcile until the call
    /// is planned: the key loses its turn or its place in line once it is idle and has not asked.
    pub(crate) fn await_turn(&self, lane: CallLane, plan: &mut Plan) -> Flow {
        stop_if(!self.has_turn(plan.turn.insert(lane)))
    }

    pub(crate) fn has_turn(&self, lane: &CallLane) -> bool {
        self.turns.is_none_or(|(key, calls)| calls.has_turn(key, lane, self.now))
    }

    /// The lane's pace, if the cloud has throttled one of its calls lately.
    pub(crate) fn throttling(&self, lane: &CallLane) -> Option<&'a CallPace> {
        self.turns?.1.throttling(lane, self.now)
    }

    /// Up to 20 unpredictable characters. Within one plan, each `draw` gives other ones.
    pub(crate) fn random_text(&self, draw: usize, alphabet: &[u8], length: usize) -> String {
        let digest = Sha256::new().chain_update(self.entropy).chain_update(draw.to_le_bytes());
        let bytes = digest.finalize().into_iter().take(16);
        let mut number = bytes.fold(0u128, |number, byte| number << 8 | u128::from(byte));
        let base = alphabet.len().max(1) as u128;
        let digits = (0..length).filter_map(|_| {
            let digit = alphabet.get((number % base) as usize);
            number /= base;
            digit.copied().map(char::from)
        });
        digits.collect()
    }
}
