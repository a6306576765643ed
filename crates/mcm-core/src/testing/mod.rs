//! Runs an engine against the fake API server, on a virtual clock.

mod cluster;
pub(crate) mod pool;

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use jiff::{SignedDuration, Timestamp};
use mcm_fake_api_server::{ObjectRequest, StorageChange};
use mcm_provider::DriverError;
use serde_json::{Value, json};

use self::cluster::FakeCluster;
use crate::object::Typed;
use crate::{
    ApiError, Call, CallReply, Cause, DisruptionReason, Engine, Event, Key, Kind, Notice,
    ObjectRef, Plan, PlannedCall, Reply, Request, Sample, Scope, Step, WatchEvent,
};

pub(crate) const NAMESPACE: &str = "shoot";
/// 2030-01-01T00:00:00Z.
pub(crate) const START: Timestamp = Timestamp::constant(1_893_456_000, 0);

/// Answers a driver call. `None` leaves it hanging until its timeout.
type DriverStub = Box<dyn FnMut(&Call) -> Option<Result<CallReply, DriverError>>>;

pub(crate) struct Harness {
    pub(crate) now: Timestamp,
    /// Every request sent, in order.
    pub(crate) requests: Vec<Request>,
    /// Every driver call made, in order, with its time.
    pub(crate) calls: Vec<(Timestamp, Call)>,
    /// The reason of every deletion of a Machine, in order.
    pub(crate) disruptions: Vec<DisruptionReason>,
    pub(crate) events: Vec<Event>,
    pub(crate) samples: Vec<Sample>,
    pub(crate) lifecycle: Vec<crate::LifecycleLine>,
    /// How many plans have started a drain.
    pub(crate) openings: usize,
    /// The watches of these kinds deliver nothing for now.
    pub(crate) lagging: BTreeSet<Kind>,
    /// Requests whose text starts like this fail without effect.
    pub(crate) refused: Vec<(String, Cause)>,
    /// The finer reason that comes with the failures of `refused`.
    pub(crate) detail: Option<crate::Detail>,
    /// The next request whose text starts like this takes effect, and its reply is lost.
    pub(crate) lose_reply: Option<String>,
    /// Requests whose text starts like this take this long.
    pub(crate) slow: Option<(String, SignedDuration)>,
    /// Watches list this in place of what is stored, as an API server with a stale cache does.
    pub(crate) listed_from: Option<FakeCluster>,
    /// Whether each set's roster is compared with a recount after every plan.
    pub(crate) recounts: bool,
    pub(crate) cloud: DriverStub,
    pub(crate) engine: Engine,
    make_engine: Box<dyn Fn() -> Engine>,
    cluster: FakeCluster,
    watches: BTreeSet<Scope>,
    due: VecDeque<Key>,
    timers: BTreeMap<Key, Timestamp>,
    hanging: Vec<(Timestamp, Key, PlannedCall)>,
    plans: u64,
}

impl Harness {
    pub(crate) fn new(make_engine: impl Fn() -> Engine + 'static) -> Self {
        Self {
            now: START,
            requests: Vec::new(),
            calls: Vec::new(),
            disruptions: Vec::new(),
            events: Vec::new(),
            samples: Vec::new(),
            lifecycle: Vec::new(),
            openings: 0,
            lagging: BTreeSet::new(),
            refused: Vec::new(),
            detail: None,
            lose_reply: None,
            slow: None,
            listed_from: None,
            recounts: true,
            cloud: Box::new(|call| panic!("unexpected {call}")),
            engine: make_engine(),
            make_engine: Box::new(make_engine),
            cluster: FakeCluster::default(),
            watches: BTreeSet::new(),
            due: VecDeque::new(),
            timers: BTreeMap::new(),
            hanging: Vec::new(),
            plans: 0,
        }
    }

    fn reference(kind: Kind, name: &str) -> ObjectRef {
        let namespace = match kind {
            Kind::Node | Kind::VolumeAttachment | Kind::PersistentVolume => "",
            Kind::BootstrapToken => "kube-system",
            Kind::Pod | Kind::PodDisruptionBudget | Kind::PersistentVolumeClaim => "default",
            _ => NAMESPACE,
        };
        ObjectRef::new(kind, namespace, name)
    }

