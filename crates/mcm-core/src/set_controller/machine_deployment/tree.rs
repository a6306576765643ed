//! A deployment with its sets and their machines, as the caches show them to one reconcile.

use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use mcm_api::keys::{annotation, label};
use mcm_api::{Machine, MachineDeployment, MachineSet, Phase};

use super::sizes::{Availability, SetCounts};
use crate::domain::node_identity::node_of;
use crate::domain::outage_record;
use crate::domain::planned_request::is_exempt;
use crate::domain::readiness::{self, is_live, is_selected_for_update};
use crate::domain::stand_in;
use crate::engine::View;
use crate::object::Meta;
use crate::set_controller::counts::count;
use crate::set_controller::machine_set::scale_down::ScaleDownChoice;
use crate::set_controller::machine_set::status::has_observed_spec;
use crate::set_controller::machine_set::{auto_preservation, scale_down};
use crate::set_controller::ownership::{ClaimedChildren, ValidSelector};
use crate::set_controller::rollout_record::RolloutRecord;
use crate::set_controller::strategy::RolloutLimits;
use crate::set_controller::template::{TemplateIdentity, revision};
use crate::set_controller::{SetSettings, validation};
use crate::store::Store;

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
    /// The set's machines, including those that it has yet to adopt.
    pub(super) machines: Vec<&'a Machine>,
    /// Those machines without the stand-ins.
    pub(super) replicas: Vec<&'a Machine>,
    /// The replicas that the set is not about to delete, in the order of deletion.
    pub(super) kept: Vec<&'a Machine>,
    pub(super) counts: SetCounts,
    pub(super) is_adopting: bool,
    pub(super) validation_error: Option<String>,
}

impl<'a> DeploymentTree<'a> {
    pub(super) fn of(
        deployment: &'a MachineDeployment,
        claim: &ClaimedChildren<'a, MachineSet>,
        settings: &SetSettings,
        view: View<'a>,
    ) -> Self {
        // An invalid deployment is still shown by the plugin, and has a status while it is deleted.
        let spec = &deployment.spec;
        let limits = RolloutLimits::of(spec).unwrap_or_else(|_| RolloutLimits::recreate(spec));
        let sets = claim.owned.iter().chain(&claim.adoptable);
        let mut sets: Vec<_> =
            sets.map(|set| ChildSet::of(set, deployment, settings, view)).collect();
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
        self.old_sets().any(|child| !child.machines.is_empty())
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
                [count(&new.replicas, |_| true), count(&new.replicas, readiness::is_available)]
                    == [wanted; 2]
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
        settings: &SetSettings,
        view: View<'a>,
    ) -> Self {
        let validation_error = validation::of_set(set, settings, view.store).err();
        let selector = ValidSelector::of(set.spec.selector.as_ref()).ok();
        let claim = ClaimedChildren::<Machine>::of(set, selector.as_ref(), view.store);
        let is_adopting = validation_error.is_none() && !claim.adoptable.is_empty();
        let machines = [claim.owned, claim.adoptable].concat();

        let replicas = stand_in::replicas_among(&machines, view.store);

        let size = size_after_moves(set, &replicas);
        let scaler_time =
            scale_down::scaler_time(deployment).or_else(|| scale_down::scaler_time(set));
        let staying = replicas.iter().copied().filter(|m| is_live(m) && !set.is_deleting());
        let to_preserve = auto_preservation::chosen(set, &machines, view);
        let ScaleDownChoice { marked, kept, .. } =
            ScaleDownChoice::of(set, staying, &to_preserve, size, scaler_time, view);

        let marked = i64::from(count(&marked, |_| true));
        let all = i64::from(count(&replicas, |_| true));
        // Only a planned stand-in takes up surge. One for a dead machine must not hold up the rollout
        // that would repair its template.
        let surge = i64::from(count(&replicas, |machine| {
            let is_leaving = || {
                let stand_in = stand_in::of(machine, view.store);
                stand_in.is_some() && !stand_in::is_awaited_for_silence(machine)
            };
            is_live(machine) && (stand_in::is_awaited_by_plan(machine) || is_leaving())
        }));
        let stand_ins = i64::from(count(&machines, |_| true)) - all;
        let reported = i64::from(set.status_or_empty().replicas) - stand_ins;
        let mut exempt = 0;
        let availability = |machine: &&Machine| {
            let node = node_of(view.store, machine);
            exempt += i64::from(is_exempt(machine, node));
            availability(machine, node)
        };
        let availabilities = kept.iter().map(availability).collect();
        // A set replaces a machine without waiting for it to terminate.
        let lacking = (size - i64::from(count(&kept, |_| true))).max(0);
        let number = |key| set.annotation(key).and_then(|text| text.parse::<i64>().ok());
        let counts = SetCounts {
            is_new: false,
            is_latest: false,
            is_unproven: RolloutRecord::on(set).is_some_and(|record| !record.soaked),
            size,
            kept: availabilities,
            exempt,
            footprint: (all + lacking).max(reported) + surge,
            marked,
            sized_for: number(annotation::DESIRED_REPLICAS),
            sized_for_max: number(annotation::MAX_REPLICAS)
                .unwrap_or(deployment.status_or_empty().replicas.into()),
        };
        Self { set, machines, replicas, kept, counts, is_adopting, validation_error }
    }

    pub(super) fn is_new(&self) -> bool {
        self.counts.is_new
    }

    pub(super) fn is_valid(&self) -> bool {
        self.validation_error.is_none()
    }

    /// Whether the set has machines or wants some.
    pub(super) fn is_active(&self) -> bool {
        self.set.spec.replicas != 0 || !self.machines.is_empty()
    }
}

/// The set's replicas, corrected for the machines that an in-place update has moved in or out.
fn size_after_moves(set: &MachineSet, machines: &[&Machine]) -> i64 {
    let live = count(machines, is_live);
    let moved = count(machines, |machine| is_live(machine) && scale_down::is_just_moved(machine));
    let (size, live) = (i64::from(set.spec.replicas), i64::from(live));
    if live >= size || set.labels().contains_key(label::SCALE_UP_DISABLED) {
        live.min(size + i64::from(moved))
    } else {
        size
    }
}

fn availability(machine: &Machine, node: Option<&Node>) -> Availability {
    let restored = *machine.phase() == Phase::Unset && !machine.spec.provider_id.is_empty();
    let selected = node.is_some_and(is_selected_for_update);
    if outage_record::is_braked(machine) {
        Availability::Braked
    } else if restored || selected || stand_in::goes_first(machine) {
        Availability::Transitional
    } else if readiness::is_available(machine) {
        Availability::Available
    } else {
        Availability::Unavailable
    }
}
