//! Counts the machines that go, by pool and reason.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};
use mcm_api::{Machine, MachineSet};
use strum::IntoEnumIterator;

use crate::domain::disruption::{Disruption, pool_of, pool_of_set};
use crate::engine::View;
use crate::machine_controller::metrics::DISRUPTIONS;
use crate::object::Meta;
use crate::object::time::{after, minutes};
use crate::plan::{DisruptionReason, Plan, Sample};
use crate::store::{Change, Store};

/// The series of a pool that is gone stay this long, so that its last machines are still scraped.
const LINGER: SignedDuration = minutes(5);

#[derive(Default)]
pub(crate) struct DisruptionCounts(BTreeMap<String, PoolCounts>);

#[derive(Default)]
struct PoolCounts {
    by_reason: BTreeMap<DisruptionReason, u32>,
    gone_since: Option<Timestamp>,
}

pub(super) fn pools(store: &Store) -> BTreeSet<&str> {
    store.all::<MachineSet>().map(|set| pool_of_set(set)).collect()
}

impl DisruptionCounts {
    /// Counts a machine when its reason is stored, or when it goes before that. Unlike the reply to
    /// the write, the cache shows either exactly once.
    pub(crate) fn machine_changed(&mut self, store: &Store, change: &Change) {
        let Some(old) = change.old::<Machine>().filter(|it| Disruption::stored_on(it).is_none())
        else {
            return;
        };
        let disruption = match change.current::<Machine>().filter(|new| new.id() == old.id()) {
            Some(new) => Disruption::stored_on(new),
            None => Disruption::of(old, store),
        };
        if let Some(Disruption { reason, .. }) = disruption {
            let counts = self.0.entry(pool_of(old, store).to_owned()).or_default();
            counts.gone_since = None;
            let count = counts.by_reason.entry(reason).or_default();
            *count = count.saturating_add(1);
        }
    }

    pub(crate) fn forget_gone_pools(&mut self, view: View<'_>, plan: &mut Plan) {
        let pools = pools(view.store);
        self.0.retain(|pool, counts| {
            if pool.is_empty() || pools.contains(pool.as_str()) {
                counts.gone_since = None;
                return true;
            }
            let end = after(*counts.gone_since.get_or_insert(view.now), LINGER);
            if view.now < end {
                plan.requeue_at(end);
            }
            view.now < end
        });
    }

    pub(crate) fn samples(&self, store: &Store) -> Vec<Sample> {
        let mut pools = pools(store);
        pools.extend(self.0.keys().map(String::as_str));
        let series =
            pools.into_iter().flat_map(|it| DisruptionReason::iter().map(move |r| (it, r)));
        let sample = |(pool, reason): (&str, DisruptionReason)| {
            let count = self.0.get(pool).and_then(|it| it.by_reason.get(&reason));
            DISRUPTIONS.sample(&[pool, reason.into()], count.copied().unwrap_or(0))
        };
        series.map(sample).collect()
    }
}
