//! Whether a deleted set or deployment takes its children with it.
//!
//! `--cascade=orphan` shows only as a finalizer, which the garbage collector may remove at once.
//! After that the owner looks like any other that is being deleted. A live read can skip the
//! version in between, so only the watch can tell that there was none. After a gap in the watch,
//! only the children can: the collector has released some.

use std::collections::{BTreeMap, BTreeSet};

use kube::core::ObjectMeta;
use mcm_api::keys::{annotation, finalizer};

use super::WatchEvent;
use crate::object::{Kind, Object};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Cascade {
    Delete,
    Orphan,
    /// A list was the first to show the deletion, so the finalizer may have come and gone.
    Unseen,
}

impl Cascade {
    /// The propagation policy that this version of a deleted owner shows, if it shows one.
    fn stated_by(owner: &ObjectMeta) -> Option<Self> {
        let has = |name: &str| owner.finalizers.iter().flatten().any(|held| held == name);
        if has(finalizer::ORPHAN) || is_marked(owner) {
            Some(Self::Orphan)
        } else {
            has(finalizer::FOREGROUND_DELETION).then_some(Self::Delete)
        }
    }
}

/// Whether we have annotated the owner as orphaning. The annotation holds the UID, so that it means
/// nothing on a copy or after a restore.
fn is_marked(owner: &ObjectMeta) -> bool {
    let mark = owner.annotations.as_ref().and_then(|all| all.get(annotation::ORPHANING));
    mark.is_some() && mark == owner.uid.as_ref()
}

/// The propagation policy of each deleted owner that a watch has shown, by UID. Events that the
/// cache ignores count too.
#[derive(Default)]
pub(crate) struct Cascades(BTreeMap<String, Cascade>);

impl Cascades {
    /// The owner's propagation policy. `None` if only a reply has shown the deletion, without it.
    pub(crate) fn of(&self, deleted_owner: &ObjectMeta) -> Option<Cascade> {
        let watched = deleted_owner.uid.as_ref().and_then(|uid| self.0.get(uid)).copied();
        match watched {
            Some(Cascade::Orphan) => watched,
            _ => Cascade::stated_by(deleted_owner).or(watched),
        }
    }

    pub(crate) fn observe(&mut self, event: &WatchEvent) {
        match event {
            WatchEvent::Listing | WatchEvent::Rewound => {}
            WatchEvent::Listed { objects, .. } => {
                let listed: BTreeSet<_> = objects.iter().map(Object::uid).collect();
                self.0.retain(|uid, _| listed.contains(uid.as_str()));
                objects.iter().for_each(|object| self.note(object, Cascade::Unseen));
            }
            WatchEvent::Applied(object) => self.note(object, Cascade::Delete),
            WatchEvent::Deleted(object) => _ = self.0.remove(object.uid()),
        }
    }

    fn note(&mut self, object: &Object, if_unstated: Cascade) {
        let is_owner = matches!(object.kind(), Kind::MachineSet | Kind::MachineDeployment);
        if is_owner && object.metadata().deletion_timestamp.is_some() {
            let cascade = self.of(object.metadata()).unwrap_or(if_unstated);
            self.0.insert(object.uid().to_owned(), cascade);
        } else {
            // A restore of etcd takes a deletion back, and the next one may be of the other kind.
            self.0.remove(object.uid());
        }
    }
}
