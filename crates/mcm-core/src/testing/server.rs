//! An API server in memory: versions, preconditions, finalizers and the status subresource.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::object::time::stamp;
use crate::{ApiError, Cause, Kind, Object, ObjectRef, Reply, Request, Scope, WatchEvent};

#[derive(Clone, Default)]
pub(crate) struct Server {
    pub(super) objects: BTreeMap<ObjectRef, Value>,
    /// Watch events that no engine has seen yet.
    pub(super) backlog: Vec<(Kind, WatchEvent)>,
    version: u64,
}

fn decode(kind: Kind, value: &Value) -> Object {
    Object::decode(kind, &value.to_string()).unwrap()
}

fn is_held(value: &Value) -> bool {
    value["metadata"]["finalizers"].as_array().is_some_and(|list| !list.is_empty())
}

impl Server {
    pub(super) fn list(&self, scope: &Scope) -> Vec<Object> {
        let of_kind = self.objects.iter().filter(|(object, _)| object.kind == scope.kind());
        of_kind.map(|(o, value)| decode(o.kind, value)).filter(|o| scope.covers(o)).collect()
    }

    pub(super) fn listed(&self, scope: &Scope) -> WatchEvent {
        WatchEvent::Listed { objects: self.list(scope), version: self.version.to_string() }
    }

    pub(super) fn handle(&mut self, request: &Request, now: Timestamp) -> Result<Reply, ApiError> {
        match request {
            Request::List(scope) => Ok(Reply::List(self.list(scope))),
            Request::Get(object) => {
                Ok(Reply::Object(decode(object.kind, &self.matching(object, &Value::Null)?)))
            }
            Request::Create { object, .. } if self.objects.contains_key(object) => {
                Err(ApiError::new(Cause::AlreadyExists, format!("{object} exists")))
            }
            Request::Create { object, body } => Ok(self.create(object, body.clone(), now)),
            Request::Patch { object, body, .. } => {
                let mut value = self.matching(object, &body["metadata"])?;
                json_patch::merge(&mut value, body);
                Ok(self.store(object, value))
            }
            Request::Delete { object, body } => {
                let value = self.matching(object, &body["preconditions"])?;
                Ok(self.delete(object, value, body["gracePeriodSeconds"] == 0, now))
            }
            Request::Evict { object, body } => {
                let value = self.matching(object, &body["deleteOptions"]["preconditions"])?;
                self.delete(object, value, false, now);
                Ok(Reply::Done)
            }
        }
    }

    fn matching(&self, object: &ObjectRef, preconditions: &Value) -> Result<Value, ApiError> {
        let missing = || ApiError::new(Cause::NotFound, format!("{object} not found"));
        let value = self.objects.get(object).ok_or_else(missing)?;
        let holds = |field| preconditions.get(field).is_none_or(|v| *v == value["metadata"][field]);
        if holds("uid") && holds("resourceVersion") {
            Ok(value.clone())
        } else {
            Err(ApiError::new(Cause::Conflict, format!("{object} has changed")))
        }
    }

    pub(super) fn create(&mut self, object: &ObjectRef, given: Value, now: Timestamp) -> Reply {
        let mut value = json!({"metadata": {
            "uid": format!("{}-{}", object.name, self.version + 1),
            "creationTimestamp": stamp(now),
            "generation": 1,
        }});
        if !object.namespace.is_empty() {
            value["metadata"]["namespace"] = json!(object.namespace);
        }
        json_patch::merge(&mut value, &given);
        self.store(object, value)
    }

    /// A pod stays for its grace period, until the test ends it.
    pub(super) fn delete(
        &mut self,
        object: &ObjectRef,
        mut value: Value,
        at_once: bool,
        now: Timestamp,
    ) -> Reply {
        if value["metadata"]["deletionTimestamp"].is_null() {
            value["metadata"]["deletionTimestamp"] = json!(stamp(now));
        }
        if object.kind == Kind::Pod && at_once {
            value["metadata"]["deletionGracePeriodSeconds"] = json!(0);
        }
        if is_held(&value) || (object.kind == Kind::Pod && !at_once) {
            return self.store(object, value);
        }
        self.remove(object);
        Reply::Done
    }

    pub(super) fn remove(&mut self, object: &ObjectRef) {
        let mut value = self.objects.remove(object).unwrap();
        self.version += 1;
        value["metadata"]["resourceVersion"] = json!(self.version.to_string());
        self.backlog.push((object.kind, WatchEvent::Deleted(decode(object.kind, &value))));
    }

    pub(super) fn store(&mut self, object: &ObjectRef, mut value: Value) -> Reply {
        let old = self.objects.get(object);
        let deleting = !value["metadata"]["deletionTimestamp"].is_null();
        if deleting && !is_held(&value) && object.kind != Kind::Pod {
            self.remove(object);
        } else if old != Some(&value) {
            if old.is_some_and(|old| old["spec"] != value["spec"]) {
                let generation = value["metadata"]["generation"].as_i64().unwrap();
                value["metadata"]["generation"] = json!(generation + 1);
            }
            self.version += 1;
            value["metadata"]["resourceVersion"] = json!(self.version.to_string());
            self.backlog.push((object.kind, WatchEvent::Applied(decode(object.kind, &value))));
            self.objects.insert(object.clone(), value.clone());
        }
        Reply::Object(decode(object.kind, &value))
    }
}
