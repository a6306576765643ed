//! A read-only summary of a deployment and its sets, for the kubectl plugin. It is computed by the
//! controller's own code, so that the two agree.

use std::sync::Arc;

use jiff::Timestamp;
use mcm_api::{Machine, MachineDeployment, MachineSet};

use super::pacing::Pacing;
use super::tree::DeploymentTree;
use super::turns::{self, TurnClaims};
use super::{history, progress};
use crate::domain::node_identity::node_of;
use crate::domain::planned_request::is_exempt;
use crate::domain::pool_settings::DisruptionDefaults;
use crate::domain::retention::is_retained;
use crate::domain::{readiness, retention, stand_in};
use crate::engine::View;
use crate::object::Meta;
use crate::set_controller::machine_set::overshoot;
use crate::set_controller::machine_set::status::{REPLICA_FAILURE, condition};
use crate::set_controller::ownership::claim_sets;
use crate::set_controller::roster::{Roster, RosterBasis, Rosters};
use crate::set_controller::scale_down::{ScaleDownChoice, scaler_time};
use crate::set_controller::strategy::RolloutLimits;
use crate::set_controller::template::revision;
use crate::set_controller::{SetSettings, counts, validation};
use crate::store::{Store, children, owner_of};

pub(crate) struct DeploymentSummary<'a> {
    /// Oldest first.
    pub(crate) sets: Vec<SetSummary<'a>>,
    pub(crate) retained: Vec<&'a Machine>,
    pub(crate) limits: RolloutLimits,
    /// Why the deployment, or an active set of it, is invalid.
    pub(crate) validation_error: Option<String>,
    /// Whether the controller has acted on the deployment's spec.
    pub(crate) is_observed: bool,
    pub(crate) is_complete: bool,
    pub(crate) has_timed_out: bool,
    /// `None` while the rollout is paused, waits at the gate, is complete or has timed out.
    pub(crate) progress_deadline: Option<Timestamp>,
    /// The gate's answers.
    pub(crate) pacing: Pacing<'a>,
    tree: DeploymentTree<'a>,
}

pub(crate) struct SetSummary<'a> {
    pub(crate) set: &'a MachineSet,
    pub(crate) machines: Vec<&'a Machine>,
    /// The machines that a scale to zero would delete, and not retain.
    pub(crate) deletable: Vec<&'a Machine>,
    /// How many machines count as replicas: all but the stand-ins.
    pub(crate) replicas: usize,
    /// How many of those are available.
    pub(crate) available: i32,
    pub(crate) is_new: bool,
    pub(crate) is_frozen: bool,
    /// Why the set cannot create or delete machines.
    pub(crate) problem: Option<String>,
}

impl<'a> DeploymentSummary<'a> {
    pub(crate) fn of(
        deployment: &'a MachineDeployment,
        settings: &SetSettings,
        view: View<'a>,
    ) -> Self {
        let (spec, store) = (&deployment.spec, view.store);
        let claim = claim_sets(deployment, store);
        let rosters = &Rosters::default();
        let tree = DeploymentTree::of(deployment, &claim, rosters, settings, view);
        let validation_error = validation::of_deployment(deployment, settings, store)
            .err()
            .or_else(|| tree.invalid_set());
        let sets = tree.sets.iter().map(|child| SetSummary {
            is_new: child.is_new(),
            ..SetSummary::of(child.set, child.roster.machines(store).collect(), settings, store)
        });
        let status = deployment.status_or_empty();
        let is_observed = status.observed_generation >= deployment.metadata.generation.unwrap_or(0)
            && spec.rollback_to.is_none();
        let reason = progress::stored_reason(deployment);
        let is_timed = !spec.paused
            && reason != Some(progress::WAITING)
            && !matches!(reason, Some(progress::COMPLETE | progress::TIMED_OUT));
        let retained = retention::retained_from(&retention::origin_named(deployment.name()), store);
        Self {
            sets: sets.collect(),
            retained: retained.filter(|m| is_retained(m) && m.controller().is_none()).collect(),
            limits: tree.limits,
            validation_error,
            is_observed,
            is_complete: is_observed && tree.is_complete(),
            has_timed_out: is_observed && reason == Some(progress::TIMED_OUT),
            progress_deadline: progress::deadline(deployment, status).filter(|_| is_timed),
            pacing: turns::pacing(&tree, rosters, &TurnClaims::default(), settings, view),
            tree,
        }
    }

