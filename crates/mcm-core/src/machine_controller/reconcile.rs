//! One machine from its first finalizer to its last: which stage acts, and in what order.

use jiff::Timestamp;
use mcm_api::Phase;
use mcm_api::keys::finalizer;

use super::class::Class;
use super::context::ReconcileContext;
use super::creation::Creation;
use super::deletion::{Deletion, Past};
use super::drain::Drain;
use super::health::HealthContext;
use super::health::deleted_node::{DeletedNode, Response};
use super::health::outage::Outage;
use super::health::replacement::Replacements;
use super::health::vm_existence::VmExistenceCheck;
use super::retry::Answer;
use super::token::Token;
use super::warnings::Advice;
use super::{health, in_place, node, preserved, warnings};
use crate::domain::hold::{self, HoldReason};
use crate::domain::{configuration, retention};
use crate::machine_controller::context::is_being_created;
use crate::machine_controller::protection;
use crate::object::{Kind, Meta};
use crate::plan::{ApiError, CallPurpose, Reply, Request};

/// What this process remembers of a machine. Losing it costs work, and never correctness.
#[derive(Default)]
pub(super) struct MachineState {
    pub(super) uid: String,
    pub(super) answer: Option<Answer>,
    pub(super) deleted_node: DeletedNode,
    /// When the controller last thawed, until the machine's health timeout has restarted.
    pub(super) thawed: Option<Timestamp>,
    token: Token,
    creation: Option<Box<Creation>>,
    drain: Option<Box<Drain>>,
    deletion: Option<Box<Deletion>>,
    inquiry: Option<Box<VmExistenceCheck>>,
    told_of_late_node: bool,
}

/// What a machine shares with the others.
pub(super) struct Fleet<'a> {
    pub(super) frozen: bool,
    pub(super) outage: &'a Outage,
    pub(super) advice: &'a mut Advice,
    pub(super) replacements: &'a mut Replacements,
}

impl MachineState {
    pub(super) fn found(uid: &str) -> Self {
        Self { uid: uid.to_owned(), ..Self::default() }
    }

    /// For a machine that appears while we watch, and that no controller has touched.
    pub(super) fn newborn(uid: &str) -> Self {
        Self { token: Token::none_yet(), ..Self::found(uid) }
    }

    pub(super) fn vm_deleted(&self) -> Option<Timestamp> {
        self.deletion.as_ref()?.vm_deleted
    }

    pub(super) fn is_draining(&self) -> bool {
        self.drain.as_deref().is_some_and(Drain::is_under_way)
    }

    pub(super) fn advance(&mut self, ctx: &mut ReconcileContext<'_>, fleet: Fleet<'_>) {
        self.absorb_answer(ctx);
        if ctx.machine.is_deleting() {
            return self.delete(ctx);
        }
        if !ctx.machine.has_finalizer(finalizer::MANAGER) {
            ctx.edit(|machine| machine.add_finalizer(finalizer::MANAGER));
            return;
        }
        if let Some(why) = invalidity(ctx) {
            fleet.replacements.give_up_turn(ctx.machine);
            return ctx.warn("Invalid", format!("The Machine is left alone: {why}"));
        }
        if fleet.frozen {
            self.inquiry = None;
            return;
        }
        warnings::on_invalid_annotation(ctx);
        if node::correct_label(ctx) {
            return;
        }
        let (outage, replacements) = (fleet.outage, &mut *fleet.replacements);
        let mut watch = HealthContext { outage, replacements, inquiry: &mut self.inquiry };
        let response = self.deleted_node.follow(ctx, &mut watch);
        if response == Response::Deleting || ctx.plan.call.is_some() {
            return;
        }

        let mut drain = self.drain.take().unwrap_or_default();
        let mut draining = false;
        if is_being_created(ctx.machine) {
            fleet.advice.on_short_timeout(ctx);
            self.creation.get_or_insert_default().advance(ctx, &self.token);
        } else {
            warnings::on_late_node(ctx, &mut self.told_of_late_node);
            draining = self.after_creation(ctx, fleet, &mut drain, response);
        }
        // A machine that is just recovering must not be drained for its failure.
        draining |= if ctx.is_writing_status() {
            drain.has_begun()
        } else {
            preserved::advance(ctx, &mut drain)
        };
        self.drain = draining.then_some(drain);
        node::sync(ctx);
        if ctx.condition_news().is_some() && *ctx.phase() != Phase::Unset {
            let step = ctx.status_step(|_| {});
            ctx.plan.push(step);
        }
    }

