//! Keeps the rosters of all sets current. A change only notes which machines it touches, and the
//! next reconcile that needs the roster enters those again.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use mcm_api::{Machine, MachineDeployment, MachineSet};

use super::entry::EntryContext;
use super::{Concern, Roster, RosterBasis, machine};
use crate::domain::node_identity::machines_near;
use crate::domain::pool_settings::{DisruptionDefaults, TEMPLATE_KEYS};
use crate::engine::View;
use crate::object::{Kind, Meta, Node, provider_id};
use crate::plan::PlanNumber;
use crate::store::{Change, Index, Store, children, owner_of};

/// By the set's UID. A reconcile reads several rosters at once, each of which may have to catch up
/// first: hence the cell.
#[derive(Default)]
pub(crate) struct Rosters(RefCell<BTreeMap<String, KeptRoster>>);

#[derive(Clone)]
struct KeptRoster {
    roster: Arc<Roster>,
    basis: RosterBasis,
    /// The machines whose entries may be out of date.
    touched: BTreeSet<Arc<str>>,
    /// The plan for which the roster is current.
    current_in: PlanNumber,
}

impl Rosters {
    /// The roster of the machines that the set controls.
    pub(crate) fn of(
        &self,
        set: &MachineSet,
        defaults: &DisruptionDefaults,
        view: View<'_>,
    ) -> Arc<Roster> {
        let mut all = self.0.borrow_mut();
        let Some(kept) = all.get_mut(set.id()) else {
            let kept = KeptRoster::count(set, defaults, view);
            return all.entry(set.id().to_owned()).or_insert(kept).roster.clone();
        };
        if kept.current_in != view.plan_number() {
            kept.catch_up(set, view);
        }
        kept.roster.clone()
    }

    pub(crate) fn changed(&mut self, store: &Store, change: &Change) {
        let all = self.0.get_mut();
        let mut touch = |machine: &Machine| {
            if let Some(kept) = machine.controller().and_then(|set| all.get_mut(&set.uid)) {
                kept.touched.insert(machine.name().into());
            }
        };
        match change.kind {
            Kind::Machine => {
                change.versions::<Machine>().for_each(&mut touch);
                if change.differs(|it: &Machine| &it.spec.provider_id) {
                    let ids = change.versions::<Machine>().map(|it| &it.spec.provider_id);
                    let keys = ids.filter_map(|id| provider_id::key(id));
                    let nodes = keys.flat_map(|key| store.find::<Node>(Index::Vm, &key));
                    nodes.flat_map(|node| machines_near(store, node)).for_each(&mut touch);
                }
            }
            Kind::Node => {
                let nodes = change.versions::<Node>();
                nodes.flat_map(|node| machines_near(store, node)).for_each(&mut touch);
            }
            Kind::MachineSet if change.differs(set_basis) => {
                change.versions::<MachineSet>().for_each(|set| _ = all.remove(set.id()));
            }
            Kind::MachineDeployment if change.differs(deployment_basis) => {
                let deployments = change.versions::<MachineDeployment>();
                let sets = deployments.flat_map(|it| children::<MachineSet, _>(it, store));
                sets.for_each(|set| _ = all.remove(set.id()));
            }
            _ => {}
        }
    }

    /// The name of a set whose roster, once it has caught up, is not what a recount gives.
    pub(crate) fn find_miscount<'a>(
        &self,
        defaults: &DisruptionDefaults,
        view: View<'a>,
    ) -> Option<&'a str> {
        let all = self.0.borrow();
        let is_wrong = |set: &&Arc<MachineSet>| {
            all.get(set.id()).cloned().is_some_and(|mut kept| {
                kept.catch_up(set, view);
                kept.roster != KeptRoster::count(set, defaults, view).roster
            })
        };
        view.store.all::<MachineSet>().find(is_wrong).map(|set| set.name())
    }
}

fn set_basis(set: &MachineSet) -> impl PartialEq {
    let settings = TEMPLATE_KEYS.map(|key| set.annotation(key));
    (set.id(), set.controller(), &set.spec.selector, &set.spec.template, settings)
}

fn deployment_basis(deployment: &MachineDeployment) -> impl PartialEq {
    let settings = TEMPLATE_KEYS.map(|key| deployment.annotation(key));
    (deployment.id(), &deployment.spec.template, settings)
}

impl KeptRoster {
    fn count(set: &MachineSet, defaults: &DisruptionDefaults, view: View<'_>) -> Self {
        let basis = RosterBasis::of(set, owner_of(set, view.store), defaults, view);
        let roster = Arc::new(Roster::count(set, children(set, view.store), &basis, view));
        Self { roster, basis, touched: BTreeSet::new(), current_in: view.plan_number() }
    }

    fn catch_up(&mut self, set: &MachineSet, view: View<'_>) {
        self.current_in = view.plan_number();
        let mut names = std::mem::take(&mut self.touched);
        names.extend(self.roster.names(Concern::Unusual).cloned());
        if names.is_empty() {
            return;
        }
        let (roster, ctx) =
            (Arc::make_mut(&mut self.roster), EntryContext::new(set, &self.basis, view));
        let is_child = |it: &&Machine| it.controller().is_some_and(|owner| owner.uid == set.id());
        for name in names {
            match machine(view.store, &name).filter(is_child) {
                Some(machine) => roster.enter(machine, false, &ctx),
                None => roster.remove(&name),
            }
        }
        roster.rank_automatic_preservation(&ctx);
    }
}
