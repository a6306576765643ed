//! A deployment with its sets and their machines, as the caches show them to one reconcile.

use std::sync::Arc;

use kube::ResourceExt;
use mcm_api::keys::{annotation, label};
use mcm_api::{Machine, MachineDeployment, MachineSet};

use super::sizes::{SetCounts, Victims};
use crate::domain::node_identity::node_of;
use crate::domain::readiness::is_live;
use crate::domain::stand_in;
use crate::engine::View;
use crate::object::{Meta, Node};
use crate::set_controller::counts::count;
use crate::set_controller::machine_set::status::has_observed_spec;
use crate::set_controller::ownership::{self, ClaimedChildren, ValidSelector};
use crate::set_controller::rollout_record::RolloutRecord;
use crate::set_controller::roster::rank::is_just_moved;
use crate::set_controller::roster::{Availability, Concern, Counted, Roster, RosterBasis, Rosters};
use crate::set_controller::scale_down::{self, ScaleDownChoice};
use crate::set_controller::strategy::RolloutLimits;
use crate::set_controller::template::{TemplateIdentity, revision};
use crate::set_controller::{SetSettings, validation};
use crate::store::{Store, children};

pub(super) struct DeploymentTree<'a> {
    pub(super) deployment: &'a MachineDeployment,
    pub(super) limits: RolloutLimits,
    pub(super) identity: TemplateIdentity,
    /// Oldest first.
    pub(super) sets: Vec<ChildSet<'a>>,
    pub(super) store: &'a Store,
}

pub(super) struct ChildSet<'a> {
    pub(super) set: &'a MachineSet,
    /// Of the set's machines, including those that it has yet to adopt.
    pub(super) roster: Arc<Roster>,
    /// The machines that the roster leaves to each reconcile.
    pub(super) unusual: Vec<&'a Machine>,
    /// Which replicas the set is about to delete, and which it keeps.
    pub(super) choice: ScaleDownChoice<'a>,
    pub(super) counts: SetCounts,
    pub(super) is_adopting: bool,
    pub(super) validation_error: Option<String>,
}

impl<'a> DeploymentTree<'a> {
    pub(super) fn of(
        deployment: &'a MachineDeployment,
        claim: &ClaimedChildren<'a, MachineSet>,
        rosters: &Rosters,
        settings: &SetSettings,
        view: View<'a>,
    ) -> Self {
        // An invalid deployment is still shown by the plugin, and has a status while it is deleted.
        let spec = &deployment.spec;
        let limits = RolloutLimits::of(spec).unwrap_or_else(|_| RolloutLimits::recreate(spec));
        let sets = claim.owned.iter().chain(&claim.adoptable);
        let mut sets: Vec<_> =
            sets.map(|set| ChildSet::of(set, deployment, rosters, settings, view)).collect();
        sets.sort_by_key(|child| (child.set.created(), child.set.name()));
        let identity = TemplateIdentity::of(&spec.template);
        let mut usable = sets.iter_mut().filter(|child| child.is_valid() || child.is_active());
        if let Some(new) = usable.find(|it| TemplateIdentity::of(&it.set.spec.template) == identity)
        {
            new.counts.is_new = true;
        }
        let latest = sets.iter_mut().max_by_key(|child| (child.is_new(), revision(child.set)));
        latest.into_iter().for_each(|child| child.counts.is_latest = true);
        Self { deployment, limits, identity, sets, store: view.store }
    }

    /// The oldest set that has the deployment's template.
    pub(super) fn new_set(&self) -> Option<&ChildSet<'a>> {
        self.sets.iter().find(|child| child.is_new())
    }

    pub(super) fn old_sets(&self) -> impl Iterator<Item = &ChildSet<'a>> {
        self.sets.iter().filter(|child| !child.is_new())
    }

    pub(super) fn set_counts(&self) -> Vec<SetCounts> {
        self.sets.iter().map(|child| child.counts.clone()).collect()
    }

    /// The error of the first set that is both active and invalid, which stops the deployment.
    pub(super) fn invalid_set(&self) -> Option<String> {
        self.sets.iter().filter(|child| child.is_active()).find_map(|child| {
            let problem = child.validation_error.as_ref()?;
            Some(format!("in MachineSet {}, {problem}", child.set.name()))
        })
    }

    pub(super) fn is_paused(&self) -> bool {
        self.deployment.spec.paused
    }

    pub(super) fn has_old_machines(&self) -> bool {
        self.old_sets().any(ChildSet::has_machines)
    }

    /// Whether a rollout has to wait for a set, which may still be acting on an earlier size.
    pub(super) fn awaits_sets(&self) -> bool {
        let lags = |child: &ChildSet<'_>| {
            child.is_valid() && !child.set.is_deleting() && !has_observed_spec(child.set)
        };
        self.limits.replicas > 0
            && self.sets.iter().any(lags)
            && self.old_sets().any(|child| child.is_active() || lags(child))
    }

    /// Whether exactly the desired machines exist, all of them new and available.
    pub(super) fn is_complete(&self) -> bool {
        let wanted = self.deployment.spec.replicas;
        !self.old_sets().any(ChildSet::is_active)
            && self.new_set().is_some_and(|new| {
                [Counted::Replica, Counted::AvailableReplica].map(|it| new.count(it)) == [wanted; 2]
            })
    }

    pub(super) fn node_of(&self, machine: &Machine) -> Option<&'a Node> {
        node_of(self.store, machine)
    }
}

