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
use self::freshness::Currency;
pub use self::key::{Key, Queue};
use self::request_state::History;
use self::restore::Restore;
pub(crate) use self::view::View;
use crate::object::time::{after, minutes};
use crate::object::{Kind, Object, Scope};
use crate::plan::{ApiError, CallReply, Notice, Plan, PlannedCall, Reply, Request, Sample, Step};
use crate::store::{Change, Cluster, Narrow, WatchEvent};

/// Every object is looked at this often, in case a trigger was missed.
const REVISIT: SignedDuration = minutes(10);

/// The decisions of one process.
pub(crate) trait Controller: Any + Send {
    /// The kinds to watch permanently.
    fn kinds(&self) -> Vec<Kind>;

    fn queues(&self) -> Vec<Queue>;

    fn narrowing(&self) -> Option<Narrow> {
        None
    }

    /// How many machines a plan of this key looks at, beyond the key's own object.
    fn breadth(&self, _: &Key, _: &Cluster) -> usize {
        0
    }

    /// Names the keys that a change concerns. The cluster already shows the change, whether a
    /// watch or one of our own requests brought it.
    fn changed(&mut self, cluster: &Cluster, change: &Change, wake: &mut Vec<Key>);

    /// Decides. It may be asked twice in a row, and not every step that it wants is sent.
    fn plan(&mut self, key: &Key, view: View<'_>) -> Plan;

    /// Learns how a step ended. The cluster already shows the outcome.
    fn completed(
        &mut self,
        key: &Key,
        request: &Request,
        outcome: &Result<Reply, ApiError>,
        now: Timestamp,
        wake: &mut Vec<Key>,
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
    fn samples(&self, cluster: &Cluster) -> Vec<Sample>;
}

/// What follows from a completed step.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Aftermath {
    /// Keys to plan.
    pub wake: Vec<Key>,
    /// What to report.
    pub notices: Vec<Notice>,
}

/// The state and the decisions of one controller process.
pub struct Engine {
    cluster: Cluster,
    controller: Box<dyn Controller>,
    histories: BTreeMap<Key, History>,
    currency: Currency,
    /// Who needs each of the watches that come and go.
    watchers: BTreeMap<Scope, BTreeSet<Key>>,
    ready: bool,
    restore: Restore,
}

impl Engine {
    pub(crate) fn new(namespace: &str, controller: impl Controller + 'static) -> Self {
        Self {
            cluster: Cluster::new(namespace, controller.kinds(), controller.narrowing()),
            controller: Box::new(controller),
            histories: BTreeMap::new(),
            currency: Currency::default(),
            watchers: BTreeMap::new(),
            ready: false,
            restore: Restore::default(),
        }
    }

    /// The watches to run for as long as the engine does.
    pub fn watches(&self) -> Vec<Scope> {
        self.cluster.permanent_kinds().iter().copied().map(Scope::All).collect()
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
            self.currency.forget(scope.kind());
        }
        let is_rewound = self.trusts(scope) && self.cluster.is_rewound_by(scope, &event);
        let mut keys = if is_rewound { self.suspect_restore() } else { Vec::new() };
        keys.extend(self.take_in_event(scope, event));
        if is_list {
            keys.extend(self.note_list(scope));
        }
        keys
    }

    fn take_in_event(&mut self, scope: &Scope, event: WatchEvent) -> Vec<Key> {
        let filled = matches!(event, WatchEvent::Listed { .. });
        let changes = self.cluster.observe(scope, event);
        if !self.ready {
            self.ready = self.watches().iter().all(|scope| self.cluster.watched(scope).is_some());
            return if self.ready { self.all_keys() } else { Vec::new() };
        }
        let mut keys = match self.watchers.get(scope) {
            Some(keys) if filled || !changes.is_empty() => keys.iter().cloned().collect(),
            Some(_) => Vec::new(),
            None => self.concerned_by(&changes),
        };
        keys.extend(self.currency.observed(&self.cluster, scope.kind()));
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
        let Self { cluster, controller, histories, currency, .. } = self;
        currency.begin_plan();
        let history = histories.entry(key.clone()).or_default();
        let subject = key.queue.subject().and_then(|kind| cluster.object(kind, &key.name));
        let generation = subject.and_then(|object| object.metadata().generation);
        if let Some(end) = history.rest.end(generation, now) {
            return Plan { wake: Some(end), ..Plan::default() };
        }
        history.begin_round(now);

        let mut plan = refresh_outdated(cluster, history);
        if plan.steps.is_empty() {
            plan = controller.plan(key, View { cluster, now, entropy, history, currency });
            let is_idle = plan.steps.is_empty() && plan.wanted_proofs.is_empty();
            if is_idle && plan.call.is_none() && history.retire_failures() {
                let notices = plan.notices;
                plan = controller.plan(key, View { cluster, now, entropy, history, currency });
                plan.notices.extend(notices);
            }
            currency.arrange(key, &mut plan, now);
            history.thin_out(&mut plan, now);
            history.calling |= plan.call.is_some();
            let breadth = controller.breadth(key, cluster);
            history.rest.planned(breadth, generation, !plan.steps.is_empty(), now);
            self.adjust_watches(key, &mut plan);
        }
        self.note_bases(&mut plan);

        let exists = |kind| self.cluster.object(kind, &key.name).is_some();
        if key.queue.subject().is_none_or(exists) {
            plan.wake_at(after(now, REVISIT));
        }
        let is_spent = |h: &History| h.is_blank() || (plan.wake.is_none() && h.awaits_nothing());
        if plan.steps.is_empty() && self.histories.get(key).is_some_and(is_spent) {
            self.histories.remove(key);
        }
        plan
    }

