//! A fake Kubernetes API server: preconditions, finalizers, generations and subresources.
//!
//! Like the real one, it stores nothing itself. The caller plays etcd: it passes in the stored
//! object, commits the resulting [`StorageChange`] under a new resource version, and feeds the
//! watches. The end-to-end test `fake_api_server` compares the results with the real server's.
//!
//! It knows only JSON. If it depended on `mcm-core`, that crate's unit tests would see two copies
//! of its types.

use jiff::Timestamp;
use serde_json::{Value, json};

/// A request about one object, with its body.
#[derive(Clone, Copy, Debug)]
pub enum ObjectRequest<'a> {
    Get,
    Create(&'a Value),
    /// A JSON merge patch. A `resourceVersion` in it is a precondition, and a `uid` is not.
    Patch(&'a Value),
    PatchStatus(&'a Value),
    /// The body is the `DeleteOptions`.
    Delete(&'a Value),
    /// The body is the `Eviction`. Disruption budgets are left to the caller.
    Evict(&'a Value),
    /// For test set-up: stands for a creation and a write of the status.
    CreateWithStatus(&'a Value),
    /// For test set-up: stands for a patch of the object and one of its status.
    PatchWithStatus(&'a Value),
}

/// What the caller must commit after a request has succeeded.
#[derive(Debug)]
pub enum StorageChange {
    /// The reply is the stored object.
    None,
    /// The reply is this object, with its new resource version.
    Store(Value),
    /// The object is gone, and this is its last state. A patch replies with it, still under the old
    /// resource version. A deletion replies with a `Status`.
    Remove(Value),
}

/// Why a request failed, named like the `reason` of the real server's `Status`.
#[derive(Clone, Copy, Debug, thiserror::Error)]
pub enum StatusReason {
    #[error("not found")]
    NotFound,
    #[error("it exists")]
    AlreadyExists,
    #[error("the object has been modified")]
    Conflict,
    #[error("{0}")]
    Invalid(&'static str),
}

/// The server, as one request finds it.
pub struct FakeApiServer<'a> {
    /// The stored object that the request names, if it exists.
    pub stored: Option<&'a Value>,
    /// For example `Pod`.
    pub kind: String,
    pub now: Timestamp,
    /// Makes the UID of a new object.
    pub next_uid: u64,
}

impl FakeApiServer<'_> {
    pub fn handle(&self, request: ObjectRequest<'_>) -> Result<StorageChange, StatusReason> {
        use ObjectRequest::*;
        // Stricter than the real server, which drops such a change silently and so hides the bug.
        let misdirected = Err(StatusReason::Invalid("sent to the wrong subresource"));
        match request {
            Get => self.stored_if(&Value::Null).map(|_| StorageChange::None),
            Create(object) => {
                let mut object = object.clone();
                object.as_object_mut().and_then(|members| members.remove("status"));
                self.create(object)
            }
            CreateWithStatus(object) => self.create(object.clone()),
            Patch(patch) if patch.get("status").is_some() => misdirected,
            PatchStatus(patch) if patch.get("spec").is_some() => misdirected,
            // The status subresource of a custom resource ignores the UID, like all other metadata.
            PatchStatus(patch) if self.is_custom_resource() => {
                self.stored_if_version(patch)?;
                self.patch(&json!({"status": patch.get("status").unwrap_or(&json!({}))}))
            }
            Patch(patch) | PatchStatus(patch) | PatchWithStatus(patch) => self.patch(patch),
            Delete(options) => self.delete(options),
            Evict(eviction) => self.delete(&eviction["deleteOptions"]),
        }
    }

    fn create(&self, mut object: Value) -> Result<StorageChange, StatusReason> {
        if self.stored.is_some() {
            return Err(StatusReason::AlreadyExists);
        }
        check_labels(&object)?;
        let metadata = &mut object["metadata"];
        metadata["uid"] = format!("uid-{}", self.next_uid).into();
        metadata["creationTimestamp"] = self.timestamp();
        if self.is_custom_resource() || matches!(self.kind.as_str(), "Pod" | "PodDisruptionBudget")
        {
            metadata["generation"] = 1.into();
        }
        drop_empty_members(&mut object);
        Ok(StorageChange::Store(object))
    }

    fn patch(&self, patch: &Value) -> Result<StorageChange, StatusReason> {
        let old = self.stored_if_version(patch)?;
        let mut new = old.clone();
        json_patch::merge(&mut new, patch);
        drop_empty_members(&mut new);
        if new == *old {
            return Ok(StorageChange::None);
        }
        if new["metadata"]["uid"] != old["metadata"]["uid"] {
            return Err(StatusReason::Invalid("the UID is immutable"));
        }
        check_labels(patch)?;
        if is_deleting(old) {
            if finalizers(&new).iter().any(|finalizer| !finalizers(old).contains(finalizer)) {
                return Err(StatusReason::Invalid("no new finalizers can be added"));
            }
            if finalizers(&new).is_empty() && recorded_grace_period(old) == 0 {
                return Ok(StorageChange::Remove(new));
            }
        }
        let mut members = patch.as_object().into_iter().flatten().map(|(key, _)| key);
        if members.any(|key| key != "metadata" && key != "status" && new[key] != old[key]) {
            raise_generation(&mut new);
        }
        Ok(StorageChange::Store(new))
    }

    fn delete(&self, options: &Value) -> Result<StorageChange, StatusReason> {
        let old = self.stored_if(&options["preconditions"])?;
        let grace_period = self.grace_period(old, options);
        if finalizers(old).is_empty() && grace_period == 0 {
            return Ok(StorageChange::Remove(old.clone()));
        }
        let mut new = old.clone();
        if !is_deleting(old) {
            new["metadata"]["deletionTimestamp"] = self.timestamp();
            raise_generation(&mut new);
        } else if grace_period >= recorded_grace_period(old) {
            return Ok(StorageChange::None);
        }
        new["metadata"]["deletionGracePeriodSeconds"] = grace_period.into();
        Ok(StorageChange::Store(new))
    }

    /// Only a pod that may be running has one. It stays until its kubelet deletes it with 0.
    fn grace_period(&self, object: &Value, options: &Value) -> u64 {
        let has_ended = matches!(object["status"]["phase"].as_str(), Some("Succeeded" | "Failed"));
        if self.kind != "Pod" || object["spec"]["nodeName"].is_null() || has_ended {
            return 0;
        }
        let own = object["spec"]["terminationGracePeriodSeconds"].as_u64();
        options["gracePeriodSeconds"].as_u64().or(own).unwrap_or(30)
    }

    fn is_custom_resource(&self) -> bool {
        self.kind.starts_with("Machine")
    }

    fn stored_if_version(&self, patch: &Value) -> Result<&Value, StatusReason> {
        self.stored_if(&json!({"resourceVersion": patch["metadata"]["resourceVersion"]}))
    }

    fn stored_if(&self, preconditions: &Value) -> Result<&Value, StatusReason> {
        let stored = self.stored.ok_or(StatusReason::NotFound)?;
        let holds = |key: &str| {
            preconditions[key].is_null() || preconditions[key] == stored["metadata"][key]
        };
        (holds("uid") && holds("resourceVersion")).then_some(stored).ok_or(StatusReason::Conflict)
    }

    /// Timestamps in metadata have whole seconds.
    fn timestamp(&self) -> Value {
        format!("{:.0}", self.now).into()
    }
}

fn is_deleting(object: &Value) -> bool {
    !object["metadata"]["deletionTimestamp"].is_null()
}

fn finalizers(object: &Value) -> &[Value] {
    object["metadata"]["finalizers"].as_array().map_or(&[], Vec::as_slice)
}

fn recorded_grace_period(object: &Value) -> u64 {
    object["metadata"]["deletionGracePeriodSeconds"].as_u64().unwrap_or(0)
}

fn check_labels(object: &Value) -> Result<(), StatusReason> {
    let mut labels = object["metadata"]["labels"].as_object().into_iter().flatten();
    if labels.any(|(_, value)| value.as_str().is_some_and(|value| value.len() > 63)) {
        return Err(StatusReason::Invalid("a label value is too long"));
    }
    Ok(())
}

fn raise_generation(object: &mut Value) {
    if let Some(generation) = object["metadata"]["generation"].as_i64() {
        object["metadata"]["generation"] = json!(generation + 1);
    }
}

/// Go's encoding leaves out empty lists and maps of built-in types.
fn drop_empty_members(object: &mut Value) {
    let is_empty = |value: &Value| match value {
        Value::Array(list) => list.is_empty(),
        Value::Object(map) => map.is_empty(),
        _ => false,
    };
    if let Some(metadata) = object.get_mut("metadata").and_then(Value::as_object_mut) {
        metadata.retain(|_, value| !is_empty(value));
    }
    if let Some(spec) = object.get_mut("spec").and_then(Value::as_object_mut)
        && spec.get("taints").is_some_and(is_empty)
    {
        spec.remove("taints");
    }
}
