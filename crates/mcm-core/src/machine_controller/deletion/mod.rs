//! Takes a deleted Machine through its steps: drain, VM, Node, finalizer.
//!
//! Every step can be repeated, so only the step to the VM's deletion and every stall are stored.
//! The stored step is a hint: the guard sends a deletion back to the drain if that is not done.

mod drain;
mod identify;
mod node;
mod vm;

use std::collections::BTreeSet;

use jiff::Timestamp;
use mcm_api::keys::finalizer;
use mcm_api::{OperationState, OperationType, Phase};

use self::identify::{VmIdSearch, VmIdentity};
use self::vm::{ListPurpose, NotFoundCheck};
use super::class::Class;
use super::context::ReconcileContext;
use super::creation::Creation;
use super::drain::{Blocker, Drain, has_removed};
use super::guard::{self, DeletionAttempt, DeletionReason, Refusal};
use super::operation::Operation;
use super::retry::Retry;
use super::token::BootstrapToken;
use crate::domain::description;
use crate::domain::description::DeletionStep;
use crate::object::{Kind, Meta, ObjectRef};
use crate::plan::{ApiError, Flow, Reply, Request};

/// What this process knows of a deletion beyond what the Machine stores.
#[derive(Default)]
pub(super) struct Deletion {
    /// The step reached, and a note on how the one before it ended.
    reached: Option<(DeletionStep, String)>,
    was_failed: bool,
    /// The name under which a live read has found no Node.
    absent_node: Option<String>,
    /// The Node was seen, or looked for by a live read, after the VM had gone.
    node_accounted_for: bool,
    search: VmIdSearch,
    attempt: DeletionAttempt,
    /// The guard has sent the deletion back to the drain, behind the stored step.
    went_back: bool,
    /// The guard has refused on its live reads. The Machine shows that until the driver is called.
    guard_refused: bool,
    not_found: NotFoundCheck,
    listing: Option<ListPurpose>,
    /// When a deletion that waits for the target cluster next looks whether its VM is gone.
    relist_at: Option<Timestamp>,
    failure: Option<Blocker>,
    last_known_state: String,
    retry: Retry,
    /// By UID. Their watch lags behind our deletions.
    deleted_attachments: BTreeSet<String>,
    attachments_awaited: Option<Timestamp>,
    /// When the driver said that it had deleted the VM. After `NotFound`, a Node that registers
    /// shows that the VM lives.
    pub(super) vm_deleted: Option<Timestamp>,
}

/// What a deletion borrows from the rest of the machine's life.
pub(super) struct DeletionInputs<'a> {
    pub(super) token: &'a BootstrapToken,
    pub(super) drain: &'a mut Drain,
    /// The creation that the deletion has interrupted, or an empty one.
    pub(super) creation: &'a Creation,
}

enum StepResult {
    Next(DeletionStep, String),
    /// The guard does not find the Node drained.
    DrainAgain(Refusal),
    Working,
    Blocked(Blocker),
}

fn next(step: DeletionStep, note: impl Into<String>) -> StepResult {
    StepResult::Next(step, note.into())
}

fn waiting(ctx: &mut ReconcileContext<'_>, cause: String) -> StepResult {
    ctx.warn("DeleteBlocked", cause.clone());
    StepResult::Blocked(Blocker::waiting(cause))
}

