//! Creates the VM, or finds the one that exists, and brings the machine to `Pending`.
//!
//! Every attempt starts with `GetMachineStatus`, so that it finds the VM of one that has crashed.

mod answers;
mod earlier_vm;
mod search;
mod status;
mod turn;
mod user_data;

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use mcm_api::Machine;
use mcm_api::keys::annotation;
use mcm_provider::{Code, DriverError, Vm};

use self::earlier_vm::AttemptListing;
use self::search::VmSearch;
use self::status::FailedAttempt;
use self::turn::TurnWait;
use super::class::{Class, ClassProblem};
use super::context::{ReconcileContext, is_being_created};
use super::guard::{self, DeletionAttempt, DeletionReason, GuardDecision};
use super::limits::CreationLimit;
use super::retry::Retry;
use super::token::{self, Token};
use crate::domain::description::quote;
use crate::domain::node_identity;
use crate::object::time::{after, seconds};
use crate::object::{Kind, Meta};
use crate::plan::{CONTINUE, Call, CallPurpose, Cause, Flow, LaneKind, STOP, Verb, stop_if};

/// The timeout of the read-only calls with which an overdue machine can still find its VM.
const LOOKUP_TIMEOUT: SignedDuration = seconds(30);

/// What this process knows of a creation beyond what the Machine stores.
#[derive(Default)]
pub(super) struct Creation {
    next: CreationStep,
    /// The VM that the driver has returned. It is kept across failed writes and attempts.
    vm: Option<Vm>,
    /// Whether `vm` came from `CreateMachine` and not from `GetMachineStatus`.
    just_created: bool,
    /// The provider ID that came with a failed creation. The cloud may not list that VM yet.
    failed_id: String,
    /// Whether it is certain that no process has called `CreateMachine` for this Machine.
    is_first_attempt: bool,
    listing: AttemptListing,
    /// The status is `Unimplemented`, so it cannot tell whether an adopted VM is initialised.
    lacks_status: bool,
    /// A provider ID that the driver returned although another Machine had it.
    pub(super) refused_id: String,
    needs_initialization: bool,
    last_call: Option<Timestamp>,
    /// The last failure, until it is stored in the Machine's status.
    failure: Option<FailedAttempt>,
    retry: Retry,
    turn: TurnWait,
    /// The latest `lastKnownState` from the driver, whether it came with a VM or an error.
    pub(super) last_known_state: String,
    search: VmSearch,
    attempt: DeletionAttempt,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum CreationStep {
    #[default]
    GetStatus,
    /// A Node may be the machine's although the status found no VM: list the VMs, and ask again.
    CheckCloud,
    Create,
    Initialize,
    Finish,
    /// The VM was deleted because its node name is taken, and the machine is to fail.
    GiveUp,
}

fn has_joined(ctx: &ReconcileContext<'_>) -> bool {
    ctx.has_joined_before() || ctx.can_join()
}

/// Whether the creation must not fail: a VM whose Node has joined may hold data, and the emergency
/// stop fails no machine.
fn is_spared(ctx: &ReconcileContext<'_>) -> bool {
    has_joined(ctx) || ctx.suspension.is_some()
}

/// The creation deadline, unless the machine is spared.
pub(crate) fn effective_limit(ctx: &ReconcileContext<'_>) -> Option<CreationLimit> {
    ctx.limits.creation.filter(|_| !is_spared(ctx))
}

/// Returns the cause that the warning gives.
fn warn_of_duplicate(ctx: &mut ReconcileContext<'_>, id: &str, holder: &Machine) -> String {
    let cause =
        format!("the driver gave the provider ID {id}, which Machine {} has", holder.name());
    ctx.warn("DuplicateProviderID", quote(&format!("Not stored: {cause}")));
    cause
}

impl Creation {
    pub(super) fn new(is_first_attempt: bool) -> Self {
        Self { is_first_attempt, ..Self::default() }
    }

    /// The VM as far as it is known, even if its ID is not stored yet.
    pub(super) fn vm(&self) -> Option<&Vm> {
        self.vm.as_ref().filter(|_| self.next != CreationStep::GiveUp)
    }

    /// The provider ID of a VM that a failed creation has left, or the empty string.
    pub(super) fn failed_id<'a>(&'a self, machine: &'a Machine) -> &'a str {
        let stored = machine.annotation(annotation::FAILED_PROVIDER_ID).unwrap_or_default();
        if self.failed_id.is_empty() { stored } else { &self.failed_id }
    }

    pub(super) fn has_called(&self) -> bool {
        self.last_call.is_some()
    }

    pub(super) fn reconcile(&mut self, ctx: &mut ReconcileContext<'_>, token: &Token) -> Flow {
        if self.next == CreationStep::GiveUp {
            ctx.await_suspension()?;
            status::fail_for_stale_node(ctx);
            return STOP;
        }
        if ctx.view.has_deferred_call() {
            // The call has not started, so neither has its timeout.
            self.last_call = Some(ctx.now);
        }
        self.turn.update(ctx);
        if let Some(failure) = self.failure.as_mut().filter(|_| is_spared(ctx)) {
            failure.allow_retry();
        }
        self.store_vm(ctx)?;
        // `store_vm` may itself fail the attempt, by refusing a duplicate provider ID.
        if self.failure.as_ref().is_some_and(FailedAttempt::is_final) {
            self.search_for_vm(ctx)?;
            ctx.refresh_any_node()?;
        }
        status::store_failure(ctx, &mut self.failure, &self.last_known_state)?;
        self.proceed_or_time_out(ctx, token);
        CONTINUE
    }

