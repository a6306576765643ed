//! Stops all decisions when etcd has been restored, until every cache has been listed again.
//!
//! A restore takes resource versions back. A watch from a future version stays silent without an
//! error, and a cache drops every reply as older than what it holds.

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};

use super::{Engine, Key, RequestState};
use crate::object::time::{Backoff, after, minutes, seconds};
use crate::object::{Object, ObjectRef, Scope};
use crate::plan::{ApiError, Cause, Plan, Reply, Step};

/// The name of the special key whose plans restart the watches. No object can have this name.
const RELIST_KEY: &str = "_relist";
/// Relists back off, because an API server that was not restarted may go on listing the state from
/// before the restore.
const RELIST_BACKOFF: Backoff = Backoff { first: seconds(1), limit: seconds(30) };
/// The back-off starts over if the last relist is longer ago than this.
const BACKOFF_MEMORY: SignedDuration = minutes(1);
const WITNESS_RETRY: SignedDuration = seconds(1);

#[derive(Default)]
pub(super) struct RestoreDetector {
    /// Counts the signs of a restore. A reply to a step of an earlier epoch is discarded.
    pub(super) epoch: u64,
    stage: RestoreStage,
    /// The object whose reply contradicted the cache. The new list must agree with a read of it.
    witness: Option<ObjectRef>,
    /// When the last relist began, and how many have come in a row.
    relisted: Option<(Timestamp, u32)>,
    /// The keys whose reconciles were put off during the relist.
    deferred: BTreeSet<Key>,
}

#[derive(Default, PartialEq)]
enum RestoreStage {
    #[default]
    Trusted,
    /// The watches have yet to be restarted.
    Suspected,
    /// These watches have yet to deliver their lists.
    Listing(BTreeSet<Scope>),
    /// The witness has yet to be read. After a failed read, this is the time of the retry.
    Checking(Option<Timestamp>),
    /// The caches are good again, and the controller has yet to drop its in-memory state.
    Relisted,
}

impl Engine {
    /// Records a sign that resource versions have gone back, and returns the key whose plan
    /// restarts every watch.
    pub fn suspect_restore(&mut self) -> Vec<Key> {
        self.restore.epoch += 1;
        self.restore.stage = RestoreStage::Suspected;
        self.request_states.values_mut().for_each(RequestState::forget_reads);
        Vec::from_iter(self.relist_key())
    }

    /// Whether the caches are known to be from before a restore, so that nothing is decided.
    pub fn is_relisting(&self) -> bool {
        !matches!(self.restore.stage, RestoreStage::Trusted | RestoreStage::Relisted)
    }

    fn relist_key(&self) -> Option<Key> {
        self.queues().first().map(|queue| queue.key(RELIST_KEY))
    }

    /// Whether this scope's cache is believed, so that a list which contradicts it is a new sign of
    /// a restore.
    pub(super) fn trusts(&self, scope: &Scope) -> bool {
        match &self.restore.stage {
            RestoreStage::Suspected => false,
            RestoreStage::Listing(awaited) => {
                !awaited.contains(scope) && !self.watchers.contains_key(scope)
            }
            _ => true,
        }
    }

    /// Records that a watch has delivered its list, and returns the keys to enqueue.
    pub(super) fn list_completed(&mut self, scope: &Scope) -> Vec<Key> {
        let RestoreStage::Listing(awaited) = &mut self.restore.stage else { return Vec::new() };
        awaited.remove(scope);
        if !awaited.is_empty() {
            Vec::new()
        } else if self.restore.witness.is_some() {
            self.restore.stage = RestoreStage::Checking(None);
            Vec::from_iter(self.relist_key())
        } else {
            self.resume()
        }
    }