impl Deletion {
    pub(super) fn reconcile(
        &mut self,
        ctx: &mut ReconcileContext<'_>,
        mut inputs: DeletionInputs<'_>,
    ) {
        if self.search.vm.is_none() {
            self.search.vm = inputs.creation.vm().cloned();
        }
        if self.last_known_state.is_empty() {
            inputs.creation.last_known_state.clone_into(&mut self.last_known_state);
        }
        if !inputs.creation.has_called() && never_had_a_vm(ctx) {
            return release(ctx, inputs.token);
        }
        let stored = DeletionStep::stored_in(ctx.operation());
        let Some(stored) = stored.filter(|_| *ctx.phase() == Phase::Terminating) else {
            return self.begin(ctx);
        };
        let reached = self.reached.take().filter(|(step, _)| *step >= stored || self.went_back);
        let (mut step, mut note) = reached.unwrap_or((stored, String::new()));
        let mut has_gone_back = false;
        loop {
            let outcome = match self.run(ctx, &mut inputs, step, &note) {
                // Within one plan, the drain would only come to the same end again.
                StepResult::DrainAgain(refusal) if has_gone_back => {
                    vm::report_refusal(ctx, &refusal)
                }
                outcome => outcome,
            };
            match outcome {
                StepResult::Next(following, how) => {
                    (step, note) = (following, how);
                    self.forget_failures();
                }
                StepResult::DrainAgain(_) => {
                    (step, has_gone_back) = (DeletionStep::Drain, true);
                    (self.went_back, self.absent_node) = (true, None);
                    self.guard_refused = false;
                    *inputs.drain = Drain::default();
                }
                StepResult::Working => break,
                StepResult::Blocked(blocker) => {
                    let operation = Operation {
                        quotes_error: blocker.quotes_error,
                        ..operation(blocker.state, step, &blocker.note)
                    };
                    _ = self.store(ctx, step, &operation);
                    break;
                }
            }
        }
        self.reached = Some((step, note));
    }

    fn begin(&mut self, ctx: &mut ReconcileContext<'_>) {
        self.was_failed |= *ctx.phase() == Phase::Failed;
        let operation = operation(OperationState::Processing, DeletionStep::FindNode, "");
        let step = ctx.phase_step(Phase::Terminating, &operation, |status| {
            status.current_status.preserve_expiry_time = None;
        });
        ctx.plan.push(step);
    }

    fn run(
        &mut self,
        ctx: &mut ReconcileContext<'_>,
        inputs: &mut DeletionInputs<'_>,
        step: DeletionStep,
        note: &str,
    ) -> StepResult {
        if step <= DeletionStep::DeleteVm {
            if let Some(why) = super::protection::deletion_veto(ctx) {
                return waiting(ctx, format!("The deletion waits: {why}"));
            }
            // Emptying a Node whose VM cannot be deleted would only lose capacity.
            let class = match ctx.class() {
                Ok(class) => class,
                Err(problem) => return waiting(ctx, format!("The deletion waits: {problem}")),
            };
            match self.identify(ctx, &class, inputs.creation) {
                VmIdentity::Resolved => {}
                VmIdentity::OwnedBy(holder) => return leave_vm_to(ctx, &holder, inputs.token),
                VmIdentity::Pending(outcome) => return outcome,
            }
            let cached_refusal = || {
                guard::cached_refusal(
                    ctx.view,
                    ctx.settings,
                    DeletionReason::MachineDeleted(ctx.machine),
                )
            };
            match step {
                DeletionStep::DeleteVm => return self.delete_vm(ctx, &class, note),
                DeletionStep::FindNode if !ctx.settings.has_target => {
                    let note = "Running without target cluster, skipping node drain and volume \
                                attachment deletion.";
                    return next(DeletionStep::DeleteVm, note);
                }
                DeletionStep::FindNode => return next(DeletionStep::Drain, ""),
                // The pods may be those of the other Machine.
                _ => {
                    if let Some(refusal @ Refusal::SharedId(_)) = cached_refusal() {
                        return vm::report_refusal(ctx, &refusal);
                    }
                }
            }
        } else if let Some(outcome) = self.check_for_late_node(ctx) {
            return outcome;
        }
        match step {
            DeletionStep::Drain => self.drain(ctx, inputs.drain),
            DeletionStep::DeleteAttachments => self.delete_attachments(ctx),
            DeletionStep::DeleteNode => self.delete_node(ctx, note),
            _ => self.finish(ctx, inputs.token, note),
        }
    }