    pub(crate) fn old_machines(&self) -> impl Iterator<Item = &'a Machine> {
        self.sets.iter().filter(|set| !set.is_new).flat_map(|set| set.machines.iter().copied())
    }

    /// The revision and the set that `spec.rollbackTo` would lead to.
    pub(crate) fn rollback(&self, asked: i64) -> Option<(i64, &SetSummary<'a>)> {
        let (revision, target) = history::target(&self.tree, asked)?;
        Some((revision, self.sets.iter().find(|set| set.set.id() == target.set.id())?))
    }

    pub(crate) fn revisions(&self) -> Vec<i64> {
        let mut all = Vec::from_iter(self.sets.iter().filter_map(|set| revision(set.set)));
        all.sort_unstable();
        all
    }
}

impl<'a> SetSummary<'a> {
    /// Summarises a set without regard to any deployment.
    pub(crate) fn of_set(set: &'a MachineSet, settings: &SetSettings, store: &'a Store) -> Self {
        Self::of(set, children(set, store).collect(), settings, store)
    }

    /// Summarises the set that owns the machine.
    pub(crate) fn of_owner(
        machine: &Machine,
        settings: &SetSettings,
        store: &'a Store,
    ) -> Option<Self> {
        Some(Self::of_set(owner_of(machine, store)?, settings, store))
    }

    /// The deletable machines that a rollout may take.
    pub(crate) fn rollable(&self, store: &Store) -> Vec<&'a Machine> {
        self.deletable.iter().copied().filter(|it| !is_exempt(it, node_of(store, it))).collect()
    }

    /// The deletable machines that are too many, if the set may have `most` replicas at most.
    pub(crate) fn scaled_away(&self, most: i32, view: View<'a>) -> Vec<&'a Machine> {
        let set = self.set;
        let size = if set.is_deleting() { 0 } else { set.spec.replicas.min(most).into() };
        let basis = RosterBasis::of(set, None, &DisruptionDefaults::default(), view);
        let roster = Arc::new(Roster::count(set, self.machines.iter().copied(), &basis, view));
        let choice = ScaleDownChoice::of(&roster, |_| false, size, scaler_time(set), view.store);
        let mut chosen = Vec::from_iter(choice.marked.iter().copied().chain(choice.surplus()));
        chosen.retain(|machine| self.deletable.iter().any(|it| it.id() == machine.id()));
        chosen
    }

    fn of(
        set: &'a MachineSet,
        machines: Vec<&'a Machine>,
        settings: &SetSettings,
        store: &Store,
    ) -> Self {
        let policy = settings.retention().for_set(set, store);
        let mut deletable = machines.clone();
        deletable.retain(|it| !it.is_deleting() && !retention::must_retain(it, policy, store));
        let is_frozen = overshoot::is_frozen(set);
        let problem = match validation::of_set(set, settings, store) {
            Err(problem) => Some(format!("Invalid: {problem}")),
            Ok(_) if is_frozen => {
                let why = overshoot::condition(set).map_or("", |frozen| &frozen.message);
                Some(format!("Frozen, and creates no machines. {why}").trim_end().to_owned())
            }
            Ok(_) => condition(set, REPLICA_FAILURE).map(|failure| failure.message.clone()),
        };
        let replicas = stand_in::replicas_among(&machines, store);
        let (replicas, available) =
            (replicas.len(), counts::count(&replicas, readiness::is_available));
        Self { set, machines, deletable, replicas, available, is_new: false, is_frozen, problem }
    }
}
