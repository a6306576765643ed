//! Stops all decisions when etcd has been restored, until every cache has been listed again.
//!
//! A restore takes resource versions back. A watch from a future version stays silent without an
//! error, and a cache drops every reply as older than what it holds.

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};

use super::request_state::LiveReads;
use super::{Engine, Key};
use crate::object::time::{Backoff, after, minutes, seconds};
use crate::object::{Object, ObjectRef, Scope};
use crate::plan::{ApiError, Cause, Plan, Reply, Step};

/// Names the key that does the relisting. No object can have this name.
const RELIST_KEY: &str = "_relist";
/// An API server that was not restarted may go on listing the state from before the restore.
const RELIST_AGAIN: Backoff = Backoff { first: seconds(1), limit: seconds(30) };
/// Relists that are further apart than this share no back-off.
const BACKOFF_MEMORY: SignedDuration = minutes(1);
const CHECK_AGAIN: SignedDuration = seconds(1);

#[derive(Default)]
pub(super) struct RestoreDetector {
    /// Counts the signs of a restore. A reply to a step of an earlier epoch is not believed.
    pub(super) epoch: u64,
    stage: RestoreStage,
    /// The object whose reply contradicted the cache. The new list must agree with a read of it.
    witness: Option<ObjectRef>,
    /// When the last relist began, and how many have come in a row.
    relisted: Option<(Timestamp, u32)>,
    /// The keys whose plans were refused meanwhile.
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
    /// The witness has yet to be read, and not before this time.
    Checking(Option<Timestamp>),
    /// The caches are good, and the controller has yet to forget what it remembers.
    Relisted,
}

impl Engine {
    /// Takes in a sign from outside that resource versions have gone back, and names the keys to
    /// plan. Their plans restart every watch.
    pub fn suspect_restore(&mut self) -> Vec<Key> {
        self.restore.epoch += 1;
        self.restore.stage = RestoreStage::Suspected;
        self.request_states.values_mut().for_each(|requests| requests.reads = LiveReads::default());
        Vec::from_iter(self.relist_key())
    }

    /// Whether the caches are known to be from before a restore, so that nothing is decided.
    pub fn is_relisting(&self) -> bool {
        !matches!(self.restore.stage, RestoreStage::Trusted | RestoreStage::Relisted)
    }

    fn relist_key(&self) -> Option<Key> {
        self.queues().first().map(|queue| queue.key(RELIST_KEY))
    }

    /// Whether a list of this scope that goes back would be news.
    pub(super) fn trusts(&self, scope: &Scope) -> bool {
        match &self.restore.stage {
            RestoreStage::Suspected => false,
            RestoreStage::Listing(awaited) => {
                !awaited.contains(scope) && !self.watchers.contains_key(scope)
            }
            _ => true,
        }
    }

    /// Takes in that a watch has delivered its list, and names the keys to plan.
    pub(super) fn note_list(&mut self, scope: &Scope) -> Vec<Key> {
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

    /// The plan that takes the place of the controller's, if there is one.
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
            RestoreStage::Checking(Some(at)) if now < at && at <= after(now, CHECK_AGAIN) => {
                plan.requeue_at(at);
            }
            RestoreStage::Checking(_) => {
                plan.push(self.restore.witness.clone().map(Step::get));
                self.note_bases(&mut plan);
            }
            _ => {}
        }
        Some(plan)
    }

    fn restart_watches(&mut self, now: Timestamp, plan: &mut Plan) {
        let is_recent = |(at, _): &(Timestamp, u32)| *at <= now && now < after(*at, BACKOFF_MEMORY);
        let (last, count) = self.restore.relisted.filter(is_recent).unwrap_or((now, 0));
        let due = after(last, RELIST_AGAIN.after_failures(count));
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

    /// The error that takes the place of an outcome which cannot be believed, or which the cache
    /// would drop although it is the truth. Either counts as a lost reply, and confirms nothing.
    pub(super) fn disbelieve(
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

    /// Takes in how the read of the witness ended. `None` if the step was another key's.
    pub(super) fn complete_check(
        &mut self,
        key: &Key,
        outcome: &Result<Reply, ApiError>,
        now: Timestamp,
    ) -> Option<Vec<Key>> {
        let is_answered = outcome.as_ref().err().is_none_or(|e| e.cause == Cause::NotFound);
        (key.name == RELIST_KEY).then(|| match self.restore.stage {
            RestoreStage::Checking(_) if is_answered => self.resume(),
            RestoreStage::Checking(_) => {
                self.restore.stage = RestoreStage::Checking(Some(after(now, CHECK_AGAIN)));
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
