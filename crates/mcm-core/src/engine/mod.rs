//! Runs a [`Controller`] over the store, like controller-runtime's manager without the I/O.
//!
//! The engine keeps the state that every reconcile needs: live reads, back-off, turns for driver
//! calls and short-lived watches. It knows neither of the two controllers.

mod call_pace;
mod call_queue;
mod catch_up;
mod controller;
mod external;
mod freshness;
mod invalid;
mod key;
mod outcome;
mod request_state;
mod restore;
#[cfg(test)]
mod tests;
mod view;

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};
use mcm_provider::DriverError;

use self::call_queue::CallQueue;
pub(crate) use self::controller::Controller;
use self::freshness::Freshness;
pub(crate) use self::invalid::INVALID_OBJECTS;
use self::invalid::InvalidObjects;
pub use self::key::{Key, Queue};
pub(crate) use self::request_state::RequestState;
use self::restore::RestoreDetector;
pub(crate) use self::view::View;
use crate::object::time::{after, minutes};
use crate::object::{Kind, Object, Scope};
use crate::plan::{ApiError, CallReply, Notice, Plan, PlannedCall, Reply, Request, Sample, Step};
use crate::store::{Change, Store, WatchEvent};

/// The resync period: every object is reconciled this often, in case a trigger was missed.
const RESYNC_PERIOD: SignedDuration = minutes(10);

/// What the runtime must do after a step has completed.
#[derive(Debug, Default)]
pub struct StepOutcome {
    pub enqueue: Vec<Key>,
    /// The Events and metric samples to report.
    pub notices: Vec<Notice>,
}

/// The state and the decisions of one controller process.
pub struct Engine {
    store: Store,
    controller: Box<dyn Controller>,
    request_states: BTreeMap<Key, RequestState>,
    freshness: Freshness,
    calls: CallQueue,
    /// The keys that need each short-lived watch.
    watchers: BTreeMap<Scope, BTreeSet<Key>>,
    ready: bool,
    restore: RestoreDetector,
    invalid: InvalidObjects,
}

impl Engine {
    pub(crate) fn new(namespace: &str, controller: impl Controller + 'static) -> Self {
        Self {
            store: Store::new(namespace, controller.kinds(), controller.transform()),
            calls: CallQueue::new(controller.max_concurrent_calls()),
            controller: Box::new(controller),
            request_states: BTreeMap::new(),
            freshness: Freshness::default(),
            watchers: BTreeMap::new(),
            ready: false,
            restore: RestoreDetector::default(),
            invalid: InvalidObjects::default(),
        }
    }

    /// The watches to run for as long as the engine does.
    pub fn watches(&self) -> Vec<Scope> {
        self.store.permanent_kinds().iter().copied().map(Scope::All).collect()
    }

    /// The queues that this engine's keys belong to.
    pub fn queues(&self) -> Vec<Queue> {
        self.controller.queues()
    }

    /// Whether each of [`watches`](Self::watches) has delivered its first list.
    pub fn is_ready(&self) -> bool {
        self.ready
    }

    /// Applies a watch event, and returns the keys to enqueue. There are none until all caches have
    /// synced.
    pub fn observe(&mut self, scope: &Scope, event: WatchEvent) -> Vec<Key> {
        let is_list = matches!(event, WatchEvent::Listed { .. });
        if matches!(event, WatchEvent::Listing) {
            // The watch has broken, and etcd may have been restored since the proofs.
            self.freshness.forget(scope.kind());
        }
        let is_rewound = self.trusts(scope) && self.store.is_rewound_by(scope, &event);
        let mut keys = if is_rewound { self.suspect_restore() } else { Vec::new() };
        keys.extend(self.apply_event(scope, event));
        if is_list {
            keys.extend(self.list_completed(scope));
        }
        keys
    }

    fn apply_event(&mut self, scope: &Scope, event: WatchEvent) -> Vec<Key> {
        let filled = matches!(event, WatchEvent::Listed { .. });
        let changes = self.store.observe(scope, event);
        if !self.ready {
            self.ready = self.watches().iter().all(|scope| self.store.watched(scope).is_some());
            return if self.ready { self.all_keys() } else { Vec::new() };
        }
        let mut keys = match self.watchers.get(scope) {
            Some(keys) if filled || !changes.is_empty() => keys.iter().cloned().collect(),
            Some(_) => Vec::new(),
            None => self.enqueue_for(&changes),
        };
        keys.extend(self.freshness.observed(&self.store, scope.kind()));
        keys
    }