    /// During a relist, the plan that replaces the controller's. `None` at other times.
    pub(super) fn plan_relist(&mut self, key: &Key, now: Timestamp) -> Option<Plan> {
        if self.restore.stage == RestoreStage::Relisted {
            self.restore.stage = RestoreStage::Trusted;
            self.controller.restored(now);
        }
        if key.name != RELIST_KEY {
            return self.is_relisting().then(|| {
                self.restore.deferred.insert(key.clone());
                Plan::default()
            });
        }
        let mut plan = Plan::default();
        match self.restore.stage {
            RestoreStage::Suspected => self.restart_watches(now, &mut plan),
            RestoreStage::Checking(Some(at)) if now < at && at <= after(now, WITNESS_RETRY) => {
                plan.requeue_at(at);
            }
            RestoreStage::Checking(_) => {
                plan.push(self.restore.witness.clone().map(Step::get));
                self.record_cache_state(&mut plan);
            }
            _ => {}
        }
        Some(plan)
    }

    fn restart_watches(&mut self, now: Timestamp, plan: &mut Plan) {
        let is_recent = |(at, _): &(Timestamp, u32)| *at <= now && now < after(*at, BACKOFF_MEMORY);
        let (last, count) = self.restore.relisted.filter(is_recent).unwrap_or((now, 0));
        let due = after(last, RELIST_BACKOFF.after_failures(count));
        if count > 0 && now < due {
            return plan.requeue_at(due);
        }
        self.restore.relisted = Some((now, count.saturating_add(1)));
        // Both clusters are listed, because they may be one.
        plan.start_watches = self.watches();
        self.restore.stage = RestoreStage::Listing(plan.start_watches.iter().cloned().collect());
        for scope in self.watchers.keys() {
            self.store.close(scope);
            self.store.open(scope.clone());
            plan.start_watches.push(scope.clone());
        }
        plan.stop_watches = plan.start_watches.clone();
    }

    /// Replaces a reply with an error if it predates a restore of etcd, or reveals one by
    /// contradicting the cache. The error counts as a lost reply, so nothing is decided on it.
    pub(super) fn reject_after_restore(
        &mut self,
        step: &Step,
        outcome: &Result<Reply, ApiError>,
        enqueue: &mut Vec<Key>,
    ) -> Option<Result<Reply, ApiError>> {
        if step.epoch == self.restore.epoch {
            self.restore.witness = Some(self.contradiction(step, outcome.as_ref().ok()?)?);
            enqueue.extend(self.suspect_restore());
        }
        let why = "resource versions have gone back, as after a restore of etcd";
        Some(Err(ApiError::new(Cause::InDoubt, why)))
    }

    fn contradiction(&self, step: &Step, reply: &Reply) -> Option<ObjectRef> {
        let contradicts = |object: &Object, was_absent| {
            self.store.is_contradicted_by(object, step.newest_version, was_absent)
        };
        let found = match reply {
            Reply::Object(object) => Some(object).filter(|object| match &step.basis {
                Some((_, version)) => object.version() < *version || contradicts(object, false),
                None => contradicts(object, true),
            }),
            Reply::List(objects) => objects.iter().find(|object| contradicts(object, false)),
            Reply::Done => None,
        };
        found.map(Object::reference)
    }

    /// Records how the read of the witness ended. `None` if the step was another key's.
    pub(super) fn complete_witness_read(
        &mut self,
        key: &Key,
        outcome: &Result<Reply, ApiError>,
        now: Timestamp,
    ) -> Option<Vec<Key>> {
        let is_answered = outcome.as_ref().err().is_none_or(|e| e.cause == Cause::NotFound);
        (key.name == RELIST_KEY).then(|| match self.restore.stage {
            RestoreStage::Checking(_) if is_answered => self.resume(),
            RestoreStage::Checking(_) => {
                self.restore.stage = RestoreStage::Checking(Some(after(now, WITNESS_RETRY)));
                Vec::new()
            }
            _ => Vec::new(),
        })
    }

    fn resume(&mut self) -> Vec<Key> {
        (self.restore.stage, self.restore.witness) = (RestoreStage::Relisted, None);
        let mut keys = std::mem::take(&mut self.restore.deferred);
        keys.extend(self.all_keys());
        keys.into_iter().collect()
    }
}
