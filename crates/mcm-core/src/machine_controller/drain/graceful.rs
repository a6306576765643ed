//! Evicts pods within their disruption budgets, wave by wave. Within a wave, pods with
//! PersistentVolumeClaims go a few at a time, and all others at once.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;

use super::claims::{Claims, MoveState};
use super::record::DrainRecord;
use super::tracked_pod::{EvictionState, TrackedPod};
use super::wait_reasons::WaitReasons;
use super::{Blocker, DrainSpec, Progress, last_call, pods};
use crate::domain::drain_rules::{DrainRule, Wave};
use crate::domain::workload;
use crate::machine_controller::context::ReconcileContext;
use crate::machine_controller::drain_purpose::DrainPurpose;
use crate::machine_controller::retry::SHORT;
use crate::object::time::{after, stamp};
use crate::object::{Kind, Meta, Object, Pod, Scope};
use crate::plan::{ApiError, CONTINUE, Cause, Completion, Detail, Flow, STOP, Verb};

#[derive(Default)]
pub(super) struct GracefulDrain {
    /// The pods to evict, by UID. While this is empty, the Node's pods are listed and not watched.
    tracked: BTreeMap<String, TrackedPod>,
    /// Set from the first list of pods after the Node was closed.
    record: Option<DrainRecord>,
    pub(super) claims: Claims,
    detach_timed_out: Option<Timestamp>,
    /// Some pods have not had their turn, and get it in the last call at the latest.
    pub(super) awaits_last_call: bool,
}

impl GracefulDrain {
    /// Plans the evictions that are due, until the Node is seen to be empty.
    pub(super) fn run(
        &mut self,
        ctx: &mut ReconcileContext<'_>,
        spec: &DrainSpec<'_>,
        first_try: &mut Option<Timestamp>,
    ) -> Progress {
        let mut reasons = WaitReasons::default();
        let scope = Scope::PodsOn(spec.node.to_owned());
        if !self.tracked.is_empty() {
            ctx.plan.watch(scope.clone());
        }
        if self.record.is_none() {
            match pods::list(ctx, spec.node) {
                Ok(Some(listed)) => {
                    pods::warn_of_slips(ctx, listed);
                    self.record = Some(DrainRecord::find(ctx.node, spec.purpose, listed));
                }
                Ok(None) => return Progress::Working,
                Err(blocker) => return Progress::Blocked(blocker),
            }
        }
        let mut is_recorded = false;
        if !self.tracked.is_empty() {
            if let Some(watched) = ctx.view.store.watched(&scope) {
                let watched = Vec::from_iter(watched.all());
                is_recorded = self.observe(ctx, spec.purpose, &watched, &mut reasons).is_continue();
            }
            let is_last_call = first_try.is_some_and(|at| last_call::has_come(ctx, at));
            self.evict(ctx, is_last_call, &mut reasons);
            // The drain timeout starts with the first eviction, which unreadable claims may delay,
            // or with the wait for a pod to complete.
            if reasons.awaits_completion
                || ctx.plan.steps.iter().any(|step| step.request().verb() == Verb::Evict)
                || self.tracked.values().any(|it| !matches!(it.state, EvictionState::NotAsked))
            {
                first_try.get_or_insert(stamp(ctx.now).0);
            }
        }
        self.awaits_last_call = reasons.awaits_last_call;
        if self.detach_timed_out.is_some_and(|at| !ctx.has_lasted(at, SHORT)) {
            reasons.failure =
                Some(Blocker::failed("timeout while waiting for PVs to detach from node"));
        } else if self.tracked.values().all(|entry| entry.gone && entry.volumes_done) {
            if is_recorded && Self::may_leave_last_list_to_guard(ctx, spec.purpose) {
                return Progress::Done { forced: false };
            }
            // Only a live list shows a pod that was bound just before the Node was closed.
            match pods::list(ctx, spec.node) {
                Ok(Some(listed)) => {
                    let listed = Vec::from_iter(listed);
                    let (left, stored) =
                        self.remaining_pods(ctx, spec.purpose, &listed, &mut reasons);
                    if left.is_empty() && stored.is_continue() {
                        return Progress::Done { forced: false };
                    } else if !left.is_empty() && self.tracked.is_empty() {
                        self.track(&left, &listed, ctx.now);
                        return self.run(ctx, spec, first_try);
                    }
                    ctx.plan.requeue_at(after(ctx.now, SHORT));
                }
                Ok(None) => {}
                Err(blocker) => return Progress::Blocked(blocker),
            }
        }
        reasons.report(ctx, first_try.unwrap_or(ctx.now))
    }