    /// Reconciles a key: returns what to do next, without doing it.
    ///
    /// `entropy` must be fresh from a cryptographic source: tokens and names are drawn from it.
    /// Afterwards, enqueue the keys of [`take_woken`](Self::take_woken).
    pub fn plan(&mut self, key: &Key, now: Timestamp, entropy: &[u8; 32]) -> Plan {
        if let Some(plan) = self.plan_relist(key, now) {
            return plan;
        }
        if !self.ready {
            return Plan::default();
        }
        let Self { store, controller, request_states, freshness, calls, invalid, .. } = self;
        freshness.begin_plan();
        let requests = request_states.entry(key.clone()).or_default();
        let subject = key.queue.subject().and_then(|kind| store.object(kind, &key.name));
        requests.begin_round(now);

        let mut plan = refresh_outdated(store, requests);
        if plan.steps.is_empty() {
            calls.begin_plan(key, now);
            if key.queue.subject().is_some() && subject.is_none() && calls.cancel_deferred(key) {
                requests.has_call_in_flight = false;
            }
            let turns = Some((key, &*calls));
            plan = controller.plan(key, View { store, now, entropy, requests, freshness, turns });
            let is_idle = !plan.is_under_way() && plan.freshness_requests.is_empty();
            if is_idle && plan.call.is_none() && requests.hide_failures() > 0 {
                let notices = plan.notices;
                plan =
                    controller.plan(key, View { store, now, entropy, requests, freshness, turns });
                plan.notices.extend(notices);
            }
            invalid.record(key, &plan);
            let awaits_proof = !plan.freshness_requests.is_empty() && !requests.is_failing();
            freshness.serve_requests(key, &mut plan, now);
            requests.hold_back(&mut plan, now);
            requests.has_call_in_flight |= plan.call.is_some();
            let is_busy = awaits_proof || plan.is_under_way();
            calls.admit(key, &mut plan, is_busy, now);
            self.adjust_watches(key, &mut plan);
        }
        self.record_cache_state(&mut plan);
        plan.notices.extend(self.take_notices());

        let exists = |kind| self.store.object(kind, &key.name).is_some();
        if key.queue.subject().is_none_or(exists) {
            plan.requeue_at(after(now, RESYNC_PERIOD));
        }
        let can_drop =
            |it: &RequestState| it.is_empty() || (plan.requeue.is_none() && it.is_idle());
        if !plan.is_under_way() && self.request_states.get(key).is_some_and(can_drop) {
            self.request_states.remove(key);
        }
        plan
    }

    /// What watch events and driver answers have left to report. The next plan would have it too,
    /// but none follows a call that ends during a shutdown.
    pub fn take_notices(&mut self) -> Vec<Notice> {
        self.controller.take_notices()
    }

    /// How many objects the caches have of each kind that is always watched.
    pub fn object_counts(&self) -> BTreeMap<Kind, usize> {
        let kinds = self.store.permanent_kinds().iter();
        kinds.map(|kind| (*kind, self.store.objects(*kind).count())).collect()
    }

    /// The keys whose turn for a driver call has come or is about to, and those for which another
    /// key waits. They should go first, because they hold up the others meanwhile.
    pub fn take_woken(&mut self) -> Vec<Key> {
        let mut keys = self.calls.take_woken();
        keys.extend(self.controller.take_woken());
        keys
    }

    /// Whether the key has a short-lived watch open, as a drain does. Such keys go first, so that
    /// few watches are open at once.
    pub fn has_open_watch(&self, key: &Key) -> bool {
        self.request_states.get(key).is_some_and(|requests| !requests.watches.is_empty())
    }

    /// Whether these steps only list a Node's pods to start a drain. The runtime limits how many
    /// drains start at once, because the evictions that follow are costly.
    pub fn starts_drain(&self, key: &Key, steps: &[Step]) -> bool {
        matches!(steps, [only] if matches!(only.request(), Request::List(Scope::PodsOn(_))))
            && !self.has_open_watch(key)
    }

    /// Swaps a listed object for the cache's copy of the same version, so that a long list is not
    /// held in memory twice.
    pub fn share(&self, object: Object) -> Object {
        let Some(cache) = self.store.watched(&Scope::All(object.kind())) else { return object };
        let copy = cache.get(object.name()).filter(|cached| cache.is_copy_of(cached, &object));
        copy.cloned().unwrap_or(object)
    }