    fn proceed_or_time_out(&mut self, ctx: &mut ReconcileContext<'_>, token: &Token) {
        let limit = effective_limit(ctx);
        let overdue = limit.filter(|limit| ctx.is_due(limit.deadline));
        if self.next == CreationStep::Finish {
            return status::finish(ctx, self.vm.as_ref());
        }
        let class = Class::resolve_for_creation(ctx.view.store, &ctx.machine.spec.class.name);
        match (class, overdue) {
            (Err(ClassProblem::Unprotected(_)), None)
                if !ctx.has_lasted(ctx.machine.created(), seconds(10)) => {}
            (Err(problem), None) => status::wait_for(ctx, &problem),
            (Err(problem @ ClassProblem::Unprotected(_)), Some(_)) if !self.has_called() => {
                status::wait_for(ctx, &problem);
            }
            (Ok(class), Some(_)) if !self.has_called() => {
                let request = ctx.request(&class, LOOKUP_TIMEOUT);
                self.call(ctx, Call::GetMachineStatus(request));
            }
            // A call in flight times out at the deadline, and may still return a VM to store.
            (_, Some(limit))
                if ctx.view.has_call_in_flight()
                    && !ctx.has_lasted(self.call_deadline(limit.deadline), seconds(1)) => {}
            (_, Some(_)) if self.search_for_vm(ctx).is_break() => {}
            (_, Some(limit)) => status::time_out(ctx, limit),
            (Ok(_), None) if ctx.view.has_call_in_flight() => {}
            (Ok(class), None) => {
                let left = limit.map(|limit| limit.deadline.duration_since(ctx.now));
                self.call_next(ctx, &class, token, left.unwrap_or(SignedDuration::MAX));
            }
        }
    }

    /// Asks the driver for a provider ID that an edit has removed. This never creates a VM.
    pub(super) fn ask_for_lost_id(&mut self, ctx: &mut ReconcileContext<'_>) -> Flow {
        if self.failure.as_ref().is_some_and(FailedAttempt::is_not_found) {
            self.search_for_vm(ctx)?;
        }
        if let Some(failure) = self.failure.take() {
            ctx.warn("ProviderIDMissing", failure.description());
        }
        let Ok(class) = ctx.class() else { return STOP };
        stop_if(ctx.view.has_call_in_flight())?;
        self.retry.await_backoff(ctx, &class)?;
        let request = ctx.request(&class, LOOKUP_TIMEOUT);
        self.call(ctx, Call::GetMachineStatus(request));
        STOP
    }

    /// When the call in flight times out.
    fn call_deadline(&self, deadline: Timestamp) -> Timestamp {
        let late = self.last_call.filter(|called| *called >= deadline);
        late.map_or(deadline, |called| after(called, LOOKUP_TIMEOUT))
    }

    fn call_next(
        &mut self,
        ctx: &mut ReconcileContext<'_>,
        class: &Class<'_>,
        token: &Token,
        left: SignedDuration,
    ) {
        let has_vm = self.vm.is_some() || !ctx.machine.spec.provider_id.is_empty();
        let lane = class.lane(if has_vm { LaneKind::Lookup } else { LaneKind::Creation });
        if self.retry.await_backoff(ctx, class).is_break()
            || self.turn.await_turn(ctx, lane).is_break()
            || self.rule_out_earlier_vm(ctx).is_break()
        {
            return;
        }
        let needs_token =
            ctx.settings.has_target && (self.next == CreationStep::Create || !has_joined(ctx));
        let value = if needs_token { token.ensure(ctx) } else { None };
        if needs_token && value.is_none() {
            if let Some(error) = token::failure(ctx) {
                status::wait_for(ctx, &format!("no bootstrap token: {error}"));
            }
            return;
        }
        let mut request = ctx.request(class, left);
        user_data::fill_in(Arc::make_mut(&mut request.secret), ctx.machine.name(), value);
        let call = match self.next {
            CreationStep::GetStatus => Call::GetMachineStatus(request),
            CreationStep::CheckCloud => class.list_call(request.timeout),
            CreationStep::Create => {
                (self.is_first_attempt, self.listing) = (false, AttemptListing::NotAsked);
                Call::CreateMachine(request)
            }
            CreationStep::Initialize => Call::InitializeMachine(request),
            CreationStep::Finish | CreationStep::GiveUp => return,
        };
        self.call(ctx, call);
    }

    fn call(&mut self, ctx: &mut ReconcileContext<'_>, call: Call) {
        self.last_call = Some(ctx.now);
        self.search = VmSearch::default();
        ctx.plan.call_driver(CallPurpose::Creation, call);
    }

