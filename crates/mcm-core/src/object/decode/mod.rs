//! Decodes objects leniently: a field that cannot be read is noted and left out, and fields that no
//! reconcile uses are dropped.

pub(crate) mod lean;

use std::sync::Arc;

use k8s_openapi::api::core::v1::Secret;
use kube::Resource;
use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_path_to_error::{Path, Segment};

/// JSON that is no Kubernetes object at all.
#[derive(Debug, thiserror::Error)]
#[error("the API server sent something that is not an object: {0}")]
pub struct DecodeError(String);

/// After this many bad fields, only the metadata is kept.
const MAX_BAD_FIELDS: usize = 8;

pub(crate) fn decode_leniently<K: Resource<DynamicType = ()> + DeserializeOwned, B>(
    json: &str,
    read: fn(&str) -> serde_json::Result<K>,
    trim: fn(&mut K),
    hold: fn(Arc<K>) -> B,
) -> Result<(B, Option<Arc<str>>), DecodeError> {
    let (mut object, problem) = match read(json) {
        Ok(object) => (object, None),
        Err(_) => without_bad_fields(json)?,
    };
    if object.meta().name.is_none() {
        return Err(DecodeError("it has no name".to_owned()));
    }
    object.meta_mut().managed_fields = None;
    trim(&mut object);
    Ok((hold(Arc::new(object)), problem.map(Arc::from)))
}

fn without_bad_fields<K: Resource<DynamicType = ()> + DeserializeOwned>(
    json: &str,
) -> Result<(K, Option<String>), DecodeError> {
    let mut value: Value = serde_json::from_str(json).map_err(|e| DecodeError(e.to_string()))?;
    let mut problem = None;
    for _ in 0..MAX_BAD_FIELDS {
        // The schema lets `spec` be absent, and the Rust types do not.
        if let Some(members) = value.as_object_mut() {
            members.entry("spec").or_insert_with(|| serde_json::json!({}));
        }
        let error = match serde_path_to_error::deserialize::<_, K>(&value) {
            Ok(object) => return Ok((object, problem)),
            Err(error) => error,
        };
        problem.get_or_insert_with(|| match &*K::kind(&()) {
            // Serde's message may quote the Secret's value, so only the path is given.
            "Secret" => format!("{} cannot be read", error.path()),
            _ => error.to_string(),
        });
        if !remove_nearest_member(&mut value, error.path()) {
            break;
        }
    }
    let bare = serde_json::json!({ "metadata": value.get("metadata"), "spec": {} });
    let object = serde_path_to_error::deserialize(&bare).map_err(|e| DecodeError(e.to_string()))?;
    Ok((object, problem))
}

/// Removes the innermost object member on the path.
fn remove_nearest_member(value: &mut Value, path: &Path) -> bool {
    let segments: Vec<&Segment> = path.iter().collect();
    let Some(last) = segments.iter().rposition(|s| matches!(s, Segment::Map { .. })) else {
        return false;
    };
    let parent = segments.iter().take(last).try_fold(value, |value, segment| match segment {
        Segment::Map { key } => value.get_mut(key),
        Segment::Seq { index } => value.get_mut(index),
        Segment::Enum { .. } | Segment::Unknown => None,
    });
    match (parent.and_then(Value::as_object_mut), segments.get(last)) {
        (Some(members), Some(Segment::Map { key })) => members.remove(key).is_some(),
        _ => false,
    }
}

pub(crate) fn whole<K: DeserializeOwned>(json: &str) -> serde_json::Result<K> {
    serde_json::from_str(json)
}

pub(crate) fn omits_replicas(json: &str) -> bool {
    serde_json::from_str::<Value>(json)
        .is_ok_and(|object| object.pointer("/spec/replicas").is_none_or(Value::is_null))
}

pub(crate) fn keep<K>(_: &mut K) {}

/// `kubectl apply` keeps a second copy of the data in an annotation.
pub(crate) fn trim_secret(secret: &mut Secret) {
    secret.metadata.annotations = None;
}

#[cfg(test)]
mod tests {
    use mcm_api::MachineSet;
    use serde_json::json;

    use crate::{Kind, Object};

    fn decode_set(spec: serde_json::Value) -> Object {
        let set = json!({"metadata": {"name": "a", "finalizers": ["f"]}, "spec": spec});
        Object::decode(Kind::MachineSet, &set.to_string()).unwrap()
    }

    #[test]
    fn a_bad_field_is_named_and_the_rest_is_kept() {
        let object =
            decode_set(json!({"replicas": 3, "template": {"metadata": {"labels": {"a": 1}}}}));
        let problem = object.decode_error().unwrap();
        assert!(problem.starts_with("spec.template.metadata.labels.a: invalid type"), "{problem}");
        assert_eq!(object.get::<MachineSet>().unwrap().spec.replicas, 3);
    }

    #[test]
    fn an_object_with_many_bad_fields_keeps_its_metadata() {
        let labels: serde_json::Map<_, _> = (0..20).map(|n| (format!("l{n}"), json!(n))).collect();
        let object = decode_set(json!({"template": {"metadata": {"labels": labels}}}));
        assert!(object.decode_error().is_some());
        assert_eq!(object.metadata().finalizers, Some(vec!["f".to_owned()]));
    }

    #[test]
    fn an_absent_spec_is_an_empty_one() {
        let object = Object::decode(Kind::Machine, r#"{"metadata": {"name": "a"}}"#).unwrap();
        assert_eq!(object.decode_error(), None);
    }

    #[test]
    fn what_is_no_object_is_an_error() {
        for json in ["", "[]", "{}", r#"{"metadata": 3}"#, "<html>"] {
            assert!(Object::decode(Kind::Machine, json).is_err(), "{json}");
        }
    }
}

#[cfg(test)]
mod properties;
