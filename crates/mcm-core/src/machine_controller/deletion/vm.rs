//! The step of a deletion that asks the guard, calls `DeleteMachine` and checks the answer.

use jiff::SignedDuration;
use mcm_api::OperationState;
use mcm_provider::{Code, DriverError, VmList};

use super::{Deletion, Outcome, hooks, next};
use crate::domain::description::{DeletionStep, quote};
use crate::domain::{conditions, node_identity};
use crate::machine_controller::class::Class;
use crate::machine_controller::context::ReconcileContext;
use crate::machine_controller::drain::Blocker;
use crate::machine_controller::guard::{DeletionAttempt, DeletionReason, GuardDecision, Refusal};
use crate::machine_controller::retry::{DriverAnswer, Retry};
use crate::machine_controller::{guard, metrics, retry};
use crate::object::provider_id::may_be_listed_as;
use crate::object::time::{Backoff, after, seconds};
use crate::object::{Meta, Node};
use crate::plan::{Call, CallPurpose, CallReply, is_throttling};

const DELETE_RETRY: Backoff = Backoff { first: retry::SHORT, limit: retry::LONG };
const ABORTED_RETRY: Backoff = Backoff { first: retry::SHORT, limit: seconds(30) };
const NOT_FOUND: &str = "VM not found. Continuing deletion flow.";

/// How far a `NotFound` from `DeleteMachine` has been verified. It is not believed at once, because
/// credentials for the wrong account give that answer for every VM.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum NotFoundCheck {
    #[default]
    None,
    Unchecked,
    /// The Node was still ready. The VMs are listed once it no longer is.
    NodeIsReady,
}

#[derive(Clone, Copy)]
pub(super) enum ListPurpose {
    FindVm,
    VerifyNotFound,
    /// The guard suspects a wrong target cluster, but the Nodes may be missing only because this
    /// deletion got further before a restart.
    NodesMissing,
}

impl Deletion {
    pub(super) fn delete_vm(
        &mut self,
        ctx: &mut ReconcileContext<'_>,
        class: &Class<'_>,
        note: &str,
    ) -> Outcome {
        if ctx.view.has_call_in_flight() {
            return self.await_call(ctx);
        }
        if let Some(outcome) = self.verify_not_found(ctx, class) {
            return outcome;
        }
        if let Some(refusal) = guard::cached_refusal(ctx) {
            self.attempt = DeletionAttempt::default();
            if refusal == Refusal::WrongTarget && self.relist_at.is_none_or(|at| at <= ctx.now) {
                self.relist_at = Some(after(ctx.now, retry::LONG));
                self.start_listing(ctx, class, ListPurpose::NodesMissing);
                return Outcome::Working;
            }
            return handle_refusal(ctx, refusal);
        }
        if let Some(stalled) = self.await_retry(ctx, class).or_else(|| self.await_turn(ctx, class))
        {
            self.attempt = DeletionAttempt::default();
            return stalled;
        }
        // Begin before the write below, whose arrival by the watch proves the Machine cache fresh.
        self.attempt.begin(ctx.view);
        if self.failure.is_none()
            && !self.guard_refused
            && self.store_progress(ctx, DeletionStep::DeleteVm, note).is_break()
        {
            return Outcome::Working;
        }
        let (view, settings) = (ctx.view, ctx.settings);
        let reason = DeletionReason::MachineDeleted(ctx.machine);
        match guard::authorize(view, settings, class, reason, &mut self.attempt, &mut ctx.plan) {
            GuardDecision::Allowed(permit) => {
                (self.not_found, self.guard_refused) = (NotFoundCheck::None, false);
                ctx.plan.call_driver(CallPurpose::Deletion, Call::DeleteMachine(*permit));
                Outcome::Working
            }
            GuardDecision::AwaitingReads => Outcome::Working,
            GuardDecision::Refused(refusal) => {
                self.guard_refused = true;
                handle_refusal(ctx, refusal)
            }
        }
    }

    /// Verifies a `NotFound`. `None` means that `DeleteMachine` is to be tried, after any back-off.
    fn verify_not_found(
        &mut self,
        ctx: &mut ReconcileContext<'_>,
        class: &Class<'_>,
    ) -> Option<Outcome> {
        match (self.not_found, ready_node_on_vm(ctx)) {
            (NotFoundCheck::None, _) | (NotFoundCheck::NodeIsReady, Some(_)) => None,
            (NotFoundCheck::Unchecked, Some(node)) => {
                self.not_found = NotFoundCheck::NodeIsReady;
                let why = format!(
                    "its Node {} is still ready. Check that the class's Secrets are of the VM's \
                     account",
                    node.name()
                );
                self.reject_not_found(ctx, &why);
                // List again: if the Machine has no ID, the cloud may not have shown its VM yet.
                self.search.listed_at = None;
                None
            }
            // `identify` has just listed the VMs, and found none of this name.
            _ if ctx.machine.spec.provider_id.is_empty() => {
                Some(next(DeletionStep::DeleteNode, NOT_FOUND))
            }
            _ => {
                self.not_found = NotFoundCheck::None;
                self.start_listing(ctx, class, ListPurpose::VerifyNotFound);
                Some(Outcome::Working)
            }
        }
    }

