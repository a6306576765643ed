//! Lets the deployments of a disruption group take turns: the one that has begun goes on, and
//! otherwise the first by name begins.

use std::collections::BTreeSet;
use std::sync::Arc;

use mcm_api::MachineDeployment;
use mcm_api::keys::annotation::DISRUPTION_GROUP;

use super::pacing::Pacing;
use super::tree::DeploymentTree;
use crate::domain::pool_settings::is_off;
use crate::engine::View;
use crate::object::Meta;
use crate::set_controller::ownership::claim_sets;
use crate::set_controller::roster::Rosters;
use crate::set_controller::{SetSettings, absent_replicas, validation};
use crate::store::Store;

/// The deployments that have their group's turn although no object shows it yet: the write that
/// begins their disruption is in flight.
#[derive(Default)]
pub(crate) struct TurnClaims(BTreeSet<String>);

impl TurnClaims {
    /// Records what a reconcile has found.
    pub(super) fn update(&mut self, tree: &DeploymentTree<'_>, pacing: &Pacing<'_>) {
        self.release(tree.deployment.name());
        if pacing.gate.settings.group.is_some() && pacing.begins {
            self.0.insert(tree.deployment.name().to_owned());
        }
    }

    pub(crate) fn release(&mut self, deployment: &str) -> bool {
        self.0.remove(deployment)
    }
}

/// The other deployments of this one's group, in order of name.
pub(crate) fn group_mates<'a>(
    deployment: &'a MachineDeployment,
    settings: &'a SetSettings,
    store: &'a Store,
) -> impl Iterator<Item = &'a MachineDeployment> {
    let group_of = |deployment: &'a MachineDeployment| {
        let (group, _) = settings.disruption.find(deployment, DISRUPTION_GROUP)?;
        (!is_off(group)).then(|| group.to_lowercase())
    };
    group_of(deployment).into_iter().flat_map(move |group| {
        let all = store.all::<MachineDeployment>().map(Arc::as_ref);
        all.filter(move |it| {
            it.name() != deployment.name() && group_of(it).as_ref() == Some(&group)
        })
    })
}

/// The gate's answers for a deployment, with regard to its group.
pub(super) fn pacing<'a>(
    tree: &DeploymentTree<'a>,
    rosters: &Rosters,
    claims: &TurnClaims,
    settings: &SetSettings,
    view: View<'a>,
) -> Pacing<'a> {
    let own = Pacing::of(tree, None, settings, view);
    if !own.begins && !own.has_begun {
        return own;
    }
    let comes_first = |other: &&MachineDeployment| {
        // Its count is about to be restored, and only then is it known whether it has the turn.
        if !other.is_deleting() && absent_replicas::pending(other, view.store).is_some() {
            return true;
        }
        if other.is_deleting() || validation::of_deployment(other, settings, view.store).is_err() {
            return false;
        }
        let other_tree =
            DeploymentTree::of(other, &claim_sets(other, view.store), rosters, settings, view);
        let others = Pacing::of(&other_tree, None, settings, view);
        let is_earlier = other.name() < tree.deployment.name();
        // Both have begun if they were put into one group meanwhile.
        if own.has_begun {
            return others.gate.halted_by.is_some() || (others.has_begun && is_earlier);
        }
        let could_begin = others.begins && other_tree.invalid_set().is_none();
        let has_claim = |deployment: &MachineDeployment| claims.0.contains(deployment.name());
        others.has_begun
            || has_claim(other)
            || (could_begin && is_earlier && !has_claim(tree.deployment))
    };
    match group_mates(tree.deployment, settings, view.store).find(comes_first) {
        Some(other) => Pacing::of(tree, Some(other.name().to_owned()), settings, view),
        None => own,
    }
}
