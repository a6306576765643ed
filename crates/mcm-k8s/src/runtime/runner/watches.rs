//! Starts and stops watches, and passes on what they see.

use std::sync::Arc;

use mcm_core::{Kind, Plan, Scope, WatchEvent};
use tokio_util::sync::CancellationToken;

use super::{Runner, RunnerState};
use crate::client::{ListEnd, ListWatch, RestoreChecks};

impl Runner {
    /// Must run without releasing the lock after planning, so that watches start and stop in the
    /// order planned. `listed` is a list that the previous plan of the same key has made.
    pub(super) fn adjust_watches(
        self: &Arc<Self>,
        state: &mut RunnerState,
        plan: &mut Plan,
        mut listed: Option<ListEnd>,
    ) {
        for scope in plan.stop_watches.drain(..) {
            if let Some(stop) = state.watches.remove(&scope) {
                stop.cancel();
            }
        }
        for scope in plan.start_watches.drain(..) {
            let listed = listed.take_if(|it| it.scope == scope);
            self.start_watch(state, scope, listed, false);
        }
    }

    /// If a `required` watch is refused from the start, the process ends.
    pub(super) fn start_watch(
        self: &Arc<Self>,
        state: &mut RunnerState,
        scope: Scope,
        listed: Option<ListEnd>,
        required: bool,
    ) {
        let stop = CancellationToken::new();
        if let Some(earlier) = state.watches.insert(scope.clone(), stop.clone()) {
            earlier.cancel();
        }
        let checks = match scope.kind() {
            _ if !state.engine.watches().contains(&scope) => RestoreChecks::None,
            Kind::Machine | Kind::Node => RestoreChecks::AtEachRenewal,
            _ => RestoreChecks::AtEachList,
        };
        let runner = self.clone();
        self.ctx.tasks.spawn(async move {
            let Some(connection) = runner.connection(scope.kind()) else {
                return tracing::error!("cannot watch {scope:?} without a target cluster");
            };
            let watch =
                ListWatch::new(connection, &scope, |event| runner.deliver(&scope, &stop, event));
            let mut watch = watch.with_checks(checks);
            listed.into_iter().for_each(|list| watch.continue_from(list));
            if let Some(refusal) = stop.run_until_cancelled(watch.run(required)).await {
                runner.ctx.tasks.end_process(refusal.into());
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
        self.unlock_and_enqueue(state, keys);
    }

    /// Makes the engine relist everything, because resource versions were seen to go back.
    pub(crate) fn suspect_restore(&self) {
        let mut state = self.lock();
        let keys = state.engine.suspect_restore();
        self.unlock_and_enqueue(state, keys);
    }
}
