//! The objects behind the fake API server, and their watch events.

use std::collections::BTreeMap;

use jiff::Timestamp;
use mcm_fake_api_server::{FakeApiServer, ObjectRequest, StatusReason, StorageChange};
use serde_json::{Value, json};

use crate::{ApiError, Cause, Kind, Object, ObjectRef, Reply, Request, Scope, WatchEvent};

#[derive(Clone, Default)]
pub(crate) struct FakeCluster {
    pub(super) objects: BTreeMap<ObjectRef, Value>,
    /// Watch events that no engine has seen yet.
    pub(super) backlog: Vec<(Kind, WatchEvent)>,
    version: u64,
}

fn decode(kind: Kind, value: &Value) -> Object {
    Object::decode(kind, &value.to_string()).unwrap()
}

impl FakeCluster {
    pub(super) fn list(&self, scope: &Scope) -> Vec<Object> {
        let of_kind = self.objects.iter().filter(|(object, _)| object.kind == scope.kind());
        of_kind.map(|(o, value)| decode(o.kind, value)).filter(|o| scope.covers(o)).collect()
    }

    pub(super) fn listed(&self, scope: &Scope) -> WatchEvent {
        WatchEvent::Listed { objects: self.list(scope), version: self.version.to_string() }
    }

    pub(super) fn handle(&mut self, request: &Request, now: Timestamp) -> Result<Reply, ApiError> {
        let (object, request) = match request {
            Request::List(scope) => return Ok(Reply::List(self.list(scope))),
            Request::Get(object) => (object, ObjectRequest::Get),
            Request::Create { object, body } => (object, ObjectRequest::Create(body)),
            Request::Patch { object, status: false, body } => (object, ObjectRequest::Patch(body)),
            Request::Patch { object, body, .. } => (object, ObjectRequest::PatchStatus(body)),
            Request::Delete { object, body } => (object, ObjectRequest::Delete(body)),
            Request::Evict { object, body } => (object, ObjectRequest::Evict(body)),
        };
        let change = self.server(object, now).handle(request).map_err(|reason| {
            let cause = match reason {
                StatusReason::NotFound => Cause::NotFound,
                StatusReason::AlreadyExists => Cause::AlreadyExists,
                StatusReason::Conflict => Cause::Conflict,
                StatusReason::Invalid(_) => Cause::Rejected,
            };
            ApiError::new(cause, reason.to_string())
        })?;
        Ok(match (request, self.commit(object, change)) {
            (ObjectRequest::Evict(_), _) => Reply::Done,
            (ObjectRequest::Delete(_), _) if !self.objects.contains_key(object) => Reply::Done,
            (_, reply) => Reply::Object(reply),
        })
    }

    pub(super) fn server(&self, object: &ObjectRef, now: Timestamp) -> FakeApiServer<'_> {
        let (stored, kind) = (self.objects.get(object), format!("{:?}", object.kind));
        FakeApiServer { stored, kind, now, next_uid: self.version + 1 }
    }

    /// Returns the object as the reply has it.
    pub(super) fn commit(&mut self, object: &ObjectRef, change: StorageChange) -> Object {
        let kind = object.kind;
        let mut with_next_version = |mut value: Value| {
            self.version += 1;
            value["metadata"]["resourceVersion"] = json!(self.version.to_string());
            value
        };
        match change {
            StorageChange::None => {}
            StorageChange::Store(value) => {
                let value = with_next_version(value);
                self.backlog.push((kind, WatchEvent::Applied(decode(kind, &value))));
                self.objects.insert(object.clone(), value);
            }
            StorageChange::Remove(last) => {
                let event = WatchEvent::Deleted(decode(kind, &with_next_version(last.clone())));
                self.backlog.push((kind, event));
                self.objects.remove(object);
                return decode(kind, &last);
            }
        }
        decode(kind, &self.objects[object])
    }
}
