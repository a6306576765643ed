//! Runs a controller's decisions over the caches, and keeps the books that all of them share.

mod external;
mod freshness;
mod key;
mod outcome;
mod request_state;
mod restore;
#[cfg(test)]
mod tests;
mod throttle;
mod view;

use std::any::Any;
use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};
use mcm_provider::DriverError;

pub(crate) use self::external::ExternalState;
use self::freshness::Freshness;
pub use self::key::{Key, Queue};
use self::request_state::RequestState;
use self::restore::RestoreDetector;
pub(crate) use self::view::View;
use crate::object::time::{after, minutes};
use crate::object::{Kind, Object, Scope};
use crate::plan::{ApiError, CallReply, Notice, Plan, PlannedCall, Reply, Request, Sample, Step};
use crate::store::{Change, Store, Transform, WatchEvent};

/// Every object is looked at this often, in case a trigger was missed.
const REVISIT: SignedDuration = minutes(10);

/// The decisions of one process.
pub(crate) trait Controller: Any + Send {
    /// The kinds to watch permanently.
    fn kinds(&self) -> Vec<Kind>;

    fn queues(&self) -> Vec<Queue>;

    fn transform(&self) -> Option<Transform> {
        None
    }

    /// How many machines a plan of this key looks at, beyond the key's own object.
    fn breadth(&self, _: &Key, _: &Store) -> usize {
        0
    }

    /// Names the keys that a change concerns. The cluster already shows the change, whether a
    /// watch or one of our own requests brought it.
    fn changed(&mut self, store: &Store, change: &Change, enqueue: &mut Vec<Key>);

    /// Decides. It may be asked twice in a row, and not every step that it wants is sent.
    fn plan(&mut self, key: &Key, view: View<'_>) -> Plan;

    /// Learns how a step ended. The cluster already shows the outcome.
    fn completed(
        &mut self,
        key: &Key,
        request: &Request,
        outcome: &Result<Reply, ApiError>,
        now: Timestamp,
        enqueue: &mut Vec<Key>,
    );

    /// Learns how a driver call ended.
    fn answered(
        &mut self,
        _: &Key,
        _: &PlannedCall,
        _: Result<CallReply, DriverError>,
        _: Timestamp,
    ) {
    }

    /// Forgets what it remembers from before a restore of etcd. Every key is planned afterwards.
    fn restored(&mut self, _: Timestamp) {}

    /// The metrics that describe the current state.
    fn samples(&self, store: &Store) -> Vec<Sample>;
}

/// What follows from a completed step.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct StepOutcome {
    /// Keys to plan.
    pub enqueue: Vec<Key>,
    /// What to report.
    pub notices: Vec<Notice>,
}

/// The state and the decisions of one controller process.
pub struct Engine {
    store: Store,
    controller: Box<dyn Controller>,
    request_states: BTreeMap<Key, RequestState>,
    freshness: Freshness,
    /// Who needs each of the watches that come and go.
    watchers: BTreeMap<Scope, BTreeSet<Key>>,
    ready: bool,
    restore: RestoreDetector,
}

