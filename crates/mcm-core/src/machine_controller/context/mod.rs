//! The inputs of one reconcile of one Machine, and the plan that its stages add to.

mod health_deadline;
mod predicates;
mod status;

use jiff::{SignedDuration, Timestamp};
use mcm_api::keys::label;
use mcm_api::{LastOperation, Machine, MachineClass, MachineStatus, Phase};
use mcm_provider::MachineRequest;

pub(crate) use self::health_deadline::HealthDeadline;
pub(crate) use self::predicates::{awaits_critical_components, instance_hooks, is_being_created};
use super::class::{Class, ClassProblem};
use super::drain_times::{DrainTimes, FirstTry};
use super::limits::MachineLimits;
use super::{MachineSettings, metrics, watch_gaps};
use crate::domain::instance_error::ErrorClass;
use crate::domain::suspension::Suspension;
use crate::domain::{node_identity, readiness, stand_in};
use crate::engine::View;
use crate::object::time::{after, seconds};
use crate::object::{Kind, Meta, Node, ObjectRef, Scope};
use crate::plan::{CONTINUE, Event, Flow, Metric, Plan, PlanNumber, STOP, Sample, Step, stop_if};

/// How long a proof that the Node cache is current may be shared.
const RECENT: SignedDuration = seconds(30);

pub(crate) struct ReconcileContext<'a> {
    pub(crate) view: View<'a>,
    pub(crate) now: Timestamp,
    pub(crate) settings: &'a MachineSettings,
    pub(crate) machine: &'a Machine,
    pub(crate) status: &'a MachineStatus,
    /// The machine's Node. It is found even if the Machine's `node` label is wrong.
    pub(crate) node: Option<&'a Node>,
    pub(crate) limits: MachineLimits<'a>,
    /// The emergency stop, if it applies to this machine.
    pub(crate) suspension: Option<Suspension>,
    /// What the next status write does with the `DrainStarted` condition.
    pub(super) first_try: FirstTry,
    /// Since when the controller has watched the clusters without a gap. `None` in the plugin.
    pub(super) watching_since: Option<Timestamp>,
    /// Until when the Node is left to another installation that keeps marking it as not managed.
    pub(super) node_contested_until: Option<Timestamp>,
    pub(super) plan: Plan,
}

impl<'a> ReconcileContext<'a> {
    pub(crate) fn new(view: View<'a>, settings: &'a MachineSettings, machine: &'a Machine) -> Self {
        let mut limits = MachineLimits::of(machine, settings, view.store);
        if stand_in::is_stand_in(machine, view.store) {
            limits.creation =
                limits.creation.map(|it| it.for_stand_in(machine.created(), settings));
        }
        Self {
            view,
            now: view.now,
            settings,
            machine,
            status: machine.status_or_empty(),
            node: node_identity::node_of(view.store, machine),
            limits,
            suspension: Suspension::of_machine(machine, view),
            first_try: FirstTry::AsStored,
            watching_since: None,
            node_contested_until: None,
            plan: Plan::default(),
        }
    }

