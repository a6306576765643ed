//! One informer cache, with read-your-writes.
//!
//! A watch lags. Every reply to a write or a live read is therefore put into the cache at once, and
//! the watch's older events for that object are ignored until it has caught up. Only `cascade`
//! still reads those.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use super::cascade::Cascades;
use super::{Index, index};
use crate::object::{Kind, Object, Side, parse_version};

/// What a list-then-watch loop reports.
#[derive(Clone, Debug)]
pub enum WatchEvent {
    /// A consistent list is about to be requested.
    Listing,
    /// All pages of that list have arrived.
    Listed {
        objects: Vec<Object>,
        version: String,
    },
    /// An object was added or changed.
    Applied(Object),
    Deleted(Object),
    /// The API server's revision is lower than the watch's position, as after a restore of etcd.
    Rewound,
}

/// An object before and after. At least one of the two is present.
#[derive(Clone, Debug)]
pub(crate) struct Change {
    pub(crate) kind: Kind,
    pub(crate) old: Option<Object>,
    pub(crate) new: Option<Object>,
    /// The watch reported a deletion. An object that is merely found absent may have been lost.
    pub(crate) seen_deleted: bool,
}

/// Drops the fields that a controller never reads, like client-go's `TransformFunc`.
pub(crate) type Transform = fn(&mut Object);

#[derive(Default)]
pub(crate) struct Cache {
    /// Hashed, because a search tree of names gets slow once it outgrows the processor's cache.
    objects: HashMap<Arc<str>, Object>,
    /// The keys in order, so that no decision depends on the hash.
    keys: BTreeSet<Arc<str>>,
    /// For each index value, the sorted keys of its objects. Most values have one key, for which a
    /// set would take ten times the memory of a vector.
    indexes: BTreeMap<Index, HashMap<Box<str>, Vec<Arc<str>>>>,
    /// Applied to each object on its way in.
    transform: Option<Transform>,
    /// The watch has delivered everything up to this version. `None` before the first list.
    position: Option<u64>,
    /// The highest version that the watch or a reply has shown since the last list.
    newest: u64,
    /// UIDs that we know to be gone, while the watch has yet to say so.
    gone: BTreeSet<String>,
    /// What our own requests showed while a list was under way. The list may be older than that.
    during_list: Option<RepliesDuringList>,
    pub(super) cascades: Cascades,
}

#[derive(Default)]
struct RepliesDuringList {
    /// The cache's newest version when the list was requested.
    newest_before: u64,
    present: BTreeSet<Arc<str>>,
    gone: BTreeSet<String>,
}

#[cfg(test)]
thread_local! {
    /// How many objects were taken from any cache: a measure of cost that needs no clock.
    pub(crate) static READS: std::cell::Cell<usize> = const { std::cell::Cell::new(0) };
}

fn count_read(_: &&Object) {
    #[cfg(test)]
    READS.set(READS.get() + 1);
}

/// Names are unique within a cache, except for the target's namespaced kinds.
fn key_of(object: &Object) -> Arc<str> {
    match &object.metadata().namespace {
        Some(namespace) if object.kind().side() == Side::Target => {
            format!("{namespace}/{}", object.name()).into()
        }
        _ => object.name().into(),
    }
}

impl Cache {
    pub(crate) fn with_transform(transform: Option<Transform>) -> Self {
        Self { transform, ..Self::default() }
    }

    pub(crate) fn position(&self) -> Option<u64> {
        self.position
    }

    pub(crate) fn get(&self, key: &str) -> Option<&Object> {
        self.objects.get(key).inspect(count_read)
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = &Object> {
        self.keys.iter().filter_map(|key| self.get(key))
    }

    pub(crate) fn find<'a>(
        &'a self,
        index: Index,
        value: &str,
    ) -> impl Iterator<Item = &'a Object> + use<'a> {
        self.keys_under(index, value).iter().filter_map(|key| self.get(key))
    }

    fn keys_under(&self, index: Index, value: &str) -> &[Arc<str>] {
        self.indexes.get(&index).and_then(|values| values.get(value)).map_or(&[], Vec::as_slice)
    }

    /// Whether the cached object is what the cache would make of the live one.
    pub(crate) fn is_copy_of(&self, cached: &Object, live: &Object) -> bool {
        cached.version() == live.version() && {
            let mut live = live.clone();
            self.transform.inspect(|transform| transform(&mut live));
            cached.is_same(&live)
        }
    }

    pub(crate) fn newest_version(&self) -> u64 {
        self.newest.max(self.position.unwrap_or(0))
    }

    /// Whether a live object is older than what the cache held before the request, which only a
    /// restore of etcd can cause. `known` is the cache's newest version at that time.
    pub(crate) fn is_contradicted_by(&self, live: &Object, known: u64, was_absent: bool) -> bool {
        let is_gone = self.gone.contains(live.uid());
        let is_passed = self.position.is_some_and(|position| live.version() <= position);
        match self.objects.get(&key_of(live)) {
            Some(ours) if ours.version() > known || self.is_copy_of(ours, live) => false,
            Some(ours) => is_gone || is_passed || live.version() <= ours.version(),
            None if was_absent => is_gone || (is_passed && live.version() <= known),
            // The object may have been deleted since the request, unless the watch has not moved
            // since.
            None => !is_gone && is_passed && self.position.is_some_and(|at| at <= known),
        }
    }

