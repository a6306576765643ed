//! Evicts pods within their disruption budgets: those with claims in turn, all others at once.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::Pod;

use super::claims::{Claims, Move, MoveState};
use super::record::Residents;
use super::wait_reasons::Obstacles;
use super::{Occasion, Progress, Stall, budget, pods};
use crate::machine_controller::context::ReconcileContext;
use crate::machine_controller::drain_purpose::Fence;
use crate::machine_controller::retry::SHORT;
use crate::object::time::{after, seconds, stamp};
use crate::object::{Kind, Meta, Object, Scope};
use crate::plan::{
    ApiError, CONTINUE, Cause, Detail, Event, Flow, Reply, Request, STOP, Step, Verb, stop_if,
};

const EVICTION_INTERVAL: SignedDuration = seconds(20);
/// What a pod may take beyond its grace period.
const TERMINATION_MARGIN: SignedDuration = seconds(30);

#[derive(Default)]
pub(super) struct Graceful {
    /// By UID. Until there is one, the Node's pods are listed and not watched.
    evictees: BTreeMap<String, Evictee>,
    /// Known from the first list after the fence.
    residents: Option<Residents>,
    pub(super) claims: Claims,
    detach_timed_out: Option<Timestamp>,
}

struct Evictee {
    pod: Arc<Pod>,
    state: State,
    /// Refusals by a budget that waiting could have satisfied.
    refusals: u32,
    /// When the first eviction was answered.
    first_answer: Option<Timestamp>,
    gone: bool,
    /// Set when a pod with claims is first seen to be leaving.
    volumes: Option<Move>,
    volumes_done: bool,
}

enum State {
    Untouched,
    Refused { at: Timestamp, counted: bool },
    Errored { at: Timestamp, error: ApiError },
    Leaving { since: Timestamp },
}

impl Graceful {
    pub(super) fn advance(
        &mut self,
        ctx: &mut ReconcileContext<'_>,
        occasion: &Occasion<'_>,
        first_try: &mut Option<Timestamp>,
    ) -> Progress {
        let mut obstacles = Obstacles::default();
        let scope = Scope::PodsOn(occasion.node.to_owned());
        if !self.evictees.is_empty() {
            ctx.plan.watch(scope.clone());
        }
        if self.residents.is_none() {
            match pods::list(ctx, occasion.node) {
                Ok(Some(listed)) => {
                    self.residents = Some(Residents::find(ctx.node, occasion.fence, listed));
                }
                Ok(None) => return Progress::Working,
                Err(stall) => return Progress::Stalled(stall),
            }
        }
        if !self.evictees.is_empty() {
            if let Some(watched) = ctx.view.store.watched(&scope) {
                let watched = Vec::from_iter(watched.all());
                self.observe(ctx, occasion.fence, &watched, &mut obstacles);
            }
            self.evict(ctx, &mut obstacles);
            // A pod whose claims cannot be read has not been asked to leave.
            if ctx.plan.steps.iter().any(|step| step.request().verb() == Verb::Evict)
                || self.evictees.values().any(|it| !matches!(it.state, State::Untouched))
            {
                first_try.get_or_insert(stamp(ctx.now).0);
            }
        }
        if self.detach_timed_out.is_some_and(|at| !ctx.has_lasted(at, SHORT)) {
            obstacles.failure =
                Some(Stall::failed("timeout while waiting for PVs to detach from node"));
        } else if self.evictees.values().all(|evictee| evictee.gone && evictee.volumes_done) {
            // Only a list made now shows a pod that was bound just before the fence.
            match pods::list(ctx, occasion.node) {
                Ok(Some(listed)) => {
                    let listed = Vec::from_iter(listed);
                    let (left, stored) = self.left(ctx, occasion.fence, &listed, &mut obstacles);
                    if left.is_empty() && stored.is_continue() {
                        return Progress::Done { forced: false };
                    } else if !left.is_empty() && self.evictees.is_empty() {
                        self.track(&left, &listed, ctx.now);
                        return self.advance(ctx, occasion, first_try);
                    }
                    ctx.plan.requeue_at(after(ctx.now, SHORT));
                }
                Ok(None) => {}
                Err(stall) => return Progress::Stalled(stall),
            }
        }
        obstacles.tell(ctx, first_try.unwrap_or(ctx.now))
    }

