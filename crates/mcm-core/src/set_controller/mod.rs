//! The machineset controller: reconciles MachineSets and MachineDeployments, as Kubernetes does
//! ReplicaSets and Deployments.
//!
//! - `machine_set` creates and deletes Machines. `scale_down` picks the ones to delete.
//! - `machine_deployment` rolls out by scaling its sets. It reads the same Machine cache as they do,
//!   so it knows which machine a set would delete next.
//! - `planned` replaces single machines that ask for it or are too old, and `gate` says when that,
//!   or a rollout, may begin.
//! - `retention` takes failed machines out of their sets without deleting them.
//! - `roster` keeps each set's counts and order of victims, from which all of these work.
//!
//! The other modules hold what these share.

mod absent_replicas;
mod counts;
mod event_handlers;
mod failed_machines;
pub(crate) mod gate;
pub(crate) mod machine_deployment;
pub(crate) mod machine_set;
mod metrics;
pub(crate) mod ownership;
pub(crate) mod planned;
pub(crate) mod policy;
pub(crate) mod preservation_slots;
mod retention;
pub(crate) mod rollout_record;
mod rollout_taint;
pub(crate) mod roster;
pub(crate) mod scale_down;
pub(crate) mod settings;
mod status_throttle;
pub(crate) mod strategy;
mod teardown;
pub(crate) mod template;
#[cfg(test)]
mod tests;
mod transform;
pub(crate) mod validation;
mod wanted_spec;

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use mcm_api::{Machine, MachineSet};

use self::machine_deployment::autoscaler_warnings;
use self::machine_deployment::turns::TurnClaims;
use self::retention::retained;
use self::roster::{Concern, Rosters};
pub use self::settings::SetSettings;
use crate::domain::disruption::{Deleter, mark};
use crate::domain::retention::Reservations;
use crate::engine::{Controller, Engine, Key, Queue, View};
use crate::object::{Kind, Meta, Node, Typed};
use crate::plan::{ApiError, Cause, Event, Plan, Reply, Request, Sample, Verb};
use crate::store::{Change, Store, Transform, children};

impl Engine {
    /// The engine of the machineset controller, for the objects of one control namespace.
    pub fn for_sets(namespace: &str, settings: SetSettings) -> Self {
        Self::new(namespace, SetController { settings, ..SetController::default() })
    }

    /// The name of a set whose counts or order of victims differ from a full recount. It is for
    /// tests, since it reads every machine.
    pub fn find_miscounted_set(&self, now: Timestamp) -> Option<&str> {
        let SetController { rosters, settings, .. } = self.controller()?;
        rosters.find_miscount(&settings.disruption, View::read_only(self.store(), now))
    }
}

#[derive(Default)]
pub(crate) struct SetController {
    pub(crate) settings: SetSettings,
    sets: StateByName<machine_set::SetState>,
    deployments: StateByName<machine_deployment::DeploymentState>,
    rosters: Rosters,
    reservations: Reservations,
    turns: TurnClaims,
    /// The autoscaler's `--max-node-provision-time`, once one of its calls has carried it.
    pub(crate) provision_time: Option<SignedDuration>,
}

impl Controller for SetController {
    fn kinds(&self) -> Vec<Kind> {
        let mut kinds = vec![Kind::Machine, Kind::MachineSet, Kind::MachineDeployment];
        kinds.extend(self.settings.has_target.then_some(Kind::Node));
        kinds.extend(self.settings.autoscaler.map(|_| Kind::MachineClass));
        kinds
    }

    fn queues(&self) -> Vec<Queue> {
        let mut queues = vec![Queue::Set, Queue::Deployment, Queue::Machine];
        queues.extend(self.settings.has_target.then_some(Queue::Node));
        queues
    }

    fn transform(&self) -> Option<Transform> {
        Some(transform::transform)
    }

    fn changed(&mut self, store: &Store, change: &Change, enqueue: &mut Vec<Key>) {
        self.rosters.changed(store, change);
        event_handlers::enqueue_affected(store, &self.settings, change, enqueue);
        if change.kind == Kind::MachineDeployment && change.new.is_none() {
            self.turns.release(change.name());
        }
        if change.kind == Kind::Machine
            && let Some(origin) = self.reservations.end_if_resolved(change.name(), change.current())
        {
            event_handlers::enqueue_origin(store, &self.settings, &origin, enqueue);
        }
        if change.kind == Kind::Machine && change.new.is_none() {
            let sets = self.sets.0.iter().filter(|(_, (_, state))| state.is_stray(change.name()));
            enqueue.extend(sets.map(|(name, _)| Queue::Set.key(name)));
        }
    }