    /// True while it drains the Node for an in-place update.
    fn after_creation(
        &mut self,
        ctx: &mut ReconcileContext<'_>,
        fleet: Fleet<'_>,
        drain: &mut Drain,
        response: Response,
    ) -> bool {
        // A call that outlived the deadline may still have brought a VM.
        let storing = self.creation.as_mut().is_some_and(|creation| creation.store_vm(ctx));
        if !storing && *ctx.phase() != Phase::Failed {
            if ctx.machine.spec.provider_id.is_empty() {
                self.creation.get_or_insert_default().ask_for_lost_id(ctx);
            } else if !ctx.view.has_call_in_flight() {
                self.creation = None;
            }
        }
        if !ctx.settings.has_target {
            return false;
        }
        if let Err(problem) = Class::resolve(ctx.view.store, &ctx.machine.spec.class.name) {
            ctx.warn(
                "ClassUnusable",
                format!("A deletion of the VM would have to wait: {problem}"),
            );
        }
        if has_lost_its_node_label(ctx) {
            ctx.warn(
                "NodeUnknown",
                "The label node is missing, so the machine's health is not judged",
            );
            return false;
        }
        let restart = |thawed| *ctx.phase() == Phase::Unknown && ctx.phase_since() < thawed;
        self.thawed = self.thawed.filter(|thawed| restart(*thawed));
        if self.thawed.is_some() {
            health::restart_timeout(ctx);
            return false;
        }
        // First, because the agent's verdict outranks a timeout that falls due with it.
        let draining = !retention::is_retained(ctx.machine) && in_place::advance(ctx, drain);

        let Fleet { outage, replacements, .. } = fleet;
        health::judge(
            ctx,
            &self.token,
            HealthContext { outage, replacements, inquiry: &mut self.inquiry },
            response == Response::Waiting,
        );
        // A retained machine may never have joined, and now never will.
        if (*ctx.phase() == Phase::Running && self.token.is_outstanding())
            || retention::is_retained(ctx.machine)
        {
            self.token.revoke(ctx);
        }
        draining
    }

    fn delete(&mut self, ctx: &mut ReconcileContext<'_>) {
        if !ctx.machine.has_finalizer(finalizer::MANAGER) || protection::mark_cascade(ctx) {
            return;
        }
        if protection::deletion_veto(ctx).is_some() {
            let machine = ctx.machine;
            ctx.edit_node(|node| hold::hold(node, machine, HoldReason::Retention));
            node::sync(ctx);
        }
        if self.deletion.is_none() {
            self.drain = None;
        }
        let past = Past {
            token: &self.token,
            drain: self.drain.get_or_insert_default(),
            vm: self.creation.as_ref().and_then(|creation| creation.vm()),
            last_known_state: self.creation.as_ref().map_or("", |c| c.last_known_state()),
            failed_id: self.creation.as_ref().map_or("", |c| c.failed_id()),
            refused_id: self.creation.as_ref().map_or("", |c| c.refused_id()),
            driver_was_called: self.creation.as_ref().is_some_and(|c| c.has_called()),
        };
        self.deletion.get_or_insert_default().advance(ctx, past);
    }

    fn absorb_answer(&mut self, ctx: &mut ReconcileContext<'_>) {
        let Some(answer) = self.answer.take() else { return };
        match (answer.purpose, &mut self.drain, &mut self.inquiry) {
            (CallPurpose::Creation, ..) => {
                self.creation.get_or_insert_default().absorb(ctx, answer)
            }
            (CallPurpose::Deletion, ..) => {
                self.deletion.get_or_insert_default().absorb(ctx, answer)
            }
            (CallPurpose::Drain, Some(drain), _) => drain.absorb(answer),
            (CallPurpose::VmExistenceCheck, _, Some(inquiry)) => inquiry.absorb(ctx, answer),
            // The drain or the check has ended while the driver worked.
            _ => {}
        }
    }

    pub(super) fn completed(
        &mut self,
        machine: &str,
        request: &Request,
        outcome: &Result<Reply, ApiError>,
        now: Timestamp,
    ) {
        if request.kind() == Kind::BootstrapToken {
            self.token.completed(machine, request, outcome, now);
        }
        if let Some(drain) = &mut self.drain {
            drain.completed(request, outcome, now);
        }
        if let Some(deletion) = &mut self.deletion {
            deletion.completed(request, outcome);
        }
    }
}

/// With neither the label nor a Node that tells whose it is, health checks are skipped.
pub(crate) fn has_lost_its_node_label(ctx: &ReconcileContext<'_>) -> bool {
    ctx.settings.has_target
        && ctx.node_name().is_none()
        && matches!(ctx.phase(), Phase::Running | Phase::Unknown | Phase::InPlaceUpdateFailed)
}

pub(crate) fn invalidity(ctx: &ReconcileContext<'_>) -> Option<String> {
    let class = &ctx.machine.spec.class;
    let unreadable = ctx.view.store.decode_error(ctx.machine).map(str::to_owned);
    unreadable.or_else(|| configuration::invalid_field(ctx.machine)).or_else(|| {
        (class.kind.is_empty() || class.name.is_empty())
            .then(|| "spec.class needs a kind and a name".to_owned())
    })
}