    fn reject_not_found(&mut self, ctx: &mut ReconcileContext<'_>, why: &str) {
        let cause = format!("The deletion waits: the driver does not find the VM, but {why}");
        ctx.warn("DeleteBlocked", cause.clone());
        self.retry.postpone(ctx, DELETE_RETRY);
        self.failure = Some(Blocker { quotes_error: true, ..Blocker::waiting(cause) });
    }

    pub(super) fn await_call(&self, ctx: &mut ReconcileContext<'_>) -> Outcome {
        let since = ctx.operation().last_update_time.as_ref().map_or(ctx.now, |time| time.0);
        if self.failure.is_none() && ctx.has_lasted(since, seconds(30)) {
            let cause = "The deletion waits for the driver to answer a call".to_owned();
            return Outcome::Blocked(Blocker::waiting(cause));
        }
        Outcome::Working
    }

    /// Blocks on the last failure until its back-off is over and it is stored, because the next
    /// call needs the `lastKnownState` that came with it.
    pub(super) fn await_retry(
        &mut self,
        ctx: &mut ReconcileContext<'_>,
        class: &Class<'_>,
    ) -> Option<Outcome> {
        let allowed = self.retry.await_backoff(ctx, class).is_continue();
        let failure = self.failure.as_ref()?;
        let unstored = self.has_new_state(ctx)
            || (ctx.operation().state != failure.state && !self.guard_refused);
        (unstored || !allowed).then(|| Outcome::Blocked(failure.clone()))
    }

    pub(super) fn start_listing(
        &mut self,
        ctx: &mut ReconcileContext<'_>,
        class: &Class<'_>,
        why: ListPurpose,
    ) {
        let timeout = ctx.settings.call_timeout(SignedDuration::MAX);
        ctx.plan.call_driver(CallPurpose::Deletion, class.list_call(timeout));
        self.listing = Some(why);
    }

    pub(crate) fn handle_answer(&mut self, ctx: &mut ReconcileContext<'_>, answer: DriverAnswer) {
        let throttling = answer.result.as_ref().err().filter(|error| is_throttling(error)).cloned();
        match (answer.call, answer.result) {
            (Call::GetMachineStatus(_), result) => self.handle_status(ctx, result),
            (Call::ListMachines(_), result) => {
                let listing = match result {
                    Ok(CallReply::Listed(vms)) => Ok(Some(vms)),
                    Err(error) if error.code != Code::Unimplemented => Err(error),
                    _ => Ok(None),
                };
                match (self.listing.take(), listing) {
                    (Some(ListPurpose::FindVm), listing) => {
                        self.handle_search_listing(ctx, listing)
                    }
                    (Some(ListPurpose::VerifyNotFound), listing) => {
                        self.verify_not_found_by_listing(ctx, listing)
                    }
                    (Some(ListPurpose::NodesMissing), Ok(Some(vms)))
                        if !shows_vm(ctx, &vms)
                            && !vms.values().any(|name| name == ctx.machine.name()) =>
                    {
                        self.vm_is_gone(NOT_FOUND);
                    }
                    _ => {}
                }
            }
            (Call::DeleteMachine(permit), _) if permit.has_expired() => {}
            (Call::DeleteMachine(_), Ok(reply)) => {
                if let CallReply::Deleted(deleted) = reply {
                    self.keep_state(deleted.last_known_state);
                }
                let deleted = ctx.machine.deleted().unwrap_or(ctx.now);
                ctx.report_time_since(&metrics::DELETE_DURATION, deleted);
                self.vm_deleted = Some(ctx.now);
                self.vm_is_gone("VM deletion was successful.");
            }
            (Call::DeleteMachine(_), Err(error)) => {
                self.keep_state(error.last_known_state.clone());
                if error.code == Code::NotFound {
                    return self.not_found = NotFoundCheck::Unchecked;
                }
                self.search.repeat();
                // A provider answers so when the deletion has waited behind another call.
                if error.code == Code::Aborted && throttling.is_none() {
                    let cause = format!("The deletion is tried again soon: {}", quote(&error));
                    self.retry.postpone(ctx, ABORTED_RETRY);
                    self.failure = Some(Blocker { quotes_error: true, ..Blocker::waiting(cause) });
                    return;
                }
                let note = format!("VM deletion failed, and is tried again: {}.", quote(&error));
                self.failed(ctx, note, DELETE_RETRY);
            }
            _ => {}
        }
        if let Some(error) = throttling {
            self.excuse_throttling(ctx, &error.message);
        }
    }

