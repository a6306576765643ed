//! Carries out the engine's requests.

use mcm_core::{ApiError, Cause, Object, Reply, Request};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::connection::Connection;
use super::failure::Failure;
use super::route::{Operation, Route, Verb};

#[derive(Deserialize)]
struct Envelope<'a> {
    kind: Option<&'a str>,
    #[serde(borrow)]
    status: Option<&'a RawValue>,
}

impl Connection {
    pub(crate) async fn carry_out(&self, request: &Request) -> Result<Reply, ApiError> {
        self.carry_out_sharing(request, |object| object).await
    }

    /// `share` may swap each listed object for an equal one that is in memory already.
    pub(crate) async fn carry_out_sharing(
        &self,
        request: &Request,
        share: impl Fn(Object) -> Object,
    ) -> Result<Reply, ApiError> {
        let Some(operation) = operation_for(request, self.namespace()) else {
            return Err(ApiError::new(Cause::Rejected, format!("there is no way to {request}")));
        };
        let reply = match request {
            Request::List(scope) => self.list(scope, share).await.map(|(all, _)| Reply::List(all)),
            _ => {
                self.send(&operation).await.and_then(|body| self.reply(request, &operation, &body))
            }
        };
        reply.map_err(|failure| {
            // The other causes are part of normal work.
            if matches!(failure.cause(&operation.route), Cause::Rejected | Cause::InDoubt) {
                self.complain(&failure);
            }
            failure.into_api_error(&operation.route)
        })
    }

    fn reply(
        &self,
        request: &Request,
        operation: &Operation,
        body: &[u8],
    ) -> Result<Reply, Failure> {
        let attempt = || self.attempt(operation);
        let json = str::from_utf8(body).map_err(|error| Failure::broken(attempt(), &error))?;
        let removes = matches!(request, Request::Delete { .. } | Request::Evict { .. });
        if removes {
            let envelope: Envelope =
                serde_json::from_str(json).map_err(|e| Failure::unreadable(attempt(), &e))?;
            match (envelope.kind, envelope.status.map(RawValue::get)) {
                (Some("Status"), Some("\"Success\"")) => return Ok(Reply::Done),
                (Some("Status"), _) => return Err(Failure::streamed(attempt(), json)),
                _ => {}
            }
        }
        let object = Object::decode(request.kind(), json);
        let object = object.map_err(|error| Failure::broken(attempt(), &error))?;
        Ok(if removes && !outlives_deletion(&object) { Reply::Done } else { Reply::Object(object) })
    }
}

/// For some kinds the answer to a deletion is the object even though it is gone.
fn outlives_deletion(object: &Object) -> bool {
    let metadata = object.metadata();
    metadata.finalizers.as_ref().is_some_and(|finalizers| !finalizers.is_empty())
        || metadata.deletion_grace_period_seconds.is_some_and(|seconds| seconds > 0)
}

fn operation_for(request: &Request, namespace: &str) -> Option<Operation> {
    let (verb, route, body) = match request {
        Request::List(scope) => return Some(Operation::on_scope(Verb::List, scope, namespace)),
        Request::Get(object) => return Some(Operation::new(Verb::Get, Route::object(object))),
        Request::Create { object, body } => {
            (Verb::Create, Route::collection(object.kind.resource(), &object.namespace), body)
        }
        Request::Patch { object, status: false, body } => {
            (Verb::Patch, Route::object(object), body)
        }
        Request::Patch { object, status: true, body } => {
            (Verb::Patch, Route::object(object).subresource("status"), body)
        }
        Request::Delete { object, body } => (Verb::Delete, Route::object(object), body),
        Request::Evict { object, body } => {
            (Verb::Create, Route::object(object).subresource("eviction"), body)
        }
        _ => return None,
    };
    Some(Operation::new(verb, route).with_body(body))
}

#[cfg(test)]
mod tests;
