//! Decodes metadata and Machines without allocating what would be dropped anyway. Most of such an
//! object's JSON is `managedFields`.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference, Time};
use mcm_api::{Machine, MachineSpec, MachineStatus};
use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct LeanMetadata<Map, ManagedFields> {
    annotations: Option<Map>,
    creation_timestamp: Option<Time>,
    deletion_grace_period_seconds: Option<i64>,
    deletion_timestamp: Option<Time>,
    finalizers: Option<Vec<String>>,
    generate_name: Option<String>,
    generation: Option<i64>,
    labels: Option<Map>,
    managed_fields: Option<ManagedFields>,
    name: Option<String>,
    namespace: Option<String>,
    owner_references: Option<Vec<OwnerReference>>,
    resource_version: Option<String>,
    self_link: Option<String>,
    uid: Option<String>,
}

impl<Map, ManagedFields> LeanMetadata<Map, ManagedFields> {
    /// The plain fields, the labels and the annotations, and the managed fields.
    pub(crate) fn split(self) -> (ObjectMeta, [Option<Map>; 2], Option<ManagedFields>) {
        let plain = ObjectMeta {
            creation_timestamp: self.creation_timestamp,
            deletion_grace_period_seconds: self.deletion_grace_period_seconds,
            deletion_timestamp: self.deletion_timestamp,
            finalizers: self.finalizers.map(without_spare_capacity),
            generate_name: self.generate_name,
            generation: self.generation,
            name: self.name,
            namespace: self.namespace,
            owner_references: self.owner_references.map(without_spare_capacity),
            resource_version: self.resource_version,
            self_link: self.self_link,
            uid: self.uid,
            ..ObjectMeta::default()
        };
        (plain, [self.labels, self.annotations], self.managed_fields)
    }
}

/// All but the managed fields.
pub(crate) fn metadata<'de, D: Deserializer<'de>>(deserializer: D) -> Result<ObjectMeta, D::Error> {
    let read = LeanMetadata::<BTreeMap<String, String>, IgnoredAny>::deserialize(deserializer)?;
    let (plain, [labels, annotations], _) = read.split();
    Ok(ObjectMeta { labels, annotations, ..plain })
}

/// Drops a vector's spare capacity, which the cache would otherwise keep for every object.
pub(crate) fn without_spare_capacity<T>(mut items: Vec<T>) -> Vec<T> {
    items.shrink_to_fit();
    items
}

pub(crate) fn machine(json: &str) -> serde_json::Result<Machine> {
    #[derive(Deserialize)]
    struct LeanMachine {
        #[serde(deserialize_with = "metadata")]
        metadata: ObjectMeta,
        spec: Option<MachineSpec>,
        status: Option<MachineStatus>,
    }

    let LeanMachine { metadata, spec, mut status } = serde_json::from_str(json)?;
    status.iter_mut().for_each(|status| status.conditions.shrink_to_fit());
    Ok(Machine { metadata, spec: spec.unwrap_or_default(), status })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// A damaged Machine is decoded in full, which must give the same result.
    #[test]
    fn the_lean_reading_equals_the_whole_one_but_for_the_managed_fields() {
        let json = json!({
            "metadata": {
                "annotations": {"a": "1"}, "labels": {"l": "1"}, "finalizers": ["f"],
                "creationTimestamp": "2030-01-01T00:00:00Z", "generateName": "n-", "generation": 2,
                "deletionTimestamp": "2030-01-02T00:00:00Z", "deletionGracePeriodSeconds": 3,
                "name": "n", "namespace": "s", "resourceVersion": "7", "selfLink": "/n", "uid": "u",
                "ownerReferences": [{"apiVersion": "v1", "kind": "K", "name": "o", "uid": "v"}],
                "managedFields": [{"manager": "m", "fieldsV1": {"f:spec": {}}}],
            },
            "spec": {"providerID": "p", "drainTimeout": "1m", "later": 1},
            "status": {"conditions": [{"type": "Ready", "status": "True"}]},
        });
        let mut whole: Machine = serde_json::from_value(json.clone()).unwrap();
        whole.metadata.managed_fields = None;
        assert_eq!(machine(&json.to_string()).unwrap(), whole);
    }
}