    fn plan(&mut self, key: &Key, view: View<'_>) -> Plan {
        let mut plan = Plan::default();
        let Self { settings, sets, deployments, rosters, reservations, turns, provision_time } =
            self;
        let marked = |set: &MachineSet| {
            let roster = rosters.of(set, &settings.disruption, view);
            roster.with_any([Concern::Marked, Concern::Unselected], view.store)
        };
        match key.queue {
            Queue::Set => {
                if let Some((set, state)) = sets.lookup::<MachineSet>(view.store, &key.name) {
                    let roster = &rosters.of(set, &settings.disruption, view);
                    machine_set::reconcile(
                        set,
                        roster,
                        state,
                        reservations,
                        settings,
                        view,
                        &mut plan,
                    );
                    mark::withdraw(marked(set), Deleter::Set, &mut plan);
                    plan.push(policy::publish(set, settings, view.store));
                    report_rejected_request(set, view, &mut plan);
                }
            }
            Queue::Deployment => {
                if let Some((deployment, state)) = deployments.lookup(view.store, &key.name) {
                    machine_deployment::reconcile(
                        deployment, state, rosters, turns, settings, view, &mut plan,
                    );
                    let sets = children::<MachineSet, _>(deployment, view.store);
                    mark::withdraw(sets.flat_map(marked), Deleter::Deployment, &mut plan);
                    report_rejected_request(deployment, view, &mut plan);
                    if settings.autoscaler.is_some() {
                        autoscaler_warnings::warn(deployment, *provision_time, &mut plan);
                    }
                }
            }
            Queue::Machine => {
                if let Some(machine) = view.store.get::<Machine>(&key.name) {
                    retained::reconcile(machine, view, &mut plan);
                    // The machine may have left its set between a mark and the deletion.
                    for by in [Deleter::Retention, Deleter::Set, Deleter::Deployment] {
                        let ownerless = machine.controller().is_none().then_some(&**machine);
                        mark::withdraw(ownerless, by, &mut plan);
                    }
                }
            }
            _ => {
                if let Some(node) = view.store.get::<Node>(&key.name) {
                    plan.push(machine_deployment::clean_up_node(node, settings, view.store));
                }
            }
        }
        plan
    }

    fn completed(
        &mut self,
        key: &Key,
        request: &Request,
        outcome: &Result<Reply, ApiError>,
        now: Timestamp,
        _: &mut Vec<Key>,
    ) {
        let outcome = outcome.as_ref().map(drop).map_err(|error| error.cause);
        match (key.queue, self.sets.0.get_mut(&key.name), self.deployments.0.get_mut(&key.name)) {
            (Queue::Set, Some((_, state)), _) => state.completed(request, outcome, now),
            (Queue::Deployment, _, Some((_, state))) => state.completed(request, outcome, now),
            _ => {}
        }
    }

    fn restored(&mut self, _: Timestamp) {
        (self.sets, self.deployments, self.reservations, self.turns) = Default::default();
    }

    fn samples(&self, store: &Store) -> Vec<Sample> {
        let mut samples = metrics::samples(store);
        samples.extend(self.sets.0.values().flat_map(|(_, state)| state.gauges.clone()));
        samples.extend(self.deployments.0.values().flat_map(|(_, state)| state.gauges.clone()));
        samples
    }
}

/// In-memory state by object name, each with the UID of the object that it belongs to.
#[derive(Default)]
struct StateByName<S>(BTreeMap<String, (String, S)>);

impl<S: Default> StateByName<S> {
    /// Finds an object and its state. The state is dropped if the object is gone or was recreated.
    fn lookup<'a, K: Typed>(&mut self, store: &'a Store, name: &str) -> Option<(&'a K, &mut S)> {
        let Some(object) = store.get::<K>(name) else {
            self.0.remove(name);
            return None;
        };
        let entry = self.0.entry(name.to_owned()).or_default();
        if entry.0 != object.id() {
            *entry = (object.id().to_owned(), S::default());
        }
        Some((object, &mut entry.1))
    }
}

/// Warns if the API server keeps rejecting a planned request. Creations, and deletions of Machines,
/// have Events of their own.
fn report_rejected_request<K: Typed>(subject: &K, view: View<'_>, plan: &mut Plan) {
    let attempts = plan.steps.iter().map(|step| (step.request().verb(), step.request().kind()));
    let rejected = attempts
        .filter(|attempt| !matches!(attempt, (Verb::Create, _) | (Verb::Delete, Kind::Machine)))
        .filter_map(|(verb, kind)| view.failure(verb, kind).map(|error| (kind, error)))
        .find(|(_, error)| error.cause == Cause::Rejected);
    if let Some((kind, error)) = rejected {
        let message = format!("The API server refuses a request for a {kind:?}: {error}");
        plan.report(Event::warning(subject, "RequestRefused", message));
    }
}
