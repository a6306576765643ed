//! Applies a node template to a Node, and records it there so that removed entries can be undone.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{NodeSpec, Taint};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use mcm_api::keys::annotation::LAST_APPLIED_TEMPLATE;
use mcm_api::{NodeTemplate, TemplateMeta};
use serde::Serialize;

use crate::domain::hold;
use crate::object::{Meta, Node, TextMap};

pub(super) fn apply(node: &mut Node, template: &NodeTemplate) {
    let stored = node.annotation(LAST_APPLIED_TEMPLATE).map(serde_json::from_str::<NodeTemplate>);
    let is_current = match &stored {
        Some(Ok(record)) => applies_the_same(record, template),
        Some(Err(_)) => false,
        None => {
            applies_the_same(&NodeTemplate::default(), template) && !node.annotations.is_empty()
        }
    };
    let earlier = stored.and_then(Result::ok).unwrap_or_default();

    let (old, new) = (&earlier.metadata, &template.metadata);
    apply_map(&mut node.labels, &old.labels, &new.labels);
    // Our hold against scale-down outranks the template, or each would undo the other for ever.
    hold::edit_without_hold(node, |node| {
        apply_map(&mut node.annotations, &old.annotations, &new.annotations);
    });
    apply_taints(node, taints(&earlier), taints(template));
    if !is_current {
        node.set_annotation(LAST_APPLIED_TEMPLATE, record(template));
    }
}

fn taints(template: &NodeTemplate) -> &[Taint] {
    template.spec.taints.as_deref().unwrap_or_default()
}

fn is_same_taint(a: &Taint, b: &Taint) -> bool {
    a.key == b.key && a.effect == b.effect
}

fn value(taint: &Taint) -> &str {
    taint.value.as_deref().unwrap_or_default()
}

fn applies_the_same(a: &NodeTemplate, b: &NodeTemplate) -> bool {
    let within = |some: &[Taint], all: &[Taint]| {
        some.iter().all(|x| all.iter().any(|y| is_same_taint(x, y) && value(x) == value(y)))
    };
    a.metadata.labels == b.metadata.labels
        && a.metadata.annotations == b.metadata.annotations
        && within(taints(a), taints(b))
        && within(taints(b), taints(a))
}

fn apply_map(
    on_node: &mut TextMap,
    earlier: &BTreeMap<String, String>,
    wanted: &BTreeMap<String, String>,
) {
    on_node.retain(|key| wanted.contains_key(key) || !earlier.contains_key(key));
    wanted.iter().for_each(|(key, value)| on_node.insert(key, value));
}

fn apply_taints(node: &mut Node, earlier: &[Taint], wanted: &[Taint]) {
    if earlier.is_empty() && wanted.is_empty() {
        return;
    }
    let on_node = &mut node.spec.taints;
    let lists = |list: &[Taint], taint: &Taint| list.iter().any(|t| is_same_taint(t, taint));
    on_node.retain(|taint| lists(wanted, taint) || !lists(earlier, taint));
    for taint in wanted {
        match on_node.iter_mut().find(|present| is_same_taint(present, taint)) {
            Some(present) if value(present) == value(taint) => {}
            Some(present) => present.value = taint.value.clone(),
            None => on_node.push(taint.clone()),
        }
    }
}