    /// Whether the event shows a restore of etcd. The restored revision may have overtaken ours by
    /// now, so each listed object is compared too.
    pub(crate) fn is_rewound_by(&self, event: &WatchEvent) -> bool {
        let (WatchEvent::Listed { objects, version }, Some(replies)) = (event, &self.during_list)
        else {
            return matches!(event, WatchEvent::Rewound);
        };
        let RepliesDuringList { newest_before, gone, .. } = replies;
        let contradicts = |object: &Object| {
            self.is_contradicted_by(object, *newest_before, !gone.contains(object.uid()))
        };
        parse_version(version) < *newest_before || objects.iter().any(contradicts)
    }

    pub(crate) fn observe(&mut self, event: WatchEvent) -> Vec<Change> {
        self.cascades.observe(&event);
        match event {
            WatchEvent::Listing => {
                let newest_before = self.newest_version();
                self.during_list =
                    Some(RepliesDuringList { newest_before, ..RepliesDuringList::default() });
                Vec::new()
            }
            WatchEvent::Rewound => Vec::new(),
            WatchEvent::Listed { objects, version } => {
                self.replace_all(objects, parse_version(&version))
            }
            WatchEvent::Applied(object) => {
                self.position = self.position.max(Some(object.version()));
                Vec::from_iter(self.insert_if_newer(object))
            }
            WatchEvent::Deleted(object) => {
                self.position = self.position.max(Some(object.version()));
                self.gone.remove(object.uid());
                let change = self.remove(&key_of(&object), object.uid());
                Vec::from_iter(change.map(|change| Change { seen_deleted: true, ..change }))
            }
        }
    }

    /// Stores an object that a write or a live read returned.
    pub(crate) fn apply_reply(&mut self, object: Object) -> Option<Change> {
        // The watch has passed this version and may have delivered the deletion too, so the reply
        // could bring the object back.
        if self.position.is_some_and(|position| object.version() <= position) {
            return None;
        }
        self.newest = self.newest.max(object.version());
        if let Some(replies) = &mut self.during_list {
            replies.present.insert(key_of(&object));
        }
        self.insert_if_newer(object)
    }

    /// Removes the object with this UID, which a request has found to be gone.
    pub(crate) fn apply_absence(&mut self, key: &str, uid: &str) -> Option<Change> {
        let change = self.remove(key, uid)?;
        self.gone.insert(uid.to_owned());
        if let Some(replies) = &mut self.during_list {
            replies.gone.insert(uid.to_owned());
        }
        Some(change)
    }

    /// Replaces the content with a list. The list wins over all that we knew before it began, even
    /// a higher version, because etcd may have been restored from a backup.
    fn replace_all(&mut self, listed: Vec<Object>, version: u64) -> Vec<Change> {
        let replies = self.during_list.take().unwrap_or_default();
        let mut wanted: BTreeMap<_, _> = listed.into_iter().map(|o| (key_of(&o), o)).collect();
        wanted.retain(|_, object| !replies.gone.contains(object.uid()));
        for key in replies.present {
            if let Some(ours) = self.objects.get(&key).filter(|ours| ours.version() > version) {
                wanted.insert(key, ours.clone());
            }
        }
        self.gone = replies.gone;
        self.position = Some(version);
        self.newest = wanted.values().map(Object::version).max().unwrap_or(0);

        let vanished: Vec<_> =
            self.keys.iter().filter(|key| !wanted.contains_key(*key)).cloned().collect();
        let mut changes: Vec<_> = vanished.into_iter().filter_map(|k| self.put(k, None)).collect();
        for (key, object) in wanted {
            if !self.objects.get(&key).is_some_and(|old| self.is_copy_of(old, &object)) {
                changes.extend(self.put(key, Some(object)));
            }
        }
        changes
    }

    fn insert_if_newer(&mut self, object: Object) -> Option<Change> {
        let key = key_of(&object);
        let outdated = self.objects.get(&key).is_some_and(|old| old.version() >= object.version());
        if outdated || self.gone.contains(object.uid()) {
            return None;
        }
        self.put(key, Some(object))
    }

    fn remove(&mut self, key: &str, uid: &str) -> Option<Change> {
        self.objects.get(key).filter(|object| object.uid() == uid)?;
        self.put(key.into(), None)
    }

