//! A deployment with its sets, their machines and their Nodes.

use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use mcm_api::keys::{annotation, label};
use mcm_api::{Machine, MachineDeployment, MachineSet, Phase};

use super::sizes::{Standing, Worth};
use crate::domain::node_identity::node_of;
use crate::domain::readiness;
use crate::domain::readiness::is_live;
use crate::engine::View;
use crate::object::Meta;
use crate::set_controller::counts::count;
use crate::set_controller::machine_set::scale_down::{Division, is_selected};
use crate::set_controller::machine_set::status::is_current;
use crate::set_controller::machine_set::{auto_preservation, scale_down};
use crate::set_controller::ownership::{ClaimedChildren, ValidSelector};
use crate::set_controller::strategy::RolloutLimits;
use crate::set_controller::template::{Identity, revision};
use crate::set_controller::{SetSettings, validation};
use crate::store::Store;

pub(super) struct Fleet<'a> {
    pub(super) deployment: &'a MachineDeployment,
    pub(super) limits: RolloutLimits,
    pub(super) identity: Identity,
    /// Oldest first.
    pub(super) members: Vec<Member<'a>>,
    pub(super) store: &'a Store,
}

pub(super) struct Member<'a> {
    pub(super) set: &'a MachineSet,
    /// Its machines, with those that it has yet to adopt.
    pub(super) machines: Vec<&'a Machine>,
    /// Those that it is not about to give up.
    pub(super) kept: Vec<&'a Machine>,
    pub(super) standing: Standing,
    pub(super) is_claiming: bool,
    /// Why the set is invalid.
    pub(super) problem: Option<String>,
}

impl<'a> Fleet<'a> {
    pub(super) fn gather(
        deployment: &'a MachineDeployment,
        limits: RolloutLimits,
        claim: &ClaimedChildren<'a, MachineSet>,
        settings: &SetSettings,
        view: View<'a>,
    ) -> Self {
        let sets = claim.owned.iter().chain(&claim.adoptable);
        let mut members: Vec<_> =
            sets.map(|set| Member::gather(set, deployment, settings, view)).collect();
        members.sort_by_key(|member| (member.set.created(), member.set.name()));
        let identity = Identity::of(&deployment.spec.template);
        let mut usable = members.iter_mut().filter(|m| m.problem.is_none() || m.is_in_play());
        if let Some(new) = usable.find(|member| Identity::of(&member.set.spec.template) == identity)
        {
            new.standing.is_new = true;
        }
        let latest = members.iter_mut().max_by_key(|m| (m.is_new(), revision(m.set)));
        latest.into_iter().for_each(|member| member.standing.is_latest = true);
        Self { deployment, limits, identity, members, store: view.store }
    }

    /// The oldest set that has the deployment's template.
    pub(super) fn new_set(&self) -> Option<&Member<'a>> {
        self.members.iter().find(|member| member.is_new())
    }

    pub(super) fn old_sets(&self) -> impl Iterator<Item = &Member<'a>> {
        self.members.iter().filter(|member| !member.is_new())
    }

    pub(super) fn standings(&self) -> Vec<Standing> {
        self.members.iter().map(|member| member.standing.clone()).collect()
    }

    pub(super) fn is_paused(&self) -> bool {
        self.deployment.spec.paused
    }

    pub(super) fn has_old_machines(&self) -> bool {
        self.old_sets().any(|member| !member.machines.is_empty())
    }

    /// Whether a rollout has to wait for a set, which may still be acting on an earlier size.
    pub(super) fn is_unsettled(&self) -> bool {
        let lags = |member: &Member<'_>| {
            member.problem.is_none() && !member.set.is_deleting() && !is_current(member.set)
        };
        self.limits.replicas > 0
            && self.members.iter().any(lags)
            && self.old_sets().any(|member| member.is_in_play() || lags(member))
    }

    /// Whether exactly the wanted machines exist, all of them new and available.
    pub(super) fn is_complete(&self) -> bool {
        let wanted = self.deployment.spec.replicas;
        !self.old_sets().any(Member::is_in_play)
            && self.new_set().is_some_and(|new| {
                [count(&new.machines, |_| true), count(&new.machines, readiness::is_available)]
                    == [wanted; 2]
            })
    }

    pub(super) fn node_of(&self, machine: &Machine) -> Option<&'a Node> {
        node_of(self.store, machine)
    }
}

impl<'a> Member<'a> {
    fn gather(
        set: &'a MachineSet,
        deployment: &MachineDeployment,
        settings: &SetSettings,
        view: View<'a>,
    ) -> Self {
        let problem = validation::of_set(set, settings, view.store).err();
        let selection = ValidSelector::of(set.spec.selector.as_ref()).ok();
        let claim = ClaimedChildren::<Machine>::of(set, selection.as_ref(), view.store);
        let is_claiming = problem.is_none() && !claim.adoptable.is_empty();
        let machines = [claim.owned, claim.adoptable].concat();

        let size = settled_size(set, &machines);
        let scaler_time =
            scale_down::scaler_time(deployment).or_else(|| scale_down::scaler_time(set));
        let staying = machines.iter().copied().filter(|m| is_live(m) && !set.is_deleting());
        let picks = auto_preservation::chosen(set, &machines, view);
        let Division { marked, kept, .. } =
            Division::of(staying, &picks, size, scaler_time, view.store, view.now);

        let marked = i64::from(count(&marked, |_| true));
        let all = i64::from(count(&machines, |_| true));
        // A set replaces a machine without waiting for it to go.
        let lacking = (size - i64::from(count(&kept, |_| true))).max(0);
        let number = |key| set.annotation(key).and_then(|text| text.parse::<i64>().ok());
        let standing = Standing {
            is_new: false,
            is_latest: false,
            size,
            kept: kept.iter().map(|machine| worth(machine, view.store)).collect(),
            footprint: (all + lacking).max(set.status_or_empty().replicas.into()),
            marked,
            sized_for: number(annotation::DESIRED_REPLICAS),
            share_of: number(annotation::MAX_REPLICAS)
                .unwrap_or(deployment.status_or_empty().replicas.into()),
        };
        Self { set, machines, kept, standing, is_claiming, problem }
    }

    pub(super) fn is_new(&self) -> bool {
        self.standing.is_new
    }

    pub(super) fn is_in_play(&self) -> bool {
        self.set.spec.replicas != 0 || !self.machines.is_empty()
    }
}

/// The set's size once it accounts for the machines that an in-place update has moved.
fn settled_size(set: &MachineSet, machines: &[&Machine]) -> i64 {
    let live = count(machines, is_live);
    let arrivals = count(machines, |machine| is_live(machine) && scale_down::is_arrival(machine));
    let (size, live) = (i64::from(set.spec.replicas), i64::from(live));
    if live >= size || set.labels().contains_key(label::SCALE_UP_DISABLED) {
        live.min(size + i64::from(arrivals))
    } else {
        size
    }
}

fn worth(machine: &Machine, store: &Store) -> Worth {
    let restored = *machine.phase() == Phase::Unset && !machine.spec.provider_id.is_empty();
    let selected = node_of(store, machine).is_some_and(is_selected);
    if restored || selected {
        Worth::Resting
    } else if readiness::is_available(machine) {
        Worth::Available
    } else {
        Worth::Unavailable
    }
}
