//! A consistent list, page by page.

use mcm_core::{Object, Scope};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::connection::Connection;
use super::error::RequestError;
use super::route::{ApiRequest, RbacVerb};

/// A page is held whole while it is read.
const PAGE_SIZE: u32 = 100;
/// No object can have this name, so a list that selects it is empty and costs one look-up.
const NO_SUCH_NAME: &str = "metadata.name=dummy_name";

#[derive(Deserialize)]
struct Page<'a> {
    metadata: PageMeta,
    /// May be null, and must not be missing: that would be some other kind of answer.
    #[serde(borrow, deserialize_with = "Option::deserialize")]
    items: Option<Vec<&'a RawValue>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct PageMeta {
    resource_version: String,
    r#continue: Option<String>,
}

/// Who is asked for the revision.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum RevisionSource {
    /// A consistent read.
    Etcd,
    /// The API server's cache, from which it serves watches.
    WatchCache,
}

impl Connection {
    /// The version that a list of the scope would have now.
    pub(super) async fn revision(
        &self,
        scope: &Scope,
        source: RevisionSource,
    ) -> Result<String, RequestError> {
        let mut operation = ApiRequest::on_scope(RbacVerb::List, scope, self.namespace())
            .with_parameter("fieldSelector", NO_SUCH_NAME);
        if source == RevisionSource::WatchCache {
            operation = operation.with_parameter("resourceVersion", 0);
        }
        let body = self.send(&operation).await.map_err(|f| f.of_collection(&operation.route))?;
        let page: Page = serde_json::from_slice(&body)
            .map_err(|error| RequestError::unreadable(self.attempt(&operation), &error))?;
        Ok(page.metadata.resource_version)
    }

    /// Every object in the scope, and the list's version. One undecodable item fails the whole.
    ///
    /// Each object passes through `keep` as soon as it is read.
    pub(super) async fn list(
        &self,
        scope: &Scope,
        keep: impl Fn(Object) -> Object,
    ) -> Result<(Vec<Object>, String), RequestError> {
        let mut objects = Vec::new();
        let mut next_page = None;
        loop {
            let mut operation = ApiRequest::on_scope(RbacVerb::List, scope, self.namespace())
                .with_parameter("limit", PAGE_SIZE);
            if let Some(token) = next_page {
                operation = operation.with_parameter("continue", token);
            }
            let body =
                self.send(&operation).await.map_err(|f| f.of_collection(&operation.route))?;
            let page: Page = serde_json::from_slice(&body)
                .map_err(|error| RequestError::unreadable(self.attempt(&operation), &error))?;
            for item in page.items.into_iter().flatten() {
                let object = Object::decode(scope.kind(), item.get());
                let object =
                    object.map_err(|e| RequestError::broken(self.attempt(&operation), &e))?;
                objects.push(keep(object));
            }
            next_page = page.metadata.r#continue.filter(|token| !token.is_empty());
            if next_page.is_none() {
                return Ok((objects, page.metadata.resource_version));
            }
        }
    }
}

/// Whether one resource version is lower than another. Versions that are no numbers never are.
pub(crate) fn is_older(version: &str, than: &str) -> bool {
    matches!((version.parse::<u64>(), than.parse::<u64>()), (Ok(one), Ok(other)) if one < other)
}