impl<'a> ChildSet<'a> {
    fn of(
        set: &'a MachineSet,
        deployment: &MachineDeployment,
        rosters: &Rosters,
        settings: &SetSettings,
        view: View<'a>,
    ) -> Self {
        let store = view.store;
        let validation_error = validation::of_set(set, settings, store).err();
        let selector = ValidSelector::of(set.spec.selector.as_ref()).ok();
        let adoptable = ownership::adoptable::<Machine, _>(set, selector.as_ref(), store);
        let is_adopting = validation_error.is_none() && !adoptable.is_empty();
        // An adoption is over in a moment, so what it will give is counted afresh.
        let roster = if adoptable.is_empty() && set.controller().is_some() {
            rosters.of(set, &settings.disruption, view)
        } else {
            let basis = RosterBasis::of(set, Some(deployment), &settings.disruption, view);
            Arc::new(Roster::count(set, children(set, store).chain(adoptable), &basis, view))
        };
        let unusual = roster.with_any([Concern::Unusual], store);
        let replicas = stand_in::replicas_among(&unusual, store);

        let size = size_after_moves(set, &roster, &replicas);
        let scaler_time =
            scale_down::scaler_time(deployment).or_else(|| scale_down::scaler_time(set));
        let choice = match set.is_deleting() {
            true => ScaleDownChoice::none(store),
            false => ScaleDownChoice::of(&roster, |_| false, size, scaler_time, store),
        };
        let kept = |counted| i64::from(choice.kept_counts.of(counted));

        let all = i64::from(roster.all.of(Counted::Replica));
        // Only a planned stand-in takes up surge. One for a dead machine must not hold up the rollout
        // that would repair its template.
        let surge = i64::from(count(&replicas, |machine| {
            let is_leaving = || {
                let stand_in = stand_in::of(machine, store);
                stand_in.is_some() && !stand_in::is_awaited_for_silence(machine)
            };
            is_live(machine) && (stand_in::is_awaited_by_plan(machine) || is_leaving())
        }));
        let stand_ins = i64::from(roster.all.of(Counted::Machine)) - all;
        let reported = i64::from(set.status_or_empty().replicas) - stand_ins;
        // A set replaces a machine without waiting for it to terminate.
        let lacking = (size - kept(Counted::Machine)).max(0);
        let number = |key| set.annotation(key).and_then(|text| text.parse::<i64>().ok());
        let counts = SetCounts {
            is_new: false,
            is_latest: false,
            is_unproven: RolloutRecord::on(set).is_some_and(|record| !record.soaked),
            size,
            kept: kept(Counted::Machine),
            available: kept(Counted::InService),
            braked: kept(Counted::Braked),
            exempt: kept(Counted::Exempt),
            victims: Victims::new(choice.kept_as().map(Availability::from_counts)),
            footprint: (all + lacking).max(reported) + surge,
            marked: i64::from(count(&choice.marked, |_| true)),
            sized_for: number(annotation::DESIRED_REPLICAS),
            sized_for_max: number(annotation::MAX_REPLICAS)
                .unwrap_or(deployment.status_or_empty().replicas.into()),
        };
        Self { set, roster, unusual, choice, counts, is_adopting, validation_error }
    }

    pub(super) fn count(&self, counted: Counted) -> i32 {
        self.roster.all.of(counted)
    }

    pub(super) fn has_machines(&self) -> bool {
        self.count(Counted::Machine) > 0
    }

    /// The unusual replicas that the set is not about to delete, in the order of deletion.
    pub(super) fn kept_unusual(&self) -> Vec<&'a Machine> {
        self.choice.kept_among(self.unusual.iter().copied())
    }

    pub(super) fn is_new(&self) -> bool {
        self.counts.is_new
    }

    pub(super) fn is_valid(&self) -> bool {
        self.validation_error.is_none()
    }

    /// Whether the set has machines or wants some.
    pub(super) fn is_active(&self) -> bool {
        self.set.spec.replicas != 0 || self.has_machines()
    }
}

/// The set's replicas, corrected for the machines that an in-place update has moved in or out.
fn size_after_moves(set: &MachineSet, roster: &Roster, unusual: &[&Machine]) -> i64 {
    let live = roster.ranked.of(Counted::Machine);
    let moved = count(unusual, |machine| is_live(machine) && is_just_moved(machine));
    let (size, live) = (i64::from(set.spec.replicas), i64::from(live));
    if live >= size || set.labels().contains_key(label::SCALE_UP_DISABLED) {
        live.min(size + i64::from(moved))
    } else {
        size
    }
}