    fn finish(
        &mut self,
        ctx: &mut ReconcileContext<'_>,
        token: &BootstrapToken,
        note: &str,
    ) -> StepResult {
        // A Node may register while its VM shuts down.
        if node::left_to_delete(ctx).is_some() {
            return next(DeletionStep::DeleteNode, "");
        }
        // A Machine that others still hold should not seem to wait for us.
        let has_other_finalizers =
            ctx.machine.metadata.finalizers.as_ref().is_some_and(|all| all.len() > 1);
        if !has_other_finalizers
            || self.store_progress(ctx, DeletionStep::Release, note).is_continue()
        {
            release(ctx, token);
        }
        StepResult::Working
    }

    /// True while the Machine has yet to show that the step is reached and no longer stalled.
    fn store_progress(
        &self,
        ctx: &mut ReconcileContext<'_>,
        step: DeletionStep,
        note: &str,
    ) -> Flow {
        self.store(ctx, step, &operation(OperationState::Processing, step, note))
    }

    fn store(
        &self,
        ctx: &mut ReconcileContext<'_>,
        step: DeletionStep,
        operation: &Operation,
    ) -> Flow {
        let is_stored = DeletionStep::stored_in(ctx.operation()) == Some(step)
            && operation.matches_stored(ctx.operation(), ctx.now);
        let write = ctx.status_step(|status| {
            if !is_stored {
                status.last_operation = operation.written_at(ctx.now);
            }
            if !self.last_known_state.is_empty() {
                status.last_known_state = self.last_known_state.clone();
            }
        });
        ctx.plan.stop_for(write)
    }

    pub(super) fn completed(&mut self, request: &Request, outcome: &Result<Reply, ApiError>) {
        if request.kind() == Kind::VolumeAttachment && has_removed(outcome) {
            self.deleted_attachments.extend(request.victim().map(str::to_owned));
        }
    }
}

fn operation(state: OperationState, step: DeletionStep, note: &str) -> Operation {
    Operation::new(OperationType::Delete, state, step.describe(note))
}

/// Without this, a Machine with a mistyped class could never be deleted.
fn never_had_a_vm(ctx: &ReconcileContext<'_>) -> bool {
    let class = &ctx.machine.spec.class.name;
    ctx.machine.spec.provider_id.is_empty()
        && ctx.machine.node_name().is_none()
        && (class.is_empty() || description::says_cannot_start(ctx.operation()))
        && Class::resolve(ctx.view.store, class).is_err()
}

fn hook(ctx: &mut ReconcileContext<'_>, prefix: &str) -> Option<StepResult> {
    let hooks = ctx.hooks(prefix);
    if hooks.is_empty() {
        return None;
    }
    let hooks = description::quote(&hooks.join(", "));
    Some(waiting(ctx, format!("The deletion waits for the removal of the annotation {hooks}")))
}

/// The VM and its Node are another Machine's, so this one has nothing to delete.
fn leave_vm_to(ctx: &mut ReconcileContext<'_>, holder: &str, token: &BootstrapToken) -> StepResult {
    let message = format!("No VM is deleted: the provider ID is that of Machine {holder}'s VM");
    ctx.warn("DuplicateProviderID", message);
    let holder = ObjectRef::new(Kind::Machine, ctx.view.store.namespace(), holder);
    if ctx.view.refresh(holder, &mut ctx.plan).is_continue() {
        release(ctx, token);
    }
    StepResult::Working
}

fn release(ctx: &mut ReconcileContext<'_>, token: &BootstrapToken) {
    if token.revoke(ctx).is_break() {
        return;
    }
    // Nothing else would ever remove a token that has no expiration.
    let is_lasting = ctx.limits.creation.is_none() && !ctx.is_force_deleted();
    if let Some(error) = super::token::failure(ctx).filter(|_| is_lasting) {
        ctx.warn("DeleteBlocked", format!("The bootstrap token cannot be deleted: {error}"));
    } else {
        _ = ctx.edit(|machine| machine.remove_finalizer(finalizer::MANAGER));
    }
}