impl Engine {
    pub(crate) fn new(namespace: &str, controller: impl Controller + 'static) -> Self {
        Self {
            store: Store::new(namespace, controller.kinds(), controller.transform()),
            controller: Box::new(controller),
            request_states: BTreeMap::new(),
            freshness: Freshness::default(),
            watchers: BTreeMap::new(),
            ready: false,
            restore: RestoreDetector::default(),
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

    /// Takes in what a watch saw, and names the keys to plan. No object is among them until it is ready.
    pub fn observe(&mut self, scope: &Scope, event: WatchEvent) -> Vec<Key> {
        let is_list = matches!(event, WatchEvent::Listed { .. });
        if matches!(event, WatchEvent::Listing) {
            // The watch has broken, and etcd may have been restored since the proofs.
            self.freshness.forget(scope.kind());
        }
        let is_rewound = self.trusts(scope) && self.store.is_rewound_by(scope, &event);
        let mut keys = if is_rewound { self.suspect_restore() } else { Vec::new() };
        keys.extend(self.take_in_event(scope, event));
        if is_list {
            keys.extend(self.note_list(scope));
        }
        keys
    }

    fn take_in_event(&mut self, scope: &Scope, event: WatchEvent) -> Vec<Key> {
        let filled = matches!(event, WatchEvent::Listed { .. });
        let changes = self.store.observe(scope, event);
        if !self.ready {
            self.ready = self.watches().iter().all(|scope| self.store.watched(scope).is_some());
            return if self.ready { self.all_keys() } else { Vec::new() };
        }
        let mut keys = match self.watchers.get(scope) {
            Some(keys) if filled || !changes.is_empty() => keys.iter().cloned().collect(),
            Some(_) => Vec::new(),
            None => self.concerned_by(&changes),
        };
        keys.extend(self.freshness.observed(&self.store, scope.kind()));
        keys
    }

    /// Decides what to do next for a key.
    ///
    /// `entropy` must be fresh from a cryptographic source: tokens and names are drawn from it.
    pub fn plan(&mut self, key: &Key, now: Timestamp, entropy: &[u8; 32]) -> Plan {
        if let Some(plan) = self.plan_relist(key, now) {
            return plan;
        }
        if !self.ready {
            return Plan::default();
        }
        let Self { store, controller, request_states, freshness, .. } = self;
        freshness.begin_plan();
        let requests = request_states.entry(key.clone()).or_default();
        let subject = key.queue.subject().and_then(|kind| store.object(kind, &key.name));
        let generation = subject.and_then(|object| object.metadata().generation);
        if let Some(end) = requests.throttle.end(generation, now) {
            return Plan { requeue: Some(end), ..Plan::default() };
        }
        requests.begin_round(now);

        let mut plan = refresh_outdated(store, requests);
        if plan.steps.is_empty() {
            plan = controller.plan(key, View { store, now, entropy, requests, freshness });
            let is_idle = plan.steps.is_empty() && plan.freshness_requests.is_empty();
            if is_idle && plan.call.is_none() && requests.retire_failures() {
                let notices = plan.notices;
                plan = controller.plan(key, View { store, now, entropy, requests, freshness });
                plan.notices.extend(notices);
            }
            freshness.arrange(key, &mut plan, now);
            requests.thin_out(&mut plan, now);
            requests.calling |= plan.call.is_some();
            let breadth = controller.breadth(key, store);
            requests.throttle.planned(breadth, generation, !plan.steps.is_empty(), now);
            self.adjust_watches(key, &mut plan);
        }
        self.note_bases(&mut plan);

        let exists = |kind| self.store.object(kind, &key.name).is_some();
        if key.queue.subject().is_none_or(exists) {
            plan.requeue_at(after(now, REVISIT));
        }
        let is_spent =
            |h: &RequestState| h.is_blank() || (plan.requeue.is_none() && h.awaits_nothing());
        if plan.steps.is_empty() && self.request_states.get(key).is_some_and(is_spent) {
            self.request_states.remove(key);
        }
        plan
    }

    /// Whether the key holds something open, such as a drain's watch, until it has been served.
    pub fn has_open_watch(&self, key: &Key) -> bool {
        self.request_states.get(key).is_some_and(|requests| !requests.watches.is_empty())
    }

    /// Whether these steps only take a first look at a Node's pods. They can wait without harm,
    /// and what follows them in the same turn is costly.
    pub fn starts_drain(&self, key: &Key, steps: &[Step]) -> bool {
        matches!(steps, [only] if matches!(only.request(), Request::List(Scope::PodsOn(_))))
            && !self.has_open_watch(key)
    }

    /// The cache's own copy if it holds this very version, so that a long list takes no room twice.
    pub fn share(&self, object: Object) -> Object {
        let cached = self.store.object(object.kind(), object.name());
        let cache = self.store.watched(&Scope::All(object.kind()));
        cached
            .filter(|cached| cache.is_some_and(|cache| cache.is_copy_of(cached, &object)))
            .cloned()
            .unwrap_or(object)
    }

    /// Takes in how a step of the key's last plan ended.
    pub fn complete(
        &mut self,
        key: &Key,
        step: Step,
        outcome: &Result<Reply, ApiError>,
        now: Timestamp,
    ) -> StepOutcome {
        let mut enqueue = Vec::new();
        let disbelieved = self.disbelieve(&step, outcome, &mut enqueue);
        let outcome = disbelieved.as_ref().unwrap_or(outcome);
        if let Some(resumed) = self.complete_check(key, outcome, now) {
            enqueue.extend(resumed);
            return StepOutcome { enqueue, notices: Vec::new() };
        }
        let requests = self.request_states.entry(key.clone()).or_default();
        let changes = outcome::take_in(&mut self.store, requests, &step, outcome, now);
        enqueue.extend(self.freshness.completed(&self.store, &step, outcome, now));
        self.controller.completed(key, step.request(), outcome, now, &mut enqueue);
        enqueue.extend(self.concerned_by(&changes));
        StepOutcome { enqueue, notices: if outcome.is_ok() { step.on_success } else { Vec::new() } }
    }

    /// Takes in how a driver call ended. Plan the key again afterwards.
    ///
    /// Returns the error, if any, with the call's secrets blanked out, which makes it fit to log.
    pub fn complete_call(
        &mut self,
        key: &Key,
        planned: &PlannedCall,
        answer: Result<CallReply, DriverError>,
        now: Timestamp,
    ) -> Option<DriverError> {
        self.request_states.entry(key.clone()).or_default().calling = false;
        let answer =
            answer.map_err(|error| crate::plan::redact::driver_error(error, planned.call.secret()));
        let error = answer.as_ref().err().cloned();
        self.controller.answered(key, planned, answer, now);
        error
    }

    /// Takes in that the driver call of the key's last plan is not made, and gets no answer.
    pub fn withdraw_call(&mut self, key: &Key) {
        self.request_states.entry(key.clone()).or_default().calling = false;
    }

    /// The metrics that describe the current state. There are none until the engine is ready.
    pub fn samples(&self) -> Vec<Sample> {
        if self.ready { self.controller.samples(&self.store) } else { Vec::new() }
    }

    fn note_bases(&self, plan: &mut Plan) {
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

    fn concerned_by(&mut self, changes: &[Change]) -> Vec<Key> {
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

/// Reads, once, what the watch has not brought up to date by itself.
fn refresh_outdated(store: &Store, requests: &mut RequestState) -> Plan {
    let outdated =
        std::mem::take(&mut requests.outdated).into_iter().filter(|(object, version)| {
            store.object(object.kind, &object.name).map(Object::version) == *version
        });
    Plan { steps: outdated.map(|(object, _)| Step::get(object)).collect(), ..Plan::default() }
}