    /// Creates an object, or merges `fields` into it, status and all.
    pub(crate) fn apply(&mut self, kind: Kind, name: &str, mut fields: Value) {
        let object = Self::reference(kind, name);
        fields["metadata"]["name"] = name.into();
        let server = self.cluster.server(&object, self.now);
        let change = if server.stored.is_some() {
            server.handle(ObjectRequest::PatchWithStatus(&fields)).unwrap()
        } else {
            let namespace = Some(&object.namespace).filter(|namespace| !namespace.is_empty());
            let empty = namespace.map_or(json!({}), |it| json!({"metadata": {"namespace": it}}));
            let Ok(StorageChange::Store(mut new)) = server.handle(ObjectRequest::Create(&empty))
            else {
                panic!("cannot create {object}");
            };
            // Merged afterwards, so that a test can choose the UID and the creation time.
            json_patch::merge(&mut new, &fields);
            StorageChange::Store(new)
        };
        self.cluster.commit(&object, change);
    }

    /// Deletes an object as a user would: finalizers hold it, and so does a pod's grace period.
    pub(crate) fn delete(&mut self, kind: Kind, name: &str) {
        let request = Request::Delete { object: Self::reference(kind, name), body: json!({}) };
        self.cluster.handle(&request, self.now).unwrap();
    }

    /// Makes an object disappear, whatever holds it.
    pub(crate) fn erase(&mut self, kind: Kind, name: &str) {
        let object = Self::reference(kind, name);
        self.cluster.commit(&object, StorageChange::Remove(self.cluster.objects[&object].clone()));
    }

    /// The stored JSON, or null.
    pub(crate) fn json(&self, kind: Kind, name: &str) -> Value {
        self.cluster.objects.get(&Self::reference(kind, name)).cloned().unwrap_or_default()
    }

    pub(crate) fn get<K: Typed>(&self, name: &str) -> Option<K> {
        self.all().into_iter().find(|object: &K| object.meta().name.as_deref() == Some(name))
    }

    /// In order of name.
    pub(crate) fn all<K: Typed>(&self) -> Vec<K> {
        let objects = self.cluster.list(&Scope::All(K::KIND));
        objects.iter().map(|object| K::clone(object.get().unwrap())).collect()
    }

    /// How many requests so far have a text that starts like this.
    pub(crate) fn count(&self, start: &str) -> usize {
        self.requests.iter().filter(|request| request.to_string().starts_with(start)).count()
    }

    /// The messages of the Events with this reason.
    pub(crate) fn reported(&self, reason: &str) -> Vec<&str> {
        let events = self.events.iter().filter(|event| event.reason == reason);
        events.map(|event| event.message.as_str()).collect()
    }

    /// Kills the process. A new one starts with the next `run`.
    pub(crate) fn restart(&mut self) {
        self.engine = (self.make_engine)();
        self.watches.clear();
        self.due.clear();
        self.timers.clear();
        self.hanging.clear();
    }

    /// Works until nothing is left to do at this instant.
    pub(crate) fn run_until_idle(&mut self) {
        assert!(
            self.run(20_000),
            "no end of work: {:#?}",
            &self.requests[self.requests.len() - 8..]
        );
    }

    /// Carries out at most this many plans, and tells whether that was all the work.
    pub(crate) fn run(&mut self, plans: usize) -> bool {
        if !self.engine.is_ready() {
            self.cluster.backlog.clear();
            self.engine.watches().into_iter().for_each(|scope| self.start_watch(scope));
        }
        for _ in 0..plans {
            self.deliver();
            let Some(key) = self.due.pop_front() else { return true };
            self.plans += 1;
            let mut entropy = [0; 32];
            entropy[..8].copy_from_slice(&self.plans.to_le_bytes());
            let plan = self.engine.plan(&key, self.now, &entropy);
            if self.recounts {
                assert_eq!(self.engine.find_miscounted_set(self.now), None, "after {key}");
            }
            self.openings += usize::from(self.engine.starts_drain(&key, &plan.steps));
            self.carry_out(key, plan);
            let woken = self.engine.take_woken();
            self.enqueue(woken);
        }
        false
    }

    /// Lets time pass, stopping at each requeue and driver timeout on the way.
    pub(crate) fn advance(&mut self, span: SignedDuration) {
        let end = self.now + span;
        loop {
            self.run_until_idle();
            let timeouts = self.hanging.iter().map(|(at, ..)| at);
            let Some(&next) = self.timers.values().chain(timeouts).min().filter(|at| **at <= end)
            else {
                break;
            };
            self.now = next;
            let woken: Vec<_> = self.timers.extract_if(.., |_, at| *at <= next).collect();
            self.enqueue(woken.into_iter().map(|(key, _)| key));
            let cut: Vec<_> = self.hanging.extract_if(.., |(at, ..)| *at <= next).collect();
            for (_, key, call) in cut {
                let error = DriverError::new(mcm_provider::Code::DeadlineExceeded, "no answer");
                self.engine.complete_call(&key, &call, Err(error), self.now);
                self.enqueue([key]);
            }
        }
        self.now = end;
    }

