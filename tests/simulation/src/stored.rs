//! One stored version of an object. The oracle reads its JSON, and shares no code with the engines.

use jiff::Timestamp;
use mcm_api::keys::{annotation, label, node_condition, taint};
use mcm_core::Object;
use serde_json::Value;

use crate::clock::{Clock, Millis};
use crate::cloud::plain_id;
use crate::store::Moment;

/// The label that counts how often a pod has come back to its Node.
pub(crate) const RETURNS: &str = "returns";
pub(crate) const DEADLOCK: &str = "KernelDeadlock";

pub(crate) struct Stored {
    pub(crate) json: Value,
    /// The JSON, decoded once for all watches and replies.
    pub(crate) object: Object,
    /// The revision that created the object.
    pub(crate) created_in: u64,
    pub(crate) past: DerivedFacts,
    /// The provider ID in its [plain](plain_id) spelling.
    provider_id: String,
}

pub(crate) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub(crate) fn parse_time(text: &str) -> Option<Millis> {
    text.parse().ok().map(Timestamp::as_millisecond)
}

fn time(value: &Value) -> Option<Millis> {
    parse_time(value.as_str()?)
}

pub(crate) fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

impl Stored {
    pub(crate) fn new(json: Value, object: Object, created_in: u64) -> Self {
        let provider_id = plain_id(text(&json["spec"]["providerID"]));
        Self { json, object, created_in, past: DerivedFacts::default(), provider_id }
    }

    pub(crate) fn name(&self) -> &str {
        self.object.metadata().name.as_deref().unwrap_or_default()
    }

    pub(crate) fn uid(&self) -> &str {
        self.object.metadata().uid.as_deref().unwrap_or_default()
    }

    pub(crate) fn label(&self, key: &str) -> Option<&str> {
        self.object.label(key)
    }

    pub(crate) fn annotation(&self, key: &str) -> Option<&str> {
        self.object.annotation(key)
    }

    pub(crate) fn is_deleting(&self) -> bool {
        self.object.metadata().deletion_timestamp.is_some()
    }

    pub(crate) fn has_finalizers(&self) -> bool {
        self.object.metadata().finalizers.as_ref().is_some_and(|all| !all.is_empty())
    }

    /// The name and UID of the object's controller.
    pub(crate) fn owner(&self) -> Option<(&str, &str)> {
        let mut owners = self.object.metadata().owner_references.iter().flatten();
        let owner = owners.find(|owner| owner.controller == Some(true))?;
        Some((&owner.name, &owner.uid))
    }

    pub(crate) fn is_owned_by(&self, owner: &Self) -> bool {
        self.owner().is_some_and(|(_, uid)| uid == owner.uid())
    }

    pub(crate) fn replicas(&self) -> i64 {
        self.past.replicas
    }

    pub(crate) fn is_paused(&self) -> bool {
        self.json["spec"]["paused"] == true
    }

    /// The deployment that a set or a Machine was made for.
    pub(crate) fn pool(&self) -> &str {
        self.name().split('-').next().unwrap_or_default()
    }

    pub(crate) fn is_forced(&self) -> bool {
        self.label(label::FORCE_DELETION) == Some("True")
    }

    pub(crate) fn has_hook(&self, prefix: &str) -> bool {
        let mut keys = self.object.metadata().annotations.iter().flatten().map(|(key, _)| key);
        !self.is_forced() && keys.any(|key| key.starts_with(prefix))
    }

    /// Whether the Machine has upstream's hook, which the force label does not lift.
    pub(crate) fn has_instance_hook(&self) -> bool {
        let mut keys = self.object.metadata().annotations.iter().flatten().map(|(key, _)| key);
        keys.any(|key| key.starts_with(annotation::SUSPEND_INSTANCE_DELETION_PREFIX))
    }

    pub(crate) fn provider_id(&self) -> &str {
        &self.provider_id
    }

    pub(crate) fn phase(&self) -> &str {
        text(&self.json["status"]["currentStatus"]["phase"])
    }

    pub(crate) fn created(&self) -> Option<Millis> {
        time(&self.json["metadata"]["creationTimestamp"])
    }

    pub(crate) fn phase_since(&self) -> Option<Millis> {
        time(&self.json["status"]["currentStatus"]["lastUpdateTime"])
    }