    fn verify_not_found_by_listing(
        &mut self,
        ctx: &mut ReconcileContext<'_>,
        listing: Result<Option<VmList>, DriverError>,
    ) {
        match listing {
            Ok(Some(vms)) if shows_vm(ctx, &vms) => self.reject_not_found(ctx, "it still lists it"),
            Err(error) if !ctx.is_force_deleted() => {
                self.reject_not_found(ctx, &format!("it cannot list the VMs: {}", quote(&error)));
            }
            _ => self.vm_is_gone(NOT_FOUND),
        }
    }

    /// Sends the deletion back to the drain if a Node has registered after `NotFound` was believed.
    pub(super) fn check_for_late_node(&mut self, ctx: &ReconcileContext<'_>) -> Option<Outcome> {
        let node = ready_node_on_vm(ctx).filter(|_| self.vm_deleted.is_none())?;
        let refusal = guard::check_cordons(&[node]).err()?;
        self.not_found = NotFoundCheck::None;
        Some(Outcome::DrainAgain(refusal))
    }

    fn vm_is_gone(&mut self, note: &str) {
        self.reached = Some((DeletionStep::DeleteNode, note.to_owned()));
    }

    pub(super) fn failed(
        &mut self,
        ctx: &mut ReconcileContext<'_>,
        note: String,
        backoff: Backoff,
    ) {
        self.retry.postpone(ctx, backoff);
        let (cause, state) = (note.clone(), OperationState::Failed);
        self.failure = Some(Blocker { note, cause, state, quotes_error: true });
    }

    pub(super) fn forget_failures(&mut self) {
        (self.failure, self.retry) = (None, Retry::default());
    }

    pub(super) fn has_new_state(&self, ctx: &ReconcileContext<'_>) -> bool {
        !self.last_known_state.is_empty() && self.last_known_state != ctx.status.last_known_state
    }

    fn keep_state(&mut self, state: String) {
        if !state.is_empty() {
            self.last_known_state = state;
        }
    }
}

/// The ready Node that contradicts a `NotFound`. A Node on a twin of the VM does not.
fn ready_node_on_vm<'a>(ctx: &ReconcileContext<'a>) -> Option<&'a Node> {
    let (store, id) = (ctx.view.store, &ctx.machine.spec.provider_id);
    let is_on_vm = |node: &Node| node_identity::runs_on(store, node, id) != Some(false);
    ctx.node.filter(|node| conditions::is_ready(node) && is_on_vm(node) && !ctx.is_force_deleted())
}

fn shows_vm(ctx: &ReconcileContext<'_>, vms: &VmList) -> bool {
    let (own_id, own_name) = (&ctx.machine.spec.provider_id, ctx.machine.name());
    vms.iter().any(|(id, name)| id == own_id || (name == own_name && may_be_listed_as(own_id, id)))
}

fn handle_refusal(ctx: &mut ReconcileContext<'_>, refusal: Refusal) -> Outcome {
    match &refusal {
        Refusal::NotCordoned(node)
        | Refusal::InLoadBalancers(node)
        | Refusal::NotDrained { node, .. }
            if ctx.node_name() == Some(node) =>
        {
            Outcome::DrainAgain(refusal)
        }
        Refusal::Hook(_) => hooks::await_removal(ctx, &ctx.vm_hooks()).unwrap_or(Outcome::Working),
        // This wait is asked for and ends by itself, so it gets no Warning.
        Refusal::LoadBalancersDrain(end) => {
            ctx.plan.requeue_at(*end);
            Outcome::Blocked(Blocker::waiting(format!("The VM stays: {refusal}")))
        }
        _ => report_refusal(ctx, &refusal),
    }
}

pub(super) fn report_refusal(ctx: &mut ReconcileContext<'_>, refusal: &Refusal) -> Outcome {
    ctx.plan.requeue_at(after(ctx.now, guard::RECHECK));
    let cause = format!("The deletion waits: {refusal}");
    ctx.warn("DeleteBlocked", cause.clone());
    let quotes_error = matches!(refusal, Refusal::Unreadable(_));
    Outcome::Blocked(Blocker { quotes_error, ..Blocker::waiting(cause) })
}
