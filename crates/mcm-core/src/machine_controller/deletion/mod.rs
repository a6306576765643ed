//! Takes a deleted Machine through its steps: drain, delete the VM, delete the Node, remove the
//! finalizer.
//!
//! Every step is idempotent, so the status is written only before the VM's deletion and when a step
//! is blocked. The stored step is only a hint: the guard checks the drain itself, and sends the
//! deletion back to it if necessary.

mod drain;
mod hooks;
mod identify;
mod node;
mod reason;
mod turn;
mod vm;

use std::collections::BTreeSet;

use jiff::Timestamp;
use mcm_api::keys::{annotation, finalizer};
use mcm_api::{OperationState, OperationType, Phase};

use self::identify::{VmIdSearch, VmIdentity};
use self::vm::{ListPurpose, NotFoundCheck};
use super::class::Class;
use super::context::ReconcileContext;
use super::creation::Creation;
use super::drain::{Blocker, Drain, forget_first_try, has_removed};
use super::guard::{self, DeletionAttempt, Refusal};
use super::history::recorder::HistoryRecorder;
use super::operation::Operation;
use super::retry::Retry;
use super::token::Token;
use crate::domain::description::{self, DeletionStep};
use crate::domain::suspension::Suspension;
use crate::object::{Kind, Meta, ObjectRef};
use crate::plan::{ApiError, CONTINUE, Completion, Flow, Step, Verb};

/// What this process knows of a deletion beyond what the Machine stores.
#[derive(Default)]
pub(super) struct Deletion {
    /// The step reached, and a note on how the previous one ended.
    reached: Option<(DeletionStep, String)>,
    was_failed: bool,
    /// The name under which a live read has found no Node.
    absent_node: Option<String>,
    /// The Node was seen, or was looked for by a live read, after the VM had gone.
    node_accounted_for: bool,
    search: VmIdSearch,
    attempt: DeletionAttempt,
    /// The guard has sent the deletion back to the drain, so `reached` outranks the stored step.
    went_back: bool,
    /// The guard has refused after its live reads. The status shows that until the driver call.
    guard_refused: bool,
    not_found: NotFoundCheck,
    listing: Option<ListPurpose>,
    /// When a deletion that is refused for a wrong target cluster next checks that its VM exists.
    relist_at: Option<Timestamp>,
    failure: Option<Blocker>,
    last_known_state: String,
    retry: Retry,
    /// The UIDs of the VolumeAttachments that we have deleted. Their watch may lag.
    deleted_attachments: BTreeSet<String>,
    attachments_awaited: Option<Timestamp>,
    /// When the driver confirmed that it had deleted the VM. `NotFound` does not count, because a
    /// Node that registers afterwards shows that the VM lives.
    pub(super) vm_deleted: Option<Timestamp>,
}

/// What a deletion borrows from the machine's other stages, and from the controller.
pub(super) struct DeletionInputs<'a> {
    pub(super) token: &'a Token,
    pub(super) drain: &'a mut Drain,
    /// The creation that the deletion has interrupted, or an empty one.
    pub(super) creation: &'a Creation,
    pub(super) history: &'a mut HistoryRecorder,
}

enum Outcome {
    Next(DeletionStep, String),
    /// The guard finds that the Node is not drained.
    DrainAgain(Refusal),
    Working,
    Blocked(Blocker),
}

fn next(step: DeletionStep, note: impl Into<String>) -> Outcome {
    Outcome::Next(step, note.into())
}

/// Stops until a live read shows that a suspension which the set has marked is over.
fn clear_suspension_mark(ctx: &mut ReconcileContext<'_>) -> Flow {
    if ctx.machine.annotation(annotation::SUSPENSION_SEEN).is_none() || ctx.is_force_deleted() {
        return CONTINUE;
    }
    Suspension::refresh(Some(ctx.machine), ctx.view, &mut ctx.plan)?;
    ctx.edit(|machine| machine.remove_annotation(annotation::SUSPENSION_SEEN))
}

/// The outcome of a step that has planned a request. `note` words that request's failure.
fn working_unless(failure: Option<&ApiError>, note: impl FnOnce(&str) -> String) -> Outcome {
    failure.map_or(Outcome::Working, |error| Outcome::Blocked(Blocker::quoting(error, note)))
}

