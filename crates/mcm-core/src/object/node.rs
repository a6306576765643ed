//! A Node, with only the fields that a controller reads or writes.
//!
//! Its JSON form serves to work out patches. That always has its maps, even empty ones: a patch that
//! removed a whole map would take the entries along that a cache has dropped.

use k8s_openapi::api::core::v1 as api;
use k8s_openapi::api::core::v1::{AttachedVolume, Taint};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time};
use serde::{Deserialize, Serialize};
use serde_with::{DefaultOnNull, serde_as, skip_serializing_none};

use super::decode::lean::{self, LeanMetadata};
use super::{Meta, SharedText, TextMap, field_managers};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, kube::Resource)]
#[resource(inherit = api::Node)]
#[serde(from = "ReadNode", into = "WrittenNode")]
pub(crate) struct Node {
    /// Without the labels and annotations.
    pub(crate) metadata: ObjectMeta,
    pub(crate) labels: TextMap,
    pub(crate) annotations: TextMap,
    /// Someone else manages the annotation of our hold too. See [`field_managers`].
    pub(super) shares_hold: bool,
    pub(crate) spec: CachedNodeSpec,
    pub(crate) status: CachedNodeStatus,
}

#[serde_as]
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct CachedNodeSpec {
    #[serde(rename = "providerID")]
    pub(crate) provider_id: Option<SharedText>,
    #[serde_as(deserialize_as = "DefaultOnNull")]
    pub(crate) taints: Vec<Taint>,
    pub(crate) unschedulable: Option<bool>,
}

#[serde_as]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct CachedNodeStatus {
    #[serde_as(deserialize_as = "DefaultOnNull")]
    pub(crate) capacity: TextMap,
    #[serde_as(deserialize_as = "DefaultOnNull")]
    pub(crate) conditions: Vec<CachedCondition>,
    #[serde_as(deserialize_as = "DefaultOnNull")]
    pub(crate) volumes_attached: Vec<AttachedVolume>,
}

/// It has every field of the API's, because a patch replaces the whole list.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct CachedCondition {
    #[serde(rename = "type")]
    pub(crate) type_: SharedText,
    pub(crate) status: SharedText,
    pub(crate) reason: Option<SharedText>,
    pub(crate) message: Option<SharedText>,
    pub(crate) last_heartbeat_time: Option<Time>,
    pub(crate) last_transition_time: Option<Time>,
}

impl From<&CachedCondition> for api::NodeCondition {
    fn from(condition: &CachedCondition) -> Self {
        Self {
            type_: condition.type_.to_string(),
            status: condition.status.to_string(),
            reason: condition.reason.as_deref().map(str::to_owned),
            message: condition.message.as_deref().map(str::to_owned),
            last_heartbeat_time: condition.last_heartbeat_time.clone(),
            last_transition_time: condition.last_transition_time.clone(),
        }
    }
}

impl Meta for Node {
    fn label(&self, key: &str) -> Option<&str> {
        self.labels.get(key)
    }

    fn annotation(&self, key: &str) -> Option<&str> {
        self.annotations.get(key)
    }

    fn set_label(&mut self, key: &str, value: impl Into<String>) {
        self.labels_mut().insert(key, &value.into());
    }

    fn remove_label(&mut self, key: &str) {
        self.labels.remove(key);
    }

    fn set_annotation(&mut self, key: &str, value: impl Into<String>) {
        self.annotations_mut().insert(key, &value.into());
    }

    fn remove_annotation(&mut self, key: &str) {
        self.annotations.remove(key);
    }
}

/// These hide the methods of `ResourceExt`, which would go to `metadata`.
impl Node {
    pub(crate) fn labels(&self) -> &TextMap {
        &self.labels
    }

    pub(crate) fn annotations(&self) -> &TextMap {
        &self.annotations
    }

    pub(crate) fn labels_mut(&mut self) -> &mut TextMap {
        &mut self.labels
    }

    pub(crate) fn annotations_mut(&mut self) -> &mut TextMap {
        &mut self.annotations
    }
}

#[derive(Deserialize)]
struct ReadNode {
    metadata: LeanMetadata<TextMap, Box<serde_json::value::RawValue>>,
    spec: Option<CachedNodeSpec>,
    status: Option<CachedNodeStatus>,
}

impl From<ReadNode> for Node {
    fn from(read: ReadNode) -> Self {
        let (metadata, [labels, annotations], managed_fields) = read.metadata.split();
        let (mut spec, mut status) =
            (read.spec.unwrap_or_default(), read.status.unwrap_or_default());
        spec.taints = lean::without_spare_capacity(spec.taints);
        status.conditions = lean::without_spare_capacity(status.conditions);
        let (labels, annotations) = (labels.unwrap_or_default(), annotations.unwrap_or_default());
        let mut node = Self { metadata, labels, annotations, shares_hold: false, spec, status };
        node.shares_hold = field_managers::has_our_hold(&node)
            && managed_fields.is_some_and(|it| field_managers::has_other_manager(it.get()));
        node
    }
}

#[derive(Serialize)]
struct WrittenNode {
    metadata: WrittenMetadata,
    spec: CachedNodeSpec,
    status: CachedNodeStatus,
}

#[derive(Serialize)]
struct WrittenMetadata {
    #[serde(flatten)]
    rest: ObjectMeta,
    labels: TextMap,
    annotations: TextMap,
}

impl From<Node> for WrittenNode {
    fn from(Node { metadata: rest, labels, annotations, spec, status, .. }: Node) -> Self {
        Self { metadata: WrittenMetadata { rest, labels, annotations }, spec, status }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;
    use crate::Request;
    use crate::plan::Step;

    #[test]
    fn what_is_read_of_a_node_is_written_back_alike() {
        let time = "2030-01-01T00:00:00Z";
        let kept = json!({
            "metadata": {"name": "n", "labels": {"l": "1"}, "annotations": {"a": "\"2\""}},
            "spec": {
                "providerID": "p", "unschedulable": true,
                "taints": [{"key": "k", "value": "v", "effect": "NoExecute", "timeAdded": time}],
            },
            "status": {
                "capacity": {"cpu": "2"}, "volumesAttached": [{"name": "v", "devicePath": ""}],
                "conditions": [{
                    "type": "Ready", "status": "True", "reason": "r", "message": "m",
                    "lastHeartbeatTime": time, "lastTransitionTime": time,
                }],
            },
        });
        let mut sent = kept.clone();
        let dropped = json!({"metadata": {"managedFields": [{}]}, "status": {"images": [{}]}});
        json_patch::merge(&mut sent, &dropped);
        assert_eq!(json!(from_value::<Node>(sent).unwrap()), kept);
    }

    #[test]
    fn the_removal_of_the_last_label_leaves_the_map() {
        let node: Node = from_value(json!({"metadata": {"labels": {"l": "1"}}})).unwrap();
        let step = Step::edit(&node, |node| node.remove_label("l")).unwrap();
        let Request::Patch { body, .. } = step.request() else { panic!("{step:?}") };
        assert_eq!(body["metadata"]["labels"], json!({"l": null}));
    }
}
