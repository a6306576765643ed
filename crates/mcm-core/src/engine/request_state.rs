//! What the engine remembers of one key's requests: live reads, failures and reported Events.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};

use super::catch_up::Marker;
use crate::object::time::{Backoff, after, jitter, minutes, seconds};
use crate::object::{Kind, Object, ObjectRef, Scope};
use crate::plan::{
    ApiError, Cause, DisruptionReason, Event, Notice, Plan, PlanNumber, Request, Step, Verb,
};

/// Live reads are discarded if the next reconcile comes later than this after the last reply.
const READ_LIFETIME: SignedDuration = seconds(10);
/// Events expire after an hour, so one about a lasting state is repeated before that.
const EVENT_REPEAT_PERIOD: SignedDuration = minutes(30);
/// A step goes ahead without its preparation once that has failed this often in a row.
const PREPARATION_TRIES: u32 = 3;
const FAILURE_MEMORY: SignedDuration = minutes(1);
const RETRY: Backoff = Backoff { first: SignedDuration::from_millis(200), limit: seconds(5) };
const RETRY_REJECTED: Backoff = Backoff { limit: seconds(30), ..RETRY };

#[derive(Default)]
pub(crate) struct RequestState {
    pub(super) reads: LiveReads,
    /// Objects whose cached version is known or feared to be outdated, with that version.
    pub(super) outdated: BTreeMap<ObjectRef, Option<u64>>,
    pub(super) has_call_in_flight: bool,
    pub(super) watches: BTreeSet<Scope>,
    /// How many plans have sent markers since another write succeeded. One that came too late
    /// counts twice.
    pub(super) unused_markers: u32,
    failures: BTreeMap<RetryKey, RequestFailure>,
    /// The objects whose preparation has been written or given up, and for which reason. This
    /// outlasts the live reads, which a slow preparation lets expire.
    prepared: BTreeMap<ObjectRef, Option<DisruptionReason>>,
    reported: BTreeMap<Event, Timestamp>,
    round: u64,
}

#[derive(Default)]
pub(super) struct LiveReads {
    pub(super) objects: BTreeMap<ObjectRef, Option<Object>>,
    pub(super) lists: BTreeMap<Scope, Vec<Object>>,
    pub(super) markers: BTreeMap<Kind, Marker>,
    /// The last plan only prepared what these reads have confirmed. The reads age meanwhile, and
    /// last for no second such plan.
    are_carried_over: bool,
    since: Option<Timestamp>,
    pub(super) oldest: Option<Timestamp>,
}

/// Requests that share one back-off. New objects have new names, so creations go by kind.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct RetryKey(Verb, Kind, Option<ObjectRef>);

impl RetryKey {
    fn of(request: &Request) -> Self {
        let object = request.object().filter(|_| request.verb() != Verb::Create);
        Self(request.verb(), request.kind(), object.cloned())
    }
}

struct RequestFailure {
    /// `None` once the failure is hidden from reconciles. Its back-off still applies.
    error: Option<ApiError>,
    count: u32,
    round: u64,
    planned: PlanNumber,
    failed_at: Timestamp,
    retry_at: Timestamp,
}

impl RequestState {
    /// Makes the next plan repeat its live reads.
    pub(crate) fn forget_reads(&mut self) {
        self.reads = LiveReads::default();
    }

    pub(super) fn is_idle(&self) -> bool {
        !self.has_call_in_flight && self.watches.is_empty()
    }

    /// Whether nothing needs remembering, so that the engine can drop this state.
    pub(super) fn is_empty(&self) -> bool {
        self.is_idle()
            && self.unused_markers == 0
            && self.outdated.is_empty()
            && self.failures.is_empty()
            && self.reported.is_empty()
    }

    pub(super) fn failure(&self, verb: Verb, kind: Kind, since: PlanNumber) -> Option<&ApiError> {
        let mut failures = self.failures.iter().filter(|(a, _)| (a.0, a.1) == (verb, kind));
        failures.find_map(|(_, it)| it.error.as_ref().filter(|_| it.planned >= since))
    }

    pub(super) fn is_failing(&self) -> bool {
        self.failures.values().any(|failure| failure.error.is_some())
    }

    pub(super) fn begin_round(&mut self, now: Timestamp) {
        self.round += 1;
        if self.reads.since.is_some_and(|since| now.duration_since(since).abs() > READ_LIFETIME) {
            let has_markers = !self.reads.markers.is_empty();
            self.unused_markers = self.unused_markers.saturating_add(has_markers.into());
            self.forget_reads();
        }
        self.failures.retain(|_, f| f.error.is_some() || now < after(f.retry_at, FAILURE_MEMORY));
        self.reported.retain(|_, at| now < after(*at, EVENT_REPEAT_PERIOD));
    }

    /// Hides all failures from reconciles, and returns how many were visible.
    pub(super) fn hide_failures(&mut self) -> usize {
        self.failures.values_mut().filter_map(|failure| failure.error.take()).count()
    }