fn waiting(ctx: &mut ReconcileContext<'_>, cause: String) -> Outcome {
    ctx.warn("DeleteBlocked", cause.clone());
    Outcome::Blocked(Blocker::waiting(cause))
}

impl Deletion {
    /// Runs the steps from the one reached, until one has to wait.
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
            return release(ctx, &mut inputs);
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
                // A second drain in the same reconcile would only end the same way.
                Outcome::DrainAgain(refusal) if has_gone_back => vm::report_refusal(ctx, &refusal),
                outcome => outcome,
            };
            match outcome {
                Outcome::Next(following, how) => {
                    (step, note) = (following, how);
                    self.forget_failures();
                }
                Outcome::DrainAgain(refusal) => {
                    // The pods of a Node that was open again have never been asked to leave.
                    let was_open = matches!(refusal, Refusal::NotCordoned(_));
                    if was_open && forget_first_try(ctx).is_break() {
                        break;
                    }
                    (step, has_gone_back) = (DeletionStep::Drain, true);
                    (self.went_back, self.absent_node) = (true, None);
                    self.guard_refused = false;
                    *inputs.drain = Drain::default();
                }
                Outcome::Working => break,
                Outcome::Blocked(blocker) => {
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
        if reason::refresh_set(ctx).is_break() {
            return;
        }
        let unstored = reason::unstored(ctx);
        let operation = operation(OperationState::Processing, DeletionStep::FindNode, "");
        let step = ctx.phase_step(Phase::Terminating, &operation, |status| {
            status.current_status.preserve_expiry_time = None;
            unstored.iter().for_each(|it| it.store_in(status, ctx.machine));
        });
        let event = unstored.and_then(|it| reason::event(ctx, &it));
        ctx.plan.push(step.map(|step| step.then_all(event)));
    }

    fn run(
        &mut self,
        ctx: &mut ReconcileContext<'_>,
        inputs: &mut DeletionInputs<'_>,
        step: DeletionStep,
        note: &str,
    ) -> Outcome {
        if step <= DeletionStep::DeleteVm {
            if let Some(why) = super::deletion_protection::deletion_veto(ctx) {
                return waiting(ctx, format!("The deletion waits: {why}"));
            }
            if let Some(suspension) = ctx.suspension {
                inputs.drain.suspend(ctx);
                _ = ctx.await_suspension();
                let cause = format!("The deletion waits: {suspension}");
                return Outcome::Blocked(Blocker::waiting(cause));
            }
            if clear_suspension_mark(ctx).is_break() {
                let failure = ctx.view.failure(Verb::List, Kind::MachineSet);
                return working_unless(failure, |error| {
                    format!("The deletion waits: it is not known whether it is suspended. {error}")
                });
            }
            // Without the class the VM cannot be deleted, and a drain would only lose capacity.
            let class = match ctx.class() {
                Ok(class) => class,
                Err(problem) => return waiting(ctx, format!("The deletion waits: {problem}")),
            };
            match self.identify(ctx, &class, inputs.creation) {
                VmIdentity::Resolved => {}
                VmIdentity::OwnedBy(holder) => return leave_vm_to(ctx, &holder, inputs),
                VmIdentity::Pending(outcome) => return outcome,
            }
            match step {
                DeletionStep::DeleteVm => return self.delete_vm(ctx, &class, note),
                DeletionStep::FindNode if !ctx.settings.has_target => {
                    let note = "Running without target cluster, skipping node drain and volume \
                                attachment deletion.";
                    return next(DeletionStep::DeleteVm, note);
                }
                DeletionStep::FindNode => return next(DeletionStep::Drain, ""),
                // If another Machine has the same provider ID, the pods may be that one's.
                _ => {
                    if let Some(refusal @ Refusal::SharedId(_)) = guard::cached_refusal(ctx) {
                        return vm::report_refusal(ctx, &refusal);
                    }
                }
            }
        } else if let Some(outcome) = self.check_for_late_node(ctx) {
            return outcome;
        } else if self.vm_deleted.is_none()
            && DeletionStep::stored_in(ctx.operation()) <= Some(DeletionStep::DeleteVm)
        {
            super::lifecycle::vm_is_gone(ctx);
        }
        match step {
            DeletionStep::Drain => self.drain(ctx, inputs.drain),
            DeletionStep::DeleteAttachments => self.delete_attachments(ctx),
            DeletionStep::DeleteNode => self.delete_node(ctx, note),
            _ => self.finish(ctx, inputs, note),
        }
    }

    fn finish(
        &mut self,
        ctx: &mut ReconcileContext<'_>,
        inputs: &mut DeletionInputs<'_>,
        note: &str,
    ) -> Outcome {
        // A Node may register while its VM shuts down.
        if node::left_to_delete(ctx).is_some() {
            return next(DeletionStep::DeleteNode, "");
        }
        // If other finalizers keep the Machine, its status should not say that it waits for us.
        let has_other_finalizers =
            ctx.machine.metadata.finalizers.as_ref().is_some_and(|all| all.len() > 1);
        if !has_other_finalizers
            || self.store_progress(ctx, DeletionStep::Release, note).is_continue()
        {
            release(ctx, inputs);
        }
        Outcome::Working
    }

    /// Stops until the status shows that the step is reached and not blocked.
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
        // Another controller may have begun the deletion.
        let unstored = reason::unstored(ctx);
        let write = ctx.status_step(|status| {
            unstored.iter().for_each(|it| it.store_in(status, ctx.machine));
            if !is_stored {
                status.last_operation = operation.written_at(ctx.now);
            }
            hooks::update_condition(ctx, step, &mut status.conditions);
            if !self.last_known_state.is_empty() {
                status.last_known_state = self.last_known_state.clone();
            }
        });
        let event = unstored.and_then(|it| reason::event(ctx, &it));
        ctx.plan.stop_for(write.map(|step| step.then_all(event)))
    }

    /// Whether the driver has failed the latest attempt at the current step.
    pub(super) fn has_failed(&self) -> bool {
        self.failure.is_some()
    }

    pub(super) fn completed(&mut self, done: Completion<'_>) {
        if done.request.kind() == Kind::VolumeAttachment && has_removed(done.outcome) {
            self.deleted_attachments.extend(done.request.victim().map(str::to_owned));
        }
    }
}

