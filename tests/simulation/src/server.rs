//! What an API server makes of a request: preconditions, finalizers, generations and subresources.

use std::rc::Rc;

use mcm_core::{ApiError, Cause, Kind, Object, Reply, Request, Scope};
use serde_json::{Value, json};

use crate::clock::Clock;
use crate::record::{Record, items, text};
use crate::store::{Store, decode};

pub(crate) const NAMESPACE: &str = "shoot";

type Outcome = Result<Reply, ApiError>;

pub(crate) struct Server<'a> {
    pub(crate) store: &'a mut Store,
    pub(crate) clock: &'a Clock,
}

pub(crate) fn list(store: &Store, scope: &Scope) -> Vec<Object> {
    let objects = store.now().all(scope.kind()).map(|record| &record.object);
    objects.filter(|object| scope.covers(object)).cloned().collect()
}

impl Server<'_> {
    pub(crate) fn handle(&mut self, request: &Request) -> Outcome {
        match request {
            Request::List(scope) => Ok(Reply::List(list(self.store, scope))),
            Request::Get(object) => {
                Ok(reply(&*self.find(object.kind, &object.name, &Value::Null)?))
            }
            Request::Create { object, body } => {
                let mut json = body.clone();
                json.as_object_mut().and_then(|members| members.remove("status"));
                self.create(object.kind, json)
            }
            Request::Patch { object, status, body } => {
                if body.get(if *status { "spec" } else { "status" }).is_some() {
                    return Err(ApiError::new(Cause::Rejected, "sent to the wrong subresource"));
                }
                self.patch(object.kind, &object.name, body)
            }
            Request::Delete { object, body } => self.delete(object.kind, &object.name, body),
            Request::Evict { object, body } => {
                self.delete(object.kind, &object.name, &body["deleteOptions"]).map(|_| Reply::Done)
            }
            _ => Err(ApiError::new(Cause::Rejected, "the simulation does not know this request")),
        }
    }

    pub(crate) fn create(&mut self, kind: Kind, mut json: Value) -> Outcome {
        if self.store.now().get(kind, text(&json["metadata"]["name"])).is_some() {
            return Err(ApiError::new(Cause::AlreadyExists, "it exists"));
        }
        let born = self.store.revision + 1;
        let metadata = &mut json["metadata"];
        metadata["uid"] = format!("uid-{born}").into();
        metadata["creationTimestamp"] = self.clock.stamp().into();
        metadata["generation"] = 1.into();
        drop_empty_members(&mut json);
        Ok(reply(&*self.store.commit(kind, json, born, false, self.clock)?))
    }

    pub(crate) fn patch(&mut self, kind: Kind, name: &str, patch: &Value) -> Outcome {
        let old = self.find(kind, name, &patch["metadata"])?;
        let mut json = old.json.clone();
        json_patch::merge(&mut json, patch);
        drop_empty_members(&mut json);
        if json == old.json {
            return Ok(reply(&old));
        }
        let mut labels = patch["metadata"]["labels"].as_object().into_iter().flatten();
        if labels.any(|(_, value)| text(value).len() > 63) {
            return Err(ApiError::new(Cause::Rejected, "a label value is too long"));
        }
        if old.is_deleting() && kind != Kind::Pod {
            let [before, after] = [&old.json, &json].map(|j| items(&j["metadata"]["finalizers"]));
            if after.iter().any(|finalizer| !before.contains(finalizer)) {
                return Err(ApiError::new(Cause::Rejected, "no new finalizers can be added"));
            }
            if after.is_empty() {
                // The reply to the last write still has the version that it replaced.
                let last = decode(kind, &json)?;
                self.store.commit(kind, json, old.born, true, self.clock)?;
                return Ok(Reply::Object(last));
            }
        }
        if patch.get("spec").is_some() && json["spec"] != old.json["spec"] {
            raise_generation(&mut json);
        }
        Ok(reply(&*self.store.commit(kind, json, old.born, false, self.clock)?))
    }

    /// A pod stays until its kubelet ends it, unless the options allow no grace period.
    pub(crate) fn delete(&mut self, kind: Kind, name: &str, options: &Value) -> Outcome {
        let old = self.find(kind, name, &options["preconditions"])?;
        let stays =
            old.has_finalizers() || (kind == Kind::Pod && options["gracePeriodSeconds"] != 0);
        if stays && old.is_deleting() {
            return Ok(reply(&old));
        }
        let mut json = old.json.clone();
        if stays {
            json["metadata"]["deletionTimestamp"] = self.clock.stamp().into();
            raise_generation(&mut json);
        }
        let new = self.store.commit(kind, json, old.born, !stays, self.clock)?;
        Ok(if stays { reply(&new) } else { Reply::Done })
    }

    fn find(&self, kind: Kind, name: &str, preconditions: &Value) -> Result<Rc<Record>, ApiError> {
        let found = self.store.now().get(kind, name);
        let record = found.ok_or_else(|| ApiError::new(Cause::NotFound, "not found"))?;
        let holds = |key| preconditions.get(key).is_none_or(|v| *v == record.json["metadata"][key]);
        if holds("uid") && holds("resourceVersion") {
            Ok(Rc::clone(record))
        } else {
            Err(ApiError::new(Cause::Conflict, "the object has been modified"))
        }
    }
}

fn reply(record: &Record) -> Reply {
    Reply::Object(record.object.clone())
}

fn raise_generation(json: &mut Value) {
    let generation = &mut json["metadata"]["generation"];
    *generation = json!(generation.as_i64().unwrap_or(0) + 1);
}

/// Go's encoding leaves out empty lists and maps of built-in types.
fn drop_empty_members(json: &mut Value) {
    let is_empty = |value: &Value| match value {
        Value::Array(list) => list.is_empty(),
        Value::Object(map) => map.is_empty(),
        _ => false,
    };
    if let Some(metadata) = json.get_mut("metadata").and_then(Value::as_object_mut) {
        metadata.retain(|_, value| !is_empty(value));
    }
    if let Some(spec) = json.get_mut("spec").and_then(Value::as_object_mut)
        && spec.get("taints").is_some_and(is_empty)
    {
        spec.remove("taints");
    }
}
