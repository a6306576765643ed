//! Evicts pods within their disruption budgets: those with claims in turn, all others at once.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::Pod;

use super::claims::{Claims, Move, MoveState};
use super::obstacles::Obstacles;
use super::{Occasion, Progress, Stall, budget, pods};
use crate::machines::pass::Pass;
use crate::machines::retry::SHORT;
use crate::meta::Meta;
use crate::notice::Event;
use crate::object::Kind;
use crate::plan::Step;
use crate::request::{ApiError, Cause, Reply, Request, Scope, Verb};
use crate::time::{after, seconds};

const EVICTION_INTERVAL: SignedDuration = seconds(20);
/// What a pod may take beyond its grace period.
const TERMINATION_MARGIN: SignedDuration = seconds(30);

#[derive(Default)]
pub(super) struct Graceful {
    /// By UID. Until there is one, the Node's pods are listed and not watched.
    evictees: BTreeMap<String, Evictee>,
    pub(super) claims: Claims,
    detach_timed_out: Option<Timestamp>,
}

struct Evictee {
    pod: Arc<Pod>,
    state: State,
    /// Refusals by a budget that waiting could have satisfied.
    refusals: u32,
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
        pass: &mut Pass<'_>,
        occasion: &Occasion<'_>,
        started: Timestamp,
    ) -> Progress {
        let mut obstacles = Obstacles::default();
        let scope = Scope::PodsOn(occasion.node.to_owned());
        if !self.evictees.is_empty() {
            pass.plan.watch(scope.clone());
            if let Some(watched) = pass.view.cluster.watched(&scope) {
                self.track(&pods::evictable(watched.all()), pass.now);
            }
            self.evict(pass, &mut obstacles);
        }
        if self.detach_timed_out.is_some_and(|at| !pass.has_lasted(at, SHORT)) {
            obstacles.failure =
                Some(Stall::failed("timeout while waiting for PVs to detach from node"));
        } else if self.evictees.values().all(|evictee| evictee.gone && evictee.volumes_done) {
            // Only a list made now shows a pod that was bound just before the fence.
            match pods::list(pass, occasion.node) {
                Ok(Some(pods)) if pods.is_empty() => return Progress::Done { forced: false },
                Ok(Some(pods)) if self.evictees.is_empty() => {
                    self.track(&pods, pass.now);
                    return self.advance(pass, occasion, started);
                }
                Ok(Some(_)) => pass.plan.wake_at(after(pass.now, SHORT)),
                Ok(None) => {}
                Err(stall) => return Progress::Stalled(stall),
            }
        }
        obstacles.tell(pass, occasion, started)
    }

    fn track(&mut self, present: &[&Arc<Pod>], now: Timestamp) {
        self.evictees.values_mut().for_each(|evictee| evictee.gone = true);
        for pod in present {
            let evictee = self.evictees.entry(pod.id().to_owned()).or_insert_with(|| {
                self.claims.register(pod);
                Evictee {
                    pod: Arc::clone(pod),
                    state: State::Untouched,
                    refusals: 0,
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
        // A pod that went without our doing leaves nothing to wait for.
        for evictee in self.evictees.values_mut().filter(|evictee| evictee.gone) {
            evictee.volumes_done |= !matches!(evictee.state, State::Leaving { .. });
        }
    }

    fn evict(&mut self, pass: &mut Pass<'_>, obstacles: &mut Obstacles) {
        let mut open: Vec<_> =
            self.evictees.values_mut().filter(|e| !(e.gone && e.volumes_done)).collect();
        open.sort_by_cached_key(|e| (Reverse(pods::priority(&e.pod)), pods::full_name(&e.pod)));

        let mut turns = pass.settings.volume_eviction_concurrency.max(1);
        let mut due = Vec::new();
        for evictee in open {
            let has_claims = pods::claims(&evictee.pod).next().is_some();
            let has_turn = match evictee.state {
                State::Leaving { since } => {
                    let moving = evictee.follow_volumes(pass, &mut self.claims, since, obstacles);
                    if moving == MoveState::DetachTimedOut {
                        self.detach_timed_out = Some(pass.now);
                    }
                    evictee.await_exit(pass, since, obstacles) || !evictee.volumes_done
                }
                _ => {
                    // An eviction without an answer may have been accepted, as the watch soon shows.
                    let in_doubt = match &evictee.state {
                        State::Errored { at, error } if error.cause == Cause::InDoubt => {
                            !pass.has_lasted(*at, SHORT)
                        }
                        _ => false,
                    };
                    match evictee.next_step(pass, obstacles) {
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
                if self.claims.volumes(pass, pod).is_none() {
                    continue;
                }
            }
            pass.plan.push([step]);
        }
        let kinds = [Kind::PersistentVolumeClaim, Kind::PersistentVolume];
        if let Some(error) = kinds.into_iter().find_map(|kind| pass.view.failure(Verb::Get, kind)) {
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
        evictee.state = match outcome {
            Ok(_) => State::Leaving { since: at },
            Err(error) if error.cause == Cause::NotFound => State::Leaving { since: at },
            // An overloaded API server also answers 429, and must not use up the pod's attempts.
            Err(error)
                if error.cause == Cause::TooManyRequests
                    && error.message.contains("disruption budget") =>
            {
                State::Refused { at, counted: false }
            }
            Err(error) => State::Errored { at, error: error.clone() },
        };
    }
}

impl Evictee {
    /// The eviction, or the deletion that ends the attempts, if one is due.
    fn next_step(&mut self, pass: &mut Pass<'_>, obstacles: &mut Obstacles) -> Option<Step> {
        let pod = self.pod.as_ref();
        let mut exhausted = self.refusals >= pass.limits.evictions;
        let due = match &mut self.state {
            State::Untouched => true,
            State::Leaving { .. } => false,
            State::Errored { at, error } => {
                if error.cause != Cause::Conflict {
                    obstacles.failure.get_or_insert(Stall::request_failed(error));
                }
                // A pod with claims lets the others have their turn in between.
                let has_claims = pods::claims(pod).next().is_some();
                pass.has_lasted(*at, if has_claims { EVICTION_INTERVAL } else { SHORT })
            }
            State::Refused { at, counted } => {
                let scope = Scope::All(Kind::PodDisruptionBudget);
                let budget =
                    pass.view.cluster.watched(&scope).map(|all| budget::selecting(all, pod));
                pass.plan.watch(scope);
                exhausted = false;
                if let Some(budget) = budget {
                    let misconfigured = budget.as_ref().is_some_and(|budget| budget.misconfigured);
                    if !std::mem::replace(counted, true) && !misconfigured {
                        self.refusals += 1;
                    }
                    exhausted = !misconfigured && self.refusals >= pass.limits.evictions;
                    obstacles.refused(pod, budget);
                }
                pass.has_lasted(*at, EVICTION_INTERVAL)
            }
        };
        due.then(|| {
            if !exhausted {
                return Step::evict(pod);
            }
            let (name, count) = (pods::full_name(pod), self.refusals);
            let message = format!("Deleted pod {name} after {count} refused eviction(s)");
            Step::delete_at_once(pod).then(Event::warning(pass.machine, "DrainForced", message))
        })
    }

    /// True while the pod is there and has time left.
    fn await_exit(&self, pass: &mut Pass<'_>, since: Timestamp, obstacles: &mut Obstacles) -> bool {
        if self.gone {
            return false;
        }
        let name = pods::full_name(&self.pod);
        let allowed = pods::grace_period(&self.pod).min(pass.limits.drain);
        if pass.has_lasted(since, allowed.saturating_add(TERMINATION_MARGIN)) {
            let cause = format!("pod {name} is still there after its grace period");
            obstacles.failure.get_or_insert(Stall::failed(&cause));
            return false;
        }
        obstacles.awaited.push(format!("pod {name} to end"));
        true
    }

    fn follow_volumes(
        &mut self,
        pass: &mut Pass<'_>,
        claims: &mut Claims,
        since: Timestamp,
        obstacles: &mut Obstacles,
    ) -> MoveState {
        if self.volumes_done {
            return MoveState::Over;
        }
        if self.volumes.is_none() {
            let allowed =
                pods::grace_period(&self.pod).saturating_add(pass.settings.volume_detach_timeout);
            self.volumes =
                claims.volumes(pass, &self.pod).map(|v| Move::new(v, after(since, allowed)));
        }
        let state =
            self.volumes.as_mut().map_or(MoveState::Detaching, |moving| moving.follow(pass));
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
