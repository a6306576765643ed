//! Proves that a cache is up to date, so that an object which it lacks can be taken as absent.
//!
//! A watch that has delivered a write of our own has also delivered every change before that write,
//! so the proof usually costs no request. Otherwise one full list serves every key that waits for a
//! proof.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use jiff::{SignedDuration, Timestamp};

use super::Key;
use crate::object::time::{after, seconds};
use crate::object::{Kind, Scope};
use crate::plan::{ApiError, Plan, PlanNumber, Reply, Request, Step};
use crate::store::Store;

/// How long a watch may take to show our write before a list is made instead.
pub(super) const WATCH_LAG: SignedDuration = seconds(2);
/// How long other keys wait for a list that one key has asked for.
const LIST_TIMEOUT: SignedDuration = seconds(10);
/// Bounds the memory for writes that a stalled watch never delivers.
const MAX_UNSEEN_WRITES: usize = 1024;

/// Evidence that the cache shows every change that was made before `plan`.
#[derive(Clone, Copy)]
struct Proof {
    plan: PlanNumber,
    /// When the API server answered that plan's request.
    answered: Timestamp,
}

#[derive(Default)]
pub(super) struct Freshness {
    /// A write of this process other than a marker has succeeded. In a dry run none does.
    pub(super) has_written: bool,
    plan: PlanNumber,
    kinds: BTreeMap<Kind, Proofs>,
}

#[derive(Default)]
struct Proofs {
    latest: Option<Proof>,
    /// Our writes that the watch has yet to show, with their resource versions.
    unseen: VecDeque<(u64, Proof)>,
    /// The start and length of a pause between lists, so that keys share one list.
    list_pause: Option<(Timestamp, SignedDuration)>,
    waiting: BTreeSet<Key>,
}

impl Freshness {
    pub(super) fn begin_plan(&mut self) {
        self.plan.0 += 1;
    }

    pub(super) fn plan_number(&self) -> PlanNumber {
        self.plan
    }

    /// When the cache was shown to be current, if that was by a request of plan `since` or later.
    pub(super) fn proven(&self, kind: Kind, since: PlanNumber) -> Option<Timestamp> {
        let proof = self.kinds.get(&kind)?.latest?;
        (proof.plan >= since).then_some(proof.answered)
    }

    /// Whether the watch has yet to show a write of ours that it should have shown by now.
    pub(super) fn is_stalled(&self, kind: Kind, now: Timestamp) -> bool {
        let oldest = self.kinds.get(&kind).and_then(|proofs| proofs.unseen.front());
        oldest.is_some_and(|(_, write)| after(write.answered, WATCH_LAG) <= now)
    }

    /// Discards the proof for a kind, and the pending writes that might yet give one.
    pub(super) fn forget(&mut self, kind: Kind) {
        if let Some(proofs) = self.kinds.get_mut(&kind) {
            proofs.latest = None;
            proofs.unseen.clear();
        }
    }

    /// Serves the plan's freshness requests: the key waits for a pending write to be delivered, or
    /// else its plan gets a list.
    pub(super) fn serve_requests(&mut self, key: &Key, plan: &mut Plan, now: Timestamp) {
        for kind in &plan.awaited_watches {
            self.kinds.entry(*kind).or_default().waiting.insert(key.clone());
        }
        for (kind, since) in std::mem::take(&mut plan.freshness_requests) {
            let proofs = self.kinds.entry(kind).or_default();
            proofs.waiting.insert(key.clone());
            let write = proofs.unseen.iter().find(|(_, write)| write.plan >= since);
            let waits = write.map(|(_, write)| (write.answered, WATCH_LAG)).into_iter();
            let ends = waits.chain(proofs.list_pause).filter(|(from, _)| *from <= now);
            match ends.map(|(from, span)| after(from, span)).find(|end| now < *end) {
                Some(end) => plan.requeue_at(end),
                None => {
                    proofs.list_pause = Some((now, LIST_TIMEOUT));
                    plan.push([Step::list(Scope::All(kind))]);
                }
            }
        }
    }

    /// Records how a step ended, and returns the keys that were waiting for the proof that it
    /// gives.
    pub(super) fn completed(
        &mut self,
        store: &Store,
        step: &Step,
        outcome: &Result<Reply, ApiError>,
        now: Timestamp,
    ) -> BTreeSet<Key> {
        self.has_written |= outcome.is_ok() && !step.gathers_evidence();
        let kind = step.request().kind();
        if !store.permanent_kinds().contains(&kind) {
            return BTreeSet::new();
        }
        let proofs = self.kinds.entry(kind).or_default();
        let proof = Proof { plan: step.planned, answered: now };
        match (step.request(), outcome) {
            (Request::List(Scope::All(_)), Ok(Reply::List(objects))) => {
                proofs.list_pause = Some((now, pause_after_list(objects.len())));
                proofs.accept(proof)
            }
            (Request::List(Scope::All(_)), Err(_)) => {
                proofs.list_pause = None;
                BTreeSet::new()
            }
            (_, Ok(Reply::Object(object))) if step.has_changed(object) => {
                if proofs.unseen.len() == MAX_UNSEEN_WRITES {
                    proofs.unseen.pop_front();
                }
                proofs.unseen.push_back((object.version(), proof));
                self.observed(store, kind)
            }
            _ => BTreeSet::new(),
        }
    }

    /// Records how far the watch has come, and returns the keys that were waiting for that.
    pub(super) fn observed(&mut self, store: &Store, kind: Kind) -> BTreeSet<Key> {
        let position = store.watched(&Scope::All(kind)).and_then(|cache| cache.position());
        let Some((proofs, position)) = self.kinds.get_mut(&kind).zip(position) else {
            return BTreeSet::new();
        };
        let shown = proofs.unseen.iter().filter(|(version, _)| *version <= position);
        let newest = shown.map(|(_, proof)| *proof).max_by_key(|proof| proof.plan);
        proofs.unseen.retain(|(version, _)| *version > position);
        newest.map(|proof| proofs.accept(proof)).unwrap_or_default()
    }
}

impl Proofs {
    fn accept(&mut self, proof: Proof) -> BTreeSet<Key> {
        if self.latest.is_none_or(|latest| latest.plan <= proof.plan) {
            self.latest = Some(proof);
        }
        std::mem::take(&mut self.waiting)
    }
}

/// The pause grows with the list, so that more keys share a costly list.
fn pause_after_list(objects: usize) -> SignedDuration {
    let steps = i64::try_from(objects / 20).unwrap_or(i64::MAX);
    SignedDuration::from_millis(steps.saturating_mul(100)).min(seconds(5))
}
