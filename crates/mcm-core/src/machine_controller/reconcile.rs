//! The reconcile of one Machine: which stages run, and in what order.

use jiff::Timestamp;
use mcm_api::Phase;
use mcm_api::keys::finalizer;

use super::context::{ReconcileContext, is_being_created};
use super::creation::Creation;
use super::deletion::{Deletion, DeletionInputs};
use super::drain::{Drain, DrainUse};
use super::health::HealthContext;
use super::health::deleted_node::{DeletedNode, NodeDeletion};
use super::health::outage::OutageBrake;
use super::health::replacement::Replacements;
use super::health::vm_existence::VmExistenceCheck;
use super::history::recorder::HistoryRecorder;
use super::lifecycle::LoggedStages;
use super::retry::DriverAnswer;
use super::token::Token;
use super::warnings::GroupWarnings;
use super::{deletion_protection, health, in_place, node, preserved, warnings};
use crate::domain::hold::{self, HoldReason};
use crate::domain::{configuration, retention};
use crate::object::{Kind, Meta};
use crate::plan::{CONTINUE, CallPurpose, Completion, Flow, STOP, stop_if};

/// What this process remembers of a machine. Losing it costs requests, but never correctness.
#[derive(Default)]
pub(super) struct MachineState {
    pub(super) uid: String,
    pub(super) answer: Option<Box<DriverAnswer>>,
    pub(super) deleted_node: DeletedNode,
    /// When the controller was last unfrozen. Cleared once the health timeout has restarted.
    pub(super) unfrozen_at: Option<Timestamp>,
    pub(super) logged: LoggedStages,
    token: Token,
    creation: Option<Box<Creation>>,
    drain: Option<Box<Drain>>,
    deletion: Option<Box<Deletion>>,
    vm_check: Option<Box<VmExistenceCheck>>,
    late_node_counted: bool,
    /// The Machine was created while we watched, and its creation has not begun.
    is_untried: bool,
}

pub(super) struct SharedState<'a> {
    pub(super) frozen: bool,
    pub(super) outage: &'a OutageBrake,
    pub(super) warnings: &'a mut GroupWarnings,
    pub(super) replacements: &'a mut Replacements,
    pub(super) history: &'a mut HistoryRecorder,
}

impl MachineState {
    pub(super) fn new(uid: &str) -> Self {
        Self { uid: uid.to_owned(), ..Self::default() }
    }

    /// For a Machine that was created while we watched, and so has no bootstrap token yet.
    pub(super) fn just_created(uid: &str) -> Self {
        Self { token: Token::none_yet(), is_untried: true, ..Self::new(uid) }
    }

    pub(super) fn vm_deleted(&self) -> Option<Timestamp> {
        self.deletion.as_ref()?.vm_deleted
    }

    pub(super) fn has_failed_to_delete(&self) -> bool {
        self.deletion.as_deref().is_some_and(Deletion::has_failed)
    }

    pub(super) fn is_draining(&self) -> bool {
        self.drain.as_deref().is_some_and(Drain::is_under_way)
    }

    pub(super) fn reconcile(
        &mut self,
        ctx: &mut ReconcileContext<'_>,
        shared: SharedState<'_>,
    ) -> Flow {
        self.dispatch_answer(ctx);
        warnings::warn_of_near_misses(ctx);
        warnings::warn_of_invalid_values(ctx);
        if ctx.machine.is_deleting() {
            return self.delete(ctx, shared.history);
        }
        if !ctx.machine.has_finalizer(finalizer::MANAGER) {
            return ctx.edit(|machine| machine.add_finalizer(finalizer::MANAGER));
        }
        validate(ctx, shared.replacements)?;
        if shared.frozen {
            self.vm_check = None;
            return STOP;
        }
        shared.warnings.warn_of_idle_timeouts(ctx);
        node::correct_label(ctx)?;
        let (outage, replacements) = (shared.outage, &mut *shared.replacements);
        let mut health = HealthContext { outage, replacements, vm_check: &mut self.vm_check };
        let node_deletion = self.deleted_node.reconcile(ctx, &mut health);
        stop_if(node_deletion == NodeDeletion::Deleting || ctx.plan.call.is_some())?;

        // From here on, a stage that stops ends only itself: the later ones still run.
        let mut drain = self.drain.take().unwrap_or_default();
        let mut for_update = DrainUse::Unused;
        if is_being_created(ctx.machine) {
            shared.warnings.warn_of_short_timeout(ctx);
            let is_first = std::mem::take(&mut self.is_untried);
            let creation = self.creation.get_or_insert_with(|| Creation::new(is_first).into());
            _ = creation.reconcile(ctx, &self.token);
        } else {
            warnings::warn_of_late_node(ctx, &mut self.late_node_counted);
            self.ensure_provider_id(ctx);
            if self.prepare_health_check(ctx).is_continue() {
                // The agent's result outranks a health timeout that falls due with it.
                for_update = in_place::reconcile(ctx, &mut drain);
                self.check_health(ctx, shared, node_deletion);
            }
        }
        let for_preservation = preserved::reconcile(ctx, &mut drain);
        self.drain = [for_update, for_preservation].contains(&DrainUse::InUse).then_some(drain);
        node::sync(ctx);
        ctx.sync_conditions()
    }

