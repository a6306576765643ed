//! One machine from its first finalizer to its last: which stage acts, and in what order.

use jiff::Timestamp;
use mcm_api::Phase;
use mcm_api::keys::finalizer;

use super::advice::{self, Advice};
use super::class::Class;
use super::context::Pass;
use super::creation::{self, Creation};
use super::deletion::{Deletion, Past};
use super::drain::Drain;
use super::health::Watch;
use super::health::deleted_node::{DeletedNode, Response};
use super::health::outage::Outage;
use super::health::replacement::Replacements;
use super::health::vanish::Inquiry;
use super::retry::Answer;
use super::token::Token;
use super::{health, in_place, node, preserved};
use crate::domain::{configuration, retention};
use crate::object::{Kind, Meta};
use crate::plan::{ApiError, CallPurpose, Reply, Request};

/// What this process remembers of a machine. Losing it costs work, and never correctness.
#[derive(Default)]
pub(super) struct Life {
    pub(super) uid: String,
    pub(super) answer: Option<Answer>,
    pub(super) deleted_node: DeletedNode,
    /// When the controller last thawed, until the machine's health timeout has restarted.
    pub(super) thawed: Option<Timestamp>,
    token: Token,
    creation: Option<Box<Creation>>,
    drain: Option<Box<Drain>>,
    deletion: Option<Box<Deletion>>,
    inquiry: Option<Box<Inquiry>>,
    told_of_late_node: bool,
}

/// What a machine shares with the others.
pub(super) struct Fleet<'a> {
    pub(super) frozen: bool,
    pub(super) outage: &'a Outage,
    pub(super) advice: &'a mut Advice,
    pub(super) replacements: &'a mut Replacements,
}

impl Life {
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

    pub(super) fn advance(&mut self, pass: &mut Pass<'_>, fleet: Fleet<'_>) {
        self.absorb_answer(pass);
        if pass.machine.is_deleting() {
            return self.delete(pass);
        }
        if !pass.machine.has_finalizer(finalizer::MANAGER) {
            pass.edit(|machine| machine.add_finalizer(finalizer::MANAGER));
            return;
        }
        if let Some(why) = invalidity(pass) {
            fleet.replacements.give_up_turn(pass.machine);
            return pass.warn("Invalid", format!("The Machine is left alone: {why}"));
        }
        if fleet.frozen {
            self.inquiry = None;
            return;
        }
        advice::on_invalid_annotation(pass);
        if node::correct_label(pass) {
            return;
        }
        let (outage, replacements) = (fleet.outage, &mut *fleet.replacements);
        let mut watch = Watch { outage, replacements, inquiry: &mut self.inquiry };
        let response = self.deleted_node.follow(pass, &mut watch);
        if response == Response::Deleting || pass.plan.call.is_some() {
            return;
        }

        let mut drain = self.drain.take().unwrap_or_default();
        let mut draining = false;
        if creation::is_unfinished(pass.machine) {
            fleet.advice.on_short_timeout(pass);
            self.creation.get_or_insert_default().advance(pass, &self.token);
        } else {
            advice::on_late_node(pass, &mut self.told_of_late_node);
            draining = self.after_creation(pass, fleet, &mut drain, response);
        }
        // A machine that is just recovering must not be drained for its failure.
        draining |= if pass.is_writing_status() {
            drain.has_begun()
        } else {
            preserved::advance(pass, &mut drain)
        };
        self.drain = draining.then_some(drain);
        node::sync(pass);
        if pass.condition_news().is_some() && *pass.phase() != Phase::Unset {
            let step = pass.status_step(|_| {});
            pass.plan.push(step);
        }
    }

    /// True while it drains the Node for an in-place update.
    fn after_creation(
        &mut self,
        pass: &mut Pass<'_>,
        fleet: Fleet<'_>,
        drain: &mut Drain,
        response: Response,
    ) -> bool {
        // A call that outlived the deadline may still have brought a VM.
        let storing = self.creation.as_mut().is_some_and(|creation| creation.store_vm(pass));
        if !storing && *pass.phase() != Phase::Failed {
            if pass.machine.spec.provider_id.is_empty() {
                self.creation.get_or_insert_default().ask_for_lost_id(pass);
            } else if !pass.view.is_calling() {
                self.creation = None;
            }
        }
        if !pass.settings.has_target {
            return false;
        }
        if let Err(problem) = Class::resolve(pass.view.cluster, &pass.machine.spec.class.name) {
            pass.warn(
                "ClassUnusable",
                format!("A deletion of the VM would have to wait: {problem}"),
            );
        }
        if has_lost_its_node_label(pass) {
            pass.warn(
                "NodeUnknown",
                "The label node is missing, so the machine's health is not judged",
            );
            return false;
        }
        let restart = |thawed| *pass.phase() == Phase::Unknown && pass.phase_since() < thawed;
        self.thawed = self.thawed.filter(|thawed| restart(*thawed));
        if self.thawed.is_some() {
            health::restart_timeout(pass);
            return false;
        }
        // First, because the agent's verdict outranks a timeout that falls due with it.
        let draining = !retention::is_retained(pass.machine) && in_place::advance(pass, drain);

        let Fleet { outage, replacements, .. } = fleet;
        health::judge(
            pass,
            &self.token,
            Watch { outage, replacements, inquiry: &mut self.inquiry },
            response == Response::Waiting,
        );
        // A retained machine may never have joined, and now never will.
        if (*pass.phase() == Phase::Running && self.token.is_outstanding())
            || retention::is_retained(pass.machine)
        {
            self.token.revoke(pass);
        }
        draining
    }

    fn delete(&mut self, pass: &mut Pass<'_>) {
        if !pass.machine.has_finalizer(finalizer::MANAGER) || preserved::mark_cascade(pass) {
            return;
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
        self.deletion.get_or_insert_default().advance(pass, past);
    }

    fn absorb_answer(&mut self, pass: &mut Pass<'_>) {
        let Some(answer) = self.answer.take() else { return };
        match (answer.purpose, &mut self.drain, &mut self.inquiry) {
            (CallPurpose::Creation, ..) => {
                self.creation.get_or_insert_default().absorb(pass, answer)
            }
            (CallPurpose::Deletion, ..) => {
                self.deletion.get_or_insert_default().absorb(pass, answer)
            }
            (CallPurpose::Drain, Some(drain), _) => drain.absorb(answer),
            (CallPurpose::VmExistenceCheck, _, Some(inquiry)) => inquiry.absorb(pass, answer),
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
pub(crate) fn has_lost_its_node_label(pass: &Pass<'_>) -> bool {
    pass.settings.has_target
        && pass.node_name().is_none()
        && matches!(pass.phase(), Phase::Running | Phase::Unknown | Phase::InPlaceUpdateFailed)
}

pub(crate) fn invalidity(pass: &Pass<'_>) -> Option<String> {
    let class = &pass.machine.spec.class;
    let unreadable = pass.view.cluster.problem(pass.machine).map(str::to_owned);
    unreadable.or_else(|| configuration::invalid_field(pass.machine)).or_else(|| {
        (class.kind.is_empty() || class.name.is_empty())
            .then(|| "spec.class needs a kind and a name".to_owned())
    })
}