    /// For when the fence is found open: whatever has come meanwhile is to be evicted.
    pub(super) fn forget_residents(&mut self) {
        self.residents = None;
    }

    fn observe(
        &mut self,
        ctx: &mut ReconcileContext<'_>,
        fence: Fence,
        watched: &[&Object],
        obstacles: &mut Obstacles,
    ) {
        // One latecomer may have raced with the fence. If its successor comes too, they ignore it.
        if let Some(residents) = &mut self.residents {
            let owner = |pod: &Pod| pod.controller().map(|owner| owner.uid.clone());
            let has_left = |it: &&Evictee| matches!(it.state, State::Leaving { .. });
            let late = self.evictees.values().filter(|it| !residents.includes(&it.pod));
            let owners: Vec<_> = late.filter(has_left).filter_map(|it| owner(&it.pod)).collect();
            for pod in pods::workload(watched.iter().copied()) {
                if !self.evictees.contains_key(pod.id())
                    && owner(pod).is_some_and(|owner| owners.contains(&owner))
                {
                    residents.spare_successors(pod);
                }
            }
        }
        let (left, _) = self.left(ctx, fence, watched, obstacles);
        self.track(&left, watched, ctx.now);
    }

    /// The pods that have yet to go, and whether the Node's record lets others see it that way.
    fn left<'a>(
        &self,
        ctx: &mut ReconcileContext<'_>,
        fence: Fence,
        all: &[&'a Object],
        obstacles: &mut Obstacles,
    ) -> (Vec<&'a Arc<Pod>>, Flow) {
        let mut left = pods::to_remove(ctx.node, all.iter().copied());
        let Some(residents) = &self.residents else { return (left, CONTINUE) };
        let stored = residents.store(ctx, fence, &left).unwrap_or_else(|stall| {
            obstacles.failure.get_or_insert(stall);
            STOP
        });
        left.retain(|pod| residents.covers(pod, fence));
        (left, stored)
    }

    fn track(&mut self, present: &[&Arc<Pod>], all: &[&Object], now: Timestamp) {
        self.evictees.values_mut().for_each(|evictee| evictee.gone = true);
        for pod in present {
            let evictee = self.evictees.entry(pod.id().to_owned()).or_insert_with(|| {
                self.claims.register(pod);
                Evictee {
                    pod: Arc::clone(pod),
                    state: State::Untouched,
                    refusals: 0,
                    first_answer: None,
                    gone: false,
                    volumes: None,
                    volumes_done: pods::claims(pod).next().is_none(),
                }
            });
            evictee.gone = false;
            evictee.pod = Arc::clone(pod);
            if pod.is_deleting() && !matches!(evictee.state, State::Leaving { .. }) {
                evictee.state = State::Leaving { since: now };
            }
        }
        for pod in all.iter().filter_map(|object| object.get::<Pod>()) {
            if !pods::has_ended(pod) && self.evictees.get(pod.id()).is_none_or(|it| it.gone) {
                self.claims.keep_attached(pod);
            }
        }
        // A pod that went without our doing leaves nothing to wait for.
        for evictee in self.evictees.values_mut().filter(|evictee| evictee.gone) {
            evictee.volumes_done |= !matches!(evictee.state, State::Leaving { .. });
        }
    }

