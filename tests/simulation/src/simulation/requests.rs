//! API requests in flight. Each has its own latency, so they can arrive in any order.

use mcm_core::{ApiError, Cause, Key, Kind, Reply, Request, Side, Step};
use serde_json::json;

use super::process::Pid;
use super::{Checked, Simulation, Task};
use crate::clock::{Millis, SECOND};
use crate::coverage::Feature;
use crate::oracle::{Decision, OracleContext};

pub(super) struct RequestInFlight {
    pid: Pid,
    key: Key,
    step: Step,
    decision: Decision,
}

impl Simulation<'_> {
    pub(super) fn latency(&mut self) -> Millis {
        if self.clock.elapsed < self.faults.slow_until && self.random.percent(50) {
            self.count(Feature::SlowRequest);
            self.random.within(0..=3 * SECOND)
        } else {
            self.random.within(1..=15)
        }
    }

    pub(super) fn send(&mut self, pid: Pid, key: Key, step: Step, decision: Decision) {
        if !step.request().is_read() {
            self.last_write = self.clock.elapsed;
        }
        self.oracle.request_sent(self.store.now(), &self.clock, &key, step.request());
        let delay = self.latency();
        self.after(delay, Task::Serve(Box::new(RequestInFlight { pid, key, step, decision })));
    }

    /// A request of a process that has since been killed arrives all the same.
    pub(super) fn serve(&mut self, flight: Box<RequestInFlight>) -> Checked {
        let (request, now) = (flight.step.request(), self.clock.elapsed);
        let unwell_until = self.faults.slow_until.max(self.faults.api_down_until(Kind::Secret));
        self.oracle.records.request_arrived(&self.clock, now < unwell_until + 10 * SECOND);
        let fault_roll = (now < self.faults.flaky_until).then(|| self.random.below(100));
        let outcome = match fault_roll {
            _ if now < self.faults.api_down_until(request.kind()) => {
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
        self.oracle.records.request_ended(request, outcome.as_ref().err());
        if self.processes[flight.pid.program as usize].running_as(flight.pid).is_none() {
            self.oracle.records.forgive();
        }
        match &outcome {
            _ if flight.key.queue == mcm_core::Queue::ApiServer => {}
            Ok(_) => self.log(format_args!("{}: {request:?}", flight.key)),
            Err(error) => self.log(format_args!("{}: FAILED ({error}) {request:?}", flight.key)),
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
        let changed = self.patch(object.kind, &object.name, &patch)?;
        self.count_if(changed, Feature::Conflict);
        Ok(())
    }

    fn apply(&mut self, flight: &RequestInFlight) -> Checked<Result<Reply, ApiError>> {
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
        self.count_if(flight.step.gathers_evidence(), Feature::Marker);
        let Self { store, cloud, clock, setup, .. } = self;
        let decision = flight.decision;
        let ctx = OracleContext { before: store.at(before), store, cloud, clock, setup, decision };
        match self.oracle.judge_write(&ctx, flight.pid.program, request, object) {
            Ok(seen) => seen.into_iter().for_each(|feature| self.count(feature)),
            Err(violation) => {
                self.log(format_args!("{}: VIOLATION {request:?}", flight.key));
                return Err(violation);
            }
        }
        match (object.kind, self.store.at(before).get(object.kind, &object.name).cloned()) {
            (Kind::Pod, Some(pod)) => self.follow_pod_removal(&pod),
            (Kind::Node, _) => self.alert_node_agent(&object.name),
            _ => {}
        }
        self.count_down_to_crash(flight.pid.program);
        Ok(outcome)
    }

    pub(super) fn complete(&mut self, flight: RequestInFlight, outcome: &Result<Reply, ApiError>) {
        let (RequestInFlight { pid, key, step, .. }, now) = (flight, self.clock.timestamp());
        let Some(running) = self.running(pid) else { return };
        let step_outcome = running.engine.complete(&key, step, outcome, now);
        self.report(&step_outcome.notices);
        self.enqueue(pid, step_outcome.enqueue);
        self.step_completed(pid, key);
    }
}
