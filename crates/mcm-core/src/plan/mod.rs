//! What a controller wants done next.

mod call;
mod flow;
mod metric;
mod notice;
pub(crate) mod permit;
pub(crate) mod redact;
mod request;

use jiff::Timestamp;
use serde_json::{Value, json};

pub use self::call::{Call, CallPurpose, CallReply, PlannedCall};
pub(crate) use self::flow::{CONTINUE, Flow, STOP, stop_if, together};
pub use self::metric::{Metric, MetricKind, Sample};
pub(crate) use self::metric::{catalog, condition_value};
pub use self::notice::{Event, Notice};
pub use self::permit::DeletionPermit;
pub(crate) use self::permit::NeedsApproval;
pub(crate) use self::request::Verb;
pub use self::request::{ApiError, Cause, Detail, Reply, Request};
use crate::object::{Kind, Meta, ObjectRef, Scope, Typed, patch};

/// The next things to do for one key.
///
/// The steps are independent of each other and may run at the same time. Once all are completed,
/// ask for the next plan; work on the key is over when a plan has no steps.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Plan {
    /// API requests. Report each to [`Engine::complete`](crate::Engine::complete).
    pub steps: Vec<Step>,
    /// A driver call. Start it without waiting, and report to [`Engine::complete_call`](crate::Engine::complete_call).
    pub call: Option<PlannedCall>,
    /// What to report now.
    pub notices: Vec<Notice>,
    /// When to plan again if nothing happens before.
    pub requeue: Option<Timestamp>,
    /// Watches to start.
    pub start_watches: Vec<Scope>,
    /// Watches to end, before any is started. One that is in both lists begins anew, with a list.
    pub stop_watches: Vec<Scope>,
    /// The watches that this key needs. The engine turns them into starts and stops.
    pub(crate) watches: Vec<Scope>,
    /// The caches that this key needs to be proven current, and since which plan.
    pub(crate) freshness_requests: Vec<(Kind, PlanNumber)>,
    /// The live reads so far are too old, even if this plan asks for more.
    pub(crate) discards_live_reads: bool,
}

impl Plan {
    /// Adds steps, and tells whether there were any.
    pub(crate) fn push(&mut self, steps: impl IntoIterator<Item = Step>) -> bool {
        let before = self.steps.len();
        self.steps.extend(steps);
        self.steps.len() > before
    }

    /// Adds steps, and stops the reconcile if there are any: later stages must see their result.
    pub(crate) fn stop_for(&mut self, steps: impl IntoIterator<Item = Step>) -> Flow {
        let before = self.steps.len();
        self.steps.extend(steps);
        stop_if(self.steps.len() > before)
    }

    pub(crate) fn call_driver(&mut self, purpose: CallPurpose, call: Call) {
        self.call = Some(PlannedCall { purpose, call });
    }

    /// The earliest wake-up wins.
    pub(crate) fn requeue_at(&mut self, time: Timestamp) {
        self.requeue = Some(self.requeue.map_or(time, |earlier| earlier.min(time)));
    }

    /// Reports a state. The engine drops repeats, so do this for as long as the state lasts.
    pub(crate) fn report(&mut self, event: Event) {
        self.notices.push(event.into());
    }

    /// Keeps a watch open until a plan of this key no longer asks for it. Its changes wake the key.
    pub(crate) fn watch(&mut self, scope: Scope) {
        self.watches.push(scope);
    }
}

/// One API request of a [`Plan`].
#[derive(Clone, Debug)]
pub struct Step {
    request: Request,
    disruption: Option<DisruptionReason>,
    pub(crate) on_success: Vec<Notice>,
    /// The UID and version of the object that the cache held when the step was planned.
    pub(crate) basis: Option<(String, u64)>,
    pub(crate) planned: PlanNumber,
    /// The highest version that the cache of its kind had seen then.
    pub(crate) newest_version: u64,
    /// How many signs of a restore of etcd the engine had seen then.
    pub(crate) epoch: u64,
}

impl Step {
    /// The request to send.
    pub fn request(&self) -> &Request {
        &self.request
    }

    /// Why the step takes a machine out of service, if it does.
    pub fn disruption(&self) -> Option<DisruptionReason> {
        self.disruption
    }

    pub(crate) fn because(self, reason: DisruptionReason) -> Self {
        Self { disruption: Some(reason), ..self }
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
        let planned = PlanNumber::default();
        Self {
            request,
            disruption: None,
            on_success: Vec::new(),
            basis: None,
            planned,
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

    /// The object needs its name and namespace.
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

/// These types have only string keys, so serialising them cannot fail.
fn to_json<K: Typed>(object: &K) -> Value {
    serde_json::to_value(object).unwrap_or_default()
}

/// Counts the engine's plans. Unlike the wall clock, it never goes back.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct PlanNumber(pub(crate) u64);

/// Why a machine is taken out of service.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum DisruptionReason {
    /// Its template is no longer its deployment's.
    Rollout,
    /// Its set has more machines than replicas.
    ScaleDown,
    /// The cluster autoscaler has marked it.
    Autoscaler,
    /// It has failed its health check.
    Unhealthy,
    /// The cloud no longer has its VM.
    VmVanished,
    /// It never joined the cluster.
    CreationFailed,
    /// An operator has asked for it through the plugin.
    Requested,
    /// Its Node was deleted.
    NodeDeleted,
    /// Its set or deployment is being deleted or, if it is retained, hibernated.
    OwnerDeleted,
}
