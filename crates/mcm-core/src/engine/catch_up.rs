//! Brings a cache up to the present without a list, whose cost grows with the pool.
//!
//! The key writes to one object, the *marker*, and waits until the watch has shown that write. A
//! watch delivers in order, so the cache then holds every change that a list would have shown. For
//! the key, the marker is a live read: it serves one decision, and expires with the others.

use jiff::Timestamp;
use mcm_api::keys::annotation::WATCH_MARKER;

use super::View;
use super::freshness::WATCH_LAG;
use crate::object::time::after;
use crate::object::{Scope, Typed};
use crate::plan::{CONTINUE, Flow, Plan, STOP, Step, Verb};

/// A marker enqueues its key again, so a key that keeps asking and never acts would write for ever.
/// After this many markers it gets lists, until another write of its own has succeeded.
const MAX_UNUSED_MARKERS: u32 = 4;

/// A marker that the API server has stored.
#[derive(Clone, Copy)]
pub(super) struct Marker {
    pub(super) version: u64,
    pub(super) answered: Timestamp,
}

impl View<'_> {
    /// Stops until the cache of the scope's kind is current. `carrier` gets the marker and keeps it,
    /// so the best one is an object that is about to go.
    pub(crate) fn catch_up<K: Typed>(
        &self,
        scope: Scope,
        carrier: Option<&K>,
        plan: &mut Plan,
    ) -> Flow {
        self.catch_up_by(scope, carrier, [], plan)
    }

    /// Like [`Self::catch_up`], but the first try uses patches as markers that are `due` anyway. They
    /// must be harmless if the decision turns out otherwise.
    ///
    /// The scope is listed if there is no marker, if it fails, or if the watch is late with it.
    pub(crate) fn catch_up_by<K: Typed>(
        &self,
        scope: Scope,
        carrier: Option<&K>,
        due: impl IntoIterator<Item = Step>,
        plan: &mut Plan,
    ) -> Flow {
        let (kind, reads) = (scope.kind(), &self.requests.reads);
        let position = self.store.watched(&Scope::All(kind)).and_then(|cache| cache.position());
        match reads.markers.get(&kind) {
            _ if reads.lists.contains_key(&scope) => return CONTINUE,
            Some(marker) if Some(marker.version) <= position => return CONTINUE,
            Some(Marker { answered, .. }) => {
                let overdue = after(*answered, WATCH_LAG);
                if (*answered..overdue).contains(&self.now) {
                    plan.awaited_watches.push(kind);
                    plan.requeue_at(overdue);
                    return STOP;
                }
            }
            None => {
                let is_planned = |it: &Step| it.is_marker && it.request().kind() == kind;
                // What a marker proves is lost with the process, so one that keeps dying after its first
                // write would never get further.
                let may_mark = self.freshness.has_written
                    && !self.is_stalled(kind)
                    && self.failure(Verb::Patch, kind).is_none()
                    && self.requests.unused_markers < MAX_UNUSED_MARKERS;
                if plan.steps.iter().any(is_planned) {
                    return STOP;
                } else if may_mark {
                    if self.requests.unused_markers == 0 {
                        plan.stop_for(due.into_iter().map(Step::into_marker))?;
                    }
                    plan.stop_for(carrier.and_then(marker).map(Step::into_marker))?;
                }
            }
        }
        self.refresh_all(scope, plan)
    }
}

/// A write that always changes the object, and means nothing.
fn marker<K: Typed>(carrier: &K) -> Option<Step> {
    let version = carrier.meta().resource_version.clone()?;
    Step::edit(carrier, |it| it.set_annotation(WATCH_MARKER, version))
}
