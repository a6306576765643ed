//! One look at one machine: what is known, and the plan being put together.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::{Node, NodeCondition, Secret};
use mcm_api::keys::{annotation, label};
use mcm_api::{LastOperation, Machine, MachineStatus, OperationState, OperationType, Phase};
use mcm_provider::MachineRequest;

use super::class::Class;
use super::limits::Limits;
use super::operation::Operation;
use super::safety::blindness;
use super::{MachineSettings, drain, metrics};
use crate::domain::{configuration, node_identity};
use crate::engine::View;
use crate::object::time::{after, seconds, stamp};
use crate::object::{Kind, Meta, ObjectRef, Scope};
use crate::plan::{Event, Plan, PlanNumber, Step, Verb};

const RECENT: SignedDuration = seconds(30);

pub(crate) struct ReconcileContext<'a> {
    pub(crate) view: View<'a>,
    pub(crate) now: Timestamp,
    pub(crate) settings: &'a MachineSettings,
    pub(crate) machine: &'a Machine,
    pub(crate) status: &'a MachineStatus,
    /// The machine's own Node, whatever its label says.
    pub(crate) node: Option<&'a Node>,
    pub(crate) limits: Limits<'a>,
    /// What the next status write says of the drain's first try.
    pub(crate) first_try: drain::FirstTry,
    /// Since when the controller has watched without a break. `None` for someone who only looks.
    pub(crate) watching_since: Option<Timestamp>,
    pub(crate) plan: Plan,
}

impl<'a> ReconcileContext<'a> {
    pub(crate) fn new(view: View<'a>, settings: &'a MachineSettings, machine: &'a Machine) -> Self {
        Self {
            view,
            now: view.now,
            settings,
            machine,
            status: machine.status_or_empty(),
            node: node_identity::node_of(view.store, machine),
            limits: Limits::of(machine, settings),
            first_try: drain::FirstTry::AsStored,
            watching_since: None,
            plan: Plan::default(),
        }
    }