    /// Whether the key holds something open, such as a drain's watch, until it has been served.
    pub fn is_midway(&self, key: &Key) -> bool {
        self.histories.get(key).is_some_and(|history| !history.watches.is_empty())
    }

    /// Whether these steps only take a first look at a Node's pods. They can wait without harm,
    /// and what follows them in the same turn is costly.
    pub fn opens_drain(&self, key: &Key, steps: &[Step]) -> bool {
        matches!(steps, [only] if matches!(only.request(), Request::List(Scope::PodsOn(_))))
            && !self.is_midway(key)
    }

    /// The cache's own copy if it holds this very version, so that a long list takes no room twice.
    pub fn share(&self, object: Object) -> Object {
        let cached = self.cluster.object(object.kind(), object.name());
        let cache = self.cluster.watched(&Scope::All(object.kind()));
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
    ) -> Aftermath {
        let mut wake = Vec::new();
        let disbelieved = self.disbelieve(&step, outcome, &mut wake);
        let outcome = disbelieved.as_ref().unwrap_or(outcome);
        if let Some(resumed) = self.complete_check(key, outcome, now) {
            wake.extend(resumed);
            return Aftermath { wake, notices: Vec::new() };
        }
        let history = self.histories.entry(key.clone()).or_default();
        let changes = outcome::take_in(&mut self.cluster, history, &step, outcome, now);
        wake.extend(self.currency.completed(&self.cluster, &step, outcome, now));
        self.controller.completed(key, step.request(), outcome, now, &mut wake);
        wake.extend(self.concerned_by(&changes));
        Aftermath { wake, notices: if outcome.is_ok() { step.on_success } else { Vec::new() } }
    }

    /// Takes in how a driver call ended. Plan the key again afterwards.
    ///
    /// Returns the error, if any, with the call's secrets blanked out, which makes it fit to log.
    pub fn answer(
        &mut self,
        key: &Key,
        planned: &PlannedCall,
        answer: Result<CallReply, DriverError>,
        now: Timestamp,
    ) -> Option<DriverError> {
        self.histories.entry(key.clone()).or_default().calling = false;
        let answer =
            answer.map_err(|error| crate::plan::redact::driver_error(error, planned.call.secret()));
        let error = answer.as_ref().err().cloned();
        self.controller.answered(key, planned, answer, now);
        error
    }

    /// Takes in that the driver call of the key's last plan is not made, and gets no answer.
    pub fn withdraw_call(&mut self, key: &Key) {
        self.histories.entry(key.clone()).or_default().calling = false;
    }

    /// The metrics that describe the current state. There are none until the engine is ready.
    pub fn samples(&self) -> Vec<Sample> {
        if self.ready { self.controller.samples(&self.cluster) } else { Vec::new() }
    }

    fn note_bases(&self, plan: &mut Plan) {
        for step in &mut plan.steps {
            let cached = step.request().object().and_then(|o| self.cluster.object(o.kind, &o.name));
            step.basis = cached.map(|object| (object.uid().to_owned(), object.version()));
            step.planned = self.currency.plan_number();
            step.newest_version = self.cluster.newest_version(step.request().kind());
            step.epoch = self.restore.epoch;
        }
    }

    fn all_keys(&self) -> Vec<Key> {
        let keys_of = |queue: Queue| match queue.subject() {
            Some(kind) => self.cluster.objects(kind).map(|o| queue.key(o.name())).collect(),
            None => vec![queue.key("")],
        };
        self.queues().into_iter().flat_map(keys_of).collect()
    }

    fn concerned_by(&mut self, changes: &[Change]) -> Vec<Key> {
        let mut keys = Vec::new();
        for change in changes {
            self.controller.changed(&self.cluster, change, &mut keys);
        }
        keys.sort();
        keys.dedup();
        keys
    }

    fn adjust_watches(&mut self, key: &Key, plan: &mut Plan) {
        let Some(history) = self.histories.get_mut(key) else { return };
        let wanted: BTreeSet<Scope> = plan.watches.drain(..).collect();
        for scope in wanted.difference(&history.watches) {
            let watchers = self.watchers.entry(scope.clone()).or_default();
            if watchers.is_empty() {
                self.cluster.open(scope.clone());
                plan.start_watches.push(scope.clone());
            }
            watchers.insert(key.clone());
        }
        for scope in history.watches.difference(&wanted) {
            if self.watchers.get_mut(scope).is_some_and(|keys| keys.remove(key) && keys.is_empty())
            {
                self.watchers.remove(scope);
                self.cluster.close(scope);
                plan.stop_watches.push(scope.clone());
            }
        }
        history.watches = wanted;
    }
}

/// Reads, once, what the watch has not brought up to date by itself.
fn refresh_outdated(cluster: &Cluster, history: &mut History) -> Plan {
    let outdated = std::mem::take(&mut history.outdated).into_iter().filter(|(object, version)| {
        cluster.object(object.kind, &object.name).map(Object::version) == *version
    });
    Plan { steps: outdated.map(|(object, _)| Step::get(object)).collect(), ..Plan::default() }
}
