//! What is known of a set's machines, kept up to date from each change so that a reconcile need not
//! read them all.
//!
//! Most machines are only counted and ranked. The *unusual* ones, such as the failed, the preserved
//! and those of a pair, are judged in every reconcile. `entry` says what is recorded of a machine,
//! and `upkeep` when it is recorded again.

mod entry;
pub(crate) mod rank;
mod tally;
mod upkeep;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::sync::Arc;

use jiff::Timestamp;
use mcm_api::{Machine, MachineSet};
use strum::EnumCount;

pub(crate) use self::entry::{Availability, Concern, RosterBasis};
use self::entry::{EntryContext, RosterEntry};
use self::rank::DeletionRank;
pub(crate) use self::tally::{Counted, CountedAs, Tally};
pub(crate) use self::upkeep::Rosters;
use super::preservation_slots;
use crate::engine::View;
use crate::object::Meta;
use crate::store::Store;

#[derive(Clone, Default, PartialEq)]
pub(crate) struct Roster {
    entries: BTreeMap<Arc<str>, RosterEntry>,
    /// Of the machines that the set selects.
    pub(crate) all: Tally,
    /// Of the live replicas, among which a scale-down chooses.
    pub(crate) ranked: Tally,
    /// Those replicas, the first victim first.
    order: BTreeMap<Arc<DeletionRank>, CountedAs>,
    concerns: [BTreeSet<Arc<str>>; Concern::COUNT],
    /// The live machines.
    by_creation: BTreeSet<(Timestamp, Arc<str>)>,
    /// The available replicas of a pool that has a `max-age`.
    by_age_limit: BTreeSet<(Timestamp, Arc<str>)>,
}

impl Roster {
    /// Counts from nothing.
    pub(crate) fn count<'a>(
        set: &MachineSet,
        machines: impl IntoIterator<Item = &'a Machine>,
        basis: &RosterBasis,
        view: View<'_>,
    ) -> Self {
        let (mut roster, ctx) = (Self::default(), EntryContext::new(set, basis, view));
        machines.into_iter().for_each(|machine| roster.enter(machine, false, &ctx));
        roster.rank_automatic_preservation(&ctx);
        roster
    }

    /// The machines that the set selects, in order of name. This reads them all.
    pub(crate) fn machines<'a>(&self, store: &'a Store) -> impl Iterator<Item = &'a Machine> {
        let selected = self.entries.iter().filter(|(_, it)| !it.has(Concern::Unselected));
        selected.filter_map(|(name, _)| machine(store, name))
    }

    /// The machines with a concern, in order of name.
    pub(crate) fn with<'a>(
        &self,
        concern: Concern,
        store: &'a Store,
    ) -> impl Iterator<Item = &'a Machine> {
        self.names(concern).filter_map(|name| machine(store, name))
    }

    /// The machines that have any of the concerns, in order of name.
    pub(crate) fn with_any<'a>(
        &self,
        concerns: impl IntoIterator<Item = Concern>,
        store: &'a Store,
    ) -> Vec<&'a Machine> {
        let names: BTreeSet<_> = concerns.into_iter().flat_map(|it| self.names(it)).collect();
        names.into_iter().filter_map(|name| machine(store, name)).collect()
    }

    pub(crate) fn has(&self, concern: Concern) -> bool {
        self.names(concern).next().is_some()
    }

    pub(crate) fn concerns(&self, machine: &Machine, concern: Concern) -> bool {
        self.entries.get(machine.name()).is_some_and(|entry| entry.has(concern))
    }

    pub(crate) fn is_counted(&self, machine: &Machine, counted: Counted) -> bool {
        self.entries.get(machine.name()).is_some_and(|entry| entry.counted.has(counted))
    }

    /// The first live machine that follows this time and name, in the order of creation and name.
    pub(crate) fn created_next<'a>(
        &self,
        (time, name): (Timestamp, &str),
        store: &'a Store,
    ) -> Option<&'a Machine> {
        let later = (Bound::Excluded((time, name.into())), Bound::Unbounded);
        machine(store, &self.by_creation.range(later).next()?.1)
    }

    /// The machines that have an age limit, with that limit, the earliest first.
    pub(crate) fn by_age_limit<'a>(
        &self,
        store: &'a Store,
    ) -> impl Iterator<Item = (Timestamp, &'a Machine)> {
        self.by_age_limit.iter().filter_map(|(limit, name)| Some((*limit, machine(store, name)?)))
    }

    pub(crate) fn order(&self) -> &BTreeMap<Arc<DeletionRank>, CountedAs> {
        &self.order
    }

    /// `None` unless the machine is a live replica.
    pub(crate) fn rank_of(&self, machine: &Machine) -> Option<&Arc<DeletionRank>> {
        self.entries.get(machine.name())?.rank.as_ref()
    }

    fn names(&self, concern: Concern) -> impl Iterator<Item = &Arc<str>> {
        self.concerns.get(concern as usize).into_iter().flatten()
    }

    /// The machines that are about to be preserved rank as preserved already. They are failed ones,
    /// and so entered afresh before each reconcile.
    fn rank_automatic_preservation(&mut self, ctx: &EntryContext<'_>) {
        let unusual = Vec::from_iter(self.with(Concern::Unusual, ctx.view.store));
        for machine in preservation_slots::chosen(ctx.set, &unusual, ctx.view) {
            self.enter(machine, true, ctx);
        }
    }

    fn enter(&mut self, machine: &Machine, is_to_preserve: bool, ctx: &EntryContext<'_>) {
        let known = self.entries.get_key_value(machine.name());
        let name = known.map_or_else(|| machine.name().into(), |(name, _)| name.clone());
        let entry = RosterEntry::of(machine, &name, is_to_preserve, ctx);
        if known.is_none_or(|(_, old)| *old != entry) {
            self.remove(&name);
            self.insert(name, entry);
        }
    }

    fn insert(&mut self, name: Arc<str>, entry: RosterEntry) {
        self.all.add(entry.counted, 1);
        if let Some(rank) = &entry.rank {
            self.ranked.add(entry.counted, 1);
            self.order.insert(rank.clone(), entry.counted);
        }
        for (names, _) in self.concerns.iter_mut().zip(entry.concerns).filter(|(_, has)| *has) {
            names.insert(name.clone());
        }
        self.by_creation.extend(entry.created.map(|time| (time, name.clone())));
        self.by_age_limit.extend(entry.age_limit.map(|time| (time, name.clone())));
        self.entries.insert(name, entry);
    }

    fn remove(&mut self, name: &str) {
        let Some((name, entry)) = self.entries.remove_entry(name) else { return };
        self.all.add(entry.counted, -1);
        if let Some(rank) = &entry.rank {
            self.ranked.add(entry.counted, -1);
            self.order.remove(rank);
        }
        for (names, _) in self.concerns.iter_mut().zip(entry.concerns).filter(|(_, has)| *has) {
            names.remove(&name);
        }
        entry.created.inspect(|time| _ = self.by_creation.remove(&(*time, name.clone())));
        entry.age_limit.inspect(|time| _ = self.by_age_limit.remove(&(*time, name.clone())));
    }
}

fn machine<'a>(store: &'a Store, name: &str) -> Option<&'a Machine> {
    store.get::<Machine>(name).map(Arc::as_ref)
}
