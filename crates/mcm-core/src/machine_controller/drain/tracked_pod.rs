//! One pod of a graceful drain: when its eviction is repeated, and how long its end is awaited.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};

use super::claims::{Claims, MoveState, VolumeMove};
use super::wait_reasons::WaitReasons;
use super::{Blocker, budget, pods};
use crate::domain::workload;
use crate::machine_controller::context::ReconcileContext;
use crate::machine_controller::retry::SHORT;
use crate::object::time::{after, seconds};
use crate::object::{Kind, Pod, Scope};
use crate::plan::{ApiError, CONTINUE, Cause, Detail, Event, Flow, Step, stop_if};

const EVICTION_INTERVAL: SignedDuration = seconds(20);
/// How long a pod may take beyond its grace period before that counts as a failure.
const TERMINATION_MARGIN: SignedDuration = seconds(30);

pub(super) struct TrackedPod {
    pub(super) pod: Arc<Pod>,
    pub(super) state: EvictionState,
    /// How often a budget has refused the eviction. Misconfigured budgets do not count.
    refusals: u32,
    /// When the first eviction was answered.
    pub(super) first_answer: Option<Timestamp>,
    pub(super) gone: bool,
    /// Set when a pod with claims is first seen terminating.
    volumes: Option<VolumeMove>,
    pub(super) volumes_done: bool,
}

pub(super) enum EvictionState {
    NotAsked,
    Refused { at: Timestamp, counted: bool },
    Errored { at: Timestamp, error: ApiError },
    Terminating { since: Timestamp },
}

/// The budgets that select a pod. `None` until their watch has started.
fn budgets_of(ctx: &mut ReconcileContext<'_>, pod: &Pod) -> Option<Vec<budget::MatchingBudget>> {
    let scope = Scope::All(Kind::PodDisruptionBudget);
    let budgets = ctx.view.store.watched(&scope).map(|all| budget::selecting(all, pod));
    ctx.plan.watch(scope);
    budgets
}

impl TrackedPod {
    pub(super) fn new(pod: &Arc<Pod>) -> Self {
        Self {
            pod: Arc::clone(pod),
            state: EvictionState::NotAsked,
            refusals: 0,
            first_answer: None,
            gone: false,
            volumes: None,
            volumes_done: pods::claims(pod).next().is_none(),
        }
    }

    pub(super) fn has_claims(&self) -> bool {
        pods::claims(&self.pod).next().is_some()
    }

    /// Whether an unanswered eviction may have been accepted, which the watch would soon show.
    pub(super) fn is_in_doubt(&self, ctx: &mut ReconcileContext<'_>) -> bool {
        let EvictionState::Errored { at, error } = &self.state else { return false };
        error.cause == Cause::InDoubt && error.detail.is_none() && !ctx.has_lasted(*at, SHORT)
    }

    /// The next eviction if one is due, or a deletion once the allowed refusals are used up.
    pub(super) fn next_step(
        &mut self,
        ctx: &mut ReconcileContext<'_>,
        reasons: &mut WaitReasons,
    ) -> Option<Step> {
        let pod = self.pod.as_ref();
        let asked = self.first_answer.unwrap_or(ctx.now);
        let mut exhausted = self.refusals >= ctx.limits.evictions;
        let due = match &mut self.state {
            EvictionState::NotAsked => true,
            EvictionState::Terminating { .. } => false,
            EvictionState::Errored { at, error }
                if error.detail == Some(Detail::SeveralBudgets) =>
            {
                let budgets = budgets_of(ctx, pod);
                if budgets.is_some() || ctx.has_lasted(asked, SHORT) {
                    reasons.selected_twice(pod, &budgets.unwrap_or_default());
                }
                ctx.has_lasted(*at, EVICTION_INTERVAL)
            }
            EvictionState::Errored { at, error }
                if error.detail == Some(Detail::NamespaceTerminating) =>
            {
                let name = workload::full_name(pod);
                reasons.temporary.get_or_insert(format!(
                    "The drain waits for pod {name} to go with its namespace, which is being deleted"
                ));
                ctx.has_lasted(*at, EVICTION_INTERVAL)
            }
            EvictionState::Errored { at, error } => {
                if error.cause != Cause::Conflict {
                    reasons.failure.get_or_insert(Blocker::request_failed(error));
                }
                // A pod with claims waits longer, so that the others get its slot in between.
                let has_claims = pods::claims(pod).next().is_some();
                ctx.has_lasted(*at, if has_claims { EVICTION_INTERVAL } else { SHORT })
            }
            EvictionState::Refused { at, counted } => {
                exhausted = false;
                if let Some(budgets) = budgets_of(ctx, pod) {
                    let budget = budgets.first();
                    let misconfigured = budget.is_some_and(|budget| budget.misconfigured);
                    if !std::mem::replace(counted, true) && !misconfigured {
                        self.refusals += 1;
                    }
                    exhausted = !misconfigured && self.refusals >= ctx.limits.evictions;
                    reasons.refused(pod, budget);
                } else if ctx.has_lasted(asked, SHORT) {
                    reasons.refused(pod, None);
                }
                ctx.has_lasted(*at, EVICTION_INTERVAL)
            }
        };
        due.then(|| {
            if !exhausted {
                return Step::evict(pod);
            }
            let (name, count) = (workload::full_name(pod), self.refusals);
            let evictions = if count == 1 { "eviction" } else { "evictions" };
            let message = format!("Deleted pod {name} after {count} refused {evictions}");
            Step::delete_at_once(pod).then(Event::warning(ctx.machine, "DrainForced", message))
        })
    }

    /// Stops while the pod exists and is within its grace period.
    pub(super) fn await_exit(
        &self,
        ctx: &mut ReconcileContext<'_>,
        since: Timestamp,
        reasons: &mut WaitReasons,
    ) -> Flow {
        if self.gone {
            return CONTINUE;
        }
        let name = workload::full_name(&self.pod);
        let allowed = pods::grace_period(&self.pod).min(ctx.limits.drain);
        let is_late = ctx.has_lasted(since, allowed.saturating_add(TERMINATION_MARGIN));
        // Without a live Node this is no failure: a dead Node returns or has its drain forced, and
        // Kubernetes collects the pods of a deleted one.
        if is_late && ctx.node.is_some() && ctx.drain_times().dead_since().is_none() {
            let cause = format!("pod {name} is still there after its grace period");
            reasons.failure.get_or_insert(Blocker::failed(&cause));
        } else {
            reasons.awaited.push(format!("pod {name} to end"));
        }
        stop_if(!is_late)
    }

    pub(super) fn follow_volumes(
        &mut self,
        ctx: &mut ReconcileContext<'_>,
        claims: &mut Claims,
        since: Timestamp,
        reasons: &mut WaitReasons,
    ) -> MoveState {
        if self.volumes_done {
            return MoveState::Done;
        }
        if self.volumes.is_none() {
            let allowed =
                pods::grace_period(&self.pod).saturating_add(ctx.settings.volume_detach_timeout);
            self.volumes =
                claims.volumes(ctx, &self.pod).map(|v| VolumeMove::new(v, after(since, allowed)));
        }
        let state =
            self.volumes.as_mut().map_or(MoveState::Detaching, |moving| moving.follow(ctx, claims));
        let name = workload::full_name(&self.pod);
        match state {
            MoveState::Detaching => {
                reasons.awaited.push(format!("the volumes of {name} to detach"))
            }
            MoveState::Reattaching => {
                reasons.awaited.push(format!("the volumes of {name} to attach elsewhere"));
            }
            MoveState::DetachTimedOut | MoveState::Done => self.volumes_done = true,
        }
        state
    }
}