    /// Removes from a plan what must wait: requests in back-off, a second write to one object (its
    /// precondition could not hold), and Events that were just reported.
    pub(super) fn hold_back(&mut self, plan: &mut Plan, now: Timestamp) {
        let mut taken = BTreeSet::new();
        for mut step in std::mem::take(&mut plan.steps) {
            let prepared = step.request().object().and_then(|it| self.prepared.get(it));
            let is_ready = self.retry_at(step.request(), now).is_none()
                && prepared != Some(&step.disruption());
            if let Some(mut preparation) = step.preparation.take().filter(|_| is_ready) {
                preparation.prepares = Some(Box::new(step));
                step = *preparation;
            }
            let request = step.request();
            let scope = if let Request::List(scope) = request { Some(scope.clone()) } else { None };
            match self.retry_at(request, now) {
                Some(time) => plan.requeue_at(time),
                None if taken.insert((request.is_read(), request.object().cloned(), scope)) => {
                    plan.steps.push(step);
                }
                None => {}
            }
        }
        if plan.steps.iter().any(|step| step.is_marker) {
            self.unused_markers = self.unused_markers.saturating_add(1);
        }
        self.age_reads(plan);
        plan.notices.retain(|notice| match notice {
            Notice::Event(event) if self.reported.contains_key(event) => false,
            Notice::Event(event) => self.reported.insert(event.clone(), now).is_none(),
            Notice::Sample(_) | Notice::Lifecycle(_) => true,
        });
    }

    /// Live reads serve the first plan that reads nothing more. If that one only prepares its
    /// deletions, they serve the next one too.
    fn age_reads(&mut self, plan: &Plan) {
        let any = |test: fn(&Step) -> bool| plan.steps.iter().any(test);
        let is_reading = plan.gathers_evidence();
        let only_prepares =
            any(|step| step.prepares.is_some()) && !any(|step| step.disruption().is_some());
        let carries_over = !is_reading && only_prepares && !self.reads.are_carried_over;
        self.reads.are_carried_over = carries_over;
        if !is_reading {
            self.prepared.clear();
        }
        if plan.discards_live_reads || !(is_reading || carries_over) {
            self.forget_reads();
        }
    }

    /// When the request's back-off ends, unless it has.
    fn retry_at(&self, request: &Request, now: Timestamp) -> Option<Timestamp> {
        let failure = self.failures.get(&RetryKey::of(request))?;
        // A clock that has stepped back behind the failure must not prolong the wait.
        (failure.failed_at..failure.retry_at).contains(&now).then_some(failure.retry_at)
    }

    /// Lets the next plan send the prepared step, if the preparation has succeeded or keeps
    /// failing. Otherwise the decision begins anew, with its live reads.
    pub(super) fn preparation_ended(&mut self, step: &Step) {
        let request = step.request();
        let failure = self.failures.get(&RetryKey::of(request));
        if failure.is_none_or(|it| it.count >= PREPARATION_TRIES && it.error.is_some()) {
            let reason = step.intended().disruption();
            self.prepared.extend(request.object().map(|object| (object.clone(), reason)));
        } else {
            self.forget_reads();
        }
    }

    pub(super) fn succeeded(&mut self, request: &Request, now: Timestamp) {
        // Another request of the same plan may share this back-off and have failed, so that one
        // stays.
        let attempt = RetryKey::of(request);
        if self.failures.get(&attempt).is_some_and(|failure| failure.round < self.round) {
            self.failures.remove(&attempt);
        }
        if !self.reads.are_carried_over {
            self.reads.since = Some(now);
        }
        if request.is_read() {
            self.reads.oldest.get_or_insert(now);
        }
    }

    pub(super) fn marker_stored(&mut self, request: &Request, stored: &Object, now: Timestamp) {
        // Markers may come by the hundred, and must not keep alive the reads that went with them.
        let since = self.reads.since;
        self.succeeded(request, now);
        self.reads.since = since.or(Some(now));
        let marker = Marker { version: stored.version(), answered: now };
        self.reads.markers.entry(stored.kind()).or_insert(marker);
        self.reads.oldest.get_or_insert(now);
    }

    pub(super) fn failed(&mut self, step: &Step, error: &ApiError, now: Timestamp) {
        let (request, planned, round) = (step.request(), step.planned, self.round);
        let attempt = RetryKey::of(request);
        let count = match self.failures.get(&attempt) {
            Some(earlier) if earlier.round == round => earlier.count,
            Some(earlier) => earlier.count.saturating_add(1),
            None => 1,
        };
        let raced = matches!(error.cause, Cause::Conflict | Cause::AlreadyExists)
            || (error.cause == Cause::NotFound && request.verb() != Verb::Create);
        let wait = match error.cause {
            // The first retry after a conflict needs no wait, because the object is read afresh
            // before it.
            _ if raced && count == 1 => SignedDuration::ZERO,
            _ if raced => RETRY.after_failures(count - 1),
            Cause::Rejected => RETRY_REJECTED.after_failures(count),
            _ => RETRY.after_failures(count),
        };
        let retry_at = after(now, jitter(wait, (&attempt, count)));
        let error = (!raced).then(|| error.clone());
        let failure = RequestFailure { error, count, round, planned, failed_at: now, retry_at };
        self.failures.insert(attempt, failure);
    }
}