fn operation(state: OperationState, step: DeletionStep, note: &str) -> Operation {
    Operation::new(OperationType::Delete, state, step.describe(note))
}

/// Whether creation never got to the driver. Otherwise a mistyped class would block the deletion.
fn never_had_a_vm(ctx: &ReconcileContext<'_>) -> bool {
    let class = &ctx.machine.spec.class.name;
    ctx.machine.spec.provider_id.is_empty()
        && ctx.machine.node_name().is_none()
        && (class.is_empty() || description::says_cannot_start(ctx.operation()))
        && Class::resolve(ctx.view.store, class).is_err()
}

/// Releases a Machine whose VM and Node belong to another Machine, once a live read confirms that.
fn leave_vm_to(
    ctx: &mut ReconcileContext<'_>,
    holder: &str,
    inputs: &mut DeletionInputs<'_>,
) -> Outcome {
    let message = format!("No VM is deleted: the provider ID is that of Machine {holder}'s VM");
    ctx.warn("DuplicateProviderID", message);
    let holder = ObjectRef::new(Kind::Machine, ctx.view.store.namespace(), holder);
    if ctx.view.refresh(holder, &mut ctx.plan).is_continue() {
        release(ctx, inputs);
    }
    Outcome::Working
}

fn release(ctx: &mut ReconcileContext<'_>, inputs: &mut DeletionInputs<'_>) {
    if inputs.token.revoke(ctx).is_break() {
        return;
    }
    // Nothing else would ever remove a token that has no expiration.
    let is_lasting = ctx.limits.creation.is_none() && !ctx.is_force_deleted();
    if let Some(error) = super::token::failure(ctx).filter(|_| is_lasting) {
        ctx.warn("DeleteBlocked", format!("The bootstrap token cannot be deleted: {error}"));
    } else if inputs.history.await_record(ctx).is_continue() {
        let step = Step::edit(ctx.machine, |machine| machine.remove_finalizer(finalizer::MANAGER));
        let event = reason::unstored(ctx).and_then(|it| reason::event(ctx, &it));
        ctx.plan.push(step.map(|step| step.then_all(event)));
    }
}
