//! The engine's entry points for the autoscaler, whose calls come from outside the work queues.

use jiff::{SignedDuration, Timestamp};
use mcm_api::MachineDeployment;

use super::{Groups, Order, Refusal};
use crate::engine::{Aftermath, Engine, ExternalState, Key, Queue, View};
use crate::object::Meta;
use crate::plan::{ApiError, Cause, Reply, Step};
use crate::set_controller::SetController;

/// How often a resize is decided again after another writer changed the deployment first.
const MAX_CONFLICTS: u32 = 8;

/// One resize request of the autoscaler while it is carried out.
///
/// Ask [`Engine::plan_resizing`] for steps and report each to [`Engine::complete_resizing`], until
/// there are none or the request is refused. A node group takes one request at a time.
pub struct Resizing {
    group: String,
    order: Order,
    state: ExternalState,
    conflicts: u32,
    end: Option<Result<(), Refusal>>,
}

impl Resizing {
    /// Begins a resize of the node group of this name.
    pub fn new(group: String, order: Order) -> Self {
        Self { group, order, state: ExternalState::default(), conflicts: 0, end: None }
    }

    /// The node group's name.
    pub fn group(&self) -> &str {
        &self.group
    }

    /// Only a write that surely had no effect is decided again: an increase must not count twice.
    fn end_after(&mut self, step: &Step, error: Option<ApiError>) -> Option<Result<(), Refusal>> {
        let request = step.request();
        let Some(error) = error else { return (!request.is_read()).then_some(Ok(())) };
        let why = format!("cannot {request}: {error}");
        match error.cause {
            Cause::NotFound if request.is_read() => None,
            Cause::Conflict | Cause::NotFound if self.conflicts < MAX_CONFLICTS => {
                self.conflicts += 1;
                self.state.forget_reads();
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
        ask(self.groups(self.view(&ExternalState::default(), now))?)
    }

    /// Records the autoscaler's `--max-node-provision-time`, and returns the keys to enqueue.
    pub fn hear_provision_time(&mut self, time: SignedDuration) -> Vec<Key> {
        let controller = self.controller_mut::<SetController>();
        if controller.is_none_or(|it| it.provision_time.replace(time) == Some(time)) {
            return Vec::new();
        }
        let deployments = self.cluster().all::<MachineDeployment>();
        deployments.map(|deployment| Queue::Deployment.key(deployment.name())).collect()
    }

    /// The next requests, which may run at the same time. None means that the resize is done.
    pub fn plan_resizing(
        &self,
        resizing: &mut Resizing,
        now: Timestamp,
    ) -> Result<Vec<Step>, Refusal> {
        let Resizing { group, order, state, end, .. } = resizing;
        if let Some(end) = end {
            return end.clone().map(|()| Vec::new());
        }
        self.plan_external(state, now, |view, plan| self.groups(view)?.plan(group, order, plan))
    }

    /// Records how a step of the resize ended.
    pub fn complete_resizing(
        &mut self,
        resizing: &mut Resizing,
        step: Step,
        outcome: &Result<Reply, ApiError>,
        now: Timestamp,
    ) -> Aftermath {
        let (aftermath, error) = self.complete_external(&mut resizing.state, &step, outcome, now);
        if resizing.end.is_none() {
            resizing.end = resizing.end_after(&step, error);
        }
        aftermath
    }

    fn groups<'a>(&'a self, view: View<'a>) -> Result<Groups<'a>, Refusal> {
        let unavailable = |why: &str| Refusal::Unavailable(why.to_owned());
        if !self.is_ready() {
            return Err(unavailable("the caches are not filled yet"));
        }
        if self.is_relisting() {
            return Err(unavailable("the caches are being filled again after a restore of etcd"));
        }
        let groups =
            self.controller().and_then(|it: &SetController| Groups::new(view, &it.settings));
        groups.ok_or_else(|| unavailable("this controller does not serve the autoscaler"))
    }
}
