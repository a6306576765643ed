//! Consistent lists, and the revision of etcd.

use kube::runtime::watcher::Event;
use mcm_core::{Kind, Object, Scope};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::connection::Connection;
use super::error::RequestError;
use super::route::{ApiRequest, RbacVerb, Route};
use super::watcher::{Decoded, Watcher, WatcherRequest};

/// No object can have this name, so a list that selects it is empty and costs one look-up.
const NO_SUCH_NAME: &str = "metadata.name=dummy_name";

#[derive(Deserialize)]
struct EmptyList {
    metadata: kube::core::watch::BookmarkMeta,
}

#[derive(Deserialize)]
struct RawList<'a> {
    metadata: kube::core::ListMeta,
    #[serde(borrow)]
    items: Vec<&'a RawValue>,
}

/// A watcher that has asked for its next watch.
pub(super) type PausedWatcher = (Watcher, WatcherRequest);

/// A finished list. A watch that starts from it needs no list of its own.
pub(crate) struct ListEnd {
    pub(crate) scope: Scope,
    pub(super) objects: Vec<Object>,
    pub(super) watcher: PausedWatcher,
}

/// Where a list or a revision is read from.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum RevisionSource {
    /// A consistent read.
    Etcd,
    /// The API server's cache, from which it serves watches.
    WatchCache,
}

impl RevisionSource {
    fn query(self) -> Option<(&'static str, &'static str)> {
        (self == Self::WatchCache).then_some(("resourceVersion", "0"))
    }
}

impl Connection {
    /// The version that a list of the scope would have now.
    pub(super) async fn revision(
        &self,
        scope: &Scope,
        source: RevisionSource,
    ) -> Result<String, RequestError> {
        let operation = ApiRequest::on_scope(RbacVerb::List, scope, self.namespace())
            .with_query([("fieldSelector", NO_SUCH_NAME)].into_iter().chain(source.query()));
        let body = self.send(&operation).await.map_err(|e| e.of_collection(&operation.route))?;
        let list: EmptyList = serde_json::from_slice(&body)
            .map_err(|error| RequestError::unreadable(&self.attempt(&operation), &error))?;
        Ok(list.metadata.resource_version)
    }

    /// What `read` makes of the JSON of each object in a namespace, or with "" in all of them.
    ///
    /// It asks for no pages, so it takes one request, whose whole answer is in memory for a moment.
    pub(crate) async fn list_at_once<T>(
        &self,
        kind: Kind,
        namespace: &str,
        source: RevisionSource,
        read: impl Fn(&str) -> T,
    ) -> Result<Vec<T>, RequestError> {
        let operation =
            ApiRequest::new(RbacVerb::List, Route::collection(kind.resource(), namespace))
                .with_query(source.query());
        let body = self.send(&operation).await.map_err(|e| e.of_collection(&operation.route))?;
        let list: RawList = serde_json::from_slice(&body)
            .map_err(|error| RequestError::unreadable(&self.attempt(&operation), &error))?;
        if list.metadata.continue_.is_some_and(|token| !token.is_empty()) {
            let why = "the answer is only a page, although no limit was asked for";
            return Err(RequestError::in_doubt(&self.attempt(&operation), why));
        }
        Ok(list.items.into_iter().map(|item| read(item.get())).collect())
    }

    /// Every object in the scope, and a watcher that would watch from the list's version.
    ///
    /// Objects pass through `keep` page by page. An item without usable metadata fails the list.
    pub(super) async fn list(
        &self,
        scope: &Scope,
        keep: impl Fn(Object) -> Object,
    ) -> Result<(Vec<Object>, PausedWatcher), RequestError> {
        let operation = || ApiRequest::on_scope(RbacVerb::List, scope, self.namespace());
        let attempt = self.attempt(&operation());
        let (mut objects, mut watcher) = (Vec::new(), Watcher::new(scope));
        loop {
            let collect = |event| {
                if let Event::InitApply(Decoded { object, .. }) = event {
                    objects.push(keep(object));
                }
            };
            let request = watcher.next_request(&attempt, collect).await?;
            if request.watch_version().is_some() {
                return Ok((objects, (watcher, request)));
            }
            let page = operation().with_query(request.query);
            let _ = request
                .body
                .send(self.send(&page).await.map_err(|e| e.of_collection(&page.route))?);
        }
    }
}

/// Whether one resource version is lower than another. Versions that are no numbers never are.
pub(crate) fn is_older(version: &str, than: &str) -> bool {
    matches!((version.parse::<u64>(), than.parse::<u64>()), (Ok(one), Ok(other)) if one < other)
}
