//! Connects the fake API server to the simulation's storage.

use mcm_core::{ApiError, Cause, Kind, Object, Reply, Request, Scope};
use mcm_fake_api_server::{FakeApiServer, ObjectRequest, StatusReason, StorageChange};

use crate::clock::Clock;
use crate::store::{VersionedStore, decode};

impl VersionedStore {
    pub(crate) fn list(&self, scope: &Scope) -> Vec<Object> {
        let objects = self.now().all(scope.kind()).map(|record| &record.object);
        objects.filter(|object| scope.covers(object)).cloned().collect()
    }

    /// Serves a controller's request.
    pub(crate) fn handle(&mut self, request: &Request, clock: &Clock) -> Result<Reply, ApiError> {
        let (object, request) = match request {
            Request::List(scope) => return Ok(Reply::List(self.list(scope))),
            Request::Get(object) => (object, ObjectRequest::Get),
            Request::Create { object, body } => (object, ObjectRequest::Create(body)),
            Request::Patch { object, status: false, body } => (object, ObjectRequest::Patch(body)),
            Request::Patch { object, body, .. } => (object, ObjectRequest::PatchStatus(body)),
            Request::Delete { object, body } => (object, ObjectRequest::Delete(body)),
            Request::Evict { object, body } => (object, ObjectRequest::Evict(body)),
        };
        self.serve(object.kind, &object.name, request, clock)
    }

    pub(crate) fn serve(
        &mut self,
        kind: Kind,
        name: &str,
        request: ObjectRequest<'_>,
        clock: &Clock,
    ) -> Result<Reply, ApiError> {
        let old = self.now().get(kind, name);
        let server = FakeApiServer {
            stored: old.map(|old| &old.json),
            kind: format!("{kind:?}"),
            now: clock.timestamp(),
            next_uid: self.revision + 1,
        };
        let object = match server.handle(request).map_err(api_error)? {
            StorageChange::None => old.map(|old| old.object.clone()),
            StorageChange::Store(json) => Some(self.commit(kind, json, false, clock)?),
            StorageChange::Remove(json) => {
                let is_deletion = matches!(request, ObjectRequest::Delete(_));
                let last = (!is_deletion).then(|| decode(kind, &json)).transpose()?;
                self.commit(kind, json, true, clock)?;
                last
            }
        };
        let is_eviction = matches!(request, ObjectRequest::Evict(_));
        Ok(object.filter(|_| !is_eviction).map_or(Reply::Done, Reply::Object))
    }
}

fn api_error(reason: StatusReason) -> ApiError {
    let cause = match reason {
        StatusReason::NotFound => Cause::NotFound,
        StatusReason::AlreadyExists => Cause::AlreadyExists,
        StatusReason::Conflict => Cause::Conflict,
        StatusReason::Invalid(_) => Cause::Rejected,
    };
    ApiError::new(cause, reason.to_string())
}
