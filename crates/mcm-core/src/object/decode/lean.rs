//! Decodes Machines, Nodes and pods without allocating the fields that would be dropped anyway.
//!
//! Most of such an object's JSON is `managedFields`, a Node's images, or a pod's containers.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{
    AttachedVolume, Node, NodeCondition, NodeSpec, NodeStatus, PersistentVolumeClaimVolumeSource,
    Pod, PodSpec, PodStatus, Toleration, Volume,
};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference, Time};
use mcm_api::{Machine, MachineSpec, MachineStatus};
use serde::Deserialize;

#[derive(Deserialize)]
struct LeanObject<Spec, Status> {
    metadata: LeanMetadata,
    spec: Option<Spec>,
    status: Option<Status>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct LeanMetadata {
    annotations: Option<BTreeMap<String, String>>,
    creation_timestamp: Option<Time>,
    deletion_grace_period_seconds: Option<i64>,
    deletion_timestamp: Option<Time>,
    finalizers: Option<Vec<String>>,
    generate_name: Option<String>,
    generation: Option<i64>,
    labels: Option<BTreeMap<String, String>>,
    name: Option<String>,
    namespace: Option<String>,
    owner_references: Option<Vec<OwnerReference>>,
    resource_version: Option<String>,
    self_link: Option<String>,
    uid: Option<String>,
}

impl From<LeanMetadata> for ObjectMeta {
    fn from(read: LeanMetadata) -> Self {
        Self {
            annotations: read.annotations,
            creation_timestamp: read.creation_timestamp,
            deletion_grace_period_seconds: read.deletion_grace_period_seconds,
            deletion_timestamp: read.deletion_timestamp,
            finalizers: read.finalizers.map(without_spare_capacity),
            generate_name: read.generate_name,
            generation: read.generation,
            labels: read.labels,
            managed_fields: None,
            name: read.name,
            namespace: read.namespace,
            owner_references: read.owner_references.map(without_spare_capacity),
            resource_version: read.resource_version,
            self_link: read.self_link,
            uid: read.uid,
        }
    }
}

/// Drops a vector's spare capacity, which the cache would otherwise keep for every object.
fn without_spare_capacity<T>(mut items: Vec<T>) -> Vec<T> {
    items.shrink_to_fit();
    items
}

pub(crate) fn machine(json: &str) -> serde_json::Result<Machine> {
    let LeanObject::<MachineSpec, MachineStatus> { metadata, spec, mut status } =
        serde_json::from_str(json)?;
    status.iter_mut().for_each(|status| status.conditions.shrink_to_fit());
    Ok(Machine { metadata: metadata.into(), spec: spec.unwrap_or_default(), status })
}

pub(crate) fn node(json: &str) -> serde_json::Result<Node> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct LeanNodeStatus {
        capacity: Option<BTreeMap<String, Quantity>>,
        conditions: Option<Vec<NodeCondition>>,
        volumes_attached: Option<Vec<AttachedVolume>>,
    }

    let LeanObject::<NodeSpec, LeanNodeStatus> { metadata, mut spec, status } =
        serde_json::from_str(json)?;
    spec.iter_mut().flat_map(|spec| &mut spec.taints).for_each(Vec::shrink_to_fit);
    let status = status.map(|status| NodeStatus {
        capacity: status.capacity,
        conditions: status.conditions.map(without_spare_capacity),
        volumes_attached: status.volumes_attached,
        ..NodeStatus::default()
    });
    let mut node = Node { metadata: metadata.into(), spec, status };
    // Releasing a hold needs `managedFields`, to see whether someone else has set the annotation
    // too.
    if crate::object::field_managers::has_our_hold(&node) {
        #[derive(Deserialize)]
        struct Whole {
            metadata: ObjectMeta,
        }
        node.metadata.managed_fields = serde_json::from_str::<Whole>(json)?.metadata.managed_fields;
    }
    Ok(node)
}

