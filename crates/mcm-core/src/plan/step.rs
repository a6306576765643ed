//! One API request of a plan, with the preconditions that make it safe on a stale cache.

use serde_json::{Value, json};

use super::{DisruptionReason, Notice, PlanNumber, Request};
use crate::object::{Object, ObjectRef, Scope, Typed, patch};

/// One API request of a [`Plan`](super::Plan).
#[derive(Clone, Debug)]
pub struct Step {
    request: Request,
    disruption: Option<DisruptionReason>,
    /// A write that should come first. The engine sends it in place of this step, and the next
    /// reconcile decides again, with the same live reads.
    pub(crate) preparation: Option<Box<Step>>,
    /// The step in whose place this one is sent.
    pub(crate) prepares: Option<Box<Step>>,
    /// The step is a write by which a cache is proven current.
    pub(crate) is_marker: bool,
    pub(crate) on_success: Vec<Notice>,
    /// The UID and version of the object that the cache held when the step was planned.
    pub(crate) basis: Option<(String, u64)>,
    pub(crate) planned: PlanNumber,
    /// The highest resource version that the cache of this kind had seen when the step was planned.
    pub(crate) newest_version: u64,
    /// How many signs of a restore of etcd the engine had seen when the step was planned.
    pub(crate) epoch: u64,
}

impl Step {
    pub fn request(&self) -> &Request {
        &self.request
    }

    /// Why the step takes a machine out of service, if it does.
    pub fn disruption(&self) -> Option<DisruptionReason> {
        self.disruption
    }

    /// Whether a decision waits for this step: a read, or a write that proves a cache current.
    pub fn gathers_evidence(&self) -> bool {
        self.is_marker || self.request.is_read()
    }

    /// Whether this is a patch that has changed the object. One that changed nothing returns an old
    /// version, which proves nothing about a watch.
    pub(crate) fn has_changed(&self, reply: &Object) -> bool {
        matches!(self.request, Request::Patch { .. })
            && self.basis.as_ref().is_some_and(|(_, before)| *before < reply.version())
    }

    pub(crate) fn into_marker(self) -> Self {
        Self { is_marker: true, ..self }
    }

    pub(crate) fn because(self, reason: DisruptionReason) -> Self {
        Self { disruption: Some(reason), ..self }
    }

    pub(crate) fn prepared_by(self, write: Option<Self>) -> Self {
        Self { preparation: write.map(Box::new), ..self }
    }

    /// The step that this one prepares, or else this one. A dry run would never get that far.
    pub fn intended(&self) -> &Self {
        self.prepares.as_deref().unwrap_or(self)
    }

    /// Drops the resource version from a deletion's preconditions, for one that follows our own write.
    pub(crate) fn at_any_version(mut self) -> Self {
        if let Request::Delete { body, .. } = &mut self.request
            && let Some(Value::Object(preconditions)) = body.get_mut("preconditions")
        {
            preconditions.remove("resourceVersion");
        }
        self
    }

    fn new(request: Request) -> Self {
        Self {
            request,
            disruption: None,
            preparation: None,
            prepares: None,
            is_marker: false,
            on_success: Vec::new(),
            basis: None,
            planned: PlanNumber::default(),
            newest_version: 0,
            epoch: 0,
        }
    }

    /// Reports something if, and only if, the request succeeds.
    pub(crate) fn then(mut self, notice: impl Into<Notice>) -> Self {
        self.on_success.push(notice.into());
        self
    }

    pub(crate) fn then_all(self, notices: impl IntoIterator<Item: Into<Notice>>) -> Self {
        notices.into_iter().fold(self, Self::then)
    }

    pub(crate) fn get(object: ObjectRef) -> Self {
        Self::new(Request::Get(object))
    }

    pub(crate) fn list(scope: Scope) -> Self {
        Self::new(Request::List(scope))
    }

    /// Creates an object, which must have its name and namespace.
    pub(crate) fn create<K: Typed>(object: &K) -> Self {
        Self::create_as(ObjectRef::of(object), object)
    }

    pub(crate) fn create_as<K: Typed>(reference: ObjectRef, object: &K) -> Self {
        Self::new(Request::Create { object: reference, body: to_json(object) })
    }

    /// Writes what `edit` changes outside the status, if the object is still as we saw it.
    pub(crate) fn edit<K: Typed>(object: &K, edit: impl FnOnce(&mut K)) -> Option<Self> {
        Self::patch(object, edit, false)
    }

    /// Writes what `edit` changes in the status, if the object is still as we saw it.
    pub(crate) fn edit_status<K: Typed>(object: &K, edit: impl FnOnce(&mut K)) -> Option<Self> {
        Self::patch(object, edit, true)
    }

    fn patch<K: Typed>(before: &K, edit: impl FnOnce(&mut K), status: bool) -> Option<Self> {
        let mut after = before.clone();
        edit(&mut after);
        if after == *before {
            return None;
        }
        let mut changes = patch::difference(&to_json(before), &to_json(&after));
        changes.retain(|member, _| (member == "status") == status);
        if changes.is_empty() {
            return None;
        }
        if let Value::Object(metadata) = changes.entry("metadata").or_insert_with(|| json!({})) {
            metadata.insert("uid".to_owned(), json!(before.id()));
            metadata.insert("resourceVersion".to_owned(), json!(before.meta().resource_version));
        }
        let (object, body) = (ObjectRef::of(before), Value::Object(changes));
        Some(Self::new(Request::Patch { object, status, body }))
    }

    /// Deletes the object, and not a later one of the same name.
    pub(crate) fn delete<K: Typed>(object: &K) -> Self {
        Self::delete_as(ObjectRef::of(object), object.id())
    }

    pub(crate) fn delete_as(object: ObjectRef, uid: &str) -> Self {
        Self::new(Request::Delete { object, body: json!({ "preconditions": { "uid": uid } }) })
    }

    /// Deletes the object only if it is still as we saw it.
    pub(crate) fn delete_unchanged<K: Typed>(object: &K) -> Self {
        let version = &object.meta().resource_version;
        let body = json!({ "preconditions": { "uid": object.id(), "resourceVersion": version } });
        Self::new(Request::Delete { object: ObjectRef::of(object), body })
    }

    /// Deletes a pod without a grace period and regardless of disruption budgets.
    pub(crate) fn delete_at_once<K: Typed>(pod: &K) -> Self {
        let body = json!({ "gracePeriodSeconds": 0, "preconditions": { "uid": pod.id() } });
        Self::new(Request::Delete { object: ObjectRef::of(pod), body })
    }

    pub(crate) fn evict<K: Typed>(pod: &K) -> Self {
        let object = ObjectRef::of(pod);
        let body = json!({
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": { "name": object.name, "namespace": object.namespace },
            "deleteOptions": { "preconditions": { "uid": pod.id() } },
        });
        Self::new(Request::Evict { object, body })
    }
}

/// Kubernetes objects have only string keys, so serialising them cannot fail.
fn to_json<K: Typed>(object: &K) -> Value {
    serde_json::to_value(object).unwrap_or_default()
}
