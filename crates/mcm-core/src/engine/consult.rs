//! The engine's service to the autoscaler, whose calls come from outside the queues.

use jiff::{SignedDuration, Timestamp};
use mcm_api::MachineDeployment;

use super::request_state::{History, Reads};
use super::{Aftermath, Engine, Key, Queue, View, outcome, refresh_outdated};
use crate::autoscaler::{Groups, Order, Refusal};
use crate::object::meta::Meta;
use crate::plan::Step;
use crate::plan::request::{ApiError, Cause, Reply};

/// Each conflict is another's write between our read and our own.
const MAX_CONFLICTS: u32 = 8;

/// One order of the autoscaler while it is carried out.
///
/// Ask [`Engine::plan_resizing`] for steps and report each to [`Engine::complete_resizing`], until
/// there are none or the order is refused. A group takes one order at a time.
pub struct Resizing {
    group: String,
    order: Order,
    history: History,
    conflicts: u32,
    end: Option<Result<(), Refusal>>,
}

impl Resizing {
    /// Begins an order for the group of this name.
    pub fn new(group: String, order: Order) -> Self {
        Self { group, order, history: History::default(), conflicts: 0, end: None }
    }

    /// The group's name.
    pub fn group(&self) -> &str {
        &self.group
    }

    /// Only a write that surely had no effect is decided again: an increase must not count twice.
    fn end_after(
        &mut self,
        step: &Step,
        outcome: Result<(), &ApiError>,
    ) -> Option<Result<(), Refusal>> {
        let request = step.request();
        let Err(error) = outcome else { return (!request.is_read()).then_some(Ok(())) };
        let why = format!("cannot {request}: {error}");
        match error.cause {
            Cause::NotFound if request.is_read() => None,
            Cause::Conflict | Cause::NotFound if self.conflicts < MAX_CONFLICTS => {
                self.conflicts += 1;
                self.history.reads = Reads::default();
                None
            }
            Cause::InDoubt if !request.is_read() => Some(Err(Refusal::InDoubt(why))),
            _ => Some(Err(Refusal::Unavailable(why))),
        }
    }
}

impl Engine {
    /// Answers a question about the node groups from the caches, which show our own writes.
    pub fn consult<T>(
        &self,
        now: Timestamp,
        ask: impl FnOnce(Groups<'_>) -> Result<T, Refusal>,
    ) -> Result<T, Refusal> {
        ask(self.groups(&History::default(), now)?)
    }

    /// Takes in the autoscaler's `--max-node-provision-time`, and names the keys to plan.
    pub fn hear_provision_time(&mut self, time: SignedDuration) -> Vec<Key> {
        if !self.controller.hear_provision_time(time) {
            return Vec::new();
        }
        let deployments = self.cluster.all::<MachineDeployment>();
        deployments.map(|deployment| Queue::Deployment.key(deployment.name())).collect()
    }

    /// The next requests, which may run at the same time. None means that the order is done.
    pub fn plan_resizing(
        &self,
        resizing: &mut Resizing,
        now: Timestamp,
    ) -> Result<Vec<Step>, Refusal> {
        let Resizing { group, order, history, end, .. } = resizing;
        if let Some(end) = end {
            return end.clone().map(|()| Vec::new());
        }
        history.begin_round(now);
        let mut plan = refresh_outdated(&self.cluster, history);
        if plan.steps.is_empty() {
            self.groups(history, now)?.plan(group, order, &mut plan)?;
        }
        self.note_bases(&mut plan);
        Ok(plan.steps)
    }

    /// Takes in how a step of the order ended.
    pub fn complete_resizing(
        &mut self,
        resizing: &mut Resizing,
        step: Step,
        outcome: &Result<Reply, ApiError>,
        now: Timestamp,
    ) -> Aftermath {
        let mut wake = Vec::new();
        let disbelieved = self.disbelieve(&step, outcome, &mut wake);
        let outcome = disbelieved.as_ref().unwrap_or(outcome);
        let history = &mut resizing.history;
        let changes = outcome::take_in(&mut self.cluster, history, &step, outcome, now);
        if resizing.end.is_none() {
            resizing.end = resizing.end_after(&step, outcome.as_ref().map(drop));
        }
        let notices = if outcome.is_ok() { step.on_success } else { Vec::new() };
        wake.extend(self.concerned_by(&changes));
        Aftermath { wake, notices }
    }

    fn groups<'a>(&'a self, history: &'a History, now: Timestamp) -> Result<Groups<'a>, Refusal> {
        let unavailable = |why: &str| Refusal::Unavailable(why.to_owned());
        if !self.ready {
            return Err(unavailable("the caches are not filled yet"));
        }
        if self.is_relisting() {
            return Err(unavailable("the caches are being filled again after a restore of etcd"));
        }
        // Nothing is drawn from the entropy: no order creates anything.
        let view = View {
            cluster: &self.cluster,
            now,
            entropy: &[0; 32],
            history,
            currency: &self.currency,
        };
        let groups = self.controller.set_settings().and_then(|it| Groups::new(view, it));
        groups.ok_or_else(|| unavailable("this controller does not serve the autoscaler"))
    }
}