    pub(crate) fn expiry(&self) -> Option<Millis> {
        time(&self.json["status"]["currentStatus"]["preserveExpiryTime"])
    }

    pub(crate) fn is_failed(&self) -> bool {
        self.phase() == "Failed"
    }

    pub(crate) fn is_unhealthy(&self) -> bool {
        matches!(self.phase(), "Failed" | "Unknown" | "InPlaceUpdateFailed")
    }

    /// Compares the creation timestamps, whose order a step back of the clock can reverse.
    pub(crate) fn predates(&self, other: &Self) -> bool {
        self.created() < other.created()
    }

    pub(crate) fn is_in_creation(&self) -> bool {
        matches!(self.phase(), "" | "Pending" | "CrashLoopBackOff")
    }

    pub(crate) fn is_retained(&self) -> bool {
        self.label(label::RETAINED_FROM).is_some()
    }

    /// The deployment under whose cap a Machine counts that is retained, or about to be.
    pub(crate) fn retained_for(&self) -> Option<&str> {
        self.label(label::RETAINED_FROM).or(self.annotation(annotation::LEAVING_FOR_RETENTION))
    }

    /// Whether a Machine counts as a replica of its set.
    pub(crate) fn is_live(&self) -> bool {
        let is_forced = self.label(label::FORCE_DELETION).is_some();
        !self.is_deleting() && (self.retained_for().is_none() || is_forced)
    }

    /// Whether a Machine counts as a replica, and is no stand-in.
    pub(crate) fn is_replica(&self, moment: Moment<'_>) -> bool {
        self.is_live() && moment.original_of(self).is_none()
    }

    pub(crate) fn is_running(&self) -> bool {
        self.phase() == "Running" && !self.is_deleting()
    }

    /// Why a Machine's planned replacement has begun.
    pub(crate) fn planned_cause(&self) -> Option<&str> {
        self.annotation(annotation::PLANNED_REPLACEMENT)?.split(',').next()
    }

    pub(crate) fn awaits_stand_in(&self) -> bool {
        let planned = self.annotation(annotation::PLANNED_REPLACEMENT);
        planned.is_some_and(|mark| !mark.contains(',')) || self.is_waiting_in_silence()
    }

    pub(crate) fn is_waiting_in_silence(&self) -> bool {
        self.annotation(annotation::AWAITING_STAND_IN).is_some() && !self.is_running()
    }

    /// The version of a set's or deployment's template.
    pub(crate) fn template_version(&self) -> Option<&str> {
        self.json["spec"]["template"]["metadata"]["annotations"]["version"].as_str()
    }

    pub(crate) fn awaits_retention(&self) -> bool {
        self.is_failed() && self.annotation(annotation::AWAITING_RETENTION).is_some()
    }

    fn condition(&self, type_: &str) -> &Value {
        let mut conditions = items(&self.json["status"]["conditions"]).iter();
        conditions.find(|condition| condition["type"] == type_).unwrap_or(&Value::Null)
    }

    /// The status of a Node's `Ready` condition, or of a Machine's copy of it.
    pub(crate) fn readiness(&self) -> &str {
        text(&self.condition("Ready")["status"])
    }

    /// When a Machine says that its Node's condition was first seen.
    pub(crate) fn seen_since(&self, type_: &str) -> Option<Millis> {
        time(&self.condition(&format!("HealthTimeout.{type_}"))["lastTransitionTime"])
    }

    pub(crate) fn is_deadlocked(&self) -> bool {
        self.condition(DEADLOCK)["status"] == "True"
    }

    pub(crate) fn taints(&self) -> impl Iterator<Item = &str> {
        items(&self.json["spec"]["taints"]).iter().map(|taint| text(&taint["key"]))
    }

    pub(crate) fn is_cordoned(&self) -> bool {
        self.json["spec"]["unschedulable"] == true
    }

    /// The Machine for which a Node's VM was made. The controllers never read this field.
    pub(crate) fn made_for(&self) -> &str {
        text(&self.json["status"]["nodeInfo"]["machineID"])
    }

    /// How far a Node's update in place has come.
    pub(crate) fn update_stage(&self) -> &str {
        text(&self.condition(node_condition::IN_PLACE_UPDATE)["reason"])
    }

    /// The Node that a pod or a VolumeAttachment is bound to.
    pub(crate) fn node_name(&self) -> &str {
        text(&self.json["spec"]["nodeName"])
    }