    fn enqueue(&mut self, keys: impl IntoIterator<Item = Key>) {
        for key in keys {
            if !self.due.contains(&key) {
                self.due.push_back(key);
            }
        }
    }

    /// Breaks the watch of a kind, which loses its pending events and lists afresh.
    pub(crate) fn relist(&mut self, kind: Kind) {
        self.cluster.backlog.retain(|(pending, _)| *pending != kind);
        self.start_watch(Scope::All(kind));
    }

    /// A copy of all that the API server stores.
    pub(crate) fn snapshot(&self) -> FakeCluster {
        self.cluster.clone()
    }

    /// Takes the API server back to a snapshot. Every watch is silent until it is restarted.
    pub(crate) fn restore(&mut self, snapshot: &FakeCluster) {
        self.cluster = snapshot.clone();
        self.cluster.backlog.clear();
        self.watches.clear();
    }

    fn start_watch(&mut self, scope: Scope) {
        self.engine.observe(&scope, WatchEvent::Listing);
        let list = self.listed_from.as_ref().unwrap_or(&self.cluster).listed(&scope);
        let keys = self.engine.observe(&scope, list);
        self.enqueue(keys);
        self.watches.insert(scope);
    }

    /// Hands the engine the watch events that are not held back.
    pub(crate) fn deliver(&mut self) {
        let ready = self.cluster.backlog.extract_if(.., |(kind, _)| !self.lagging.contains(kind));
        for (kind, event) in ready.collect::<Vec<_>>() {
            let (WatchEvent::Applied(object) | WatchEvent::Deleted(object)) = &event else {
                continue;
            };
            let scopes = self.watches.iter().filter(|s| s.kind() == kind && s.covers(object));
            for scope in scopes.cloned().collect::<Vec<_>>() {
                let keys = self.engine.observe(&scope, event.clone());
                self.enqueue(keys);
            }
        }
    }

    fn carry_out(&mut self, key: Key, plan: Plan) {
        assert!(plan.requeue.is_none_or(|at| at > self.now), "{key} would spin: {plan:?}");
        self.timers.remove(&key);
        self.timers.extend(plan.requeue.map(|at| (key.clone(), at)));
        self.watches.retain(|scope| !plan.stop_watches.contains(scope));
        plan.start_watches.into_iter().for_each(|scope| self.start_watch(scope));
        self.take(plan.notices);
        if !plan.steps.is_empty() {
            self.due.retain(|due| *due != key);
            self.due.push_front(key.clone());
        }
        plan.steps.into_iter().for_each(|step| self.send(&key, step));
        if let Some(planned) = plan.call {
            self.calls.push((self.now, planned.call.clone()));
            match (self.cloud)(&planned.call) {
                Some(answer) => {
                    self.engine.complete_call(&key, &planned, answer, self.now);
                    self.enqueue([key]);
                }
                None => self.hanging.push((self.now + planned.call.timeout(), key, planned)),
            }
        }
    }

    /// Records a request, and answers it as the API server would, unless the test has set a fault.
    pub(crate) fn serve(&mut self, request: &Request) -> Result<Reply, ApiError> {
        let text = request.to_string();
        self.requests.push(request.clone());
        if let Some((_, time)) = self.slow.as_ref().filter(|(start, _)| text.starts_with(start)) {
            self.now += *time;
        }
        let outcome = match self.refused.iter().find(|(start, _)| text.starts_with(start)) {
            Some((_, cause @ Cause::TooManyRequests)) if text.starts_with("evict") => {
                Err(ApiError::new(*cause, "it would violate the pod's disruption budget")
                    .with_detail(crate::Detail::DisruptionBudget))
            }
            Some((_, cause)) => {
                Err(ApiError::new(*cause, "refused by the test").with_detail(self.detail))
            }
            None => self.cluster.handle(request, self.now),
        };
        if self.lose_reply.take_if(|start| text.starts_with(start.as_str())).is_some() {
            return Err(ApiError::new(Cause::InDoubt, "the reply was lost"));
        }
        outcome
    }

    fn send(&mut self, key: &Key, step: Step) {
        let text = step.request().to_string();
        assert_eq!(text.starts_with("delete Machine "), step.disruption().is_some(), "{text}");
        self.disruptions.extend(step.disruption());
        let outcome = self.serve(step.request());
        let step_outcome = self.engine.complete(key, step, &outcome, self.now);
        self.enqueue(step_outcome.enqueue);
        self.take(step_outcome.notices);
    }

    fn take(&mut self, notices: Vec<Notice>) {
        for notice in notices {
            match notice {
                Notice::Event(event) => self.events.push(event),
                Notice::Sample(sample) => self.samples.push(sample),
                Notice::Lifecycle(line) => self.lifecycle.push(*line),
            }
        }
    }
}
