//! Lets a caller outside the work queues, such as the autoscaler's service, decide over the caches.

use std::any::Any;

use jiff::Timestamp;

use super::{Controller, Engine, RequestState, StepOutcome, View, outcome, refresh_outdated};
use crate::plan::{ApiError, Plan, Reply, Step};
use crate::store::Store;

impl Engine {
    pub(crate) fn store(&self) -> &Store {
        &self.store
    }

    /// `None` if the engine runs another controller.
    pub(crate) fn controller<C: Controller>(&self) -> Option<&C> {
        (&*self.controller as &dyn Any).downcast_ref()
    }

    pub(crate) fn controller_mut<C: Controller>(&mut self) -> Option<&mut C> {
        (&mut *self.controller as &mut dyn Any).downcast_mut()
    }

    /// The view has no entropy, so a caller must not create objects or tokens from it.
    pub(crate) fn view<'a>(&'a self, state: &'a RequestState, now: Timestamp) -> View<'a> {
        let Self { store, freshness, .. } = self;
        View { store, now, entropy: &[0; 32], requests: state, freshness, turns: None }
    }

    /// Like [`Engine::plan`], with `decide` in the place of the controller.
    pub(crate) fn plan_external<E>(
        &self,
        state: &mut RequestState,
        now: Timestamp,
        decide: impl FnOnce(View<'_>, &mut Plan) -> Result<(), E>,
    ) -> Result<Vec<Step>, E> {
        state.begin_round(now);
        let mut plan = refresh_outdated(&self.store, state);
        if plan.steps.is_empty() {
            decide(self.view(state, now), &mut plan)?;
        }
        self.record_cache_state(&mut plan);
        Ok(plan.steps)
    }

    /// Like [`Engine::complete`]. It also returns the request's error, which includes a reply that
    /// was rejected as being from before a restore of etcd.
    pub(crate) fn complete_external(
        &mut self,
        state: &mut RequestState,
        step: &Step,
        outcome: &Result<Reply, ApiError>,
        now: Timestamp,
    ) -> (StepOutcome, Option<ApiError>) {
        let mut enqueue = Vec::new();
        let rejected = self.reject_after_restore(step, outcome, &mut enqueue);
        let outcome = rejected.as_ref().unwrap_or(outcome);
        let changes = outcome::apply(&mut self.store, state, step, outcome, now);
        let notices = if outcome.is_ok() { step.on_success.clone() } else { Vec::new() };
        enqueue.extend(self.enqueue_for(&changes));
        (StepOutcome { enqueue, notices }, outcome.as_ref().err().cloned())
    }
}