    /// The volume of a VolumeAttachment.
    pub(crate) fn volume(&self) -> &str {
        text(&self.json["spec"]["source"]["persistentVolumeName"])
    }

    pub(crate) fn is_finished(&self) -> bool {
        self.json["status"]["phase"] == "Succeeded"
    }

    pub(crate) fn is_of_daemon_set(&self) -> bool {
        self.json["metadata"]["ownerReferences"][0]["kind"] == "DaemonSet"
    }

    /// Whether the pod is workload that would be lost with its VM.
    pub(crate) fn is_workload(&self) -> bool {
        !self.is_finished() && !self.is_of_daemon_set()
    }

    fn drain_rule(&self) -> Option<&str> {
        let annotated = self.json["metadata"]["annotations"][annotation::DRAIN].as_str();
        annotated.or(self.label(label::CLUSTER_API_DRAIN))
    }

    pub(crate) fn is_skipped(&self) -> bool {
        self.drain_rule() == Some("skip")
    }

    /// Whether a drain must wait for the pod to complete.
    pub(crate) fn is_job(&self) -> bool {
        self.drain_rule() == Some("wait-completed")
    }

    pub(crate) fn has_invalid_rule(&self) -> bool {
        self.drain_rule().is_some() && !self.is_skipped() && !self.is_job()
    }

    /// Pods with a lower wave leave first.
    pub(crate) fn wave(&self) -> i64 {
        let order = text(&self.json["metadata"]["annotations"][annotation::DRAIN_ORDER]).parse();
        order.unwrap_or(if self.json["spec"]["priorityClassName"].is_null() { 0 } else { i64::MAX })
    }

    pub(crate) fn tolerates_everything(&self) -> bool {
        !self.json["spec"]["tolerations"].is_null()
    }

    pub(crate) fn returns(&self) -> u32 {
        self.label(RETURNS).and_then(|count| count.parse().ok()).unwrap_or(0)
    }
}

/// What is true of an object because of its earlier versions, whatever its timestamps say.
/// Each version has its own copy, so a restore of etcd rolls these facts back too.
#[derive(Clone, Copy, Default)]
pub(crate) struct DerivedFacts {
    /// The Machine has been a working member of the cluster.
    pub(crate) joined: bool,
    /// An earlier object had the same name.
    pub(crate) has_predecessor: bool,
    /// The size that a set or deployment is meant to have.
    pub(crate) replicas: i64,
    /// Since when the Node has not been ready, on the apparent clock.
    pub(crate) not_ready_since: Option<Millis>,
    /// Since when the Node has had `KernelDeadlock`, on the apparent clock.
    pub(crate) deadlocked_since: Option<Millis>,
    /// Since when load balancers have left the Node out, on the apparent clock.
    pub(crate) excluded_since: Option<Millis>,
    /// The revision and the wall time at which the Node was closed to new pods.
    pub(crate) unschedulable_since: Option<(u64, Millis)>,
}

impl DerivedFacts {
    pub(crate) fn followed_by(self, new: &Stored, revision: u64, clock: &Clock) -> Self {
        let is_autoscaled = new.annotation(annotation::GROUP_MAX_SIZE).is_some();
        let is_unschedulable = new.is_cordoned() || new.taints().any(|key| key == taint::PRESERVED);
        Self {
            has_predecessor: self.has_predecessor,
            joined: self.joined
                || new.phase() == "Running"
                || new.annotation(annotation::JOIN_DURATION).is_some(),
            replicas: match new.json["spec"]["replicas"].as_i64() {
                Some(count) => count,
                None if is_autoscaled => self.replicas,
                None => 0,
            },
            not_ready_since: (new.readiness() != "True")
                .then(|| self.not_ready_since.unwrap_or(clock.apparent())),
            deadlocked_since: new
                .is_deadlocked()
                .then(|| self.deadlocked_since.unwrap_or(clock.apparent())),
            excluded_since: new
                .label(label::EXCLUDE_FROM_LOAD_BALANCERS)
                .map(|_| self.excluded_since.unwrap_or(clock.apparent())),
            unschedulable_since: is_unschedulable
                .then(|| self.unschedulable_since.unwrap_or((revision, clock.wall()))),
        }
    }
}
