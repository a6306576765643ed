//! Whether someone else has also applied `scale-down-disabled=true` to a Node that we hold.
//!
//! The value is the same as ours, so only `managedFields` and kubectl's last-applied annotation
//! show it. Releasing our hold must then leave the value in place.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ManagedFieldsEntry;
use mcm_api::keys::annotation::{
    KUBECTL_LAST_APPLIED, SCALE_DOWN_DISABLED, SCALE_DOWN_DISABLED_BY_MCM,
};
use serde_json::Value;
use serde_json::value::RawValue;

use super::{Meta, Node};

pub(crate) fn is_applied_by_others(node: &Node) -> bool {
    let by_client = node.annotation(KUBECTL_LAST_APPLIED).map(serde_json::from_str::<Value>);
    let is_applied = |applied: Value| {
        let annotations = applied.pointer("/metadata/annotations");
        annotations.and_then(|all| all.get(SCALE_DOWN_DISABLED)?.as_str()) == Some("true")
    };
    node.shares_hold || by_client.and_then(Result::ok).is_some_and(is_applied)
}

/// Whether this JSON of a Node's `managedFields` has another manager of the annotation. What cannot
/// be read may have one.
pub(super) fn has_other_manager(managed_fields: &str) -> bool {
    let Ok(entries) = serde_json::from_str::<Vec<&RawValue>>(managed_fields) else { return true };
    // The kubelet's entry is large, and is not worth parsing.
    let mut entries =
        entries.into_iter().map(RawValue::get).filter(|it| it.contains("scale-down-disabled"));
    entries.any(|entry| serde_json::from_str(entry).map_or(true, |it| is_other_manager(&it)))
}

/// Whether another field manager owns the annotation. Our own controllers do not count: one owns
/// the value without the marker if it has repaired the other's hold.
fn is_other_manager(entry: &ManagedFieldsEntry) -> bool {
    let fields = entry.fields_v1.as_ref().and_then(|it| it.0.pointer("/f:metadata/f:annotations"));
    let owns = |key: &str| fields.is_some_and(|fields| fields.get(format!("f:{key}")).is_some());
    let is_controller = entry.operation.as_deref() == Some("Update")
        && entry.manager.as_deref().is_some_and(|name| name.starts_with("machine"));
    owns(SCALE_DOWN_DISABLED) && !owns(SCALE_DOWN_DISABLED_BY_MCM) && !is_controller
}

/// Whether the Node carries the marker of a hold by one of our controllers.
pub(crate) fn has_our_hold(node: &Node) -> bool {
    node.annotation(SCALE_DOWN_DISABLED_BY_MCM).is_some()
}

#[cfg(test)]
mod tests {
    use mcm_api::Machine;
    use serde_json::json;

    use super::*;
    use crate::domain::hold::{HoldReason, release};
    use crate::{Kind, Object};

    #[test]
    fn a_value_that_another_has_applied_outlasts_our_hold() {
        let (value, marker) = (SCALE_DOWN_DISABLED, SCALE_DOWN_DISABLED_BY_MCM);
        let entry = |manager: &str, operation: &str, keys: &[&str]| {
            let keys: serde_json::Map<_, _> =
                keys.iter().map(|key| (format!("f:{key}"), json!({}))).collect();
            let fields = json!({"f:metadata": {"f:annotations": keys}});
            json!({"managedFields": [{"manager": manager, "operation": operation, "fieldsV1": fields}]})
        };
        let by_client = json!({"metadata": {"annotations": {value: "true"}}}).to_string();
        for (case, mut metadata, stays) in [
            ("ours", entry("provider", "Update", &[value, marker]), false),
            ("repaired by us", entry("machine-controller", "Update", &[value]), false),
            ("another annotation", entry("kubectl", "Apply", &["note"]), false),
            ("applied", entry("kubectl", "Apply", &[value]), true),
            ("written", entry("kubectl-annotate", "Update", &[value]), true),
            ("client-side", json!({"annotations": {KUBECTL_LAST_APPLIED: by_client}}), true),
        ] {
            let held = json!({"name": "n", "annotations": {value: "true", marker: "true"}});
            json_patch::merge(&mut metadata, &held);
            let object = Object::decode(Kind::Node, &json!({"metadata": metadata}).to_string());
            let mut node = Node::clone(object.unwrap().get().unwrap());
            release(&mut node, &Machine::default(), HoldReason::Rollout);
            let left = (node.annotation(value).is_some(), node.annotation(marker));
            assert_eq!(left, (stays, None), "{case}");
        }
    }
}