    fn put(&mut self, key: Arc<str>, mut new: Option<Object>) -> Option<Change> {
        if let Some((transform, new)) = self.transform.zip(new.as_mut()) {
            transform(new);
        }
        let (key, old) = match self.objects.remove_entry(&key) {
            Some((shared_key, old)) => (shared_key, Some(old)),
            None => (key, None),
        };
        let before = old.as_ref().map(index::entries).unwrap_or_default();
        let after = new.as_ref().map(index::entries).unwrap_or_default();
        for (index, value) in before.iter().filter(|entry| !after.contains(entry)) {
            let values = self.indexes.entry(*index).or_default();
            let Some(keys) = values.get_mut(value.as_ref()) else { continue };
            if let Ok(place) = keys.binary_search(&key) {
                keys.remove(place);
            }
            if keys.is_empty() {
                values.remove(value.as_ref());
            }
        }
        for (index, value) in after.iter().filter(|entry| !before.contains(entry)) {
            let values = self.indexes.entry(*index).or_default();
            let keys = values.entry(value.as_ref().into()).or_insert_with(|| Vec::with_capacity(1));
            if let Err(place) = keys.binary_search(&key) {
                keys.insert(place, key.clone());
            }
        }
        if let Some(new) = &new {
            self.keys.extend(old.is_none().then(|| key.clone()));
            self.objects.insert(key, new.clone());
        } else {
            self.keys.remove(&key);
        }
        let kind = new.as_ref().or(old.as_ref())?.kind();
        Some(Change { kind, old, new, seen_deleted: false })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// One thing that reaches the cache, about the Machine `m`: its UID and a version.
    #[derive(Clone, Copy, Debug)]
    enum CacheInput {
        Watched(&'static str, u64),
        WatchedGone(&'static str, u64),
        Replied(&'static str, u64),
        RepliedGone(&'static str),
        ListBegins,
        ListEnds(Option<(&'static str, u64)>, u64),
    }
    use CacheInput::*;

    fn machine(uid: &str, version: u64) -> Object {
        let metadata = json!({
            "name": "m", "uid": uid, "resourceVersion": version.to_string(),
            "labels": {"node": format!("node-{version}")},
        });
        Object::decode(Kind::Machine, &json!({"metadata": metadata}).to_string()).unwrap()
    }

    fn feed(inputs: &[CacheInput]) -> Cache {
        let mut cache = Cache::default();
        for input in [ListBegins, ListEnds(None, 10)].iter().chain(inputs) {
            match *input {
                Watched(uid, at) => drop(cache.observe(WatchEvent::Applied(machine(uid, at)))),
                WatchedGone(uid, at) => drop(cache.observe(WatchEvent::Deleted(machine(uid, at)))),
                Replied(uid, at) => drop(cache.apply_reply(machine(uid, at))),
                RepliedGone(uid) => drop(cache.apply_absence("m", uid)),
                ListBegins => drop(cache.observe(WatchEvent::Listing)),
                ListEnds(listed, at) => {
                    let objects = Vec::from_iter(listed.map(|(uid, at)| machine(uid, at)));
                    cache.observe(WatchEvent::Listed { objects, version: at.to_string() });
                }
            }
        }
        cache
    }

    #[test]
    fn the_cache_holds_the_newest_knowledge_in_any_order() {
        let cases: &[(&[CacheInput], Option<u64>)] = &[
            // Our creation shows at once.
            (&[Replied("a", 11)], Some(11)),
            // A late event does not undo our write.
            (&[Replied("a", 13), Watched("a", 11)], Some(13)),
            // A newer event wins.
            (&[Replied("a", 11), Watched("a", 12)], Some(12)),
            // A slow reply does not revive.
            (&[Watched("a", 11), WatchedGone("a", 12), Replied("a", 11)], None),
            // A late event does not revive.
            (&[Replied("a", 12), RepliedGone("a"), Watched("a", 11), Watched("a", 12)], None),
            // A predecessor's deletion spares its namesake.
            (&[Watched("a", 11), Replied("b", 13), WatchedGone("a", 12)], Some(13)),
            // A 404 about a predecessor does too.
            (&[Watched("b", 13), RepliedGone("a")], Some(13)),
            // A relist drops what vanished.
            (&[Watched("a", 11), ListBegins, ListEnds(None, 20)], None),
            // A write that the list predates stays.
            (&[ListBegins, Replied("a", 21), ListEnds(None, 20)], Some(21)),
            // A write that the list follows does not.
            (&[ListBegins, Replied("a", 19), ListEnds(None, 20)], None),
            // A deletion that the list predates stays.
            (
                &[Watched("a", 11), ListBegins, RepliedGone("a"), ListEnds(Some(("a", 11)), 20)],
                None,
            ),
            // A restored server is believed.
            (
                &[Replied("a", 90), ListBegins, ListEnds(Some(("a", 5)), 6), Watched("a", 7)],
                Some(7),
            ),
        ];
        for (inputs, want) in cases {
            assert_eq!(feed(inputs).get("m").map(Object::version), *want, "{inputs:?}");
        }
    }

    #[test]
    fn indexes_follow_changes() {
        let cache = feed(&[Watched("a", 11), Watched("a", 12)]);
        let found = |node| cache.find(Index::Node, node).count();
        assert_eq!((found("node-11"), found("node-12")), (0, 1));

        let emptied = feed(&[Watched("a", 11), WatchedGone("a", 12)]);
        assert!(emptied.indexes.values().all(HashMap::is_empty));
    }
}