/// The template as upstream's Go writes it: in this order of fields, with HTML characters escaped.
fn record(template: &NodeTemplate) -> String {
    #[derive(Serialize)]
    struct TemplateRecord<'a> {
        metadata: &'a TemplateMeta,
        spec: RecordedSpec<'a>,
    }
    #[derive(Serialize)]
    struct RecordedSpec<'a> {
        #[serde(flatten)]
        rest: NodeSpec,
        #[serde(skip_serializing_if = "Vec::is_empty")]
        taints: Vec<OrderedTaint<'a>>,
    }
    #[derive(Serialize)]
    #[serde(rename_all = "camelCase")]
    struct OrderedTaint<'a> {
        key: &'a str,
        #[serde(skip_serializing_if = "str::is_empty")]
        value: &'a str,
        effect: &'a str,
        #[serde(skip_serializing_if = "Option::is_none")]
        time_added: Option<&'a Time>,
    }

    let ordered = taints(template).iter().map(|taint| OrderedTaint {
        key: &taint.key,
        value: value(taint),
        effect: &taint.effect,
        time_added: taint.time_added.as_ref(),
    });
    let mut metadata = template.metadata.clone();
    metadata.other.retain(|_, member| !member.is_null());
    let rest = NodeSpec { taints: None, ..template.spec.clone() };
    let record = TemplateRecord {
        metadata: &metadata,
        spec: RecordedSpec { rest, taints: ordered.collect() },
    };
    let json = serde_json::to_string(&record).unwrap_or_default();
    json.replace('<', "\\u003c").replace('>', "\\u003e").replace('&', "\\u0026")
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    fn applied(node: Value, template: Value) -> Value {
        let mut node: Node = from_value(node).unwrap();
        apply(&mut node, &from_value(template).unwrap());
        serde_json::to_value(node).unwrap()
    }

    #[test]
    fn the_record_is_written_as_upstream_writes_it() {
        let template = json!({
            "metadata": {"creationTimestamp": null, "annotations": {"b": "<&>"}, "labels": {"a": "1"}},
            "spec": {"taints": [{"effect": "NoSchedule", "key": "k", "value": "v"}]},
        });
        assert_eq!(
            record(&from_value(template).unwrap()),
            r#"{"metadata":{"labels":{"a":"1"},"annotations":{"b":"\u003c\u0026\u003e"}},"spec":{"taints":[{"key":"k","value":"v","effect":"NoSchedule"}]}}"#
        );
        assert_eq!(record(&NodeTemplate::default()), r#"{"metadata":{},"spec":{}}"#);
    }

    #[test]
    fn only_recorded_entries_are_removed_and_taints_keep_their_order() {
        let taint =
            |key: &str, value: &str| json!({"key": key, "value": value, "effect": "NoSchedule"});
        let record = json!({
            "metadata": {"labels": {"dropped": "1"}}, "spec": {"taints": [taint("dropped", "")]},
        });
        let node = applied(
            json!({
                "metadata": {
                    "labels": {"dropped": "edited", "theirs": "1", "kept": "0"},
                    "annotations": {LAST_APPLIED_TEMPLATE: record.to_string()},
                },
                "spec": {"taints": [taint("z", "0"), taint("dropped", "x"), taint("theirs", "1")]},
            }),
            json!({
                "metadata": {"labels": {"kept": "1"}},
                "spec": {"taints": [taint("a", "1"), taint("z", "1")]},
            }),
        );
        assert_eq!(node["metadata"]["labels"], json!({"theirs": "1", "kept": "1"}));
        let want = json!([taint("z", "1"), taint("theirs", "1"), taint("a", "1")]);
        assert_eq!(node["spec"]["taints"], want);
    }

    #[test]
    fn a_record_is_replaced_only_when_its_meaning_differs() {
        let template = json!({"metadata": {"labels": {"a": "1"}}});
        let fresh = r#"{"metadata":{"labels":{"a":"1"}},"spec":{}}"#;
        let old_style =
            r#"{"metadata":{"creationTimestamp":null,"labels":{"a":"1"}},"spec":{},"x":1}"#;
        for (stored, want) in [(old_style, old_style), ("{corrupt", fresh), ("{}", fresh)] {
            let metadata =
                json!({"labels": {"a": "1"}, "annotations": {LAST_APPLIED_TEMPLATE: stored}});
            let node = applied(json!({"metadata": metadata}), template.clone());
            assert_eq!(node["metadata"]["annotations"][LAST_APPLIED_TEMPLATE], want);
        }
    }
}

#[cfg(test)]
mod properties;
