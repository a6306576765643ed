//! The engine's entry points for the autoscaler, whose calls come from outside the work queues.

use jiff::{SignedDuration, Timestamp};
use mcm_api::MachineDeployment;

use super::{NodeGroupError, NodeGroups, ResizeRequest};
use crate::engine::{Engine, Key, Queue, RequestState, StepOutcome, View};
use crate::object::Meta;
use crate::plan::{ApiError, Cause, Reply, Step};
use crate::set_controller::SetController;

/// How often a resize is decided again after another writer changed the deployment first.
const MAX_CONFLICTS: u32 = 8;

/// One resize request of the autoscaler while it is carried out.
///
/// Ask [`Engine::plan_resize`] for steps and report each to [`Engine::complete_resize`], until
/// there are none or the request is refused. A node group takes one request at a time.
pub struct ResizeOperation {
    group: String,
    request: ResizeRequest,
    state: RequestState,
    conflicts: u32,
    result: Option<Result<(), NodeGroupError>>,
}

impl ResizeOperation {
    /// Begins a resize of the node group of this name.
    pub fn new(group: String, request: ResizeRequest) -> Self {
        Self { group, request, state: RequestState::default(), conflicts: 0, result: None }
    }

    pub fn group(&self) -> &str {
        &self.group
    }

    /// The resize's result, if this step ends it. A write is retried only if it surely had no
    /// effect: an increase must not be applied twice.
    fn result_after(
        &mut self,
        step: &Step,
        error: Option<ApiError>,
    ) -> Option<Result<(), NodeGroupError>> {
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
            Cause::InDoubt if !request.is_read() => Some(Err(NodeGroupError::InDoubt(why))),
            _ => Some(Err(NodeGroupError::Unavailable(why))),
        }
    }
}

impl Engine {
    /// Answers a query about the node groups from the caches, which include our own writes.
    pub fn query_node_groups<T>(
        &self,
        now: Timestamp,
        query: impl FnOnce(NodeGroups<'_>) -> Result<T, NodeGroupError>,
    ) -> Result<T, NodeGroupError> {
        query(self.groups(self.view(&RequestState::default(), now))?)
    }

    /// Records the autoscaler's `--max-node-provision-time`, and returns the keys to enqueue.
    pub fn set_provision_time(&mut self, time: SignedDuration) -> Vec<Key> {
        let controller = self.controller_mut::<SetController>();
        if controller.is_none_or(|it| it.provision_time.replace(time) == Some(time)) {
            return Vec::new();
        }
        let deployments = self.store().all::<MachineDeployment>();
        deployments.map(|deployment| Queue::Deployment.key(deployment.name())).collect()
    }

    /// The next requests, which may run at the same time. None means that the resize is done.
    pub fn plan_resize(
        &self,
        resize: &mut ResizeOperation,
        now: Timestamp,
    ) -> Result<Vec<Step>, NodeGroupError> {
        let ResizeOperation { group, request, state, result, .. } = resize;
        if let Some(result) = result {
            return result.clone().map(|()| Vec::new());
        }
        self.plan_external(state, now, |view, plan| self.groups(view)?.plan(group, request, plan))
    }

    /// Records how a step of the resize ended.
    pub fn complete_resize(
        &mut self,
        resize: &mut ResizeOperation,
        step: Step,
        outcome: &Result<Reply, ApiError>,
        now: Timestamp,
    ) -> StepOutcome {
        let (step_outcome, error) = self.complete_external(&mut resize.state, &step, outcome, now);
        if resize.result.is_none() {
            resize.result = resize.result_after(&step, error);
        }
        step_outcome
    }

    fn groups<'a>(&'a self, view: View<'a>) -> Result<NodeGroups<'a>, NodeGroupError> {
        let unavailable = |why: &str| NodeGroupError::Unavailable(why.to_owned());
        if !self.is_ready() {
            return Err(unavailable("the caches have not synced yet"));
        }
        if self.is_relisting() {
            return Err(unavailable("the caches are being relisted after a restore of etcd"));
        }
        let groups = self.controller().and_then(|SetController { settings, .. }| {
            Some(NodeGroups { view, settings, timeouts: settings.autoscaler? })
        });
        groups.ok_or_else(|| unavailable("this controller does not serve the autoscaler"))
    }
}