    fn evict(&mut self, ctx: &mut ReconcileContext<'_>, obstacles: &mut Obstacles) {
        let mut open: Vec<_> =
            self.evictees.values_mut().filter(|e| !(e.gone && e.volumes_done)).collect();
        open.sort_by_cached_key(|e| (Reverse(pods::priority(&e.pod)), pods::full_name(&e.pod)));

        let mut turns = ctx.settings.volume_eviction_concurrency.max(1);
        let mut due = Vec::new();
        for evictee in open {
            let has_claims = pods::claims(&evictee.pod).next().is_some();
            let has_turn = match evictee.state {
                State::Leaving { since } => {
                    let moving = evictee.follow_volumes(ctx, &mut self.claims, since, obstacles);
                    if moving == MoveState::DetachTimedOut {
                        self.detach_timed_out = Some(ctx.now);
                    }
                    evictee.await_exit(ctx, since, obstacles).is_break() || !evictee.volumes_done
                }
                _ => {
                    // An eviction without an answer may have been accepted, as the watch soon shows.
                    let in_doubt = match &evictee.state {
                        State::Errored { at, error }
                            if error.cause == Cause::InDoubt && error.detail.is_none() =>
                        {
                            !ctx.has_lasted(*at, SHORT)
                        }
                        _ => false,
                    };
                    match evictee.next_step(ctx, obstacles) {
                        Some(step) => {
                            let tried = matches!(evictee.state, State::Errored { .. });
                            due.push((step, has_claims.then_some(&evictee.pod), tried));
                            false
                        }
                        None => in_doubt,
                    }
                }
            };
            turns = turns.saturating_sub(usize::from(has_claims && has_turn));
        }
        // Pods that keep failing must not take every turn from those that were never asked.
        due.sort_by_key(|(_, _, tried)| *tried);
        for (step, with_claims, _) in due {
            if let Some(pod) = with_claims {
                let Some(left) = turns.checked_sub(1) else { continue };
                turns = left;
                // The claims may go with the pod, so they are followed first.
                if self.claims.volumes(ctx, pod).is_none() {
                    continue;
                }
            }
            ctx.plan.push([step]);
        }
        let kinds = [Kind::PersistentVolumeClaim, Kind::PersistentVolume];
        if let Some(error) = kinds.into_iter().find_map(|kind| ctx.view.failure(Verb::Get, kind)) {
            obstacles.failure.get_or_insert(Stall::request_failed(error));
        }
    }

    pub(super) fn completed(
        &mut self,
        request: &Request,
        outcome: &Result<Reply, ApiError>,
        at: Timestamp,
    ) {
        let Some(evictee) = request.victim().and_then(|uid| self.evictees.get_mut(uid)) else {
            return;
        };
        evictee.first_answer.get_or_insert(at);
        evictee.state = match outcome {
            Ok(_) => State::Leaving { since: at },
            Err(error) if error.cause == Cause::NotFound => State::Leaving { since: at },
            // An overloaded API server and some webhooks also answer 429, and use up no attempts.
            Err(error) if error.detail == Some(Detail::DisruptionBudget) => {
                State::Refused { at, counted: false }
            }
            Err(error) => State::Errored { at, error: error.clone() },
        };
    }
}

/// The budgets that select a pod. `None` until their watch has started.
fn budgets_of(ctx: &mut ReconcileContext<'_>, pod: &Pod) -> Option<Vec<budget::Budget>> {
    let scope = Scope::All(Kind::PodDisruptionBudget);
    let budgets = ctx.view.store.watched(&scope).map(|all| budget::selecting(all, pod));
    ctx.plan.watch(scope);
    budgets
}