    pub(crate) fn phase(&self) -> &'a Phase {
        &self.status.current_status.phase
    }

    pub(crate) fn operation(&self) -> &'a LastOperation {
        &self.status.last_operation
    }

    pub(crate) fn phase_since(&self) -> Timestamp {
        readiness::phase_since(self.machine)
    }

    /// Stops while the emergency stop applies, and says so.
    pub(super) fn await_suspension(&mut self) -> Flow {
        let Some(suspension) = self.suspension else { return CONTINUE };
        let message = format!("The machine is neither failed, drained nor deleted: {suspension}");
        self.plan.report(Event::normal(self.machine, "Suspended", message));
        STOP
    }

    /// Whether the instant has come. If not, the machine is requeued for it.
    pub(super) fn is_due(&mut self, instant: Timestamp) -> bool {
        if self.now < instant {
            self.plan.requeue_at(instant);
        }
        self.now >= instant
    }

    pub(super) fn has_lasted(&mut self, since: Timestamp, span: SignedDuration) -> bool {
        self.is_due(after(since, span))
    }

    /// Like [`Self::is_due`], for a timeout that fails a machine. A timeout that passed during a
    /// gap in the watches is postponed, because the gap and the failure may have one cause.
    pub(super) fn is_due_after_gaps(&mut self, due: Timestamp, timeout: SignedDuration) -> bool {
        self.is_due(watch_gaps::postpone(due, timeout, self.watching_since))
    }

    /// The name of the machine's Node, which need not exist.
    pub(crate) fn node_name(&self) -> Option<&'a str> {
        self.node.map(Meta::name).or(self.machine.node_name())
    }

    /// Stops for a live read of the machine's Node, unless one has just refreshed the cache.
    pub(super) fn refresh_node(&mut self) -> Flow {
        let name = self.node_name().filter(|_| self.settings.has_target);
        name.map_or(CONTINUE, |name| self.view.refresh(ObjectRef::node(name), &mut self.plan))
    }

    /// Stops for a live list of a kind, unless one has just refreshed the cache.
    pub(super) fn refresh_all(&mut self, kind: Kind) -> Flow {
        self.view.refresh_all(Scope::All(kind), &mut self.plan)
    }

    /// Stops until the cache of Machines is current.
    pub(super) fn catch_up_on_machines(&mut self) -> Flow {
        self.view.catch_up(Scope::All(Kind::Machine), Some(self.machine), &mut self.plan)
    }

    /// Stops until the cache of Nodes is current. Without a Node of its own, the machine has its
    /// stand-in's carry the marker.
    pub(super) fn catch_up_on_nodes(&mut self) -> Flow {
        let store = self.view.store;
        let of_stand_in = || node_identity::node_of(store, stand_in::of(self.machine, store)?);
        self.view.catch_up(Scope::All(Kind::Node), self.node.or_else(of_stand_in), &mut self.plan)
    }

    /// Like [`Self::refresh_node`], but also finds a Node that has registered under another name
    /// than the stored one, or before any name was stored.
    pub(super) fn refresh_any_node(&mut self) -> Flow {
        if self.node.is_some() || !self.settings.has_target {
            return self.refresh_node();
        }
        match (self.node_name(), self.machine.spec.provider_id.is_empty()) {
            (Some(_), true) => self.refresh_node(),
            (Some(_), false) => {
                self.await_fresh_nodes()?;
                self.refresh_node()
            }
            (None, true) => self.view.refresh(ObjectRef::node(self.machine.name()), &mut self.plan),
            (None, false) => self.refresh_all(Kind::Node),
        }
    }

    /// Stops until the Node cache was recently proven current. Machines that time out together
    /// share one proof: a list for each would cost the square of the pool's size.
    pub(super) fn await_fresh_nodes(&mut self) -> Flow {
        let proven = self.view.fresh_since(Kind::Node, PlanNumber::default(), &mut Plan::default());
        if proven.is_some_and(|at| at <= self.now && self.now < after(at, RECENT)) {
            return CONTINUE;
        }
        let since = self.view.plan_number();
        stop_if(self.view.fresh_since(Kind::Node, since, &mut self.plan).is_none())
    }

    pub(super) fn warn(&mut self, reason: &'static str, message: impl Into<String>) {
        self.plan.report(Event::warning(self.machine, reason, message));
    }

    /// Plans a patch of the Machine and stops, unless the edit changes nothing.
    pub(super) fn edit(&mut self, edit: impl FnOnce(&mut Machine)) -> Flow {
        self.plan.stop_for(Step::edit(self.machine, edit))
    }

    /// Like [`Self::edit`], for the machine's Node if it has one.
    pub(super) fn edit_node(&mut self, edit: impl FnOnce(&mut Node)) -> Flow {
        self.plan.stop_for(self.node.and_then(|node| Step::edit(node, edit)))
    }

    pub(super) fn edit_node_status(&mut self, edit: impl FnOnce(&mut Node)) -> Flow {
        self.plan.stop_for(self.node.and_then(|node| Step::edit_status(node, edit)))
    }

    pub(crate) fn class(&self) -> Result<Class<'a>, ClassProblem> {
        Class::resolve(self.view.store, &self.machine.spec.class.name)
    }

    pub(super) fn drain_times(&self) -> DrainTimes<'a> {
        DrainTimes { machine: self.machine, node: self.node, now: self.now }
    }

    /// A driver request for this machine. It times out after `limit` at the latest.
    pub(super) fn request(&self, class: &Class<'_>, limit: SignedDuration) -> MachineRequest {
        class.request(self.machine.clone(), self.settings.call_timeout(limit))
    }

    /// A sample of a per-deployment metric. `None` for a machine outside any deployment.
    pub(super) fn lifecycle_sample(&self, metric: &'static Metric, value: f64) -> Option<Sample> {
        let spec = &self.machine.spec;
        let class = self.view.store.get::<MachineClass>(&spec.class.name);
        let template = class.and_then(|class| class.spec.node_template.as_ref());
        let labels = [
            self.view.store.namespace(),
            self.machine.label(label::GROUP)?,
            template.map_or("", |template| &template.instance_type),
            spec.node_template.metadata.labels.get(label::ZONE).map_or("", String::as_str),
        ];
        Some(metric.sample(labels.get(..metric.labels.len())?, value))
    }

    pub(super) fn report_time_since(&mut self, metric: &'static Metric, start: Timestamp) {
        let took = metrics::whole_seconds(self.now.duration_since(start));
        self.plan.notices.extend(self.lifecycle_sample(metric, took).map(Into::into));
    }

    pub(super) fn report_create_error(&mut self, code: &str) {
        let class: &str = ErrorClass::of(code).into();
        let deployment = self.machine.label(label::GROUP).unwrap_or_default();
        self.plan.notices.push(metrics::CREATE_ERRORS.sample(&[deployment, code, class], 1).into());
    }
}
