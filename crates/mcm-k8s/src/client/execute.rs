//! Sends the engine's requests, and decodes the responses.

use mcm_core::{ApiError, Cause, Object, Reply, Request};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::connection::Connection;
use super::error::RequestError;
use super::list::ListEnd;
use super::route::{ApiRequest, RbacVerb, Route};

#[derive(Deserialize)]
struct Envelope<'a> {
    kind: Option<&'a str>,
    #[serde(borrow)]
    status: Option<&'a RawValue>,
}

impl Connection {
    pub(crate) async fn execute(&self, request: &Request) -> Result<Reply, ApiError> {
        self.execute_sharing(request, |object| object, drop).await
    }

    /// `share` may replace each listed object by an equal one from the cache, to save memory.
    /// `keep` gets a list's end, from which a watch can go on.
    pub(crate) async fn execute_sharing(
        &self,
        request: &Request,
        share: impl Fn(Object) -> Object,
        keep: impl FnOnce(ListEnd),
    ) -> Result<Reply, ApiError> {
        let operation = operation_for(request, self.namespace());
        let reply = match request {
            Request::List(scope) => self.list(scope, share).await.map(|(objects, watcher)| {
                keep(ListEnd { scope: scope.clone(), objects: objects.clone(), watcher });
                Reply::List(objects)
            }),
            _ => {
                self.send(&operation).await.and_then(|body| self.reply(request, &operation, &body))
            }
        };
        reply.map_err(|error| {
            // Conflicts, missing objects and throttling are routine, and not logged.
            if matches!(error.cause(&operation.route), Cause::Rejected | Cause::InDoubt) {
                self.log_error(&error);
            }
            error.into_api_error(&operation.route)
        })
    }

    fn reply(
        &self,
        request: &Request,
        operation: &ApiRequest,
        body: &[u8],
    ) -> Result<Reply, RequestError> {
        let attempt = || self.attempt(operation);
        let json =
            str::from_utf8(body).map_err(|error| RequestError::broken(&attempt(), &error))?;
        let removes = matches!(request, Request::Delete { .. } | Request::Evict { .. });
        if removes {
            let envelope: Envelope =
                serde_json::from_str(json).map_err(|e| RequestError::unreadable(&attempt(), &e))?;
            match (envelope.kind, envelope.status.map(RawValue::get)) {
                (Some("Status"), Some("\"Success\"")) => return Ok(Reply::Done),
                (Some("Status"), _) => return Err(RequestError::streamed(&attempt(), json)),
                _ => {}
            }
        }
        let object = Object::decode(request.kind(), json);
        let object = object.map_err(|error| RequestError::broken(&attempt(), &error))?;
        Ok(if removes && !outlives_deletion(&object) { Reply::Done } else { Reply::Object(object) })
    }
}

/// For some kinds the response to a deletion is the object even though it is gone, so only its
/// metadata tells whether it still exists.
fn outlives_deletion(object: &Object) -> bool {
    let metadata = object.metadata();
    metadata.finalizers.as_ref().is_some_and(|finalizers| !finalizers.is_empty())
        || metadata.deletion_grace_period_seconds.is_some_and(|seconds| seconds > 0)
}

fn operation_for(request: &Request, namespace: &str) -> ApiRequest {
    let (verb, route, body) = match request {
        Request::List(scope) => return ApiRequest::on_scope(RbacVerb::List, scope, namespace),
        Request::Get(object) => return ApiRequest::new(RbacVerb::Get, Route::object(object)),
        Request::Create { object, body } => {
            (RbacVerb::Create, Route::collection(object.kind.resource(), &object.namespace), body)
        }
        Request::Patch { object, status, body } => {
            let route = Route::object(object);
            (RbacVerb::Patch, if *status { route.subresource("status") } else { route }, body)
        }
        Request::Delete { object, body } => (RbacVerb::Delete, Route::object(object), body),
        Request::Evict { object, body } => {
            (RbacVerb::Create, Route::object(object).subresource("eviction"), body)
        }
    };
    ApiRequest::new(verb, route).with_body(body)
}

#[cfg(test)]
mod tests;
