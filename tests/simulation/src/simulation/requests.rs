//! API requests on their way there and back. Each travels alone, so any order can come about.

use mcm_core::{ApiError, Cause, Key, Kind, Reply, Request, Side, Step};
use serde_json::json;

use super::process::Incarnation;
use super::{Checked, Task, World};
use crate::clock::{Millis, SECOND};
use crate::coverage::Feature;
use crate::oracle::{Decision, Scene};

pub(super) struct RequestInFlight {
    who: Incarnation,
    key: Key,
    step: Step,
    decision: Decision,
}

type Outcome = Result<Reply, ApiError>;

impl World<'_> {
    pub(super) fn latency(&mut self) -> Millis {
        if self.clock.elapsed < self.weather.slow_until && self.random.percent(50) {
            self.count(Feature::SlowRequest);
            self.random.within(0..=3 * SECOND)
        } else {
            self.random.within(1..=15)
        }
    }

    pub(super) fn send(&mut self, who: Incarnation, key: Key, step: Step, decision: Decision) {
        if !step.request().is_read() {
            self.last_write = self.clock.elapsed;
        }
        self.oracle.request_sent(self.store.now(), &self.clock, &key, step.request());
        let delay = self.latency();
        self.after(delay, Task::Serve(Box::new(RequestInFlight { who, key, step, decision })));
    }

    /// A request of a process that has since been killed arrives all the same.
    pub(super) fn serve(&mut self, flight: Box<RequestInFlight>) -> Checked {
        let (request, now) = (flight.step.request(), self.clock.elapsed);
        let mishap = (now < self.weather.flaky_until).then(|| self.random.below(100));
        let outcome = match mishap {
            _ if now < self.weather.api_down_until(request.kind()) => {
                self.count(Feature::ApiOutage);
                Err(ApiError::new(Cause::InDoubt, "the API server cannot be reached"))
            }
            Some(0..10) => {
                self.count(Feature::RefusedRequest);
                let causes = [Cause::InDoubt, Cause::TooManyRequests, Cause::Rejected];
                Err(ApiError::new(self.random.one_of(&causes), "the API server is unwell"))
            }
            Some(10..22) => {
                self.count(Feature::LostReply);
                self.apply(&flight)?.and(Err(ApiError::new(Cause::InDoubt, "the reply was lost")))
            }
            Some(22..32) if !request.is_read() => {
                self.write_in_between(request)?;
                self.apply(&flight)?
            }
            _ => self.apply(&flight)?,
        };
        match &outcome {
            _ if flight.key.queue == mcm_core::Queue::ApiServer => {}
            Ok(_) => self.note(format_args!("{}: {request:?}", flight.key)),
            Err(error) => self.note(format_args!("{}: FAILED ({error}) {request:?}", flight.key)),
        }
        // Kubernetes removes expired tokens. Here it takes only those whose revocation has failed,
        // so that a forgotten one shows.
        if let Request::Get(token) | Request::Delete { object: token, .. } = request
            && token.kind == Kind::BootstrapToken
            && outcome.as_ref().is_err_and(|error| error.cause != Cause::NotFound)
        {
            self.after(self.setup.creation_timeout, Task::ExpireToken(token.name.clone()));
        }
        let delay = self.latency();
        self.after(delay, Task::Reply(flight, outcome));
        Ok(())
    }

    fn write_in_between(&mut self, request: &Request) -> Checked {
        let Some(object) = request.object() else { return Ok(()) };
        let patch = json!({"metadata": {"labels": {"touched": self.store.revision.to_string()}}});
        if self.patch(object.kind, &object.name, &patch)? {
            self.count(Feature::Conflict);
        }
        Ok(())
    }

    fn apply(&mut self, flight: &RequestInFlight) -> Checked<Outcome> {
        let request = flight.step.request();
        if flight.decision.has_wrong_target && request.kind().side() == Side::Target {
            return Ok(self.wrong_target.handle(request, &self.clock));
        }
        if let Request::Evict { object, .. } = request
            && self.budget_refuses(&object.name)
        {
            self.count(Feature::EvictionRefused);
            self.oracle.eviction_refused(&object.name);
            let why = "Cannot evict pod as it would violate the pod's disruption budget.";
            let refusal = ApiError::new(Cause::TooManyRequests, why);
            return Ok(Err(refusal.with_detail(mcm_core::Detail::DisruptionBudget)));
        }
        let before = self.store.revision;
        let outcome = self.store.handle(request, &self.clock);
        let Some(object) = request.object().filter(|_| self.store.revision != before) else {
            return Ok(outcome);
        };
        self.count(Feature::Write);
        let scene = Scene {
            before: self.store.at(before),
            store: &self.store,
            cloud: &self.cloud,
            clock: &self.clock,
            setup: self.setup,
            decision: flight.decision,
        };
        match self.oracle.judge_write(&scene, flight.who.program, request, object) {
            Ok(seen) => seen.into_iter().for_each(|feature| self.count(feature)),
            Err(violation) => {
                self.note(format_args!("{}: VIOLATION {request:?}", flight.key));
                return Err(violation);
            }
        }
        match (object.kind, self.store.at(before).get(object.kind, &object.name).cloned()) {
            (Kind::Pod, Some(pod)) => self.follow_pod_removal(&pod),
            (Kind::Node, _) => self.alert_node_agent(&object.name),
            _ => {}
        }
        self.burn_fuse(flight.who.program);
        Ok(outcome)
    }

    pub(super) fn complete(&mut self, flight: RequestInFlight, outcome: &Outcome) {
        let (RequestInFlight { who, key, step, .. }, now) = (flight, self.clock.timestamp());
        let Some(running) = self.running(who) else { return };
        let step_outcome = running.engine.complete(&key, step, outcome, now);
        self.report(&step_outcome.notices);
        self.wake(who, step_outcome.enqueue);
        self.step_completed(who, key);
    }
}
