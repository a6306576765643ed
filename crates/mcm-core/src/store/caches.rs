//! All informer caches of a process, for both the control and the target cluster.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::cache::Cache;
use super::{Cascade, Change, Index, Transform, WatchEvent};
use crate::object::{Kind, Object, ObjectRef, Scope, Typed};

pub(crate) struct Store {
    namespace: String,
    /// Kinds that are watched for as long as the process runs.
    permanent: Vec<Kind>,
    caches: BTreeMap<Scope, Cache>,
}

impl Store {
    pub(crate) fn new(namespace: &str, permanent: Vec<Kind>, transform: Option<Transform>) -> Self {
        let cache = |kind: &Kind| (Scope::All(*kind), Cache::with_transform(transform));
        let caches = permanent.iter().map(cache).collect();
        Self { namespace: namespace.to_owned(), permanent, caches }
    }

    /// The control namespace.
    pub(crate) fn namespace(&self) -> &str {
        &self.namespace
    }

    pub(crate) fn permanent_kinds(&self) -> &[Kind] {
        &self.permanent
    }

    pub(crate) fn object(&self, kind: Kind, name: &str) -> Option<&Object> {
        self.caches.get(&Scope::All(kind))?.get(name)
    }

    pub(crate) fn objects(&self, kind: Kind) -> impl Iterator<Item = &Object> {
        self.caches.get(&Scope::All(kind)).into_iter().flat_map(Cache::all)
    }

    pub(crate) fn get<K: Typed>(&self, name: &str) -> Option<&Arc<K>> {
        self.object(K::KIND, name)?.get()
    }

    /// All objects of a kind, in order of name.
    pub(crate) fn all<'a, K: Typed + 'a>(&'a self) -> impl Iterator<Item = &'a Arc<K>> {
        self.objects(K::KIND).filter_map(Object::get)
    }

    /// The objects under an index value, in order of name.
    pub(crate) fn find<'a, K: Typed + 'a>(
        &'a self,
        index: Index,
        value: &str,
    ) -> impl Iterator<Item = &'a Arc<K>> + use<'a, K> {
        let found = self.caches.get(&Scope::All(K::KIND)).map(|cache| cache.find(index, value));
        found.into_iter().flatten().filter_map(Object::get)
    }

    /// Which of the object's fields could not be decoded. Those fields look absent.
    pub(crate) fn decode_error<K: Typed>(&self, object: &K) -> Option<&str> {
        self.object(K::KIND, object.meta().name.as_deref()?)?.decode_error()
    }

    /// What becomes of a deleted owner's children, once that is known.
    pub(crate) fn cascade<O: Typed>(&self, owner: &O) -> Option<Cascade> {
        self.caches.get(&Scope::All(O::KIND))?.cascades.of(owner.meta())
    }

    /// The cache of a watch, once it has synced.
    pub(crate) fn watched(&self, scope: &Scope) -> Option<&Cache> {
        self.caches.get(scope).filter(|cache| cache.position().is_some())
    }

    pub(crate) fn open(&mut self, scope: Scope) {
        self.caches.entry(scope).or_default();
    }

    pub(crate) fn close(&mut self, scope: &Scope) {
        self.caches.remove(scope);
    }

    pub(crate) fn observe(&mut self, scope: &Scope, event: WatchEvent) -> Vec<Change> {
        self.caches.get_mut(scope).map(|cache| cache.observe(event)).unwrap_or_default()
    }

    /// The highest version that the cache of a kind has seen.
    pub(crate) fn newest_version(&self, kind: Kind) -> u64 {
        self.caches.get(&Scope::All(kind)).map_or(0, Cache::newest_version)
    }

    pub(crate) fn is_rewound_by(&self, scope: &Scope, event: &WatchEvent) -> bool {
        self.caches.get(scope).is_some_and(|cache| cache.is_rewound_by(event))
    }

    /// See [`Cache::is_contradicted_by`]. Only the caches of permanently watched kinds store
    /// replies.
    pub(crate) fn is_contradicted_by(&self, live: &Object, known: u64, was_absent: bool) -> bool {
        let cache = self.caches.get(&Scope::All(live.kind()));
        self.permanent.contains(&live.kind())
            && !has_disappeared(live)
            && cache.is_some_and(|cache| cache.is_contradicted_by(live, known, was_absent))
    }

    /// Stores an object that a request returned, if its kind is watched permanently.
    pub(crate) fn apply_reply(&mut self, object: Object) -> Option<Change> {
        if has_disappeared(&object) {
            return self.apply_absence(&object.reference(), object.uid());
        }
        self.permanent_cache(object.kind())?.apply_reply(object)
    }

    pub(crate) fn apply_absence(&mut self, object: &ObjectRef, uid: &str) -> Option<Change> {
        self.permanent_cache(object.kind)?.apply_absence(&object.name, uid)
    }

    fn permanent_cache(&mut self, kind: Kind) -> Option<&mut Cache> {
        self.caches.get_mut(&Scope::All(kind)).filter(|_| self.permanent.contains(&kind))
    }
}

/// Whether the reply shows an object that is gone: the patch that removes the last finalizer still
/// returns the object.
fn has_disappeared(object: &Object) -> bool {
    let metadata = object.metadata();
    metadata.deletion_timestamp.is_some() && metadata.finalizers.as_ref().is_none_or(Vec::is_empty)
}

impl Change {
    pub(crate) fn old<K: Typed>(&self) -> Option<&K> {
        self.old.as_ref()?.get().map(Arc::as_ref)
    }

    pub(crate) fn current<K: Typed>(&self) -> Option<&K> {
        self.new.as_ref()?.get().map(Arc::as_ref)
    }

    /// The object before and after, as far as it existed.
    pub(crate) fn versions<'a, K: Typed + 'a>(&'a self) -> impl Iterator<Item = &'a K> {
        self.old().into_iter().chain(self.current())
    }

    /// Whether the object was added or deleted, or has changed in these fields.
    pub(crate) fn differs<'a, K: Typed + 'a, T: PartialEq>(
        &'a self,
        fields: impl Fn(&'a K) -> T,
    ) -> bool {
        self.old().map(&fields) != self.current().map(&fields)
    }

    pub(crate) fn name(&self) -> &str {
        self.new.as_ref().or(self.old.as_ref()).map_or("", Object::name)
    }
}