    /// Records how a step of the key's last plan ended.
    pub fn complete(
        &mut self,
        key: &Key,
        step: Step,
        outcome: &Result<Reply, ApiError>,
        now: Timestamp,
    ) -> StepOutcome {
        let mut enqueue = Vec::new();
        let rejected = self.reject_after_restore(&step, outcome, &mut enqueue);
        let outcome = rejected.as_ref().unwrap_or(outcome);
        if let Some(resumed) = self.complete_witness_read(key, outcome, now) {
            enqueue.extend(resumed);
            return StepOutcome { enqueue, notices: Vec::new() };
        }
        let requests = self.request_states.entry(key.clone()).or_default();
        let changes = outcome::apply(&mut self.store, requests, &step, outcome, now);
        if step.prepares.is_some() {
            requests.preparation_ended(&step);
        }
        enqueue.extend(self.freshness.completed(&self.store, &step, outcome, now));
        self.controller.completed(key, step.request(), outcome, now, &mut enqueue);
        enqueue.extend(self.enqueue_for(&changes));
        StepOutcome { enqueue, notices: if outcome.is_ok() { step.on_success } else { Vec::new() } }
    }

    /// Records how a driver call ended. Reconcile the key again afterwards.
    ///
    /// Returns the error, if any, with the call's secrets redacted, so that it can be logged.
    pub fn complete_call(
        &mut self,
        key: &Key,
        planned: &PlannedCall,
        answer: Result<CallReply, DriverError>,
        now: Timestamp,
    ) -> Option<DriverError> {
        let requests = self.request_states.entry(key.clone()).or_default();
        requests.has_call_in_flight = self.calls.has_deferred(key);
        let answer =
            answer.map_err(|error| crate::plan::redact::driver_error(error, planned.call.secret()));
        let error = answer.as_ref().err().cloned();
        self.calls.answered(key, &planned.call, error.as_ref(), now);
        self.controller.answered(&self.store, key, planned, answer, now);
        error
    }

    /// Records that the driver call of the key's last plan is not made, as in a dry run.
    pub fn withdraw_call(&mut self, key: &Key, now: Timestamp) {
        self.request_states.entry(key.clone()).or_default().has_call_in_flight = false;
        self.calls.withdrawn(key, now);
    }

    /// Records that no step of the key's last plan is sent, as in a dry run. The key then gets no
    /// further, and must not keep a turn at the driver from others.
    pub fn withdraw_steps(&mut self, key: &Key, now: Timestamp) {
        self.calls.give_back(key, now);
    }

    /// The metrics that describe the current state. There are none until the engine is ready.
    pub fn samples(&self) -> Vec<Sample> {
        if !self.ready {
            return Vec::new();
        }
        let mut samples = self.controller.samples(&self.store);
        samples.extend(self.invalid.samples(&self.store));
        samples
    }

    fn record_cache_state(&self, plan: &mut Plan) {
        for step in &mut plan.steps {
            let cached = step.request().object().and_then(|o| self.store.object(o.kind, &o.name));
            step.basis = cached.map(|object| (object.uid().to_owned(), object.version()));
            step.planned = self.freshness.plan_number();
            step.newest_version = self.store.newest_version(step.request().kind());
            step.epoch = self.restore.epoch;
        }
    }

    fn all_keys(&self) -> Vec<Key> {
        let keys_of = |queue: Queue| match queue.subject() {
            Some(kind) => self.store.objects(kind).map(|o| queue.key(o.name())).collect(),
            None => vec![queue.key("")],
        };
        self.queues().into_iter().flat_map(keys_of).collect()
    }

    fn enqueue_for(&mut self, changes: &[Change]) -> Vec<Key> {
        let mut keys = Vec::new();
        for change in changes {
            self.controller.changed(&self.store, change, &mut keys);
        }
        keys.sort();
        keys.dedup();
        keys
    }

    fn adjust_watches(&mut self, key: &Key, plan: &mut Plan) {
        let Some(requests) = self.request_states.get_mut(key) else { return };
        let wanted: BTreeSet<Scope> = plan.watches.drain(..).collect();
        for scope in wanted.difference(&requests.watches) {
            let watchers = self.watchers.entry(scope.clone()).or_default();
            if watchers.is_empty() {
                self.store.open(scope.clone());
                plan.start_watches.push(scope.clone());
            }
            watchers.insert(key.clone());
        }
        for scope in requests.watches.difference(&wanted) {
            if self.watchers.get_mut(scope).is_some_and(|keys| keys.remove(key) && keys.is_empty())
            {
                self.watchers.remove(scope);
                self.store.close(scope);
                plan.stop_watches.push(scope.clone());
            }
        }
        requests.watches = wanted;
    }
}

/// Plans one live read of each object whose cached copy is suspect, unless the watch has updated it
/// meanwhile.
fn refresh_outdated(store: &Store, requests: &mut RequestState) -> Plan {
    let outdated =
        std::mem::take(&mut requests.outdated).into_iter().filter(|(object, version)| {
            store.object(object.kind, &object.name).map(Object::version) == *version
        });
    Plan { steps: outdated.map(|(object, _)| Step::get(object)).collect(), ..Plan::default() }
}