    pub(crate) fn phase(&self) -> &'a Phase {
        &self.status.current_status.phase
    }

    pub(crate) fn operation(&self) -> &'a LastOperation {
        &self.status.last_operation
    }

    /// When the phase was written. A status without a time starts no timeout in the past.
    pub(crate) fn phase_since(&self) -> Timestamp {
        let written = self.status.current_status.last_update_time.as_ref();
        written.map_or(self.machine.created(), |time| time.0)
    }

    /// Whether the instant has come. If not, the machine is looked at again when it does.
    pub(crate) fn is_due(&mut self, instant: Timestamp) -> bool {
        if self.now < instant {
            self.plan.requeue_at(instant);
        }
        self.now >= instant
    }

    pub(crate) fn has_lasted(&mut self, since: Timestamp, span: SignedDuration) -> bool {
        self.is_due(after(since, span))
    }

    /// Like [`Self::is_due`], for a timeout that fails a machine. What fell due while the
    /// controller could not see the cluster is watched for a while first.
    pub(crate) fn is_due_as_watched(&mut self, due: Timestamp, timeout: SignedDuration) -> bool {
        self.is_due(blindness::postpone(due, timeout, self.watching_since))
    }

    /// Whether a machine that seems to be in creation has been a member before, and lost its status.
    /// A Node that is older than its Machine marks one that was restored from a backup.
    pub(crate) fn has_served(&self) -> bool {
        self.machine.annotation(annotation::JOIN_DURATION).is_some()
            || self.node.is_some_and(|node| {
                node.created() < self.machine.created()
                    && node_identity::runs_on(self.view.store, node, &self.machine.spec.provider_id)
                        != Some(false)
            })
    }

    /// The name of the machine's Node, which need not exist.
    pub(crate) fn node_name(&self) -> Option<&'a str> {
        self.node.map(Meta::name).or(self.machine.node_name())
    }

    /// Whether a live read has just shown the machine's Node, or its absence, as the cache has it.
    pub(crate) fn confirm_node(&mut self) -> bool {
        let name = self.node_name().filter(|_| self.settings.has_target);
        name.is_none_or(|name| self.view.confirm(ObjectRef::node(name), &mut self.plan))
    }

    /// Like [`Self::confirm_node`], and also for a Node that has joined under another name than the
    /// stored one, or before any was stored.
    pub(crate) fn confirm_any_node(&mut self) -> bool {
        if self.node.is_some() || !self.settings.has_target {
            return self.confirm_node();
        }
        match (self.node_name(), self.machine.spec.provider_id.is_empty()) {
            (Some(_), true) => self.confirm_node(),
            (Some(_), false) => self.has_recent_nodes() && self.confirm_node(),
            (None, true) => self.view.confirm(ObjectRef::node(self.machine.name()), &mut self.plan),
            (None, false) => self.view.live_list(Scope::All(Kind::Node), &mut self.plan).is_some(),
        }
    }

    /// Whether the cache of Nodes was lately shown to be current. Machines that time out together
    /// share one proof, where a list for each would grow with the square of the pool.
    fn has_recent_nodes(&mut self) -> bool {
        let proven = self.view.fresh_since(Kind::Node, PlanNumber::default(), &mut Plan::default());
        proven.is_some_and(|at| at <= self.now && self.now < after(at, RECENT))
            || self.view.fresh_since(Kind::Node, self.view.plan_number(), &mut self.plan).is_some()
    }

    /// Whether the plan is about to change the status, so that the phase may not last.
    pub(crate) fn is_writing_status(&self) -> bool {
        let mut requests = self.plan.steps.iter().map(Step::request);
        requests
            .any(|request| (request.verb(), request.kind()) == (Verb::PatchStatus, Kind::Machine))
    }

    pub(crate) fn warn(&mut self, reason: &'static str, message: impl Into<String>) {
        self.plan.report(Event::warning(self.machine, reason, message));
    }

    /// Plans a write to the Machine, and tells whether one is needed.
    pub(crate) fn edit(&mut self, edit: impl FnOnce(&mut Machine)) -> bool {
        self.plan.push(Step::edit(self.machine, edit))
    }

    /// Plans a write to the Node, and tells whether one is needed.
    pub(crate) fn edit_node(&mut self, edit: impl FnOnce(&mut Node)) -> bool {
        self.plan.push(self.node.and_then(|node| Step::edit(node, edit)))
    }

    pub(crate) fn edit_node_status(&mut self, edit: impl FnOnce(&mut Node)) -> bool {
        self.plan.push(self.node.and_then(|node| Step::edit_status(node, edit)))
    }

    /// A status write. The Node's conditions travel with it, which often saves a second one.
    pub(crate) fn status_step(&self, edit: impl FnOnce(&mut MachineStatus)) -> Option<Step> {
        Step::edit_status(self.machine, |machine| {
            let status = machine.status.get_or_insert_default();
            if let Some(news) = self.condition_news() {
                status.conditions = news;
            }
            edit(status);
        })
    }

    /// The Node's conditions and our own, if the status should take them over.
    pub(crate) fn condition_news(&self) -> Option<Vec<NodeCondition>> {
        drain::condition_news(self)
    }

    /// Stores the operation, unless the stored one says the same.
    pub(super) fn record(&mut self, operation: &Operation) -> bool {
        if operation.is_told_by(self.operation(), self.now) {
            return false;
        }
        let step =
            self.status_step(|status| status.last_operation = operation.written_at(self.now));
        self.plan.push(step)
    }

    pub(super) fn enter(&mut self, phase: Phase, operation: &Operation) {
        let step = self.entering(phase, operation, |_| {});
        self.plan.push(step);
    }

    /// The write that starts a phase, with an Event unless the change is routine.
    pub(super) fn entering(
        &self,
        phase: Phase,
        operation: &Operation,
        also: impl FnOnce(&mut MachineStatus),
    ) -> Option<Step> {
        let reason = event_reason(self.phase(), &phase);
        let step = self.status_step(|status| {
            status.last_operation = operation.written_at(self.now);
            status.current_status.timeout_active = phase == Phase::Pending;
            status.current_status.last_update_time = Some(stamp(self.now));
            status.current_status.phase = phase.clone();
            also(status);
        })?;
        let Some(reason) = reason else { return Some(step) };
        let never_joined = phase == Phase::Failed && operation.kind == OperationType::Create;
        let group = self.machine.label(label::GROUP).unwrap_or_default();
        let step =
            step.then_all(never_joined.then(|| metrics::CREATION_TIMEOUTS.sample(&[group], 1)));
        let troubled = operation.state == OperationState::Failed || phase == Phase::Unknown;
        let event = if troubled { Event::warning } else { Event::normal };
        Some(step.then(event(self.machine, reason, operation.description.clone())))
    }

    /// A driver request that ends after the driver timeout, or after `limit` if that is sooner.
    pub(crate) fn request(
        &self,
        mut machine: Machine,
        class: &Class<'_>,
        secret: Secret,
        limit: SignedDuration,
    ) -> MachineRequest {
        configuration::remove_invalid_durations(&mut machine.spec);
        let timeout = self.settings.call_timeout(limit);
        MachineRequest::new(machine, Arc::clone(class.object), secret, timeout)
    }
}

fn event_reason(from: &Phase, to: &Phase) -> Option<&'static str> {
    match (from, to) {
        _ if from == to => None,
        (Phase::CrashLoopBackOff, Phase::Pending | Phase::Available) => Some("Created"),
        (Phase::Pending, Phase::Running) => None,
        (_, Phase::Running) => Some("Healthy"),
        (_, Phase::Unknown) => Some("Unhealthy"),
        (_, Phase::Failed) => Some("Failed"),
        (_, Phase::CrashLoopBackOff) => Some("CreateFailed"),
        (_, Phase::InPlaceUpdating) => Some("InPlaceUpdating"),
        (_, Phase::InPlaceUpdateSuccessful) => Some("InPlaceUpdateSuccessful"),
        (_, Phase::InPlaceUpdateFailed) => Some("InPlaceUpdateFailed"),
        _ => None,
    }
}
