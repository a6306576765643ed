//! Picks the victims of a scale-down.
//!
//! Machines that the autoscaler has marked go whatever the replicas are. The others go in the order
//! of their [`DeletionRank`], until `spec.replicas` are left. The set deletes by this choice, and its
//! deployment uses the same one to foresee what a smaller set would lose.

use std::collections::BTreeSet;
use std::ops::Bound;
use std::rc::Rc;
use std::sync::Arc;

use jiff::Timestamp;
use mcm_api::Machine;
use mcm_api::keys::annotation;

use crate::object::Meta;
use crate::set_controller::roster::rank::{DeletionRank, marked_at};
use crate::set_controller::roster::{Concern, Counted, CountedAs, Roster, Tally};
use crate::store::Store;

pub(crate) const MARKED_PRIORITY: &str = "1";

/// A set's live replicas, split by what a given size does to them. Each part comes in the order of
/// deletion, and only as many of its machines are read as are asked for.
pub(crate) struct ScaleDownChoice<'a> {
    /// To be deleted because the autoscaler has marked them.
    pub(crate) marked: Vec<&'a Machine>,
    /// How many are to be deleted because the set is too large.
    pub(crate) surplus_count: usize,
    pub(crate) kept_counts: Tally,
    first_kept: Option<Arc<DeletionRank>>,
    candidates: RankedReplicas,
    store: &'a Store,
}

/// The roster's order, without the machines that are marked or left out.
#[derive(Clone)]
struct RankedReplicas {
    roster: Arc<Roster>,
    skipped: Rc<BTreeSet<Arc<DeletionRank>>>,
}

type Candidate = (Arc<DeletionRank>, CountedAs);

impl RankedReplicas {
    fn from(&self, start: Bound<&DeletionRank>) -> impl Iterator<Item = Candidate> {
        let ranks = self.roster.order().range::<DeletionRank, _>((start, Bound::Unbounded));
        let candidates = ranks.filter(|(rank, _)| !self.skipped.contains(*rank));
        candidates.map(|(rank, counted)| (rank.clone(), *counted))
    }
}

impl<'a> ScaleDownChoice<'a> {
    /// Marked machines count towards the scale-down, so that no other machine goes with them. Those
    /// that are `left_out` are in no part, and must be unusual ones.
    pub(crate) fn of(
        roster: &Arc<Roster>,
        is_left_out: impl Fn(&Machine) -> bool,
        size: i64,
        scaler_time: Option<Timestamp>,
        store: &'a Store,
    ) -> Self {
        let unusual = roster.with(Concern::Unusual, store);
        let skipped = unusual.filter(|it| is_left_out(it) || is_marked(it, scaler_time));
        let mut marked = in_order(roster, skipped);
        let skipped = marked.iter().filter_map(|it| roster.rank_of(it).cloned());
        let candidates =
            RankedReplicas { roster: roster.clone(), skipped: Rc::new(skipped.collect()) };
        marked.retain(|machine| !is_left_out(machine));

        let mut kept_counts = roster.ranked;
        let skipped = candidates.skipped.iter().filter_map(|rank| roster.order().get(rank));
        skipped.for_each(|counted| kept_counts.add(*counted, -1));
        let excess = i64::from(kept_counts.of(Counted::Machine)) - size.max(0);
        let surplus_count = usize::try_from(excess).unwrap_or(0);
        let first_kept = {
            let mut order = candidates.from(Bound::Unbounded);
            order.by_ref().take(surplus_count).for_each(|(_, it)| kept_counts.add(it, -1));
            order.next().map(|(rank, _)| rank)
        };
        Self { marked, surplus_count, kept_counts, first_kept, candidates, store }
    }

    /// The choice of a set that is being deleted, which neither keeps nor scales down a machine.
    pub(crate) fn none(store: &'a Store) -> Self {
        Self::of(&Arc::default(), |_| false, 0, None, store)
    }

    pub(crate) fn surplus(&self) -> impl Iterator<Item = &'a Machine> {
        let surplus = self.candidates.from(Bound::Unbounded).take(self.surplus_count);
        surplus.filter_map(|(rank, _)| self.machine(&rank))
    }

    pub(crate) fn kept(&self) -> impl Iterator<Item = &'a Machine> {
        let kept = self.first_kept.iter().flat_map(|it| self.candidates.from(Bound::Included(it)));
        kept.filter_map(|(rank, _)| self.machine(&rank))
    }

    /// What each kept machine counts as. The iterator may outlive the choice.
    pub(crate) fn kept_as(&self) -> impl Iterator<Item = CountedAs> + use<> {
        let candidates = self.candidates.clone();
        let first =
            self.first_kept.as_ref().and_then(|it| candidates.from(Bound::Included(it)).next());
        let next = move |(rank, _): &Candidate| candidates.from(Bound::Excluded(rank)).next();
        std::iter::successors(first, next).map(|(_, counted)| counted)
    }

    pub(crate) fn keeps(&self, machine: &Machine) -> bool {
        let ranks = self.candidates.roster.rank_of(machine).zip(self.first_kept.as_ref());
        ranks.is_some_and(|(rank, first)| rank >= first && !self.candidates.skipped.contains(rank))
    }

    pub(crate) fn kept_among(
        &self,
        machines: impl IntoIterator<Item = &'a Machine>,
    ) -> Vec<&'a Machine> {
        in_order(&self.candidates.roster, machines.into_iter().filter(|it| self.keeps(it)))
    }

    fn machine(&self, rank: &DeletionRank) -> Option<&'a Machine> {
        self.store.get::<Machine>(&rank.name).map(Arc::as_ref)
    }
}

/// The live replicas among the machines, each once, in the order of deletion.
fn in_order<'a>(roster: &Roster, machines: impl Iterator<Item = &'a Machine>) -> Vec<&'a Machine> {
    let ranked = machines.filter_map(|machine| Some((roster.rank_of(machine)?, machine)));
    std::collections::BTreeMap::from_iter(ranked).into_values().collect()
}

/// When the autoscaler last changed the replicas. A deployment copies this to its sets.
pub(crate) fn scaler_time(object: &impl Meta) -> Option<Timestamp> {
    object.annotation(annotation::SCALER_TIME)?.parse().ok()
}

/// Whether the autoscaler's mark is in effect. A mark counts only once the set's `scaler_time` has
/// reached it, which shows that the set has the reduced replicas too.
pub(super) fn is_marked(machine: &Machine, scaler_time: Option<Timestamp>) -> bool {
    machine.annotation(annotation::PRIORITY) == Some(MARKED_PRIORITY)
        && marked_at(machine).zip(scaler_time).is_some_and(|(marked, scaled)| marked <= scaled)
}
