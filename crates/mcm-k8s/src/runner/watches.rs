//! Starts and stops watches, and passes on what they see.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use mcm_core::{Plan, Scope, WatchEvent};
use tokio_util::sync::CancellationToken;

use super::{Runner, State};
use crate::api::Watch;

impl Runner {
    /// Must run under the same hold of the lock as the planning, to keep the engine's order.
    pub(super) fn adjust_watches(self: &Arc<Self>, state: &mut State, plan: &mut Plan) {
        for scope in plan.stop_watches.drain(..) {
            if let Some(stop) = state.watches.remove(&scope) {
                stop.cancel();
            }
        }
        for scope in plan.start_watches.drain(..) {
            self.start_watch(state, scope, false);
        }
    }

    /// If a `vital` watch is refused from the start, the process ends.
    pub(super) fn start_watch(self: &Arc<Self>, state: &mut State, scope: Scope, vital: bool) {
        let stop = CancellationToken::new();
        if let Some(earlier) = state.watches.insert(scope.clone(), stop.clone()) {
            earlier.cancel();
        }
        let runner = self.clone();
        self.world.tasks.spawn(async move {
            let Some(connection) = runner.connection(scope.kind()) else {
                return tracing::error!("cannot watch {scope:?} without a target cluster");
            };
            let watch =
                Watch::new(connection, &scope, |event| runner.deliver(&scope, &stop, event));
            if let Some(refusal) = stop.run_until_cancelled(watch.run(vital)).await {
                runner.world.tasks.end_process(refusal.into());
            }
        });
    }

    pub(super) fn deliver(&self, scope: &Scope, stop: &CancellationToken, event: WatchEvent) {
        let mut state = self.lock();
        // Checked under the lock: by now another watch may be feeding a new cache of this scope.
        if stop.is_cancelled() {
            return;
        }
        let keys = state.engine.observe(scope, event);
        let ready = state.engine.is_ready();
        drop(state);
        if ready && !self.ready.swap(true, Ordering::Relaxed) {
            tracing::info!("the caches are filled, and work begins");
        }
        self.wake(keys);
    }
}