pub(crate) fn pod(json: &str) -> serde_json::Result<Pod> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct LeanPodSpec {
        node_name: Option<String>,
        priority: Option<i32>,
        termination_grace_period_seconds: Option<i64>,
        tolerations: Option<Vec<Toleration>>,
        volumes: Option<Vec<LeanVolume>>,
    }
    #[derive(Deserialize)]
    struct LeanPodStatus {
        phase: Option<String>,
    }
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct LeanVolume {
        name: String,
        persistent_volume_claim: Option<PersistentVolumeClaimVolumeSource>,
    }

    let LeanObject::<LeanPodSpec, LeanPodStatus> { metadata, spec, status } =
        serde_json::from_str(json)?;
    let volume = |claim: LeanVolume| {
        let persistent_volume_claim = Some(claim.persistent_volume_claim?);
        Some(Volume { name: claim.name, persistent_volume_claim, ..Volume::default() })
    };
    let spec = spec.map(|spec| PodSpec {
        node_name: spec.node_name,
        priority: spec.priority,
        termination_grace_period_seconds: spec.termination_grace_period_seconds,
        tolerations: spec.tolerations,
        volumes: spec
            .volumes
            .map(|all| without_spare_capacity(all.into_iter().filter_map(volume).collect())),
        ..PodSpec::default()
    });
    let status = status.map(|status| PodStatus { phase: status.phase, ..PodStatus::default() });
    Ok(Pod { metadata: metadata.into(), spec, status })
}

#[cfg(test)]
mod tests {
    use std::fmt::Debug;

    use serde_json::{Value, json};

    use super::*;
    use crate::object::Typed;
    use crate::object::decode::{keep, trim_node, trim_pod};

    /// A damaged object is decoded in full and then trimmed, which must give the same result.
    fn assert_agrees<K: Typed + Debug>(
        read: fn(&str) -> serde_json::Result<K>,
        trim: fn(&mut K),
        mut json: Value,
    ) {
        json["metadata"] = json!({
            "annotations": {"a": "1"}, "labels": {"l": "1"}, "finalizers": ["f"],
            "creationTimestamp": "2030-01-01T00:00:00Z", "deletionTimestamp": "2030-01-02T00:00:00Z",
            "deletionGracePeriodSeconds": 3, "generateName": "n-", "generation": 2, "name": "n",
            "namespace": "s", "resourceVersion": "7", "selfLink": "/n", "uid": "u",
            "ownerReferences": [{"apiVersion": "v1", "kind": "K", "name": "o", "uid": "v"}],
            "managedFields": [{"manager": "m", "fieldsV1": {"f:spec": {}}}],
        });
        let mut whole: K = serde_json::from_value(json.clone()).unwrap();
        whole.meta_mut().managed_fields = None;
        let mut lean = read(&json.to_string()).unwrap();
        [&mut whole, &mut lean].into_iter().for_each(trim);
        assert_eq!(lean, whole);
    }

    #[test]
    fn the_lean_reading_equals_the_whole_one_once_trimmed() {
        let conditions = json!([{"type": "Ready", "status": "True"}]);
        let spec = json!({"providerID": "p", "drainTimeout": "1m", "later": 1});
        assert_agrees(machine, keep, json!({"spec": spec, "status": {"conditions": conditions}}));

        let status = json!({
            "capacity": {"cpu": "2"}, "allocatable": {"cpu": "1"}, "conditions": conditions,
            "images": [{"names": ["i"]}], "volumesAttached": [{"name": "v", "devicePath": ""}],
        });
        let spec = json!({"providerID": "p", "taints": [{"key": "k", "effect": "NoSchedule"}]});
        assert_agrees(node, trim_node, json!({"spec": spec, "status": status}));

        let spec = json!({
            "containers": [{"name": "c"}], "nodeName": "n", "priority": 1,
            "terminationGracePeriodSeconds": 5,
            "tolerations": [{"operator": "Exists"}, {"key": "k", "effect": "NoExecute"}],
            "volumes": [
                {"name": "a", "emptyDir": {}},
                {"name": "b", "persistentVolumeClaim": {"claimName": "data"}},
            ],
        });
        assert_agrees(pod, trim_pod, json!({"spec": spec, "status": {"phase": "Running"}}));
    }
}