    /// Stops until the VM's provider ID and node name are stored. Nothing may use the VM before.
    pub(super) fn store_vm(&mut self, ctx: &mut ReconcileContext<'_>) -> Flow {
        let Some(vm) = self.vm().cloned() else { return self.store_failed_id(ctx) };
        if ctx.machine.spec.provider_id.is_empty() {
            let holder =
                node_identity::other_machine_with_id(ctx.view.store, &vm.provider_id, ctx.machine);
            if let Some(holder) = holder {
                self.refuse_duplicate(ctx, vm.provider_id, holder);
                return CONTINUE;
            }
            if self.clashes_with_stale_node(ctx, &vm) {
                // The Node may belong to an earlier creation for this same machine.
                self.search_for_vm(ctx)?;
                self.delete_clashing_vm(ctx, &vm);
                return STOP;
            }
        }
        let has_target = ctx.settings.has_target;
        let has_node = node_identity::nodes_on(ctx.view.store, &vm.provider_id).next().is_some();
        let write = ctx.edit(|machine| {
            if machine.spec.provider_id.is_empty() {
                machine.spec.provider_id = vm.provider_id;
            }
            machine.remove_annotation(annotation::FAILED_PROVIDER_ID);
            if has_target && machine.node_name().is_none() && !vm.node_name.is_empty() {
                node_identity::set_node_name(machine, &vm.node_name);
            }
            if machine.annotation(annotation::PRIORITY).is_none_or(str::is_empty) {
                machine.set_annotation(annotation::PRIORITY, "3");
            }
        });
        let failure = ctx.view.failure(Verb::Patch, Kind::Machine).filter(|_| write.is_break());
        let Some(error) = failure else { return write };
        ctx.warn("CannotStoreVM", format!("The VM's provider ID cannot be stored: {error}"));
        // A write that is always rejected fails a machine without a Node at its deadline.
        let is_permanent = error.cause == Cause::Rejected && !has_node;
        let limit = effective_limit(ctx).filter(|_| is_permanent && is_being_created(ctx.machine));
        if let Some(limit) = limit.filter(|limit| ctx.is_due(limit.deadline)) {
            status::time_out(ctx, limit);
        }
        STOP
    }

    /// Stores the ID of a failed creation's VM, so that a deletion finds it after a restart too. In
    /// `spec.providerID` it would end the creation, which the driver has yet to finish or repeat.
    fn store_failed_id(&self, ctx: &mut ReconcileContext<'_>) -> Flow {
        let id = &self.failed_id;
        if id.is_empty()
            || !ctx.machine.spec.provider_id.is_empty()
            || ctx.view.failure(Verb::Patch, Kind::Machine).is_some()
        {
            return CONTINUE;
        }
        if let Some(holder) = node_identity::other_machine_with_id(ctx.view.store, id, ctx.machine)
        {
            warn_of_duplicate(ctx, id, holder);
            return CONTINUE;
        }
        ctx.edit(|machine| machine.set_annotation(annotation::FAILED_PROVIDER_ID, id))
    }

    fn clashes_with_stale_node(&self, ctx: &ReconcileContext<'_>, vm: &Vm) -> bool {
        let node = ctx.view.store.get(&vm.node_name);
        (is_being_created(ctx.machine) || self.just_created)
            && node.is_some_and(|node| {
                node_identity::is_stale(node, ctx.machine, vm, self.just_created)
            })
            && node_identity::nodes_on(ctx.view.store, &vm.provider_id).next().is_none()
    }

    /// Refuses an ID that another Machine has, or deleting this Machine would delete that one's VM.
    fn refuse_duplicate(&mut self, ctx: &mut ReconcileContext<'_>, id: String, holder: &Machine) {
        let message = warn_of_duplicate(ctx, &id, holder);
        (self.vm, self.refused_id) = (None, id);
        // A Machine that is being deleted frees its ID soon, so use a code that retries soon.
        let code = if holder.is_deleting() { Code::Aborted } else { Code::AlreadyExists };
        self.cloud_failed(ctx, DriverError::new(code, message));
    }

    /// Deletes a VM whose node name is taken. It could never join, and its health would be read
    /// from the other VM's Node.
    fn delete_clashing_vm(&mut self, ctx: &mut ReconcileContext<'_>, vm: &Vm) {
        if ctx.view.has_call_in_flight() {
            return;
        }
        let class = match ctx.class() {
            Ok(class) => class,
            Err(problem) => return status::wait_for(ctx, &problem),
        };
        let (view, settings, reason) =
            (ctx.view, ctx.settings, DeletionReason::NodeNameTaken(ctx.machine, vm));
        match guard::authorize(view, settings, &class, reason, &mut self.attempt, &mut ctx.plan) {
            GuardDecision::Allowed(permit) => {
                self.last_call = Some(ctx.now);
                ctx.plan.call_driver(CallPurpose::Creation, Call::DeleteMachine(*permit));
            }
            GuardDecision::AwaitingReads => {}
            GuardDecision::Refused(why) => {
                ctx.plan.requeue_at(after(ctx.now, guard::RECHECK));
                status::wait_for(ctx, &format!("a VM whose node name is taken stays: {why}"));
            }
        }
    }
}