impl Evictee {
    /// The eviction, or the deletion that ends the attempts, if one is due.
    fn next_step(
        &mut self,
        ctx: &mut ReconcileContext<'_>,
        obstacles: &mut Obstacles,
    ) -> Option<Step> {
        let pod = self.pod.as_ref();
        let asked = self.first_answer.unwrap_or(ctx.now);
        let mut exhausted = self.refusals >= ctx.limits.evictions;
        let due = match &mut self.state {
            State::Untouched => true,
            State::Leaving { .. } => false,
            State::Errored { at, error } if error.detail == Some(Detail::SeveralBudgets) => {
                let budgets = budgets_of(ctx, pod);
                if budgets.is_some() || ctx.has_lasted(asked, SHORT) {
                    obstacles.selected_twice(pod, &budgets.unwrap_or_default());
                }
                ctx.has_lasted(*at, EVICTION_INTERVAL)
            }
            State::Errored { at, error } if error.detail == Some(Detail::NamespaceTerminating) => {
                let name = pods::full_name(pod);
                obstacles.passing.get_or_insert(format!(
                    "The drain waits for pod {name} to go with its namespace, which is being deleted"
                ));
                ctx.has_lasted(*at, EVICTION_INTERVAL)
            }
            State::Errored { at, error } => {
                if error.cause != Cause::Conflict {
                    obstacles.failure.get_or_insert(Stall::request_failed(error));
                }
                // A pod with claims lets the others have their turn in between.
                let has_claims = pods::claims(pod).next().is_some();
                ctx.has_lasted(*at, if has_claims { EVICTION_INTERVAL } else { SHORT })
            }
            State::Refused { at, counted } => {
                exhausted = false;
                if let Some(budgets) = budgets_of(ctx, pod) {
                    let budget = budgets.first();
                    let misconfigured = budget.is_some_and(|budget| budget.misconfigured);
                    if !std::mem::replace(counted, true) && !misconfigured {
                        self.refusals += 1;
                    }
                    exhausted = !misconfigured && self.refusals >= ctx.limits.evictions;
                    obstacles.refused(pod, budget);
                } else if ctx.has_lasted(asked, SHORT) {
                    obstacles.refused(pod, None);
                }
                ctx.has_lasted(*at, EVICTION_INTERVAL)
            }
        };
        due.then(|| {
            if !exhausted {
                return Step::evict(pod);
            }
            let (name, count) = (pods::full_name(pod), self.refusals);
            let message = format!("Deleted pod {name} after {count} refused eviction(s)");
            Step::delete_at_once(pod).then(Event::warning(ctx.machine, "DrainForced", message))
        })
    }

    /// True while the pod is there and has time left.
    fn await_exit(
        &self,
        ctx: &mut ReconcileContext<'_>,
        since: Timestamp,
        obstacles: &mut Obstacles,
    ) -> Flow {
        if self.gone {
            return CONTINUE;
        }
        let name = pods::full_name(&self.pod);
        let allowed = pods::grace_period(&self.pod).min(ctx.limits.drain);
        let is_late = ctx.has_lasted(since, allowed.saturating_add(TERMINATION_MARGIN));
        // A Node that is down returns or has its drain forced, and Kubernetes collects the pods of
        // one that is gone. So nobody needs to act.
        if is_late && ctx.node.is_some() && ctx.drain_times().dead_since().is_none() {
            let cause = format!("pod {name} is still there after its grace period");
            obstacles.failure.get_or_insert(Stall::failed(&cause));
        } else {
            obstacles.awaited.push(format!("pod {name} to end"));
        }
        stop_if(!is_late)
    }

    fn follow_volumes(
        &mut self,
        ctx: &mut ReconcileContext<'_>,
        claims: &mut Claims,
        since: Timestamp,
        obstacles: &mut Obstacles,
    ) -> MoveState {
        if self.volumes_done {
            return MoveState::Over;
        }
        if self.volumes.is_none() {
            let allowed =
                pods::grace_period(&self.pod).saturating_add(ctx.settings.volume_detach_timeout);
            self.volumes =
                claims.volumes(ctx, &self.pod).map(|v| Move::new(v, after(since, allowed)));
        }
        let state =
            self.volumes.as_mut().map_or(MoveState::Detaching, |moving| moving.follow(ctx, claims));
        let name = pods::full_name(&self.pod);
        match state {
            MoveState::Detaching => {
                obstacles.awaited.push(format!("the volumes of {name} to detach"))
            }
            MoveState::Reattaching => {
                obstacles.awaited.push(format!("the volumes of {name} to attach elsewhere"));
            }
            MoveState::DetachTimedOut | MoveState::Over => self.volumes_done = true,
        }
        state
    }
}