    /// Stores a VM that a call has returned after the creation deadline, or asks the driver for a
    /// provider ID that an edit has removed.
    fn ensure_provider_id(&mut self, ctx: &mut ReconcileContext<'_>) {
        let stored = self.creation.as_mut().map_or(CONTINUE, |creation| creation.store_vm(ctx));
        if stored.is_break() || *ctx.phase() == Phase::Failed {
            return;
        }
        if ctx.machine.spec.provider_id.is_empty() {
            _ = self.creation.get_or_insert_default().ask_for_lost_id(ctx);
        } else if !ctx.view.has_call_in_flight() {
            self.creation = None;
        }
    }

    /// Stops if the machine's health cannot be checked, or its health timeout must restart first.
    fn prepare_health_check(&mut self, ctx: &mut ReconcileContext<'_>) -> Flow {
        stop_if(!ctx.settings.has_target)?;
        if let Err(problem) = ctx.class() {
            let message = format!("A deletion of the VM would have to wait: {problem}");
            ctx.warn("ClassUnusable", message);
        }
        if has_lost_its_node_label(ctx) {
            ctx.warn("NodeUnknown", "The label node is missing, so health checks are skipped");
            return STOP;
        }
        self.unfrozen_at =
            self.unfrozen_at.filter(|at| *ctx.phase() == Phase::Unknown && ctx.phase_since() < *at);
        if self.unfrozen_at.is_some() {
            health::restart_timeout(ctx);
            return STOP;
        }
        CONTINUE
    }

    fn check_health(
        &mut self,
        ctx: &mut ReconcileContext<'_>,
        shared: SharedState<'_>,
        node_deletion: NodeDeletion,
    ) {
        let SharedState { outage, replacements, .. } = shared;
        let health = HealthContext { outage, replacements, vm_check: &mut self.vm_check };
        health::check(ctx, &self.token, health, node_deletion == NodeDeletion::Waiting);
        // A retained machine may never have joined, and will not need its token again.
        if (*ctx.phase() == Phase::Running && self.token.is_outstanding())
            || retention::is_retained(ctx.machine)
        {
            _ = self.token.revoke(ctx);
        } else {
            self.token.extend(ctx);
        }
    }

    fn delete(&mut self, ctx: &mut ReconcileContext<'_>, history: &mut HistoryRecorder) -> Flow {
        let machine = ctx.machine;
        stop_if(!machine.has_finalizer(finalizer::MANAGER))?;
        deletion_protection::mark_cascade(ctx)?;
        if retention::is_protected_from_cascade(machine) {
            _ = ctx.edit_node(|node| hold::hold(node, machine, HoldReason::Retention));
            node::sync(ctx);
        }
        if self.deletion.is_none() {
            self.drain = None;
        }
        let inputs = DeletionInputs {
            token: &self.token,
            drain: self.drain.get_or_insert_default(),
            creation: self.creation.get_or_insert_default(),
            history,
        };
        self.deletion.get_or_insert_default().reconcile(ctx, inputs);
        CONTINUE
    }

    fn dispatch_answer(&mut self, ctx: &mut ReconcileContext<'_>) {
        let Some(answer) = self.answer.take().map(|answer| *answer) else { return };
        match (answer.purpose, &mut self.drain, &mut self.vm_check) {
            (CallPurpose::Creation, ..) => {
                self.creation.get_or_insert_default().handle_answer(ctx, answer)
            }
            (CallPurpose::Deletion, ..) => {
                self.deletion.get_or_insert_default().handle_answer(ctx, answer)
            }
            (CallPurpose::Drain, Some(drain), _) => drain.handle_answer(answer),
            (CallPurpose::VmExistenceCheck, _, Some(vm_check)) => {
                vm_check.handle_answer(ctx, answer)
            }
            // The drain or the check ended while the call was in flight.
            _ => {}
        }
    }

    pub(super) fn completed(&mut self, machine: &str, done: Completion<'_>) {
        if done.request.kind() == Kind::BootstrapToken {
            self.token.completed(machine, done);
        }
        if let Some(drain) = &mut self.drain {
            drain.completed(done);
        }
        if let Some(deletion) = &mut self.deletion {
            deletion.completed(done);
        }
    }
}

/// Without the label the Node cannot be found, so health checks are skipped.
pub(crate) fn has_lost_its_node_label(ctx: &ReconcileContext<'_>) -> bool {
    ctx.settings.has_target
        && ctx.node_name().is_none()
        && matches!(ctx.phase(), Phase::Running | Phase::Unknown | Phase::InPlaceUpdateFailed)
}

pub(crate) fn validation_error(ctx: &ReconcileContext<'_>) -> Option<String> {
    let class = &ctx.machine.spec.class;
    let unreadable = ctx.view.store.decode_error(ctx.machine).map(str::to_owned);
    unreadable.or_else(|| configuration::invalid_field(ctx.machine)).or_else(|| {
        (class.kind.is_empty() || class.name.is_empty())
            .then(|| "spec.class needs a kind and a name".to_owned())
    })
}

fn validate(ctx: &mut ReconcileContext<'_>, replacements: &mut Replacements) -> Flow {
    let Some(why) = validation_error(ctx) else { return CONTINUE };
    replacements.release_slot(ctx.machine);
    ctx.warn("Invalid", format!("The Machine is left alone: {why}"));
    STOP
}
