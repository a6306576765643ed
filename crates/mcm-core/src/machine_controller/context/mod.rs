//! One look at one machine: what is known, and the plan being put together.

mod predicates;
mod status;

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::{Node, Secret};
use mcm_api::keys::label;
use mcm_api::{LastOperation, Machine, MachineClass, MachineStatus, Phase};
use mcm_provider::MachineRequest;

pub(crate) use self::predicates::{awaits_critical_components, is_being_created};
use super::class::Class;
use super::drain_times::{DrainTimes, FirstTry};
use super::limits::Limits;
use super::{MachineSettings, metrics, watch_gaps};
use crate::domain::instance_state::ErrorClass;
use crate::domain::{configuration, node_identity};
use crate::engine::View;
use crate::object::time::{after, seconds};
use crate::object::{Kind, Meta, ObjectRef, Scope};
use crate::plan::{Event, Metric, Plan, PlanNumber, Sample, Step};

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
    pub(crate) first_try: FirstTry,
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
            first_try: FirstTry::AsStored,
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
        self.is_due(watch_gaps::postpone(due, timeout, self.watching_since))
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

    pub(super) fn drain_times(&self) -> DrainTimes<'a> {
        DrainTimes { machine: self.machine, node: self.node, now: self.now }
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

    /// `None` for a machine outside any deployment.
    pub(super) fn lifecycle(&self, metric: &'static Metric, value: f64) -> Option<Sample> {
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

    pub(super) fn report_duration(&mut self, metric: &'static Metric, took: SignedDuration) {
        let sample = self.lifecycle(metric, metrics::whole_seconds(took));
        self.plan.notices.extend(sample.map(Into::into));
    }

    pub(super) fn report_create_error(&mut self, code: &str) {
        let class = ErrorClass::of(code).as_str();
        let deployment = self.machine.label(label::GROUP).unwrap_or_default();
        self.plan.notices.push(metrics::CREATE_ERRORS.sample(&[deployment, code, class], 1).into());
    }
}