    /// Whether the guard's own list of the pods is the next thing to happen. The watch has shown the
    /// pods go, and so all that came before. A hook, though, acts on a drained Node before the guard.
    fn may_leave_last_list_to_guard(ctx: &ReconcileContext<'_>, purpose: DrainPurpose) -> bool {
        matches!(purpose, DrainPurpose::Deletion { .. })
            && !ctx.is_force_deleted()
            && ctx.vm_hooks().is_empty()
    }

    /// For when the Node is found open again: every pod that has arrived since must be evicted.
    pub(super) fn forget_record(&mut self) {
        self.record = None;
    }

    /// Follows the watch. The flow stops until the Node's record agrees with it.
    fn observe(
        &mut self,
        ctx: &mut ReconcileContext<'_>,
        purpose: DrainPurpose,
        watched: &[&Object],
        reasons: &mut WaitReasons,
    ) -> Flow {
        // One late pod may have raced with the cordon. If its successor arrives too, their
        // controller ignores the cordon, and evicting its pods would never end.
        if let Some(record) = &mut self.record {
            let owner = |pod: &Pod| pod.controller().map(|owner| owner.uid.clone());
            let has_left = |it: &&TrackedPod| matches!(it.state, EvictionState::Terminating { .. });
            let late = self.tracked.values().filter(|it| !record.includes(&it.pod));
            let owners: Vec<_> = late.filter(has_left).filter_map(|it| owner(&it.pod)).collect();
            for pod in workload::workload(watched.iter().copied()) {
                if !self.tracked.contains_key(pod.id())
                    && owner(pod).is_some_and(|owner| owners.contains(&owner))
                {
                    record.ignore_successors(pod);
                }
            }
        }
        let (left, stored) = self.remaining_pods(ctx, purpose, watched, reasons);
        self.track(&left, watched, ctx.now);
        stored
    }

    /// The pods that must still go. The flow stops until the Node's record says the same.
    fn remaining_pods<'a>(
        &self,
        ctx: &mut ReconcileContext<'_>,
        purpose: DrainPurpose,
        all: &[&'a Object],
        reasons: &mut WaitReasons,
    ) -> (Vec<&'a Arc<Pod>>, Flow) {
        let mut left = pods::to_remove(ctx.node, all.iter().copied());
        let Some(record) = &self.record else { return (left, CONTINUE) };
        let stored = record.store(ctx, purpose, &left).unwrap_or_else(|blocker| {
            reasons.failure.get_or_insert(blocker);
            STOP
        });
        left.retain(|pod| record.must_remove(pod, purpose));
        (left, stored)
    }

    fn track(&mut self, present: &[&Arc<Pod>], all: &[&Object], now: Timestamp) {
        self.tracked.values_mut().for_each(|entry| entry.gone = true);
        for pod in present {
            let entry = self.tracked.entry(pod.id().to_owned()).or_insert_with(|| {
                self.claims.register(pod);
                TrackedPod::new(pod)
            });
            entry.gone = false;
            entry.pod = Arc::clone(pod);
            if pod.is_deleting() && !matches!(entry.state, EvictionState::Terminating { .. }) {
                entry.state = EvictionState::Terminating { since: now };
            }
        }
        for pod in all.iter().filter_map(|object| object.get::<Pod>()) {
            if !workload::has_ended(pod) && self.tracked.get(pod.id()).is_none_or(|it| it.gone) {
                self.claims.keep_attached(pod);
            }
        }
        // Do not wait for the volumes of a pod that disappeared without being evicted.
        for entry in self.tracked.values_mut().filter(|entry| entry.gone) {
            entry.volumes_done |= !matches!(entry.state, EvictionState::Terminating { .. });
        }
    }

    fn evict(
        &mut self,
        ctx: &mut ReconcileContext<'_>,
        is_last_call: bool,
        reasons: &mut WaitReasons,
    ) {
        let is_open = |entry: &&mut TrackedPod| !(entry.gone && entry.volumes_done);
        let mut open: Vec<_> = self.tracked.values_mut().filter(is_open).collect();
        open.sort_by_cached_key(|e| (Reverse(pods::priority(&e.pod)), workload::full_name(&e.pod)));

        let mut slots = ctx.settings.volume_eviction_concurrency.max(1);
        for entry in &mut open {
            let EvictionState::Terminating { since } = entry.state else { continue };
            let moving = entry.follow_volumes(ctx, &mut self.claims, since, reasons);
            if moving == MoveState::DetachTimedOut {
                self.detach_timed_out = Some(ctx.now);
            }
            let is_moving = entry.await_exit(ctx, since, reasons).is_break() || !entry.volumes_done;
            slots = slots.saturating_sub(usize::from(entry.has_claims() && is_moving));
        }
        // A wave lasts until its volumes have moved too, for which they may need a later one.
        open.retain(is_open);
        let wave = open.iter().map(|entry| Wave::of(&entry.pod)).min().filter(|_| !is_last_call);

        let mut due = Vec::new();
        open.retain(|entry| !matches!(entry.state, EvictionState::Terminating { .. }));
        for entry in open {
            let rule = DrainRule::of(&entry.pod);
            if wave.is_some_and(|wave| Wave::of(&entry.pod) > wave) {
                reasons.later.push(workload::full_name(&entry.pod));
                reasons.awaits_last_call = true;
            } else if rule == DrainRule::WaitCompleted {
                reasons.must_complete(&entry.pod);
            } else if rule == DrainRule::Invalid && !is_last_call {
                reasons.must_complete(&entry.pod);
                reasons.awaits_last_call = true;
            } else {
                let is_in_doubt = entry.is_in_doubt(ctx);
                match entry.next_step(ctx, reasons) {
                    Some(step) => {
                        let tried = matches!(entry.state, EvictionState::Errored { .. });
                        let needs_slot = entry.has_claims() && !is_last_call;
                        due.push((step, needs_slot.then_some(&*entry), tried));
                    }
                    None if is_in_doubt && entry.has_claims() => slots = slots.saturating_sub(1),
                    None => {}
                }
            }
        }
        // Pods that keep failing must not take every slot from those that were never asked.
        due.sort_by_key(|(_, _, tried)| *tried);
        for (step, needs_slot, _) in due {
            if let Some(entry) = needs_slot {
                let has_slot = slots > 0;
                slots = slots.saturating_sub(1);
                // The claims may be deleted with the pod, so they are resolved first.
                if !has_slot || self.claims.volumes(ctx, &entry.pod).is_none() {
                    reasons.awaits_last_call |= matches!(entry.state, EvictionState::NotAsked);
                    continue;
                }
            }
            ctx.plan.push([step]);
        }
        let kinds = [Kind::PersistentVolumeClaim, Kind::PersistentVolume];
        if let Some(error) = kinds.into_iter().find_map(|kind| ctx.view.failure(Verb::Get, kind)) {
            reasons.failure.get_or_insert(Blocker::request_failed(error));
        }
    }

    pub(super) fn completed(&mut self, done: Completion<'_>) {
        let Completion { request, outcome, now: at } = done;
        let Some(entry) = request.victim().and_then(|uid| self.tracked.get_mut(uid)) else {
            return;
        };
        entry.first_answer.get_or_insert(at);
        entry.state = match outcome {
            Ok(_) | Err(ApiError { cause: Cause::NotFound, .. }) => {
                EvictionState::Terminating { since: at }
            }
            // An overloaded API server and some webhooks also answer 429, which must not count.
            Err(error) if error.detail == Some(Detail::DisruptionBudget) => {
                EvictionState::Refused { at, counted: false }
            }
            Err(error) => EvictionState::Errored { at, error: error.clone() },
        };
    }
}
